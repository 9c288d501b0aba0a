//! Winograd's transforms, which give four outputs of a three-tap filter for six multiplications.
//!
//! Filters are evaluated as polynomials at 0, ±5/8, ±3/2 and infinity. These points are exact in binary
//! and lose fewer digits than the usual ±1 and ±2. The divisors of the interpolation are applied to the
//! outputs, since filters can outnumber them.

use std::mem::MaybeUninit;

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::product::Offsets;
use super::vector::{lanes_of, load, store};
use crate::dispatch;
use crate::simd::Level;

/// The outputs of a tile along one axis.
pub const TILE: usize = 4;
pub const TAPS: usize = 3;
/// The multiplications of a tile along one axis.
pub const POINTS: usize = TILE + TAPS - 1;

const A: f32 = 0.625;
const B: f32 = 1.5;
const AT_ZERO: f32 = 1.0 / (A * A * B * B);
const AT_A: [f32; TILE] = interpolation(A as f64, B as f64);
const AT_B: [f32; TILE] = interpolation(B as f64, A as f64);

/// What the product at `point` adds to each output.
const fn interpolation(point: f64, other: f64) -> [f32; TILE] {
    let scale = 0.5 / (point * point * (point * point - other * other));
    let square = point * point;
    [scale as f32, (scale * point) as f32, (scale * square) as f32, (scale * square * point) as f32]
}

#[derive(Clone, Copy)]
pub enum Transform {
    Input,
    Filter,
    FlippedFilter,
    Output,
    /// The transpose of `Output`.
    OutputGradient,
    /// The transpose of `Filter`.
    FilterGradient,
}

/// The distances between the rows and between the columns of a tile.
pub type Pitches = [usize; 2];

/// Tiles whose elements are two vectors of channels.
pub struct Tiles<'a> {
    /// Where each starts among the plain values, and among the values at the points.
    pub starts: Offsets<'a>,
    pub plain: Pitches,
    pub points: Pitches,
    /// Whether a tile is a square, and not one row.
    pub square: bool,
}

impl Tiles<'_> {
    /// Returns false if a transform back from the points gave a value that is not finite.
    pub fn transform(&self, level: Level, transform: Transform, source: &[f32], target: &mut [f32]) -> bool {
        macro_rules! with {
            ($line:ident) => {
                dispatch!(level, simd => self.apply(simd, source, target, #[inline(always)] |x| $line(simd, x)))
            };
        }
        match transform {
            Transform::Input => with!(input),
            Transform::Filter => with!(filter),
            Transform::FlippedFilter => with!(flipped_filter),
            Transform::Output => with!(output),
            Transform::OutputGradient => with!(output_gradient),
            Transform::FilterGradient => with!(filter_gradient),
        }
    }

    #[inline(always)]
    fn apply<S: Simd, const FROM: usize, const TO: usize>(
        &self,
        simd: S,
        source: &[f32],
        target: &mut [f32],
        line: impl Fn([S::f32s; FROM]) -> [S::f32s; TO],
    ) -> bool {
        let (lanes, zero) = (lanes_of::<S, f32>(simd), S::f32s::splat(simd, 0.0));
        let span =
            |size: usize, [row, column]: Pitches| (size - 1) * (column + row * usize::from(self.square));
        let side = usize::from(TO < POINTS);
        let pitches = [self.plain, self.points];
        let (reading, writing) = (pitches[side], pitches[1 - side]);
        assert!(self.starts.most()[side] + span(FROM, reading) + 2 * lanes <= source.len());
        assert!(self.starts.most()[1 - side] + span(TO, writing) + 2 * lanes <= target.len());
        const { assert!(size_of::<S::f32s>() == <S::f32s as SimdBase<S>>::LEN * size_of::<f32>()) };
        let mut total = zero;
        for start in self.starts.pairs() {
            for vector in 0..2 {
                // SAFETY: the last element of the farthest tile is in bounds, and a vector is just its
                // lanes, as checked above. All of `rows` is written before it is read.
                unsafe {
                    let from = source.as_ptr().add(start[side] + vector * lanes);
                    let to = target.as_mut_ptr().add(start[1 - side] + vector * lanes);
                    if !self.square {
                        total += write::<S, TO>(line(read(simd, from, reading[1])), to, writing[1]);
                        continue;
                    }
                    // Zeroing this would be a library call for each tile.
                    let mut rows = [[MaybeUninit::uninit(); FROM]; TO];
                    for column in 0..FROM {
                        let values = line(read(simd, from.add(column * reading[1]), reading[0]));
                        for (row, value) in rows.iter_mut().zip(values) {
                            row[column].write(value);
                        }
                    }
                    for (index, row) in rows.iter().enumerate() {
                        let row = read(simd, row.as_ptr().cast(), lanes);
                        total += write::<S, TO>(line(row), to.add(index * writing[0]), writing[1]);
                    }
                }
            }
        }
        TO == POINTS || total.as_slice().iter().all(|lane| lane.is_finite())
    }
}

/// # Safety
/// `N` vectors, `pitch` apart, must be readable at `from`.
#[inline(always)]
unsafe fn read<S: Simd, const N: usize>(simd: S, from: *const f32, pitch: usize) -> [S::f32s; N] {
    let mut values = [S::f32s::splat(simd, 0.0); N];
    for (index, value) in values.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *value = unsafe { load::<S, f32>(simd, from.add(index * pitch)) };
    }
    values
}

/// Returns the sum of the first and last value, which between them depend on every point.
///
/// # Safety
/// `N` vectors, `pitch` apart, must be writable at `to`.
#[inline(always)]
unsafe fn write<S: Simd, const N: usize>(values: [S::f32s; N], to: *mut f32, pitch: usize) -> S::f32s {
    for (index, value) in values.into_iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe { store::<S, f32>(value, to.add(index * pitch)) };
    }
    values[0] + values[N - 1]
}

#[inline(always)]
fn input<S: Simd>(_: S, x: [S::f32s; POINTS]) -> [S::f32s; POINTS] {
    let (even_a, odd_a) = (x[2].mul_add(-B * B, x[4]), x[1].mul_add(-B * B, x[3]));
    let (even_b, odd_b) = (x[2].mul_add(-A * A, x[4]), x[1].mul_add(-A * A, x[3]));
    [
        x[0].mul_add(-B * B, x[2]).mul_add(-A * A, even_a),
        odd_a.mul_add(A, even_a),
        odd_a.mul_add(-A, even_a),
        odd_b.mul_add(B, even_b),
        odd_b.mul_add(-B, even_b),
        odd_a.mul_add(-A * A, x[3].mul_add(-B * B, x[5])),
    ]
}

#[inline(always)]
fn filter<S: Simd>(_: S, [first, middle, last]: [S::f32s; TAPS]) -> [S::f32s; POINTS] {
    let (even_a, even_b) = (last.mul_add(A * A, first), last.mul_add(B * B, first));
    let (odd_a, odd_b) = (middle * A, middle * B);
    [first, even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, last]
}

#[inline(always)]
fn flipped_filter<S: Simd>(simd: S, [first, middle, last]: [S::f32s; TAPS]) -> [S::f32s; POINTS] {
    filter(simd, [last, middle, first])
}

#[inline(always)]
fn output<S: Simd>(_: S, x: [S::f32s; POINTS]) -> [S::f32s; TILE] {
    let (even_a, odd_a, even_b, odd_b) = (x[1] + x[2], x[1] - x[2], x[3] + x[4], x[3] - x[4]);
    [
        even_a.mul_add(AT_A[0], even_b.mul_add(AT_B[0], x[0] * AT_ZERO)),
        odd_a.mul_add(AT_A[1], odd_b * AT_B[1]),
        even_a.mul_add(AT_A[2], even_b * AT_B[2]),
        odd_a.mul_add(AT_A[3], odd_b.mul_add(AT_B[3], x[5])),
    ]
}

#[inline(always)]
fn output_gradient<S: Simd>(_: S, x: [S::f32s; TILE]) -> [S::f32s; POINTS] {
    let (even_a, odd_a) = (x[0].mul_add(AT_A[0], x[2] * AT_A[2]), x[1].mul_add(AT_A[1], x[3] * AT_A[3]));
    let (even_b, odd_b) = (x[0].mul_add(AT_B[0], x[2] * AT_B[2]), x[1].mul_add(AT_B[1], x[3] * AT_B[3]));
    [x[0] * AT_ZERO, even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, x[3]]
}

#[inline(always)]
fn filter_gradient<S: Simd>(_: S, x: [S::f32s; POINTS]) -> [S::f32s; TAPS] {
    let (even_a, odd_a, even_b, odd_b) = (x[1] + x[2], x[1] - x[2], x[3] + x[4], x[3] - x[4]);
    [x[0] + even_a + even_b, odd_a.mul_add(A, odd_b * B), even_a.mul_add(A * A, even_b.mul_add(B * B, x[5]))]
}

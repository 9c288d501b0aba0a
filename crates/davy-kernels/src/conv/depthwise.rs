//! Depthwise convolution of images that have their channels last. A vector holds neighbouring channels of one
//! pixel, so the images are read and written where they are, and taps that fall in the padding are left out.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::lanes::{self, Planes, Runs};
use super::plan::JOBS;
use super::schedule::{TASK_COST, part};
use super::vector::{Float, Vector, lanes_at, load, store};
use super::walk::Walk;
use super::{Geometry, Pass};
use crate::memory::{OutOfMemory, Scratch};
use crate::simd::Level;
use crate::view::Finish;
use crate::{dispatch, list, pool};

/// About this many elements of the target make a task.
const STRETCH: usize = 1 << 14;
/// The pixels that share each load of a weight.
const PIXELS: usize = 4;
/// The vectors that are summed at once for a single pixel or tap, which hides the latency of each sum.
const CHAINS: usize = 4;
/// A longer row is taken in pieces, which stay in the cache and whose sums lose few digits.
const LONGEST_ROW: usize = 256;

pub fn suits<T: Float>(level: Level, geometry: &Geometry) -> bool {
    geometry.sides(Pass::Forward) == [(1, true); 2] && geometry.groups >= lanes_at::<T>(level)
}

pub fn run<T: Float>(
    level: Level,
    geometry: &Geometry,
    pass: Pass,
    [first, second]: [&[T]; 2],
    bias: Option<&[T]>,
    result: &mut [T],
    finish: Option<&Finish>,
) -> Result<(), OutOfMemory> {
    // The loops below have no checks of their own.
    assert!(suits::<T>(level, geometry) && [first.len(), second.len(), result.len()] == geometry.lens(pass));
    let walks = list::each(geometry.axes, |axis| Walk::new(axis, pass == Pass::InputGradient))?;
    let layer = Layer { level, walks, channels: geometry.groups, taps: geometry.taps() };
    if pass != Pass::WeightGradient {
        return layer.convolve(first, second, bias, result, finish);
    }
    layer.weight_gradient(first, second, result)?;
    finish.into_iter().for_each(|finish| finish(0, cast_slice_mut(result)));
    Ok(())
}

struct Layer {
    level: Level,
    /// Depth, height and width.
    walks: [Walk; 3],
    channels: usize,
    taps: usize,
}

/// Where the runs of `width` channels start. The last one overlaps its neighbour if it would not fit.
#[inline(always)]
fn blocks(channels: usize, width: usize) -> impl Iterator<Item = usize> {
    (0..channels.div_ceil(width)).map(move |block| (block * width).min(channels - width))
}

impl Layer {
    /// The rows of the target that `pixels` meet, each with its part of them.
    fn rows(&self, pixels: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let (len, mut next) = (self.walks[2].target, pixels.start);
        std::iter::from_fn(move || {
            let (row, start) = (next / len, next % len);
            let count = (pixels.end - next).min(len - start).min(LONGEST_ROW);
            next += count;
            (count > 0).then_some((row, start..start + count))
        })
    }

    /// For each row of the filter that meets the source: its first tap, and the first pixel of the row it meets.
    fn meetings(&self, row: usize, found: &mut Vec<[usize; 2]>) {
        let [depth, height, width] = &self.walks;
        let (slice, image) = (row / height.target, row / height.target / depth.target);
        found.clear();
        for [outer_tap, outer] in depth.meetings(slice % depth.target) {
            found.extend(height.meetings(row % height.target).map(|[tap, read]| {
                let row = (image * depth.source + outer) * height.source + read;
                [(outer_tap * height.taps.len() + tap) * width.taps.len(), row * width.source]
            }));
        }
    }

    fn convolve<T: Float>(
        &self,
        source: &[T],
        weight: &[T],
        bias: Option<&[T]>,
        target: &mut [T],
        finish: Option<&Finish>,
    ) -> Result<(), OutOfMemory> {
        let (Layer { level, channels, taps, .. }, width) = (self, &self.walks[2]);
        let pitch = channels.next_multiple_of(lanes_at::<T>(*level));
        let mut scratch = Scratch::new((taps + 1) * pitch)?;
        let (weights, start) = scratch.split_at_mut(taps * pitch);
        let filters = Planes { start: 0, pitch: *taps, count: *channels };
        lanes::interleave(*level, &Runs::whole(*taps)?, weight, filters, weights, pitch, pitch);
        match bias {
            Some(bias) => start[..*channels].copy_from_slice(bias),
            None => start.fill(T::default()),
        }
        let mut by_shift = list::collect(width.taps.iter().enumerate())?;
        by_shift.sort_unstable_by_key(|(_, tap)| tap.shift);

        let row = width.target.min(LONGEST_ROW);
        let pixels = row * (STRETCH / (row * channels)).max(1);
        let pixels = if row * channels > 2 * STRETCH { (STRETCH / channels).max(4 * PIXELS) } else { pixels };
        pool::try_for_each_chunk(target, pixels * channels, |first, stretch| {
            let (mut meetings, mut terms) =
                (list::with_room(taps / by_shift.len())?, list::with_room(*taps)?);
            let mut shifts = list::with_room(by_shift.len())?;
            let mut rest = &mut *stretch;
            for (row, columns) in self.rows(first / channels..(first + rest.len()) / channels) {
                let target =
                    rest.split_off_mut(..columns.len() * channels).expect("the rows make up the stretch");
                self.meetings(row, &mut meetings);
                for column in columns.clone().take(width.period) {
                    shifts.clear();
                    terms.clear();
                    let phase = column % width.period;
                    for (index, tap) in by_shift.iter().filter(|(_, tap)| tap.phase == phase) {
                        shifts.push(tap.shift);
                        terms.extend(meetings.iter().map(|[first, pixel]| {
                            [
                                pixel.wrapping_add_signed(tap.shift).wrapping_mul(*channels),
                                (first + index) * pitch,
                            ]
                        }));
                    }
                    let line = Line {
                        walk: width,
                        channels: *channels,
                        shifts: &shifts,
                        terms: &terms,
                        source,
                        weights,
                        start,
                    };
                    let target = &mut target[(column - columns.start) * channels..];
                    // SAFETY: the terms lead to rows of the source and of the weights.
                    dispatch!(*level, simd => unsafe { line.fill(simd, column / width.period, target) });
                }
            }
            finish.into_iter().for_each(|finish| finish(first, cast_slice_mut(stretch)));
            Ok(())
        })
    }

    /// The pixels are cut into runs by their number alone, whose sums are added in order.
    fn weight_gradient<T: Float>(
        &self,
        input: &[T],
        gradient: &[T],
        weight: &mut [T],
    ) -> Result<(), OutOfMemory> {
        let (Layer { level, channels, taps, .. }, walk) = (self, &self.walks[2]);
        let (lanes, pixels) = (lanes_at::<T>(*level), gradient.len() / channels);
        let width = if *channels >= CHAINS * lanes { CHAINS * lanes } else { lanes };
        let len = channels.next_multiple_of(width) * taps;
        let runs =
            1 << (pixels.saturating_mul(len / lanes) / TASK_COST).min(pixels / 16).clamp(1, JOBS).ilog2();
        let mut sums = Scratch::new(runs * len)?;
        pool::try_for_each_chunk(&mut sums, len, |first, sums| {
            sums.fill(T::default());
            let (mut meetings, mut dots) =
                (list::with_room(taps / walk.taps.len())?, list::with_room(*taps)?);
            for (row, columns) in self.rows(part(pixels, runs, first / len)) {
                self.meetings(row, &mut meetings);
                dots.clear();
                for (index, tap) in walk.taps.iter().enumerate() {
                    let inside = walk.inside(tap, &columns);
                    dots.extend(meetings.iter().filter(|_| !inside.is_empty()).map(|[first, pixel]| Dot {
                        tap: first + index,
                        input: (pixel + (inside.start * walk.pace).wrapping_add_signed(tap.shift)) * channels,
                        gradient: (row * walk.target + inside.start) * channels,
                        pixels: inside.len(),
                    }));
                }
                let steps = [walk.pace.wrapping_mul(*channels), *channels];
                for (start, sums) in blocks(*channels, width).zip(sums.chunks_mut(taps * width)) {
                    let operands = [&input[start..], &gradient[start..]];
                    // SAFETY: each dot has only pixels that are inside, and the block is within each of them.
                    dispatch!(*level, simd => unsafe {
                        match width == lanes {
                            true => add_dots::<_, T, 1>(simd, &dots, operands, steps, sums),
                            false => add_dots::<_, T, CHAINS>(simd, &dots, operands, steps, sums),
                        }
                    });
                }
            }
            Ok(())
        })?;
        let (totals, later) = sums.split_at_mut(len);
        for run in later.chunks(len) {
            totals.iter_mut().zip(run).for_each(|(total, &term)| *total += term);
        }
        for (start, totals) in blocks(*channels, width).zip(totals.chunks(taps * width)) {
            for (lane, filter) in weight[start * taps..].chunks_mut(*taps).take(width).enumerate() {
                filter.iter_mut().enumerate().for_each(|(tap, weight)| *weight = totals[tap * width + lane]);
            }
        }
        Ok(())
    }
}

/// The pixels of one phase in one row of the target.
struct Line<'a, T> {
    walk: &'a Walk,
    channels: usize,
    /// Those of the phase's taps along the row, in rising order.
    shifts: &'a [isize],
    /// For each shift in turn, and each row of the filter: the offsets in the source, which wrap, and in the weights.
    terms: &'a [[usize; 2]],
    source: &'a [T],
    weights: &'a [T],
    /// What each sum starts from.
    start: &'a [T],
}

impl<T: Float> Line<'_, T> {
    /// Computes every pixel of the phase in `target`, whose first is number `step` of its row.
    ///
    /// # Safety
    /// A term must lead to a whole pixel of the source whenever its shift stays within the row, and to a
    /// weight for each channel.
    #[inline(always)]
    unsafe fn fill<S: Simd>(&self, simd: S, mut step: usize, target: &mut [T]) {
        let (Line { walk, channels, shifts, terms, .. }, lanes) = (self, Vector::<S, T>::LEN);
        let (rows, len) = (terms.len() / shifts.len().max(1), walk.source as isize);
        let (first, last) = (shifts.first().unwrap_or(&0), shifts.last().unwrap_or(&0));
        let (end, mut to) = (step + (target.len() / channels).div_ceil(walk.period), target.as_mut_ptr());
        while step < end {
            let origin = (step * walk.pace) as isize;
            let together = step + PIXELS <= end
                && *channels >= 2 * lanes
                && origin + first >= 0
                && origin + ((PIXELS - 1) * walk.pace) as isize + last < len;
            let from = self.source.as_ptr().wrapping_add((origin as usize).wrapping_mul(*channels));
            // SAFETY: only shifts within the row are used, and the pixels before `end` are in `target`.
            unsafe {
                if together {
                    self.pixels::<S, PIXELS, 2>(simd, terms, from, to);
                } else {
                    let before = |bound: isize| rows * shifts.partition_point(|shift| origin + shift < bound);
                    let terms = &terms[before(0)..before(len)];
                    match *channels >= CHAINS * lanes {
                        true => self.pixels::<S, 1, CHAINS>(simd, terms, from, to),
                        false => self.pixels::<S, 1, 1>(simd, terms, from, to),
                    }
                }
            }
            let count = if together { PIXELS } else { 1 };
            (step, to) = (step + count, to.wrapping_add(walk.period.wrapping_mul(count * channels)));
        }
    }

    /// # Safety
    /// All `terms` must be within the operands for `COUNT` pixels, which have at least `VECTORS` each.
    #[inline(always)]
    unsafe fn pixels<S: Simd, const COUNT: usize, const VECTORS: usize>(
        &self,
        simd: S,
        terms: &[[usize; 2]],
        from: *const T,
        to: *mut T,
    ) {
        let (lanes, zero) = (Vector::<S, T>::LEN, Vector::<S, T>::splat(simd, T::default()));
        let (pace, period) =
            (self.walk.pace.wrapping_mul(self.channels), self.walk.period.wrapping_mul(self.channels));
        for channel in blocks(self.channels, VECTORS * lanes) {
            // SAFETY: the caller's promise.
            unsafe {
                let (weights, mut starts, mut sums) =
                    (self.weights.as_ptr().add(channel), [from; COUNT], [[zero; VECTORS]; COUNT]);
                for (pixel, (start, sums)) in starts.iter_mut().zip(&mut sums).enumerate() {
                    *start = from.wrapping_add(pixel * pace + channel);
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = load(simd, self.start.as_ptr().add(channel + vector * lanes));
                    }
                }
                for &[read, weight] in terms {
                    for vector in 0..VECTORS {
                        let weight = load(simd, weights.add(weight + vector * lanes));
                        for (start, sums) in starts.iter().zip(&mut sums) {
                            let value = load(simd, start.wrapping_add(read).add(vector * lanes));
                            sums[vector] = value.mul_add(weight, sums[vector]);
                        }
                    }
                }
                for (pixel, sums) in sums.into_iter().enumerate() {
                    for (vector, sum) in sums.into_iter().enumerate() {
                        store::<S, T>(sum, to.add(pixel * period + channel + vector * lanes));
                    }
                }
            }
        }
    }
}

/// What one row adds to one tap: the products of some `pixels` that start at these offsets.
struct Dot {
    tap: usize,
    input: usize,
    gradient: usize,
    pixels: usize,
}

/// # Safety
/// Both operands must have `VECTORS` at each pixel of each dot. Their pixels are `steps` apart.
#[inline(always)]
unsafe fn add_dots<S: Simd, T: Float, const VECTORS: usize>(
    simd: S,
    dots: &[Dot],
    [input, gradient]: [&[T]; 2],
    steps: [usize; 2],
    totals: &mut [T],
) {
    let lanes = Vector::<S, T>::LEN;
    for dot in dots {
        let totals = totals[dot.tap * VECTORS * lanes..][..VECTORS * lanes].as_mut_ptr();
        let mut sums = [Vector::<S, T>::splat(simd, T::default()); VECTORS];
        // SAFETY: the caller's promise, and `totals` was cut to its length.
        unsafe {
            for pixel in 0..dot.pixels {
                let x = input.as_ptr().add(dot.input + pixel * steps[0]);
                let g = gradient.as_ptr().add(dot.gradient + pixel * steps[1]);
                for (vector, sum) in sums.iter_mut().enumerate() {
                    *sum = load(simd, x.add(vector * lanes)).mul_add(load(simd, g.add(vector * lanes)), *sum);
                }
            }
            for (vector, sum) in sums.into_iter().enumerate() {
                let total = totals.add(vector * lanes);
                store::<S, T>(sum + load(simd, total.cast_const()), total);
            }
        }
    }
}

//! Discrete Fourier transforms of lines, with plans that each thread keeps.

use std::cell::RefCell;
use std::f64::consts::TAU;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use lru::LruCache;
use num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlannerAvx, FftPlannerNeon, FftPlannerScalar};

use crate::{Result, reserved, zeros};

/// A thread keeps plans for this many lengths, of about this many points in all, or else the last one.
const KEPT_PLANS: usize = 64;
const KEPT_POINTS: usize = 1 << 22;
/// A plan takes at most this many complex numbers for each point while it is made.
const PLAN_SIZE: usize = 12;
/// Lines that lie side by side are gathered this many at a time, which uses whole cache lines.
const STRIP: usize = 16;

/// Which transform to compute.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Transform {
    /// Of complex lines whose points lie `stride` apart.
    Complex { inverse: bool, stride: usize },
    /// Of real lines, to the first `len / 2 + 1` frequencies or to all.
    FromReal { whole: bool },
    /// The inverse of the first `len / 2 + 1` frequencies.
    ToReal,
}

/// `f32` or `f64`.
pub trait Sample: Sized {
    /// Transforms all the lines of `len` points and multiplies them by `scale`. A complex number is two
    /// elements of a slice.
    fn transform(kind: Transform, len: usize, scale: f64, input: &[Self], output: &mut [Self]) -> Result<()>;
}

trait Real: FftNum + Pod + Default {
    fn of(value: f64) -> Self;
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    len: usize,
    inverse: bool,
    /// Whether `len` real points are taken as half as many complex ones.
    halved: bool,
}

struct Plan<T> {
    fft: Arc<dyn Fft<T>>,
    /// For a halved plan, `-i exp(-2 pi i k / len)` for `k` from 1 to `len / 4`, conjugate if inverse.
    twiddles: Vec<Complex<T>>,
}

type Plans<T> = RefCell<LruCache<Key, Plan<T>>>;

impl<T: Real> Plan<T> {
    fn new(Key { len, inverse, halved }: Key) -> Result<Self> {
        // The planner would abort if it ran out of memory.
        std::hint::black_box(reserved::<Complex<T>>(len.saturating_mul(PLAN_SIZE))?);
        let points = if halved { len / 2 } else { len };
        let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
        // The general planner would also compile a set of kernels for processors without AVX.
        let fft = FftPlannerAvx::new()
            .map(|mut planner| planner.plan_fft(points, direction))
            .or_else(|()| FftPlannerNeon::new().map(|mut planner| planner.plan_fft(points, direction)))
            .unwrap_or_else(|()| FftPlannerScalar::new().plan_fft(points, direction));
        let twiddle = |k: usize| {
            let (sin, cos) = (TAU * k as f64 / len as f64).sin_cos();
            Complex::new(T::of(-sin), T::of(if inverse { cos } else { -cos }))
        };
        Ok(Plan { fft, twiddles: (1..=if halved { len / 4 } else { 0 }).map(twiddle).collect() })
    }

    /// Converts between the spectrum of a real line and that of its pairs of points, in either direction,
    /// doubled and times `scale`. Both slices start at frequency 1 and end before frequency `len / 2`.
    fn untangle(&self, source: &[Complex<T>], target: &mut [Complex<T>], scale: T) {
        let (count, twiddles) = (source.len() / 2, &self.twiddles);
        let (low, rest) = target.split_at_mut(count);
        let (middle, high) = rest.split_at_mut(source.len() % 2);
        let (from_low, from_high) = (&source[..count], &source[source.len() - count..]);
        let (high, from_high, twiddles) = (&mut high[..count], &from_high[..count], &twiddles[..count]);
        for k in 0..count {
            let (near, far) = (from_low[k], from_high[count - 1 - k].conj());
            let (even, odd) = (near + far, (near - far) * twiddles[k]);
            low[k] = (even + odd) * scale;
            high[count - 1 - k] = ((even - odd) * scale).conj();
        }
        middle.iter_mut().for_each(|x| *x = source[count].conj() * (scale + scale));
    }

    fn scratch(&self) -> Result<Vec<Complex<T>>> {
        zeros(self.fft.get_inplace_scratch_len().max(self.fft.get_immutable_scratch_len()))
    }

    fn complex(
        &self,
        stride: usize,
        scale: T,
        input: &[Complex<T>],
        output: &mut [Complex<T>],
    ) -> Result<()> {
        let (len, mut scratch) = (self.fft.len(), self.scratch()?);
        if stride == 1 {
            self.fft.process_immutable_with_scratch(input, output, &mut scratch);
            if scale != T::one() {
                output.iter_mut().for_each(|x| *x = *x * scale);
            }
            return Ok(());
        }
        let mut strip = zeros(len * stride.min(STRIP))?;
        for (input, output) in input.chunks_exact(len * stride).zip(output.chunks_exact_mut(len * stride)) {
            for start in (0..stride).step_by(STRIP) {
                let lines = start..stride.min(start + STRIP);
                let strip = &mut strip[..len * lines.len()];
                for (point, row) in input.chunks_exact(stride).enumerate() {
                    row[lines.clone()]
                        .iter()
                        .enumerate()
                        .for_each(|(line, x)| strip[line * len + point] = *x);
                }
                self.fft.process_with_scratch(strip, &mut scratch);
                for (point, row) in output.chunks_exact_mut(stride).enumerate() {
                    let row = row[lines.clone()].iter_mut();
                    row.enumerate().for_each(|(line, x)| *x = strip[line * len + point] * scale);
                }
            }
        }
        Ok(())
    }

    fn analyse(
        &self,
        len: usize,
        kept: usize,
        scale: T,
        input: &[T],
        output: &mut [Complex<T>],
    ) -> Result<()> {
        let (half, mut line, mut scratch) = (len / 2, zeros(self.fft.len())?, self.scratch()?);
        for (input, output) in input.chunks_exact(len).zip(output.chunks_exact_mut(kept)) {
            if len.is_multiple_of(2) {
                self.fft.process_immutable_with_scratch(cast_slice(input), &mut line, &mut scratch);
                let Complex { re: even, im: odd } = line[0] * scale;
                (output[0], output[half]) = ((even + odd).into(), (even - odd).into());
                self.untangle(&line[1..], &mut output[1..half], scale * T::of(0.5));
            } else {
                line.iter_mut().zip(input).for_each(|(point, &x)| *point = x.into());
                self.fft.process_with_scratch(&mut line, &mut scratch);
                output[..=half].iter_mut().zip(&line).for_each(|(x, &point)| *x = point * scale);
                output[0].im = T::zero();
            }
            let (first, second) = output.split_at_mut(half + 1);
            second.iter_mut().rev().zip(&first[1..]).for_each(|(x, mirrored)| *x = mirrored.conj());
        }
        Ok(())
    }

    fn synthesise(&self, len: usize, scale: T, input: &[Complex<T>], output: &mut [T]) -> Result<()> {
        let (half, mut line, mut scratch) = (len / 2, zeros(self.fft.len())?, self.scratch()?);
        for (input, output) in input.chunks_exact(half + 1).zip(output.chunks_exact_mut(len)) {
            if len.is_multiple_of(2) {
                let pairs: &mut [Complex<T>] = cast_slice_mut(output);
                pairs[0] = Complex::new(input[0].re + input[half].re, input[0].re - input[half].re) * scale;
                self.untangle(&input[1..half], &mut pairs[1..], scale);
                self.fft.process_with_scratch(pairs, &mut scratch);
            } else {
                line[..=half].copy_from_slice(input);
                line[0].im = T::zero();
                line[half + 1..]
                    .iter_mut()
                    .rev()
                    .zip(&input[1..])
                    .for_each(|(x, mirrored)| *x = mirrored.conj());
                self.fft.process_with_scratch(&mut line, &mut scratch);
                output.iter_mut().zip(&line).for_each(|(x, point)| *x = point.re * scale);
            }
        }
        Ok(())
    }
}

fn transform<T: Real>(
    plans: &Plans<T>,
    kind: Transform,
    len: usize,
    scale: T,
    input: &[T],
    output: &mut [T],
) -> Result<()> {
    let key = match kind {
        Transform::Complex { inverse, .. } => Key { len, inverse, halved: false },
        real => Key { len, inverse: real == Transform::ToReal, halved: len.is_multiple_of(2) },
    };
    let mut plans = plans.borrow_mut();
    if !plans.contains(&key) {
        let points = |plans: &LruCache<Key, Plan<T>>| plans.iter().map(|(key, _)| key.len).sum::<usize>();
        while plans.len() >= KEPT_PLANS || points(&plans) > KEPT_POINTS {
            plans.pop_lru();
        }
    }
    let plan = plans.try_get_or_insert(key, || Plan::new(key))?;
    match kind {
        Transform::Complex { stride, .. } => {
            plan.complex(stride, scale, cast_slice(input), cast_slice_mut(output))
        }
        Transform::FromReal { whole } => {
            plan.analyse(len, if whole { len } else { len / 2 + 1 }, scale, input, cast_slice_mut(output))
        }
        Transform::ToReal => plan.synthesise(len, scale, cast_slice(input), output),
    }
}

macro_rules! sample {
    ($($type:ty),*) => {$(
        impl Real for $type {
            fn of(value: f64) -> Self {
                value as $type
            }
        }

        impl Sample for $type {
            #[inline(never)]
            fn transform(kind: Transform, len: usize, scale: f64, input: &[Self], output: &mut [Self]) -> Result<()> {
                thread_local!(static PLANS: Plans<$type> = RefCell::new(LruCache::unbounded()));
                PLANS.with(|plans| transform(plans, kind, len, Self::of(scale), input, output))
            }
        }
    )*};
}

sample!(f32, f64);

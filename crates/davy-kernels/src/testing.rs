//! What the tests of several kernels share.

use crate::conv::Axis;
use crate::layout::Layout;
use crate::math::Real;

/// A seeded stream of numbers.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Values in -1..1 that `f32` holds exactly.
    pub fn values(&mut self, len: usize) -> Vec<f64> {
        (0..len).map(|_| self.below(1 << 21) as f64 / f64::from(1 << 20) - 1.0).collect()
    }
}

pub fn axis(input: usize, kernel: usize, stride: usize, padding: usize, dilation: usize) -> Axis {
    let input = input.max(((kernel - 1) * dilation + 1).saturating_sub(2 * padding));
    let output = (input + 2 * padding - (kernel - 1) * dilation - 1) / stride + 1;
    Axis { input, output, kernel, stride, padding, dilation }
}

/// Dimensions in `order`, from the outermost, with `gap` unused elements after each row.
pub fn laid_out(sizes: &[usize], order: &[usize], gap: usize) -> Layout {
    let (mut strides, mut pitch) = (vec![0; sizes.len()], 1);
    for &dim in order.iter().rev() {
        (strides[dim], pitch) = (pitch, pitch * sizes[dim] + gap);
    }
    Layout::new(sizes.into(), strides.into(), 0).unwrap()
}

/// Fixed values between -2 and 2 that look random.
pub fn noise<T: Real>(len: usize, seed: u64) -> Vec<T> {
    let hash = |i: u64| ((i + 977 * seed + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32).pow(2) >> 20;
    (0..len as u64).map(|i| T::from_f64((hash(i) % 4096) as f64 / 1024.0 - 2.0)).collect()
}

pub fn widen<T: Real>(values: &[T]) -> Vec<f64> {
    values.iter().map(|value| value.cast()).collect()
}

/// Allows `ulps` units in the last place of the largest expected value, or of 1.
#[track_caller]
pub fn assert_close<T: Real>(got: &[T], expected: &[f64], ulps: f64) {
    assert_eq!(got.len(), expected.len());
    let scale = expected.iter().fold(1.0, |scale, value| value.abs().max(scale));
    // The references sum naively, which shows in `f64`.
    let tolerance = ulps * scale * T::EPSILON.cast::<f64>().max(1e-13);
    for (index, (got, expected)) in widen(got).into_iter().zip(expected).enumerate() {
        assert!((got - expected).abs() <= tolerance, "{got} for {expected} at {index}");
    }
}

//! The `f64` approximations: Taylor series on a reduced range. They use no fused multiply-add, so that they
//! are quick outside [`dispatch!`](crate::dispatch) too.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::Real;

/// The leading bits of `ln(2)`, whose multiples are exact, and the rest of the true logarithm.
const LN_2_HIGH: f64 = f64::from_bits(LN_2.to_bits() & !0xf_ffff);
const LN_2_REST: f64 = (LN_2 - LN_2_HIGH) + 2.3190468138462996e-17;
/// Adding this rounds to an integer and leaves it in the low bits.
pub const ROUNDER: f64 = (3_u64 << 51) as f64;
const EXPONENT_BIAS: f64 = 1023.0;

/// The even and the odd powers are two chains, which hide each other's latency. `N` is even.
#[inline(always)]
fn polynomial<const N: usize>(x: f64, coefficients: [f64; N]) -> f64 {
    let (mut even, mut odd) = (coefficients[N - 2], coefficients[N - 1]);
    for pair in (0..N / 2 - 1).rev() {
        (even, odd) = (even * (x * x) + coefficients[2 * pair], odd * (x * x) + coefficients[2 * pair + 1]);
    }
    even + x * odd
}

#[inline(always)]
fn power_of_two(biased: u64) -> f64 {
    f64::from_bits(biased << 52)
}

/// Splits `x` into `n ln(2) + r`. Gives `e^r - 1`, and an integer with `n + bias` in its low bits.
#[inline(always)]
fn reduce(x: f64, bias: f64) -> (f64, u64) {
    /// `1 / (k + 2)!`.
    const SERIES: [f64; 12] = {
        let (mut terms, mut k, mut factorial) = ([0.0; 12], 0, 1.0);
        while k < terms.len() {
            factorial *= (k + 2) as f64;
            (terms[k], k) = (1.0 / factorial, k + 1);
        }
        terms
    };
    let shifted = x * LOG2_E + (ROUNDER + bias);
    let n = shifted - (ROUNDER + bias);
    let r = (x - n * LN_2_HIGH) - n * LN_2_REST;
    (r + r * r * polynomial(r, SERIES), shifted.to_bits())
}

#[inline(always)]
pub fn exp(x: f64) -> f64 {
    let (growth, biased) = reduce(x.at_least(-750.0).at_most(710.0), 2.0 * EXPONENT_BIAS);
    // One factor could reach neither the subnormals nor the largest results.
    let half = biased >> 1;
    (1.0 + growth) * power_of_two(half) * power_of_two(biased.wrapping_sub(half))
}

#[inline(always)]
pub fn tanh(x: f64) -> f64 {
    let (growth, biased) = reduce(2.0 * x.abs().at_most(20.0), EXPONENT_BIAS);
    let scale = power_of_two(biased);
    let growth = growth * scale + (scale - 1.0);
    (growth / (growth + 2.0)).copysign(x)
}

#[inline(always)]
pub fn sigmoid(x: f64) -> f64 {
    let decay = exp(-x.abs());
    (if x < 0.0 { decay } else { 1.0 }) / (1.0 + decay)
}

#[inline(always)]
pub fn ln(x: f64) -> f64 {
    /// `2 / (2k + 3)`.
    const SERIES: [f64; 10] = {
        let (mut terms, mut k) = ([0.0; 10], 0);
        while k < terms.len() {
            (terms[k], k) = (2.0 / (2 * k + 3) as f64, k + 1);
        }
        terms
    };
    let (normal, shift) = if x < f64::MIN_POSITIVE { (x * (1_u64 << 52) as f64, 52.0) } else { (x, 0.0) };
    let biased = normal.to_bits().wrapping_add(1.0_f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
    let f = f64::from_bits(normal.to_bits().wrapping_sub(biased << 52).wrapping_add(1.0_f64.to_bits())) - 1.0;
    let n = f64::from_bits(ROUNDER.to_bits() | biased) - (ROUNDER + EXPONENT_BIAS + shift);
    // `ln(1 + f)` is `2 atanh(s)`, whose first term `2s` equals `f - s f`.
    let s = f / (2.0 + f);
    let result = n * LN_2_HIGH + (f - (s * (f - s * s * polynomial(s * s, SERIES)) - n * LN_2_REST));
    let result = if x < f64::INFINITY { result } else { x };
    let result = if x == 0.0 { f64::NEG_INFINITY } else { result };
    if x < 0.0 { f64::NAN } else { result }
}

#[inline(always)]
pub fn normal_cdf(x: f64) -> f64 {
    0.5 * libm::erfc(-x * FRAC_1_SQRT_2)
}

//! The functions of the gates. Those of [`math`] call a library for `f64`, which would take most of a
//! step's time; these have no calls or branches, and vectorise.

use std::f64::consts::{LN_2, LOG2_E};

use crate::dtype::{DType, Element};
use crate::math::{self, Real};

/// Adding this rounds to an integer, and leaves it in the low bits as a biased exponent.
const ROUNDER: f64 = (3_u64 << 51) as f64 + 1023.0;
/// What `LN_2` lacks of the true logarithm.
const LN_2_REST: f64 = 2.3190468138462996e-17;
/// Below this, `e^x` is subnormal.
const FLOOR: f64 = -708.0;
/// `1 / 2!` to `1 / 13!`: Taylor's series, to the last bit for `|r| <= ln(2) / 2`.
const TERMS: [f64; 12] = {
    let (mut terms, mut factorial, mut index) = ([0.0; 12], 1.0, 0);
    while index < terms.len() {
        factorial *= (index + 2) as f64;
        terms[index] = 1.0 / factorial;
        index += 1;
    }
    terms
};

/// `e^x - less`, for `x` from [`FLOOR`] to its opposite, or NaN.
#[inline(always)]
fn exp_minus(x: f64, less: f64) -> f64 {
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let (n, scale) = (shifted - ROUNDER, f64::from_bits(shifted.to_bits() << 52));
    let r = n.mul_add(-LN_2_REST, n.mul_add(-LN_2, x));
    let mut sum = TERMS[TERMS.len() - 1];
    for power in (0..TERMS.len() - 1).rev() {
        sum = sum.mul_add(r, TERMS[power]);
    }
    sum.mul_add(r * r, r).mul_add(scale, scale - less)
}

#[inline(always)]
pub fn sigmoid<T: Real>(x: T) -> T {
    if T::DTYPE == DType::Float32 {
        return math::sigmoid(x);
    }
    let x: f64 = x.cast();
    let decay = exp_minus((-x.abs()).at_least(FLOOR), 0.0);
    let above = if x < 0.0 { decay } else { 1.0 };
    (if x < FLOOR { 0.0 } else { above / (1.0 + decay) }).cast()
}

#[inline(always)]
pub fn tanh<T: Real>(x: T) -> T {
    if T::DTYPE == DType::Float32 {
        return math::tanh(x);
    }
    let x: f64 = x.cast();
    let growth = exp_minus(2.0 * x.abs().at_most(20.0), 1.0);
    (growth / (growth + 2.0)).copysign(x).cast()
}

//! The tails and the inverses of the error function.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI, SQRT_2};

/// Halley's method triples the digits, so the step after one of this relative size would be lost.
const LAST_STEP: f64 = 1e-6;
const MAX_STEPS: usize = 8;

/// `exp(x²) erfc(x)`.
pub fn erfcx(x: f64) -> f64 {
    if x < -27.0 {
        return f64::INFINITY;
    }
    if x < 25.0 {
        let square = x * x;
        return square.exp() * (1.0 + x.mul_add(x, -square)) * libm::erfc(x);
    }
    let series = (1..9).rev().fold(1.0, |sum, n| 1.0 - sum * (f64::from(n) - 0.5) / (x * x));
    series * FRAC_2_SQRT_PI / 2.0 / x
}

/// The logarithm of the normal distribution function.
pub fn log_ndtr(x: f64) -> f64 {
    let t = x * FRAC_1_SQRT_2;
    if x < -1.0 { (erfcx(-t) / 2.0).ln() - t * t } else { (-libm::erfc(t) / 2.0).ln_1p() }
}

/// Improves a root. `newton` gives Newton's step, and minus half of the function's curvature over its slope.
fn halley(mut x: f64, newton: impl Fn(f64) -> (f64, f64)) -> f64 {
    for _ in 0..MAX_STEPS {
        let (step, bend) = newton(x);
        x += step / (1.0 - step * bend);
        if step.abs() <= LAST_STEP * x.abs() {
            break;
        }
    }
    x
}

/// The inverse of `erfc`, for `q` up to a half. It solves for the logarithm, which never underflows.
fn inverse_tail(q: f64) -> f64 {
    if q <= 0.0 {
        return if q == 0.0 { f64::INFINITY } else { f64::NAN };
    }
    // For large `x`, `erfc(x)` tends to `exp(-x²) / (x √π)`.
    let depth = -q.ln();
    let guess = (depth - 0.5 * (PI * depth + 0.3).ln()).sqrt();
    halley(guess, |x| {
        let scaled = erfcx(x);
        let decay = FRAC_2_SQRT_PI / scaled;
        ((scaled.ln() - x * x + depth) / decay, x - decay / 2.0)
    })
}

pub fn erfinv(y: f64) -> f64 {
    if y.abs() > 0.5 {
        return inverse_tail(1.0 - y.abs()).copysign(y);
    }
    let u = y / FRAC_2_SQRT_PI;
    let guess = u * (1.0 + u * u * (1.0 / 3.0 + u * u * (7.0 / 30.0 + u * u * 127.0 / 630.0)));
    halley(guess, |x| ((y - libm::erf(x)) * (x * x).exp() / FRAC_2_SQRT_PI, x)).copysign(y)
}

/// The inverse of the normal distribution function.
pub fn ndtri(p: f64) -> f64 {
    SQRT_2 * if p < 0.25 { -inverse_tail(2.0 * p) } else { erfinv(2.0 * p - 1.0) }
}

//! The modified Bessel functions, and Airy's.

use std::f64::consts::{FRAC_PI_4, PI};

use super::digamma;

/// Calls `add(k, term)` for the terms of Hankel's expansion in `1 / x`, up to the least.
fn hankel_terms(order: f64, x: f64, mut add: impl FnMut(u32, f64)) {
    let mut term = 1f64;
    for k in 0..60 {
        add(k, term);
        let odd = f64::from(2 * k + 1);
        let ratio = (4.0 * order * order - odd * odd) / (4.0 * (odd + 1.0) * x);
        if ratio.abs() >= 1.0 || term.abs() < 1e-17 {
            break;
        }
        term *= ratio;
    }
}

/// Below this the power series is used, and above it the expansion reaches full precision.
const FAR: f64 = 20.0;

/// `I(x)` of order 0 or 1.
pub fn bessel_i(order: f64, x: f64) -> f64 {
    if x.abs() < FAR {
        let mut term = if order == 0.0 { 1.0 } else { x / 2.0 };
        let (mut sum, mut k) = (term, 0.0);
        while term.abs() > sum.abs() * 1e-17 {
            k += 1.0;
            term *= x * x / (4.0 * k * (k + order));
            sum += term;
        }
        return sum;
    }
    let root = (x.abs() / 2.0).exp();
    scaled_bessel_i(order, x) * root * root
}

/// `exp(-|x|) I(x)` of order 0 or 1.
pub fn scaled_bessel_i(order: f64, x: f64) -> f64 {
    if x.abs() < FAR {
        return bessel_i(order, x) * (-x.abs()).exp();
    }
    let mut sum = 0.0;
    hankel_terms(order, -x.abs(), |_, term| sum += term);
    sum / (2.0 * PI).sqrt() / x.abs().sqrt() * if order == 0.0 { 1.0 } else { x.signum() }
}

/// `exp(x) K(x)` of an order from 0 to 1; close to zero, only of those two. It is the integral of
/// `exp(x - x cosh t) cosh(order t)`, on which the trapezoid rule converges geometrically.
pub fn scaled_bessel_k(order: f64, x: f64) -> f64 {
    if x < 0.0 || x.is_nan() {
        return f64::NAN;
    }
    if x < 1e-9 {
        return x.exp() * if order == 0.0 { digamma(1.0) - (x / 2.0).ln() } else { x.abs().recip() };
    }
    let mut sum = 0.0;
    if x > FAR {
        hankel_terms(order, x, |_, term| sum += term);
        return sum * (PI / 2.0 / x).sqrt();
    }
    let step = (0.6 / x.sqrt()).min(0.2);
    for t in (1..200).map(|k| step * f64::from(k)) {
        let term = (-2.0 * x * (t / 2.0).sinh().powi(2)).exp() * (order * t).cosh();
        sum += term;
        if term < sum * 1e-17 {
            break;
        }
    }
    (sum + 0.5) * step
}

pub fn airy_ai(x: f64) -> f64 {
    let phase = 2.0 / 3.0 * x.abs().powf(1.5);
    if x > 1.0 {
        return (x / 3.0).sqrt() / PI * scaled_bessel_k(1.0 / 3.0, phase) * (-phase).exp();
    }
    if x < -7.0 {
        let (mut sum, (sin, cos)) = (0.0, (phase - FRAC_PI_4).sin_cos());
        hankel_terms(1.0 / 3.0, phase, |k, term| sum += term * [cos, -sin, -cos, sin][k as usize % 4]);
        return sum / (PI * (-x).sqrt()).sqrt();
    }
    // The two power series that solve `y'' = x y`, started from the value and the slope at zero.
    let mut even = 1.0 / (9f64.cbrt() * libm::tgamma(2.0 / 3.0));
    let mut odd = -x / (3f64.cbrt() * libm::tgamma(1.0 / 3.0));
    let mut sum = 0.0;
    for n in (1..40).map(|k| f64::from(3 * k)) {
        sum += even + odd;
        even *= x.powi(3) / (n * (n - 1.0));
        odd *= x.powi(3) / (n * (n + 1.0));
    }
    sum
}

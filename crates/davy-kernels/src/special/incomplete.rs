//! The incomplete gamma and beta functions, and how their quantiles move with a parameter.
//!
//! Derivatives come from a complex step: a parameter gets a tiny imaginary part, which the
//! arithmetic carries along as the derivative.

use std::f64::consts::PI;

use super::gamma::{digamma, excess_over_log, log_gamma_kernel};
use crate::dtype::Complex64;

const STEP: f64 = 1e-40;
/// From here up, series take thousands of terms, and the normal limit is close.
const HUGE: f64 = 1e5;
const MAX_TERMS: u32 = 20_000;

fn stepped(x: f64) -> Complex64 {
    Complex64::new(x, STEP)
}

/// A value, and the derivative of its logarithm.
fn with_log_slope(z: Complex64) -> (f64, f64) {
    (z.re, z.im / z.re / STEP)
}

/// `1 / (first + a₁ / (b₁ + a₂ / (b₂ + ...)))` by Lentz's method, where `terms(n)` is `(aₙ, bₙ)`.
fn fraction(first: Complex64, terms: impl Fn(f64) -> (Complex64, Complex64)) -> (f64, f64) {
    let invert = |z: Complex64| Complex64::new(z.re.recip(), -z.im / z.re / z.re);
    let (mut value, mut upper, mut lower, mut settled) = (first, first, Complex64::ZERO, 0);
    for n in 1..MAX_TERMS {
        let (numerator, denominator) = terms(n.into());
        lower = invert(denominator + numerator * lower);
        upper = denominator + numerator * invert(upper);
        let factor = upper * lower;
        value *= factor;
        let still = (factor.re - 1.0).abs() < 1e-15 && factor.im.abs() < 1e-15 * STEP;
        settled = if still { settled + 1 } else { 0 };
        if settled == 2 || !value.is_finite() {
            break;
        }
    }
    with_log_slope(invert(value))
}

/// Whether the upper tail converges faster, that tail over `xᵃ e⁻ˣ / Γ(a)`, and its log's slope in `a`.
fn gamma_tail(a: f64, x: f64) -> (bool, (f64, f64)) {
    let shape = stepped(a);
    if x > a + 1.0 {
        return (true, fraction(x + 1.0 - shape, |n| (n * (shape - n), x + 1.0 + 2.0 * n - shape)));
    }
    let (mut term, mut harmonic, mut sum, mut slope) = (1.0, 0.0, 1.0, 0.0);
    for n in 1..MAX_TERMS {
        let reciprocal = (a + f64::from(n)).recip();
        (term, harmonic) = (term * x * reciprocal, harmonic + reciprocal);
        (sum, slope) = (sum + term, slope - term * harmonic);
        if term < sum * 1e-18 {
            break;
        }
    }
    (false, (sum / a, slope / sum - a.recip()))
}

/// The signed root of twice [`excess_over_log`], in which the distribution is nearly normal.
fn normal_coordinate(a: f64, x: f64) -> f64 {
    (2.0 * excess_over_log(x, a)).sqrt().copysign(x - a)
}

/// The regularised lower and upper incomplete gamma functions, whose sum is 1.
pub fn incomplete_gamma(a: f64, x: f64) -> [f64; 2] {
    match (a, x) {
        _ if a < 0.0 || x < 0.0 => return [f64::NAN; 2],
        (0.0, 0.0) | (f64::INFINITY, f64::INFINITY) => return [f64::NAN; 2],
        (_, 0.0) | (f64::INFINITY, _) => return [0.0, 1.0],
        (_, f64::INFINITY) => return [1.0, 0.0],
        _ if a.is_nan() || x.is_nan() => return [f64::NAN; 2],
        (0.0, _) => return [1.0, 0.0],
        _ => {}
    }
    if a > HUGE {
        // The first two terms of Temme's uniform expansion.
        let eta = normal_coordinate(a, x).clamp(-1.0, 1.0);
        let first = if eta.abs() < 0.005 {
            ((eta / 864.0 - 2.0 / 135.0) * eta + 1.0 / 12.0) * eta - 1.0 / 3.0
        } else {
            a / (x - a) - eta.recip()
        };
        let second = (eta / 378.0 - 1.0 / 288.0) * eta - 1.0 / 540.0;
        let z = eta * (a / 2.0).sqrt();
        let rest = (-z * z).exp() / (2.0 * PI * a).sqrt() * (first + second / a);
        return [0.5 * libm::erfc(-z) - rest, 0.5 * libm::erfc(z) + rest];
    }
    let (upper, (ratio, _)) = gamma_tail(a, x);
    let tail = (ratio * log_gamma_kernel(a, x).exp()).min(1.0);
    if upper { [1.0 - tail, tail] } else { [tail, 1.0 - tail] }
}

/// How fast the quantile `x` of a gamma distribution grows with the shape `a`.
pub fn gamma_quantile_slope(a: f64, x: f64) -> f64 {
    if !(a > 0.0 && x > 0.0 && (a + x).is_finite()) {
        return if x == 0.0 { 0.0 } else { f64::NAN };
    }
    if a > HUGE {
        let (eta, excess) = (normal_coordinate(a, x), (x - a) / a);
        let stretch = x / a * if excess == 0.0 { 1.0 } else { eta / excess };
        return x / a + stretch * (1.0 / (6.0 * a) - eta / 2.0);
    }
    let (upper, (ratio, slope)) = gamma_tail(a, x);
    (if upper { x } else { -x }) * ratio * (x.ln() - digamma(a) + slope)
}

/// The incomplete beta function over `xᵃ (1 - x)ᵇ / (a B(a, b))`, and its log's slope.
fn beta_tail(a: Complex64, b: Complex64, x: f64) -> (f64, f64) {
    fraction(Complex64::ONE, |n| {
        let (m, odd) = ((n / 2.0).floor(), n % 2.0 == 1.0);
        let numerator = if odd { -(a + m) * (a + b + m) } else { m * (b - m) };
        (numerator * x / (a + (n - 1.0)) / (a + n), Complex64::ONE)
    })
}

/// How fast the quantile `x` of a beta distribution grows with `a`, over `1 - x`. `total` is `a + b`.
pub fn beta_quantile_slope(x: f64, a: f64, total: f64) -> f64 {
    let b = total - a;
    if !(a > 0.0 && b > 0.0 && total.is_finite() && x > 0.0 && x < 1.0) {
        // Rounding can put a sample, or the share of one parameter, on an end.
        return if x == 0.0 || x == 1.0 || b == 0.0 { 0.0 } else { f64::NAN };
    }
    if a.min(b) > 10.0 * HUGE {
        let excess = (x * total - a) / a;
        return x / a * if excess == 0.0 { 1.0 } else { excess.ln_1p() / excess };
    }
    let through_kernel = x.ln() + digamma(total) - digamma(a);
    if x < (a + 1.0) / (total + 2.0) {
        let (ratio, slope) = beta_tail(stepped(a), b.into(), x);
        -x * ratio / a * (through_kernel - a.recip() + slope)
    } else {
        let (ratio, slope) = beta_tail(b.into(), stepped(a), 1.0 - x);
        x * ratio / b * (through_kernel + slope)
    }
}

//! The derivatives of `ln Γ`, and the zeta function.

use std::f64::consts::PI;

/// The Bernoulli numbers B₂ to B₁₆.
const BERNOULLI: [f64; 8] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
];

/// From here up, the asymptotic series reach full precision.
const LARGE: f64 = 10.0;

/// `Σ weight(2k) B₂ₖ / x²ᵏ`.
fn bernoulli_series(x: f64, weight: impl Fn(f64) -> f64) -> f64 {
    let ratio = (x * x).recip();
    let terms = BERNOULLI.iter().enumerate().rev();
    terms.fold(0.0, |sum, (k, number)| (sum + number * weight(2.0 * (k + 1) as f64)) * ratio)
}

pub fn digamma(mut x: f64) -> f64 {
    if x < 0.0 {
        return if x == x.floor() { f64::NAN } else { digamma(1.0 - x) - PI / (PI * x.fract()).tan() };
    }
    let mut below = 0.0;
    while x < LARGE {
        below += x.recip();
        x += 1.0;
    }
    x.ln() - 0.5 / x - bernoulli_series(x, f64::recip) - below
}

/// `ln(xᵃ e⁻ˣ / Γ(a))`, without the cancellation of its three terms where `a` is large.
pub(super) fn log_gamma_kernel(a: f64, x: f64) -> f64 {
    if a < LARGE {
        return a * x.ln() - x - libm::lgamma(a);
    }
    let stirling_error = a * bernoulli_series(a, |n| (n * (n - 1.0)).recip());
    0.5 * (a / (2.0 * PI)).ln() - a * excess_over_log(x, a) - stirling_error
}

/// `λ - 1 - ln λ`, where `λ = x / a`.
pub(super) fn excess_over_log(x: f64, a: f64) -> f64 {
    let excess = (x - a) / a;
    if excess.abs() < 0.1 {
        (2..20).rev().fold(0.0, |sum, n| f64::from(n).recip() - excess * sum) * excess * excess
    } else {
        excess - (x / a).ln()
    }
}

/// The derivative of `digamma` of order `n`, which is whole.
pub fn polygamma(n: f64, x: f64) -> f64 {
    if n == 0.0 {
        return digamma(x);
    }
    (if n % 2.0 == 1.0 { 1.0 } else { -1.0 }) * libm::tgamma(n + 1.0) * zeta(n + 1.0, x)
}

/// Hurwitz's `Σ (q + k)⁻ˢ`, by the Euler-Maclaurin formula.
pub fn zeta(s: f64, mut q: f64) -> f64 {
    if s <= 1.0 {
        return if s == 1.0 { f64::INFINITY } else { f64::NAN };
    }
    if q <= 0.0 && q == q.floor() {
        return f64::INFINITY;
    }
    if s.is_nan() || q.is_nan() || q < 0.0 && s != s.floor() {
        return f64::NAN;
    }
    if q < 0.0 {
        let (above, below) = (q - q.floor(), q.ceil() - q);
        let negative_terms = zeta(s, below) - zeta(s, 1.0 - q);
        return zeta(s, above) + if s % 2.0 == 1.0 { -negative_terms } else { negative_terms };
    }
    let mut sum = 0.0;
    while q < 1.6 * (s + 8.0) {
        let term = q.powf(-s);
        sum += term;
        if term <= sum * f64::EPSILON / 16.0 {
            return sum;
        }
        q += 1.0;
    }
    let (mut factor, mut corrections) = (s / (2.0 * q * q), 0.0);
    for (k, number) in BERNOULLI.iter().enumerate() {
        let n = 2.0 * (k + 1) as f64;
        corrections += number * factor;
        factor *= (s + n - 1.0) / q * (s + n) / q / ((n + 1.0) * (n + 2.0));
    }
    sum + q.powf(1.0 - s) * ((s - 1.0).recip() + 0.5 / q + corrections)
}

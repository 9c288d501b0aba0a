//! Orthogonal polynomials. A degree is rounded towards zero, and a negative one gives 0.

/// Above this degree the result is NaN, since the time grows with it.
pub const MAX_DEGREE: f64 = (1 << 20) as f64;

/// Starts from 1 and `first`; `next(k, current, previous)` gives the polynomial of degree `k + 1`.
fn recur(degree: f64, first: f64, next: impl Fn(f64, f64, f64) -> f64) -> f64 {
    if degree <= -1.0 || !degree.is_finite() {
        return 0.0;
    }
    if degree > MAX_DEGREE {
        return f64::NAN;
    }
    crate::interrupt::poll();
    let (mut previous, mut current) = (1.0, first);
    for k in 1..degree as u32 {
        (previous, current) = (current, next(k.into(), current, previous));
    }
    if degree < 1.0 { 1.0 } else { current }
}

/// The four kinds differ only in `first`, the polynomial of degree 1.
pub fn chebyshev(x: f64, degree: f64, first: f64) -> f64 {
    recur(degree, first, |_, current, previous| 2.0 * x * current - previous)
}

/// `scale` is 2 for the physicists' polynomials, and 1 for the probabilists'.
pub fn hermite(x: f64, degree: f64, scale: f64) -> f64 {
    recur(degree, scale * x, |k, current, previous| scale * (x * current - k * previous))
}

pub fn laguerre(x: f64, degree: f64) -> f64 {
    recur(degree, 1.0 - x, |k, current, previous| ((2.0 * k + 1.0 - x) * current - k * previous) / (k + 1.0))
}

pub fn legendre(x: f64, degree: f64) -> f64 {
    recur(degree, x, |k, current, previous| ((2.0 * k + 1.0) * x * current - k * previous) / (k + 1.0))
}

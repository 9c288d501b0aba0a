//! Elementary functions for generic kernels.
//!
//! For `f32` they have no branches or calls, so a plain loop over them under
//! [`dispatch!`](crate::dispatch) is vectorised, and they give the same bits at every level. Outside
//! `dispatch!`, and at the sse2 level, each fused multiply-add is a call, which is right but slow.
//! For `f64` that holds of `exp`, `ln`, `tanh` and `sigmoid`; the rest go to the standard library and `libm`.
//!
//! `docs/tensors.md` gives each one's error bound. NaN gives NaN, and infinities, signed zeros and
//! subnormals are honoured.

mod double;
mod real;
mod single;
#[cfg(test)]
mod tests;

pub use real::Real;
pub(crate) use single::polynomial;

use crate::dtype::{DType, Element};

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident = $single:expr, $double:expr;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name<T: Real>(x: T) -> T {
            if T::DTYPE == DType::Float32 { $single(x.cast()).cast() } else { $double(x.cast()).cast() }
        }
    )*};
}

functions! {
    /// `e^x`.
    exp = single::exp, double::exp;
    /// A quicker [`exp`] with the same bound, for `x <= 0` or NaN. Other results are arbitrary.
    exp_nonpositive = single::exp_nonpositive, double::exp;
    /// `e^x - 1`.
    expm1 = single::expm1, f64::exp_m1;
    /// The natural logarithm.
    ln = single::ln, double::ln;
    /// `ln(1 + x)`.
    ln_1p = single::ln_1p, f64::ln_1p;
    /// The hyperbolic tangent.
    tanh = single::tanh, double::tanh;
    /// `1 / (1 + e^-x)`.
    sigmoid = single::sigmoid, double::sigmoid;
    /// The error function.
    erf = single::erf, libm::erf;
    /// `(1 + erf(x / √2)) / 2` in half the time.
    normal_cdf = single::normal_cdf, double::normal_cdf;
    /// The sine.
    sin = single::sin, f64::sin;
    /// The cosine.
    cos = single::cos, f64::cos;
    /// The tangent.
    tan = single::tan, f64::tan;
    /// The inverse sine.
    asin = single::asin, f64::asin;
    /// The inverse cosine.
    acos = single::acos, f64::acos;
    /// The inverse tangent.
    atan = single::atan, f64::atan;
    /// `2^x`.
    exp2 = single::exp2, f64::exp2;
    /// The logarithm to base 2.
    log2 = single::log2, f64::log2;
    /// The logarithm to base 10.
    log10 = single::log10, f64::log10;
    /// `1 - erf(x)`.
    erfc = single::erfc, libm::erfc;
    /// The inverse of [`erf`].
    erfinv = single::erfinv, crate::special::erfinv;
}

/// The angle of the point `(x, y)`.
#[inline(always)]
pub fn atan2<T: Real>(y: T, x: T) -> T {
    if T::DTYPE == DType::Float32 {
        single::atan2(y.cast(), x.cast()).cast()
    } else {
        f64::atan2(y.cast(), x.cast()).cast()
    }
}

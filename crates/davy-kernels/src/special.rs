//! Special functions of one `f64`, from their series, continued fractions and recurrences.
//! Every loop is bounded, whatever the arguments.

mod bessel;
mod gamma;
mod incomplete;
mod normal;
mod polynomials;

pub use bessel::{airy_ai, bessel_i, scaled_bessel_i, scaled_bessel_k};
pub use gamma::{digamma, polygamma, zeta};
pub use incomplete::{beta_quantile_slope, gamma_quantile_slope, incomplete_gamma};
pub use normal::{erfcx, erfinv, log_ndtr, ndtri};
pub use polynomials::{MAX_DEGREE, chebyshev, hermite, laguerre, legendre};

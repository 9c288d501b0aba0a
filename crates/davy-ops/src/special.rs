//! Special functions. All types of float share one `f64` function, in `davy_kernels::special`.

mod bessel;
mod gamma;
mod polynomials;
mod probability;

pub use bessel::BesselOps;
pub use gamma::GammaOps;
pub use polynomials::PolynomialOps;
pub use probability::ProbabilityOps;

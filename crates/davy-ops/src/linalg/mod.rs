//! Linear algebra on batches of matrices.

mod batch;
mod cholesky;
mod determinant;
mod eigen;
mod functions;
mod ldl;
mod least_squares;
mod low_rank;
mod lu;
mod matrices;
mod products;
mod qr;
mod rules;
mod solve;
mod stablehlo;
mod svd;
mod triangular;

pub(crate) use batch::refusal;
pub use cholesky::CholeskyOps;
pub use determinant::DeterminantOps;
pub use eigen::EigenOps;
pub use functions::MatrixFunctionOps;
pub use ldl::LdlOps;
pub use least_squares::LeastSquaresOps;
pub use low_rank::LowRankOps;
pub use lu::LuOps;
pub use products::LinalgProductOps;
pub use qr::QrOps;
pub use solve::SolveOps;
pub use svd::SvdOps;
pub use triangular::TriangularOps;

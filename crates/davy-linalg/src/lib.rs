//! Internal to davy: decompositions and Fourier transforms of plain slices.
//! Use the `davy` crate; nothing here is stable.
//!
//! No public function that reaches `faer` or `rustfft` is generic, so those are compiled here and once.
//! `faer` gives products, triangular solves and the iterative decompositions. The direct factorisations
//! are ours, since their pivots, signs and packed forms must be LAPACK's.

#![forbid(unsafe_code)]

mod cholesky;
mod exponential;
pub mod fourier;
mod householder;
mod ldl;
mod lu;
mod matrix;
mod spectral;

use num_complex::Complex64;

pub use matrix::Matrix;
pub use spectral::eig;

/// Why a routine gave no result.
#[derive(Clone, Copy, Debug)]
pub enum Failure {
    NotFinite,
    NoConvergence,
    /// A pivot names no row, or is half of a pair.
    BadPivot(i64),
    /// The system refused this many bytes.
    OutOfMemory(usize),
}

pub type Result<T> = std::result::Result<T, Failure>;

/// An empty vector with room for `len` elements.
fn reserved<T>(len: usize) -> Result<Vec<T>> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(len).map_err(|_| Failure::OutOfMemory(len.saturating_mul(size_of::<T>())))?;
    Ok(buffer)
}

fn zeros<T: Copy + Default>(len: usize) -> Result<Vec<T>> {
    let mut buffer = reserved(len)?;
    buffer.resize(len, T::default());
    Ok(buffer)
}

macro_rules! routines {
    ($($(#[$doc:meta])* fn $module:ident::$name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        /// A type in which matrices are decomposed: `f64` or `Complex64`.
        pub trait Field: Copy {
            $($(#[$doc])* fn $name($($argument: $type),*) $(-> $result)?;)*
        }

        impl Field for f64 {
            $(#[inline(never)] fn $name($($argument: $type),*) $(-> $result)? { $module::$name($($argument),*) })*
        }

        impl Field for Complex64 {
            $(#[inline(never)] fn $name($($argument: $type),*) $(-> $result)? { $module::$name($($argument),*) })*
        }
    };
}

routines! {
    /// Overwrites `b` with `inverse(a) * b`, reading one triangle of `a`.
    fn matrix::solve_triangular(a: Matrix<Self>, b: Matrix<Self>, upper: bool, unit: bool);

    /// Overwrites `a` with its packed factors, and returns the row that was swapped with each.
    fn lu::lu(a: Matrix<Self>) -> Vec<usize>;

    /// Overwrites `b` with the solution for the matrix that [`Field::lu`] factored, or for its adjoint.
    fn lu::lu_solve(factors: Matrix<Self>, swaps: &[usize], b: Matrix<Self>, adjoint: bool);

    /// Overwrites `a`, whose lower triangle is read, with its lower factor. Returns the order of the first
    /// leading minor that is not positive, or 0.
    fn cholesky::cholesky(a: Matrix<Self>) -> usize;

    /// Bunch and Kaufman's factorisation of the lower triangle. Returns LAPACK's pivots, and the position
    /// from 1 of the first zero block, or 0.
    fn ldl::ldl(a: Matrix<Self>, hermitian: bool) -> (Vec<i64>, usize);

    /// Overwrites `b` with the solution for the matrix that [`Field::ldl`] factored.
    fn ldl::ldl_solve(factors: Matrix<Self>, pivots: &[i64], b: Matrix<Self>, hermitian: bool) -> Result<()>;

    /// Overwrites `a` with R and, below it, Householder reflectors, whose scales go to `tau`.
    fn householder::reflectors(a: Matrix<Self>, tau: &mut [Self]) -> Result<()>;

    /// Fills as many columns of `q` and rows of `r` as they have. Destroys `a`.
    fn householder::qr(a: Matrix<Self>, q: Matrix<Self>, r: Matrix<Self>) -> Result<()>;

    /// The singular values, descending, and `u` and `vh`, which may be thin or square. Destroys `a`.
    fn spectral::svd(a: Matrix<Self>, values: &mut [Self], vectors: Option<[Matrix<Self>; 2]>) -> Result<()>;

    /// The eigenvalues, ascending, of the Hermitian matrix with this lower triangle. Destroys `a`.
    fn spectral::eigh(a: Matrix<Self>, values: &mut [Self], vectors: Option<Matrix<Self>>) -> Result<()>;

    /// Overwrites `a` with its exponential, which is NaN unless `a` is finite.
    fn exponential::exponential(a: Matrix<Self>) -> Result<()>;
}

//! Ranks, pseudo-inverses and least squares, from the singular values that exceed a tolerance.

use davy_core::prelude::*;

use super::matrices::{Matrices, holds_vectors, nothing, product_through, require_same_type};
use super::rules::Rule;
use crate::*;

/// The greatest singular value that counts as zero is the greater of `atol` and `rtol` times the greatest.
struct Tolerance {
    atol: Tensor,
    rtol: Tensor,
}

impl Tolerance {
    fn new(matrices: &Tensor, atol: Option<Operand>, rtol: Option<Operand>) -> Result<Tolerance> {
        let (Matrices { rows, columns, .. }, device) = (Matrices::of(matrices)?, matrices.device());
        let read = |given: Operand| {
            ensure!(!given.dtype().is_complex(), Runtime, "a tolerance must be real, not {}", given.dtype());
            match given.tensor() {
                Some(tensor) => tensor.detach().to_dtype(DType::Float64),
                None => Tensor::zeros_with(shape![], Options::new(DType::Float64, device))?.add(given),
            }
        };
        let atol = read(atol.unwrap_or(0.into()))?;
        let rtol = match rtol {
            Some(rtol) => read(rtol)?,
            None => {
                let longer = Tensor::of_size(Dim::max(rows, columns), device)?.to_dtype(DType::Float64)?;
                atol.gt(0)?.choose(0, &longer.mul(limits::epsilon(matrices.dtype()))?)?
            }
        };
        Ok(Tolerance { atol, rtol })
    }

    /// Which of these singular values or eigenvalues count.
    fn keeps(&self, values: &Tensor) -> Result<Tensor> {
        let sizes = values.abs()?.to_dtype(DType::Float64)?;
        let greatest = sizes.constant_pad_nd(shape![0, 1])?.amax_with(Some(&[-1]), false)?;
        sizes.gt(&self.atol.maximum(&self.rtol.mul(&greatest)?)?.unsqueeze(-1)?)
    }
}

fn count(kept: &Tensor) -> Result<Tensor> {
    kept.sum_with(Some(&[-1]), false, None)
}

/// The pseudo-inverse, the singular values or eigenvalues, and the rank.
fn pseudo_inverse(matrices: &Tensor, tolerance: &Tolerance, hermitian: bool) -> Result<[Tensor; 3]> {
    let Matrices { rows, columns, .. } = Matrices::of(matrices)?;
    if rows.surely_lt(columns) && !hermitian {
        let [inverse, values, rank] = pseudo_inverse(&matrices.adjoint()?, tolerance, false)?;
        return Ok([inverse.adjoint()?, values, rank]);
    }
    let (u, values, v) = match hermitian {
        true => matrices.detach().eigh().map(|(values, q)| (q.clone(), values, q))?,
        false => matrices.detach().svd_of_some()?,
    };
    let kept = tolerance.keeps(&values)?;
    let inverse = product_through(&v, &kept.choose(&values.reciprocal()?, 0)?, &u.adjoint()?)?;
    Ok([Rule::PseudoInverse.attach(inverse, &[matrices])?, values, count(&kept)?])
}

/// Ranks, pseudo-inverses and least squares. A singular value counts as zero unless it exceeds both `atol`
/// and `rtol` times the greatest. With neither, `rtol` is the type's epsilon times the longer side.
#[ops]
impl LeastSquaresOps for Tensor {
    /// The number of singular values above both `atol` and `rtol` times the greatest.
    #[op(linalg, out)]
    fn matrix_rank(
        &self,
        #[keyword] atol: Option<Operand>,
        rtol: Option<Operand>,
        #[default(false)] hermitian: bool,
    ) -> Result<Tensor> {
        let tolerance = Tolerance::new(self, atol, rtol)?;
        count(&tolerance.keeps(&if hermitian {
            self.detach().eigvalsh()
        } else {
            self.detach().svdvals()
        }?)?)
    }

    /// The number of singular values above `tol`.
    #[op(linalg, out, hidden, name = "matrix_rank")]
    fn matrix_rank_above(&self, tol: Operand, #[default(false)] hermitian: bool) -> Result<Tensor> {
        self.matrix_rank_with(Some(tol), Some(0.into()), hermitian)
    }

    /// The pseudo-inverse, from the singular values above both `atol` and `rtol` times the greatest.
    #[op(linalg, out)]
    fn pinv(
        &self,
        #[keyword] atol: Option<Operand>,
        rtol: Option<Operand>,
        #[default(false)] hermitian: bool,
    ) -> Result<Tensor> {
        let [inverse, ..] = pseudo_inverse(self, &Tolerance::new(self, atol, rtol)?, hermitian)?;
        Ok(inverse)
    }

    /// The pseudo-inverse, with `rcond` for `rtol`.
    #[op(linalg, out, hidden, name = "pinv")]
    fn pinv_above(&self, rcond: Operand, #[default(false)] hermitian: bool) -> Result<Tensor> {
        self.pinv_with(None, Some(rcond), hermitian)
    }

    /// The pseudo-inverse, from the singular values above `rcond` times the greatest.
    #[op(function, method, hidden)]
    fn pinverse(&self, #[default(1e-15)] rcond: f64) -> Result<Tensor> {
        self.pinv_above(rcond)
    }

    /// The shortest `X` that brings `input @ X` nearest to `b`. The `driver` decides which of the other
    /// results are not empty: "gels" gives the residuals, "gelsy" the rank, "gelsd" and "gelss" all.
    #[op(linalg, out, returns(solution, residuals, rank, singular_values))]
    fn lstsq(&self, b: &Tensor, rcond: Option<f64>, #[keyword] driver: Option<&str>) -> Result<Vec<Tensor>> {
        let (Matrices { rows, columns, .. }, dtype) = (Matrices::of(self)?, self.dtype());
        let driver = driver.unwrap_or("gelsy").to_lowercase();
        let (assumes_full_rank, gives_values) = (driver == "gels", matches!(&*driver, "gelsd" | "gelss"));
        ensure!(
            assumes_full_rank || gives_values || driver == "gelsy",
            Runtime,
            "driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', not '{driver}'"
        );
        let vectors = holds_vectors(self, b);
        let sides = if vectors { b.unsqueeze(-1)? } else { b.clone() };
        ensure!(
            sides.dim() >= 2
                && matches!(self.dim().checked_sub(b.dim()), Some(0 | 1))
                && rows.require_eq(sides.size(-2)?),
            Runtime,
            "b of shape {:?} does not hold right-hand sides for matrices of shape {:?}",
            b.shape(),
            self.shape()
        );
        require_same_type(self, b)?;

        // As in LAPACK, a negative `rcond` stands for the precision of the type.
        let rcond = if assumes_full_rank {
            Some(0.0)
        } else {
            rcond.map(|r| if r < 0.0 { limits::epsilon(dtype) } else { r })
        };
        let tolerance = Tolerance::new(self, None, rcond.map(Operand::from))?;
        // A pseudo-inverse that was rounded to single precision would lose more than a solver does.
        let wide = promotion::promote(dtype, DType::Float64);
        let (a, sides) = (self.to_dtype(wide)?, sides.to_dtype(wide)?);
        let [inverse, values, rank] = pseudo_inverse(&a, &tolerance, false)?;
        let solution = inverse.matmul(&sides)?;
        let missing = Tensor::of_size(Dim::min(rows, columns), a.device())?.sub(&rank)?;
        if assumes_full_rank {
            require_none(Fault::RankDeficient, &rank.gt(0)?.mul(&missing)?)?;
        }

        let has_residuals = driver != "gelsy"
            && !rows.surely_le(columns)
            && (assumes_full_rank || a.device() == Device::Meta || !missing.any()?.item()?.is(1.0));
        let residuals = if has_residuals && rows.require_ge(columns + 1) {
            let errors = a.matmul(&solution)?.sub(&sides)?;
            errors.mul(&errors.conj()?)?.real()?.sum_with(Some(&[-2]), false, None)?.to_dtype(dtype.real())?
        } else {
            nothing(dtype.real(), self)?
        };
        Ok(vec![
            if vectors { solution.select(-1, 0)? } else { solution }.to_dtype(dtype)?,
            residuals,
            if assumes_full_rank { nothing(DType::Int64, self)? } else { rank },
            if gives_values { values.to_dtype(dtype.real())? } else { nothing(dtype.real(), self)? },
        ])
    }
}

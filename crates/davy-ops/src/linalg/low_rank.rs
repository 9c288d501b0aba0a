//! Randomised decompositions (Halko, Martinsson and Tropp, 2011), with PyTorch's draws.

use davy_core::prelude::*;

use super::matrices::Matrices;
use crate::*;

const DEFAULT_RANK: i64 = 6;

fn leading_triplets(a: &Tensor, rank: &Dim, iterations: i64) -> Result<(Tensor, Tensor, Tensor)> {
    let Matrices { rows, columns, .. } = Matrices::of(a)?;
    let a_h = a.adjoint()?;
    if rows.surely_lt(columns) {
        return leading_triplets(&a_h, rank, iterations).map(|(v, s, u)| (u, s, v));
    }
    let probes = Tensor::randn_with(shape![columns, rank], None, a.options())?;
    let mut basis = a.matmul(&probes)?.qr()?.0;
    for _ in 0..iterations {
        basis = a.matmul(&a_h.matmul(&basis)?.qr()?.0)?.qr()?.0;
    }
    let (u, s, v) = basis.adjoint()?.matmul(a)?.svd_of_some()?;
    Ok((basis.matmul(&u)?, s, v))
}

/// Approximate decompositions from random projections.
#[ops]
impl LowRankOps for Tensor {
    /// `U`, `S` and `V` for about the `q` greatest singular values of `input - M`, by default 6, refined
    /// `niter` times, by default twice.
    #[op(function)]
    fn svd_lowrank(
        &self,
        q: Option<Dim>,
        niter: Option<i64>,
        #[name("M")] mean: Option<&Tensor>,
    ) -> Result<(Tensor, Tensor, Tensor)> {
        let centred = mean.map_or(Ok(self.clone()), |mean| self.sub(&mean.expand_as(self)?))?;
        leading_triplets(&centred, &q.unwrap_or(DEFAULT_RANK.into()), niter.unwrap_or(2))
    }

    /// As `svd_lowrank` of rows of samples, less their mean if `center`. `V` holds the principal directions.
    #[op(function)]
    fn pca_lowrank(
        &self,
        q: Option<Dim>,
        #[default(true)] center: bool,
        #[default(2)] niter: i64,
    ) -> Result<(Tensor, Tensor, Tensor)> {
        let most = Matrices::of(self)?.shorter();
        let q = q.unwrap_or_else(|| Dim::min(&most, DEFAULT_RANK));
        ensure!(q.require_ge(0) && q.require_le(&most), Value, "q must be from 0 to {most}, not {q}");
        ensure!(niter >= 0, Value, "niter must not be negative, but is {niter}");
        let centred =
            if center { self.sub(&self.mean_with(Some(&[-2]), true, None)?)? } else { self.clone() };
        leading_triplets(&centred, &q, niter)
    }
}

//! How variables vary together.

use davy_core::prelude::*;

use crate::require::require;
use crate::*;

fn check_weights(name: &str, weights: &Tensor, count: &Dim, whole: bool) -> Result<()> {
    let (typed, kind) = if whole {
        (weights.dtype().is_integer(), "integers")
    } else {
        (weights.dtype().is_float(), "floats")
    };
    let fits = typed && weights.dim() <= 1 && weights.numel().require_eq(count);
    ensure!(fits, Runtime, "{name} must be a vector of {count} {kind}, not {weights:?}");
    require(weights, &weights.lt(0)?.logical_not()?, &format!("{name} must be zero or more"))
}

/// How variables, which are rows of observations, vary together.
#[ops]
impl CovarianceOps for Tensor {
    /// The covariances of the rows. `fweights` say how often each column was seen, and `aweights` how
    /// much it is trusted.
    #[op(function, method)]
    fn cov(
        &self,
        #[keyword]
        #[default(1)]
        correction: i64,
        fweights: Option<&Tensor>,
        aweights: Option<&Tensor>,
    ) -> Result<Tensor> {
        let fits = self.dim() <= 2 && self.dtype() != DType::Bool;
        ensure!(fits, Runtime, "the input must hold numbers in at most 2 dimensions, but is {self:?}");
        let rows = self.atleast_2d()?.to_dtype(promotion::floating(self.dtype()))?;
        let (count, real) = (rows.size(1)?, rows.dtype().real());
        fweights.iter().try_for_each(|weights| check_weights("fweights", weights, count, true))?;
        aweights.iter().try_for_each(|weights| check_weights("aweights", weights, count, false))?;
        let weights = match (fweights, aweights) {
            (Some(counts), Some(trust)) => counts.mul(trust)?,
            (None, Some(trust)) => trust.clone(),
            (Some(counts), None) => counts.to_dtype(real)?,
            (None, None) => rows.new_ones_with(shape![count], real.into())?,
        };
        let total = weights.sum()?;
        if fweights.or(aweights).is_some() && *count != 0 {
            require(&total, &total.ne(0)?, "the weights must have a positive sum")?;
        }
        let freedom = match aweights {
            Some(trust) => total.sub(&weights.mul(trust)?.sum()?.div(&total)?.mul(correction)?)?,
            None => total.sub(correction)?,
        };
        let centred = rows.sub(&rows.mul(&weights)?.sum_with(Some(&[1]), true, None)?.div(&total)?)?;
        let products = centred.mm(&centred.mul(&weights)?.adjoint()?)?;
        products.div(&freedom.le(0)?.choose(0, &freedom)?)?.squeeze()
    }

    /// Pearson's correlations of the rows.
    #[op(function, method)]
    fn corrcoef(&self) -> Result<Tensor> {
        let covariances = self.cov()?;
        if covariances.dim() == 0 {
            return covariances.div(&covariances);
        }
        let deviations = covariances.diagonal()?.real()?.sqrt()?;
        let ratios = covariances.div(&deviations.unsqueeze(1)?)?.div(&deviations)?;
        let bounded = |x: &Tensor| x.clamp_with(Some((-1).into()), Some(1.into()));
        if ratios.dtype().is_complex() {
            bounded(&ratios.view_as_real()?)?.view_as_complex()
        } else {
            bounded(&ratios)
        }
    }

    /// Scales down each slice along `dim` whose norm of order `p` is above `maxnorm`.
    #[op(function, method, inplace, exact_out)]
    fn renorm(&self, p: f64, dim: i64, maxnorm: f64) -> Result<Tensor> {
        ensure!(
            p > 0.0 && maxnorm >= 0.0,
            Runtime,
            "p must be positive and maxnorm not negative, not {p} and {maxnorm}"
        );
        ensure!(
            self.dim() >= 2,
            Runtime,
            "the tensor needs 2 or more dimensions, not shape {:?}",
            self.shape()
        );
        let kept = self.axis(dim)? as i64;
        let others: Vec<i64> = (0..self.dim() as i64).filter(|&other| other != kept).collect();
        let norms = self.norm_with(Some(p.into()), Some(&others), true, None)?;
        let long = norms.gt(maxnorm)?;
        self.mul(&long.choose(&long.choose(&norms, 1)?.add(1e-7)?.reciprocal()?.mul(maxnorm)?, 1)?)
    }
}

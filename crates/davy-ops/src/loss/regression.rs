//! Losses on the difference between a prediction and its target.

use davy_core::ops::pointwise::Function;
use davy_core::prelude::*;
use davy_kernels::math::Real;

use super::Reduction;
use crate::activation::{activate, activation};
use crate::*;

static SQUARED_ERROR: &Function = pointwise!(mse_loss(x, y) -> Numeric {
    real => (x - y) * (x - y),
} backward(grad, result) {
    x: [x, y] => SQUARED_ERROR_BACKWARD.call([grad.into(), x.into(), y.into()]),
    y: [x, y] => SQUARED_ERROR_BACKWARD.call([grad.into(), y.into(), x.into()]),
});

static SQUARED_ERROR_BACKWARD: &Function = pointwise!(#[key = "mse_loss_backward"] mse_loss(g, x, y) -> Numeric {
    real => 2.0 * (x - y) * g,
} backward(grad, result) {
    g: [x, y] => SQUARED_ERROR_BACKWARD.call([grad.into(), x.into(), y.into()]),
    x: [g] => grad.mul(g)?.mul(2),
    y: [g] => grad.mul(g)?.mul(-2),
});

/// Huber's function, divided by `unit`.
static HUBER: &Function = activation!(huber_loss(x, delta, unit) {
        real => if x.abs() < delta { 0.5 * x * x / unit } else { delta / unit * (x.abs() - 0.5 * delta) },
    }
    backward(grad) => grad * (x.at_least(-delta).at_most(delta) / unit),
    curvature => x.abs()?.lt(delta)?.div(unit),
);

fn warn_of_broadcasting(input: &Tensor, target: &Tensor) -> Result<()> {
    let (own, other) = (input.shape(), target.shape());
    if Dim::require_all_eq(own, other) {
        return Ok(());
    }
    davy_core::host::warn(&format!(
        "a loss broadcasts an input of shape {own:?} with a target of shape {other:?}"
    ))
}

/// Unlike `sub`, this takes a target of bools.
fn difference(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    warn_of_broadcasting(input, target)?;
    if target.dtype() == DType::Bool {
        input.sub(&target.to_dtype(input.dtype())?)
    } else {
        input.sub(target)
    }
}

fn weighted(losses: Tensor, input: &Tensor, weight: Option<&Tensor>) -> Result<Tensor> {
    let Some(weight) = weight else { return Ok(losses) };
    let (shape, wanted) = (weight.shape(), input.shape());
    ensure!(
        Dim::require_all_eq(shape, wanted),
        Value,
        "the weight must have the input's shape {wanted:?}, not {shape:?}"
    );
    losses.mul(weight)
}

/// As [`Reduction::of`], but a mean divides by the sum of the weights.
fn reduce_weighted(
    reduction: Reduction,
    losses: Tensor,
    input: &Tensor,
    weight: Option<&Tensor>,
) -> Result<Tensor> {
    let losses = weighted(losses, input, weight)?;
    match weight {
        Some(weight) if reduction == Reduction::Mean => losses.sum()?.div(&weight.sum()?),
        _ => reduction.of(losses),
    }
}

#[ops]
impl RegressionLosses for Tensor {
    /// The squared difference from `target`.
    #[op(functional)]
    fn mse_loss(
        &self,
        target: &Tensor,
        size_average: Option<bool>,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
        weight: Option<&Tensor>,
    ) -> Result<Tensor> {
        let reduction = Reduction::new(size_average, reduce, reduction)?;
        warn_of_broadcasting(self, target)?;
        reduce_weighted(reduction, SQUARED_ERROR.call([self.into(), target.into()])?, self, weight)
    }

    /// The absolute difference from `target`.
    #[op(functional)]
    fn l1_loss(
        &self,
        target: &Tensor,
        size_average: Option<bool>,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
        weight: Option<&Tensor>,
    ) -> Result<Tensor> {
        warn_of_broadcasting(self, target)?;
        reduce_weighted(
            Reduction::new(size_average, reduce, reduction)?,
            self.sub(target)?.abs()?,
            self,
            weight,
        )
    }

    /// `d² / (2 beta)` for a difference `d` from `target` of less than `beta`, and `|d| - beta / 2` beyond.
    #[op(functional)]
    fn smooth_l1_loss(
        &self,
        target: &Tensor,
        size_average: Option<bool>,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
        #[default(1.0)] beta: f64,
    ) -> Result<Tensor> {
        let reduction = Reduction::new(size_average, reduce, reduction)?;
        let difference = difference(self, target)?;
        ensure!(beta >= 0.0, Runtime, "beta must be at least 0, not {beta}");
        reduction.of(if beta == 0.0 {
            difference.abs()
        } else {
            activate(HUBER, &difference, &[beta.into(); 2], false)
        }?)
    }

    /// `d² / 2` for a difference `d` from `target` of less than `delta`, and `delta (|d| - delta / 2)` beyond.
    #[op(functional)]
    fn huber_loss(
        &self,
        target: &Tensor,
        #[default("mean")] reduction: &str,
        #[default(1.0)] delta: f64,
        weight: Option<&Tensor>,
    ) -> Result<Tensor> {
        let reduction = Reduction::new(None, None, reduction)?;
        ensure!(delta > 0.0, Runtime, "delta must be positive, not {delta}");
        let losses = activate(HUBER, &difference(self, target)?, &[delta.into(), 1.0.into()], false)?;
        let dtype = if self.dtype().is_float() { self.dtype() } else { losses.dtype() };
        reduction.of(weighted(losses.to_dtype(dtype)?, self, weight)?)
    }

    /// `target * (log(target) - input)`, for an input of log-probabilities. With `log_target`, so is the
    /// target. The reduction "batchmean" gives the Kullback-Leibler divergence, averaged over the batch.
    #[op(functional)]
    fn kl_div(
        &self,
        target: &Tensor,
        size_average: Option<bool>,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
        #[default(false)] log_target: bool,
    ) -> Result<Tensor> {
        let by_batch = reduction == "batchmean" && size_average.or(reduce).is_none();
        let reduction = Reduction::new(size_average, reduce, if by_batch { "sum" } else { reduction })?;
        let (own, other) = (self.dtype(), target.dtype());
        ensure!(
            own.is_float() && other.is_float(),
            Runtime,
            "input and target must be floats, not {own} and {other}"
        );
        let losses = match log_target {
            true => target.exp()?.mul(&target.sub(self)?)?,
            false => target.eq(0)?.choose(1, target)?.log()?.sub(self)?.mul(target)?,
        };
        match self.shape().first() {
            Some(batch) if by_batch => losses.sum()?.div_size(batch),
            _ => reduction.of(losses),
        }
    }
}

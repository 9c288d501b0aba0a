//! Negative log-likelihoods of counts and of measurements.

use std::f64::consts::TAU;

use davy_core::prelude::*;
use davy_kernels::math::Real;

use super::Reduction;
use crate::*;

/// Refuses negative variances and raises small ones to `least`, unseen by the gradient.
#[derive(Serialize, Deserialize)]
struct FloorVariance {
    #[serde(with = "floats")]
    least: f64,
}

#[typetag::serde(name = "floor_variance")]
impl Primitive for FloorVariance {
    fn name(&self) -> &'static str {
        "gaussian_nll_loss"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [var] = operands(inputs)?;
        ensure!(var.dtype().is_float(), Runtime, "var must be floats, not {}", var.dtype());
        Spec::like(var).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_real!(inputs[0].dtype().lane(), T => {
            for (floored, &var) in outputs[0].overwrite::<T>()?.iter_mut().zip(inputs[0].dense::<T>()?.iter()) {
                ensure!(var >= 0.0 || var.is_nan(), Value, "var cannot be negative, but holds {var}");
                *floored = var.at_least(self.least.cast());
            }
        });
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let var = call.wide(0);
        call.builder.require(!var.lt(0), &[var], |found| {
            error!(Value, "var cannot be negative, but holds {}", found[0])
        });
        var.max(self.least).only()
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        call.each(|_| Ok(call.grad().clone()))
    }
}

/// One variance for each element, for each vector along the last dimension, or shared along one dimension.
fn spread_variance(var: &Tensor, shape: &[Dim]) -> Result<Tensor> {
    let given = var.shape();
    if shape.split_last().is_some_and(|(_, vectors)| Dim::require_all_eq(vectors, given)) {
        return var.unsqueeze(-1);
    }
    let mut differing = given.iter().zip(shape).filter(|(own, size)| own != size);
    let fits = given.len() == shape.len()
        && differing.clone().filter(|(own, _)| **own == 1).count() <= 1
        && differing.all(|(own, size)| *own == 1 || own.require_eq(size));
    ensure!(
        fits,
        Value,
        "var must have the input's shape {shape:?}, with at most one size left out or 1, not {given:?}"
    );
    Ok(var.clone())
}

/// Negative log-likelihoods. `full` adds the terms that do not depend on the prediction.
#[ops]
impl LikelihoodLosses for Tensor {
    /// Minus the log-likelihood of the counts `target`, given Poisson rates or, with `log_input`, their logarithms.
    #[op(functional)]
    fn poisson_nll_loss(
        &self,
        target: &Tensor,
        #[default(true)] log_input: bool,
        #[default(false)] full: bool,
        size_average: Option<bool>,
        #[default(1e-8)] eps: f64,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
    ) -> Result<Tensor> {
        let reduction = Reduction::new(size_average, reduce, reduction)?;
        let (rates, logs) =
            if log_input { (self.exp()?, self.clone()) } else { (self.clone(), self.add(eps)?.log()?) };
        let losses = rates.sub(&target.mul(&logs)?)?;
        if !full {
            return reduction.of(losses);
        }
        let small = target.le(1)?;
        let counts = small.choose(1, target)?;
        let stirling = counts.mul(&counts.log()?)?.sub(&counts)?.add(&counts.mul(TAU)?.log()?.mul(0.5)?)?;
        reduction.of(losses.add(&small.choose(0, &stirling)?.to_dtype(losses.dtype())?)?)
    }

    /// Minus the log-likelihood of `target`, given normal means and variances. No variance counts as less than `eps`.
    #[op(functional)]
    fn gaussian_nll_loss(
        &self,
        target: &Tensor,
        var: Operand,
        #[default(false)] full: bool,
        #[default(1e-6)] eps: f64,
        #[default("mean")] reduction: &str,
    ) -> Result<Tensor> {
        let reduction = Reduction::new(None, None, reduction)?;
        let var = match var {
            Operand::Tensor(var) => spread_variance(var, self.shape())?,
            number => self.new_zeros(&[])?.fill_(number)?,
        };
        let var = apply(FloorVariance { least: eps }, &[&var])?;
        let losses = self.sub(target)?.square()?.div(&var)?.add(&var.log()?)?.mul(0.5)?;
        reduction.of(if full { losses.add(0.5 * TAU.ln())? } else { losses })
    }
}

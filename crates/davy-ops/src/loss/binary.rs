//! Losses for questions of yes or no.

use davy_core::ops::pointwise::Function;
use davy_core::prelude::*;
use davy_kernels::math::Real;

use super::{Reduction, scale};
use crate::*;

/// The floors keep a certain, wrong answer and its gradient finite.
static CROSS_ENTROPY: &Function = pointwise!(binary_cross_entropy(x, y) -> Numeric {
    real => (y - 1.0) * math::ln_1p(-x).at_least(-100.0) - y * math::ln(x).at_least(-100.0),
} backward(grad, result) {
    x: [x, y] => {
        let x = x.to_dtype(x.dtype().lane())?;
        grad.mul(&x.sub(y)?)?.div(&x.rsub(1)?.mul(&x)?.clamp_min(1e-12)?)
    },
    y: [x] => grad.mul(&x.rsub(1)?.div(x)?.log()?),
});

/// Refuses an input or a target with values outside `[0, 1]`. It has no outputs.
#[derive(Serialize, Deserialize)]
struct CheckProbabilities;

fn improbable(name: &str, value: impl std::fmt::Display) -> Error {
    let error = error!(Runtime, "every element of the {name} must be between 0 and 1, but one is {value}");
    if name == "input" && value.to_string() != "NaN" {
        error.hint("binary_cross_entropy_with_logits takes raw scores")
    } else {
        error
    }
}

#[typetag::serde(name = "check_probabilities")]
impl Primitive for CheckProbabilities {
    fn name(&self) -> &'static str {
        "check_probabilities"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        ensure_suited(inputs, inputs.iter().all(|each| each.dtype().is_float()))?;
        Ok(Specs::new())
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], _: &mut [ViewMut]) -> Result<()> {
        for (name, view) in ["input", "target"].into_iter().zip(inputs) {
            with_real!(view.dtype().lane(), T => {
                if let Some(value) = view.dense::<T>()?.iter().find(|value| !(0.0..=1.0).contains(*value)) {
                    return Err(improbable(name, value));
                }
            });
        }
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        for (name, &values) in ["input", "target"].into_iter().zip(&call.inputs) {
            call.builder
                .require(values.ge(0) & values.le(1), &[values], move |found| improbable(name, found[0]));
        }
        Ok(Vec::new())
    }
}

fn check_target(input: &Tensor, target: &Tensor) -> Result<()> {
    let (shape, wanted) = (target.shape(), input.shape());
    ensure!(
        Dim::require_all_eq(shape, wanted),
        Value,
        "the target must have the input's shape {wanted:?}, not {shape:?}"
    );
    ensure!(input.dtype().is_float(), NotImplemented, "the input must be floats, not {}", input.dtype());
    if !target.dtype().is_float() {
        return Err(
            error!(Runtime, "the target must be floats, not {}", target.dtype()).hint("call float() on it")
        );
    }
    Ok(())
}

#[ops]
impl BinaryLosses for Tensor {
    /// `-log` of the likelihood of `target` under the input's probabilities. Each logarithm is at least -100.
    #[op(functional)]
    fn binary_cross_entropy(
        &self,
        target: &Tensor,
        weight: Option<&Tensor>,
        size_average: Option<bool>,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
    ) -> Result<Tensor> {
        let reduction = Reduction::new(size_average, reduce, reduction)?;
        check_target(self, target)?;
        ensure!(
            self.dtype() == target.dtype(),
            Runtime,
            "the input is {}, but the target is {}",
            self.dtype(),
            target.dtype()
        );
        apply_many(CheckProbabilities, &[self, target])?;
        reduction.of(scale(&CROSS_ENTROPY.call([self.into(), target.into()])?, "the weight", weight)?)
    }

    /// `binary_cross_entropy` of the sigmoid of the input, without its underflow. `pos_weight` scales the
    /// part of each loss that comes from a positive target.
    #[op(functional)]
    fn binary_cross_entropy_with_logits(
        &self,
        target: &Tensor,
        weight: Option<&Tensor>,
        size_average: Option<bool>,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
        pos_weight: Option<&Tensor>,
    ) -> Result<Tensor> {
        let reduction = Reduction::new(size_average, reduce, reduction)?;
        check_target(self, target)?;
        let widened =
            |x: &Tensor| if x.dtype().is_float() { x.to_dtype(x.dtype().lane()) } else { Ok(x.clone()) };
        let (logits, labels) = (self.to_dtype(self.dtype().lane())?, widened(target)?);
        let emphasis = pos_weight.map(|factor| labels.mul(&widened(factor)?.sub(1)?)?.add(1)).transpose()?;
        let losses = labels.rsub(1)?.mul(&logits)?.sub(&scale(
            &logits.logsigmoid()?,
            "pos_weight",
            emphasis.as_ref(),
        )?)?;
        reduction.of(scale(&losses, "the weight", weight)?)?.to_dtype(target.dtype())
    }

    /// `log(1 + exp(-target * input))`, for targets of 1 or -1.
    #[op(functional)]
    fn soft_margin_loss(
        &self,
        target: &Tensor,
        size_average: Option<bool>,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
    ) -> Result<Tensor> {
        Reduction::new(size_average, reduce, reduction)?
            .of(scale(self, "the target", Some(target))?.logsigmoid()?.neg()?)
    }
}

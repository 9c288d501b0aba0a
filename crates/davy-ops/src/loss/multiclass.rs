//! Losses that want the scores of the right classes above those of the others.

use davy_core::prelude::*;
use davy_kernels::memory::Scratch;

use super::Reduction;
use crate::*;

/// The sum of the hinges of each row of scores, and its slopes. Ops would need memory for all pairs of classes.
#[derive(Serialize, Deserialize)]
struct LabelHinges {}

#[typetag::serde(name = "label_hinges")]
impl Primitive for LabelHinges {
    fn name(&self) -> &'static str {
        "multilabel_margin_loss"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [scores, labels] = operands(inputs)?;
        let (shape, given) = (scores.shape(), labels.shape());
        check_scores(scores, labels)?;
        let fits = shape.len() == 2 && Dim::require_all_eq(shape, given);
        ensure!(fits, Runtime, "the target must have a row for each sample, {shape:?}, not {given:?}");
        Ok(smallvec![Spec::new(scores.dtype(), &shape[..1]), Spec::like(scores).zeroed()])
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (classes, scores, labels) =
            (inputs[0].sizes()[1], inputs[0].dense::<f64>()?, inputs[1].dense::<i64>()?);
        let (sums, slopes) = outputs.split_at_mut(1);
        let (mut sums, mut slopes) = (sums[0].overwrite::<f64>()?, slopes[0].update::<f64>()?);
        let (mut listed, mut is_right) = (Scratch::<i64>::new(classes)?, Scratch::<u8>::new(classes)?);
        for (sample, (scores, slopes)) in scores.chunks(classes).zip(slopes.chunks_mut(classes)).enumerate() {
            listed.copy_from_slice(&labels[sample * classes..][..classes]);
            if let Some(label) = listed.iter().find(|&&label| label < -1 || label >= classes as i64) {
                bail!(Runtime, "a target must be -1 or one of the {classes} classes, not {label}");
            }
            let right = || listed.iter().map_while(|&label| usize::try_from(label).ok());
            is_right.fill(0);
            right().for_each(|class| is_right[class] = 1);
            sums[sample] = 0.0;
            for class in right() {
                for other in (0..classes).filter(|&other| is_right[other] == 0) {
                    let hinge = 1.0 - scores[class] + scores[other];
                    if hinge > 0.0 || hinge.is_nan() {
                        sums[sample] += hinge;
                        (slopes[class], slopes[other]) = (slopes[class] - 1.0, slopes[other] + 1.0);
                    }
                }
            }
        }
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (scores, labels, classes) = (call.wide(0), call.inputs[1], call.inputs[0].size(1));
        call.builder.require(
            labels.ge(-1) & labels.lt(&classes),
            &[labels.alike(&classes), labels],
            |found| {
                error!(Runtime, "a target must be -1 or one of the {} classes, not {}", found[0], found[1])
            },
        );
        // How often each class is listed before the first -1.
        let listed = labels.ge(0).to(DType::Int64).running(Fold::Min, 1);
        let zeros = scores.alike(0).broadcast(&scores.shape());
        let times = zeros.put(0, &labels.along(1), listed, Some(Fold::Sum));
        let (right, hinges) = (times.unsqueeze(2), 1.0 - scores.unsqueeze(2) + scores.unsqueeze(1));
        let active = right.when(times.eq(0).unsqueeze(1) & !hinges.le(0), 0);
        let total = |dim| active.fold(Fold::Sum, [dim]).reshape(&scores.shape());
        Ok(vec![(active * hinges).when(active.ne(0), 0).fold(Fold::Sum, [1, 2]), total(1) - total(2)])
    }

    fn is_differentiable(&self, output: usize) -> bool {
        output == 0
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::output(1)
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        call.each(|_| call.output(1).mul(&call.grad().unsqueeze(1)?))
    }
}

fn check_scores(scores: &Tensor, target: &Tensor) -> Result<()> {
    let fits = scores.dim() <= 2 && scores.shape().last().is_none_or(|classes| classes.require_ge(1));
    ensure!(
        fits,
        Runtime,
        "the input must be [batch, classes] or [classes], with classes, not {:?}",
        scores.shape()
    );
    ensure!(scores.dtype().is_float(), NotImplemented, "the input must be floats, not {}", scores.dtype());
    ensure!(target.dtype() == DType::Int64, Runtime, "the target must be int64, not {}", target.dtype());
    Ok(())
}

/// Losses over the scores of several classes. Each sample's loss is a mean over the classes.
#[ops]
impl MulticlassLosses for Tensor {
    /// `max(0, margin - right + other) ** p` for the score of the class in `target` and that of each other one.
    #[op(functional)]
    fn multi_margin_loss(
        &self,
        target: &Tensor,
        #[default(1)] p: i64,
        #[default(1.0)] margin: f64,
        weight: Option<&Tensor>,
        size_average: Option<bool>,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
    ) -> Result<Tensor> {
        let reduction = Reduction::new(size_average, reduce, reduction)?;
        ensure!(matches!(p, 1 | 2), Value, "p must be 1 or 2, not {p}");
        ensure!(
            weight.is_none_or(|weight| weight.dim() == 1),
            Value,
            "the weight must be a vector, not {weight:?}"
        );
        check_scores(self, target)?;
        let scores = self.atleast_2d()?;
        let (batch, classes) = (&scores.shape()[0], &scores.shape()[1]);
        let fits = target.dim() <= 1 && target.numel().require_eq(batch);
        ensure!(
            fits,
            Runtime,
            "the target must be a vector of {batch} classes, not of shape {:?}",
            target.shape()
        );
        let right = target.reshape(shape![batch, 1])?;
        let hinges =
            scores.sub(&scores.gather(1, &right)?)?.add(margin)?.relu()?.scatter_value(1, &right, 0)?;
        let mut losses = if p == 2 { hinges.square()? } else { hinges }.mean_with(Some(&[1]), false, None)?;
        if let Some(weight) = weight {
            let fits = weight.numel().require_eq(classes) && weight.dtype() == self.dtype();
            ensure!(
                fits,
                Runtime,
                "the weight must be {classes} numbers of {}, not {weight:?}",
                self.dtype()
            );
            losses = losses.mul(&weight.index_select(0, target)?)?;
        }
        reduction.of(losses.reshape(target.shape())?)
    }

    /// `max(0, 1 - right + other)` for each class that `target` lists before its first -1, and each other one.
    #[op(functional)]
    fn multilabel_margin_loss(
        &self,
        target: &Tensor,
        size_average: Option<bool>,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
    ) -> Result<Tensor> {
        let (reduction, scores) = (Reduction::new(size_average, reduce, reduction)?, self.atleast_2d()?);
        let labels = if self.dim() < 2 { target.atleast_2d()? } else { target.clone() };
        let losses = apply_many(LabelHinges {}, &[&scores, &labels])?[0].div_size(&scores.shape()[1])?;
        reduction.of(if self.dim() < 2 { losses.select(0, 0)? } else { losses })
    }

    /// The binary cross-entropy of each class's logit with its target.
    #[op(functional)]
    fn multilabel_soft_margin_loss(
        &self,
        target: &Tensor,
        weight: Option<&Tensor>,
        size_average: Option<bool>,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
    ) -> Result<Tensor> {
        let reduction = Reduction::new(size_average, reduce, reduction)?;
        let (yes, no) = (self.logsigmoid()?, self.neg()?.logsigmoid()?);
        let losses = target.sub(1)?.mul(&no)?.sub(&target.mul(&yes)?)?;
        let losses = weight.map_or(Ok(losses.clone()), |weight| losses.mul(weight))?;
        reduction.of(losses.mean_with(Some(&[self.dim() as i64 - 1]), false, None)?)
    }
}

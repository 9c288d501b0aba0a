//! Losses for a choice among classes.

use davy_core::prelude::*;
use davy_kernels::math::Real;
use davy_kernels::memory::Scratch;
use davy_kernels::simd::Level;
use davy_kernels::softmax;

use super::Reduction;
use crate::forms::{is_within, only, shifted_and_total};
use crate::*;

/// Takes scores of shape `[samples, classes]`, a class for each sample, and maybe a weight for each class.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct ClassLoss {
    /// The scores are logits, not yet log-probabilities.
    logits: bool,
    ignore_index: i64,
    reduction: Reduction,
}

/// Each sample's class and weight. They are copied as they are checked, so they cannot change later.
struct Labels<T> {
    classes: Scratch<usize>,
    weights: Scratch<T>,
}

impl<T: Real> Labels<T> {
    const IGNORED: usize = usize::MAX;

    fn read(labels: &[View], class_count: usize, ignore_index: i64) -> Result<Self> {
        let (targets, class_weights) =
            (labels[0].dense::<i64>()?, labels.get(1).map(View::dense::<T>).transpose()?);
        let (mut classes, mut weights) = (Scratch::new(targets.len())?, Scratch::new(targets.len())?);
        for ((&target, class), weight) in targets.iter().zip(&mut *classes).zip(&mut *weights) {
            (*class, *weight) = match usize::try_from(target) {
                _ if target == ignore_index => (Self::IGNORED, T::ZERO),
                Ok(class) if class < class_count => {
                    (class, class_weights.as_ref().map_or(T::ONE, |weights| weights[class]))
                }
                _ => bail!(Index, "the target {target} is out of bounds for {class_count} classes"),
            };
        }
        Ok(Labels { classes, weights })
    }

    fn class(&self, sample: usize) -> Option<usize> {
        Some(self.classes[sample]).filter(|&class| class != Self::IGNORED)
    }

    fn divisor(&self, reduction: Reduction) -> f64 {
        if reduction == Reduction::Mean { total(&self.weights) } else { 1.0 }
    }
}

fn total<T: Real>(values: &[T]) -> f64 {
    values.iter().fold(0.0, |sum, value| sum + value.cast::<f64>())
}

impl ClassLoss {
    /// The shape of the loss for scores of this type and shape.
    fn shape<'a>(self, dtype: DType, scores: &'a [Dim], labels: &[&Tensor]) -> Result<&'a [Dim]> {
        let fits = |(dim, each): (usize, &&Tensor)| may_match(each.shape(), &scores[dim..=dim]);
        let counted = scores.len() == 2 && (1..=2).contains(&labels.len());
        ensure_suited(labels, dtype.is_float() && counted && labels.iter().enumerate().all(fits))?;
        Ok(&scores[..usize::from(self.reduction == Reduction::None)])
    }

    /// Checks the targets. Gives where each sample's class is among `shape`, and columns with whether the sample
    /// counts and with its weight.
    fn marks<'a>(self, labels: &[Array<'a>], shape: &[Dim], dtype: DType) -> [Array<'a>; 3] {
        let (builder, targets) = (labels[0].builder, labels[0].wide().reshape(shape![&shape[0], 1]));
        let counted = targets.ne(self.ignore_index);
        builder.require(
            !counted | is_within(targets, &shape[1]),
            &[targets, builder.size(&shape[1])],
            |found| error!(Index, "the target {} is out of bounds for {} classes", found[0], found[1]),
        );
        let weights = labels.get(1).map_or(counted, |weights| weights.take(0, &[targets]).when(counted, 0));
        [builder.positions(shape, 1).eq(targets) & counted, counted, weights.to(dtype.lane())]
    }

    fn run<T: Real>(self, inputs: &[View], output: &mut ViewMut) -> Result<()> {
        let (scores, classes) = (inputs[0].dense::<T>()?, inputs[0].sizes()[1]);
        let labels = Labels::<T>::read(&inputs[1..], classes, self.ignore_index)?;
        let mut losses = Scratch::<T>::new(labels.weights.len())?;
        if self.logits {
            softmax::cross_entropy(
                Level::current(),
                &scores,
                classes,
                &|sample| labels.class(sample),
                &mut losses,
            );
        } else {
            for (sample, loss) in losses.iter_mut().enumerate() {
                *loss = labels.class(sample).map_or(T::ZERO, |class| -scores[sample * classes + class]);
            }
        }
        losses.iter_mut().zip(&*labels.weights).for_each(|(loss, &weight)| *loss *= weight);
        let mut output = output.overwrite::<T>()?;
        match self.reduction {
            Reduction::None => output.copy_from_slice(&losses),
            reduction => output[0] = T::from_f64(total(&losses) / labels.divisor(reduction)),
        }
        Ok(())
    }
}

#[typetag::serde(name = "class_loss")]
impl Primitive for ClassLoss {
    fn name(&self) -> &'static str {
        "nll_loss"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [scores] = first_operands(inputs, 2..=3)?;
        Spec::new(scores.dtype(), self.shape(scores.dtype(), scores.shape(), &inputs[1..])?).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_real!(inputs[0].dtype().lane(), T => self.run::<T>(inputs, &mut outputs[0]))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let scores = call.wide(0);
        let [chosen, counted, weights] = self.marks(&call.inputs[1..], &scores.shape(), call.dtype());
        let picked = |scores: Array<'a>| scores.when(chosen, 0).sum(only(1));
        let [shifted, total] = shifted_and_total(scores, 1);
        let losses =
            if self.logits { (total.ln() - picked(shifted)).when(counted, 0) } else { -picked(scores) }
                * weights;
        match self.reduction {
            Reduction::None => losses,
            Reduction::Mean => losses.fold_all(Fold::Sum) / weights.fold_all(Fold::Sum),
            _ => losses.fold_all(Fold::Sum),
        }
        .only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::inputs_from(usize::from(!self.logits))
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let labels = || (1..call.input_count()).map(|index| call.input(index));
        if self.logits && call.is_recorded() {
            return call.through(|inputs| {
                let scores = inputs[0].log_softmax(1)?;
                let inputs: Vec<_> = [&scores].into_iter().chain(&inputs[1..]).collect();
                apply(ClassLoss { logits: false, ..*self }, &inputs)
            });
        }
        let inputs: Vec<_> =
            [call.grad()].into_iter().chain(self.logits.then(|| call.input(0))).chain(labels()).collect();
        call.each(|_| apply(ClassLossBackward { forward: *self, shape: call.shape(0).into() }, &inputs))
    }
}

/// Takes the loss's gradient, then the inputs of [`ClassLoss`]; of the scores, only logits.
#[derive(Serialize, Deserialize)]
struct ClassLossBackward {
    forward: ClassLoss,
    shape: Shape,
}

impl ClassLossBackward {
    fn run<T: Real>(&self, inputs: &[View], output: &mut ViewMut) -> Result<()> {
        let (ClassLoss { logits, ignore_index, reduction }, classes) = (self.forward, output.sizes()[1]);
        let labels = Labels::<T>::read(&inputs[1 + usize::from(logits)..], classes, ignore_index)?;
        let (grads, divisor) = (inputs[0].dense::<T>()?, T::from_f64(labels.divisor(reduction)));
        let step = usize::from(reduction == Reduction::None);
        let grad = |sample: usize| grads[sample * step] / divisor * labels.weights[sample];
        let mut output = output.overwrite::<T>()?;
        if logits {
            let class = |sample| labels.class(sample);
            softmax::cross_entropy_backward(
                Level::current(),
                &inputs[1].dense()?,
                classes,
                &class,
                &grad,
                &mut output,
            );
            return Ok(());
        }
        output.fill(T::ZERO);
        for sample in 0..labels.weights.len() {
            if let Some(class) = labels.class(sample) {
                output[sample * classes + class] = -grad(sample);
            }
        }
        Ok(())
    }
}

#[typetag::serde(name = "class_loss_backward")]
impl Primitive for ClassLossBackward {
    fn name(&self) -> &'static str {
        "nll_loss_backward"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let ([grad, next], logits) = (first_operands(inputs, 2..=4)?, self.forward.logits);
        let loss = self.forward.shape(grad.dtype(), &self.shape, &inputs[1 + usize::from(logits)..])?;
        ensure_suited(
            inputs,
            may_match(grad.shape(), loss) && (!logits || may_match(next.shape(), &self.shape)),
        )?;
        Spec::new(grad.dtype(), self.shape.clone()).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_real!(inputs[0].dtype().lane(), T => self.run::<T>(inputs, &mut outputs[0]))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (ClassLoss { logits, reduction, .. }, grad) = (self.forward, call.wide(0).flat().unsqueeze(1));
        let [chosen, counted, weights] =
            self.forward.marks(&call.inputs[1 + usize::from(logits)..], &self.shape, call.dtype());
        let grad =
            if reduction == Reduction::Mean { grad / weights.fold_all(Fold::Sum) } else { grad } * weights;
        if !logits {
            return (-grad).when(chosen, 0).only();
        }
        let [shifted, total] = shifted_and_total(call.wide(1), 1);
        ((shifted.exp() / total - chosen) * grad).when(counted, 0).only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::inputs_from(1)
    }

    /// It is recorded only for log-probabilities, where it is the transpose of a linear map.
    fn backward(&self, call: &Backward) -> Result<Grads> {
        let labels = (1..call.input_count()).map(|index| call.input(index));
        let inputs: Vec<_> = [call.grad()].into_iter().chain(labels).collect();
        call.each(|_| apply(self.forward, &inputs))
    }
}

/// The dimension of `input` that runs over the classes.
fn class_dim(input: &Tensor, weight: Option<&Tensor>) -> Result<usize> {
    ensure!(input.dim() > 0, Value, "the input needs a dimension for the classes, but has none");
    ensure!(input.dtype().is_float(), NotImplemented, "the input must be floats, not {}", input.dtype());
    let dim = usize::from(input.dim() > 1);
    if let Some(shape) = weight.map(Tensor::shape) {
        let classes = &input.shape()[dim..=dim];
        ensure!(
            Dim::require_all_eq(shape, classes),
            Runtime,
            "the weight must have the shape {classes:?} of the classes, not {shape:?}"
        );
    }
    Ok(dim)
}

/// Scores and class indices of any rank, laid out for [`ClassLoss`].
struct Samples<'a> {
    scores: Tensor,
    targets: Tensor,
    weight: Option<&'a Tensor>,
    /// The input's shape without the classes.
    shape: Shape,
}

impl<'a> Samples<'a> {
    fn new(input: &Tensor, target: &Tensor, weight: Option<&'a Tensor>) -> Result<Self> {
        let (dim, mut shape) = (class_dim(input, weight)?, Shape::from(input.shape()));
        let classes = shape.remove(dim);
        let given = target.shape();
        if !(Dim::require_all_eq(given, &shape) || (shape.is_empty() && given == shape![1])) {
            let error = error!(
                Value,
                "an input of shape {:?} needs a target of shape {shape:?}, not {given:?}",
                input.shape()
            );
            let same_batch = !shape.is_empty() && given.first() == shape.first();
            return Err(if same_batch { error.with_kind(ErrorKind::Runtime) } else { error });
        }
        if !matches!(target.dtype(), DType::Int64 | DType::UInt8) {
            return Err(error!(Runtime, "class indices must be int64 or uint8, not {}", target.dtype())
                .hint("call long() on the target"));
        }
        if let Some(weight) = weight {
            ensure!(
                weight.dtype() == input.dtype(),
                Runtime,
                "the input is {}, but the weight is {}",
                input.dtype(),
                weight.dtype()
            );
            ensure!(!weight.is_tracked(), Runtime, "the weight requires a gradient, but none flows to it");
        }
        if input.dim() == 2 {
            return Ok(Samples { scores: input.clone(), targets: target.clone(), weight, shape });
        }
        let order: Vec<i64> =
            (0..input.dim()).filter(|&other| other != dim).chain([dim]).map(|dim| dim as i64).collect();
        let scores = input.permute(&order)?.reshape(shape![target.numel(), classes])?;
        Ok(Samples { scores, targets: target.flatten()?, weight, shape })
    }

    fn loss_of(&self, scores: &Tensor, op: ClassLoss) -> Result<Tensor> {
        let loss = match self.weight {
            Some(weight) => apply(op, &[scores, &self.targets, weight])?,
            None => apply(op, &[scores, &self.targets])?,
        };
        if op.reduction == Reduction::None && self.shape.len() != 1 {
            loss.view(&self.shape)
        } else {
            Ok(loss)
        }
    }

    /// The cross-entropy with targets that spread the share `smoothing` evenly over all classes.
    fn smoothed(&self, smoothing: f64, ignore_index: i64, reduction: Reduction) -> Result<Tensor> {
        let logs = self.scores.log_softmax_with(1, Some(self.scores.dtype().lane()))?;
        let each = ClassLoss { logits: false, ignore_index, reduction: Reduction::None };
        let own = self.loss_of(&logs, each)?;
        let weighted = self.weight.map_or(Ok(logs.clone()), |weight| logs.mul(weight))?;
        let counts = self.targets.to_dtype(DType::Int64)?.ne(ignore_index)?;
        let spread = counts.choose(&weighted.mean_with(Some(&[1]), false, None)?, 0)?.view(&self.shape)?;
        let losses = own.mul(1.0 - smoothing)?.sub(&spread.mul(smoothing)?)?;
        let loss = match (reduction, self.weight) {
            (Reduction::Mean, None) => losses.sum()?.div(&counts.sum()?),
            // Where every log-probability is -1, each sample's loss is its weight.
            (Reduction::Mean, _) => losses.sum()?.div(&self.loss_of(&logs.full_like(-1)?, each)?.sum()?),
            _ => reduction.of(losses),
        };
        loss?.to_dtype(self.scores.dtype())
    }
}

/// The cross-entropy with a target that gives each class a probability.
fn against_distribution(
    input: &Tensor,
    target: &Tensor,
    weight: Option<&Tensor>,
    smoothing: f64,
    reduction: Reduction,
) -> Result<Tensor> {
    let own = input.dtype();
    ensure!(
        own.is_float() || target.dtype().is_float(),
        Runtime,
        "the input must be a score for each class, but is {own}"
    );
    ensure!(
        target.dtype().is_float(),
        Runtime,
        "a target of the input's shape holds probabilities, and cannot be {}",
        target.dtype()
    );
    let dim = class_dim(input, weight)?;
    let mut shares = target.clone();
    if smoothing > 0.0 {
        shares = target
            .mul(1.0 - smoothing)?
            .add(&target.new_full(&[], smoothing)?.div_size(&input.shape()[dim])?)?;
    }
    if let Some(weight) = weight {
        let mut shape: Shape = smallvec![Dim::from(1); input.dim()];
        shape[dim] = weight.numel();
        shares = shares.mul(&weight.reshape(&shape)?)?;
    }
    let dims = [dim as i64];
    reduction.of(input.log_softmax(dims[0])?.mul(&shares)?.sum_with(Some(&dims), false, None)?.neg()?)
}

#[ops]
impl ClassLosses for Tensor {
    /// `nll_loss` of the `log_softmax` of the input. A target of the input's shape holds the
    /// probabilities of the classes. `label_smoothing` is the share of a target that all classes split.
    #[op(functional)]
    fn cross_entropy(
        &self,
        target: &Tensor,
        weight: Option<&Tensor>,
        size_average: Option<bool>,
        #[default(-100)] ignore_index: i64,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
        #[default(0.0)] label_smoothing: f64,
    ) -> Result<Tensor> {
        let reduction = Reduction::new(size_average, reduce, reduction)?;
        ensure!(label_smoothing <= 1.0, Runtime, "label_smoothing must be at most 1, not {label_smoothing}");
        if self.dim() == target.dim() && Dim::require_all_eq(self.shape(), target.shape()) {
            ensure!(
                ignore_index < 0,
                Runtime,
                "ignore_index is {ignore_index}, but a target of probabilities has no indices"
            );
            return against_distribution(self, target, weight, label_smoothing, reduction);
        }
        let samples = Samples::new(self, target, weight)?;
        if label_smoothing > 0.0 {
            return samples.smoothed(label_smoothing, ignore_index, reduction);
        }
        samples.loss_of(&samples.scores, ClassLoss { logits: true, ignore_index, reduction })
    }

    /// Minus the log-probability that the input gives to each sample's class in `target`, times that
    /// class's `weight`. Classes run along dimension 1. A mean divides by the weights of the samples
    /// whose target is not `ignore_index`.
    #[op(functional)]
    fn nll_loss(
        &self,
        target: &Tensor,
        weight: Option<&Tensor>,
        size_average: Option<bool>,
        #[default(-100)] ignore_index: i64,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
    ) -> Result<Tensor> {
        let (reduction, samples) =
            (Reduction::new(size_average, reduce, reduction)?, Samples::new(self, target, weight)?);
        samples.loss_of(&samples.scores, ClassLoss { logits: false, ignore_index, reduction })
    }
}

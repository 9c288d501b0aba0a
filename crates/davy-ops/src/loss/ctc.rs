//! The loss of connectionist temporal classification.

use davy_core::prelude::*;
use davy_kernels::ctc::{self, Transcript};
use davy_kernels::list;
use davy_kernels::memory::Scratch;

use super::Reduction;
use crate::*;

/// Its inputs are the log-probabilities, the targets, and the lengths of both.
#[derive(Serialize, Deserialize)]
struct Ctc {
    blank: i64,
    zero_infinity: bool,
    /// Whether the slopes, `[batch, frames, classes]`, are a second output. The derivative needs them.
    sloped: bool,
}

fn length(name: &str, value: i64, most: usize) -> Result<usize> {
    let length = usize::try_from(value).ok().filter(|&length| length <= most);
    length.ok_or_else(|| error!(Runtime, "{name} must be from 0 to {most}, but one is {value}"))
}

#[typetag::serde(name = "ctc")]
impl Primitive for Ctc {
    fn name(&self) -> &'static str {
        "ctc_loss"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [scores, targets, frame_counts, label_counts] = operands(inputs)?;
        let ([frames, batch, classes], dtype) = (scores.shape(), scores.dtype()) else {
            bail!(
                Runtime,
                "log_probs must be [frames, batch, classes] or [frames, classes], not {:?}",
                scores.shape()
            )
        };
        ensure!(dtype.is_float(), NotImplemented, "log_probs must be floats, not {dtype}");
        let known = self.blank >= 0 && (classes - 1).require_ge(self.blank);
        ensure!(known, Runtime, "blank must be one of the {classes} classes, not {}", self.blank);
        let fits = targets.dim() == 1 || (targets.dim() == 2 && targets.shape()[0].require_eq(batch));
        ensure!(
            fits,
            Runtime,
            "the targets must be a vector or have {batch} rows, but are {:?}",
            targets.shape()
        );
        for lengths in [frame_counts, label_counts] {
            let fits = lengths.dtype().is_integer() && lengths.numel().require_eq(batch);
            ensure!(fits, Runtime, "the lengths must be {batch} integers, not {lengths:?}");
        }
        let slopes = self.sloped.then(|| Spec::new(dtype, shape![batch, frames, classes]));
        Ok([Spec::new(dtype, shape![batch])].into_iter().chain(slopes).collect())
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (frames, classes, targets) =
            (inputs[0].sizes()[0], inputs[0].sizes()[2], inputs[1].dense::<i64>()?);
        let (row, mut labels) = (inputs[1].sizes().get(1).copied(), Scratch::<usize>::new(targets.len())?);
        let (mut spans, mut start) = (list::with_room(inputs[2].numel())?, 0);
        for (&frame_count, &label_count) in
            inputs[2].dense::<i64>()?.iter().zip(inputs[3].dense::<i64>()?.iter())
        {
            let count = length("target_lengths", label_count, row.unwrap_or(targets.len() - start))?;
            for at in start..start + count {
                labels[at] = length("the targets", targets[at], classes - 1)?;
            }
            spans.push((length("input_lengths", frame_count, frames)?, start..start + count));
            start += row.unwrap_or(count);
        }
        ensure!(
            start == targets.len(),
            Runtime,
            "target_lengths sum to {start}, but there are {} targets",
            targets.len()
        );
        let blank = self.blank as usize;
        let samples = list::collect(spans.into_iter().map(|(frames, span)| Transcript {
            frames,
            labels: &labels[span],
            blank,
        }))?;
        Ok(ctc::losses(inputs[0], &samples, outputs)?)
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        Ok(forms::alignments::ctc(call, self.blank))
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::OUTPUTS
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        ensure!(call.grad_of(1).is_none(), NotImplemented, "ctc_loss has no second derivative");
        let mut grad = call.output(1).transpose(0, 1)?.mul(&call.grad().unsqueeze(1)?)?;
        if self.zero_infinity {
            grad = call.output(0).isposinf()?.unsqueeze(1)?.choose(0, &grad)?;
        }
        call.each(|_| Ok(grad.clone()))
    }
}

/// Losses over all alignments of two sequences.
#[ops]
#[doc(hidden)]
impl AlignmentLosses for Tensor {
    /// Minus the log-probability of the `targets`, summed over all their alignments with the frames.
    #[op(private)]
    fn ctc_loss(
        log_probs: &Tensor,
        targets: &Tensor,
        input_lengths: &Tensor,
        target_lengths: &Tensor,
        #[default(0)] blank: i64,
        #[default("mean")] reduction: &str,
        #[default(false)] zero_infinity: bool,
    ) -> Result<Tensor> {
        let (reduction, unbatched) = (Reduction::new(None, None, reduction)?, log_probs.dim() == 2);
        let scores = if unbatched { log_probs.unsqueeze(1)? } else { log_probs.clone() };
        let op = Ctc { blank, zero_infinity, sloped: scores.is_tracked() };
        let mut losses =
            apply_many(op, &[&scores, &targets.detach(), input_lengths, target_lengths])?.remove(0);
        if zero_infinity {
            losses = losses.isposinf()?.choose(0, &losses)?;
        }
        match reduction {
            Reduction::Mean => losses.div(&target_lengths.flatten()?.clamp_min(1)?)?.mean(),
            Reduction::None if unbatched => losses.select(0, 0),
            _ => reduction.of(losses),
        }
    }
}

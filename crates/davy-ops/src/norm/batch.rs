//! Norms that keep running statistics of each channel.

use davy_core::prelude::*;
use davy_kernels::math::Real;
use davy_kernels::norm::batch;
use davy_kernels::simd::Level;

use super::layer::normalise_groups;
use super::{Affine, along_channels, check_parameter, dense, scale_channels, standardise, widen};
use crate::forms;
use crate::*;

fn kernel_shape(input: &View) -> batch::Shape {
    let [batch, channels, ..] = *input.sizes() else { unreachable!("the op checked the rank") };
    let plane = if input.numel() == 0 { 0 } else { input.sizes()[2..].iter().product() };
    batch::Shape { batch: if plane == 0 { 0 } else { batch }, channels, plane }
}

/// Checks a batch of floats, and vectors with a number for each of its channels.
fn check_channels(input: &Tensor, vectors: &[&Tensor]) -> Result<()> {
    ensure_suited(&[input], input.dim() >= 2 && input.dtype().is_float())?;
    let fits =
        |vector: &&Tensor| vector.dtype().is_float() && may_match(vector.shape(), &input.shape()[1..2]);
    ensure_suited(vectors, vectors.iter().all(fits))
}

fn per_channel(input: &Tensor) -> Spec {
    Spec::new(input.dtype().lane(), &input.shape()[1..2])
}

fn beside_channels(input: Array) -> DimSet {
    (0..input.rank()).filter(|&dim| dim != 1).collect()
}

/// The mean and the biased variance of each channel. [`BatchNorm`] accounts for their gradients.
#[derive(Serialize, Deserialize)]
struct Statistics;

#[typetag::serde(name = "batch_statistics")]
impl Primitive for Statistics {
    fn name(&self) -> &'static str {
        "batch_norm_stats"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input] = operands(inputs)?;
        check_channels(input, &[])?;
        Ok(smallvec![per_channel(input), per_channel(input)])
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let ([input], [mean, variance]) = (inputs, outputs) else { unreachable!() };
        with_real!(input.dtype().lane(), T => {
            Ok(batch::statistics::<T>(Level::current(), &input.dense()?, kernel_shape(input), mean.data(), variance.data())?)
        })
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (input, dims) = (call.wide(0), beside_channels(call.inputs[0]));
        let mean = input.mean(dims);
        Ok(vec![mean, (input - mean).square().mean(dims)])
    }

    fn is_differentiable(&self, _: usize) -> bool {
        false
    }
}

/// Takes the input, the mean and the variance, then the weight and bias.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct BatchNorm {
    /// The mean and the variance are those of the input.
    training: bool,
    #[serde(with = "floats")]
    eps: f64,
    affine: Affine,
}

impl BatchNorm {
    fn check(self, inputs: &[&Tensor]) -> Result<()> {
        ensure_suited(inputs, inputs.len() == 3 + self.affine.count())?;
        check_channels(inputs[0], &inputs[1..])
    }

    fn with_kernel<T: Real>(
        self,
        inputs: &[View],
        body: impl FnOnce(batch::BatchNorm<T>, &[T]) -> Result<()>,
    ) -> Result<()> {
        let (mean, variance, weight) =
            (&inputs[1].dense()?, &inputs[2].dense()?, dense(self.affine.pick(inputs)[0])?);
        let (shape, eps) = (kernel_shape(&inputs[0]), T::from_f64(self.eps));
        body(batch::BatchNorm { shape, mean, variance, eps, weight: weight.as_deref() }, &inputs[0].dense()?)
    }

    fn composite(self, inputs: &[Tensor]) -> Result<Tensor> {
        let input = &inputs[0];
        let unit = if self.training {
            let dims: Vec<i64> = (0..input.dim() as i64).filter(|&dim| dim != 1).collect();
            standardise(input, &dims, true, self.eps)?
        } else {
            let deviation = along_channels(&widen(&inputs[2])?.add(self.eps)?.sqrt()?, input)?;
            widen(input)?.sub(&along_channels(&inputs[1], input)?)?.div(&deviation)?
        };
        scale_channels(unit, self.affine.pick(inputs))?.to_dtype(input.dtype())
    }
}

#[typetag::serde(name = "batch_norm")]
impl Primitive for BatchNorm {
    fn name(&self) -> &'static str {
        "native_batch_norm"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        self.check(inputs)?;
        Spec::like(inputs[0]).only()
    }

    fn maps_channels(&self) -> bool {
        !self.training
    }

    fn channel_maps(&self, parameters: &[View]) -> Result<Vec<ChannelMap>> {
        let (mean, variance) = (parameters[0].dense::<f64>()?, parameters[1].dense::<f64>()?);
        let [weight, bias] = self.affine.pick(parameters).map(dense::<f64>);
        let (weight, bias) = (weight?, bias?);
        let map = |channel: usize| ChannelMap {
            centre: mean[channel],
            scale: weight.as_ref().map_or(1.0, |weight| weight[channel])
                / (variance[channel] + self.eps).sqrt(),
            shift: bias.as_ref().map_or(0.0, |bias| bias[channel]),
        };
        Ok((0..mean.len()).map(map).collect())
    }

    fn tiling(&self, ranks: &[usize]) -> Option<Tiling> {
        Some(Tiling { depth: 2, first_dims: (0..ranks.len()).map(|input| input.min(1)).collect() })
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_real!(inputs[0].dtype().lane(), T => self.with_kernel::<T>(inputs, |kernel, input| {
            let bias = dense(self.affine.pick(inputs)[1])?;
            Ok(kernel.forward(Level::current(), input, bias.as_deref(), &mut outputs[0].overwrite()?)?)
        }))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (input, [weight, bias]) = (call.wide(0), self.affine.pick(&call.inputs));
        let (scale, each) =
            ((call.wide(2) + self.eps).rsqrt(), |values| forms::along_channels(values, input));
        let scaled = (input - each(call.inputs[1])) * each(weight.map_or(scale, |&weight| scale * weight));
        bias.map_or(scaled, |&bias| scaled + each(bias)).only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::INPUTS
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        if call.is_recorded() {
            return call.through(|inputs| self.composite(inputs));
        }
        let first = [call.grad(), call.input(0), call.input(1), call.input(2)];
        let (affine, inputs) = Affine::after(&first, self.affine.weight.then(|| call.input(3)), None);
        let op = BatchNormBackward { forward: BatchNorm { affine, ..*self }, for_input: call.needs(0) };
        let grads = apply_many(op, &inputs)?;
        Ok([grads.get(2).cloned(), None, None]
            .into_iter()
            .chain(self.affine.grads(&grads[0], &grads[1]))
            .collect())
    }
}

/// From the output's gradient and the inputs up to the weight, to the gradients of weight, bias and input.
#[derive(Serialize, Deserialize)]
struct BatchNormBackward {
    forward: BatchNorm,
    for_input: bool,
}

#[typetag::serde(name = "batch_norm_backward")]
impl Primitive for BatchNormBackward {
    fn name(&self) -> &'static str {
        "native_batch_norm_backward"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [grad, input] = first_operands(inputs, 4..=5)?;
        self.forward.check(&inputs[1..])?;
        ensure_suited(inputs, may_be_alike(grad, input))?;
        Ok([per_channel(input), per_channel(input)]
            .into_iter()
            .chain(self.for_input.then(|| Spec::like(input)))
            .collect())
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let ([grad, inputs @ ..], [weight_grad, bias_grad, rest @ ..]) = (inputs, outputs) else {
            unreachable!()
        };
        with_real!(inputs[0].dtype().lane(), T => self.forward.with_kernel::<T>(inputs, |kernel, input| {
            let mut input_grad = rest.first_mut().map(ViewMut::overwrite).transpose()?;
            let (level, training, totals) = (Level::current(), self.forward.training, [weight_grad.data(), bias_grad.data()]);
            Ok(kernel.backward(level, &grad.dense()?, input, training, input_grad.as_deref_mut(), totals)?)
        }))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (grad, input, dims) = (call.wide(0), call.wide(1), beside_channels(call.inputs[1]));
        let (scale, each) =
            ((call.wide(3) + self.forward.eps).rsqrt(), |values| forms::along_channels(values, input));
        let unit = (input - each(call.inputs[2])) * each(scale);
        let (by_weight, by_bias, count) =
            ((grad * unit).sum(dims), grad.sum(dims), dims.count(&input.shape()));
        let direct =
            if self.forward.training { grad - by_bias / &count - unit * (by_weight / &count) } else { grad };
        let weight = call.inputs.get(4).filter(|_| self.forward.affine.weight);
        Ok(vec![by_weight, by_bias, direct * each(weight.map_or(scale, |&weight| scale * weight))])
    }
}

/// Moves the running mean and variance, its first inputs, towards those of a batch. As one op, it
/// changes both or neither.
#[derive(Serialize, Deserialize)]
struct Track {
    #[serde(with = "floats")]
    momentum: f64,
    /// The number of values behind each statistic. With none, nothing moves.
    count: Dim,
}

#[typetag::serde(name = "track_statistics")]
impl Primitive for Track {
    fn name(&self) -> &'static str {
        "batch_norm_update_stats"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [mean, variance, ..] = operands::<4>(inputs)?;
        let fits = |each: &&Tensor| each.dtype().is_float() && may_match(each.shape(), mean.shape());
        ensure_suited(inputs, mean.dim() == 1 && inputs.iter().all(fits))?;
        Ok(smallvec![Spec::like(mean), Spec::like(variance)])
    }

    fn cpu_in_place(&self, targets: &mut [ViewMut], rest: &[View]) -> Result<()> {
        let ([mean, variance], count) = (targets, self.count.known()? as f64) else { unreachable!() };
        if count == 0.0 {
            return Ok(());
        }
        with_real!(mean.dtype().lane(), T => {
            let statistics = [(mean.update::<T>()?, rest[0].dense::<T>()?, 1.0), (variance.update()?, rest[1].dense()?, count / (count - 1.0))];
            for (mut running, latest, unbias) in statistics {
                let [keep, take] = [1.0 - self.momentum, self.momentum * unbias].map(T::from_f64);
                running.iter_mut().zip(&*latest).for_each(|(running, latest)| *running = keep * *running + take * latest);
            }
        });
        Ok(())
    }

    fn without_numbers(&self, numbers: &mut Vec<Scalar>) -> Option<Box<dyn Primitive>> {
        numbers.push(self.momentum.into());
        Some(Box::new(Track { momentum: 0.0, count: self.count.clone() }))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (momentum, count) = (call.numbers[0], call.numbers[0].alike(&self.count));
        let moved = |at: usize, share: Array<'a>| {
            (call.wide(at) * (1.0 - momentum) + call.wide(2 + at) * share).unless(count.eq(0), call.wide(at))
        };
        Ok(vec![moved(0, momentum), moved(1, momentum * count / (count - 1))])
    }
}

/// The running mean and variance, if they are given and suit `input`.
fn running<'a>(
    input: &Tensor,
    mean: Option<&'a Tensor>,
    variance: Option<&'a Tensor>,
) -> Result<Option<[&'a Tensor; 2]>> {
    let shape = input.shape();
    ensure!(
        shape.len() >= 2,
        Index,
        "the input needs a batch and a channel dimension, but has the shape {shape:?}"
    );
    check_floats(input)?;
    ensure!(
        mean.is_some() == variance.is_some(),
        Value,
        "running_mean and running_var must be given together"
    );
    for (name, statistic) in [("running_mean", mean), ("running_var", variance)] {
        check_parameter(name, statistic, &shape[1..2], input)?;
        let tracked = statistic.is_some_and(Tensor::is_tracked);
        ensure!(!tracked, Runtime, "{name} requires a gradient, but none flows to it");
    }
    Ok(mean.zip(variance).map(Into::into))
}

fn normalise(
    input: &Tensor,
    running: Option<[&Tensor; 2]>,
    [weight, bias]: [Option<&Tensor>; 2],
    training: bool,
    momentum: f64,
    eps: f64,
) -> Result<Tensor> {
    let run = |mean: &Tensor, variance: &Tensor| {
        let (affine, inputs) = Affine::after(&[input, mean, variance], weight, bias);
        apply(BatchNorm { training, eps, affine }, &inputs)
    };
    if !training {
        let Some([mean, variance]) = running else {
            bail!(Runtime, "running_mean and running_var are needed outside training")
        };
        let recorded = [Some(input), weight, bias].into_iter().flatten().any(Tensor::is_tracked);
        // A training step may move the statistics before this call's backward pass reads them.
        return if recorded { run(&mean.copy()?, &variance.copy()?) } else { run(mean, variance) };
    }
    let count = &input.shape()[0] * Dim::product(&input.shape()[2..]);
    if !count.require_ne(1) {
        let error = error!(
            Value,
            "training needs more than 1 value per channel, but the input has the shape {:?}",
            input.shape()
        );
        return Err(error.hint("call eval() on the model, or drop a last batch of one sample"));
    }
    let latest = apply_many(Statistics, &[input])?;
    let output = run(&latest[0], &latest[1])?;
    if let Some([mean, variance]) = running {
        apply_in_place(Track { momentum, count }, &[mean, variance, &latest[0], &latest[1]])?;
    }
    Ok(output)
}

#[ops]
impl BatchNormOps for Tensor {
    /// Normalises each channel, which is dimension 1, and applies its `weight` and `bias`.
    ///
    /// In `training`, the mean and variance are those of the batch, and the running ones move towards
    /// them by the share `momentum`. Otherwise the running ones are used.
    #[op(functional)]
    fn batch_norm(
        &self,
        #[required] running_mean: Option<&Tensor>,
        #[required] running_var: Option<&Tensor>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        #[default(false)] training: bool,
        #[default(0.1)] momentum: f64,
        #[default(1e-5)] eps: f64,
    ) -> Result<Tensor> {
        if self.shape() == shape![0] {
            return self.copy();
        }
        let (running, shape) = (running(self, running_mean, running_var)?, self.shape());
        check_parameter("the weight", weight, &shape[1..2], self)?;
        check_parameter("the bias", bias, &shape[1..2], self)?;
        ensure!(
            eps > 0.0 || (eps == 0.0 && !training),
            Value,
            "eps must be positive, or zero outside training, but is {eps}"
        );
        if self.is_contiguous() || self.channels_last_format().is_none() {
            return normalise(self, running, [weight, bias], training, momentum, eps);
        }
        let last = self.dim() as i64 - 1;
        let pixels = self.permute(&[0].into_iter().chain(2..=last).chain([1]).collect::<Vec<_>>())?;
        // With the channels last in memory, every pixel is a sample, and the result lies alike.
        let output =
            normalise(&pixels.flatten_with(0, -2)?, running, [weight, bias], training, momentum, eps)?;
        output.view(pixels.shape())?.permute(&[0, last].into_iter().chain(1..last).collect::<Vec<_>>())
    }

    /// `nn.functional.batch_norm`, with its arguments in another order.
    #[op(function, hidden, name = "batch_norm")]
    fn batch_norm_of_weights_first(
        &self,
        #[required] weight: Option<&Tensor>,
        #[required] bias: Option<&Tensor>,
        #[required] running_mean: Option<&Tensor>,
        #[required] running_var: Option<&Tensor>,
        training: bool,
        momentum: f64,
        eps: f64,
        #[name("cudnn_enabled")] _cudnn_enabled: bool,
    ) -> Result<Tensor> {
        self.batch_norm_with(running_mean, running_var, weight, bias, training, momentum, eps)
    }

    /// Normalises each channel of each sample, and applies the channel's `weight` and `bias`.
    ///
    /// The running statistics move towards the samples' average ones by the share `momentum`. They are
    /// used instead of the samples' own if `use_input_stats` is false.
    #[op(functional)]
    fn instance_norm(
        &self,
        running_mean: Option<&Tensor>,
        running_var: Option<&Tensor>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        #[default(true)] use_input_stats: bool,
        #[default(0.1)] momentum: f64,
        #[default(1e-5)] eps: f64,
    ) -> Result<Tensor> {
        if !use_input_stats {
            return self.batch_norm_with(running_mean, running_var, weight, bias, false, momentum, eps);
        }
        let (running, shape) = (running(self, running_mean, running_var)?, self.shape());
        let count = Dim::product(&shape[2..]);
        ensure!(
            count.require_ne(1),
            Value,
            "each channel needs more than 1 spatial element, but the input has the shape {shape:?}"
        );
        let output = normalise_groups(self, &shape[1], count.clone(), [weight, bias], eps)?;
        if let Some([mean, variance]) = running.filter(|_| self.numel() != 0) {
            let each =
                apply_many(Statistics, &[&self.detach().reshape(shape![1, &shape[0] * &shape[1], &count])?])?;
            let average = |each: &Tensor| each.view(&shape[..2])?.mean_with(Some(&[0]), false, None);
            apply_in_place(
                Track { momentum, count: count * shape[0].min(1) },
                &[mean, variance, &average(&each[0])?, &average(&each[1])?],
            )?;
        }
        Ok(output)
    }
}

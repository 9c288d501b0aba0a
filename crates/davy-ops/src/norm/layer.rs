//! Norms that treat each sample alone.

use davy_core::prelude::*;
use davy_kernels::math::Real;
use davy_kernels::norm::layer;
use davy_kernels::simd::Level;

use super::{Affine, check_parameter, dense, scale_channels, standardise, widen};
use crate::require::check_floats;

/// Takes the input, then its weight and bias.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct LayerNorm {
    /// The first of the dimensions that are normalised together.
    first: usize,
    #[serde(with = "floats")]
    eps: f64,
    centred: bool,
    affine: Affine,
}

impl LayerNorm {
    fn kernel<'a, T: Real>(self, input: View, weight: Option<&'a [T]>) -> layer::LayerNorm<'a, T> {
        let width =
            input.sizes()[self.first..].iter().fold(1, |product: usize, &size| product.saturating_mul(size));
        layer::LayerNorm { width, eps: T::from_f64(self.eps), centred: self.centred, weight }
    }

    /// The standardised input, the factor that made it so, and the dimensions of each sample.
    fn standardised(self, input: Array) -> (Array, Array, DimSet) {
        let dims = (self.first..input.rank()).collect();
        let offsets = if self.centred { input - input.mean(dims) } else { input };
        let scale = (offsets.square().mean(dims) + self.eps).rsqrt();
        (offsets * scale, scale, dims)
    }

    fn composite(self, inputs: &[Tensor]) -> Result<Tensor> {
        let (input, [weight, bias]) = (&inputs[0], self.affine.pick(inputs));
        let dims: Vec<i64> = (self.first as i64..input.dim() as i64).collect();
        let unit = standardise(input, &dims, self.centred, self.eps)?;
        let scaled = weight.map_or(Ok(unit.clone()), |weight| unit.mul(weight))?;
        bias.map_or(Ok(scaled.clone()), |bias| scaled.add(bias))?.to_dtype(input.dtype())
    }
}

#[typetag::serde(name = "layer_norm")]
impl Primitive for LayerNorm {
    fn name(&self) -> &'static str {
        if self.centred { "native_layer_norm" } else { "rms_norm" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        ensure_suited(inputs, inputs.len() == 1 + self.affine.count() && self.first < inputs[0].dim())?;
        let (input, [weight, bias]) = (inputs[0], self.affine.pick(inputs));
        check_floats(input)?;
        check_parameter("the weight", weight.copied(), &input.shape()[self.first..], input)?;
        check_parameter("the bias", bias.copied(), &input.shape()[self.first..], input)?;
        Spec::like(input).only()
    }

    fn tiling(&self, ranks: &[usize]) -> Option<Tiling> {
        let first_dims = (0..ranks.len()).map(|input| if input == 0 { 0 } else { self.first }).collect();
        (self.first > 0).then_some(Tiling { depth: self.first, first_dims })
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (input, [weight, bias]) = (inputs[0], self.affine.pick(inputs));
        with_real!(input.dtype().lane(), T => {
            let (weight, bias) = (dense::<T>(weight)?, dense(bias)?);
            let kernel = self.kernel(input, weight.as_deref());
            Ok(kernel.forward(Level::current(), &input.dense()?, bias.as_deref(), &mut outputs[0].overwrite()?)?)
        })
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let ((unit, ..), [weight, bias]) = (self.standardised(call.wide(0)), self.affine.pick(&call.inputs));
        let scaled = weight.map_or(unit, |&weight| unit * weight);
        bias.map_or(scaled, |&bias| scaled + bias).only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::INPUTS
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        if call.is_recorded() {
            return call.through(|inputs| self.composite(inputs));
        }
        let (affine, inputs) =
            Affine::after(&[call.grad(), call.input(0)], self.affine.weight.then(|| call.input(1)), None);
        let grads = apply_many(LayerNormBackward(LayerNorm { affine, ..*self }), &inputs)?;
        Ok([Some(grads[0].clone())].into_iter().chain(self.affine.grads(&grads[1], &grads[2])).collect())
    }
}

/// From the output's gradient, the input and the weight to the gradients of input, weight and bias.
#[derive(Serialize, Deserialize)]
struct LayerNormBackward(LayerNorm);

#[typetag::serde(name = "layer_norm_backward")]
impl Primitive for LayerNormBackward {
    fn name(&self) -> &'static str {
        "native_layer_norm_backward"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [grad, input] = first_operands(inputs, 2..=3)?;
        self.0.infer(&inputs[1..])?;
        ensure_suited(inputs, may_be_alike(grad, input))?;
        let parameter = || Spec::new(input.dtype().lane(), &input.shape()[self.0.first..]);
        Ok(smallvec![Spec::like(input), parameter(), parameter()])
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let ([grad, input, ..], [input_grad, weight_grad, bias_grad]) = (inputs, outputs) else {
            unreachable!()
        };
        with_real!(input.dtype().lane(), T => {
            let (weight, mut input_grad) = (dense::<T>(self.0.affine.pick(inputs)[0])?, input_grad.overwrite()?);
            let (kernel, parameter_grads) = (self.0.kernel(*input, weight.as_deref()), [weight_grad.data(), bias_grad.data()]);
            Ok(kernel.backward(Level::current(), &grad.dense()?, &input.dense()?, &mut input_grad, parameter_grads)?)
        })
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (grad, (unit, scale, dims)) = (call.wide(0), self.0.standardised(call.wide(1)));
        let weighted = self.0.affine.pick(&call.inputs)[0].map_or(grad, |&weight| grad * weight);
        let direct = if self.0.centred { weighted - weighted.mean(dims) } else { weighted };
        let (by_input, samples) =
            ((direct - unit * (weighted * unit).mean(dims)) * scale, (0..self.0.first).collect());
        Ok(vec![by_input, (grad * unit).sum(samples), grad.sum(samples)])
    }
}

/// The dimension of `input` at which `normalized_shape` starts.
fn first_normalised(input: &Tensor, normalized_shape: &[Dim]) -> Result<usize> {
    ensure!(!normalized_shape.is_empty(), Runtime, "normalized_shape needs at least one dimension");
    let shape = input.shape();
    let first = shape.len().saturating_sub(normalized_shape.len());
    ensure!(
        Dim::require_all_eq(&shape[first..], normalized_shape),
        Runtime,
        "the input's shape must end with the normalized_shape {normalized_shape:?}, but is {shape:?}"
    );
    Ok(first)
}

/// Normalises each of `groups` runs of channels of each sample, then scales each channel.
pub(super) fn normalise_groups(
    input: &Tensor,
    groups: &Dim,
    width: Dim,
    affine: [Option<&Tensor>; 2],
    eps: f64,
) -> Result<Tensor> {
    let shape = input.shape();
    check_floats(input)?;
    check_parameter("the weight", affine[0], &shape[1..2], input)?;
    check_parameter("the bias", affine[1], &shape[1..2], input)?;
    let rows = widen(input)?.reshape(shape![&shape[0], groups, &width])?;
    let unit = rows.layer_norm_with(&[width], None, None, eps)?.reshape(shape)?;
    scale_channels(unit, affine)?.to_dtype(input.dtype())
}

#[ops]
impl LayerNormOps for Tensor {
    /// Gives the last dimensions, of `normalized_shape`, a mean of 0 and a variance of 1, and then
    /// applies `weight` and `bias` element by element.
    #[op(function, functional)]
    fn layer_norm(
        &self,
        normalized_shape: &[Dim],
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        #[default(1e-5)] eps: f64,
    ) -> Result<Tensor> {
        let (affine, inputs) = Affine::after(&[self], weight, bias);
        apply(
            LayerNorm { first: first_normalised(self, normalized_shape)?, eps, centred: true, affine },
            &inputs,
        )
    }

    /// Divides the last dimensions, of `normalized_shape`, by their root mean square, and then
    /// applies `weight`. `eps` is by default the precision of the type that is computed in.
    #[op(function, functional)]
    fn rms_norm(
        &self,
        normalized_shape: &[Dim],
        weight: Option<&Tensor>,
        eps: Option<f64>,
    ) -> Result<Tensor> {
        let (shape, dtype) = (self.shape(), self.dtype());
        ensure!(
            shape.len() >= normalized_shape.len(),
            Value,
            "the shape {shape:?} is shorter than the normalized_shape {normalized_shape:?}"
        );
        let eps = eps.unwrap_or(limits::epsilon(dtype.real().lane()));
        let weight = weight
            .map(|weight| weight.to_dtype(if weight.dtype() == dtype { dtype } else { dtype.lane() }))
            .transpose()?;
        let (affine, inputs) = Affine::after(&[self], weight.as_ref(), None);
        let op = LayerNorm { first: first_normalised(self, normalized_shape)?, eps, centred: false, affine };
        if dtype.is_complex() {
            check_parameter("the weight", weight.as_ref(), normalized_shape, self)?;
            return op.composite(&inputs.into_iter().cloned().collect::<Vec<_>>());
        }
        apply(op, &inputs)
    }

    /// Gives each sample's channels, in `num_groups` groups, a mean of 0 and a variance of 1, and then
    /// applies each channel's `weight` and `bias`.
    #[op(function, functional)]
    fn group_norm(
        &self,
        num_groups: i64,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        #[default(1e-5)] eps: f64,
    ) -> Result<Tensor> {
        let shape = self.shape();
        let [batch, channels, plane @ ..] = shape else {
            bail!(Runtime, "the input needs a batch and a channel dimension, but has the shape {shape:?}");
        };
        ensure!(num_groups > 0, Runtime, "num_groups must be positive, not {num_groups}");
        ensure!(
            channels.modulo(num_groups).require_eq(0),
            Runtime,
            "{channels} channels cannot be split into {num_groups} equal groups"
        );
        let width = channels.floor_div(num_groups) * Dim::product(plane);
        ensure!(width.require_ne(0), Runtime, "the groups of an input of shape {shape:?} are empty");
        ensure!(
            (batch * &width).require_ne(1),
            Value,
            "each group has one value in all for the shape {shape:?}, and so no variance"
        );
        normalise_groups(self, &num_groups.into(), width, [weight, bias], eps)?.laid_out_like(&[self])
    }
}

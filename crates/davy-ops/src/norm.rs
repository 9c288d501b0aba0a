//! Normalisation layers, and the distances that are built on norms.

mod batch;
mod distance;
mod layer;

pub use batch::BatchNormOps;
use davy_core::prelude::*;
use davy_kernels::view::Dense;
pub use distance::DistanceOps;
pub use layer::LayerNormOps;
use smallvec::SmallVec;

use crate::*;

/// Which of a weight and a bias follow a primitive's other inputs.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Affine {
    weight: bool,
    bias: bool,
}

impl Affine {
    /// Also gives the whole list of inputs.
    fn after<'a>(
        first: &[&'a Tensor],
        weight: Option<&'a Tensor>,
        bias: Option<&'a Tensor>,
    ) -> (Affine, SmallVec<[&'a Tensor; 5]>) {
        let inputs = first.iter().copied().chain(weight).chain(bias).collect();
        (Affine { weight: weight.is_some(), bias: bias.is_some() }, inputs)
    }

    fn count(self) -> usize {
        usize::from(self.weight) + usize::from(self.bias)
    }

    /// The weight and the bias among the last `inputs`.
    fn pick<T>(self, inputs: &[T]) -> [Option<&T>; 2] {
        let mut last = inputs.iter().rev();
        let bias = self.bias.then(|| last.next()).flatten();
        [self.weight.then(|| last.next()).flatten(), bias]
    }

    /// The gradients of those that are there.
    fn grads(self, weight: &Tensor, bias: &Tensor) -> impl Iterator<Item = Option<Tensor>> {
        self.weight.then(|| weight.clone()).into_iter().chain(self.bias.then(|| bias.clone())).map(Some)
    }
}

fn dense<'a, T: Element>(view: Option<&View<'a>>) -> Result<Option<Dense<'a, T>>> {
    Ok(view.map(View::dense).transpose()?)
}

/// Narrow floats may have their parameters in `Float32`.
fn check_parameter(name: &str, parameter: Option<&Tensor>, shape: &[Dim], input: &Tensor) -> Result<()> {
    let Some(parameter) = parameter else { return Ok(()) };
    let (own_shape, dtype) = (parameter.shape(), parameter.dtype());
    ensure!(
        Dim::require_all_eq(own_shape, shape),
        Runtime,
        "{name} must have the shape {shape:?} for an input of shape {:?}, not {own_shape:?}",
        input.shape()
    );
    let suits = dtype == input.dtype() || dtype == input.dtype().lane();
    ensure!(suits, Runtime, "the input is {}, but {name} is {dtype}", input.dtype());
    Ok(())
}

/// In the type that kernels compute in, so that a composite rounds only once.
fn widen(input: &Tensor) -> Result<Tensor> {
    input.to_dtype(promotion::promote(input.dtype(), DType::Float32))
}

/// `input` over its root mean square along `dims`, written in plain ops.
fn standardise(input: &Tensor, dims: &[i64], centred: bool, eps: f64) -> Result<Tensor> {
    let mean = |terms: &Tensor| terms.mean_with(Some(dims), true, None);
    let input = widen(input)?;
    let offsets = if centred { input.sub(&mean(&input)?)? } else { input };
    offsets.div(&mean(&offsets.mul(&offsets)?)?.add(eps)?.sqrt()?)
}

/// A vector of channels, shaped to broadcast along dimension 1 of `input`.
fn along_channels(values: &Tensor, input: &Tensor) -> Result<Tensor> {
    let mut shape: Shape = smallvec![Dim::from(1); input.dim() - 1];
    shape[0] = input.shape()[1].clone();
    values.reshape(&shape)
}

/// `input * weight + bias`, with one of each for a channel.
fn scale_channels(input: Tensor, [weight, bias]: [Option<&Tensor>; 2]) -> Result<Tensor> {
    let scaled = weight.map_or(Ok(input.clone()), |weight| input.mul(&along_channels(weight, &input)?))?;
    bias.map_or(Ok(scaled.clone()), |bias| scaled.add(&along_channels(bias, &input)?))
}

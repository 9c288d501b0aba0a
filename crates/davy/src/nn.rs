//! Layers. From the same seed they start with the weights that PyTorch's have.

use crate::ops::*;
pub use crate::recurrent::{Gru, Lstm, Recurrence};
use crate::{Dim, Result, Tensor, shape};

/// A function of one tensor, with parameters to train.
pub trait Module {
    fn forward(&self, input: &Tensor) -> Result<Tensor>;

    fn parameters(&self) -> Vec<Tensor> {
        Vec::new()
    }
}

/// Any function of a tensor, such as `Tensor::relu`, is a layer without parameters.
impl<F: Fn(&Tensor) -> Result<Tensor>> Module for F {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self(input)
    }
}

/// Layers applied one after the other.
#[derive(Default)]
pub struct Sequential(Vec<Box<dyn Module + Send + Sync>>);

impl Sequential {
    pub fn new() -> Sequential {
        Sequential::default()
    }

    /// Appends a layer.
    pub fn then(mut self, layer: impl Module + Send + Sync + 'static) -> Sequential {
        self.0.push(Box::new(layer));
        self
    }
}

impl Module for Sequential {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.0.iter().try_fold(input.clone(), |x, layer| layer.forward(&x))
    }

    fn parameters(&self) -> Vec<Tensor> {
        self.0.iter().flat_map(|layer| layer.parameters()).collect()
    }
}

/// A weight of this shape and its bias, uniform within one over the root of the inputs to each output.
fn weight_and_bias(shape: &[Dim]) -> Result<[Tensor; 2]> {
    let bound = (Dim::product(&shape[1..]).known()?.max(1) as f64).sqrt().recip();
    let draw = |shape| Tensor::empty(shape)?.uniform_with_(-bound, bound, None)?.requires_grad_(true);
    Ok([draw(shape)?, draw(&shape[..1])?])
}

/// Multiplies the last dimension by the transposed weight, and adds the bias.
#[non_exhaustive]
pub struct Linear {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
}

impl Linear {
    pub fn new(inputs: usize, outputs: usize) -> Result<Linear> {
        weight_and_bias(shape![outputs, inputs]).map(|[weight, bias]| Linear { weight, bias: Some(bias) })
    }
}

impl Module for Linear {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.linear_with(&self.weight, self.bias.as_ref())
    }

    fn parameters(&self) -> Vec<Tensor> {
        [&self.weight].into_iter().chain(&self.bias).cloned().collect()
    }
}

/// Convolves `[batch, channels, height, width]` with square kernels.
#[non_exhaustive]
pub struct Conv2d {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    /// Along the height and the width; 1 at first.
    pub stride: [i64; 2],
    /// 0 at first.
    pub padding: [i64; 2],
}

impl Conv2d {
    pub fn new(inputs: usize, outputs: usize, kernel: usize) -> Result<Conv2d> {
        let [weight, bias] = weight_and_bias(shape![outputs, inputs, kernel, kernel])?;
        Ok(Conv2d { weight, bias: Some(bias), stride: [1; 2], padding: [0; 2] })
    }
}

impl Module for Conv2d {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.conv2d_with(&self.weight, self.bias.as_ref(), &self.stride, &self.padding, &[1], 1)
    }

    fn parameters(&self) -> Vec<Tensor> {
        [&self.weight].into_iter().chain(&self.bias).cloned().collect()
    }
}

/// Looks up a vector for each integer.
#[non_exhaustive]
pub struct Embedding {
    pub weight: Tensor,
}

impl Embedding {
    pub fn new(count: usize, width: usize) -> Result<Embedding> {
        Ok(Embedding { weight: Tensor::randn(shape![count, width])?.requires_grad_(true)? })
    }
}

impl Module for Embedding {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.embedding(&self.weight)
    }

    fn parameters(&self) -> Vec<Tensor> {
        vec![self.weight.clone()]
    }
}

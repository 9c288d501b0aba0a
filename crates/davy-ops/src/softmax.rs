//! Softmax and its logarithm.

use davy_core::prelude::*;
use davy_kernels::simd::Level;
use davy_kernels::softmax::{self, Axis};

use crate::forms::{only, shifted_and_total};
use crate::*;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Softmax {
    dim: usize,
    log: bool,
}

impl Softmax {
    fn axis(self, sizes: &[usize]) -> Axis {
        // Sizes beside a zero may have any product.
        let inner =
            sizes.iter().skip(self.dim + 1).fold(1, |product: usize, &size| product.saturating_mul(size));
        Axis { len: sizes.get(self.dim).copied().unwrap_or(1), inner }
    }
}

#[typetag::serde(name = "softmax")]
impl Primitive for Softmax {
    fn name(&self) -> &'static str {
        if self.log { "log_softmax" } else { "softmax" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input] = operands(inputs)?;
        ensure_suited(inputs, has_dim(input, self.dim))?;
        let dtype = input.dtype();
        if !dtype.is_float() {
            return Err(error!(NotImplemented, "this op needs floats, not {dtype}")
                .hint("pass a floating-point dtype"));
        }
        Spec::like(input).only()
    }

    fn tiling(&self, ranks: &[usize]) -> Option<Tiling> {
        Tiling::leading(self.dim, ranks)
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (input, axis) = (inputs[0], self.axis(inputs[0].sizes()));
        with_real!(input.dtype().lane(), T => {
            softmax::forward::<T>(Level::current(), &input.dense()?, axis, self.log, &mut outputs[0].overwrite()?);
        });
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let [shifted, total] = shifted_and_total(call.wide(0).at_least_vector(), self.dim);
        if self.log { shifted - total.ln() } else { shifted.exp() / total }.only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::OUTPUTS
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let (grad, output) = (call.grad(), call.output(0));
        let sum = |terms: &Tensor| terms.sum_with(Some(&[self.dim as i64]), true, None);
        call.each(|_| match (call.is_recorded(), self.log) {
            (false, _) => apply(SoftmaxBackward(*self), &[grad, output]),
            (true, false) => grad.sub(&sum(&grad.mul(output)?)?)?.mul(output),
            (true, true) => grad.sub(&output.exp()?.mul(&sum(grad)?)?),
        })
    }
}

/// Takes the output's gradient and the output.
#[derive(Serialize, Deserialize)]
struct SoftmaxBackward(Softmax);

#[typetag::serde(name = "softmax_backward")]
impl Primitive for SoftmaxBackward {
    fn name(&self) -> &'static str {
        if self.0.log { "log_softmax_backward" } else { "softmax_backward" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [grad, output] = operands(inputs)?;
        ensure_suited(inputs, may_be_alike(grad, output))?;
        self.0.infer(&[output])
    }

    fn tiling(&self, ranks: &[usize]) -> Option<Tiling> {
        self.0.tiling(ranks)
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (level, axis) = (Level::current(), self.0.axis(inputs[1].sizes()));
        with_real!(inputs[1].dtype().lane(), T => {
            let (grad, output) = (inputs[0].dense::<T>()?, inputs[1].dense()?);
            softmax::backward(level, &grad, &output, axis, self.0.log, &mut outputs[0].overwrite()?);
        });
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let ([grad, output], dim) = ([0, 1].map(|at| call.wide(at).at_least_vector()), only(self.0.dim));
        if self.0.log {
            grad - output.exp() * grad.sum(dim)
        } else {
            output * (grad - (grad * output).sum(dim))
        }
        .only()
    }
}

fn normalise(input: &Tensor, dim: i64, dtype: Option<DType>, log: bool) -> Result<Tensor> {
    let op = Softmax { dim: wrap_dim(dim, input.dim().max(1))?, log };
    apply(op, &[&input.to_dtype(dtype.unwrap_or(input.dtype()))?])
}

/// Without a `dim`, tensors of 0, 1 or 3 dimensions are taken to have no batch.
fn given_or_usual(dim: Option<i64>, input: &Tensor) -> i64 {
    dim.unwrap_or_else(|| i64::from(!matches!(input.dim(), 0 | 1 | 3)))
}

#[ops]
impl SoftmaxOps for Tensor {
    /// Exponentiates, and scales so that the elements along `dim` add up to 1.
    #[op(function, method, special, exact_out)]
    fn softmax(&self, dim: i64, dtype: Option<DType>) -> Result<Tensor> {
        normalise(self, dim, dtype, false)
    }

    /// The logarithm of `softmax`, without its underflow.
    #[op(function, method, special, exact_out)]
    fn log_softmax(&self, dim: i64, dtype: Option<DType>) -> Result<Tensor> {
        normalise(self, dim, dtype, true)
    }

    /// Exponentiates, and scales so that the elements along `dim` add up to 1.
    #[op(functional, hidden, name = "softmax")]
    fn functional_softmax(
        &self,
        dim: Option<i64>,
        #[default(3)] _stacklevel: i64,
        dtype: Option<DType>,
    ) -> Result<Tensor> {
        normalise(self, given_or_usual(dim, self), dtype, false)
    }

    /// The logarithm of `softmax`, without its underflow.
    #[op(functional, hidden, name = "log_softmax")]
    fn functional_log_softmax(
        &self,
        dim: Option<i64>,
        #[default(3)] _stacklevel: i64,
        dtype: Option<DType>,
    ) -> Result<Tensor> {
        normalise(self, given_or_usual(dim, self), dtype, true)
    }

    /// `softmax` of the negated elements.
    #[op(functional, hidden)]
    fn softmin(
        &self,
        dim: Option<i64>,
        #[default(3)] _stacklevel: i64,
        dtype: Option<DType>,
    ) -> Result<Tensor> {
        normalise(&self.neg()?, given_or_usual(dim, self), dtype, false)
    }
}

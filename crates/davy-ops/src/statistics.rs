//! Variances, and the logarithm of a sum of exponentials.

mod covariance;
mod norms;
mod quantiles;

use davy_core::ops::sum::Arranged;
use davy_core::prelude::*;
use davy_kernels::reduce;

pub use self::covariance::CovarianceOps;
pub use self::norms::VectorNormOps;
pub use self::quantiles::QuantileOps;
use crate::reduce::{Over, apply_pair};
use crate::*;

/// Gives the variance, or its root, and the mean.
#[derive(Serialize, Deserialize)]
struct Variance {
    over: Over,
    /// What is taken from the number of elements before dividing by it.
    #[serde(with = "floats")]
    correction: f64,
    root: bool,
}

#[typetag::serde(name = "variance")]
impl Primitive for Variance {
    fn name(&self) -> &'static str {
        if self.root { "std" } else { "var" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let input = self.over.operand(inputs)?;
        let dtype = input.dtype();
        if !dtype.is_float() {
            let error = error!(NotImplemented, "a variance needs floats or complex numbers, not {dtype}");
            return Err(error.hint("call float() first"));
        }
        Ok(smallvec![self.over.spec(input, dtype), self.over.spec(input, dtype)])
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let [spreads, means] = outputs else { unreachable!("there are two outputs") };
        let input = Arranged::new(inputs[0], self.over.dims)?;
        let moments = reduce::moments(input.bytes(), inputs[0].dtype(), input.extents)?;
        let count = input.extents.len;
        let freedom = if count == 0 { 0.0 } else { (count as f64 - self.correction).max(0.0) };
        let (mut spreads, mut means) = (spreads.overwrite::<f64>()?, means.overwrite::<f64>()?);
        for ((spread, mean), moments) in spreads.iter_mut().zip(means.iter_mut()).zip(moments.iter()) {
            let variance = moments.squares / freedom;
            (*spread, *mean) = (if self.root { variance.sqrt() } else { variance }, moments.mean);
        }
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (input, dims) = (call.wide(0), self.over.dims);
        let (mean, count) = (input.mean(dims), input.alike(&dims.count(&input.shape())));
        // The second term makes up for the rounding of the mean.
        let squares = (input - mean).square().sum(dims) - (input - mean).sum(dims).square() / count;
        let variance = squares.max(0) / (count - self.correction).max(0);
        Ok(vec![if self.root { variance.sqrt() } else { variance }, mean])
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::INPUTS | Saves::output(0).when(self.root)
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let (input, count) = (call.input(0), self.over.dims.count(call.shape(0)));
        let through_mean =
            call.grad_of(1).map(|grad| self.over.restore(grad, call)?.div_size(&count)).transpose()?;
        let through_spread = call.grad_of(0).map(|grad| {
            let grad =
                if self.root { norms::divide_unless_zero(grad, call.output(0))? } else { grad.mul(2)? };
            let freedom = Tensor::of_size(&count, input.device())?
                .to_dtype(DType::Float64)?
                .sub(self.correction)?
                .relu()?;
            let wide = input.to_dtype(input.dtype().lane())?;
            let mean = wide.sum_to_size(&self.over.dims.reduce(input.shape(), true))?.div_size(&count)?;
            wide.sub(&mean)?.mul(&self.over.restore(&grad.to_dtype(wide.dtype())?, call)?.div(&freedom)?)
        });
        let total = match (through_spread.transpose()?, through_mean) {
            (Some(spread), Some(mean)) => spread.add(&mean)?,
            (spread, mean) => spread.or(mean).expect("a gradient has arrived").expand(input.shape())?,
        };
        call.each(|_| Ok(total.clone()))
    }
}

fn spread_and_mean(
    input: &Tensor,
    dim: Option<&[i64]>,
    unbiased: Option<bool>,
    keepdim: bool,
    correction: Option<f64>,
    root: bool,
) -> Result<(Tensor, Tensor)> {
    ensure!(unbiased.is_none() || correction.is_none(), Type, "unbiased and correction cannot both be given");
    let correction = correction.or(unbiased.map(f64::from)).unwrap_or(1.0);
    let over = Over::new(input, dim, keepdim)?;
    if !input.dtype().is_complex() {
        return apply_pair(Variance { over, correction, root }, &[input]);
    }
    let parts = input.view_as_real()?;
    let variance =
        |part: i64| apply_pair(Variance { over, correction, root: false }, &[&parts.select(-1, part)?]);
    let variance = variance(0)?.0.add(&variance(1)?.0)?;
    Ok((if root { variance.sqrt()? } else { variance }, input.mean_with(dim, keepdim, None)?))
}

/// Variances, and the logarithm of a sum of exponentials.
#[ops]
impl StatisticsOps for Tensor {
    /// The variance along `dim`, or of all the elements. The divisor is their number less
    /// `correction`, which is 1 unless it is given or `unbiased` is false.
    #[op(function, method, out)]
    fn var(
        &self,
        dim: Option<&[i64]>,
        unbiased: Option<bool>,
        #[default(false)] keepdim: bool,
        #[keyword] correction: Option<f64>,
    ) -> Result<Tensor> {
        Ok(spread_and_mean(self, dim, unbiased, keepdim, correction, false)?.0)
    }

    /// The variance of all the elements.
    #[op(function, method, hidden, name = "var")]
    fn var_of_all(&self, unbiased: bool) -> Result<Tensor> {
        self.var_with(None, Some(unbiased), false, None)
    }

    /// The standard deviation along `dim`, or of all the elements. It is the root of `var`.
    #[op(function, method, out)]
    fn std(
        &self,
        dim: Option<&[i64]>,
        unbiased: Option<bool>,
        #[default(false)] keepdim: bool,
        #[keyword] correction: Option<f64>,
    ) -> Result<Tensor> {
        Ok(spread_and_mean(self, dim, unbiased, keepdim, correction, true)?.0)
    }

    /// The standard deviation of all the elements.
    #[op(function, method, hidden, name = "std")]
    fn std_of_all(&self, unbiased: bool) -> Result<Tensor> {
        self.std_with(None, Some(unbiased), false, None)
    }

    /// The variance and the mean along `dim`, or of all the elements. See `var`.
    #[op(function)]
    fn var_mean(
        &self,
        dim: Option<&[i64]>,
        unbiased: Option<bool>,
        #[default(false)] keepdim: bool,
        #[keyword] correction: Option<f64>,
    ) -> Result<(Tensor, Tensor)> {
        spread_and_mean(self, dim, unbiased, keepdim, correction, false)
    }

    /// The variance and the mean of all the elements.
    #[op(function, hidden, name = "var_mean")]
    fn var_mean_of_all(&self, unbiased: bool) -> Result<(Tensor, Tensor)> {
        self.var_mean_with(None, Some(unbiased), false, None)
    }

    /// The standard deviation and the mean along `dim`, or of all the elements. See `var`.
    #[op(function)]
    fn std_mean(
        &self,
        dim: Option<&[i64]>,
        unbiased: Option<bool>,
        #[default(false)] keepdim: bool,
        #[keyword] correction: Option<f64>,
    ) -> Result<(Tensor, Tensor)> {
        spread_and_mean(self, dim, unbiased, keepdim, correction, true)
    }

    /// The standard deviation and the mean of all the elements.
    #[op(function, hidden, name = "std_mean")]
    fn std_mean_of_all(&self, unbiased: bool) -> Result<(Tensor, Tensor)> {
        self.std_mean_with(None, Some(unbiased), false, None)
    }

    /// `log(sum(exp(x)))` along `dim`, without overflow on the way.
    #[op(function, method, special, out)]
    fn logsumexp(&self, dim: &[i64], #[default(false)] keepdim: bool) -> Result<Tensor> {
        let dtype = promotion::floating(self.dtype());
        let wide = self.to_dtype(promotion::promote(dtype, DType::Float32))?;
        if self.numel() == 0 {
            return wide.sum_with(Some(dim), keepdim, None)?.log()?.to_dtype(dtype);
        }
        let real =
            if dtype.is_complex() { wide.detach().view_as_real()?.select(-1, 0)? } else { wide.detach() };
        let peak = real.amax_with(Some(dim), true)?;
        let shift = peak.isfinite()?.choose(&peak, 0)?;
        let result = wide.sub(&shift)?.exp_()?.sum_with(Some(dim), keepdim, None)?.log()?;
        result.add(&shift.reshape(result.shape())?)?.to_dtype(dtype)
    }
}

//! Quantiles and modes, written in sorts.

use davy_core::prelude::*;

use crate::reduce::Over;
use crate::require::require;
use crate::*;

fn quantile(
    input: &Tensor,
    q: Operand,
    dim: Option<i64>,
    keepdim: bool,
    interpolation: &str,
    skip_nan: bool,
) -> Result<Tensor> {
    let dtype = input.dtype();
    ensure!(
        matches!(dtype, DType::Float32 | DType::Float64),
        Runtime,
        "the input must be float32 or float64, not {dtype}"
    );
    ensure!(input.numel().require_ge(1), Runtime, "a tensor of shape {:?} has no quantiles", input.shape());
    let q = q.tensor().map_or_else(|| input.new_zeros(&[])?.fill_(q), |q| Ok(q.clone()))?;
    ensure!(
        q.dim() <= 1 && q.dtype() == dtype,
        Runtime,
        "q must be a number or a vector of {dtype}, not {q:?}"
    );
    require(&q, &q.ge(0)?.logical_and(&q.le(1)?)?, "q must be from 0 to 1")?;
    let shape = Over::one_or_all(input, dim, keepdim)?.dims.reduce(input.shape(), keepdim);
    let lines = match dim {
        Some(dim) if input.dim() > 0 => input.movedim(&[dim], &[-1])?,
        _ => input.flatten()?,
    };
    let sorted = lines.sort()?.0;
    let last = Tensor::of_size(sorted.size(-1)? - 1, input.device())?;
    let nans = sorted.isnan()?.sum_with(Some(&[-1]), true, None)?;
    // NaN is sorted last. A float32 rank could not tell the elements of a long line apart.
    let fractions = q.flatten()?.to_dtype(DType::Float64)?;
    let ranks = match skip_nan {
        true => fractions.mul(&last.sub(&nans)?.clamp_min(0)?)?,
        false => nans.gt(0)?.choose(&last, &fractions.mul(&last)?)?,
    };
    let at = |ranks: &Tensor| sorted.gather(-1, &ranks.to_dtype(DType::Int64)?.minimum(&last)?);
    let (below, above) = (ranks.detach().floor()?, ranks.detach().ceil()?);
    let values = match interpolation {
        "linear" => at(&below)?.lerp(&at(&above)?, &ranks.sub(&below)?.to_dtype(dtype)?),
        "midpoint" => at(&below)?.lerp(&at(&above)?, 0.5),
        "lower" => at(&below),
        "higher" => at(&above),
        "nearest" => at(&ranks.round()?),
        other => {
            bail!(Runtime, "interpolation must be linear, lower, higher, midpoint or nearest, not '{other}'")
        }
    }?;
    values.movedim(&[-1], &[0])?.reshape(&[q.shape(), &shape].concat())
}

/// Quantiles and modes.
#[ops]
impl QuantileOps for Tensor {
    /// The values below which the fractions `q` of the elements lie, along `dim` or among all.
    #[op(function, method, exact_out)]
    fn quantile(
        &self,
        q: Operand,
        dim: Option<i64>,
        #[default(false)] keepdim: bool,
        #[keyword]
        #[default("linear")]
        interpolation: &str,
    ) -> Result<Tensor> {
        quantile(self, q, dim, keepdim, interpolation, false)
    }

    /// As `quantile`, with NaN left out.
    #[op(function, method, exact_out)]
    fn nanquantile(
        &self,
        q: Operand,
        dim: Option<i64>,
        #[default(false)] keepdim: bool,
        #[keyword]
        #[default("linear")]
        interpolation: &str,
    ) -> Result<Tensor> {
        quantile(self, q, dim, keepdim, interpolation, true)
    }

    /// The least of the most frequent elements along `dim`, and where it last occurs.
    #[op(function, method, exact_out, returns(values, indices))]
    fn mode(&self, #[default(-1)] dim: i64, #[default(false)] keepdim: bool) -> Result<(Tensor, Tensor)> {
        let over = Over::one_or_all(self, Some(dim), keepdim)?;
        over.require_elements(self)?;
        let lines = self.atleast_1d()?.movedim(&[dim], &[-1])?;
        let (sorted, order) = lines.detach().sort()?;
        let places = Tensor::positions(sorted.size(-1)?, self.device())?;
        let begins_run = sorted.ne(&sorted.index_select(-1, &places.sub(1)?.clamp_min(0)?)?)?;
        let run_so_far = places.sub(&begins_run.choose(&places, 0)?.cummax(-1)?.0)?;
        let indices = order.gather(-1, &run_so_far.argmax_with(Some(-1), true)?)?;
        let shape = over.dims.reduce(self.shape(), keepdim);
        Ok((lines.gather(-1, &indices)?.reshape(&shape)?, indices.reshape(&shape)?))
    }
}

//! The frequencies of a spectrum, and their order.

use davy_core::prelude::*;

use super::primitive::one_side;
use crate::*;

/// Swaps the two halves of each dimension, of which the first is the longer unless `inverse`.
fn shifted(input: &Tensor, dims: Option<&[i64]>, inverse: bool) -> Result<Tensor> {
    let dims = dims.map_or_else(|| (0..input.dim() as i64).collect(), <[i64]>::to_vec);
    ensure!(!dims.is_empty(), Runtime, "there must be a dimension to shift in shape {:?}", input.shape());
    dims.into_iter().try_fold(input.clone(), |x, dim| {
        let size = x.size(dim)?;
        let first = if inverse { size.floor_div(2) } else { size - size.floor_div(2) };
        Tensor::cat_with(&[x.narrow(dim, &first, size - &first)?, x.narrow(dim, 0, &first)?], dim)
    })
}

/// Turns whole `cycles` in `n` samples, which lie `spacing` apart, into frequencies.
fn frequencies(
    cycles: impl FnOnce() -> Result<Tensor>,
    n: &Dim,
    spacing: f64,
    dtype: DType,
) -> Result<Tensor> {
    ensure!(n.require_ge(0), Runtime, "n must not be negative, but is {n}");
    ensure!(dtype.is_float_or_complex(), Runtime, "frequencies are floats or complex numbers, not {dtype}");
    cycles()?.to_dtype(DType::Float64)?.div_size(n)?.div(spacing)?.to_dtype(dtype)
}

/// The frequencies of a spectrum, and their order.
#[ops]
impl FrequencyOps for Tensor {
    /// The frequency of each result of `fft`, for `n` samples that lie `d` apart.
    #[op(fft, out)]
    fn fftfreq(n: Dim, #[default(1.0)] d: f64, options: Options) -> Result<Tensor> {
        let device = options.device();
        let cycles =
            || Tensor::positions(&n, device)?.sub(&Tensor::of_size(n.floor_div(2), device)?)?.ifftshift();
        frequencies(cycles, &n, d, options.dtype())
    }

    /// The frequency of each result of `rfft`, for `n` samples that lie `d` apart.
    #[op(fft, out)]
    fn rfftfreq(n: Dim, #[default(1.0)] d: f64, options: Options) -> Result<Tensor> {
        frequencies(|| Tensor::positions(one_side(&n), options.device()), &n, d, options.dtype())
    }

    /// Puts a spectrum in ascending order of frequency along `dim`, by default all.
    #[op(fft)]
    fn fftshift(&self, dim: Option<&[i64]>) -> Result<Tensor> {
        shifted(self, dim, false)
    }

    /// Undoes `fftshift`.
    #[op(fft)]
    fn ifftshift(&self, dim: Option<&[i64]>) -> Result<Tensor> {
        shifted(self, dim, true)
    }
}

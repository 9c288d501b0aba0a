//! Windows for spectral analysis. They are computed in `f64`, and rounded once.

use std::f64::consts::PI;

use davy_core::prelude::*;

use crate::*;

/// `shape` takes the positions, and the last position of the symmetric window that this one begins.
fn window(
    len: Dim,
    periodic: bool,
    options: Options,
    shape: impl FnOnce(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let (dtype, device) = (options.dtype(), options.device());
    ensure!(len.require_ge(0), Runtime, "the length cannot be negative, but is {len}");
    ensure!(dtype.is_float_or_complex(), Runtime, "a window must hold floats, not {dtype}");
    let positions = Tensor::positions(&len, device)?.to_dtype(DType::Float64)?;
    let count = Tensor::of_size(len, device)?.to_dtype(DType::Float64)?;
    let values = shape(&positions, &count.sub(i64::from(!periodic))?)?;
    count.eq(1)?.choose(1, &values)?.to_dtype(dtype)
}

/// From -1 at the first position to 1 at the last.
fn centred(positions: &Tensor, last: &Tensor) -> Result<Tensor> {
    positions.mul(2)?.div(last)?.sub(1)
}

/// Windows for spectral analysis. A periodic one is a symmetric one of one more sample, without its last.
#[ops]
impl WindowOps for Tensor {
    /// A sum of cosines about the middle, each of one more cycle than the last, with these `weights`.
    #[op(private)]
    fn cosine_sum_window(
        window_length: Dim,
        periodic: bool,
        weights: &[f64],
        options: Options,
    ) -> Result<Tensor> {
        window(window_length, periodic, options, |positions, last| {
            let angles = centred(positions, last)?.mul(PI)?;
            let mut terms = (0i64..).zip(weights);
            terms.try_fold(angles.zeros_like()?, |sum, (k, &weight)| {
                sum.add_with(&angles.mul(k)?.cos()?, weight)
            })
        })
    }

    /// Half a cycle of a sine.
    #[op(private)]
    fn sine_window(window_length: Dim, periodic: bool, options: Options) -> Result<Tensor> {
        window(window_length, periodic, options, |positions, last| {
            positions.add(0.5)?.div(&last.add(1)?)?.mul(PI)?.sin()
        })
    }

    /// `exp(-(distance / width) ** power)`, with the distance from `center` or else the middle.
    #[op(private)]
    fn decay_window(
        window_length: Dim,
        periodic: bool,
        width: f64,
        power: f64,
        center: Option<f64>,
        options: Options,
    ) -> Result<Tensor> {
        window(window_length, periodic, options, |positions, last| {
            let offsets =
                center.map_or_else(|| positions.sub_with(last, 0.5), |center| positions.sub(center))?;
            offsets.abs()?.div(width)?.pow(power)?.neg()?.exp()
        })
    }

    /// One raised cycle of a cosine.
    #[op(function)]
    fn hann_window(window_length: Dim, #[default(true)] periodic: bool, options: Options) -> Result<Tensor> {
        Tensor::cosine_sum_window_with(window_length, periodic, &[0.5, 0.5], options)
    }

    /// `alpha` less `beta` times one cycle of a cosine.
    #[op(function)]
    fn hamming_window(
        window_length: Dim,
        #[default(true)] periodic: bool,
        #[default(0.54)] alpha: f64,
        #[default(0.46)] beta: f64,
        options: Options,
    ) -> Result<Tensor> {
        Tensor::cosine_sum_window_with(window_length, periodic, &[alpha, beta], options)
    }

    /// Blackman's sum of three cosines.
    #[op(function)]
    fn blackman_window(
        window_length: Dim,
        #[default(true)] periodic: bool,
        options: Options,
    ) -> Result<Tensor> {
        Tensor::cosine_sum_window_with(window_length, periodic, &[0.42, 0.5, 0.08], options)
    }

    /// A triangle.
    #[op(function)]
    fn bartlett_window(
        window_length: Dim,
        #[default(true)] periodic: bool,
        options: Options,
    ) -> Result<Tensor> {
        window(window_length, periodic, options, |positions, last| centred(positions, last)?.abs()?.rsub(1))
    }

    /// Kaiser's window, which narrows as `beta` grows.
    #[op(function)]
    fn kaiser_window(
        window_length: Dim,
        #[default(true)] periodic: bool,
        #[default(12.0)] beta: f64,
        options: Options,
    ) -> Result<Tensor> {
        window(window_length, periodic, options, |positions, last| {
            let heights = centred(positions, last)?.square()?.rsub(1)?.sqrt()?.mul(beta)?;
            heights.i0()?.div(davy_kernels::special::bessel_i(0.0, beta))
        })
    }
}

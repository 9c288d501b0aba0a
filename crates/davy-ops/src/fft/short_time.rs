//! The short-time Fourier transform and its inverse.

use davy_core::prelude::*;

use super::transforms::resized;
use crate::*;

/// The squared windows must add up to this much at each point for the inverse to exist.
const LEAST_OVERLAP: f64 = 1e-11;

/// How a signal is cut into frames.
struct Frames {
    len: i64,
    hop: i64,
    /// As long as a frame.
    window: Tensor,
    /// The zeros before and after the given window.
    margins: [Dim; 2],
}

impl Frames {
    fn new(
        input: &Tensor,
        len: i64,
        hop: Option<i64>,
        width: Option<i64>,
        window: Option<&Tensor>,
    ) -> Result<Frames> {
        let (hop, width) = (hop.unwrap_or(len / 4), width.unwrap_or(len));
        ensure!(len > 0 && hop > 0, Runtime, "n_fft and hop_length must be positive, not {len} and {hop}");
        ensure!(
            (1..=len).contains(&width),
            Runtime,
            "win_length must be from 1 to n_fft, {len}, not {width}"
        );
        let flat = || Tensor::ones_with(shape![width], Options::new(input.dtype().real(), input.device()));
        let window = window.cloned().map_or_else(flat, Ok)?;
        let given = window.shape();
        ensure!(
            Dim::require_all_eq(given, shape![width]),
            Runtime,
            "the window must have shape [{width}], not {given:?}"
        );
        let margins = [(len - width) / 2, len - width - (len - width) / 2].map(Dim::from);
        Ok(Frames { len, hop, window: window.constant_pad_nd(&margins)?, margins })
    }

    /// Adds up the frames of each signal, which are its rows, each at its own position.
    fn overlap(&self, frames: &Tensor) -> Result<Tensor> {
        let total = (frames.size(-2)? - 1) * self.hop + self.len;
        let positions =
            Tensor::positions(&total, frames.device())?.unfold(0, self.len, self.hop)?.flatten()?;
        let mut shape = Shape::from(&frames.shape()[..frames.dim() - 2]);
        shape.push(total);
        frames.new_zeros(&shape)?.index_add(-1, &positions, &frames.flatten_with(-2, -1)?)
    }
}

fn norm(normalized: bool) -> Option<&'static str> {
    normalized.then_some("ortho")
}

/// The short-time Fourier transform and its inverse.
#[ops]
impl ShortTimeOps for Tensor {
    /// The spectra of windowed frames of `n_fft` points that start `hop_length` apart, as frequencies by
    /// frames. With `center`, the signal is first padded by half a frame at each end.
    #[op(function, method)]
    fn stft(
        &self,
        n_fft: i64,
        hop_length: Option<i64>,
        win_length: Option<i64>,
        window: Option<&Tensor>,
        #[default(true)] center: bool,
        #[default("reflect")] pad_mode: &str,
        #[default(false)] normalized: bool,
        onesided: Option<bool>,
        return_complex: Option<bool>,
        align_to_window: Option<bool>,
    ) -> Result<Tensor> {
        let (dtype, shape) = (self.dtype(), self.shape());
        let is_complex = dtype.is_complex() || window.is_some_and(|window| window.dtype().is_complex());
        ensure!(
            is_complex || return_complex.is_some(),
            Runtime,
            "a real input needs return_complex, best True"
        );
        ensure!(
            dtype.is_float_or_complex(),
            NotImplemented,
            "the signal must hold floats or complex numbers, not {dtype}"
        );
        ensure!(
            matches!(shape.len(), 1 | 2),
            Runtime,
            "the signal must have 1 or 2 dimensions, not shape {shape:?}"
        );
        ensure!(
            !(is_complex && onesided == Some(true)),
            Runtime,
            "a complex signal or window has no one-sided spectrum"
        );
        ensure!(!center || align_to_window.is_none(), Runtime, "align_to_window needs center=False");
        let frames = Frames::new(self, n_fft, hop_length, win_length, window)?;
        let mut signal = self.clone();
        if center {
            signal =
                self.unsqueeze(-2)?.pad_with(shape![n_fft / 2, n_fft / 2], pad_mode, None)?.select(-2, 0)?;
        }
        let len = signal.size(-1)?;
        ensure!(
            len.require_ge(n_fft),
            Runtime,
            "n_fft must not exceed the signal's {len} points, but is {n_fft}"
        );
        if align_to_window == Some(true) {
            signal = signal.constant_pad_nd(&frames.margins)?;
        }
        let windowed = signal.unfold(-1, n_fft, frames.hop)?.mul(&frames.window)?;
        let transform = if onesided.unwrap_or(!is_complex) { Tensor::rfft_with } else { Tensor::fft_with };
        let spectra = transform(&windowed, None, -1, norm(normalized))?.transpose(-2, -1)?;
        if return_complex == Some(false) { spectra.view_as_real() } else { Ok(spectra) }
    }

    /// The signal whose `stft`, with the same arguments, is nearest to the input; cut or padded to `length`.
    #[op(function, method)]
    fn istft(
        &self,
        n_fft: i64,
        hop_length: Option<i64>,
        win_length: Option<i64>,
        window: Option<&Tensor>,
        #[default(true)] center: bool,
        #[default(false)] normalized: bool,
        onesided: Option<bool>,
        length: Option<Dim>,
        #[default(false)] return_complex: bool,
    ) -> Result<Tensor> {
        let (dtype, shape) = (self.dtype(), self.shape());
        ensure!(dtype.is_complex(), Type, "the spectra must be complex, not {dtype}");
        let (&[ref bins, ref count] | &[_, ref bins, ref count]) = shape else {
            bail!(Runtime, "the spectra must have 2 or 3 dimensions, not shape {shape:?}")
        };
        ensure!(count.require_ge(1), Runtime, "there must be at least one frame, not shape {shape:?}");
        let frames = Frames::new(self, n_fft, hop_length, win_length, window)?;
        let (hop, width) = (frames.hop, win_length.unwrap_or(n_fft));
        ensure!(hop <= width, Runtime, "hop_length must not exceed win_length, {width}, but is {hop}");
        let onesided = onesided.unwrap_or(*bins != n_fft);
        let wanted = if onesided { n_fft / 2 + 1 } else { n_fft };
        ensure!(
            bins.require_eq(wanted),
            Runtime,
            "n_fft={n_fft} and onesided={onesided} mean {wanted} frequencies, not {bins}"
        );
        ensure!(!(return_complex && onesided), Runtime, "a one-sided spectrum gives no complex signal");
        ensure!(
            return_complex || !frames.window.dtype().is_complex(),
            Runtime,
            "a complex window needs return_complex=True"
        );

        let transform = if return_complex { Tensor::ifft_with } else { Tensor::irfft_with };
        let pieces = transform(&self.transpose(-2, -1)?, Some(n_fft.into()), -1, norm(normalized))?;
        let sums = frames.overlap(&pieces.mul(&frames.window)?)?;
        let weights = frames.overlap(&frames.window.square()?.expand(shape![count, n_fft])?)?;
        let start = if center { n_fft / 2 } else { 0 };
        let available = weights.size(0)? - start;
        let length = length.unwrap_or_else(|| &available - start);
        ensure!(length.require_ge(1), Runtime, "the signal must have at least one point, not {length}");
        let kept = Dim::min(&available, &length);
        let weights = weights.narrow(0, start, &kept)?;
        require_none(Fault::WindowGap, &weights.detach().abs()?.lt(LEAST_OVERLAP)?.sum()?)?;
        resized(&sums.narrow(-1, start, &kept)?.div(&weights)?, sums.dim() - 1, &length)
    }
}

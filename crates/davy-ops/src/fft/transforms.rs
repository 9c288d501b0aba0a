//! The transforms of `fft`, as passes along one dimension after another.

use davy_core::prelude::*;

use super::primitive::{Divisor, Kind, one_side, transform};
use crate::*;

/// Which side of a transform is real, if any.
#[derive(Clone, Copy, PartialEq)]
enum Real {
    Neither,
    Input,
    Output,
}

#[derive(Clone, Copy)]
struct Family {
    real: Real,
    inverse: bool,
}

const FFT: Family = Family { real: Real::Neither, inverse: false };
const IFFT: Family = Family { real: Real::Neither, inverse: true };
const RFFT: Family = Family { real: Real::Input, inverse: false };
const IRFFT: Family = Family { real: Real::Output, inverse: true };
const HFFT: Family = Family { real: Real::Output, inverse: false };
const IHFFT: Family = Family { real: Real::Input, inverse: true };

/// Cuts `input` or pads it with zeros.
pub fn resized(input: &Tensor, dim: usize, len: &Dim) -> Result<Tensor> {
    let size = &input.shape()[dim];
    if len == size {
        return Ok(input.clone());
    }
    if len.surely_le(size) {
        return input.narrow(dim as i64, 0, len);
    }
    let mut amounts = vec![Dim::from(0); 2 * (input.dim() - dim) - 1];
    amounts.push(len - size);
    input.constant_pad_nd(&amounts)
}

fn axis(input: &Tensor, dim: i64) -> Result<usize> {
    ensure!(input.dim() > 0, Index, "a tensor with no dimensions has no dimension {dim}");
    wrap_dim(dim, input.dim())
}

impl Family {
    fn along_one(self, input: &Tensor, n: Option<Dim>, dim: i64, norm: Option<&str>) -> Result<Tensor> {
        self.run(input, &[(axis(input, dim)?, n)], norm)
    }

    /// A size of -1 stands for the input's.
    fn along(
        self,
        input: &Tensor,
        sizes: Option<&[Dim]>,
        dims: Option<&[i64]>,
        norm: Option<&str>,
    ) -> Result<Tensor> {
        let rank = input.dim();
        let dims: Vec<usize> = match (dims, sizes.map_or(rank, <[Dim]>::len)) {
            (Some(dims), _) => dims.iter().map(|&dim| axis(input, dim)).collect::<Result<_>>()?,
            (None, count) if count <= rank => (rank - count..rank).collect(),
            (None, count) => bail!(Runtime, "s has {count} sizes, but the input only {rank} dimensions"),
        };
        let repeats = (1..dims.len()).any(|index| dims[..index].contains(&dims[index]));
        ensure!(!repeats, Runtime, "the dimensions must differ, but are {dims:?}");
        let count = sizes.map_or(dims.len(), <[Dim]>::len);
        ensure!(count == dims.len(), Runtime, "s has {count} sizes for the dimensions {dims:?}");
        let size = |index: usize| sizes.map(|sizes| sizes[index].clone()).filter(|size| *size != -1);
        self.run(
            input,
            &Vec::from_iter(dims.iter().enumerate().map(|(index, &dim)| (dim, size(index)))),
            norm,
        )
    }

    fn divisor(self, norm: Option<&str>) -> Result<Divisor> {
        match (norm.unwrap_or("backward"), self.inverse) {
            ("ortho", _) => Ok(Divisor::RootOfLength),
            ("backward", true) | ("forward", false) => Ok(Divisor::Length),
            ("backward" | "forward", _) => Ok(Divisor::One),
            (other, _) => bail!(Runtime, "norm must be 'backward', 'forward' or 'ortho', not '{other}'"),
        }
    }

    /// `lines` are the dimensions, with their lengths if those are given. A real side is halved in the last.
    fn run(self, input: &Tensor, lines: &[(usize, Option<Dim>)], norm: Option<&str>) -> Result<Tensor> {
        let (dtype, divisor) = (promotion::floating(input.dtype()), self.divisor(norm)?);
        let (complex, is_wide) =
            (promotion::complex_of(dtype), matches!(dtype.real(), DType::Float32 | DType::Float64));
        ensure!(is_wide, NotImplemented, "a transform needs single or double precision, not {dtype}");
        ensure!(self.real != Real::Input || !dtype.is_complex(), Type, "the input must be real, not {dtype}");
        let Some((&(last, _), others)) = lines.split_last() else {
            ensure!(self.real == Real::Neither, Runtime, "a real transform needs at least one dimension");
            return input.to_dtype_with(complex, false, true, None);
        };
        let (mut x, mut len) = (input.to_dtype(dtype)?, Dim::from(0));
        for (dim, given) in lines {
            let (size, is_halved) = (&input.shape()[*dim], self.real == Real::Output && *dim == last);
            len = given.clone().unwrap_or_else(|| if is_halved { (size - 1) * 2 } else { size.clone() });
            ensure!(
                len.require_ge(1),
                Runtime,
                "a transform needs at least one point, not {len} in dimension {dim}"
            );
            x = resized(&x, *dim, &if is_halved { one_side(&len) } else { len.clone() })?;
        }
        let along_others = |x: Tensor, inverse: bool| {
            others.iter().try_fold(x, |x, &(dim, _)| transform(&x, Kind::Complex { inverse }, dim, divisor))
        };
        // The real passes have one direction each; the other is theirs with the spectrum conjugated.
        match self.real {
            Real::Output => {
                let spectrum = if self.inverse { x } else { x.conj()? }.to_dtype(complex)?;
                transform(&along_others(spectrum, true)?, Kind::ToReal { len }, last, divisor)
            }
            Real::Neither if dtype.is_complex() => along_others(
                transform(&x, Kind::Complex { inverse: self.inverse }, last, divisor)?,
                self.inverse,
            ),
            real => {
                let kind = Kind::FromReal { whole: real == Real::Neither };
                let spectrum = along_others(transform(&x, kind, last, divisor)?, false)?;
                if self.inverse { spectrum.conj() } else { Ok(spectrum) }
            }
        }
    }
}

/// Discrete Fourier transforms. `n` or `s` are the lengths of the signal, to which the input is cut or
/// padded with zeros. `norm` says which direction divides by the length: "backward", which is the default,
/// or "forward"; with "ortho" each divides by its root.
#[ops]
impl FourierOps for Tensor {
    /// The discrete Fourier transform along `dim`.
    #[op(fft, out)]
    fn fft(&self, n: Option<Dim>, #[default(-1)] dim: i64, norm: Option<&str>) -> Result<Tensor> {
        FFT.along_one(self, n, dim, norm)
    }

    /// The discrete Fourier transform over two dimensions.
    #[op(fft, out)]
    fn fft2(
        &self,
        s: Option<&[Dim]>,
        #[default(&[-2, -1])] dim: &[i64],
        norm: Option<&str>,
    ) -> Result<Tensor> {
        FFT.along(self, s, Some(dim), norm)
    }

    /// The discrete Fourier transform over `dim`, by default all.
    #[op(fft, out)]
    fn fftn(&self, s: Option<&[Dim]>, dim: Option<&[i64]>, norm: Option<&str>) -> Result<Tensor> {
        FFT.along(self, s, dim, norm)
    }

    /// The inverse of `fft` along `dim`.
    #[op(fft, out)]
    fn ifft(&self, n: Option<Dim>, #[default(-1)] dim: i64, norm: Option<&str>) -> Result<Tensor> {
        IFFT.along_one(self, n, dim, norm)
    }

    /// The inverse of `fft2` over two dimensions.
    #[op(fft, out)]
    fn ifft2(
        &self,
        s: Option<&[Dim]>,
        #[default(&[-2, -1])] dim: &[i64],
        norm: Option<&str>,
    ) -> Result<Tensor> {
        IFFT.along(self, s, Some(dim), norm)
    }

    /// The inverse of `fftn` over `dim`, by default all.
    #[op(fft, out)]
    fn ifftn(&self, s: Option<&[Dim]>, dim: Option<&[i64]>, norm: Option<&str>) -> Result<Tensor> {
        IFFT.along(self, s, dim, norm)
    }

    /// The transform of a real signal, without the negative frequencies, along `dim`.
    #[op(fft, out)]
    fn rfft(&self, n: Option<Dim>, #[default(-1)] dim: i64, norm: Option<&str>) -> Result<Tensor> {
        RFFT.along_one(self, n, dim, norm)
    }

    /// The transform of a real signal, without the negative frequencies, over two dimensions.
    #[op(fft, out)]
    fn rfft2(
        &self,
        s: Option<&[Dim]>,
        #[default(&[-2, -1])] dim: &[i64],
        norm: Option<&str>,
    ) -> Result<Tensor> {
        RFFT.along(self, s, Some(dim), norm)
    }

    /// The transform of a real signal, without the negative frequencies, over `dim`, by default all.
    #[op(fft, out)]
    fn rfftn(&self, s: Option<&[Dim]>, dim: Option<&[i64]>, norm: Option<&str>) -> Result<Tensor> {
        RFFT.along(self, s, dim, norm)
    }

    /// The real signal of which this is the `rfft`, along `dim`.
    #[op(fft, out)]
    fn irfft(&self, n: Option<Dim>, #[default(-1)] dim: i64, norm: Option<&str>) -> Result<Tensor> {
        IRFFT.along_one(self, n, dim, norm)
    }

    /// The real signal of which this is the `rfft2`, over two dimensions.
    #[op(fft, out)]
    fn irfft2(
        &self,
        s: Option<&[Dim]>,
        #[default(&[-2, -1])] dim: &[i64],
        norm: Option<&str>,
    ) -> Result<Tensor> {
        IRFFT.along(self, s, Some(dim), norm)
    }

    /// The real signal of which this is the `rfftn`, over `dim`, by default all.
    #[op(fft, out)]
    fn irfftn(&self, s: Option<&[Dim]>, dim: Option<&[i64]>, norm: Option<&str>) -> Result<Tensor> {
        IRFFT.along(self, s, dim, norm)
    }

    /// The real transform of a Hermitian signal, given by its first half, along `dim`.
    #[op(fft, out)]
    fn hfft(&self, n: Option<Dim>, #[default(-1)] dim: i64, norm: Option<&str>) -> Result<Tensor> {
        HFFT.along_one(self, n, dim, norm)
    }

    /// The real transform of a Hermitian signal, given by its first half, over two dimensions.
    #[op(fft, out)]
    fn hfft2(
        &self,
        s: Option<&[Dim]>,
        #[default(&[-2, -1])] dim: &[i64],
        norm: Option<&str>,
    ) -> Result<Tensor> {
        HFFT.along(self, s, Some(dim), norm)
    }

    /// The real transform of a Hermitian signal, given by its first half, over `dim`, by default all.
    #[op(fft, out)]
    fn hfftn(&self, s: Option<&[Dim]>, dim: Option<&[i64]>, norm: Option<&str>) -> Result<Tensor> {
        HFFT.along(self, s, dim, norm)
    }

    /// The first half of the Hermitian signal of which this is the `hfft`, along `dim`.
    #[op(fft, exact_out)]
    fn ihfft(&self, n: Option<Dim>, #[default(-1)] dim: i64, norm: Option<&str>) -> Result<Tensor> {
        IHFFT.along_one(self, n, dim, norm)
    }

    /// The first half of the Hermitian signal of which this is the `hfft2`, over two dimensions.
    #[op(fft, out)]
    fn ihfft2(
        &self,
        s: Option<&[Dim]>,
        #[default(&[-2, -1])] dim: &[i64],
        norm: Option<&str>,
    ) -> Result<Tensor> {
        IHFFT.along(self, s, Some(dim), norm)
    }

    /// The first half of the Hermitian signal of which this is the `hfftn`, over `dim`, by default all.
    #[op(fft, out)]
    fn ihfftn(&self, s: Option<&[Dim]>, dim: Option<&[i64]>, norm: Option<&str>) -> Result<Tensor> {
        IHFFT.along(self, s, dim, norm)
    }
}

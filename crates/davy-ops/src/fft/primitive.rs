//! The transform along one dimension.

use bytemuck::{cast_slice, cast_slice_mut};
use davy_core::prelude::*;
use davy_kernels::dtype::Complex32;
use davy_kernels::interrupt::{self, Stop};
use davy_kernels::memory::Scratch;
use davy_linalg::fourier::{Sample, Transform};

use crate::*;

/// A task writes at least about this many numbers.
const GRAIN: usize = 1 << 15;
/// `rustfft` panics on some prime factors above this.
const MOST_POINTS: i64 = 1 << 31;
/// From this many points in a line, or numbers in a task, a transform could keep Ctrl-C waiting.
const LONG_LINE: usize = 1 << 22;
const LONG_TASK: usize = 1 << 26;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Complex {
        inverse: bool,
    },
    /// Gives the frequencies that are not negative, or all.
    FromReal {
        whole: bool,
    },
    /// The inverse of the frequencies that are not negative.
    ToReal {
        len: Dim,
    },
}

/// What the sums are divided by.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Divisor {
    One,
    RootOfLength,
    Length,
}

#[derive(Serialize, Deserialize)]
struct Fourier {
    kind: Kind,
    /// The last one, unless both sides are complex.
    dim: usize,
    divisor: Divisor,
}

pub fn transform(input: &Tensor, kind: Kind, dim: usize, divisor: Divisor) -> Result<Tensor> {
    let last = input.dim() - 1;
    if dim == last || matches!(kind, Kind::Complex { .. }) {
        return apply(Fourier { kind, dim, divisor }, &[input]);
    }
    transform(&input.transpose(dim as i64, -1)?, kind, last, divisor)?.transpose(dim as i64, -1)
}

/// How many frequencies of a real line are not negative.
pub fn one_side(len: &Dim) -> Dim {
    len.floor_div(2) + 1
}

/// How often each of those stands in the whole spectrum: twice, but for zero and the one at half of `len`.
fn multiplicities(len: &Dim, like: &Tensor) -> Result<Tensor> {
    let (paired, options) = ((len - 1).floor_div(2), Options::new(like.dtype().real(), like.device()));
    Tensor::full_with(shape![&paired], 2, options)?
        .constant_pad_nd_with(shape![1, len.floor_div(2) - &paired], 1)
}

impl Fourier {
    fn lines<T: Element + Sample>(&self, sizes: &[usize], input: &[T], output: &mut [T]) -> Result<()> {
        let (points, stride) = (sizes[self.dim], sizes[self.dim + 1..].iter().product());
        let (kind, len) = match self.kind {
            Kind::Complex { inverse } => (Transform::Complex { inverse, stride }, points),
            Kind::FromReal { whole } => (Transform::FromReal { whole }, points),
            Kind::ToReal { ref len } => (Transform::ToReal, len.known()? as usize),
        };
        let scale = match self.divisor {
            Divisor::One => 1.0,
            Divisor::RootOfLength => (len as f64).sqrt().recip(),
            Divisor::Length => (len as f64).recip(),
        };
        let count: usize = sizes[..self.dim].iter().product();
        let (read, written) = (input.len() / count, output.len() / count);
        pool::try_for_each_chunk(output, GRAIN.next_multiple_of(written), |start, output| {
            let input = &input[start / written * read..][..output.len() / written * read];
            let transform = move |input: &[T], output: &mut [T]| {
                T::transform(kind, len, scale, input, output).map_err(refusal)
            };
            if (len < LONG_LINE && input.len() < LONG_TASK) || interrupt::current() == Stop::Never {
                return transform(input, output);
            }
            // A transform cannot be stopped, so Ctrl-C leaves it behind with its copies.
            let (mut given, mut made) = (Scratch::new(input.len())?, Scratch::new(output.len())?);
            given.copy_from_slice(input);
            output.copy_from_slice(&interrupt::leaving_behind(move || {
                transform(&given, &mut made).map(|()| made)
            })??);
            Ok(())
        })
    }

    /// `C` is the complex number of `T`.
    fn run<T: Element + Sample, C: Element>(&self, input: View, output: &mut [T]) -> Result<()> {
        match self.kind {
            Kind::FromReal { .. } => self.lines(input.sizes(), &input.dense::<T>()?, output),
            _ => self.lines(input.sizes(), cast_slice(&input.dense::<C>()?), output),
        }
    }
}

#[typetag::serde(name = "fourier")]
impl Primitive for Fourier {
    fn name(&self) -> &'static str {
        "fft"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input] = operands(inputs)?;
        let (dtype, mut shape) = (input.dtype(), Shape::from(input.shape()));
        let takes_complex = !matches!(self.kind, Kind::FromReal { .. });
        let fits =
            matches!(dtype.real(), DType::Float32 | DType::Float64) && dtype.is_complex() == takes_complex;
        ensure!(fits, NotImplemented, "this transform does not take {dtype}");
        let is_last = shape.len().checked_sub(1) == Some(self.dim);
        let allowed = is_last || (self.dim < shape.len() && matches!(self.kind, Kind::Complex { .. }));
        ensure!(allowed, Index, "this transform cannot run along dimension {} of shape {shape:?}", self.dim);
        let size = &mut shape[self.dim];
        let len = if let Kind::ToReal { len } = &self.kind { len } else { &*size };
        ensure!(len.require_ge(1), Runtime, "a transform needs at least one point, not {len}");
        let fits = len.get().is_none_or(|len| len <= MOST_POINTS);
        ensure!(fits, NotImplemented, "a transform has at most {MOST_POINTS} points, not {len}");
        match &self.kind {
            Kind::FromReal { whole: false } => *size = one_side(size),
            Kind::ToReal { len } => {
                ensure!(
                    size.require_eq(one_side(len)),
                    Runtime,
                    "{size} frequencies do not make {len} points"
                );
                *size = len.clone();
                return Spec::new(dtype.real(), shape).only();
            }
            _ => {}
        }
        Spec::new(promotion::complex_of(dtype), shape).only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        match (inputs[0].dtype().real(), outputs[0].data::<u8>()) {
            (DType::Float32, output) => self.run::<f32, Complex32>(inputs[0], cast_slice_mut(output)),
            (_, output) => self.run::<f64, Complex64>(inputs[0], cast_slice_mut(output)),
        }
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (last, dtype) = (call.inputs[0].rank() - 1, call.dtype());
        let (lines, len) = (
            call.inputs[0].move_dim(self.dim, last),
            call.shape()[self.dim].max(call.inputs[0].size(self.dim)).known()?,
        );
        let (name, lines) = match self.kind {
            Kind::Complex { inverse: true } => ("IFFT", lines),
            Kind::Complex { .. } | Kind::FromReal { whole: true } => ("FFT", lines.to(dtype)),
            Kind::FromReal { .. } => ("RFFT", lines),
            Kind::ToReal { .. } => {
                // The frequencies that stand once are real, and not every backend ignores what else they hold.
                let alone = lines.positions(last).eq(0) | (lines.positions(last) * 2).eq(len);
                ("IRFFT", lines.unless(alone, lines.real()))
            }
        };
        let power = match self.divisor {
            Divisor::One => 0.0,
            Divisor::RootOfLength => 0.5,
            Divisor::Length => 1.0,
        };
        let (sums, scale) =
            (lines.fourier(name, len, dtype), (len as f64).powf(f64::from(name.starts_with('I')) - power));
        if scale == 1.0 { sums } else { sums * scale }.move_dim(last, self.dim).only()
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let (grad, back) = (call.grad(), |grad: &Tensor, kind| transform(grad, kind, self.dim, self.divisor));
        call.each(|_| match &self.kind {
            Kind::Complex { inverse } => back(grad, Kind::Complex { inverse: !inverse }),
            Kind::FromReal { whole: true } => back(grad, Kind::Complex { inverse: true })?.real(),
            Kind::FromReal { whole: false } => {
                let len = call.shape(0)[self.dim].clone();
                back(&grad.mul(&multiplicities(&len, grad)?.reciprocal()?)?, Kind::ToReal { len })
            }
            Kind::ToReal { len } => {
                back(grad, Kind::FromReal { whole: false })?.mul(&multiplicities(len, grad)?)
            }
        })
    }
}

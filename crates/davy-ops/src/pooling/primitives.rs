//! The primitives of pooling. Each takes any number of dimensions before the pooled ones.

use bytemuck::{cast_slice, cast_slice_mut};
use davy_core::prelude::*;
use davy_kernels::conv::Axis;
use davy_kernels::layout::Layout;
use davy_kernels::pooling::{self, Divisor, Windows};
use davy_kernels::simd::Level;

use crate::conv::PerAxis;
use crate::forms::windows;

/// The windows along each pooled axis, apart from the sizes of the input and the output.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pooling {
    /// `None` for adaptive windows.
    pub axes: PerAxis<Option<Axis>>,
    /// That of the result.
    pub shape: Shape,
}

/// Refuses a result that differs from the input before its last `rank` dimensions.
fn check_leading(input: &Tensor, result: &[Dim], rank: usize) -> Result<()> {
    let leading =
        input.dim().checked_sub(rank).filter(|_| (1..=3).contains(&rank) && result.len() == input.dim());
    let fits =
        leading.is_some_and(|leading| Dim::require_all_eq(&input.shape()[..leading], &result[..leading]));
    ensure!(fits, Runtime, "pooling {rank} dimensions of {input:?} cannot give the shape {result:?}");
    Ok(())
}

impl Pooling {
    /// Checks the one input, over which the windows slide unless the pooling is `transposed`.
    fn checked<'a>(&self, inputs: &[&'a Tensor], transposed: bool) -> Result<&'a Tensor> {
        let [input] = operands(inputs)?;
        check_leading(input, &self.shape, self.axes.len())?;
        let (from, to) =
            if transposed { (&self.shape[..], input.shape()) } else { (input.shape(), &self.shape[..]) };
        let fits = |(axis, (size, windows)): (&Option<Axis>, (&Dim, &Dim))| {
            may_be_at_most(1, size)
                && axis.is_none_or(|Axis { kernel, stride, padding, dilation, .. }| {
                    let reach = (windows - 1) * stride + (Dim::from(kernel) - 1) * dilation;
                    kernel.min(stride).min(dilation) > 0 && padding <= kernel / 2 && reach != Dim::Overflow
                })
        };
        let mut axes = self.axes.iter().rev().zip(from.iter().rev().zip(to.iter().rev()));
        let typed = input.dtype().is_float() || (input.dtype().is_integer() && !transposed);
        ensure_suited(inputs, typed && axes.all(fits))?;
        Ok(input)
    }

    fn windows(&self, input: &[usize], output: &[usize]) -> [Windows; 3] {
        let mut all = [Windows::Sliding(Axis::UNIT); 3];
        let axes = self.axes.iter().rev().zip(input.iter().rev().zip(output.iter().rev()));
        for (windows, (axis, (&input, &output))) in all.iter_mut().rev().zip(axes) {
            *windows = axis.map_or(Windows::Adaptive { input, output }, |axis| {
                Windows::Sliding(Axis { input, output, ..axis })
            });
        }
        all
    }
}

type Kernel<'a> = dyn FnMut(DType, &[u8], &mut [u8]) -> Result<()> + 'a;

/// Runs `kernel` on the bytes of `input` and `output`, both contiguous and of the type that they compute in.
pub(crate) fn on_lanes(input: View, output: &mut ViewMut, kernel: &mut Kernel) -> Result<()> {
    if output.numel() == 0 {
        return Ok(());
    }
    with_lane!(input.dtype(), T => kernel(T::DTYPE, cast_slice(&input.dense::<T>()?), cast_slice_mut(&mut output.overwrite::<T>()?)))
}

/// A result of this type and shape, with its channels last if `source` is a batch of images that has them so.
fn lying_like(source: &Tensor, rank: usize, dtype: DType, shape: &Shape) -> Spec {
    let is_last = rank == 2 && source.dim() == 4 && source.channels_last_format().is_some();
    if is_last { Spec::new(dtype, shape).channels_last() } else { Spec::new(dtype, shape) }
}

/// Takes the number of interleaved planes, the type, the input, the indices and the output.
type PlaneKernel<'a> = dyn FnMut(usize, DType, &[u8], &mut [i64], &mut [u8]) -> Result<()> + 'a;

/// As [`on_lanes`], but images with their channels last are used where they lie. So are `indices` that the
/// kernel writes.
fn on_planes(
    input: View,
    indices: Option<&mut ViewMut>,
    output: &mut ViewMut,
    kernel: &mut PlaneKernel,
) -> Result<()> {
    let (interleaved, dtype) = (interleaved(input, output.layout()), output.dtype());
    let [from, to] = [&*input, output.layout()].map(|layout| turned(layout, interleaved));
    let mut indices = indices.map(|indices| ViewMut::new(indices.data(), &to, DType::Int64));
    let mut indices = indices.as_mut().map(ViewMut::overwrite::<i64>).transpose()?;
    let (input, mut output) =
        (View::new(input.data(), &from, dtype), ViewMut::new(output.data(), &to, dtype));
    on_lanes(input, &mut output, &mut |dtype, input, output| {
        kernel(interleaved, dtype, input, indices.as_deref_mut().unwrap_or_default(), output)
    })
}

/// The number of planes that share their pixels, if the kernels can take them so, and otherwise 1.
fn interleaved(input: View, output: &Layout) -> usize {
    let suits = input.dtype().lane() == DType::Float32
        && output.sizes().len() == 4
        && output.with_channels_last().is_some()
        && input.sizes()[1] == output.sizes()[1]
        && i32::try_from(input.sizes()[2] * input.sizes()[3]).is_ok();
    if suits { output.sizes()[1] } else { 1 }
}

/// The layout whose row-major order is that which the kernels read.
fn turned(layout: &Layout, interleaved: usize) -> Layout {
    if interleaved > 1 { layout.channels_moved_last() } else { layout.clone() }
}

#[derive(Serialize, Deserialize)]
pub struct MaxPool {
    pub pooling: Pooling,
    /// Whether the indices are a second output. The derivative needs them.
    pub indexed: bool,
}

#[typetag::serde(name = "max_pool")]
impl Primitive for MaxPool {
    fn name(&self) -> &'static str {
        "max_pool"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let input = self.pooling.checked(inputs, false)?;
        let dtypes = [input.dtype()].into_iter().chain(self.indexed.then_some(DType::Int64));
        Ok(dtypes
            .map(|dtype| lying_like(input, self.pooling.axes.len(), dtype, &self.pooling.shape))
            .collect())
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (values, indices) = outputs.split_at_mut(1);
        let windows = self.pooling.windows(inputs[0].sizes(), values[0].sizes());
        on_planes(
            inputs[0],
            indices.first_mut(),
            &mut values[0],
            &mut |interleaved, dtype, input, indices, output| {
                Ok(pooling::max(Level::current(), windows, interleaved, dtype, input, output, indices)?)
            },
        )
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        Ok(windows::max_pool(call, &self.pooling.axes))
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::output(1)
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let route = Route { scatters: true, rank: self.pooling.axes.len(), shape: call.shape(0).into() };
        let grad = apply(route, &[call.grad(), call.output(1)])?;
        Ok(smallvec![Some(grad)])
    }
}

/// Adds values at the indices of a max pooling, or reads them from there.
#[derive(Serialize, Deserialize)]
struct Route {
    scatters: bool,
    rank: usize,
    shape: Shape,
}

#[typetag::serde(name = "max_pool_route")]
impl Primitive for Route {
    fn name(&self) -> &'static str {
        if self.scatters { "max_pool_backward" } else { "max_pool_gather" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [values, indices] = operands(inputs)?;
        let pooled = if self.scatters { values.shape() } else { &self.shape };
        let typed = values.dtype().is_float() && indices.dtype() == DType::Int64;
        ensure_suited(inputs, typed && may_match(indices.shape(), pooled))?;
        check_leading(values, &self.shape, self.rank)?;
        let rank = if self.scatters { self.rank } else { 0 };
        lying_like(indices, rank, values.dtype(), &self.shape).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let planes = inputs[1].sizes()[..self.shape.len() - self.rank].iter().product();
        let layout = turned(&inputs[1], interleaved(inputs[0], &outputs[0]));
        let indices = View::new(inputs[1].data(), &layout, inputs[1].dtype()).dense::<i64>()?;
        on_planes(inputs[0], None, &mut outputs[0], &mut |interleaved, dtype, input, _, output| {
            match self.scatters {
                true => pooling::max_backward(planes, interleaved, dtype, input, &indices, output),
                false => pooling::gather(planes, dtype, input, &indices, output),
            }
            .map_err(|index| error!(Runtime, "the index {index} of a maximum is outside its plane"))
        })
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        windows::route(call, self.scatters, self.rank).only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::input(1)
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let back = || Route { scatters: !self.scatters, rank: self.rank, shape: call.shape(0).into() };
        call.each(|_| apply(back(), &[call.grad(), call.input(1)]))
    }
}

#[derive(Serialize, Deserialize)]
pub struct AveragePool {
    pub pooling: Pooling,
    pub divisor: Divisor,
    /// Whether this spreads each value over its window instead.
    pub transposed: bool,
}

#[typetag::serde(name = "average_pool")]
impl Primitive for AveragePool {
    fn name(&self) -> &'static str {
        if self.transposed { "avg_pool_backward" } else { "avg_pool" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let input = self.pooling.checked(inputs, self.transposed)?;
        ensure_suited(inputs, self.divisor != Divisor::Fixed(0))?;
        lying_like(input, self.pooling.axes.len(), input.dtype(), &self.pooling.shape).only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (given, made) = (inputs[0].sizes(), outputs[0].sizes());
        let windows = if self.transposed {
            self.pooling.windows(made, given)
        } else {
            self.pooling.windows(given, made)
        };
        let kernel = if self.transposed { pooling::average_backward } else { pooling::average };
        on_planes(inputs[0], None, &mut outputs[0], &mut |interleaved, dtype, input, _, output| {
            Ok(kernel(Level::current(), windows, interleaved, self.divisor, dtype, input, output)?)
        })
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        windows::average_pool(call, &self.pooling.axes, self.divisor, self.transposed).only()
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        call.each(|_| {
            let pooling = Pooling { axes: self.pooling.axes.clone(), shape: call.shape(0).into() };
            apply(
                AveragePool { pooling, divisor: self.divisor, transposed: !self.transposed },
                &[call.grad()],
            )
        })
    }
}

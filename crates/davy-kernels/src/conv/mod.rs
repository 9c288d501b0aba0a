//! Convolution of dense `f32`, `f64` or `i64` data, with its channels first or last, and its two gradients.
//!
//! All three are one [product](product::Product), whose vectors hold channels of the result. It reads
//! windows through tables of offsets, from a padded copy of one cache-sized patch of the input, so
//! strides, dilation and the number of axes cost nothing and no matrix of windows is ever made.
//! [Pointwise](pointwise) layers, and [depthwise] ones whose channels are last, need no copy.
//!
//! Wide `f32` layers with three taps and unit stride multiply [transformed tiles](winograd) instead.
//! Their rounding error is relative to the largest values within a 6 by 6 tile, not within a window.
//! Since a transform would spread an infinity or NaN over its tile, such a result is computed again
//! directly. `DAVY_WINOGRAD=0` turns the transforms off.

mod depthwise;
mod integer;
pub(crate) mod lanes;
mod plan;
mod pointwise;
mod product;
mod schedule;
mod steps;
mod tables;
#[cfg(test)]
mod tests;
pub(crate) mod vector;
mod walk;
mod winograd;

use std::sync::LazyLock;

use bytemuck::{cast_slice, cast_slice_mut};
use serde::{Deserialize, Serialize};

use self::plan::{Method, Plan};
use self::vector::Float;
use crate::dtype::DType;
use crate::memory::OutOfMemory;
use crate::simd::Level;
use crate::view::Finish;
use crate::with_real;

/// Along one axis, tap `t` of output `o` reads input `o * stride + t * dilation - padding`, or zero if
/// there is none. That sum must fit an `isize`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
}

impl Axis {
    /// Stands for the leading axes that data with fewer than three lacks.
    pub const UNIT: Axis = Axis { input: 1, output: 1, kernel: 1, stride: 1, padding: 0, dilation: 1 };
}

/// The input is `[batch, groups * inputs, ..]`, the weight `[groups * outputs, inputs, ..]` and the
/// output `[batch, groups * outputs, ..]`.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub batch: usize,
    pub groups: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub axes: [Axis; 3],
    pub orders: Orders,
}

/// How an operand lies in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    ChannelsFirst,
    /// Dimension 1 is the innermost. Not for integers.
    ChannelsLast,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Orders {
    pub input: Order,
    pub weight: Order,
    pub output: Order,
}

/// Which of input, weight and output is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    /// The output, from the input and the weight.
    Forward,
    /// The input, from the output and the weight. This is also the transposed convolution.
    InputGradient,
    /// The weight, from the input and the output.
    WeightGradient,
}

impl Geometry {
    fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    /// For what `pass` reads windows of, and then for its other side: the channels of a group, and whether
    /// they are last.
    fn sides(&self, pass: Pass) -> [(usize, bool); 2] {
        let input = (self.inputs, self.orders.input == Order::ChannelsLast);
        let output = (self.outputs, self.orders.output == Order::ChannelsLast);
        if pass == Pass::InputGradient { [output, input] } else { [input, output] }
    }

    /// The same, where an image of one pixel, which is in both orders, is said to be in that of the other.
    fn settled(mut self) -> Geometry {
        let (axes, Orders { input, output, .. }) = (self.axes, &mut self.orders);
        match [axes.iter().all(|axis| axis.input == 1), axes.iter().all(|axis| axis.output == 1)] {
            [true, true] => (*input, *output) = (Order::ChannelsLast, Order::ChannelsLast),
            [true, false] => *input = *output,
            [false, true] => *output = *input,
            [false, false] => {}
        }
        self
    }

    /// The numbers of elements in the two operands and the result of `pass`.
    fn lens(&self, pass: Pass) -> [usize; 3] {
        let len = |outer: usize, inner: usize, size: fn(&Axis) -> usize| {
            self.axes.iter().map(size).chain([self.groups, outer, inner]).fold(1, usize::saturating_mul)
        };
        let input = len(self.batch, self.inputs, |axis| axis.input);
        let weight = len(self.outputs, self.inputs, |axis| axis.kernel);
        let output = len(self.batch, self.outputs, |axis| axis.output);
        match pass {
            Pass::Forward => [input, weight, output],
            Pass::InputGradient => [output, weight, input],
            Pass::WeightGradient => [input, output, weight],
        }
    }
}

/// Computes `pass`. `bias` has one value for each channel of the result, which must not be the weight.
#[allow(clippy::too_many_arguments)]
pub fn convolve(
    level: Level,
    geometry: &Geometry,
    pass: Pass,
    dtype: DType,
    operands: [&[u8]; 2],
    bias: Option<&[u8]>,
    result: &mut [u8],
    finish: Option<&Finish>,
) -> Result<(), OutOfMemory> {
    static WINOGRAD: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("DAVY_WINOGRAD").is_none_or(|value| value != "0"));
    let lens = geometry.lens(pass);
    assert_eq!([operands[0].len(), operands[1].len(), result.len()].map(|len| len / dtype.size()), lens);
    assert!(bias.is_none() || pass != Pass::WeightGradient);
    if lens.contains(&0) || dtype == DType::Int64 {
        let [_, (_, last)] = geometry.sides(pass);
        fill(geometry, last, dtype, bias, result);
        if !lens.contains(&0) {
            integer::accumulate(geometry, pass, operands.map(cast_slice), cast_slice_mut(result));
        }
        finish.into_iter().for_each(|finish| finish(0, result));
        return Ok(());
    }
    let geometry = &geometry.settled();
    with_real!(dtype, T => {
        let (operands, bias, result) = (operands.map(cast_slice), bias.map(cast_slice), cast_slice_mut(result));
        if let Some(products) = pointwise::Products::of(geometry, pass) {
            products.run::<T>(level, operands, bias, result, finish)
        } else if depthwise::suits::<T>(level, geometry) {
            depthwise::run::<T>(level, geometry, pass, operands, bias, result, finish)
        } else {
            let method = Method::choose::<T>(level, geometry, pass, *WINOGRAD);
            run::<T>(level, geometry, pass, method, operands, bias, result, finish)
        }
    })
}

/// No operand may be empty.
#[allow(clippy::too_many_arguments)]
fn run<T: Float>(
    level: Level,
    geometry: &Geometry,
    pass: Pass,
    method: Method,
    [first, second]: [&[T]; 2],
    bias: Option<&[T]>,
    result: &mut [T],
    finish: Option<&Finish>,
) -> Result<(), OutOfMemory> {
    let plan = Plan::new::<T>(level, geometry, pass, method)?;
    let finite = match pass {
        Pass::WeightGradient => plan.weight_gradient(first, second, result)?,
        _ => plan.convolve(first, second, bias, result, finish)?,
    };
    if !finite {
        return run(level, geometry, pass, Method::Direct, [first, second], bias, result, finish);
    }
    if let Some(finish) = finish.filter(|_| pass == Pass::WeightGradient) {
        finish(0, cast_slice_mut(result));
    }
    Ok(())
}

/// Writes the result of an empty sum.
fn fill(geometry: &Geometry, channels_last: bool, dtype: DType, bias: Option<&[u8]>, result: &mut [u8]) {
    let Some(bias) = bias.filter(|_| !result.is_empty()) else { return result.fill(0) };
    let plane = if channels_last { 1 } else { result.len() / geometry.batch / bias.len() };
    let planes = result.chunks_mut(plane * dtype.size());
    for (plane, value) in planes.zip(bias.chunks(dtype.size()).cycle()) {
        plane.chunks_mut(value.len()).for_each(|element| element.copy_from_slice(value));
    }
}

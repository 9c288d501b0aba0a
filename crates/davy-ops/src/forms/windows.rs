//! Convolution and pooling in StableHLO.

use davy_core::hlo::{Builder, Slide, Sweep};
use davy_core::prelude::*;
use davy_kernels::conv::{Axis, Pass};
use davy_kernels::pooling::Divisor;
use davy_kernels::reduce::End;

use super::along_channels;
use super::choosing::{leader, no_leader};

/// `axes` hold the stride, the padding and the dilation.
pub fn convolution<'a>(call: &Lowering<'a>, pass: Pass, groups: usize, axes: [&[usize]; 3]) -> Array<'a> {
    let [first, second] =
        [0, 1].map(|at| if call.dtype().is_float() { call.inputs[at] } else { call.wide(at) });
    let sweep = |at: usize| {
        let [stride, padding, dilation] = axes.map(|each| each[at]);
        match pass {
            Pass::Forward => Sweep { stride, before: padding.into(), dilations: [1, dilation] },
            Pass::WeightGradient => {
                Sweep { stride: dilation, before: padding.into(), dilations: [1, stride] }
            }
            Pass::InputGradient => {
                let before = (second.size(2 + at) - 1) * dilation - padding;
                Sweep { stride: 1, before, dilations: [stride, dilation] }
            }
        }
    };
    let (sweeps, shape) = (Vec::from_iter((0..axes[0].len()).map(sweep)), call.shape());
    let sums = match pass {
        _ if first.numel() == 0 || second.numel() == 0 => call.builder.full(first.dtype(), shape, 0),
        Pass::Forward => first.convolve(second, ["b, f", "o, i", "b, f"], &sweeps, [groups, 1], shape),
        Pass::WeightGradient => first.convolve(second, ["f, b", "i, o", "f, b"], &sweeps, [1, groups], shape),
        Pass::InputGradient => {
            let grouped = second.splice(0..1, shape![groups, second.size(0).floor_div(groups)]);
            let kernel = grouped.move_dim(0, 1).splice(1..3, &shape[1..2]);
            let flipped = kernel.flip(&Vec::from_iter(2..shape.len()));
            first.convolve(flipped, ["b, f", "i, o", "b, f"], &sweeps, [groups, 1], shape)
        }
    };
    call.inputs.get(2).map_or(sums, |&bias| sums.wide() + along_channels(bias, sums.wide()))
}

/// One pooled dimension. Its windows adapt to the sizes if it has no `axis`.
struct Pooled {
    dim: usize,
    axis: Option<Axis>,
    input: Dim,
    output: Dim,
}

impl Pooled {
    fn all(axes: &[Option<Axis>], input: &[Dim], output: &[Dim]) -> Vec<Pooled> {
        let describe = |(dim, &axis): (usize, &Option<Axis>)| {
            let even = match (input[dim].get(), output[dim].get()) {
                (Some(input @ 1..), Some(output @ 2..)) if input % output == 0 => {
                    Some((input / output) as usize)
                }
                _ => None,
            };
            let axis = axis.or(even.map(|size| Axis { kernel: size, stride: size, ..Axis::UNIT }));
            Pooled { dim, axis, input: input[dim].clone(), output: output[dim].clone() }
        };
        (input.len() - axes.len()..).zip(axes).map(describe).collect()
    }

    fn slide(&self) -> Slide {
        let Axis { kernel, stride, padding, dilation, .. } = self.axis.unwrap_or(Axis::UNIT);
        let count = if self.axis.is_some() { &self.output } else { &self.input }.clone();
        Slide { size: kernel, stride, dilation, before: padding.into(), count }
    }

    /// Where each adaptive window starts and ends.
    fn bounds<'a>(&self, builder: &'a Builder) -> [Array<'a>; 2] {
        let (at, output) = (builder.range(&self.output), self.output.max(1));
        [at * &self.input / &output, ((at + 1) * &self.input + &output - 1) / &output]
    }

    /// A row of positions for each adaptive window, filled up with the one past the input.
    fn members<'a>(&self, builder: &'a Builder) -> Array<'a> {
        let [start, end] = self.bounds(builder).map(|bound| bound.unsqueeze(1));
        let positions = start + builder.range(&(self.input.ceil_div(self.output.max(1)) + 1));
        positions.when(positions.lt(end), &self.input)
    }

    fn counts<'a>(&self, builder: &'a Builder, padded: bool) -> Array<'a> {
        let Some(Axis { kernel, stride, padding, .. }) = self.axis else {
            let [start, end] = self.bounds(builder);
            return end - start;
        };
        let start = builder.range(&self.output) * stride as i64;
        let (low, high) =
            if padded { (0, &self.input + 2 * padding) } else { (padding, &self.input + padding) };
        (start + kernel as i64).min(&high) - start.max(low as i64)
    }
}

fn pool<'a>(
    axes: &[Pooled],
    mut arrays: Arrays<'a>,
    starts: &[Scalar],
    combine: &dyn Fn(&[Array<'a>], &[Array<'a>]) -> Arrays<'a>,
) -> Arrays<'a> {
    let builder = arrays[0].builder;
    if axes.iter().any(|own| own.axis.is_some()) {
        arrays =
            builder.reduce_windows(&arrays, starts, &Vec::from_iter(axes.iter().map(Pooled::slide)), combine);
    }
    let adaptive = || axes.iter().filter(|own| own.axis.is_none());
    let whole = Vec::from_iter(adaptive().filter(|own| own.output == 1).map(|own| own.dim));
    if !whole.is_empty() {
        arrays = builder.reduce(&arrays, starts, whole.into_iter().collect(), combine);
    }
    for own in adaptive().filter(|own| own.output != 1) {
        let (dim, members) = (own.dim, own.members(builder));
        let windows = arrays.iter().zip(starts).map(|(array, &start)| {
            let filler = builder.constant(array.dtype(), start);
            array.pad(dim, [0, 1, 0].map(Dim::from), filler).take(dim, &[members])
        });
        let pooled = builder.reduce(&Vec::from_iter(windows), starts, super::only(dim + 1), combine);
        arrays = pooled.into_iter().map(|array| array.splice(dim + 1..dim + 2, &[])).collect();
    }
    arrays
}

pub fn max_pool<'a>(call: &Lowering<'a>, axes: &[Option<Axis>]) -> Arrays<'a> {
    let (input, shape) = (call.inputs[0], call.inputs[0].shape());
    let (pooled, plane) = (Pooled::all(axes, &shape, call.shape()), &shape[shape.len() - axes.len()..]);
    if call.outputs.len() == 1 {
        return pool(&pooled, vec![input], &[Fold::Max.identity(input.dtype())], &|a, b| {
            vec![a[0].max(b[0])]
        });
    }
    let counter = if Dim::product(plane).surely_lt(i32::MAX) { DType::Int32 } else { DType::Int64 };
    let pair = [input, call.builder.numbered(plane).to(counter).broadcast(&shape)];
    pool(&pooled, pair.into(), &no_leader(End::Max, pair), &|a, b| leader(End::Max, true, a, b))
}

/// Adds the first input at the indices in the second, or reads it there. The planes have `rank` dimensions.
pub fn route<'a>(call: &Lowering<'a>, scatters: bool, rank: usize) -> Array<'a> {
    let as_rows = |array: Array<'a>| {
        let shape = array.shape();
        let (leading, plane) = shape.split_at(call.shape().len() - rank);
        array.reshape(&[leading, plane].map(Dim::product))
    };
    let (values, indices) = (as_rows(call.wide(0)), as_rows(call.wide(1)));
    let planes = if scatters { as_rows(call.builder.full(values.dtype(), call.shape(), 0)) } else { values };
    call.builder.require(super::is_within(indices, &planes.size(1)), &[indices], |found| {
        error!(Runtime, "the index {} of a maximum is outside its plane", found[0])
    });
    let at = indices.along(1);
    if scatters { planes.put(0, &at, values, Some(Fold::Sum)) } else { planes.take(0, &at) }
        .reshape(call.shape())
}

pub fn average_pool<'a>(
    call: &Lowering<'a>,
    axes: &[Option<Axis>],
    divisor: Divisor,
    transposed: bool,
) -> Array<'a> {
    let (builder, given) = (call.builder, call.wide(0));
    let (own, made) = (&given.shape()[..], call.shape());
    let pooled = if transposed { Pooled::all(axes, made, own) } else { Pooled::all(axes, own, made) };
    let divisor = match divisor {
        Divisor::Fixed(divisor) => builder.constant(DType::Int64, divisor),
        _ => pooled.iter().fold(builder.constant(DType::Int64, 1), |product, own| {
            product.unsqueeze(product.rank()) * own.counts(builder, divisor == Divisor::ElementsAndPadding)
        }),
    };
    if !transposed {
        return pool(&pooled, vec![given], &[0.into()], &|a, b| vec![a[0] + b[0]])[0] / divisor;
    }
    let spread = |shares: Array<'a>, own: &Pooled| {
        let (dim, mut shape) = (own.dim, shares.shape());
        shape[dim] = own.input.clone();
        let Some(Axis { kernel, stride, padding, .. }) = own.axis else {
            if own.output == 1 {
                return shares.broadcast(&shape);
            }
            let zeros = builder.full(shares.dtype(), &shape, 0);
            return zeros.put(dim, &[own.members(builder)], shares.unsqueeze(dim + 1), Some(Fold::Sum));
        };
        let still =
            |count: &Dim| Slide { size: 1, stride: 1, dilation: 1, before: 0.into(), count: count.clone() };
        let mut slides = Vec::from_iter(shape[dim..].iter().map(still));
        (slides[0].size, slides[0].before) = (kernel, Dim::from(kernel) - 1 - padding);
        shares.pad(dim, [0, 0, stride - 1].map(Dim::from), 0).fold_windows(Fold::Sum, &slides)
    };
    pooled.iter().fold(given / divisor, spread)
}

/// The windows of images as columns, or with `folds` their sums back in place. `counts` are those of the windows.
pub fn patches<'a>(call: &Lowering<'a>, axes: &[Axis; 2], counts: [Dim; 2], folds: bool) -> Array<'a> {
    let (builder, given) = (call.builder, call.wide(0));
    let picks = [axes[0].kernel.into(), axes[1].kernel.into(), counts[0].clone(), counts[1].clone()];
    let indices = [0, 1].map(|at| {
        let Axis { stride, dilation, .. } = axes[at];
        builder.positions(&picks, at) * dilation as i64 + builder.positions(&picks, 2 + at) * stride as i64
    });
    let image = if folds { builder.full(given.dtype(), call.shape(), 0) } else { given };
    let first = image.rank() - 2;
    let margined = |image: Array<'a>, sign: i64| {
        (0..2).fold(image, |image, at| {
            image.pad(first + at, [sign, sign, 0].map(|n| Dim::from(axes[at].padding) * n), 0)
        })
    };
    if !folds {
        return margined(image, 1).take(first, &indices).reshape(call.shape());
    }
    let columns = given.reshape(&[&call.shape()[..first], &picks].concat());
    margined(margined(image, 1).put(first, &indices, columns, Some(Fold::Sum)), -1)
}

//! Max and average pooling, over sliding or adaptive windows.

mod derived;
mod primitives;

use davy_core::prelude::*;
use davy_kernels::conv::Axis;
use davy_kernels::pooling::Divisor;

pub use self::derived::DerivedPoolingOps;
pub(crate) use self::primitives::on_lanes;
use self::primitives::{AveragePool, MaxPool, Pooling};
use crate::conv::{per_axis, reach};

/// Gives the shape before the last `rank` dimensions, and those.
fn split_shape(input: &Tensor, rank: usize) -> Result<(&[Dim], &[Dim])> {
    let (shape, unbatched, batched) = (input.shape(), rank + 1, rank + 2);
    let fits = shape.len() == unbatched || shape.len() == batched;
    ensure!(
        fits,
        Runtime,
        "the input must have {unbatched} dimensions, or {batched} with a batch, but has the shape {shape:?}"
    );
    Ok(shape.split_at(shape.len() - rank))
}

/// Checks that none of the last `count` dimensions is empty.
pub(crate) fn check_filled(input: &Tensor, count: usize) -> Result<()> {
    let shape = input.shape();
    let filled = shape.iter().rev().take(count).all(|size| size.require_ge(1));
    ensure!(
        filled,
        Runtime,
        "none of the last {count} dimensions may be empty, but the input has the shape {shape:?}"
    );
    Ok(())
}

fn sliding(
    rank: usize,
    input: &Tensor,
    kernel_size: &[i64],
    stride: Option<&[i64]>,
    padding: &[i64],
    dilation: &[i64],
    ceil_mode: bool,
) -> Result<Pooling> {
    let kernel = per_axis("kernel_size", kernel_size, rank, 1)?;
    let stride =
        per_axis("stride", stride.filter(|stride| !stride.is_empty()).unwrap_or(kernel_size), rank, 1)?;
    let (padding, dilation) =
        (per_axis("padding", padding, rank, 0)?, per_axis("dilation", dilation, rank, 1)?);
    let fits = padding.iter().zip(&kernel).all(|(padding, kernel)| *padding <= kernel / 2);
    ensure!(fits, Runtime, "the padding {padding:?} must be at most half of the kernel {kernel:?}");
    let (leading, sizes) = split_shape(input, rank)?;
    check_filled(input, rank + 1)?;

    let mut pooling = Pooling { axes: Default::default(), shape: leading.into() };
    for (at, size) in sizes.iter().enumerate() {
        let axis = Axis {
            kernel: kernel[at],
            stride: stride[at],
            padding: padding[at],
            dilation: dilation[at],
            ..Axis::UNIT
        };
        let last = size - 1 + axis.padding;
        let slack = &last + axis.padding - reach(axis.kernel, axis.dilation);
        // The extra window of `ceil_mode` must start before the padding at the end.
        let steps = if ceil_mode {
            slack.ceil_div(axis.stride).min(last.floor_div(axis.stride))
        } else {
            slack.floor_div(axis.stride)
        };
        ensure!(
            steps.require_ge(0),
            Runtime,
            "a kernel of {kernel:?} with dilation {dilation:?} does not fit an input of {sizes:?} with padding {padding:?}"
        );
        pooling.axes.push(Some(axis));
        pooling.shape.push(steps + 1);
    }
    Ok(pooling)
}

/// A size of `None` keeps that of the input.
fn adaptive(rank: usize, input: &Tensor, output_size: &[Option<i64>]) -> Result<Pooling> {
    let (leading, sizes) = split_shape(input, rank)?;
    let count = output_size.len();
    ensure!(
        count == 1 || count == rank,
        Runtime,
        "output_size must be one number or one for each of {rank} axes, but has {count}"
    );
    let output: Shape = (0..rank)
        .map(|axis| output_size[axis % count].map_or_else(|| sizes[axis].clone(), Dim::from))
        .collect();
    ensure!(
        output.iter().all(|size| size.require_ge(0)),
        Runtime,
        "output_size cannot be negative, but is {output:?}"
    );
    Ok(Pooling { axes: smallvec![None; rank], shape: leading.iter().cloned().chain(output).collect() })
}

fn check_dtype(input: &Tensor, takes_integers: bool) -> Result<()> {
    let dtype = input.dtype();
    ensure!(
        dtype.is_float() || (takes_integers && dtype.is_integer()),
        NotImplemented,
        "{dtype} tensors cannot be pooled"
    );
    Ok(())
}

/// The tensor whose channels-last layout a result follows: a batch of images, and of volumes only if
/// `in_volumes`, as in PyTorch.
fn layout_source<'a>(input: &'a Tensor, pooling: &Pooling, in_volumes: bool) -> Option<&'a Tensor> {
    let rank = pooling.axes.len();
    (input.dim() == rank + 2 && (rank == 2 || in_volumes)).then_some(input)
}

/// The maxima and, if asked for, their indices.
fn maxima(input: &Tensor, pooling: Pooling, return_indices: bool) -> Result<Vec<Tensor>> {
    check_dtype(input, pooling.axes[0].is_some())?;
    let indexed = return_indices || input.is_tracked();
    let source = layout_source(input, &pooling, pooling.axes[0].is_some());
    let outputs = apply_many(MaxPool { pooling, indexed }, &[input])?.into_iter();
    outputs
        .take(1 + usize::from(return_indices))
        .map(|output| output.laid_out_like(source.as_slice()))
        .collect()
}

fn adaptive_maxima(
    rank: usize,
    input: &Tensor,
    output_size: &[Option<i64>],
    return_indices: bool,
) -> Result<Vec<Tensor>> {
    let kind = if rank > 1 && input.dim() <= rank { ErrorKind::Value } else { ErrorKind::Runtime };
    let pooling = adaptive(rank, input, output_size).map_err(|error| error.with_kind(kind))?;
    check_filled(input, input.dim() - 1)?;
    maxima(input, pooling, return_indices)
}

fn pair(mut outputs: Vec<Tensor>) -> (Tensor, Tensor) {
    (outputs.remove(0), outputs.remove(0))
}

fn one_or_pair(mut outputs: Vec<Tensor>) -> Value {
    if outputs.len() == 1 { Value::Tensor(outputs.remove(0)) } else { Value::Tensors(outputs) }
}

fn averages(
    input: &Tensor,
    pooling: Pooling,
    count_include_pad: bool,
    divisor: Option<i64>,
) -> Result<Tensor> {
    ensure!(divisor != Some(0), Runtime, "divisor_override cannot be zero");
    check_dtype(input, input.dtype() == DType::Int64)?;
    let source = layout_source(input, &pooling, false);
    let counted = if count_include_pad { Divisor::ElementsAndPadding } else { Divisor::Elements };
    apply(
        AveragePool { pooling, divisor: divisor.map_or(counted, Divisor::Fixed), transposed: false },
        &[input],
    )?
    .laid_out_like(source.as_slice())
}

fn adaptive_averages(rank: usize, input: &Tensor, output_size: &[Option<i64>]) -> Result<Tensor> {
    let pooling = adaptive(rank, input, output_size).map_err(|error| error.with_kind(ErrorKind::Value))?;
    check_dtype(input, false)?;
    if pooling.shape.iter().rev().take(rank).all(|size| *size == 1) {
        return input.mean_with(Some(&[-3, -2, -1][3 - rank..]), true, None)?.laid_out_like(&[input]);
    }
    check_filled(input, rank)?;
    averages(input, pooling, false, None)
}

macro_rules! poolings {
    (
        sliding max { $($max_rank:literal: $max:ident $max_name:literal $max_either:ident $max_indexed:ident;)* }
        sliding average { $($average_rank:literal: $average:ident;)* }
        adaptive { $($rank:literal: $adaptive_average:ident $adaptive_max:ident $adaptive_name:literal $adaptive_either:ident;)* }
    ) => {
        /// Pooling over one, two and three axes. A stride of `None` is the kernel's size.
        #[ops]
        impl PoolingOps for Tensor {
            $(
                /// The largest element of each window.
                #[op(function)]
                fn $max(
                    &self,
                    kernel_size: &[i64],
                    stride: Option<&[i64]>,
                    #[default(&[0])] padding: &[i64],
                    #[default(&[1])] dilation: &[i64],
                    #[default(false)] ceil_mode: bool,
                ) -> Result<Tensor> {
                    let pooling = sliding($max_rank, self, kernel_size, stride, padding, dilation, ceil_mode)?;
                    Ok(maxima(self, pooling, false)?.remove(0))
                }

                /// The largest element of each window and, with `return_indices`, its index in its plane.
                #[op(functional, hidden, name = $max_name)]
                fn $max_either(
                    &self,
                    kernel_size: &[i64],
                    stride: Option<&[i64]>,
                    #[default(&[0])] padding: &[i64],
                    #[default(&[1])] dilation: &[i64],
                    #[default(false)] ceil_mode: bool,
                    #[default(false)] return_indices: bool,
                ) -> Result<Value> {
                    let pooling = sliding($max_rank, self, kernel_size, stride, padding, dilation, ceil_mode)?;
                    maxima(self, pooling, return_indices).map(one_or_pair)
                }

                /// The largest element of each window, and its index in its plane.
                #[op(functional)]
                fn $max_indexed(
                    &self,
                    kernel_size: &[i64],
                    stride: Option<&[i64]>,
                    #[default(&[0])] padding: &[i64],
                    #[default(&[1])] dilation: &[i64],
                    #[default(false)] ceil_mode: bool,
                    #[default(false)] #[name("return_indices")] _return_indices: bool,
                ) -> Result<(Tensor, Tensor)> {
                    maxima(self, sliding($max_rank, self, kernel_size, stride, padding, dilation, ceil_mode)?, true).map(pair)
                }
            )*

            /// The mean of each window.
            #[op(function, functional)]
            fn avg_pool1d(
                &self,
                kernel_size: &[i64],
                stride: Option<&[i64]>,
                #[default(&[0])] padding: &[i64],
                #[default(false)] ceil_mode: bool,
                #[default(true)] count_include_pad: bool,
            ) -> Result<Tensor> {
                averages(self, sliding(1, self, kernel_size, stride, padding, &[1], ceil_mode)?, count_include_pad, None)
            }

            $(
                /// The mean of each window, or its sum over `divisor_override`.
                #[op(functional, exact_out)]
                fn $average(
                    &self,
                    kernel_size: &[i64],
                    stride: Option<&[i64]>,
                    #[default(&[0])] padding: &[i64],
                    #[default(false)] ceil_mode: bool,
                    #[default(true)] count_include_pad: bool,
                    divisor_override: Option<i64>,
                ) -> Result<Tensor> {
                    let pooling = sliding($average_rank, self, kernel_size, stride, padding, &[1], ceil_mode)?;
                    averages(self, pooling, count_include_pad, divisor_override)
                }
            )*

            $(
                /// The means of `output_size` windows that cover the input; `None` keeps a size.
                #[op(functional)]
                fn $adaptive_average(&self, output_size: &[Option<i64>]) -> Result<Tensor> {
                    adaptive_averages($rank, self, output_size)
                }

                /// The maxima of `output_size` windows that cover the input, and their indices in their planes.
                #[op(functional)]
                fn $adaptive_max(
                    &self,
                    output_size: &[Option<i64>],
                    #[default(false)] #[name("return_indices")] _return_indices: bool,
                ) -> Result<(Tensor, Tensor)> {
                    adaptive_maxima($rank, self, output_size, true).map(pair)
                }

                /// The maxima of `output_size` windows that cover the input and, with `return_indices`, their indices.
                #[op(functional, hidden, name = $adaptive_name)]
                fn $adaptive_either(&self, output_size: &[Option<i64>], #[default(false)] return_indices: bool) -> Result<Value> {
                    adaptive_maxima($rank, self, output_size, return_indices).map(one_or_pair)
                }
            )*
        }
    };
}

poolings! {
    sliding max {
        1: max_pool1d "max_pool1d" max_pool1d_either max_pool1d_with_indices;
        2: max_pool2d "max_pool2d" max_pool2d_either max_pool2d_with_indices;
        3: max_pool3d "max_pool3d" max_pool3d_either max_pool3d_with_indices;
    }
    sliding average {
        2: avg_pool2d;
        3: avg_pool3d;
    }
    adaptive {
        1: adaptive_avg_pool1d adaptive_max_pool1d_with_indices "adaptive_max_pool1d" adaptive_max_pool1d_either;
        2: adaptive_avg_pool2d adaptive_max_pool2d_with_indices "adaptive_max_pool2d" adaptive_max_pool2d_either;
        3: adaptive_avg_pool3d adaptive_max_pool3d_with_indices "adaptive_max_pool3d" adaptive_max_pool3d_either;
    }
}

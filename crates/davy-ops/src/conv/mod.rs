//! Convolutions and transposed convolutions.

mod primitive;

use davy_core::prelude::*;
use davy_kernels::conv::Pass;
use smallvec::SmallVec;

use self::primitive::{Convolution, without_gaps};

pub(crate) type PerAxis<T> = SmallVec<[T; 3]>;

/// Reads an argument that has one number for all `rank` axes or one for each, none below `least`.
pub(crate) fn per_axis(name: &str, values: &[i64], rank: usize, least: i64) -> Result<PerAxis<usize>> {
    let count = values.len();
    ensure!(
        count == 1 || count == rank,
        Runtime,
        "{name} must be one number or one for each of {rank} axes, not {values:?}"
    );
    ensure!(
        values.iter().all(|&value| value >= least),
        Runtime,
        "{name} must be at least {least}, not {values:?}"
    );
    Ok((0..rank).map(|axis| values[axis % count] as usize).collect())
}

/// The distance from the first tap to the last.
pub(crate) fn reach(kernel: impl Into<Dim>, dilation: usize) -> Dim {
    (kernel.into() - 1) * dilation
}

enum Padding<'a> {
    Sizes(&'a [i64]),
    Named(&'a str),
    Transposed { padding: &'a [i64], output_padding: &'a [i64] },
}

fn convolve(
    rank: usize,
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    stride: &[i64],
    padding: Padding,
    dilation: &[i64],
    groups: i64,
) -> Result<Tensor> {
    let (given, filter) = (input.shape(), weight.shape());
    let (unbatched, batched) = (rank + 1, rank + 2);
    let fits = given.len() == unbatched || given.len() == batched;
    ensure!(
        fits,
        Runtime,
        "the input must have {unbatched} dimensions, or {batched} with a batch, but has the shape {given:?}"
    );
    ensure!(
        filter.len() == batched,
        Runtime,
        "the weight must have {batched} dimensions, but has the shape {filter:?}"
    );
    check_dtypes(input, weight, bias)?;
    let transposed = matches!(padding, Padding::Transposed { .. });
    let channels = output_channels(&given[given.len() - unbatched], filter, bias, groups, transposed)?;

    let (sizes, kernel) = (&given[given.len() - rank..], &filter[2..]);
    ensure!(
        kernel.iter().all(|size| size.require_ge(1)),
        Runtime,
        "the kernel is empty: the weight has the shape {filter:?}"
    );
    let no_planes = given[..given.len() - rank].iter().any(|size| *size == 0);
    let fits = no_planes || sizes.iter().all(|size| size.require_ge(1));
    ensure!(
        fits,
        Runtime,
        "only the batch or the channels may be empty, but the input has the shape {given:?}"
    );
    let (stride, dilation) = (per_axis("stride", stride, rank, 1)?, per_axis("dilation", dilation, rank, 1)?);
    let (padding, sizes) = padding.resolve(sizes, kernel, &stride, &dilation)?;

    let batch = if given.len() == batched { input.clone() } else { input.unsqueeze(0)? };
    let shape = [batch.shape()[0].clone(), channels].into_iter().chain(sizes).collect();
    let pass = if transposed { Pass::InputGradient } else { Pass::Forward };
    let op = Convolution { pass, groups: groups as usize, stride, padding, dilation, shape };
    let output = if input.is_complex()? {
        in_parts(op, &batch, weight, bias)
    } else {
        real(op, &batch, weight, bias)
    }?;
    let output = output.laid_out_like(&[&batch, weight])?;
    if given.len() == batched { Ok(output) } else { output.squeeze_with(Some(&[0])) }
}

fn check_dtypes(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<()> {
    let dtype = input.dtype();
    for (name, other) in [("weight", weight.dtype()), ("bias", bias.map_or(dtype, Tensor::dtype))] {
        ensure!(
            other == dtype,
            Runtime,
            "the input is {dtype} and the {name} is {other}, but they must have one type"
        );
    }
    ensure!(dtype != DType::Bool, NotImplemented, "bool tensors cannot be convolved");
    Ok(())
}

/// Checks the channels of the input against the weight's shape, and gives those of the output.
fn output_channels(
    given: &Dim,
    filter: &[Dim],
    bias: Option<&Tensor>,
    groups: i64,
    transposed: bool,
) -> Result<Dim> {
    ensure!(groups > 0, Runtime, "groups must be positive, not {groups}");
    let divides = filter[0].require_ge(groups) && filter[0].modulo(groups).require_eq(0);
    ensure!(
        divides,
        Runtime,
        "the weight's first size must be a positive multiple of groups={groups}, but its shape is {filter:?}"
    );
    let (whole, grouped) = (filter[0].clone(), &filter[1] * groups);
    let (inputs, outputs) = if transposed { (whole, grouped) } else { (grouped, whole) };
    ensure!(
        given.require_eq(&inputs),
        Runtime,
        "a weight of shape {filter:?} with groups={groups} takes {inputs} channels, but the input has {given}"
    );
    if let Some(shape) = bias.map(Tensor::shape) {
        ensure!(
            Dim::require_all_eq(shape, shape![&outputs]),
            Runtime,
            "the bias must have the shape [{outputs}], not {shape:?}"
        );
    }
    Ok(outputs)
}

impl Padding<'_> {
    /// The padding at the start of each axis, and the sizes of the output.
    fn resolve(
        self,
        sizes: &[Dim],
        kernel: &[Dim],
        stride: &[usize],
        dilation: &[usize],
    ) -> Result<(PerAxis<usize>, Shape)> {
        let rank = sizes.len();
        let spans: Shape = (0..rank).map(|axis| reach(&kernel[axis], dilation[axis]) + 1).collect();
        match self {
            Padding::Named("valid") => Padding::Sizes(&[0]).resolve(sizes, kernel, stride, dilation),
            Padding::Named("same") => {
                ensure!(
                    stride.iter().all(|&step| step == 1),
                    Runtime,
                    "padding='same' needs a stride of 1, not {stride:?}"
                );
                let fits = sizes.iter().zip(&spans).all(|(size, span)| (size + span).require_ge(0));
                ensure!(fits, Runtime, "a kernel of {kernel:?} with dilation {dilation:?} overflows 64 bits");
                let half = |span: &Dim| Ok((span.known()? as usize - 1) / 2);
                Ok((spans.iter().map(half).collect::<Result<_>>()?, sizes.into()))
            }
            Padding::Named(name) => {
                bail!(Runtime, "padding must be 'valid', 'same' or numbers, not '{name}'")
            }
            Padding::Sizes(padding) => {
                let padding = per_axis("padding", padding, rank, 0)?;
                let padded: Shape =
                    (0..rank).map(|axis| &sizes[axis] + padding[axis] + padding[axis]).collect();
                let fits = spans.iter().zip(&padded).all(|(span, size)| span.require_le(size));
                ensure!(
                    fits,
                    Runtime,
                    "the kernel spans {spans:?}, which does not fit the padded input of {padded:?}"
                );
                let output = |axis: usize| (&padded[axis] - &spans[axis]).floor_div(stride[axis]) + 1;
                Ok((padding, (0..rank).map(output).collect()))
            }
            Padding::Transposed { padding, output_padding } => {
                let padding = per_axis("padding", padding, rank, 0)?;
                let extra = per_axis("output_padding", output_padding, rank, 0)?;
                ensure!(
                    (0..rank).all(|axis| extra[axis] < stride[axis].max(dilation[axis])),
                    Runtime,
                    "output_padding {extra:?} must be less than the stride {stride:?} or the dilation {dilation:?}"
                );
                let whole = |axis: usize| (&sizes[axis] - 1) * stride[axis] + &spans[axis] + extra[axis];
                let output: Shape =
                    (0..rank).map(|axis| whole(axis) - padding[axis] - padding[axis]).collect();
                let fits = output.iter().all(|size| size.require_ge(1));
                ensure!(
                    fits,
                    Runtime,
                    "an input of {sizes:?} with padding {padding:?} leaves an output of {output:?}"
                );
                Ok((padding, output))
            }
        }
    }
}

fn real(op: Convolution, input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let (input, weight) = (without_gaps(input)?, without_gaps(weight)?);
    match bias {
        Some(bias) => apply(op, &[&input, &weight, bias]),
        None => apply(op, &[&input, &weight]),
    }
}

/// A complex convolution as four real ones.
fn in_parts(op: Convolution, input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let parts = |tensor: &Tensor| tensor.view_as_real()?.unbind_with(-1);
    let (input, weight, bias) = (parts(input)?, parts(weight)?, bias.map(parts).transpose()?);
    let with_real =
        |part: usize| real(op.clone(), &input[part], &weight[0], bias.as_ref().map(|bias| &bias[part]));
    let with_imaginary = |part: usize| real(op.clone(), &input[part], &weight[1], None);
    let sums = [with_real(0)?.sub(&with_imaginary(1)?)?, with_real(1)?.add(&with_imaginary(0)?)?];
    Tensor::stack_with(&sums, -1)?.view_as_complex()
}

macro_rules! convolutions {
    ($($rank:literal: $plain:ident $name:literal $named:ident $transposed:ident;)*) => {
        /// Convolutions over one, two and three axes.
        #[ops]
        impl ConvOps for Tensor {$(
            /// Slides the filters in `weight`, of shape `[outputs, inputs / groups, *kernel]`, over the input.
            #[op(function, functional)]
            fn $plain(
                &self,
                weight: &Tensor,
                bias: Option<&Tensor>,
                #[default(&[1])] stride: &[i64],
                #[default(&[0])] padding: &[i64],
                #[default(&[1])] dilation: &[i64],
                #[default(1)] groups: i64,
            ) -> Result<Tensor> {
                convolve($rank, self, weight, bias, stride, Padding::Sizes(padding), dilation, groups)
            }

            /// The padding `"same"` keeps the input's sizes, and `"valid"` means none.
            #[op(function, functional, hidden, name = $name)]
            fn $named(
                &self,
                weight: &Tensor,
                bias: Option<&Tensor>,
                #[default(&[1])] stride: &[i64],
                #[default("valid")] padding: &str,
                #[default(&[1])] dilation: &[i64],
                #[default(1)] groups: i64,
            ) -> Result<Tensor> {
                convolve($rank, self, weight, bias, stride, Padding::Named(padding), dilation, groups)
            }

            /// The transpose of a convolution, with a `weight` of shape `[inputs, outputs / groups, *kernel]`.
            #[op(function, functional)]
            fn $transposed(
                &self,
                weight: &Tensor,
                bias: Option<&Tensor>,
                #[default(&[1])] stride: &[i64],
                #[default(&[0])] padding: &[i64],
                #[default(&[0])] output_padding: &[i64],
                #[default(1)] groups: i64,
                #[default(&[1])] dilation: &[i64],
            ) -> Result<Tensor> {
                let padding = Padding::Transposed { padding, output_padding };
                convolve($rank, self, weight, bias, stride, padding, dilation, groups)
            }
        )*}
    };
}

convolutions! {
    1: conv1d "conv1d" conv1d_named conv_transpose1d;
    2: conv2d "conv2d" conv2d_named conv_transpose2d;
    3: conv3d "conv3d" conv3d_named conv_transpose3d;
}

//! The one primitive behind every matrix product.

use davy_kernels::gemm::{self, Addend, Matrix, MatrixMut, Number};
use davy_kernels::simd::Level;

use super::strided::Strided;
use davy_core::prelude::*;

/// Up to this many rows, narrow weights are widened as they are read.
const FEW_ROWS: usize = 64;

/// `alpha * left @ right + beta * addend`, by the rules of `matmul`. The addend is optional, and
/// broadcasts to the product.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Product {
    pub alpha: Scalar,
    pub beta: Scalar,
    /// Whether `right` is given as its transpose, as a linear layer's weight is.
    pub transposed: bool,
    /// Which operands lie column by column. Their gradients do too, and so need no copy.
    by_columns: [bool; 2],
}

impl Product {
    pub const PLAIN: Product =
        Product { alpha: Scalar::Int(1), beta: Scalar::Int(1), transposed: false, by_columns: [false; 2] };
    pub const TRANSPOSED: Product = Product { transposed: true, ..Product::PLAIN };

    pub fn scaled(alpha: Scalar, beta: Scalar) -> Product {
        Product { alpha, beta, ..Product::PLAIN }
    }

    #[inline]
    pub fn of(self, left: &Tensor, right: &Tensor, addend: Option<&Tensor>) -> Result<Tensor> {
        let by_columns = [left, right].map(|matrix| {
            !matrix.is_contiguous() && matches!(matrix.placement().strides[..], [Dim::Static(1), _])
        });
        let op = Product { by_columns, ..self };
        match addend {
            None => apply(op, &[left, right]),
            Some(addend) => apply(op, &[left, right, addend]),
        }
    }

    /// The batch dimensions, the depth and the columns (which a vector lacks) of the right operand.
    #[inline]
    fn split<'a, T>(&self, shape: &'a [T]) -> Option<(&'a [T], &'a T, Option<&'a T>)> {
        match shape {
            [] => None,
            [depth] => Some((&[], depth, None)),
            [batch @ .., columns, depth] if self.transposed => Some((batch, depth, Some(columns))),
            [batch @ .., depth, columns] => Some((batch, depth, Some(columns))),
        }
    }
}

#[typetag::serde(name = "matmul")]
impl Primitive for Product {
    fn name(&self) -> &'static str {
        if self.transposed { "linear" } else { "matmul" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        first_operands::<2>(inputs, 2..=3)?;
        let (left, right, dtype) = (inputs[0].shape(), inputs[1].shape(), inputs[0].dtype());
        let (Some((depth, outer)), Some((batch, right_depth, columns))) =
            (left.split_last(), self.split(right))
        else {
            bail!(Runtime, "both operands need a dimension, but their shapes are {left:?} and {right:?}");
        };
        if let Some(other) = inputs.iter().map(|input| input.dtype()).find(|&other| other != dtype) {
            let error =
                error!(Runtime, "all operands must have one type, but some are {dtype} and some {other}");
            return Err(error.hint("convert them with to()"));
        }
        ensure!(
            depth.require_eq(right_depth),
            Runtime,
            "shapes {left:?} and {right:?} cannot be multiplied: the summed sizes {depth} and {right_depth} differ"
        );
        ensure!(dtype != DType::Bool, NotImplemented, "bool tensors cannot be multiplied as matrices");
        let mut shape = if batch.is_empty() {
            Shape::from(outer)
        } else {
            let (left_batch, rows) = outer.split_at(outer.len().saturating_sub(1));
            broadcast_shapes(left_batch, batch)?.into_iter().chain(rows.iter().cloned()).collect()
        };
        shape.extend(columns.cloned());
        if let Some(addend) = inputs.get(2).map(|addend| addend.shape()) {
            ensure!(
                broadcasts_to(addend, &shape),
                Runtime,
                "the added tensor's shape {addend:?} does not broadcast to the product's, {shape:?}"
            );
        }
        Spec::new(dtype, shape).only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let out = &mut outputs[0];
        if out.numel() == 0 {
            return Ok(());
        }
        if !self.run_narrow(inputs, out)? {
            let sizes = out.layout().sizes();
            with_lane!(out.dtype(), T => self.run::<T>(inputs, sizes, &mut out.overwrite()?, None))?;
        }
        Ok(())
    }

    fn is_product(&self) -> bool {
        true
    }

    fn cpu_then(&self, inputs: &[View], outputs: &mut [ViewMut], finish: &Finish) -> Result<()> {
        let out = &mut outputs[0];
        // A narrow type is computed in a wider buffer.
        if out.numel() == 0 || out.dtype() != out.dtype().lane() {
            return self.cpu(inputs, outputs).map(|()| finish(0, outputs[0].data()));
        }
        let sizes = out.layout().sizes();
        with_lane!(out.dtype(), T => self.run::<T>(inputs, sizes, out.data(), Some(finish)))
    }

    fn weight_channels(&self, ranks: &[usize]) -> Option<usize> {
        (ranks.starts_with(&[2, 2]) && self.beta.is(1.0)).then_some(usize::from(!self.transposed))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (dtype, plain) = (call.dtype(), self.alpha.is(1.0) && call.inputs.len() == 2);
        let [left, right] = [0, 1].map(|at| if dtype.is_integer() { call.wide(at) } else { call.inputs[at] });
        let ranks = [left.rank(), right.rank()];
        let mut summed =
            [ranks[0] - 1, if self.transposed || ranks[1] == 1 { ranks[1] - 1 } else { ranks[1] - 2 }];
        let (mut operands, mut batch) = ([left, right], 0);
        if ranks[1] > 2 {
            batch = call.shape().len() - ranks[0].min(2);
            for (operand, summed) in operands.iter_mut().zip(&mut summed) {
                let (shape, leading) = (operand.shape(), operand.rank().saturating_sub(2));
                *operand = operand.broadcast(&[&call.shape()[..batch], &shape[leading..]].concat());
                *summed += batch - leading;
            }
        }
        // XLA sums bfloat16 in float32 whatever the result's type.
        let total = if plain && dtype == DType::BFloat16 { dtype } else { hlo::wide(dtype) };
        let product = operands[0].dot(operands[1], batch, &[summed], total);
        // As in BLAS, a factor of zero drops its term along with any NaN in it.
        let scaled = |term: Array<'a>, factor: Scalar| match () {
            () if factor.is(1.0) => term,
            () if factor.is(0.0) => term.alike(0).broadcast(&term.shape()),
            () => term * call.builder.constant(total, factor),
        };
        let product = scaled(product, self.alpha);
        call.inputs.get(2).map_or(product, |addend| product + scaled(addend.wide(), self.beta)).only()
    }

    fn saves(&self, needs: Needs) -> Saves {
        Saves::input(1).when(needs.input(0)) | Saves::input(0).when(needs.input(1))
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let times = |grad: &Tensor, factor: Scalar| match factor.to::<Complex64>() {
            _ if factor.is(1.0) => Ok(grad.clone()),
            factor if grad.dtype().is_complex() => grad.mul(factor.conj()),
            factor => grad.mul(factor.re),
        };
        let grad = times(call.grad(), self.alpha)?;
        call.each(|input| match input {
            0 => self.left_grad(&grad, &call.input(1).conj()?, call.shape(0).len()),
            1 => self.right_grad(&grad, &call.input(0).conj()?, call.shape(1).len()),
            _ => times(call.grad(), self.beta),
        })
    }
}

/// Derivatives. The engine sums them over the batch dimensions that were broadcast.
impl Product {
    fn left_grad(&self, grad: &Tensor, right: &Tensor, rank: usize) -> Result<Tensor> {
        let by_rows = || if self.transposed { Ok(right.clone()) } else { right.transpose(-2, -1) };
        let back = Product { transposed: !self.transposed, ..Product::PLAIN };
        match (rank, right.dim()) {
            (_, 1) => grad.unsqueeze(-1)?.mul(right),
            (1, 3..) => back.of(&grad.unsqueeze(-2)?, right, None),
            (2, _) if right.dim() > 2 || self.by_columns[0] => {
                sum_of_outer_products(&grad.transpose(-2, -1)?, &by_rows()?, self.by_columns[0])
            }
            _ => back.of(grad, right, None),
        }
    }

    fn right_grad(&self, grad: &Tensor, left: &Tensor, rank: usize) -> Result<Tensor> {
        let (first, second) = if self.transposed { (grad, left) } else { (left, grad) };
        match (left.dim(), rank) {
            (_, 1) => Product::PLAIN.of(&grad.flatten()?, &as_rows(left)?, None),
            (_, 2) => sum_of_outer_products(first, second, self.by_columns[1]),
            (1, _) => first.unsqueeze(-1)?.mul(&second.unsqueeze(-2)?),
            _ => Product::PLAIN.of(&first.transpose(-2, -1)?, second, None),
        }
    }
}

/// A matrix with a row for each vector along the last dimension.
fn as_rows(tensor: &Tensor) -> Result<Tensor> {
    match tensor.dim() {
        1 => tensor.unsqueeze(0),
        _ => tensor.flatten_with(0, -2),
    }
}

/// `firstᵀ @ second`, summed over all leading dimensions as one product.
fn sum_of_outer_products(first: &Tensor, second: &Tensor, by_columns: bool) -> Result<Tensor> {
    if by_columns {
        return sum_of_outer_products(second, first, false)?.t();
    }
    Product::PLAIN.of(&as_rows(first)?.t()?, &as_rows(second)?, None)
}

pub fn broadcasts_to(from: &[Dim], to: &[Dim]) -> bool {
    from.len() <= to.len()
        && from.iter().rev().zip(to.iter().rev()).all(|(from, to)| *from == 1 || from.require_eq(to))
}

/// The stride with which all dimensions but the last step as one, if they do.
#[inline]
fn merged_row_stride(view: &View) -> Option<usize> {
    let outer = view.sizes().iter().zip(view.strides()).rev().skip(1);
    let mut outer = outer.filter(|(size, _)| **size != 1);
    let Some((&size, &stride)) = outer.next() else { return Some(0) };
    outer.try_fold(size * stride, |span, (&size, &next)| (next == span).then(|| size * next)).map(|_| stride)
}

/// Kernels choose their method by the strides that are 1, as those of a single row or column might be.
#[inline]
fn matrix<T>(data: &[T], start: usize, shape: [usize; 2], strides: [usize; 2]) -> Matrix<'_, T> {
    let strides = [0, 1].map(|side| if shape[side] == 1 { 1 } else { strides[side] });
    Matrix::new(data.get(start..).unwrap_or_default(), shape, strides)
}

/// Kernels.
impl Product {
    fn run<T: Number>(
        &self,
        inputs: &[View],
        out_sizes: &[usize],
        out: &mut [T],
        finish: Option<&Finish>,
    ) -> Result<()> {
        let (right_batch, &depth, columns) =
            self.split(inputs[1].sizes()).expect("`infer` has checked the rank");
        // The output has a dimension for the rows or the columns only if the operands do.
        let [row_rank, column_rank] = [inputs[0].sizes().len() > 1, columns.is_some()].map(usize::from);
        let columns = columns.copied().unwrap_or(1);
        let mut rows = if row_rank == 1 { out_sizes[out_sizes.len() - 1 - column_rank] } else { 1 };
        let mut batch = &out_sizes[..out_sizes.len() - row_rank - column_rank];

        let (mut left, right) = (Strided::<T>::new(&inputs[0])?, Strided::<T>::new(&inputs[1])?);
        let addend = inputs.get(2).map(Strided::<T>::new).transpose()?;
        let mut row_stride = left.stride_from_end(1);
        let is_bias = |addend: &View| addend.sizes().len() <= column_rank;
        if !batch.is_empty() && right_batch.is_empty() && inputs.get(2).is_none_or(is_bias) {
            // One tall product reads the right operand once, and a batch of short ones many times.
            let merged = merged_row_stride(&inputs[0]).filter(|_| inputs[0].dtype() == T::DTYPE);
            if merged.is_none() {
                left = Strided::packed(&inputs[0])?;
            }
            (rows, row_stride, batch) = (out.len() / columns, merged.unwrap_or(depth), &[]);
        }

        let right_strides = match (column_rank, self.transposed) {
            (1, false) => [right.stride_from_end(1), right.stride_from_end(0)],
            _ => [right.stride_from_end(0), right.stride_from_end(1)],
        };
        // As in BLAS, a factor of zero drops its term along with any NaN in it.
        let depth = if self.alpha.is(0.0) { 0 } else { depth };
        let (level, alpha, beta) = (Level::current(), self.alpha.to::<T>(), self.beta.to::<T>());
        let product = |index: usize| {
            let start = |operand: &Strided<T>, matrix_rank: usize| {
                let (mut rest, mut start) = (index, 0);
                for (place, size) in batch.iter().rev().enumerate() {
                    start += rest % size * operand.stride_from_end(matrix_rank + place);
                    rest /= size;
                }
                start
            };
            let addend = addend.as_ref().map_or(Addend::None, |addend| {
                let strides = [addend.stride_from_end(column_rank), addend.stride_from_end(0)];
                Addend::Matrix(
                    beta,
                    matrix(&addend.data, start(addend, row_rank + column_rank), [rows, columns], strides),
                )
            });
            let left =
                matrix(&left.data, start(&left, 2), [rows, depth], [row_stride, left.stride_from_end(0)]);
            let right = matrix(&right.data, start(&right, 2), [depth, columns], right_strides);
            gemm::Product::new(level, left, right).scaled(alpha).plus(addend)
        };
        if batch.is_empty() && finish.is_none() {
            return Ok(product(0).run(MatrixMut::row_major(out, rows, columns))?);
        }
        Ok(gemm::batched(out, [rows, columns], &product, finish)?)
    }

    /// Runs a linear layer with narrow weights on a few rows, and says whether this is one.
    fn run_narrow(&self, inputs: &[View], out: &mut ViewMut) -> Result<bool> {
        let (weight, bias) = (&inputs[1], inputs.get(2));
        let (&[columns, depth], DType::Float16 | DType::BFloat16) = (weight.sizes(), weight.dtype()) else {
            return Ok(false);
        };
        let is_layer =
            self.transposed && self.alpha.is(1.0) && bias.is_none_or(|bias| bias.sizes() == [columns]);
        if !is_layer || !weight.is_contiguous() || out.numel() / columns > FEW_ROWS {
            return Ok(false);
        }
        let (rows, left, bias) =
            (out.numel() / columns, inputs[0].dense()?, bias.map(View::dense).transpose()?);
        let addend = bias.as_deref().map(|bias| Matrix::new(bias, [rows, columns], [0, 1]));
        Ok(gemm::times_narrow_columns(
            Level::current(),
            Matrix::row_major(&left, rows, depth),
            (weight.data(), weight.dtype()),
            addend.map_or(Addend::None, |bias| Addend::Matrix(self.beta.to(), bias)),
            MatrixMut::row_major(&mut out.overwrite()?, rows, columns),
        )
        .map(|()| true)?)
    }
}

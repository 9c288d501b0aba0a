//! The products and arrangements of `linalg` that need no decomposition.

use davy_core::prelude::*;

use super::matrices::{joined, require_same_type};
use crate::*;

/// A longer chain is multiplied from left to right, since planning takes cubic time.
const MAX_PLANNED: usize = 200;
/// What a symbolic size counts as in a plan.
const ASSUMED_SIZE: i64 = 64;

/// For each run of matrices, from one to another, the last of its first part in the cheapest order.
fn cheapest_splits(matrices: &[Tensor]) -> Vec<Vec<usize>> {
    let size = |index: usize, dim: usize| matrices[index].shape()[dim].get().unwrap_or(ASSUMED_SIZE) as f64;
    let count = matrices.len();
    let (mut costs, mut splits) = (vec![vec![0.0; count]; count], vec![vec![0; count]; count]);
    for (first, last) in (1..count).flat_map(|span| (0..count - span).map(move |first| (first, first + span)))
    {
        let cost = |split: usize| {
            costs[first][split] + costs[split + 1][last] + size(first, 0) * size(split, 1) * size(last, 1)
        };
        let best =
            (first..last).fold(first, |best, split| if cost(split) < cost(best) { split } else { best });
        (costs[first][last], splits[first][last]) = (cost(best), best);
    }
    splits
}

fn multiply_run(matrices: &[Tensor], splits: &[Vec<usize>], first: usize, last: usize) -> Result<Tensor> {
    if first == last {
        return Ok(matrices[first].clone());
    }
    let split = splits[first][last];
    multiply_run(matrices, splits, first, split)?.mm(&multiply_run(matrices, splits, split + 1, last)?)
}

fn multiply_chain(matrices: &[Tensor]) -> Result<Tensor> {
    for (index, matrix) in matrices.iter().enumerate() {
        ensure!(
            matrix.dim() == 2,
            Runtime,
            "tensor {index} must be a matrix, but has shape {:?}",
            matrix.shape()
        );
    }
    match matrices {
        [] => bail!(Runtime, "there must be at least one matrix"),
        [only] => only.copy(),
        [first, rest @ ..] if rest.len() >= MAX_PLANNED => {
            rest.iter().try_fold(first.clone(), |product, next| product.mm(next))
        }
        _ => multiply_run(matrices, &cheapest_splits(matrices), 0, matrices.len() - 1),
    }
}

/// The products and arrangements of `linalg` that need no decomposition.
#[ops]
impl LinalgProductOps for Tensor {
    /// The cross products of the vectors of three elements along `dim`.
    #[op(linalg, exact_out)]
    fn cross(
        &self,
        other: &Tensor,
        #[keyword]
        #[default(-1)]
        dim: i64,
    ) -> Result<Tensor> {
        let (first, second) = (self.shape(), other.shape());
        ensure!(
            first.len() == second.len() && self.size(dim)?.require_eq(3) && other.size(dim)?.require_eq(3),
            Runtime,
            "the operands must have one rank and size 3 in dimension {dim}, not shapes {first:?} and {second:?}"
        );
        require_same_type(self, other)?;
        ensure!(self.dtype() != DType::Bool, NotImplemented, "the operands must hold numbers, not bools");
        let next = |vectors: &Tensor| vectors.roll_with(&[-1], &[dim]);
        next(&self.mul(&next(other)?)?.sub(&next(self)?.mul(other)?)?)
    }

    /// The cross products along `dim`, by default the first dimension of size 3.
    #[op(function, method, exact_out, hidden, name = "cross")]
    fn cross_along_first(&self, other: &Tensor, dim: Option<i64>) -> Result<Tensor> {
        let Some(dim) = dim.or_else(|| Some(self.shape().iter().position(|size| *size == 3)? as i64)) else {
            bail!(Runtime, "no dimension of shape {:?} has size 3", self.shape())
        };
        self.cross_with(other, dim)
    }

    /// The dot products of the vectors along `dim`, with those of the first operand conjugated.
    #[op(linalg, exact_out)]
    fn vecdot(
        &self,
        y: &Tensor,
        #[keyword]
        #[default(-1)]
        dim: i64,
    ) -> Result<Tensor> {
        let dtype = self.dtype();
        ensure!(
            dtype.is_float_or_complex(),
            NotImplemented,
            "the vectors must hold floats or complex numbers, not {dtype}"
        );
        require_same_type(self, y)?;
        if self.dim() == 1 && y.dim() == 1 {
            return wrap_dim(dim, 1).and_then(|_| self.vdot(y));
        }
        self.conj()?.mul(y)?.sum_with(Some(&[dim]), false, None)
    }

    /// The product of two or more matrices, in the cheapest order. The first and the last may be vectors.
    #[op(linalg, exact_out)]
    fn multi_dot(tensors: &[Tensor]) -> Result<Tensor> {
        let [first, middle @ .., last] = tensors else {
            bail!(Runtime, "there must be at least 2 tensors, not {}", tensors.len())
        };
        let as_matrix =
            |end: &Tensor, dim: i64| if end.dim() == 1 { end.unsqueeze(dim) } else { Ok(end.clone()) };
        let product = multiply_chain(&[&[as_matrix(first, 0)?], middle, &[as_matrix(last, 1)?]].concat())?;
        product.reshape(&joined(&first.shape()[..first.dim() - 1], &last.shape()[1..]))
    }

    /// The product of the matrices, in the cheapest order.
    #[op(function, out, hidden)]
    fn chain_matmul(matrices: &[Tensor]) -> Result<Tensor> {
        multiply_chain(matrices)
    }

    /// The first `N` powers of each element, from the zeroth, along a new last dimension.
    #[op(linalg, name = "vander", hidden)]
    fn rising_powers(
        &self,
        #[keyword]
        #[name("N")]
        count: Option<Dim>,
    ) -> Result<Tensor> {
        ensure!(self.dtype() != DType::Bool, NotImplemented, "the input must hold numbers, not bools");
        let bases = self.atleast_1d()?;
        let count = count.unwrap_or(bases.size(-1)?.clone());
        ensure!(count.require_ge(2), Runtime, "there must be at least 2 powers, not {count}");
        let powers = bases.unsqueeze(-1)?.expand(&joined(bases.shape(), &[count - 1]))?.cumprod(-1)?;
        powers.constant_pad_nd_with(shape![1, 0], 1)
    }

    /// A diagonal of each matrix, as a view.
    #[op(linalg, hidden, name = "diagonal")]
    fn diagonal_of_matrices(
        &self,
        #[keyword]
        #[default(0)]
        offset: i64,
        #[default(-2)] dim1: i64,
        #[default(-1)] dim2: i64,
    ) -> Result<Tensor> {
        self.diagonal_with(offset, dim1, dim2)
    }
}

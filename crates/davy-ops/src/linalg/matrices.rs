//! The shapes of batches of matrices, and small pieces of formulas.

use davy_core::prelude::*;

use crate::*;

/// The shape of a batch of matrices.
#[derive(Clone, Copy)]
pub struct Matrices<'a> {
    pub batch: &'a [Dim],
    pub rows: &'a Dim,
    pub columns: &'a Dim,
}

impl<'a> Matrices<'a> {
    pub fn of_any_type(tensor: &'a Tensor) -> Result<Self> {
        let [batch @ .., rows, columns] = tensor.shape() else {
            bail!(Runtime, "matrices have at least 2 dimensions, not shape {:?}", tensor.shape())
        };
        Ok(Matrices { batch, rows, columns })
    }

    /// Refuses the types that are not decomposed.
    pub fn of(tensor: &'a Tensor) -> Result<Self> {
        let (matrices, dtype) = (Matrices::of_any_type(tensor)?, tensor.dtype());
        ensure!(
            matches!(dtype.real(), DType::Float32 | DType::Float64),
            NotImplemented,
            "the matrices must hold float32, float64 or complex numbers, not {dtype}"
        );
        Ok(matrices)
    }

    pub fn square(self) -> Result<Self> {
        let Matrices { rows, columns, .. } = self;
        ensure!(rows.require_eq(columns), Runtime, "the matrices must be square, not {rows} by {columns}");
        Ok(self)
    }

    pub fn tall(self) -> Result<Self> {
        let Matrices { rows, columns, .. } = self;
        ensure!(
            rows.require_ge(columns),
            Runtime,
            "the matrices must have no more columns than rows, but are {rows} by {columns}"
        );
        Ok(self)
    }

    /// The length of the diagonal.
    pub fn shorter(self) -> Dim {
        Dim::min(self.rows, self.columns)
    }

    /// The batch's sizes, then `own`.
    pub fn each(self, own: &[Dim]) -> Shape {
        joined(self.batch, own)
    }

    /// An output with a matrix for each of these. It is stored by columns, as in PyTorch.
    pub fn spec(self, dtype: DType, rows: &Dim, columns: &Dim) -> Spec {
        let rank = self.batch.len();
        let order: Vec<_> = (0..rank).chain([rank + 1, rank]).collect();
        Spec::new(dtype, self.each(shape![rows, columns])).ordered(&order)
    }
}

pub fn joined(first: &[Dim], second: &[Dim]) -> Shape {
    first.iter().chain(second).cloned().collect()
}

pub fn require_same_type(first: &Tensor, second: &Tensor) -> Result<()> {
    let (first, second) = (first.dtype(), second.dtype());
    ensure!(first == second, Runtime, "the operands must have one type, not {first} and {second}");
    Ok(())
}

/// Checks that `a X = b` is a square system, or `X a = b` unless `left`.
pub fn check_system(a: &Tensor, b: &Tensor, left: bool) -> Result<()> {
    let (size, sides) = (Matrices::of(a)?.square()?.rows, Matrices::of_any_type(b)?);
    ensure!(
        size.require_eq(if left { sides.rows } else { sides.columns }),
        Runtime,
        "{} = B has no meaning for A of shape {:?} and B of shape {:?}",
        if left { "A X" } else { "X A" },
        a.shape(),
        b.shape()
    );
    require_same_type(a, b)
}

/// The result of a primitive that solves `a X = b`, where both have one batch shape.
pub fn solution_spec(a: &Tensor, b: &Tensor) -> Result<Specs> {
    check_system(a, b, true)?;
    let (batch, sides) = (Matrices::of(a)?.batch, Matrices::of(b)?);
    ensure!(
        Dim::require_all_eq(batch, sides.batch),
        Runtime,
        "batches {batch:?} and {:?} differ",
        sides.batch
    );
    sides.spec(b.dtype(), sides.rows, sides.columns).only()
}

/// Whether `b` holds one vector for all the matrices of `a` or one for each, and not matrices.
pub fn holds_vectors(a: &Tensor, b: &Tensor) -> bool {
    b.dim() == 1 || a.shape().split_last().is_some_and(|(_, leading)| leading == b.shape())
}

/// Stretches the batch of a tensor, whose items have this many dimensions, to that of the right-hand sides.
pub type Stretch<'a> = &'a dyn Fn(&Tensor, usize) -> Result<Tensor>;

/// Broadcasts the batch of `a` with that of the right-hand sides `b`. Those that share a matrix become its
/// further columns, so that no matrix is copied for each.
pub fn solve_broadcast(
    a: &Tensor,
    b: &Tensor,
    solve: &dyn Fn(Stretch, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let (own, sides) = (Matrices::of(a)?.batch, Matrices::of(b)?);
    if own == sides.batch {
        return solve(&|tensor, _| Ok(tensor.clone()), b);
    }
    let mut batch = broadcast_shapes(own, sides.batch)?;
    let (rank, b) = (batch.len(), b.expand(&joined(&batch, shape![sides.rows, sides.columns]))?);
    let is_shared = |dim: &usize| (dim + own.len()).checked_sub(rank).is_none_or(|dim| own[dim] == 1);
    let (shared, separate): (Vec<_>, Vec<_>) = (0..rank).partition(is_shared);
    let columns = Dim::product(shared.iter().map(|&dim| &batch[dim])) * sides.columns;
    shared.iter().for_each(|&dim| batch[dim] = 1.into());
    let order = [separate, vec![rank], shared, vec![rank + 1]].concat();
    let order: Vec<_> = order.into_iter().map(|dim| dim as i64).collect();
    let moved = b.permute(&order)?;
    let stretch =
        |tensor: &Tensor, item: usize| tensor.expand(&joined(&batch, &tensor.shape()[tensor.dim() - item..]));
    let solution = solve(&stretch, &moved.reshape(&joined(&batch, shape![sides.rows, columns]))?)?;
    solution.reshape(moved.shape())?.movedim(&Vec::from_iter(0..order.len() as i64), &order)
}

/// What stands for a result that was not asked for.
pub fn nothing(dtype: DType, like: &Tensor) -> Result<Tensor> {
    Tensor::zeros_with(shape![0], Options::new(dtype, like.device()))
}

/// The identity, cut to the shape of one of the matrices.
pub fn identity_like(matrices: &Tensor) -> Result<Tensor> {
    let Matrices { rows, columns, .. } = Matrices::of_any_type(matrices)?;
    Tensor::eye_with(rows, Some(columns.clone()), matrices.options())
}

pub fn diagonals(matrices: &Tensor) -> Result<Tensor> {
    matrices.diagonal_with(0, -2, -1)
}

/// The part of each matrix in one triangle, with the diagonal unless `strict`.
pub fn triangle(matrices: &Tensor, upper: bool, strict: bool) -> Result<Tensor> {
    if upper { matrices.triu_with(strict.into()) } else { matrices.tril_with(-i64::from(strict)) }
}

/// `(x + x^H) / 2`.
pub fn hermitian_part(x: &Tensor) -> Result<Tensor> {
    x.add(&x.adjoint()?)?.mul(0.5)
}

/// `x - x^H`.
pub fn minus_adjoint(x: &Tensor) -> Result<Tensor> {
    x.sub(&x.adjoint()?)
}

/// `left * diag(scales) * right`.
pub fn product_through(left: &Tensor, scales: &Tensor, right: &Tensor) -> Result<Tensor> {
    left.mul(&scales.unsqueeze(-2)?)?.matmul(right)
}

/// What is left of the columns of `x` outside the span of the orthonormal `basis`.
pub fn outside_span(basis: &Tensor, x: &Tensor) -> Result<Tensor> {
    x.sub(&basis.matmul(&basis.adjoint()?.matmul(x)?)?)
}

/// `x[i, j] / (values[j] - values[i])`, with zeros on the diagonal.
pub fn over_gaps(x: &Tensor, values: &Tensor) -> Result<Tensor> {
    let on_diagonal = Tensor::eye_with(x.size(-1)?, None, Options::new(DType::Bool, x.device()))?;
    let gaps = values.unsqueeze(-2)?.sub(&values.unsqueeze(-1)?)?;
    on_diagonal.choose(0, &x.div(&on_diagonal.choose(1, &gaps)?)?)
}

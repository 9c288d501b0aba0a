//! Cholesky's factorisation, by halves.

use faer::linalg::matmul::triangular::{BlockStructure, matmul_with_conj};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, MatMut, Par};

use crate::matrix::{Matrix, Number, slice, substitute, subtract_multiple};

/// No larger a matrix than this is factored one column at a time.
const PANEL: usize = 32;

/// The error is the order of the minor that is not positive.
fn by_columns<T: Number>(mut a: MatMut<T>) -> Result<(), usize> {
    for k in 0..a.ncols() {
        let (done, mut rest) = a.rb_mut().split_at_col_mut(k + 1);
        let column = slice(done.col_mut(k));
        let square = column[k].re();
        if square <= 0.0 || square.is_nan() {
            return Err(k + 1);
        }
        let root = square.sqrt();
        column[k] = T::of(root);
        column[k + 1..].iter_mut().for_each(|x| *x = x.over(T::of(root)));
        for (j, row) in (k + 1..column.len()).enumerate() {
            subtract_multiple(
                &mut slice(rest.rb_mut().col_mut(j))[row..],
                &column[row..],
                column[row].conj(),
            );
        }
    }
    Ok(())
}

fn factor<T: Number>(a: MatMut<T>) -> Result<(), usize> {
    if a.ncols() <= PANEL {
        return by_columns(a);
    }
    let half = (a.ncols() / 2).next_multiple_of(8);
    let (mut corner, _, mut below, mut rest) = a.split_at_mut(half, half);
    factor(corner.rb_mut())?;
    substitute(corner.rb(), Conj::Yes, below.rb_mut().transpose_mut(), false, false);
    matmul_with_conj(
        rest.rb_mut(),
        BlockStructure::TriangularLower,
        Accum::Add,
        below.rb(),
        BlockStructure::Rectangular,
        Conj::No,
        below.rb().transpose(),
        BlockStructure::Rectangular,
        Conj::Yes,
        T::of(-1.0),
        Par::Seq,
    );
    factor(rest).map_err(|order| order + half)
}

pub fn cholesky<T: Number>(mut a: Matrix<T>) -> usize {
    let order = factor(a.view()).err().unwrap_or(0);
    // Only now, since `faer`'s complex product writes a little beyond its triangle.
    a.clear_above_diagonal();
    order
}

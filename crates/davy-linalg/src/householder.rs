//! QR by Householder reflectors `I - tau v v^H`, with LAPACK's signs.

use faer::linalg::matmul::dot::inner_prod;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, ColRef, Conj, MatMut, RowRef};

use crate::matrix::{Matrix, Number, multiply, slice, substitute, subtract_multiple};
use crate::{Result, zeros};

/// This many reflectors are applied as one product.
const BLOCK: usize = 64;
/// No more reflectors than this are applied one at a time.
const FEW: usize = 4;

/// Turns `column` into R's element and, after it, the reflector without its leading one. Returns `tau`.
fn make_reflector<T: Number>(column: &mut [T]) -> T {
    let (head, tail) = column.split_at_mut(1);
    let (first, length) = (head[0], ColRef::from_slice(tail).norm_l2());
    if length == 0.0 && first.im() == 0.0 {
        return T::default();
    }
    head[0] = T::of(-first.abs().hypot(length).copysign(first.re()));
    tail.iter_mut().for_each(|x| *x = x.over(first - head[0]));
    (head[0] - first).over(head[0])
}

fn reflect_in_turn<T: Number>(mut packed: MatMut<T>, tau: &[T], mut target: MatMut<T>, adjoint: bool) {
    for step in 0..tau.len() {
        let k = if adjoint { step } else { tau.len() - 1 - step };
        let (tail, tau) =
            (&slice(packed.rb_mut().col_mut(k))[k + 1..], if adjoint { tau[k].conj() } else { tau[k] });
        if tau == T::default() {
            continue;
        }
        for j in 0..target.ncols() {
            let (above, below) = slice(target.rb_mut().col_mut(j)).split_at_mut(k + 1);
            let dot = inner_prod(RowRef::from_slice(tail), Conj::Yes, ColRef::from_slice(below), Conj::No);
            let amount = tau * (above[k] + dot);
            above[k] -= amount;
            subtract_multiple(below, tail, amount);
        }
    }
}

/// Multiplies `target` by the product of the reflectors, or by its adjoint. With `D = diag(tau)` and `S`
/// the part of `V^H V` above the diagonal, that product is `I - V inverse(I + D S) D V^H`.
fn reflect<T: Number>(mut packed: MatMut<T>, tau: &[T], target: MatMut<T>, adjoint: bool) -> Result<()> {
    let (rows, count, columns) = (packed.nrows(), tau.len(), target.ncols());
    if count.min(columns) <= FEW {
        reflect_in_turn(packed, tau, target, adjoint);
        return Ok(());
    }
    let mut v = Matrix { data: &mut zeros(rows * count)?, rows, columns: count };
    for (k, column) in v.each_column().enumerate() {
        column[k] = T::of(1.0);
        column[k + 1..].copy_from_slice(&slice(packed.rb_mut().col_mut(k))[k + 1..]);
    }
    let v = v.view();
    let mut coupling = Matrix { data: &mut zeros(count * count)?, rows: count, columns: count };
    let mut amounts = Matrix { data: &mut zeros(count * columns)?, rows: count, columns };
    multiply(coupling.view(), Accum::Replace, v.rb().transpose(), Conj::Yes, v.rb());
    multiply(amounts.view(), Accum::Replace, v.rb().transpose(), Conj::Yes, target.rb());
    let scale_rows = |matrix: &mut Matrix<T>, conj: bool| {
        for column in matrix.each_column() {
            column.iter_mut().zip(tau).for_each(|(x, &tau)| *x *= if conj { tau.conj() } else { tau });
        }
    };
    scale_rows(&mut coupling, false);
    if adjoint {
        substitute(coupling.view().rb().transpose(), Conj::Yes, amounts.view(), false, true);
        scale_rows(&mut amounts, true);
    } else {
        scale_rows(&mut amounts, false);
        substitute(coupling.view().rb(), Conj::No, amounts.view(), true, true);
    }
    multiply(target, Accum::Add, v.rb(), Conj::No, amounts.view().rb());
    Ok(())
}

fn factor<T: Number>(mut a: MatMut<T>, tau: &mut [T]) -> Result<()> {
    let width = if tau.len() <= 2 * FEW { 1 } else { (tau.len() / 2).next_multiple_of(2 * FEW).min(BLOCK) };
    for (start, tau) in (0..).step_by(width).zip(tau.chunks_mut(width)) {
        let (mut panel, rest) = a.rb_mut().split_at_mut(start, start).3.split_at_col_mut(tau.len());
        match &mut *tau {
            [only] => *only = make_reflector(slice(panel.rb_mut().col_mut(0))),
            several => factor(panel.rb_mut(), several)?,
        }
        reflect(panel, tau, rest, true)?;
    }
    Ok(())
}

pub fn reflectors<T: Number>(mut a: Matrix<T>, tau: &mut [T]) -> Result<()> {
    factor(a.view(), tau)
}

pub fn qr<T: Number>(mut a: Matrix<T>, mut q: Matrix<T>, mut r: Matrix<T>) -> Result<()> {
    let mut tau = zeros(a.rows.min(a.columns))?;
    factor(a.view(), &mut tau)?;
    r.data.fill(T::default());
    for (j, (target, source)) in r.each_column().zip(a.each_column()).enumerate() {
        let len = target.len().min(j + 1);
        target[..len].copy_from_slice(&source[..len]);
    }
    if q.data.is_empty() {
        return Ok(());
    }
    q.data.fill(T::default());
    q.each_column().enumerate().for_each(|(j, column)| column[j] = T::of(1.0));
    for (block, tau) in tau.chunks(BLOCK).enumerate().rev() {
        let start = block * BLOCK;
        reflect(a.view().split_at_mut(start, start).3, tau, q.view().split_at_mut(start, start).3, false)?;
    }
    Ok(())
}

//! Gaussian elimination with partial pivoting, by halves of the columns.

use faer::reborrow::{IntoConst, Reborrow, ReborrowMut};
use faer::{Accum, Conj, MatMut};

use crate::matrix::{Matrix, Number, largest, multiply, slice, substitute, subtract_multiple};

/// No more pivots than this are found one column at a time.
const PANEL: usize = 8;

fn swap_rows<T>(mut a: MatMut<T>, swaps: &[usize]) {
    for j in 0..a.ncols() {
        let column = slice(a.rb_mut().col_mut(j));
        swaps.iter().enumerate().for_each(|(row, &other)| column.swap(row, other));
    }
}

fn eliminate<T: Number>(mut a: MatMut<T>, swaps: &mut [usize]) {
    for (k, swap) in swaps.iter_mut().enumerate() {
        *swap = k + largest(&slice(a.rb_mut().col_mut(k))[k..]);
        (0..a.ncols()).for_each(|j| slice(a.rb_mut().col_mut(j)).swap(k, *swap));
        let (done, mut rest) = a.rb_mut().split_at_col_mut(k + 1);
        let (above, multipliers) = slice(done.col_mut(k)).split_at_mut(k + 1);
        if above[k] != T::default() {
            multipliers.iter_mut().for_each(|x| *x = x.over(above[k]));
        }
        for j in 0..rest.ncols() {
            let (above, below) = slice(rest.rb_mut().col_mut(j)).split_at_mut(k + 1);
            subtract_multiple(below, multipliers, above[k]);
        }
    }
}

fn factor<T: Number>(a: MatMut<T>, swaps: &mut [usize]) {
    if swaps.len() <= PANEL {
        return eliminate(a, swaps);
    }
    let half = (swaps.len() / 2).next_multiple_of(PANEL);
    let ((mut left, mut right), (first, second)) = (a.split_at_col_mut(half), swaps.split_at_mut(half));
    factor(left.rb_mut(), first);
    swap_rows(right.rb_mut(), first);
    let ((corner, below), (mut beside, mut rest)) =
        (left.split_at_row_mut(half), right.split_at_row_mut(half));
    substitute(corner.rb(), Conj::No, beside.rb_mut(), false, true);
    multiply(rest.rb_mut(), Accum::Add, below.rb(), Conj::No, beside.rb());
    factor(rest, second);
    swap_rows(below, second);
    second.iter_mut().for_each(|swap| *swap += half);
}

pub fn lu<T: Number>(mut a: Matrix<T>) -> Vec<usize> {
    let mut swaps = vec![0; a.rows.min(a.columns)];
    factor(a.view(), &mut swaps);
    swaps
}

pub fn lu_solve<T: Number>(mut factors: Matrix<T>, swaps: &[usize], mut b: Matrix<T>, adjoint: bool) {
    let factors = factors.view().into_const();
    if adjoint {
        substitute(factors.transpose(), Conj::Yes, b.view(), false, false);
        substitute(factors.transpose(), Conj::Yes, b.view(), true, true);
        for column in b.each_column() {
            swaps.iter().enumerate().rev().for_each(|(row, &other)| column.swap(row, other));
        }
    } else {
        swap_rows(b.view(), swaps);
        substitute(factors, Conj::No, b.view(), false, true);
        substitute(factors, Conj::No, b.view(), true, false);
    }
}

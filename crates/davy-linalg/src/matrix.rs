//! Matrices over slices, and the few operations that the factorisations are built from.

use faer::linalg::{matmul, triangular_solve};
use faer::reborrow::{IntoConst, ReborrowMut};
use faer::traits::ComplexField;
use faer::{Accum, ColMut, Conj, MatMut, MatRef, Par};
use num_complex::{Complex64, ComplexFloat};

pub(crate) trait Number:
    ComplexField<Real = f64> + ComplexFloat<Real = f64> + From<f64> + Default
{
    fn of(value: f64) -> Self {
        value.into()
    }

    /// `self / divisor`, which for complex numbers must not square the divisor.
    fn over(self, divisor: Self) -> Self {
        if Self::IS_REAL { self / divisor } else { self * Self::recip_impl(&divisor) }
    }

    fn times(self, factor: f64) -> Self {
        Self::mul_real_impl(&self, &factor)
    }
}

impl Number for f64 {}
impl Number for Complex64 {}

/// A matrix whose columns follow each other in `data`.
pub struct Matrix<'a, T> {
    pub data: &'a mut [T],
    pub rows: usize,
    pub columns: usize,
}

impl<T> Matrix<'_, T> {
    pub(crate) fn view(&mut self) -> MatMut<'_, T> {
        MatMut::from_column_major_slice_mut(self.data, self.rows, self.columns)
    }

    pub(crate) fn each_column(&mut self) -> impl Iterator<Item = &mut [T]> {
        self.data.chunks_exact_mut(self.rows.max(1))
    }

    pub(crate) fn clear_above_diagonal(&mut self)
    where
        T: Copy + Default,
    {
        self.each_column().enumerate().for_each(|(j, column)| column[..j].fill(T::default()));
    }
}

/// A column of part of a [`Matrix`].
pub(crate) fn slice<T>(column: ColMut<'_, T>) -> &mut [T] {
    column.try_as_col_major_mut().expect("columns are contiguous").as_slice_mut()
}

pub(crate) fn subtract_multiple<T: Number>(target: &mut [T], source: &[T], factor: T) {
    target.iter_mut().zip(source).for_each(|(target, &source)| *target -= source * factor);
}

/// The first element of the greatest `|re| + |im|`, by which LAPACK picks pivots.
pub(crate) fn largest<T: Number>(values: &[T]) -> usize {
    let mut best = (0, values[0].l1_norm());
    for (index, value) in values.iter().enumerate() {
        if value.l1_norm() > best.1 {
            best = (index, value.l1_norm());
        }
    }
    best.0
}

/// Sets `out` to `left * right`, or with `Accum::Add` subtracts that from it.
pub(crate) fn multiply<T: Number>(
    out: MatMut<T>,
    accum: Accum,
    left: MatRef<T>,
    conj: Conj,
    right: MatRef<T>,
) {
    let factor = T::of(if accum == Accum::Add { -1.0 } else { 1.0 });
    matmul::matmul_with_conj(out, accum, left, conj, right, Conj::No, factor, Par::Seq);
}

/// Overwrites `b` with `inverse(a) * b`.
pub(crate) fn substitute<T: Number>(a: MatRef<T>, conj: Conj, mut b: MatMut<T>, upper: bool, unit: bool) {
    let (a, b) = if upper { (a.reverse_rows_and_cols(), b.reverse_rows_mut()) } else { (a, b.rb_mut()) };
    if unit {
        triangular_solve::solve_unit_lower_triangular_in_place_with_conj(a, conj, b, Par::Seq);
    } else {
        triangular_solve::solve_lower_triangular_in_place_with_conj(a, conj, b, Par::Seq);
    }
}

pub(crate) fn solve_triangular<T: Number>(mut a: Matrix<T>, mut b: Matrix<T>, upper: bool, unit: bool) {
    substitute(a.view().into_const(), Conj::No, b.view(), upper, unit);
}

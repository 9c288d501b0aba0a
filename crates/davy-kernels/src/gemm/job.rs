//! A product with its output, and the ways to cut it up.

use std::ops::Range;

use super::matrix::View;
use super::{Addend, MatrixMut, Number, Product};
use crate::simd::Level;

/// `out = alpha * left * right + beta * addend`, where `left` is `rows` by `depth`.
///
/// Note [Jobs are valid]: a job is made from borrowed matrices whose shapes were checked, and lives
/// no longer than they do. So all of its views may be read over those shapes, and `out` written.
/// Jobs that run at the same time have disjoint outputs.
#[derive(Clone, Copy)]
pub struct Job<'a, T> {
    pub(super) level: Level,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) depth: usize,
    pub(super) left: View<T>,
    pub(super) right: Source<'a, T>,
    pub(super) target: Target<T>,
}

/// Stands for a matrix that is nowhere in memory. `pack(rows, columns, panel, stride)` writes that part of it,
/// element `(rows.start + i, columns.start + j)` going to `panel[i * stride + j]`.
///
/// `stride` is the level's panel width, and `columns` starts at a multiple of it and is no longer.
/// `panel` has `rows.len() * stride` elements; those past the last column may be given any value.
type Packer<'a, T> = dyn Fn(Range<usize>, Range<usize>, &mut [T], usize) + Sync + 'a;

#[derive(Clone, Copy)]
pub(super) enum Source<'a, T> {
    View(View<T>),
    /// With the row and column of the packer's matrix at which this operand starts.
    Packer(&'a Packer<'a, T>, [usize; 2]),
}

impl<T> Source<'_, T> {
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        match self {
            Source::View(view) => Source::View(view.from(row, column)),
            Source::Packer(pack, [top, left]) => Source::Packer(pack, [top + row, left + column]),
        }
    }
}

/// Where sums go, and what is done to them on the way.
#[derive(Clone, Copy)]
pub(super) struct Target<T> {
    pub out: View<T>,
    pub alpha: T,
    pub addend: Option<(T, View<T>)>,
}

impl<T: Number> Target<T> {
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        let addend = self.addend.map(|(beta, view)| (beta, view.from(row, column)));
        Target { out: self.out.from(row, column), alpha: self.alpha, addend }
    }

    /// Every `step`th column, from this one.
    #[inline(always)]
    pub fn spread(self, column: usize, step: usize) -> Self {
        let spread = |view: View<T>| view.from(0, column).t().every_nth_row(step).t();
        let addend = self.addend.map(|(beta, view)| (beta, spread(view)));
        Target { out: spread(self.out), alpha: self.alpha, addend }
    }

    /// # Safety
    /// The element must lie within the job; see Note [Jobs are valid].
    #[inline(always)]
    pub unsafe fn write(&self, row: usize, column: usize, sum: T) {
        let zero = T::from_i64(0);
        // SAFETY: by the caller's promise.
        unsafe {
            let term = self.addend.map_or(zero, |(beta, view)| beta.times_plus(*view.at(row, column), zero));
            *self.out.at(row, column) = sum.times_plus(self.alpha, term);
        }
    }
}

impl<'a, T: Number> Job<'a, T> {
    #[inline]
    pub(super) fn new(product: &Product<'a, T>, out: MatrixMut<'a, T>) -> Self {
        let (rows, columns, depth) = (out.rows, out.columns, product.left.columns());
        assert_eq!(product.left.rows(), rows);
        assert_eq!((product.right.rows(), product.right.columns()), (depth, columns));
        let right = Source::View(product.right.view);
        let addend = match product.addend {
            Addend::None => None,
            Addend::Output(beta) => Some((beta, out.view)),
            Addend::Matrix(beta, matrix) => {
                assert_eq!((matrix.rows(), matrix.columns()), (rows, columns));
                Some((beta, matrix.view))
            }
        };
        let addend = addend.filter(|&(beta, _)| beta != T::from_i64(0));
        let target = Target { out: out.view, alpha: product.alpha, addend };
        Job { level: product.level, rows, columns, depth, left: product.left.view, right, target }
    }

    /// The job that computes this part of the output.
    pub(super) fn part(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        Job {
            rows: rows.len(),
            columns: columns.len(),
            left: self.left.from(rows.start, 0),
            right: self.right.from(0, columns.start),
            target: self.target.from(rows.start, columns.start),
            ..*self
        }
    }

    /// The job that sums over this part of the depth alone.
    pub(super) fn slab(&self, depth: Range<usize>, target: Target<T>) -> Self {
        assert!(depth.end <= self.depth);
        let (left, right) = (self.left.from(0, depth.start), self.right.from(depth.start, 0));
        Job { depth: depth.len(), left, right, target, ..*self }
    }

    /// Jobs of at most this depth that, run in order, make up this one.
    pub(super) fn slabs(&self, depth: usize) -> impl Iterator<Item = Self> {
        (0..self.depth.div_ceil(depth)).map(move |index| self.nth_slab(depth, index))
    }

    /// One of the [`slabs`](Self::slabs).
    pub(super) fn nth_slab(&self, depth: usize, index: usize) -> Self {
        let accumulating = Target { addend: Some((T::from_i64(1), self.target.out)), ..self.target };
        let target = if index == 0 { self.target } else { accumulating };
        self.slab(index * depth..self.depth.min((index + 1) * depth), target)
    }

    /// Writes the output from its sums, which lie in row-major order.
    pub(super) fn finish(&self, sums: &[T]) {
        assert_eq!(sums.len(), self.rows * self.columns);
        let target = self.target;
        for (row, sums) in (0..self.rows).zip(sums.chunks_exact(self.columns.max(1))) {
            // SAFETY: the element lies within the job.
            sums.iter().enumerate().for_each(|(column, &sum)| unsafe { target.write(row, column, sum) });
        }
    }

    /// The same job with its operands swapped and everything transposed, unless it has a packer.
    pub(super) fn t(&self) -> Option<Self> {
        let Source::View(right) = self.right else { return None };
        let Target { out, alpha, addend } = self.target;
        let target = Target { out: out.t(), alpha, addend: addend.map(|(beta, view)| (beta, view.t())) };
        let (rows, columns) = (self.columns, self.rows);
        Some(Job { rows, columns, left: right.t(), right: Source::View(self.left.t()), target, ..*self })
    }
}

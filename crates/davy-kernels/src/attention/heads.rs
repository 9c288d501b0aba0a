//! The operands and results of attention, as a matrix for each head.

use std::marker::PhantomData;
use std::ops::Range;

use crate::gemm::{Matrix, MatrixMut};
use crate::layout::Layout;

/// A matrix for each batch entry and head, with strides for those two, the rows and the columns.
#[derive(Clone, Copy)]
pub struct Heads<'a> {
    pub data: &'a [f32],
    pub strides: [usize; 4],
}

impl<'a> Heads<'a> {
    pub(super) fn matrix(&self, entry: usize, head: usize, shape: [usize; 2]) -> Matrix<'a, f32> {
        let [entry_stride, head_stride, strides @ ..] = self.strides;
        // An empty matrix may start anywhere.
        Matrix::new(
            self.data.get(entry * entry_stride + head * head_stride..).unwrap_or_default(),
            shape,
            strides,
        )
    }
}

/// A result of the shape `[batch, heads, positions, features]`, whose features are contiguous.
pub struct HeadsMut<'a> {
    pub data: &'a mut [f32],
    /// Those of the first three dimensions.
    pub strides: [usize; 3],
}

/// A result whose parts several tasks write at once.
pub(super) struct SharedHeads<'a> {
    start: *mut f32,
    shape: [usize; 4],
    strides: [usize; 3],
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: it only hands out parts that its callers promise are disjoint.
unsafe impl Sync for SharedHeads<'_> {}

impl<'a> SharedHeads<'a> {
    pub fn new(HeadsMut { data, strides }: HeadsMut<'a>, shape: [usize; 4]) -> Self {
        let layout = Layout::new(shape[..].into(), strides.into_iter().chain([1]).collect(), 0);
        assert!(layout.is_some_and(|layout| layout.is_injective() && layout.extent() <= data.len()));
        SharedHeads { start: data.as_mut_ptr(), shape, strides, borrow: PhantomData }
    }

    /// The same rows, one for each head, with those of every `together` neighbouring heads as one matrix.
    pub fn regrouped(self, together: usize) -> Self {
        let ([batch, heads, positions, features], [entry, head, _]) = (self.shape, self.strides);
        assert_eq!(positions, 1);
        let shape = [batch, heads / together, together, features];
        SharedHeads { shape, strides: [entry, head * together, head], ..self }
    }

    /// # Safety
    /// No other matrix from this value that shares one of these rows may be alive.
    pub unsafe fn matrix(&self, entry: usize, head: usize, rows: Range<usize>) -> MatrixMut<'a, f32> {
        let [batch, heads, positions, features] = self.shape;
        assert!(entry < batch && head < heads && rows.end <= positions);
        let [entry_stride, head_stride, row_stride] = self.strides;
        let start =
            self.start.wrapping_add(entry * entry_stride + head * head_stride + rows.start * row_stride);
        // SAFETY: in bounds by the checks here and in `new`, and unaliased by the caller's promise.
        unsafe { MatrixMut::from_raw(start, [rows.len(), features], row_stride) }
    }
}

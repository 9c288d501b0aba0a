//! Strided matrices over slices.

use std::marker::PhantomData;
use std::ops::Range;

/// The address of a matrix and its strides, without its shape or a borrow.
pub(super) struct View<T> {
    pub start: *mut T,
    pub row_stride: usize,
    pub column_stride: usize,
}

// SAFETY: an address gives no access by itself; whoever reads or writes through it answers for that.
unsafe impl<T: Sync> Sync for View<T> {}

impl<T> Clone for View<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for View<T> {}

impl<T> View<T> {
    #[inline(always)]
    pub fn row_major(start: *mut T, row_stride: usize) -> Self {
        View { start, row_stride, column_stride: 1 }
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut T {
        let offset = row.wrapping_mul(self.row_stride).wrapping_add(column.wrapping_mul(self.column_stride));
        self.start.wrapping_add(offset)
    }

    /// The part whose first element is this one.
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        View { start: self.at(row, column), ..self }
    }

    #[inline(always)]
    pub fn cast<U>(self) -> View<U> {
        View { start: self.start.cast(), row_stride: self.row_stride, column_stride: self.column_stride }
    }

    #[inline(always)]
    pub fn every_nth_row(self, n: usize) -> Self {
        View { row_stride: self.row_stride * n, ..self }
    }

    #[inline(always)]
    pub fn t(self) -> Self {
        View { start: self.start, row_stride: self.column_stride, column_stride: self.row_stride }
    }
}

/// A matrix with any strides.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    pub(super) view: View<T>,
    rows: usize,
    columns: usize,
    borrow: PhantomData<&'a [T]>,
}

impl<'a, T> Matrix<'a, T> {
    /// Element `(i, j)` is `data[i * strides[0] + j * strides[1]]`.
    #[inline]
    pub fn new(data: &'a [T], [rows, columns]: [usize; 2], [row_stride, column_stride]: [usize; 2]) -> Self {
        assert!(span([rows, columns], [row_stride, column_stride]) <= data.len());
        let view = View { start: data.as_ptr().cast_mut(), row_stride, column_stride };
        Matrix { view, rows, columns, borrow: PhantomData }
    }

    #[inline]
    pub fn row_major(data: &'a [T], rows: usize, columns: usize) -> Self {
        Matrix::new(data, [rows, columns], [columns, 1])
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline]
    pub fn columns(&self) -> usize {
        self.columns
    }

    #[inline]
    pub fn strides(&self) -> [usize; 2] {
        [self.view.row_stride, self.view.column_stride]
    }

    #[inline]
    pub fn first_column_repeated(self, columns: usize) -> Self {
        assert!(self.columns > 0);
        Matrix { view: View { column_stride: 0, ..self.view }, columns, ..self }
    }

    /// The transpose.
    #[inline]
    pub fn t(self) -> Self {
        Matrix { view: self.view.t(), rows: self.columns, columns: self.rows, borrow: PhantomData }
    }

    #[inline]
    pub fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        let view = self.view.from(rows.start, columns.start);
        Matrix { view, rows: rows.len(), columns: columns.len(), borrow: PhantomData }
    }
}

/// A matrix to be written, whose rows are contiguous and do not overlap.
pub struct MatrixMut<'a, T> {
    pub(super) view: View<T>,
    pub(super) rows: usize,
    pub(super) columns: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T> MatrixMut<'a, T> {
    /// Element `(i, j)` is `data[i * row_stride + j]`.
    #[inline]
    pub fn new(data: &'a mut [T], [rows, columns]: [usize; 2], row_stride: usize) -> Self {
        assert!(span([rows, columns], [row_stride, 1]) <= data.len());
        // SAFETY: the elements lie within `data`, which is borrowed exclusively.
        unsafe { MatrixMut::from_raw(data.as_mut_ptr(), [rows, columns], row_stride) }
    }

    #[inline]
    pub fn row_major(data: &'a mut [T], rows: usize, columns: usize) -> Self {
        MatrixMut::new(data, [rows, columns], columns)
    }

    /// For tasks whose outputs interleave, and so cannot each hold a slice.
    ///
    /// # Safety
    /// The elements must be initialised, valid for writes and used by nothing else during `'a`.
    #[inline]
    pub unsafe fn from_raw(start: *mut T, [rows, columns]: [usize; 2], row_stride: usize) -> Self {
        assert!(rows <= 1 || columns <= row_stride);
        MatrixMut { view: View::row_major(start, row_stride), rows, columns, borrow: PhantomData }
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Borrows some of the rows.
    #[inline]
    pub fn rows_mut(&mut self, rows: Range<usize>) -> MatrixMut<'_, T> {
        assert!(rows.end <= self.rows);
        let view = self.view.from(rows.start, 0);
        MatrixMut { view, rows: rows.len(), columns: self.columns, borrow: PhantomData }
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [T] {
        assert!(row < self.rows);
        // SAFETY: the row belongs to this matrix, which is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.view.at(row, 0), self.columns) }
    }
}

/// The length of the shortest slice that holds such a matrix.
#[inline]
fn span([rows, columns]: [usize; 2], [row_stride, column_stride]: [usize; 2]) -> usize {
    if rows == 0 || columns == 0 {
        return 0;
    }
    let last =
        (rows - 1).saturating_mul(row_stride).saturating_add((columns - 1).saturating_mul(column_stride));
    last.saturating_add(1)
}

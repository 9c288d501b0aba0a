//! Copies of operands, laid out for the kernels.

use std::cell::Cell;

use bytemuck::{Pod, Zeroable};
use fearless_simd::{Simd, SimdBase};

use super::job::Source;
use super::matrix::View;
use super::tile::{load, panel_width, store, vectors};
use super::{Matrix, MatrixMut, Real};
use crate::dispatch;
use crate::simd::Level;
use crate::simd::prefetch;

/// The size of a thread's workspace. It does not grow with the input.
const WORKSPACE_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

thread_local!(static SPARE: Cell<Vec<Line>> = const { Cell::new(Vec::new()) });

/// Lends the calling thread's workspace, which stays in its cache from call to call.
#[inline]
pub fn with_workspace<T: Pod>(work: impl FnOnce(&mut [T])) {
    let mut lines = SPARE.try_with(Cell::take).unwrap_or_default();
    lines.resize(WORKSPACE_BYTES / size_of::<Line>(), Line::zeroed());
    work(bytemuck::cast_slice_mut(&mut lines));
    let _ = SPARE.try_with(|spare| spare.set(lines));
}

/// Copies a matrix on the calling thread, with SIMD if it is contiguous along either side.
pub fn copy<T: Real>(level: Level, from: Matrix<T>, to: MatrixMut<T>) {
    assert_eq!((from.rows(), from.columns()), (to.rows, to.columns));
    // SAFETY: both are borrowed over this shape.
    unsafe { copy_view(level, from.view, to.rows, to.columns, to.view) }
}

/// # Safety
/// Both views must be valid over this shape, and disjoint. The rows of `to` must be contiguous.
pub(super) unsafe fn copy_view<T: Real>(
    level: Level,
    from: View<T>,
    rows: usize,
    columns: usize,
    to: View<T>,
) {
    // SAFETY: by the caller's promise.
    dispatch!(level, simd => unsafe { copy_with(simd, from, rows, columns, to) })
}

#[inline(always)]
unsafe fn copy_with<S: Simd, T: Real>(simd: S, from: View<T>, rows: usize, columns: usize, to: View<T>) {
    let to = View::row_major(to.start, to.row_stride);
    let lanes = <T::Vector<S>>::LEN;
    // SAFETY: every index is below `rows` or `columns`, and vectors run along strides of one.
    unsafe {
        let (rows_done, columns_done) = if from.column_stride == 1 {
            for i in 0..rows {
                for j in 0..columns / lanes {
                    store(load::<S, T::Vector<S>>(simd, from.at(i, 0).add(j * lanes)), to.at(i, j * lanes));
                }
            }
            (rows, columns / lanes * lanes)
        } else if from.row_stride == 1 {
            let from = View::row_major(from.start, from.column_stride);
            // The longer side goes outside, so that the cache lines of the shorter are used whole.
            if rows > columns {
                for i in 0..rows / 4 {
                    for j in 0..columns / 4 {
                        transpose_quads(simd, from.from(4 * j, 4 * i), to.from(4 * i, 4 * j));
                    }
                }
            } else {
                for j in 0..columns / 4 {
                    for ahead in 4 * j + 12..columns.min(4 * j + 16) {
                        (0..rows.min(64).div_ceil(16)).for_each(|line| prefetch(from.at(ahead, 16 * line)));
                    }
                    for i in 0..rows / 4 {
                        transpose_quads(simd, from.from(4 * j, 4 * i), to.from(4 * i, 4 * j));
                    }
                }
            }
            (rows / 4 * 4, columns / 4 * 4)
        } else {
            (0, 0)
        };
        for j in columns_done..columns {
            (0..rows_done).for_each(|i| *to.at(i, j) = *from.at(i, j));
        }
        for i in rows_done..rows {
            (0..columns).for_each(|j| *to.at(i, j) = *from.at(i, j));
        }
    }
}

#[inline(always)]
unsafe fn transpose_quads<S: Simd, T: Real>(simd: S, from: View<T>, to: View<T>) {
    // SAFETY: the caller promises four contiguous rows of four on both sides.
    unsafe {
        let (low_even, high_even) =
            load::<S, T::Quad<S>>(simd, from.at(0, 0)).interleave(load::<S, T::Quad<S>>(simd, from.at(2, 0)));
        let (low_odd, high_odd) =
            load::<S, T::Quad<S>>(simd, from.at(1, 0)).interleave(load::<S, T::Quad<S>>(simd, from.at(3, 0)));
        let ((first, second), (third, fourth)) =
            (low_even.interleave(low_odd), high_even.interleave(high_odd));
        store(first, to.at(0, 0));
        store(second, to.at(1, 0));
        store(third, to.at(2, 0));
        store(fourth, to.at(3, 0));
    }
}

/// Fills the start of `panels` with the first `depth` rows and `columns` columns of `source`.
///
/// # Safety
/// `source` must be valid over that shape.
pub(super) unsafe fn pack_panels<T: Real>(
    level: Level,
    source: Source<T>,
    depth: usize,
    columns: usize,
    panels: &mut [T],
) {
    let width = panel_width::<T>(level);
    let panels = &mut panels[..columns.next_multiple_of(width) * depth];
    if !columns.is_multiple_of(width) {
        // The spare lanes are never stored, but stale subnormal numbers in them would be slow.
        panels[columns / width * width * depth..].fill(T::from_i64(0));
    }
    let mut packed = 0;
    if let Source::View(view) = source
        && view.column_stride == 1
    {
        packed = columns / width * width;
        // SAFETY: whole panels lie within `source`, and `panels` has room for them.
        dispatch!(level, simd => unsafe { pack_rows(simd, view, depth, packed, panels.as_mut_ptr()) });
    }
    for column in (packed..columns).step_by(width) {
        let (count, panel) = (width.min(columns - column), &mut panels[column * depth..][..depth * width]);
        match source.from(0, column) {
            // SAFETY: the part lies within `source`, and `panel` has its rows.
            Source::View(view) => unsafe {
                copy_view(level, view, depth, count, View::row_major(panel.as_mut_ptr(), width))
            },
            Source::Packer(pack, [top, left]) => pack(top..top + depth, left..left + count, panel, width),
        }
    }
}

/// Packs whole panels from contiguous rows. It reads a few rows at a time from end to end, while
/// the next few are fetched.
#[inline(always)]
unsafe fn pack_rows<S: Simd, T: Real>(simd: S, from: View<T>, depth: usize, columns: usize, panels: *mut T) {
    const BAND: usize = 8;
    let (from, lanes) = (View::row_major(from.start, from.row_stride), <T::Vector<S>>::LEN);
    let width = vectors::<S>() * lanes;
    for top in (0..depth).step_by(BAND) {
        for column in (0..columns).step_by(width) {
            for row in top..depth.min(top + BAND) {
                prefetch(from.at(row + BAND, column));
                for j in (0..width).step_by(lanes) {
                    // SAFETY: the caller promises these columns and room for their panels.
                    unsafe {
                        let vector: T::Vector<S> = load(simd, from.at(row, column + j));
                        store(vector, panels.add(column * depth + row * width + j));
                    }
                }
            }
        }
    }
}

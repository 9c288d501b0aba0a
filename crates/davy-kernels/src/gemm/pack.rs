//! Copies of operands, laid out for the kernels.

use std::cell::Cell;

use bytemuck::{Pod, Zeroable};
use fearless_simd::{Simd, SimdBase};

use super::job::Source;
use super::matrix::View;
use super::tile::{ROWS, load, panel_width, store, strips, vectors};
use super::{Matrix, MatrixMut, Real};
use crate::dispatch;
use crate::simd::{Level, prefetch};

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

/// # Safety
/// As for [`copy_view`].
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
            #[cfg(target_arch = "x86_64")]
            if const { size_of::<T>() == 4 && <T::Vector<S>>::LEN >= 8 }
                && columns.is_multiple_of(8)
                && rows.is_multiple_of(4)
            {
                return transpose_wide(from.cast(), rows, columns, to.cast());
            }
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

/// Fills `rows` by `columns` of `to`, multiples of four and eight, with the transpose of `from`.
///
/// # Safety
/// As for [`copy_view`], and the CPU must have AVX.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn transpose_wide(from: View<f32>, rows: usize, columns: usize, to: View<f32>) {
    use std::arch::x86_64::{_mm256_loadu2_m128, _mm256_storeu_ps, _mm256_unpackhi_ps, _mm256_unpacklo_ps};
    macro_rules! block {
        ($i:expr, $j:expr) => {
            let (from, to) = (from.from($j, $i), to.from($i, $j));
            let (a, b) = (
                _mm256_loadu2_m128(from.at(4, 0), from.at(0, 0)),
                _mm256_loadu2_m128(from.at(5, 0), from.at(1, 0)),
            );
            let (c, d) = (
                _mm256_loadu2_m128(from.at(6, 0), from.at(2, 0)),
                _mm256_loadu2_m128(from.at(7, 0), from.at(3, 0)),
            );
            let (low_even, high_even) = (_mm256_unpacklo_ps(a, c), _mm256_unpackhi_ps(a, c));
            let (low_odd, high_odd) = (_mm256_unpacklo_ps(b, d), _mm256_unpackhi_ps(b, d));
            _mm256_storeu_ps(to.at(0, 0), _mm256_unpacklo_ps(low_even, low_odd));
            _mm256_storeu_ps(to.at(1, 0), _mm256_unpackhi_ps(low_even, low_odd));
            _mm256_storeu_ps(to.at(2, 0), _mm256_unpacklo_ps(high_even, high_odd));
            _mm256_storeu_ps(to.at(3, 0), _mm256_unpackhi_ps(high_even, high_odd));
        };
    }
    // SAFETY: every block lies within that shape.
    unsafe {
        for j in (0..columns).step_by(8) {
            if rows <= columns {
                for ahead in j + 16..columns.min(j + 24) {
                    (0..rows.min(64).div_ceil(16)).for_each(|line| prefetch(from.at(ahead, 16 * line)));
                }
            }
            for i in 0..rows / 4 {
                block!(4 * i, j);
            }
        }
    }
}

/// # Safety
/// Both views must have four contiguous rows of four.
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
///
/// # Safety
/// `from` must be valid over `depth` by `columns`, and `panels` have room for as many elements.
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

/// The elements that a packed strip takes up. The padding takes what a wide copy spills, and keeps the
/// strips out of each other's cache sets.
pub fn strip_size(depth: usize) -> usize {
    (depth * ROWS + 2).next_multiple_of(32) + 16
}

/// Packs the [`strips`] of a left operand, each as `depth` steps of [`ROWS`] elements.
///
/// # Safety
/// `from` must be valid over `rows` by `depth`.
pub(super) unsafe fn pack_strips<T: Real>(
    level: Level,
    from: View<T>,
    rows: usize,
    depth: usize,
    to: &mut [T],
) {
    /// The steps that are read side by side, while as many more are fetched.
    const STEPS: usize = 8;
    /// A whole vector is quicker to copy than part of one.
    const WIDE: usize = 8;
    let size = strip_size(depth);
    let to = to[..rows.div_ceil(ROWS) * size].as_mut_ptr();
    // SAFETY: each read is of rows below `rows`, and each write within a strip's size.
    dispatch!(level, _ => unsafe {
        for first in (0..depth).step_by(STEPS) {
            let steps = STEPS.min(depth - first);
            for (number, (row, count)) in strips(rows).enumerate() {
                let (from, to) = (from.from(row, first), to.add(number * size + first * ROWS));
                if from.row_stride == 1 && row + WIDE <= rows && steps == STEPS {
                    if number % 2 == 0 {
                        (STEPS..2 * STEPS).for_each(|step| prefetch(from.at(WIDE, step)));
                    }
                    for step in 0..STEPS {
                        to.add(step * ROWS).copy_from_nonoverlapping(from.start.add(step * from.column_stride), WIDE);
                    }
                } else if from.row_stride == 1 && count == ROWS {
                    (0..steps).for_each(|step| to.add(step * ROWS).copy_from_nonoverlapping(from.at(0, step), ROWS));
                } else {
                    for step in 0..steps {
                        (0..count).for_each(|i| *to.add(step * ROWS + i) = *from.at(i, step));
                    }
                }
            }
        }
    })
}

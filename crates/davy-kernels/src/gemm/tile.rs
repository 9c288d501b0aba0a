//! Micro-kernels: a few rows times a panel of columns, with every sum in a register.

use fearless_simd::{Simd, SimdBase, SimdFloat};

use super::Real;
use super::job::Target;
use super::matrix::View;
use crate::dispatch;
use crate::simd::Level;

/// The most rows in a tile.
pub const ROWS: usize = 6;

/// Vectors in each row of a tile: what 32 registers hold, or else 16.
#[inline(always)]
pub const fn vectors<S: Simd>() -> usize {
    if cfg!(target_arch = "aarch64") || <S::f32s as SimdBase<S>>::LEN == 16 { 4 } else { 2 }
}

#[inline]
pub fn panel_width<T: Real>(level: Level) -> usize {
    #[inline(always)]
    fn width<T: Real, S: Simd>(_: S) -> usize {
        vectors::<S>() * <T::Vector<S>>::LEN
    }
    dispatch!(level, simd => width::<T, _>(simd))
}

#[inline(always)]
pub unsafe fn load<S: Simd, V: SimdBase<S>>(simd: S, from: *const V::Element) -> V {
    // SAFETY: the caller promises a whole vector.
    V::from_slice(simd, unsafe { std::slice::from_raw_parts(from, V::LEN) })
}

#[inline(always)]
pub unsafe fn store<S: Simd, V: SimdBase<S>>(value: V, to: *mut V::Element) {
    // SAFETY: the caller promises room for a whole vector.
    value.store_slice(unsafe { std::slice::from_raw_parts_mut(to, V::LEN) });
}

/// Starts to fetch a cache line. Any address will do.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast())
    };
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// The right operand as the micro-kernels read it: panels whose rows are contiguous.
#[derive(Clone, Copy)]
pub struct Panels<T> {
    pub start: *const T,
    pub row_stride: usize,
    pub panel_stride: usize,
}

/// Up to [`ROWS`] rows of the left operand times some panels.
pub struct Strip<T> {
    pub columns: usize,
    pub depth: usize,
    pub left: View<T>,
    pub right: Panels<T>,
    pub target: Target<T>,
}

impl<T: Real> Strip<T> {
    /// # Safety
    /// The views must be valid as a job's are, and the last panel readable to the end of a vector.
    #[inline]
    pub unsafe fn run(&self, level: Level, rows: usize) {
        let kernels: [unsafe fn(&Self, Level); ROWS] =
            [Self::of::<1>, Self::of::<2>, Self::of::<3>, Self::of::<4>, Self::of::<5>, Self::of::<6>];
        // SAFETY: by the caller's promise.
        unsafe { kernels[rows - 1](self, level) }
    }

    unsafe fn of<const R: usize>(&self, level: Level) {
        // SAFETY: by the promise to `run`.
        dispatch!(level, simd => unsafe { self.tiles::<_, R>(simd) })
    }

    #[inline(always)]
    unsafe fn tiles<S: Simd, const R: usize>(&self, simd: S) {
        let lanes = <T::Vector<S>>::LEN;
        let width = vectors::<S>() * lanes;
        let (mut column, mut panel) = (0, self.right.start);
        // SAFETY: each tile starts within the strip, and its last vector does too.
        unsafe {
            while column + width - lanes < self.columns {
                if const { vectors::<S>() == 4 } {
                    self.tile::<S, R, 4>(simd, panel, column);
                } else {
                    self.tile::<S, R, 2>(simd, panel, column);
                }
                (column, panel) = (column + width, panel.wrapping_add(self.right.panel_stride));
            }
            while column < self.columns {
                self.tile::<S, R, 1>(simd, panel, column);
                (column, panel) = (column + lanes, panel.wrapping_add(lanes));
            }
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
    unsafe fn tile<S: Simd, const R: usize, const V: usize>(&self, simd: S, panel: *const T, column: usize) {
        let lanes = <T::Vector<S>>::LEN;
        let zero = <T::Vector<S>>::splat(simd, T::from_i64(0));
        let mut sums = [[zero; V]; R];
        for i in 0..R {
            prefetch(self.target.out.at(i, column + V * lanes - 1));
        }
        let (mut left, mut right) = (self.left, panel);
        // SAFETY: `R` rows, `depth` steps and `V` vectors lie within the strip's operands. Whole
        // vectors are written only where the output has as many contiguous columns.
        unsafe {
            for _ in 0..self.depth {
                let mut row = [zero; V];
                for j in 0..V {
                    row[j] = load(simd, right.add(j * lanes));
                }
                for i in 0..R {
                    let factor = <T::Vector<S>>::splat(simd, *left.at(i, 0));
                    for j in 0..V {
                        sums[i][j] = factor.mul_add(row[j], sums[i][j]);
                    }
                }
                (left, right) = (left.from(0, 1), right.wrapping_add(self.right.row_stride));
            }

            let Target { out, alpha, addend } = self.target;
            let scattered = out.column_stride != 1 || addend.is_some_and(|(_, view)| view.column_stride > 1);
            if scattered || column + V * lanes > self.columns {
                let spilled = sums;
                return self.write_singly(
                    View::row_major(spilled.as_ptr().cast_mut().cast(), V * lanes),
                    R,
                    column,
                    V * lanes,
                );
            }
            macro_rules! write {
                (|$sum:ident, $i:pat_param, $j:pat_param| $value:expr) => {
                    for i in 0..R {
                        for j in 0..V {
                            let ($sum, $i, $j) = (sums[i][j], i, column + j * lanes);
                            store($value, out.at(i, 0).add(column + j * lanes));
                        }
                    }
                };
            }
            match addend {
                None => write!(|sum, _, _| sum * alpha),
                Some((beta, view)) if view.column_stride == 0 => {
                    write!(|sum, i, _| sum.mul_add(alpha, beta * *view.at(i, 0)))
                }
                Some((beta, view)) => {
                    write!(|sum, i, j| sum
                        .mul_add(alpha, load::<S, T::Vector<S>>(simd, view.at(i, 0).add(j)) * beta))
                }
            }
        }
    }

    #[inline(never)]
    unsafe fn write_singly(&self, sums: View<T>, rows: usize, column: usize, width: usize) {
        let target = self.target.from(0, column);
        for i in 0..rows {
            for j in 0..width.min(self.columns - column) {
                // SAFETY: the element lies within the tile and the strip.
                unsafe { target.write(i, j, *sums.at(i, j)) };
            }
        }
    }
}

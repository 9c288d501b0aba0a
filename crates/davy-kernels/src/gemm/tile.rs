//! Micro-kernels: a few rows times a panel of columns, with every sum in a register.

use fearless_simd::{Simd, SimdBase, SimdFloat};

use super::Real;
use super::job::Target;
use super::matrix::View;
use crate::dispatch;
use crate::simd::{Level, prefetch};

/// The most rows in a tile.
pub const ROWS: usize = 6;

/// Steps in one turn of a full tile's loop. When a core's other hardware thread is busy, it is the
/// number of instructions that limits a tile, and a loop's own are a quarter of a single step's.
const UNROLL: usize = 4;

/// Vectors in each row of a tile: what 32 registers hold, or else 16.
#[inline(always)]
pub const fn vectors<S: Simd>() -> usize {
    if cfg!(target_arch = "aarch64") || <S::f32s as SimdBase<S>>::LEN == 16 { 4 } else { 2 }
}

/// The elements in a vector, and the columns in a panel.
#[inline(always)]
pub fn widths<T: Real>(level: Level) -> [usize; 2] {
    #[inline(always)]
    fn of<T: Real, S: Simd>(_: S) -> [usize; 2] {
        [<T::Vector<S>>::LEN, vectors::<S>() * <T::Vector<S>>::LEN]
    }
    // A dispatch would be a call, which small products notice.
    match level {
        #[cfg(target_arch = "x86_64")]
        Level::Sse2(simd) => of::<T, _>(simd),
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(simd) => of::<T, _>(simd),
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(simd) => of::<T, _>(simd),
        #[cfg(target_arch = "aarch64")]
        Level::Neon(simd) => of::<T, _>(simd),
    }
}

/// The number of columns that the micro-kernels of `level` compute at once.
#[inline(always)]
pub fn panel_width<T: Real>(level: Level) -> usize {
    widths::<T>(level)[1]
}

/// The first row and the height of each strip of so many rows. Two middling strips are faster than a
/// full one and one too thin to hide latency.
#[inline(always)]
pub fn strips(rows: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    let from = move |row: usize| match rows - row {
        0 => None,
        rest @ ..=ROWS => Some((row, rest)),
        rest => Some((row, rest.div_ceil(2).min(ROWS))),
    };
    std::iter::successors(from(0), move |&(row, count)| from(row + count))
}

/// Hides where an address came from, so that the compiler leaves the arithmetic on it as written.
#[inline(always)]
fn opaque<T>(pointer: *const T) -> *const T {
    let mut address = pointer.addr();
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {0} */", inout(reg) address, options(nomem, nostack, preserves_flags)) };
    pointer.with_addr(address)
}

/// # Safety
/// A whole vector must be readable at `from`.
#[inline(always)]
pub unsafe fn load<S: Simd, V: SimdBase<S>>(simd: S, from: *const V::Element) -> V {
    // SAFETY: the caller promises a whole vector.
    V::load_array(simd, unsafe { from.cast::<V::Array>().read_unaligned() })
}

/// # Safety
/// A whole vector must be writable at `to`.
#[inline(always)]
pub unsafe fn store<S: Simd, V: SimdBase<S>>(value: V, to: *mut V::Element) {
    // SAFETY: the caller promises room for a whole vector.
    unsafe { to.cast::<V::Array>().write_unaligned(value.to_array()) };
}

/// The right operand as the micro-kernels read it: panels whose rows are contiguous.
#[derive(Clone, Copy)]
pub struct Panels<T> {
    pub start: *const T,
    pub row_stride: usize,
    pub panel_stride: usize,
}

/// Memory to fetch for later: step `p` of tile `t` asks for element `(t, p)`, in the first `tiles`.
#[derive(Clone, Copy)]
pub struct Lookahead<T> {
    pub view: View<T>,
    pub tiles: usize,
}

impl<T> Lookahead<T> {
    pub const NONE: Self =
        Lookahead { view: View { start: std::ptr::null_mut(), row_stride: 0, column_stride: 0 }, tiles: 0 };
}

/// Up to [`ROWS`] rows of the left operand times some panels.
pub struct Strip<T> {
    pub columns: usize,
    pub depth: usize,
    pub left: View<T>,
    pub right: Panels<T>,
    pub target: Target<T>,
    /// The first tiles serve the first, and those that follow the second.
    pub lookaheads: [Lookahead<T>; 2],
}

impl<T: Real> Strip<T> {
    /// # Safety
    /// The views must be valid as a job's are, and the last panel readable to the end of a vector.
    /// The private methods below ask the same.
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

    /// Makes the compiler read the fields again, rather than fill registers and stack with them.
    #[inline(always)]
    fn afresh(&self) -> &Self {
        // SAFETY: it is the same address.
        unsafe { &*opaque(self) }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
    unsafe fn tile<S: Simd, const R: usize, const V: usize>(&self, simd: S, panel: *const T, column: usize) {
        let Strip { mut depth, left, right, target, ref lookaheads, .. } = *self.afresh();
        let lanes = <T::Vector<S>>::LEN;
        let zero = <T::Vector<S>>::splat(simd, T::from_i64(0));
        let mut sums = [[zero; V]; R];
        for i in 0..R {
            prefetch(target.out.at(i, column + V * lanes - 1));
        }
        let index = column / (vectors::<S>() * lanes);
        let (lookahead, index) = match index.checked_sub(lookaheads[0].tiles) {
            None => (&lookaheads[0], index),
            Some(index) => (&lookaheads[1], index),
        };
        let (mut ahead, ahead_step) = match index < lookahead.tiles {
            true => (lookahead.view.at(index, 0).cast_const(), lookahead.view.column_stride),
            false => (panel, 0),
        };
        // Three rows are within one addressing mode of each half. Left to itself, the compiler
        // finds each row from the one before, a chain that is slower than the arithmetic.
        let (mut halves, mut panel) = ([left.at(0, 0).cast_const(), left.at(3, 0)], panel);
        macro_rules! step {
            (|$i:ident| $factor:expr) => {
                let mut row = [zero; V];
                for j in 0..V {
                    row[j] = load(simd, panel.add(j * lanes));
                }
                for $i in 0..R {
                    let factor = <T::Vector<S>>::splat(simd, *$factor);
                    for j in 0..V {
                        sums[$i][j] = factor.mul_add(row[j], sums[$i][j]);
                    }
                }
                panel = panel.wrapping_add(right.row_stride);
            };
        }
        // SAFETY: `R` rows, `depth` steps and `V` vectors lie within the strip's operands.
        unsafe {
            // One fetch in a turn is enough while a turn stays within a cache line.
            if R == ROWS && V > 1 && ahead_step <= 64 / UNROLL / size_of::<T>() {
                if left.column_stride == 1 {
                    while depth >= UNROLL {
                        for turn in 0..UNROLL {
                            step!(|i| halves[i / 3].add(i % 3 * left.row_stride).add(turn));
                        }
                        halves =
                            [opaque(halves[0].wrapping_add(UNROLL)), opaque(halves[1].wrapping_add(UNROLL))];
                        prefetch(ahead);
                        (panel, ahead) = (opaque(panel), ahead.wrapping_add(UNROLL * ahead_step));
                        depth -= UNROLL;
                    }
                } else if left.row_stride == 1 {
                    while depth >= UNROLL {
                        for turn in 0..UNROLL {
                            step!(|i| halves[0].add(turn * left.column_stride).add(i));
                        }
                        halves[0] = opaque(halves[0].wrapping_add(UNROLL * left.column_stride));
                        prefetch(ahead);
                        (panel, ahead) = (opaque(panel), ahead.wrapping_add(UNROLL * ahead_step));
                        depth -= UNROLL;
                    }
                    halves[1] = halves[0].wrapping_add(3);
                }
            }
            for _ in 0..depth {
                step!(|i| halves[i / 3].add(i % 3 * left.row_stride));
                for half in 0..R.div_ceil(3) {
                    halves[half] = opaque(halves[half].wrapping_add(left.column_stride));
                }
                prefetch(ahead);
                ahead = ahead.wrapping_add(ahead_step);
            }
            self.afresh().write(simd, sums, column);
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
    unsafe fn write<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        sums: [[T::Vector<S>; V]; R],
        column: usize,
    ) {
        let lanes = <T::Vector<S>>::LEN;
        let Target { out, alpha, addend } = self.target;
        let scattered = out.column_stride != 1 || addend.is_some_and(|(_, view)| view.column_stride > 1);
        // SAFETY: the caller promises a tile that starts within the strip. Whole vectors are used only
        // where the output has as many contiguous columns.
        unsafe {
            if scattered || column + V * lanes > self.columns {
                let mut spilled = [[sums[0][0].to_array(); V]; R];
                for i in 0..R {
                    for j in 0..V {
                        spilled[i][j] = sums[i][j].to_array();
                    }
                }
                let sums = View::row_major(spilled.as_mut_ptr().cast(), V * lanes);
                return self.write_singly::<R>(sums, column, V * lanes);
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
                Some((beta, view)) => write!(|sum, i, j| {
                    sum.mul_add(alpha, load::<S, T::Vector<S>>(simd, view.at(i, 0).add(j)) * beta)
                }),
            }
        }
    }

    #[inline(never)]
    unsafe fn write_singly<const R: usize>(&self, sums: View<T>, column: usize, width: usize) {
        let target = self.target.from(0, column);
        for j in 0..width.min(self.columns - column) {
            // SAFETY: the elements lie within the tile and the strip.
            (0..R).for_each(|i| unsafe { target.write(i, j, *sums.at(i, j)) });
        }
    }
}

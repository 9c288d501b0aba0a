//! A few rows times a matrix with contiguous columns, as a linear layer sees one token. Each
//! element is a dot product, and the matrix is read once, in order, without being packed.

use fearless_simd::{Simd, SimdBase, SimdFloat};

use super::Real;
use super::job::{Job, Source, Target};
use super::matrix::View;
use super::pack::{copy_view, with_workspace};
use super::tile::load;
use crate::dispatch;
use crate::simd::prefetch;

/// The most rows that this method takes.
pub const MAX_ROWS: usize = 12;
/// The columns that are read side by side.
const COLUMNS: usize = 4;
/// The depth of one pass, which bounds the workspace and the rounding error.
const DEPTH: usize = 4096;

pub fn run<T: Real>(job: &Job<T>) {
    for slab in job.slabs(DEPTH) {
        crate::interrupt::poll();
        if slab.left.column_stride == 1 {
            run_contiguous(&slab);
            continue;
        }
        with_workspace(|workspace: &mut [T]| {
            let left = View::row_major(workspace[..slab.rows * slab.depth].as_mut_ptr(), slab.depth);
            // SAFETY: see Note [Jobs are valid]; the workspace has room.
            unsafe { copy_view(slab.level, slab.left, slab.rows, slab.depth, left) };
            run_contiguous(&Job { left, ..slab });
        });
    }
}

fn run_contiguous<T: Real>(job: &Job<T>) {
    let Source::View(right) = job.right else { unreachable!("packers take the blocked method") };
    assert!(job.left.column_stride == 1 && right.row_stride == 1);
    // The columns of a group lie far apart, so that each continues a long stream of its own. Memory
    // delivers that about 40% faster than neighbouring columns.
    let groups = job.columns / COLUMNS;
    // SAFETY: every group lies within the job, whose operands are contiguous along the depth.
    dispatch!(job.level, simd => unsafe {
        for column in 0..groups {
            let target = job.target.spread(column, groups);
            let (next, right) = (right.column_stride, right.from(0, column).t().every_nth_row(groups));
            let mut row = 0;
            while row < job.rows {
                let (left, target) = (job.left.from(row, 0), target.from(row, 0));
                row += match job.rows - row {
                    1 => group::<_, T, 1, COLUMNS>(simd, job.depth, left, right, next, target),
                    2 | 4 => group::<_, T, 2, COLUMNS>(simd, job.depth, left, right, next, target),
                    _ => group::<_, T, 3, COLUMNS>(simd, job.depth, left, right, next, target),
                };
            }
        }
        for column in groups * COLUMNS..job.columns {
            for row in 0..job.rows {
                let (left, right) = (job.left.from(row, 0), right.from(0, column).t());
                group::<_, T, 1, 1>(simd, job.depth, left, right, 0, job.target.from(row, column));
            }
        }
    });
}

/// Multiplies each of `R` rows of `left` by each of `C` rows of `right`, and returns `R`. The rows that
/// are needed next lie `next` elements further on.
///
/// # Safety
/// Each of those rows must have `depth` contiguous elements, and `target` be valid over `R` by `C`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
unsafe fn group<S: Simd, T: Real, const R: usize, const C: usize>(
    simd: S,
    depth: usize,
    left: View<T>,
    right: View<T>,
    next: usize,
    target: Target<T>,
) -> usize {
    let lanes = <T::Vector<S>>::LEN;
    let zero = <T::Vector<S>>::splat(simd, T::from_i64(0));
    let mut sums = [[zero; C]; R];
    // SAFETY: the caller promises those rows, each of `depth` contiguous elements, and their targets.
    unsafe {
        for step in 0..depth / lanes {
            let mut factors = [zero; R];
            for i in 0..R {
                factors[i] = load(simd, left.at(i, 0).add(step * lanes));
            }
            for j in 0..C {
                if R > 1 {
                    prefetch(right.at(j, 0).wrapping_add(next + step * lanes));
                }
                let weights: T::Vector<S> = load(simd, right.at(j, 0).add(step * lanes));
                for i in 0..R {
                    sums[i][j] = factors[i].mul_add(weights, sums[i][j]);
                }
            }
        }
        let mut totals = [[T::from_i64(0); C]; R];
        for i in 0..R {
            for j in 0..C {
                totals[i][j] = sums[i][j].reduce_sum();
            }
        }
        for step in depth / lanes * lanes..depth {
            for i in 0..R {
                for j in 0..C {
                    totals[i][j] += *left.at(i, step) * *right.at(j, step);
                }
            }
        }
        for i in 0..R {
            for j in 0..C {
                target.write(i, j, totals[i][j]);
            }
        }
    }
    R
}

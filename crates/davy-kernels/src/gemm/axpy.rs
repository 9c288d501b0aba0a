//! Very few rows times a matrix with contiguous rows, as GPT-2's layers see one token. Multiples of
//! the matrix's rows are added up, so it is read once, in order, without being packed.

use fearless_simd::{Simd, SimdBase, SimdFloat};

use super::Real;
use super::job::{Job, Source};
use super::matrix::View;
use super::pack::with_workspace;
use super::tile::{load, store};
use crate::dispatch;

/// The most rows that this method takes.
pub const MAX_ROWS: usize = 4;
/// The rows of the matrix that are read side by side. They lie far apart, as the columns in `dots` do.
const STREAMS: usize = 4;
/// The columns and the depth of one pass, which bound the workspace and the rounding error.
const PASS: usize = 4096;

pub fn run<T: Real>(job: &Job<T>) {
    with_workspace(|workspace: &mut [T]| {
        for column in (0..job.columns).step_by(PASS) {
            let part = job.part(0..job.rows, column..job.columns.min(column + PASS));
            for slab in part.slabs(PASS) {
                crate::interrupt::poll();
                dispatch!(job.level, simd => run_pass(simd, &slab, workspace));
            }
        }
    });
}

#[inline(always)]
fn run_pass<S: Simd, T: Real>(simd: S, job: &Job<T>, workspace: &mut [T]) {
    let Source::View(right) = job.right else { unreachable!("packers take the blocked method") };
    assert_eq!(right.column_stride, 1);
    let stride = job.columns.next_multiple_of(16);
    let sums = &mut workspace[..job.rows * stride];
    sums.fill(T::from_i64(0));
    let sums = View::row_major(sums.as_mut_ptr(), stride);
    let steps = job.depth / STREAMS;
    // SAFETY: all rows and columns lie within the job and the sums; see Note [Jobs are valid].
    unsafe {
        for step in 0..steps {
            let left = job.left.from(0, step).t().every_nth_row(steps).t();
            let right = right.from(step, 0).every_nth_row(steps);
            for pair in 0..job.rows / 2 {
                add::<S, T, 2, STREAMS>(
                    simd,
                    job.columns,
                    left.from(2 * pair, 0),
                    right,
                    sums.from(2 * pair, 0),
                );
            }
            if job.rows % 2 == 1 {
                add::<S, T, 1, STREAMS>(
                    simd,
                    job.columns,
                    left.from(job.rows - 1, 0),
                    right,
                    sums.from(job.rows - 1, 0),
                );
            }
        }
        let target = job.target;
        for row in 0..job.rows {
            for step in steps * STREAMS..job.depth {
                add::<S, T, 1, 1>(
                    simd,
                    job.columns,
                    job.left.from(row, step),
                    right.from(step, 0),
                    sums.from(row, 0),
                );
            }
            for column in 0..job.columns {
                target.write(row, column, *sums.at(row, column));
            }
        }
    }
}

/// Adds the product of an `R` by `D` matrix and `D` contiguous rows to `R` contiguous rows.
///
/// # Safety
/// The views must be valid over those shapes, and the rows have `columns` elements.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
unsafe fn add<S: Simd, T: Real, const R: usize, const D: usize>(
    simd: S,
    columns: usize,
    left: View<T>,
    right: View<T>,
    sums: View<T>,
) {
    let lanes = <T::Vector<S>>::LEN;
    // SAFETY: the caller promises those shapes.
    unsafe {
        let mut factors = [[T::from_i64(0); D]; R];
        for i in 0..R {
            for p in 0..D {
                factors[i][p] = *left.at(i, p);
            }
        }
        for vector in 0..columns / lanes {
            let mut rows = [<T::Vector<S>>::splat(simd, T::from_i64(0)); D];
            for p in 0..D {
                rows[p] = load(simd, right.at(p, 0).add(vector * lanes));
            }
            for i in 0..R {
                let place = sums.at(i, 0).add(vector * lanes);
                let mut sum: T::Vector<S> = load(simd, place);
                for p in 0..D {
                    sum = rows[p].mul_add(factors[i][p], sum);
                }
                store(sum, place);
            }
        }
        for column in columns / lanes * lanes..columns {
            for i in 0..R {
                for p in 0..D {
                    *sums.at(i, column) += factors[i][p] * *right.at(p, column);
                }
            }
        }
    }
}

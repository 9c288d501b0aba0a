//! As [`super::dots`], for weights in bfloat16, which are widened in registers. Half the bytes of
//! float32 come from memory, and memory is what a token waits for.

use fearless_simd::{Bytes, Simd, SimdBase, SimdFloat};
use half::bf16;

use super::job::{Job, Target};
use super::matrix::View;
use super::plan::{TASK_COST, cost, share};
use super::tile::{load, widths};
use crate::memory::{OutOfMemory, Scratch};
use crate::simd::prefetch;
use crate::{dispatch, pool};

/// The columns that are read side by side.
const COLUMNS: usize = 4;

/// Runs `job` with the contiguous columns of `right` in the place of its own right operand.
pub fn run(job: &Job<f32>, right: &[bf16]) -> Result<(), OutOfMemory> {
    assert_eq!(right.len(), job.depth * job.columns);
    let left = unzipped(job)?;
    let threads = pool::threads().min(cost(job.rows, job.columns, job.depth) / TASK_COST).max(1);
    let parts = threads * (job.columns / threads / 256).clamp(1, 8);
    pool::for_each(parts, |part| {
        let columns = share(job.columns, 16, part, parts);
        let left = View::row_major(left.as_ptr().cast_mut(), job.depth);
        let right = View::row_major(right[columns.start * job.depth..].as_ptr().cast_mut(), job.depth);
        let job = Job { left, ..job.part(0..job.rows, columns) };
        // SAFETY: see Note [Jobs are valid]; `right` has the part's columns.
        dispatch!(job.level, simd => unsafe { run_part(simd, &job, right) });
    });
    Ok(())
}

/// The left operand in the order in which a vector of pairs gives up its weights: the even ones of
/// each two vectors' worth, then the odd ones.
fn unzipped(job: &Job<f32>) -> Result<Scratch<f32>, OutOfMemory> {
    let lanes = widths::<f32>(job.level)[0];
    let mut rows = Scratch::new(job.rows * job.depth)?;
    for (row, values) in rows.chunks_exact_mut(job.depth.max(1)).enumerate() {
        // SAFETY: every index below is within the depth; see Note [Jobs are valid].
        let element = |index: usize| unsafe { *job.left.at(row, index) };
        let whole = job.depth - job.depth % (2 * lanes);
        for start in (0..whole).step_by(2 * lanes) {
            for lane in 0..lanes {
                values[start + lane] = element(start + 2 * lane);
                values[start + lanes + lane] = element(start + 2 * lane + 1);
            }
        }
        (whole..job.depth).for_each(|index| values[index] = element(index));
    }
    Ok(rows)
}

/// # Safety
/// `right` must have a row of the job's depth for each of its columns, and the left operand contiguous rows.
#[inline(always)]
unsafe fn run_part<S: Simd>(simd: S, job: &Job<f32>, right: View<bf16>) {
    let groups = job.columns / COLUMNS;
    // SAFETY: every group lies within the job.
    unsafe {
        for column in 0..groups {
            let (right, target) =
                (right.from(column, 0).every_nth_row(groups), job.target.spread(column, groups));
            let mut row = 0;
            while row < job.rows {
                let (left, target) = (job.left.from(row, 0), target.from(row, 0));
                row += match job.rows - row {
                    1 => group::<S, 1, COLUMNS>(simd, job.depth, left, right, target),
                    _ => group::<S, 2, COLUMNS>(simd, job.depth, left, right, target),
                };
            }
        }
        for column in groups * COLUMNS..job.columns {
            for row in 0..job.rows {
                let (left, target) = (job.left.from(row, 0), job.target.from(row, column));
                group::<S, 1, 1>(simd, job.depth, left, right.from(column, 0), target);
            }
        }
    }
}

/// Multiplies each of `R` rows of `left` by each of `C` rows of `right`, and returns `R`.
///
/// # Safety
/// Each of those rows must have `depth` contiguous elements, and `target` be valid over `R` by `C`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
unsafe fn group<S: Simd, const R: usize, const C: usize>(
    simd: S,
    depth: usize,
    left: View<f32>,
    right: View<bf16>,
    target: Target<f32>,
) -> usize {
    let lanes = S::f32s::LEN;
    let whole = depth - depth % (2 * lanes);
    let mut sums = [[S::f32s::splat(simd, 0.0); C]; R];
    // SAFETY: the caller promises those rows, each of `depth` contiguous elements, and their targets.
    unsafe {
        for start in (0..whole).step_by(2 * lanes) {
            for j in 0..C {
                prefetch(right.at(j, 0).wrapping_add(start + 512));
                let pairs: S::u32s = load(simd, right.at(j, 0).add(start).cast());
                let (even, odd): (S::f32s, S::f32s) =
                    ((pairs << 16).bitcast(), (pairs & 0xffff_0000).bitcast());
                for i in 0..R {
                    let factors = left.at(i, 0).add(start);
                    sums[i][j] = even.mul_add(load::<S, S::f32s>(simd, factors), sums[i][j]);
                    sums[i][j] = odd.mul_add(load::<S, S::f32s>(simd, factors.add(lanes)), sums[i][j]);
                }
            }
        }
        let mut totals = [[0.0; C]; R];
        for i in 0..R {
            for j in 0..C {
                totals[i][j] = sums[i][j].reduce_sum();
            }
        }
        for i in 0..R {
            for j in 0..C {
                let rest = (whole..depth).map(|step| *left.at(i, step) * (*right.at(j, step)).to_f32());
                target.write(i, j, rest.fold(totals[i][j], |total, term| total + term));
            }
        }
    }
    R
}

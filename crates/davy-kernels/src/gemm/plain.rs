//! Products without SIMD kernels: tiny or thin ones, and those of integers.

use super::Number;
use super::job::{Job, Source};
use super::matrix::View;
use super::plan::TASK_COST;
use crate::memory::{OutOfMemory, Scratch};
use crate::pool;

/// Computes each element by one pass over the depth, four columns at a time.
#[inline(always)]
pub fn run_serial<T: Number>(job: &Job<T>) {
    // Without any depth, the right operand is never read.
    let right = match job.right {
        Source::View(view) => view,
        Source::Packer(..) => {
            assert_eq!(job.depth, 0, "packers take the blocked method");
            job.left
        }
    };
    for row in 0..job.rows {
        crate::interrupt::poll();
        let whole = job.columns / 4 * 4;
        // SAFETY: the elements lie within the job.
        unsafe {
            (0..whole / 4).for_each(|quad| elements::<T, 4>(job, right, row, 4 * quad));
            (whole..job.columns).for_each(|column| elements::<T, 1>(job, right, row, column));
        }
    }
}

/// # Safety
/// `N` elements from this one must lie within the job, and `right` be its right operand.
#[inline(always)]
unsafe fn elements<T: Number, const N: usize>(job: &Job<T>, right: View<T>, row: usize, column: usize) {
    let mut sums = [T::from_i64(0); N];
    // SAFETY: the caller promises `N` elements within the job; see Note [Jobs are valid].
    unsafe {
        for step in 0..job.depth {
            let factor = *job.left.at(row, step);
            for (j, sum) in sums.iter_mut().enumerate() {
                *sum = factor.times_plus(*right.at(step, column + j), *sum);
            }
        }
        for (j, sum) in sums.into_iter().enumerate() {
            job.target.write(row, column + j, sum);
        }
    }
}

/// Fills `to` with rows of this many columns.
///
/// # Safety
/// `from` must be valid over as many rows.
pub unsafe fn gather<T: Copy>(from: View<T>, columns: usize, to: &mut [T]) {
    for (row, elements) in to.chunks_exact_mut(columns).enumerate() {
        // SAFETY: by the caller's promise.
        elements.iter_mut().enumerate().for_each(|(column, to)| *to = unsafe { *from.at(row, column) });
    }
}

/// Shares blocks of the output among threads, each reading contiguous columns that fit its cache.
pub fn run<T: Number>(job: &Job<T>, threads: usize) -> Result<(), OutOfMemory> {
    const BLOCK: usize = 32;
    let (mut job, mut transposed) = (*job, None);
    if job.rows == 0 || job.columns == 0 {
        return Ok(());
    }
    if let Source::View(right) = job.right
        && right.row_stride != 1
        && job.rows.min(job.depth) >= BLOCK / 2
    {
        let copy = transposed.insert(Scratch::<T>::new(job.depth.saturating_mul(job.columns))?);
        // SAFETY: see Note [Jobs are valid].
        unsafe { gather(right.t(), job.depth, copy) };
        job.right = Source::View(View::row_major(copy.as_mut_ptr(), job.depth).t());
    }
    let row_blocks = job.rows.div_ceil(BLOCK);
    let blocks = row_blocks * job.columns.div_ceil(BLOCK);
    let cost = (job.rows.min(BLOCK) * job.columns.min(BLOCK)).saturating_mul(job.depth.max(1));
    let grain = if threads == 1 { blocks } else { (TASK_COST / 8).div_ceil(cost) };
    pool::for_each_range(blocks, grain, |blocks| {
        for block in blocks {
            let (row, column) = (block % row_blocks * BLOCK, block / row_blocks * BLOCK);
            run_serial(&job.part(row..job.rows.min(row + BLOCK), column..job.columns.min(column + BLOCK)));
        }
    });
    Ok(())
}

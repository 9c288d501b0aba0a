//! Complex products as real ones. A row of complex numbers is a real row twice as long, and each
//! element `x + iy` of the right operand is the block `[[x, y], [-y, x]]`.

use std::ops::Range;

use super::job::{Job, Source, Target};
use super::matrix::View;
use super::{plain, plan};
use crate::dtype::Complex64;
use crate::memory::{OutOfMemory, Scratch};

/// With fewer rows or less depth than this, making the blocks costs more than it saves.
const LEAST: usize = 4;

fn as_real(view: View<Complex64>) -> View<f64> {
    View::row_major(view.start.cast(), 2 * view.row_stride)
}

pub fn run(job: &Job<Complex64>, threads: usize) -> Result<(), OutOfMemory> {
    let (Source::View(right), LEAST..) = (job.right, job.rows.min(job.depth)) else {
        return plain::run(job, threads);
    };
    let (mut left, mut copy) = (job.left, None);
    if left.column_stride != 1 {
        let copy = copy.insert(Scratch::<Complex64>::new(job.rows.saturating_mul(job.depth))?);
        // SAFETY: see Note [Jobs are valid].
        unsafe { plain::gather(job.left, job.depth, copy) };
        left = View::row_major(copy.as_mut_ptr(), job.depth);
    }
    let pack = |rows: Range<usize>, columns: Range<usize>, panel: &mut [f64], stride: usize| {
        assert!(rows.end <= 2 * job.depth && columns.end <= 2 * job.columns);
        for (row, line) in rows.zip(panel.chunks_exact_mut(stride)) {
            for (column, pair) in (columns.start / 2..columns.end / 2).zip(line.as_chunks_mut().0) {
                // SAFETY: within the job, by the check above; see Note [Jobs are valid].
                let Complex64 { re, im } = unsafe { *right.at(row / 2, column) };
                *pair = if row % 2 == 0 { [re, im] } else { [-im, re] };
            }
        }
    };
    // The real kernels cannot apply complex factors, so such a product is finished apart.
    let is_plain = job.target.alpha == Complex64::ONE && job.target.addend.is_none();
    let mut sums = (!is_plain).then(|| Scratch::<Complex64>::new(job.rows * job.columns)).transpose()?;
    let out = sums.as_mut().map_or(job.target.out, |sums| View::row_major(sums.as_mut_ptr(), job.columns));
    let real = Job {
        level: job.level,
        rows: job.rows,
        columns: 2 * job.columns,
        depth: 2 * job.depth,
        left: as_real(left),
        right: Source::Packer(&pack, [0, 0]),
        target: Target { out: as_real(out), alpha: 1.0, addend: None },
    };
    plan::run(&real, threads)?;
    sums.iter().for_each(|sums| job.finish(sums));
    Ok(())
}

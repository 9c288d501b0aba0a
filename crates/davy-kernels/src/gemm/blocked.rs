//! The blocking loop. A block of the right operand stays in the L2 cache while strips of the left
//! one, each in L1, pass over it.

use super::Real;
use super::job::{Job, Source};
use super::matrix::View;
use super::pack::{WORKSPACE_BYTES, copy_view, pack_panels, with_workspace};
use super::tile::{Panels, ROWS, Strip, panel_width};

/// The size of a packed block of the right operand: half of a small L2 cache.
const BLOCK_BYTES: usize = 256 << 10;
/// An operand that spans no more than this is read where it lies.
const CACHED_BYTES: usize = 32 << 10;
/// The rows of the left operand that are packed at once, if it needs packing.
const BAND: usize = 8 * ROWS;

/// How a job is cut into blocks. It is chosen for a whole job and kept for its parts.
#[derive(Clone, Copy)]
pub struct Blocking {
    pub depth: usize,
    pub columns: usize,
    pack_left: bool,
    pack_right: bool,
}

impl Blocking {
    #[inline]
    pub fn new<T: Real>(job: &Job<T>) -> Blocking {
        let width = panel_width::<T>(job.level);
        let cached =
            |lines: usize, stride: usize| lines.saturating_mul(stride) <= CACHED_BYTES / size_of::<T>();
        let pack_left = job.left.column_stride > 1 && !cached(job.depth, job.left.column_stride);
        let pack_right = !matches!(job.right, Source::View(view) if view.column_stride == 1
            && (cached(job.depth, view.row_stride) || view.row_stride <= width));
        let deepest = if pack_left { 1024 } else { 2048 } / size_of::<T>();
        let depth =
            if job.depth <= deepest { job.depth } else { job.depth.div_ceil(job.depth.div_ceil(deepest)) };
        let columns = BLOCK_BYTES / size_of::<T>() / depth.max(64) / width * width;
        Blocking { depth, columns, pack_left, pack_right }
    }

    /// For a few rows times a matrix with contiguous rows, which are read once, in order.
    pub fn streaming(rows: usize) -> Blocking {
        Blocking { depth: if rows <= 2 { 8 } else { 16 }, columns: 4096, pack_left: false, pack_right: false }
    }
}

pub fn run<T: Real>(job: &Job<T>, blocking: Blocking) {
    let width = panel_width::<T>(job.level);
    with_workspace(|workspace: &mut [T]| {
        let (panels, band) = workspace.split_at_mut(WORKSPACE_BYTES / size_of::<T>() / 4 * 3);
        let blocks = job.columns.div_ceil(blocking.columns);
        let step =
            if blocks == 1 { job.columns } else { job.columns.div_ceil(blocks).next_multiple_of(width) };
        for column in (0..job.columns).step_by(step) {
            let part = job.part(0..job.rows, column..job.columns.min(column + step));
            for start in (0..job.depth).step_by(blocking.depth) {
                let target = if start == 0 { part.target } else { part.target.accumulating() };
                let block = part.slab(start..job.depth.min(start + blocking.depth), target);
                run_block(&block, blocking, width, panels, band);
            }
        }
    });
}

fn run_block<T: Real>(job: &Job<T>, blocking: Blocking, width: usize, panels: &mut [T], band: &mut [T]) {
    let mut packed_from = 0;
    if let (Source::View(view), false) = (job.right, blocking.pack_right) {
        // A last, partial panel is packed all the same, since the kernels read whole vectors.
        packed_from = job.columns / width * width;
        let right = Panels { start: view.start, row_stride: view.row_stride, panel_stride: width };
        // SAFETY: whole panels of the job's own operand.
        unsafe { run_panels(&job.part(0..job.rows, 0..packed_from), right, blocking.pack_left, band) };
    }
    if packed_from < job.columns {
        let job = job.part(0..job.rows, packed_from..job.columns);
        // SAFETY: see Note [Jobs are valid]; packed panels are whole.
        unsafe {
            pack_panels(job.level, job.right, job.depth, job.columns, panels);
            let right = Panels { start: panels.as_ptr(), row_stride: width, panel_stride: width * job.depth };
            run_panels(&job, right, blocking.pack_left, band);
        }
    }
}

/// # Safety
/// `right` must hold the job's right operand in whole panels.
unsafe fn run_panels<T: Real>(job: &Job<T>, right: Panels<T>, pack_left: bool, band: &mut [T]) {
    if job.columns == 0 {
        return;
    }
    let step = if pack_left { BAND } else { job.rows };
    for top in (0..job.rows).step_by(step) {
        let (rows, mut left) = (step.min(job.rows - top), job.left.from(top, 0));
        if pack_left {
            // The padding keeps the rows out of each other's cache sets.
            let stride = job.depth.next_multiple_of(32) + 16;
            let packed = View::row_major(band[..rows * stride].as_mut_ptr(), stride);
            // SAFETY: these rows lie within the job, and `band` has room for them.
            unsafe { copy_view(job.level, left, rows, job.depth, packed) };
            left = packed;
        }
        let mut strip = Strip { columns: job.columns, depth: job.depth, left, right, target: job.target };
        let mut row = 0;
        while row < rows {
            // Two middling strips are faster than a full one and one too thin to hide latency.
            let remaining = rows - row;
            let count = if remaining < 2 * ROWS && remaining > ROWS {
                remaining.div_ceil(2)
            } else {
                remaining.min(ROWS)
            };
            (strip.left, strip.target) = (left.from(row, 0), job.target.from(top + row, 0));
            // SAFETY: the strip lies within the job; see Note [Jobs are valid].
            unsafe { strip.run(job.level, count) };
            row += count;
        }
    }
}

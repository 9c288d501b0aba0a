//! The blocking loop. A block of the right operand stays in the L2 cache while strips of the left
//! one, each in L1, pass over it.

use std::ops::Range;

use super::job::{Job, Source};
use super::matrix::View;
use super::pack::{copy_view, pack_panels, with_workspace};
use super::tile::{Lookahead, Panels, ROWS, Strip, panel_width, widths};
use super::{Finished, Real};

/// The size of a packed block of the right operand: half of a small L2 cache.
const BLOCK_BYTES: usize = 256 << 10;
/// An operand that spans no more than this is read where it lies.
const CACHED_BYTES: usize = 32 << 10;
/// The rows of the left operand that are packed at once, if it needs packing.
const BAND: usize = 8 * ROWS;

/// How a job is cut into blocks. It is chosen for a whole job and kept for its parts.
#[derive(Clone, Copy)]
pub struct Blocking {
    depth: usize,
    pub columns: usize,
    pack_left: bool,
    right: Reading,
}

/// How the right operand is read.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    InPlace,
    Streamed,
    Packed,
}

impl Blocking {
    #[inline]
    pub fn new<T: Real>(job: &Job<T>) -> Blocking {
        let (width, block) = (panel_width::<T>(job.level), BLOCK_BYTES / size_of::<T>());
        let cached = |stride: usize| job.depth.saturating_mul(stride) <= CACHED_BYTES / size_of::<T>();
        let pack_left = job.left.column_stride > 2 * ROWS && !cached(job.left.column_stride);
        let in_place = matches!(job.right, Source::View(view) if view.column_stride == 1
            && (cached(view.row_stride) || view.row_stride <= width));
        let deepest = match pack_left {
            true => block / 256,
            // Few columns make little use of a strip, so it is best read from end to end.
            false if job.left.column_stride == 1 && job.columns <= 64 => {
                block / job.columns.next_multiple_of(width)
            }
            false => block / 128,
        };
        let depth =
            if job.depth <= deepest { job.depth } else { job.depth.div_ceil(job.depth.div_ceil(deepest)) };
        let columns = (block / depth.max(64)) & !(width - 1);
        Blocking {
            depth,
            columns,
            pack_left,
            right: if in_place { Reading::InPlace } else { Reading::Packed },
        }
    }

    /// Whether the job's right operand is a single block.
    #[inline]
    pub fn holds<T>(&self, job: &Job<T>) -> bool {
        job.columns <= self.columns && job.depth <= self.depth
    }

    /// For a few rows times a matrix with contiguous rows, which are read once, in order.
    pub const STREAMING: Blocking =
        Blocking { depth: 16, columns: 4096, pack_left: false, right: Reading::Streamed };
}

pub fn run<T: Real>(job: &Job<T>, blocking: Blocking) {
    if blocking.holds(job) {
        return run_block(job, blocking);
    }
    let blocks = job.columns.div_ceil(blocking.columns);
    let step = job.columns.div_ceil(blocks).next_multiple_of(panel_width::<T>(job.level));
    for column in (0..job.columns).step_by(step) {
        let part = job.part(0..job.rows, column..job.columns.min(column + step));
        part.slabs(blocking.depth).for_each(|block| run_block(&block, blocking));
    }
}

/// Computes these bands of rows, packing the right operand once for them all.
pub fn run_bands<T: Real>(
    job: &Job<T>,
    blocking: Blocking,
    bands: &mut dyn Iterator<Item = Range<usize>>,
    finished: &Finished,
) {
    assert!(blocking.holds(job));
    let width = panel_width::<T>(job.level);
    with_workspace(|workspace: &mut [T]| {
        let (panels, packed_left) = workspace.split_at_mut(BLOCK_BYTES / size_of::<T>());
        // SAFETY: see Note [Jobs are valid].
        unsafe { pack_panels(job.level, job.right, job.depth, job.columns, panels) };
        let right = Panels { start: panels.as_ptr(), row_stride: width, panel_stride: width * job.depth };
        for rows in bands {
            // SAFETY: packed panels are whole.
            unsafe { run_panels(&job.part(rows.clone(), 0..job.columns), right, blocking, packed_left) };
            finished(rows);
        }
    });
}

fn run_block<T: Real>(job: &Job<T>, blocking: Blocking) {
    let [lanes, width] = widths::<T>(job.level);
    let in_place = match job.right {
        Source::View(view) if blocking.right != Reading::Packed => {
            Some(Panels { start: view.start, row_stride: view.row_stride, panel_stride: width })
        }
        _ => None,
    };
    let whole_vectors = job.columns.is_multiple_of(lanes);
    if let Some(right) = in_place.filter(|_| whole_vectors && !blocking.pack_left) {
        // SAFETY: whole vectors of the job's own operand.
        return unsafe { run_panels(job, right, blocking, &mut []) };
    }
    with_workspace(|workspace: &mut [T]| {
        let (panels, band) = workspace.split_at_mut(BLOCK_BYTES / size_of::<T>());
        let mut done = 0;
        if let Some(right) = in_place {
            // A last panel with a partial vector is packed all the same.
            done = if whole_vectors { job.columns } else { job.columns & !(width - 1) };
            // SAFETY: as above.
            unsafe { run_panels(&job.part(0..job.rows, 0..done), right, blocking, band) };
        }
        if done < job.columns {
            let job = job.part(0..job.rows, done..job.columns);
            // SAFETY: see Note [Jobs are valid]; packed panels are whole.
            unsafe {
                pack_panels(job.level, job.right, job.depth, job.columns, panels);
                let right =
                    Panels { start: panels.as_ptr(), row_stride: width, panel_stride: width * job.depth };
                run_panels(&job, right, blocking, band);
            }
        }
    });
}

/// # Safety
/// `right` must hold the job's right operand, readable to the end of its last vector.
unsafe fn run_panels<T: Real>(job: &Job<T>, right: Panels<T>, blocking: Blocking, band: &mut [T]) {
    if job.columns == 0 {
        return;
    }
    let tiles = job.columns.div_ceil(panel_width::<T>(job.level));
    let mut top = 0;
    while top < job.rows {
        let (mut rows, mut left) = (job.rows - top, job.left.from(top, 0));
        if blocking.pack_left {
            rows = if rows <= BAND + 2 * ROWS { rows } else { BAND };
            // The padding keeps the rows out of each other's cache sets.
            let stride = job.depth.next_multiple_of(32) + 16;
            let packed = View::row_major(band[..rows * stride].as_mut_ptr(), stride);
            // SAFETY: these rows lie within the job, and `band` has room for them.
            unsafe { copy_view(job.level, left, rows, job.depth, packed) };
            left = packed;
        }
        let lookahead = Lookahead { view: left, tiles: 0 };
        let mut strip =
            Strip { columns: job.columns, depth: job.depth, left, right, target: job.target, lookahead };
        let mut row = 0;
        while row < rows {
            // Two middling strips are faster than a full one and one too thin to hide latency.
            let count = match rows - row {
                rest if rest <= ROWS => rest,
                rest => rest.div_ceil(2).min(ROWS),
            };
            (strip.left, strip.target) = (left.from(row, 0), job.target.from(top + row, 0));
            strip.lookahead = if blocking.right == Reading::Streamed {
                // The rows of the next block, beneath each panel.
                let start = right.start.wrapping_add(job.depth * right.row_stride).cast_mut();
                let view = View { start, row_stride: right.panel_stride, column_stride: right.row_stride };
                Lookahead { view, tiles: if row == 0 { tiles } else { 0 } }
            } else if blocking.pack_left {
                // The next band, a cache line wide each time.
                Lookahead {
                    view: job.left.from(top + rows + row, 0),
                    tiles: usize::from(row % (2 * ROWS) == 0),
                }
            } else if left.row_stride == job.depth && tiles < ROWS {
                // The next strip, as one stretch of memory.
                let step = ROWS.div_ceil(tiles);
                Lookahead {
                    view: View {
                        start: left.at(row + count, 0),
                        row_stride: step * job.depth,
                        column_stride: step,
                    },
                    tiles,
                }
            } else {
                Lookahead {
                    view: left.from(row + count, 0),
                    tiles: if left.column_stride == 1 { ROWS } else { 0 },
                }
            };
            // SAFETY: the strip lies within the job; see Note [Jobs are valid].
            unsafe { strip.run(job.level, count) };
            row += count;
        }
        top += rows;
    }
}

//! The blocking loop. A block of the right operand stays in the L2 cache while strips of the left
//! one, each in L1, pass over it.

use std::ops::Range;

use super::Real;
use super::job::{Job, Source};
use super::matrix::View;
use super::pack::{pack_panels, pack_strips, strip_size, with_workspace};
use super::plan::share;
use super::tile::{Lookahead, Panels, ROWS, Strip, panel_width, strips, widths};

/// The size of a packed block of the right operand: half of a small L2 cache.
const BLOCK_BYTES: usize = 256 << 10;
/// An operand that spans no more than this is read where it lies.
const CACHED_BYTES: usize = 32 << 10;
/// The rows of the left operand that are packed at once, if it needs packing.
const BAND: usize = 16 * ROWS;
/// The most elements of a left operand that are copied whole.
const COPIED: usize = 1 << 22;
/// The most tiles of a strip that fetch the next block. More would ask faster than memory delivers.
const UPCOMING_TILES: usize = 6;

/// How a job is cut into blocks. It is chosen for a whole job and kept for its parts.
#[derive(Clone, Copy)]
pub struct Blocking {
    pub depth: usize,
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

    /// Whether the left operand would be packed for so many blocks that one copy of it is quicker.
    pub fn would_repack_left<T>(&self, job: &Job<T>) -> bool {
        let is_transposed = self.pack_left && job.left.row_stride == 1;
        is_transposed && job.columns > 2 * self.columns && job.rows.saturating_mul(job.depth) <= COPIED
    }

    pub fn packs_right(&self) -> bool {
        self.right == Reading::Packed
    }

    /// The rows of a band that has about this many elements of the output.
    pub fn band_rows(&self, elements: usize, columns: usize) -> usize {
        if self.pack_left {
            12 * ROWS
        } else {
            (elements / columns.max(1)).max(4 * ROWS).next_multiple_of(ROWS)
        }
    }

    /// For a few rows times a matrix with contiguous rows, which are read once, in order.
    pub const STREAMING: Blocking =
        Blocking { depth: 16, columns: 4096, pack_left: false, right: Reading::Streamed };
}

pub fn run<T: Real>(job: &Job<T>, blocking: Blocking) {
    if blocking.holds(job) {
        return run_block(job, blocking, job.right.from(0, job.columns));
    }
    let blocks = job.columns.div_ceil(blocking.columns);
    let step = job.columns.div_ceil(blocks).next_multiple_of(panel_width::<T>(job.level));
    for column in (0..job.columns).step_by(step) {
        let part = job.part(0..job.rows, column..job.columns.min(column + step));
        let mut blocks = part.slabs(blocking.depth).peekable();
        while let Some(block) = blocks.next() {
            let next = blocks.peek().map_or(part.right.from(0, part.columns), |next| next.right);
            run_block(&block, blocking, next);
        }
    }
}

/// Fetches the columns of the block that is likely to be packed next. Weights come from memory, and
/// packing would otherwise wait for them.
fn upcoming<T>(next: Source<T>, job: &Job<T>) -> Lookahead<T> {
    match next {
        Source::View(view) if view.row_stride == 1 => Lookahead { view: view.t(), tiles: job.columns },
        _ => Lookahead::NONE,
    }
}

/// A block whose right operand is packed, for any of its rows.
pub struct PackedBlock<'a, T> {
    block: Job<'a, T>,
    blocking: Blocking,
    panels: &'a [T],
    band: &'a mut [T],
    upcoming: Lookahead<T>,
}

impl<'a, T: Real> PackedBlock<'a, T> {
    /// `next` is the right operand of the block that is likely to follow.
    pub fn new(
        block: Job<'a, T>,
        blocking: Blocking,
        next: Option<Source<T>>,
        workspace: &'a mut [T],
    ) -> Self {
        assert!(blocking.holds(&block));
        let (panels, band) = workspace.split_at_mut(BLOCK_BYTES / size_of::<T>());
        // SAFETY: see Note [Jobs are valid].
        unsafe { pack_panels(block.level, block.right, block.depth, block.columns, panels) };
        let upcoming = next.map_or(Lookahead::NONE, |next| upcoming(next, &block));
        PackedBlock { block, blocking, panels, band, upcoming }
    }

    pub fn run(&mut self, rows: Range<usize>) {
        let (job, width) = (self.block.part(rows, 0..self.block.columns), panel_width::<T>(self.block.level));
        let right =
            Panels { start: self.panels.as_ptr(), row_stride: width, panel_stride: width * job.depth };
        // SAFETY: packed panels are whole.
        unsafe { run_panels(&job, right, self.blocking, self.band, &mut self.upcoming) };
    }
}

fn run_block<T: Real>(job: &Job<T>, blocking: Blocking, next: Source<T>) {
    let mut ahead = if job.rows >= 8 * ROWS { upcoming(next, job) } else { Lookahead::NONE };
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
        return unsafe { run_panels(job, right, blocking, &mut [], &mut ahead) };
    }
    with_workspace(|workspace: &mut [T]| {
        let (panels, band) = workspace.split_at_mut(BLOCK_BYTES / size_of::<T>());
        let mut done = 0;
        if let Some(right) = in_place {
            // A last panel with a partial vector is packed all the same.
            done = if whole_vectors { job.columns } else { job.columns & !(width - 1) };
            // SAFETY: as above.
            unsafe { run_panels(&job.part(0..job.rows, 0..done), right, blocking, band, &mut ahead) };
        }
        if done < job.columns {
            let job = job.part(0..job.rows, done..job.columns);
            // SAFETY: see Note [Jobs are valid]; packed panels are whole.
            unsafe {
                pack_panels(job.level, job.right, job.depth, job.columns, panels);
                let right =
                    Panels { start: panels.as_ptr(), row_stride: width, panel_stride: width * job.depth };
                run_panels(&job, right, blocking, band, &mut ahead);
            }
        }
    });
}

/// # Safety
/// `right` must hold the job's right operand, readable to the end of its last vector.
unsafe fn run_panels<T: Real>(
    job: &Job<T>,
    right: Panels<T>,
    blocking: Blocking,
    band: &mut [T],
    upcoming: &mut Lookahead<T>,
) {
    if job.columns == 0 {
        return;
    }
    let tiles = job.columns.div_ceil(panel_width::<T>(job.level));
    let bands = if blocking.pack_left { job.rows.div_ceil(BAND) } else { 1 };
    for index in 0..bands {
        let rows = if bands == 1 { 0..job.rows } else { share(job.rows, ROWS, index, bands) };
        let (left, target) = (job.left.from(rows.start, 0), job.target.from(rows.start, 0));
        if blocking.pack_left {
            // SAFETY: these rows lie within the job.
            unsafe { pack_strips(job.level, left, rows.len(), job.depth, band) };
        }
        let lookaheads = [Lookahead::NONE; 2];
        let mut strip = Strip { columns: job.columns, depth: job.depth, left, right, target, lookaheads };
        for (number, (row, count)) in strips(rows.len()).enumerate() {
            crate::interrupt::poll();
            (strip.left, strip.target) = (left.from(row, 0), target.from(row, 0));
            let lookahead = if blocking.pack_left {
                let start = band[number * strip_size(job.depth)..].as_mut_ptr();
                strip.left = View::row_major(start, ROWS).t();
                Lookahead::NONE
            } else if blocking.right == Reading::Streamed {
                // The rows of the next block, beneath each panel.
                let start = right.start.wrapping_add(job.depth * right.row_stride).cast_mut();
                let view = View { start, row_stride: right.panel_stride, column_stride: right.row_stride };
                Lookahead { view, tiles: if row == 0 { tiles } else { 0 } }
            } else if left.row_stride == job.depth {
                // The next strip, as one stretch of memory.
                let (start, tiles) = (left.at(row + count, 0), tiles.min(2));
                let step = ROWS / tiles;
                Lookahead { view: View { start, row_stride: step * job.depth, column_stride: step }, tiles }
            } else {
                let tiles = if left.column_stride == 1 { ROWS } else { 0 };
                Lookahead { view: left.from(row + count, 0), tiles }
            };
            let spare = tiles.saturating_sub(lookahead.tiles).min(upcoming.tiles).min(UPCOMING_TILES);
            strip.lookaheads = [lookahead, Lookahead { tiles: spare, ..*upcoming }];
            *upcoming = Lookahead { view: upcoming.view.from(spare, 0), tiles: upcoming.tiles - spare };
            // SAFETY: the strip lies within the job; see Note [Jobs are valid].
            unsafe { strip.run(job.level, count) };
        }
    }
}

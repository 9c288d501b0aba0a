//! A right operand that is packed once, for many products with a few rows each.

use super::job::{Job, Source};
use super::pack::pack_panels;
use super::tile::{Lookahead, Panels, ROWS, Strip, panel_width};
use super::{Addend, Matrix, MatrixMut, Product, Real};
use crate::memory::{OutOfMemory, Scratch};
use crate::pool;
use crate::simd::Level;

/// The size of the panels that all rows pass over before the next ones are read.
const GROUP_BYTES: usize = 128 << 10;

/// Each sum runs through the depth in order, so a row's bits do not depend on the rows beside it.
pub struct Packed<'a, T> {
    level: Level,
    matrix: Matrix<'a, T>,
    panels: Scratch<T>,
    /// The columns in a group of panels.
    group: usize,
}

impl<'a, T: Real> Packed<'a, T> {
    /// `matrix` must have rows.
    pub fn new(level: Level, matrix: Matrix<'a, T>) -> Result<Self, OutOfMemory> {
        let (depth, columns, width) = (matrix.rows(), matrix.columns(), panel_width::<T>(level));
        let group = (GROUP_BYTES / size_of::<T>() / depth).max(1).next_multiple_of(width);
        let mut panels = Scratch::new(columns.next_multiple_of(width).saturating_mul(depth))?;
        pool::for_each_chunk(&mut panels, group * depth, |start, panels| {
            let part = matrix.part(0..depth, start / depth..columns.min(start / depth + group));
            // SAFETY: `part` is borrowed over this shape.
            unsafe { pack_panels(level, Source::View(part.view), depth, part.columns(), panels) };
        });
        Ok(Packed { level, matrix, panels, group })
    }

    /// `out = left * self + addend`. If `shared`, the pool's threads share the columns.
    pub fn multiply(&self, left: Matrix<T>, addend: Addend<T>, out: MatrixMut<T>, shared: bool) {
        let job = Job::new(&Product::new(self.level, left, self.matrix).plus(addend), out);
        let groups = job.columns.div_ceil(self.group);
        let task = |index: usize| self.multiply_group(&job, index * self.group);
        if shared { pool::for_each(groups, task) } else { (0..groups).for_each(task) }
    }

    fn multiply_group(&self, job: &Job<T>, column: usize) {
        let (width, depth) = (panel_width::<T>(self.level), job.depth);
        let start = self.panels[column * depth..].as_ptr();
        let mut row = 0;
        while row < job.rows {
            // Strips of about one height, since a thin one cannot hide latency.
            let count = (job.rows - row).div_ceil((job.rows - row).div_ceil(ROWS));
            let strip = Strip {
                columns: self.group.min(job.columns - column),
                depth,
                left: job.left.from(row, 0),
                right: Panels { start, row_stride: width, panel_stride: width * depth },
                target: job.target.from(row, column),
                lookaheads: [Lookahead::NONE; 2],
            };
            // SAFETY: the strip lies within the job (Note [Jobs are valid]), and packed panels are whole.
            unsafe { strip.run(self.level, count) };
            row += count;
        }
    }
}

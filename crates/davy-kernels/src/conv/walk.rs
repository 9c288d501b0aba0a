//! Which source positions each target position reads, and the cutting of the target into patches.

use std::ops::Range;

use super::Axis;
use super::lanes::{Run, Runs};
use crate::list;
use crate::memory::OutOfMemory;

/// The batch, then depth, height and width.
pub const AXES: usize = 4;

/// The target positions that are computed together.
pub type Patch = [Range<usize>; AXES];

/// One tap of a filter along one axis.
#[derive(Clone, Copy)]
pub struct Tap {
    pub phase: usize,
    pub shift: isize,
}

/// Along one axis, target position `j * period + phase` reads source position `j * pace + shift` for
/// each tap of that phase. A convolution has one phase; its transpose has one for each step of the stride.
pub struct Walk {
    pub source: usize,
    pub target: usize,
    pub period: usize,
    pub pace: usize,
    pub taps: Vec<Tap>,
    /// The length of a patch.
    pub extent: usize,
    /// The length of the padded copy of what a patch reads.
    pub staged: usize,
    /// Whether the copy has a section for each tap, since most of the source between them is not read.
    sparse: bool,
    shifts: Range<isize>,
}

impl Walk {
    pub fn new(axis: Axis, transposed: bool) -> Result<Walk, OutOfMemory> {
        let stride = axis.stride as isize;
        let offsets = (0..axis.kernel).map(|tap| (tap * axis.dilation) as isize - axis.padding as isize);
        let tap = |offset: isize| match transposed {
            false => Tap { phase: 0, shift: offset },
            true => Tap { phase: offset.rem_euclid(stride) as usize, shift: -offset.div_euclid(stride) },
        };
        let taps = list::collect(offsets.map(tap))?;
        let (first, last) = (taps[0].shift, taps[taps.len() - 1].shift);
        let (source, target, period, pace) = match transposed {
            false => (axis.input, axis.output, 1, axis.stride),
            true => (axis.output, axis.input, axis.stride, 1),
        };
        let shifts = first.min(last)..first.max(last) + 1;
        Ok(Walk { source, target, period, pace, taps, extent: 0, staged: 0, sparse: false, shifts })
    }

    /// Cuts the axis into even patches of about `most` positions, each a multiple of `tile`. Its positions
    /// are `adjacent` if they follow each other in the source's memory.
    pub fn cut(&mut self, most: usize, tile: usize, adjacent: bool) {
        let unit = if self.period <= most.min(self.target) { self.period * tile } else { tile };
        let units = self.target.div_ceil(unit);
        self.extent = unit * units.div_ceil(units.div_ceil((most / unit).max(1)));
        let aligned = self.extent.is_multiple_of(self.period) || self.extent >= self.target;
        let steps = self.extent.div_ceil(self.period) + usize::from(!aligned);
        let (dense, sparse) = (self.span(steps), steps * self.taps.len());
        // Skipping elements of a row is slower than copying them.
        self.sparse = sparse * if adjacent { 4 } else { 1 } < dense;
        self.staged = if self.sparse { sparse } else { dense };
    }

    pub fn patches(&self) -> usize {
        self.target.div_ceil(self.extent)
    }

    fn span(&self, steps: usize) -> usize {
        (steps - 1) * self.pace + self.shifts.len()
    }

    /// What a tap adds to a position in the copy.
    pub fn tap_offset(&self, tap: usize) -> usize {
        match self.sparse {
            true => tap * (self.staged / self.taps.len()),
            false => self.taps[tap].shift.abs_diff(self.shifts.start),
        }
    }

    /// The positions of `phase` in `range`: where each is in the copy and in the patch.
    pub fn positions(&self, range: &Range<usize>, phase: usize) -> Vec<[usize; 2]> {
        let pace = if self.sparse { 1 } else { self.pace };
        let first = usize::from(phase < range.start % self.period);
        let start = first * self.period + phase - range.start % self.period;
        let positions = (start..range.len()).step_by(self.period).enumerate();
        positions.map(|(step, at)| [(first + step) * pace, at]).collect()
    }

    /// The steps `j` among `steps` at which `tap` reads the source and not its padding.
    pub fn inside(&self, tap: &Tap, steps: &Range<usize>) -> Range<usize> {
        let before =
            |bound: usize| ((bound as isize).saturating_sub(tap.shift).max(0) as usize).div_ceil(self.pace);
        before(0).max(steps.start)..before(self.source).min(steps.end)
    }

    /// The number of each tap that meets the source for a target `position`, and what it reads.
    pub fn meetings(&self, position: usize) -> impl Iterator<Item = [usize; 2]> {
        let (origin, phase) = (position / self.period * self.pace, position % self.period);
        let taps = self.taps.iter().enumerate().filter(move |(_, tap)| tap.phase == phase);
        taps.map(move |(index, tap)| [index, origin.wrapping_add_signed(tap.shift)])
            .filter(|&[_, read]| read < self.source)
    }

    /// The parts of the source that `range` reads.
    pub fn reads(&self, range: &Range<usize>) -> Result<Sections, OutOfMemory> {
        let first = range.start / self.period;
        let (origin, steps) = ((first * self.pace) as isize, (range.end - 1) / self.period + 1 - first);
        let step = if self.sparse { self.pace } else { 1 };
        let clipped = |start: isize, copy: usize, len: usize| {
            let before = |bound: usize| ((bound as isize - start).max(0) as usize).div_ceil(step).min(len);
            let (skipped, end) = (before(0), before(self.source));
            let plane = (skipped * step).wrapping_add_signed(start);
            Run { plane: if skipped < end { plane } else { 0 }, copy: copy + skipped, len: end - skipped }
        };
        let section = |tap: usize| clipped(origin + self.taps[tap].shift, self.tap_offset(tap), steps);
        let runs = match self.sparse {
            true => list::collect((0..self.taps.len()).map(section))?,
            false => vec![clipped(origin + self.shifts.start, 0, self.span(steps))],
        };
        Ok(Sections { runs, step, len: self.staged })
    }

    /// `range` itself, as a part of the target.
    pub fn writes(&self, range: &Range<usize>) -> Sections {
        Sections {
            runs: vec![Run { plane: range.start, copy: 0, len: range.len() }],
            step: 1,
            len: self.extent,
        }
    }
}

/// [`Runs`] along one axis.
pub struct Sections {
    runs: Vec<Run>,
    step: usize,
    len: usize,
}

/// Joins the sections of all axes of a tensor with these `pitches`.
pub fn join(sections: [Sections; AXES], pitches: [usize; AXES]) -> Result<Runs, OutOfMemory> {
    let lens = sections.each_ref().map(|axis| axis.len);
    let [outer @ .., inner] = sections;
    let positions = list::each(outer, |axis| {
        let each = |run: &Run| {
            let run = *run;
            (0..run.len).map(move |at| [run.plane + at * axis.step, run.copy + at])
        };
        list::collect(axis.runs.iter().flat_map(each))
    })?;
    let rows = grid(&positions, &pitches, &pitches_of(lens, 1))?;
    let shifted = |[plane, copy]: [usize; 2]| {
        inner.runs.iter().map(move |run| Run {
            plane: plane + run.plane * pitches[AXES - 1],
            copy: copy + run.copy,
            len: run.len,
        })
    };
    let step = inner.step.saturating_mul(pitches[AXES - 1]);
    Runs::new(lens.iter().product(), step, rows.into_iter().flat_map(shifted))
}

/// Every choice of one pair for each axis, as offsets into two arrays with the given pitches.
pub fn grid(
    axes: &[Vec<[usize; 2]>],
    left: &[usize],
    right: &[usize],
) -> Result<Vec<[usize; 2]>, OutOfMemory> {
    let mut all = list::collect([[0, 0]])?;
    for (axis, pairs) in axes.iter().enumerate().filter(|(_, pairs)| pairs[..] != [[0, 0]]) {
        let mut longer = list::with_room(all.len().saturating_mul(pairs.len()))?;
        for [a, b] in all {
            longer.extend(pairs.iter().map(|pair| [a + pair[0] * left[axis], b + pair[1] * right[axis]]));
        }
        all = longer;
    }
    Ok(all)
}

/// The pitches of a contiguous array whose elements are `element` long.
pub fn pitches_of(lens: [usize; AXES], element: usize) -> [usize; AXES] {
    std::array::from_fn(|axis| element * lens[axis + 1..].iter().product::<usize>())
}

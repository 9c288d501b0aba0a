//! The offsets that depend on the patch, which are made once for all patches that share them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::lanes::Runs;
use super::plan::{Method, Plan};
use super::product::Table;
use super::walk::{AXES, Patch, grid, join, pitches_of};
use crate::list;
use crate::memory::OutOfMemory;

pub struct Tables {
    /// Where the patch's first image starts in the source, and in the target.
    pub starts: [usize; 2],
    pub runs: Arc<Copies>,
    pub rows: Arc<Rows>,
}

/// What a patch reads of each source plane and writes of each target plane.
pub struct Copies {
    pub reads: Runs,
    pub writes: Runs,
    /// The terms of the only phase without the taps that read nothing but padding, if there are such.
    pub terms: Option<Table>,
}

#[derive(Default)]
pub struct Rows {
    /// For each phase, the offsets of its rows in the staged source and in the sums.
    pub phases: Vec<Table>,
    /// Where each tile is before and after the transform of the source, and of the target.
    pub source_tiles: Table,
    pub target_tiles: Table,
}

/// Values by a start and a length on each axis.
pub struct Cache<V>(Mutex<BTreeMap<[[usize; 2]; AXES], Arc<V>>>);

impl<V> Cache<V> {
    const CAPACITY: usize = 64;

    pub fn new() -> Self {
        Cache(Mutex::default())
    }

    fn get(
        &self,
        key: [[usize; 2]; AXES],
        make: impl FnOnce() -> Result<V, OutOfMemory>,
    ) -> Result<Arc<V>, OutOfMemory> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = lock().get(&key) {
            return Ok(value.clone());
        }
        let (value, mut all) = (Arc::new(make()?), lock());
        if all.len() < Self::CAPACITY {
            all.insert(key, value.clone());
        }
        Ok(value)
    }
}

impl Plan {
    /// The tables of patch number `index`.
    pub fn tables(&self, index: usize) -> Result<Tables, OutOfMemory> {
        let mut patch = self.patch(index);
        let (source, target) = (self.source_pitches().0, self.target_pitches().0);
        let starts = [source[0], target[0]].map(|image| patch[0].start * image);
        patch[0] = 0..patch[0].len();
        let axes = std::array::from_fn(|axis| (&self.walks[axis], &patch[axis]));
        let runs = self.copies.get(axes.map(|(_, range)| [range.start, range.len()]), || {
            Ok(Copies {
                reads: join(list::each(axes, |(walk, range)| walk.reads(range))?, source)?,
                writes: join(axes.map(|(walk, range)| walk.writes(range)), target)?,
                terms: self.terms_inside(&patch)?,
            })
        })?;
        let shape = axes.map(|(walk, range)| [range.start % walk.period, range.len()]);
        Ok(Tables { starts, runs, rows: self.rows.get(shape, || self.rows_of(&patch))? })
    }

    fn terms_inside(&self, patch: &Patch) -> Result<Option<Table>, OutOfMemory> {
        let meets = |axis: usize, tap| !self.walks[axis].inside(tap, &patch[axis]).is_empty();
        let all_meet = (0..AXES).all(|axis| self.walks[axis].taps.iter().all(|tap| meets(axis, tap)));
        if all_meet || self.method == Method::Winograd || self.walks.iter().any(|walk| walk.period > 1) {
            return Ok(None);
        }
        let live = (0..AXES).try_fold(vec![true], |outer, axis| {
            let taps = &self.walks[axis].taps;
            list::collect(outer.iter().flat_map(|&live| taps.iter().map(move |tap| live && meets(axis, tap))))
        })?;
        let terms = self.phases[0].1.all().pairs().iter().zip(live.iter().cycle());
        Ok(Some(Table::new(list::collect(terms.filter(|&(_, &live)| live).map(|(&term, _)| term))?)))
    }

    fn rows_of(&self, patch: &Patch) -> Result<Rows, OutOfMemory> {
        if self.method != Method::Winograd {
            let mut phases = list::with_room(self.phases.len())?;
            for &(phase, _) in &self.phases {
                phases.push(Table::new(self.positions(patch, phase)?));
            }
            return Ok(Rows { phases, ..Rows::default() });
        }
        let tiles = self.positions(patch, [0; AXES])?;
        let table = |pair: fn(usize, [usize; 2]) -> [usize; 2]| {
            Table::new(tiles.iter().enumerate().map(|(at, &tile)| pair(at * self.width, tile)).collect())
        };
        Ok(Rows {
            phases: vec![table(|row, _| [row, row])],
            source_tiles: table(|row, [source, _]| [source, row]),
            target_tiles: table(|row, [_, target]| [target, row]),
        })
    }

    fn positions(&self, patch: &Patch, phase: [usize; AXES]) -> Result<Vec<[usize; 2]>, OutOfMemory> {
        let along = |axis: usize| {
            let mut positions = self.walks[axis].positions(&patch[axis], phase[axis]);
            if self.tile[axis] > 1 {
                positions.retain(|[_, at]| at % (self.tile[axis] * self.gaps[axis]) < self.gaps[axis]);
            }
            positions
        };
        let staged = pitches_of(self.walks.each_ref().map(|walk| walk.staged), self.staged_element());
        let sums = pitches_of(self.walks.each_ref().map(|walk| walk.extent), self.width);
        grid(&std::array::from_fn::<_, AXES, _>(along), &staged, &sums)
    }

    pub fn source_pitches(&self) -> ([usize; AXES], usize) {
        tensor_pitches(
            self.walks.each_ref().map(|walk| walk.source),
            self.groups * self.sources,
            self.source_last,
        )
    }

    pub fn target_pitches(&self) -> ([usize; AXES], usize) {
        tensor_pitches(
            self.walks.each_ref().map(|walk| walk.target),
            self.groups * self.targets,
            self.target_last,
        )
    }
}

/// The pitches of the batch and the spatial axes of a tensor, and the pitch of its channels.
fn tensor_pitches(lens: [usize; AXES], channels: usize, last: bool) -> ([usize; AXES], usize) {
    if last {
        return (pitches_of(lens, channels), 1);
    }
    let mut pitches = pitches_of(lens, 1);
    let plane = pitches[0];
    pitches[0] *= channels;
    (pitches, plane)
}

//! The outer loops, and how threads share them. Each returns false if a transform met a value that is
//! not finite, in which case its result is not to be used.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::cast_slice_mut;

use super::plan::{JOBS, Lens, Plan};
use super::product::Ahead;
use super::steps::Panel;
use super::tables::Tables;
use super::vector::Float;
use crate::memory::{OutOfMemory, Scratch};
use crate::pool::{self, SharedSlice};
use crate::view::Finish;

/// A task of fewer cycles than this does not pay for its start.
pub const TASK_COST: usize = 20_000;
/// In cycles, since Ctrl-C is heeded between tasks.
const LONGEST_TASK: usize = 100_000_000;

/// How many of `jobs`, of `cost` cycles each, make a task.
fn grain(jobs: usize, cost: usize) -> usize {
    TASK_COST.div_ceil(cost.max(1)).max((jobs / (4 * JOBS)).min(LONGEST_TASK / cost.max(1)))
}

/// Shares out `jobs` of `cost` cycles each. A task gets a run of them, and buffers of the given `lens`.
fn share<T: Float, const N: usize>(
    jobs: usize,
    cost: usize,
    lens: [usize; N],
    task: impl Fn(Range<usize>, [&mut [T]; N]) -> Result<bool, OutOfMemory> + Sync,
) -> Result<bool, OutOfMemory> {
    let finite = AtomicBool::new(true);
    pool::try_for_each_range(jobs, grain(jobs, cost), |jobs| {
        let mut scratch = Scratch::new(lens.iter().sum())?;
        let mut rest = &mut scratch[..];
        if !task(jobs, lens.map(|len| rest.split_off_mut(..len).expect("the lengths add up")))? {
            finite.store(false, Relaxed);
        }
        Ok(())
    })?;
    Ok(finite.into_inner())
}

/// A buffer of `count` parts of `len` elements, each filled by `fill(index, part, spare)`.
fn prepare<T: Float>(
    plan: &Plan,
    count: usize,
    len: usize,
    fill: impl Fn(usize, &mut [T], &mut [T]) + Sync,
) -> Result<Scratch<T>, OutOfMemory> {
    let mut all = Scratch::new(count.saturating_mul(len))?;
    pool::try_for_each_chunk(&mut all, grain(count, len / 2) * len, |start, parts| {
        let mut spare = Scratch::new(plan.lens.spare)?;
        (start / len..).zip(parts.chunks_mut(len)).for_each(|(index, part)| fill(index, part, &mut spare));
        Ok(())
    })?;
    Ok(all)
}

/// Part `index` of `0..len` cut into `parts`.
pub fn part(len: usize, parts: usize, index: usize) -> Range<usize> {
    len * index / parts..len * (index + 1) / parts
}

impl Plan {
    /// Panel `number`, counting through all bundles.
    fn panel(&self, number: usize) -> Panel {
        Panel { bundle: number / self.panels, index: number % self.panels }
    }

    pub fn convolve<T: Float>(
        &self,
        source: &[T],
        weight: &[T],
        bias: Option<&[T]>,
        target: &mut [T],
        finish: Option<&Finish>,
    ) -> Result<bool, OutOfMemory> {
        let parts = (JOBS / 2).div_ceil(self.patches() * self.bundles).min(self.panels);
        // Elsewhere, what a job writes is scattered over the target.
        let by_patches = self.target_last && !self.streams_weights && self.bundles * parts == 1;
        let shared = SharedSlice::new(target);
        let finite = match self.streams_weights {
            true => self.stream_weights(source, weight, bias, &shared),
            false => self.stream_patches(parts, source, weight, bias, &shared, finish.filter(|_| by_patches)),
        }?;
        if let Some(finish) = finish.filter(|_| finite && !by_patches) {
            finish(0, cast_slice_mut(target));
        }
        Ok(finite)
    }

    /// Packs all weights, then stages each patch just before its use, once for each of `parts` of the panels.
    fn stream_patches<T: Float>(
        &self,
        parts: usize,
        source: &[T],
        weight: &[T],
        bias: Option<&[T]>,
        target: &SharedSlice<T>,
        finish: Option<&Finish>,
    ) -> Result<bool, OutOfMemory> {
        let Plan { bundles, panels, blocks, ref lens, .. } = *self;
        let packed = prepare(self, bundles * panels * blocks, lens.packed, |job, packed, spare| {
            self.pack(self.panel(job / blocks), job % blocks, weight, packed, spare)
        })?;
        let pieces = self.patches() * bundles;
        let buffers = [blocks * lens.staged, lens.sums, lens.spare];
        share(pieces * parts, self.cost() * panels / parts, buffers, |jobs, [staged, sums, spare]| {
            let mut finite = true;
            for job in jobs {
                let (piece, bundle) = (job / parts, job / parts % bundles);
                let tables = self.tables(piece / bundles)?;
                for (block, staged) in staged.chunks_exact_mut(lens.staged).enumerate() {
                    self.stage(&tables, bundle, block, source, staged, spare);
                }
                for index in part(panels, parts, job % parts) {
                    let panel = Panel { bundle, index };
                    for (block, staged) in staged.chunks(lens.staged).enumerate() {
                        let weights = &packed[((bundle * panels + index) * blocks + block) * lens.packed..]
                            [..lens.packed];
                        self.multiply(&tables, panel, block, staged, weights, sums, Ahead::default());
                    }
                    // SAFETY: each patch of each panel belongs to one job.
                    finite &= unsafe { self.store(&tables, panel, sums, bias, target, spare) };
                }
                if let Some(finish) = finish {
                    // SAFETY: there is a `finish` only if a job has all channels of its patch.
                    unsafe { self.finish_patch(&tables, target, finish) };
                }
            }
            Ok(finite)
        })
    }

    /// # Safety
    /// No other thread may use this patch of `target`, whose channels must be last.
    unsafe fn finish_patch<T: Float>(&self, tables: &Tables, target: &SharedSlice<T>, finish: &Finish) {
        for run in tables.runs.writes.iter() {
            let start = tables.starts[1] + run.plane;
            // SAFETY: the caller's promise.
            let pixels = unsafe { target.slice(start..start + run.len * self.groups * self.targets) };
            finish(start, cast_slice_mut(pixels));
        }
    }

    /// Stages the only patch, then packs each block of weights just before its use.
    fn stream_weights<T: Float>(
        &self,
        source: &[T],
        weight: &[T],
        bias: Option<&[T]>,
        target: &SharedSlice<T>,
    ) -> Result<bool, OutOfMemory> {
        let Plan { bundles, panels, blocks, ref lens, .. } = *self;
        let tables = self.tables(0)?;
        let staged = prepare(self, bundles * blocks, lens.staged, |job, staged, spare| {
            self.stage(&tables, job / blocks, job % blocks, source, staged, spare)
        })?;
        share(
            bundles * panels,
            self.cost(),
            [lens.packed, lens.sums, lens.spare],
            |jobs, [packed, sums, spare]| {
                let mut finite = true;
                for (job, panel) in jobs.map(|job| (job, self.panel(job))) {
                    let staged = staged[panel.bundle * blocks * lens.staged..].chunks(lens.staged);
                    for (block, staged) in staged.take(blocks).enumerate() {
                        self.pack(panel, block, weight, packed, spare);
                        let next = job * blocks + block + 1;
                        let ahead = self.weights_ahead(self.panel(next / blocks), next % blocks, weight);
                        self.multiply(&tables, panel, block, staged, packed, sums, ahead);
                    }
                    // SAFETY: each panel belongs to one job.
                    finite &= unsafe { self.store(&tables, panel, sums, bias, target, spare) };
                }
                Ok(finite)
            },
        )
    }

    /// Each job sums a few panels and blocks over a run of patches. If that makes too few jobs, the
    /// patches are cut into several runs, whose results are added in order.
    pub fn weight_gradient<T: Float>(
        &self,
        input: &[T],
        gradient: &[T],
        weight: &mut [T],
    ) -> Result<bool, OutOfMemory> {
        let Plan { bundles, panels, blocks, .. } = *self;
        let Lens { staged: staged_len, packed: packed_len, .. } = self.lens;
        // The sums of a job should stay in the second-level cache.
        let held = (160_000 / packed_len).max(1);
        let panel_parts = panels.div_ceil(held.min(4));
        let block_parts = blocks.div_ceil((held / panels.div_ceil(panel_parts)).max(1));
        let patches = self.patches();
        let rounds = (JOBS / (bundles * panel_parts * block_parts)).min(patches * self.rows() / 64);
        let rounds: usize = 1 << rounds.clamp(1, patches).ilog2();
        // Finer parts repeat the staging but change no sum, so they may depend on the threads.
        let panel_parts = pool::threads().div_ceil(rounds * bundles * block_parts).clamp(panel_parts, panels);
        let pieces = bundles * panel_parts * block_parts;
        let most_blocks = blocks.div_ceil(block_parts);
        let most = panels.div_ceil(panel_parts) * most_blocks;

        let mut later = Scratch::new((rounds - 1) * weight.len())?;
        let len = weight.len();
        let results: Vec<_> =
            [&mut *weight].into_iter().chain(later.chunks_mut(len)).map(SharedSlice::new).collect();
        let buffers = [most_blocks * staged_len, most * packed_len, self.lens.sums, self.lens.spare];
        let cost = self.cost() / blocks * most * (patches / rounds);
        let finite = share(rounds * pieces, cost, buffers, |jobs, [staged, packed, sums, spare]| {
            let mut finite = true;
            for job in jobs {
                let (round, bundle) = (job / pieces, job % pieces / (panel_parts * block_parts));
                let panels =
                    part(panels, panel_parts, job % panel_parts).map(|index| Panel { bundle, index });
                let blocks = part(blocks, block_parts, job / panel_parts % block_parts);
                for (count, patch) in part(patches, rounds, round).enumerate() {
                    let tables = self.tables(patch)?;
                    for (block, staged) in blocks.clone().zip(staged.chunks_mut(staged_len)) {
                        self.stage(&tables, bundle, block, input, staged, spare);
                    }
                    let mut packed = packed.chunks_mut(packed_len);
                    for panel in panels.clone() {
                        self.load(&tables, panel, gradient, sums, spare);
                        for ((block, staged), packed) in
                            blocks.clone().zip(staged.chunks(staged_len)).zip(&mut packed)
                        {
                            self.correlate(&tables, panel, block, staged, sums, packed, count > 0);
                        }
                    }
                }
                let held = panels.flat_map(|panel| blocks.clone().map(move |block| (panel, block)));
                for ((panel, block), packed) in held.zip(packed.chunks(packed_len)) {
                    // SAFETY: in each round, each block of each panel belongs to one job.
                    finite &= unsafe { self.unpack(panel, block, packed, &results[round], spare) };
                }
            }
            Ok(finite)
        })?;
        if rounds > 1 {
            pool::for_each_chunk(weight, 4 * TASK_COST / rounds, |start, totals| {
                for round in later.chunks(len) {
                    totals.iter_mut().zip(&round[start..]).for_each(|(total, &term)| *total += term);
                }
            });
        }
        Ok(finite)
    }
}

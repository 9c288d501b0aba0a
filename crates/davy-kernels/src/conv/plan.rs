//! Chooses the method and the block sizes for one convolution, from its shape alone.

use super::lanes::{Run, Runs};
use super::product::Table;
use super::tables::{Cache, Copies, Rows};
use super::vector::{Float, lanes_at};
use super::walk::{AXES, Patch, Walk, grid, pitches_of};
use super::winograd::{POINTS, TAPS, TILE};
use super::{Axis, Geometry, Order, Pass};
use crate::list;
use crate::memory::OutOfMemory;
use crate::simd::Level;

/// Work is cut into about this many jobs where that costs little.
pub const JOBS: usize = 16;
/// Dilated tiles lie among each other, and a patch must hold all those of one spot. No more may share one.
const MOST_INTERLACED: usize = 64;

/// What the lanes of a vector hold, and how products are formed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Target channels of one group.
    Direct,
    /// The same channel of several groups, for groups too narrow to fill a vector.
    AcrossGroups,
    /// As `Direct`, on transformed tiles.
    Winograd,
}

/// A convolution or its transpose, from `source` to `target`, cut into pieces that fit the caches.
///
/// A *bundle* is the group or groups that share a vector. Its target channels are cut into *panels* of
/// up to two vectors, and its source channels into *blocks*.
pub struct Plan {
    pub level: Level,
    pub lanes: usize,
    pub method: Method,
    pub transposed: bool,
    /// Whether the source and the target have their channels last.
    pub source_last: bool,
    pub target_last: bool,
    pub weight_order: Order,
    pub walks: [Walk; AXES],
    pub groups: usize,
    /// Channels per group.
    pub sources: usize,
    pub targets: usize,
    pub taps: usize,
    pub bundles: usize,
    pub panels: usize,
    pub blocks: usize,
    /// The channels of a block.
    pub block: usize,
    /// The elements that a panel has for each position.
    pub width: usize,
    /// The positions that make one row of a product, along each axis.
    pub tile: [usize; AXES],
    /// The distance between those.
    pub gaps: [usize; AXES],
    /// The number of products for each row: 1 unless tiles are transformed.
    pub points: usize,
    /// Whether there is only one patch, so that each weight is best packed just before its only use.
    pub streams_weights: bool,
    /// The distance between the channels of a staged block, or between its panels if it is transformed.
    pub channel_pitch: usize,
    /// For each phase that has taps, the offsets of a block's taps in the staged source and packed weights.
    pub phases: Vec<([usize; AXES], Table)>,
    /// Where the weights of a whole block, and of the last one, are for each lane.
    pub weight_runs: [Runs; 2],
    /// Where each channel's filter is before and after its transform.
    pub filters: Table,
    pub lens: Lens,
    pub copies: Cache<Copies>,
    pub rows: Cache<Rows>,
}

/// The sizes of the buffers.
#[derive(Default)]
pub struct Lens {
    /// The source of one patch and block.
    pub staged: usize,
    /// The weights of one panel and block.
    pub packed: usize,
    /// The target of one patch and panel.
    pub sums: usize,
    /// Any of the three on its other side of a transform.
    pub spare: usize,
}

impl Method {
    pub fn choose<T: Float>(level: Level, geometry: &Geometry, pass: Pass, winograd: bool) -> Method {
        let lanes = lanes_at::<T>(level);
        let targets = if pass == Pass::InputGradient { geometry.inputs } else { geometry.outputs };
        let groups = geometry.groups;
        if targets * groups.next_multiple_of(lanes) < groups * targets.next_multiple_of(lanes) {
            Method::AcrossGroups
        } else if winograd && size_of::<T>() == 4 && winograd_pays(geometry, lanes) {
            Method::Winograd
        } else {
            Method::Direct
        }
    }
}

/// Compares estimates of the multiplications, counting transforms as the number that take as long.
fn winograd_pays(geometry: &Geometry, lanes: usize) -> bool {
    let [depth, height, width] = geometry.axes;
    let fits = |axis: Axis| (axis.kernel, axis.stride) == (TAPS, 1);
    let square = fits(height);
    let plain = |axis: Axis| (axis.kernel, axis.stride) == (1, 1);
    let interlaced = width.dilation.saturating_mul(if square { height.dilation } else { 1 });
    if !(fits(width) && (square || plain(height)) && plain(depth)) || interlaced > MOST_INTERLACED {
        return false;
    }
    let [inputs, outputs] =
        [geometry.inputs, geometry.outputs].map(|count| count.next_multiple_of(2 * lanes) as f64);
    let along = |axis: Axis| tiles(axis.output, TILE, axis.dilation);
    let rows = geometry.batch * depth.output * if square { along(height) } else { height.output };
    let tiles = (rows * along(width)).next_multiple_of(4) as f64;
    let points = if square { POINTS * POINTS } else { POINTS } as f64;
    let winograd = points * ((tiles + 4.0) * inputs * outputs + 6.0 * tiles * (inputs + outputs));
    let positions = geometry.batch * depth.output * height.output * width.output;
    winograd < 0.9 * positions as f64 * (geometry.taps() * geometry.inputs * geometry.outputs) as f64
}

/// The number of tiles that cover `len` positions, if each has `tile` of them that are `gap` apart.
fn tiles(len: usize, tile: usize, gap: usize) -> usize {
    len / (tile * gap) * gap + gap.min(len % (tile * gap))
}

impl Plan {
    pub fn new<T: Float>(
        level: Level,
        geometry: &Geometry,
        pass: Pass,
        method: Method,
    ) -> Result<Plan, OutOfMemory> {
        let (lanes, transposed) = (lanes_at::<T>(level), pass == Pass::InputGradient);
        let Geometry { batch, groups, axes: [depth, height, width], .. } = *geometry;
        let [(sources, source_last), (targets, target_last)] = geometry.sides(pass);
        let (bundles, vectors) = match method {
            Method::Direct => (groups, targets.div_ceil(lanes)),
            Method::AcrossGroups => (groups.div_ceil(lanes), targets),
            Method::Winograd => (groups, targets.div_ceil(lanes).next_multiple_of(2)),
        };
        let axes = [Axis { input: batch, output: batch, ..Axis::UNIT }, depth, height, width];
        let tile = axes.map(|axis| if method == Method::Winograd && axis.kernel == TAPS { TILE } else { 1 });
        let mut plan = Plan {
            level,
            lanes,
            method,
            transposed,
            source_last,
            target_last,
            weight_order: geometry.orders.weight,
            walks: list::each(axes, |axis| Walk::new(axis, transposed))?,
            groups,
            sources,
            targets,
            taps: geometry.taps(),
            bundles,
            panels: vectors.div_ceil(2),
            blocks: 0,
            block: 0,
            width: vectors.min(2) * lanes,
            tile,
            gaps: std::array::from_fn(|axis| if tile[axis] > 1 { axes[axis].dilation } else { 1 }),
            points: tile.iter().map(|&tile| if tile > 1 { POINTS } else { 1 }).product(),
            streams_weights: false,
            channel_pitch: 0,
            phases: Vec::new(),
            weight_runs: Default::default(),
            filters: Table::default(),
            lens: Lens::default(),
            copies: Cache::new(),
            rows: Cache::new(),
        };
        plan.cut_patches(pass);
        plan.cut_blocks()?;
        match method {
            Method::Winograd => plan.lay_out_tiles(),
            _ => plan.lay_out_windows()?,
        }
        Ok(plan)
    }

    /// The number of phases, up to a bound that keeps patches small.
    fn periods(&self) -> usize {
        self.walks.iter().map(|walk| walk.period.min(walk.target)).product::<usize>().min(256)
    }

    fn cut_patches(&mut self, pass: Pass) {
        let periods = self.periods();
        let rows = (0..AXES).map(|axis| tiles(self.walks[axis].target, self.tile[axis], self.gaps[axis]));
        let rows = rows.product::<usize>().div_ceil(periods);
        // Fewer rows do not pay for fetching the weights, and more push them out of the cache.
        let (least, most, streamed) = match (self.method, pass) {
            (Method::Direct, _) => (56, (65_536 / self.sources).clamp(112, 512).min(4096 / periods), 256),
            (Method::AcrossGroups, _) => (24, 1024 / periods, 24),
            (Method::Winograd, _) if self.points == POINTS => (24, 64, 64),
            (Method::Winograd, Pass::WeightGradient) => (32, 64, 64),
            (Method::Winograd, _) => (16, 32, 64),
        };
        let only = rows <= least || rows <= streamed && self.bundles * self.panels >= 4;
        self.streams_weights = only && periods < 256;
        let rows = if pass == Pass::WeightGradient {
            most
        } else {
            (rows * self.bundles / JOBS).max(least).min(most)
        };
        let mut left = if self.streams_weights { usize::MAX } else { rows * periods };
        // A wide and flat patch would copy most rows of the source once for each tap.
        let height = &self.walks[AXES - 2];
        let tall = if height.taps.len() > 1 { height.target.div_ceil(self.tile[AXES - 2]).min(2) } else { 1 };
        for (axis, (walk, tile)) in self.walks.iter_mut().zip(self.tile).enumerate().rev() {
            let innermost = axis == AXES - 1;
            let most = (left / if innermost { tall } else { 1 }).max(1).saturating_mul(tile);
            walk.cut(most, tile * self.gaps[axis], innermost && !self.source_last);
            left /= walk.extent / tile;
        }
    }

    fn cut_blocks(&mut self) -> Result<(), OutOfMemory> {
        let (most, unit) = match self.method {
            Method::Winograd if self.streams_weights => (32, self.width),
            Method::Winograd => (128, self.width),
            _ => ((288 / self.taps.div_ceil(self.periods())).clamp(1, 128), 1),
        };
        self.block = self.sources.div_ceil(self.sources.div_ceil(most)).next_multiple_of(unit);
        // Channels that are neighbours in memory are copied by whole vectors.
        if (self.source_last || self.has_taps_outermost()) && (self.lanes..self.sources).contains(&self.block)
        {
            self.block -= self.block % self.lanes;
        }
        self.blocks = self.sources.div_ceil(self.block);
        self.weight_runs =
            list::each([0, self.blocks - 1], |block| self.runs_of_weights(self.channels(block)))?;
        Ok(())
    }

    fn runs_of_weights(&self, channels: usize) -> Result<Runs, OutOfMemory> {
        let (Plan { block, taps, .. }, [_, _, source, tap]) = (self, self.weight_pitches());
        if self.has_taps_outermost() {
            let run = |at| Run { plane: at * tap, copy: at * block, len: channels };
            return Runs::new(block * taps, source, (0..*taps).map(run));
        }
        let filter = |channel| Run { plane: channel * source, copy: channel * taps, len: *taps };
        Runs::new(channels * taps, tap, (0..channels).map(filter))
    }

    /// Whether the source channels of a tap are neighbours, in the weights and so in their packed blocks.
    pub fn has_taps_outermost(&self) -> bool {
        self.weight_order == Order::ChannelsLast && !self.transposed
    }

    /// The distances between the channels and between the taps of a packed block, before any transform.
    pub fn packed_pitches(&self) -> [usize; 2] {
        let Plan { block, taps, width, .. } = *self;
        if self.has_taps_outermost() { [width, block * width] } else { [taps * width, width] }
    }

    fn lay_out_windows(&mut self) -> Result<(), OutOfMemory> {
        let element = self.staged_element();
        let staged = self.walks.each_ref().map(|walk| walk.staged);
        let plane = spread(staged.iter().product::<usize>() * element + self.lanes);
        self.channel_pitch = if self.stages_pixels() { 1 } else { plane };
        let [packed_channel, packed_tap] = self.packed_pitches();
        let kernel = self.walks.each_ref().map(|walk| walk.taps.len());
        let along = |walk: &Walk| list::collect((0..walk.taps.len()).map(|tap| [walk.tap_offset(tap), tap]));
        let each = list::each(self.walks.each_ref(), along)?;
        let offsets = grid(&each, &pitches_of(staged, element), &pitches_of(kernel, packed_tap))?;
        let pitches = pitches_of(kernel, 1);
        let phase = |tap: usize| -> [usize; AXES] {
            std::array::from_fn(|axis| self.walks[axis].taps[tap / pitches[axis] % kernel[axis]].phase)
        };
        let mut taps = list::collect((0..offsets.len()).map(|tap| (phase(tap), tap)))?;
        taps.sort_unstable();
        for taps in taps.chunk_by(|a, b| a.0 == b.0) {
            let mut terms = list::with_room(self.block.saturating_mul(taps.len()))?;
            for channel in 0..self.block {
                let (source, weight) = (channel * self.channel_pitch, channel * packed_channel);
                terms.extend(
                    taps.iter().map(|&(_, tap)| [source + offsets[tap][0], weight + offsets[tap][1]]),
                );
            }
            list::push(&mut self.phases, (taps[0].0, Table::new(terms)))?;
        }
        let staged = if self.stages_pixels() { plane } else { self.block * plane };
        let packed = self.block * self.taps * self.width;
        self.lens = Lens { staged, packed, sums: self.rows() * self.width, spare: 0 };
        Ok(())
    }

    fn lay_out_tiles(&mut self) {
        let Plan { width, block, points, taps, .. } = *self;
        self.channel_pitch = self.rows() * width;
        let terms = (0..block).map(|at| [at / width * self.channel_pitch + at % width, at * width]);
        self.phases = vec![([0; AXES], Table::new(terms.collect()))];
        let [packed_channel, _] = self.packed_pitches();
        let filter = |at| [at * packed_channel, at * width];
        self.filters = Table::new((0..block).map(filter).collect());
        let padded: usize = self.walks.iter().map(|walk| walk.staged).product();
        self.lens = Lens {
            staged: points * spread(self.rows() * block),
            packed: points * spread(block * width),
            sums: points * spread(self.rows() * width),
            spare: padded.max(block * taps) * width,
        };
    }

    /// Whether a staged block has the channels of each position together, as the source has.
    pub fn stages_pixels(&self) -> bool {
        self.method == Method::Direct && self.source_last
    }

    /// The elements that a staged channel, or panel or block of them, has for each position.
    pub fn staged_element(&self) -> usize {
        match self.method {
            Method::Direct if self.source_last && self.block >= 32 => spread(self.block),
            Method::Direct if self.source_last => self.block,
            Method::Direct => 1,
            Method::AcrossGroups => self.lanes,
            Method::Winograd => self.width,
        }
    }

    /// The distances between the weights of neighbouring groups, target channels, source channels and taps.
    pub fn weight_pitches(&self) -> [usize; 4] {
        let Plan { sources, targets, taps, .. } = *self;
        let (group, inputs) = (sources * targets * taps, if self.transposed { targets } else { sources });
        let (input, tap) = if self.weight_order == Order::ChannelsLast { (1, inputs) } else { (taps, 1) };
        if self.transposed { [group, input, inputs * taps, tap] } else { [group, inputs * taps, input, tap] }
    }

    /// The number of channels in `block`.
    pub fn channels(&self, block: usize) -> usize {
        self.block.min(self.sources - block * self.block)
    }

    /// The positions, or tiles of them, in a whole patch.
    pub fn rows(&self) -> usize {
        self.walks.iter().zip(self.tile).map(|(walk, tile)| walk.extent / tile).product()
    }

    pub fn patches(&self) -> usize {
        self.walks.iter().map(Walk::patches).product()
    }

    pub fn patch(&self, index: usize) -> Patch {
        let counts = self.walks.each_ref().map(Walk::patches);
        let pitches = pitches_of(counts, 1);
        std::array::from_fn(|axis| {
            let Walk { extent, target, .. } = self.walks[axis];
            let start = index / pitches[axis] % counts[axis] * extent;
            start..target.min(start + extent)
        })
    }

    /// Roughly the cycles that one patch takes for one panel.
    pub fn cost(&self) -> usize {
        let terms: usize = self.phases.iter().map(|(_, terms)| terms.len()).sum();
        self.rows() * self.points * (terms * self.blocks / self.phases.len() + 8)
    }
}

/// Rounds up to an odd number of cache lines of `f32`, so that neighbours fall into different cache sets.
fn spread(len: usize) -> usize {
    (len.div_ceil(16) | 1) * 16
}

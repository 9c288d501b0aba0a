//! The steps on one patch, panel or block: bringing operands into the product's layout, and back.

use bytemuck::{cast_slice, cast_slice_mut};

use super::Order;
use super::lanes::{self, Planes, Runs};
use super::plan::{Method, Plan};
use super::product::{Ahead, Product, Table};
use super::tables::Tables;
use super::vector::{Float, MAX_LANES};
use super::walk::AXES;
use super::winograd::{POINTS, Pitches, TAPS, Tiles, Transform};
use crate::pool::SharedSlice;

/// One panel of one bundle.
#[derive(Clone, Copy)]
pub struct Panel {
    pub bundle: usize,
    pub index: usize,
}

impl Plan {
    /// The lanes of a panel that hold evenly spaced planes.
    fn span(&self, panel: Panel) -> usize {
        self.lanes * if self.method == Method::AcrossGroups { 1 } else { self.vectors(panel) }
    }

    /// The planes behind each span of `panel`, given the distances between groups and between channels.
    fn planes(
        &self,
        panel: Panel,
        start: usize,
        [group, channel]: [usize; 2],
    ) -> impl Iterator<Item = Planes> {
        let span = self.span(panel);
        (0..self.vectors(panel) * self.lanes / span).map(move |vector| {
            let vector = 2 * panel.index + vector;
            if self.method == Method::AcrossGroups {
                let all = Planes { start: start + vector * channel, pitch: group, count: self.groups };
                all.part(panel.bundle * self.lanes, span)
            } else {
                let all = Planes { start: start + panel.bundle * group, pitch: channel, count: self.targets };
                all.part(vector * self.lanes, span)
            }
        })
    }

    fn target_planes<'a>(
        &self,
        tables: &'a Tables,
        panel: Panel,
    ) -> (&'a Runs, usize, impl Iterator<Item = Planes>) {
        let (_, plane) = self.target_pitches();
        (
            &tables.runs.writes,
            self.span(panel),
            self.planes(panel, tables.starts[1], [self.targets * plane, plane]),
        )
    }

    fn weight_planes(&self, panel: Panel, block: usize) -> (&Runs, usize, impl Iterator<Item = Planes>) {
        let [group, target, source, _] = self.weight_pitches();
        let runs = &self.weight_runs[usize::from(block + 1 == self.blocks)];
        (runs, self.span(panel), self.planes(panel, block * self.block * source, [group, target]))
    }

    fn vectors(&self, panel: Panel) -> usize {
        match self.method {
            Method::Direct => self.targets.div_ceil(self.lanes) - 2 * panel.index,
            Method::AcrossGroups => self.targets - 2 * panel.index,
            Method::Winograd => 2,
        }
        .min(2)
    }

    /// Copies what a patch reads of one block of the source.
    pub fn stage<T: Float>(
        &self,
        tables: &Tables,
        bundle: usize,
        block: usize,
        source: &[T],
        staged: &mut [T],
        spare: &mut [T],
    ) {
        let Plan { level, lanes, width, channel_pitch, .. } = *self;
        let ((_, plane), runs) = (self.source_pitches(), &tables.runs.reads);
        let (group, first) = (self.sources * plane, tables.starts[0] + block * self.block * plane);
        let channels = Planes { start: bundle * group + first, pitch: plane, count: self.channels(block) };
        match self.method {
            Method::Direct if self.source_last => {
                lanes::copy_pixels(level, runs, source, channels, staged, self.staged_element())
            }
            Method::Direct => lanes::copy_planes(level, runs, source, channels, staged, channel_pitch),
            Method::AcrossGroups => {
                for (channel, copy) in staged.chunks_mut(channel_pitch).take(channels.count).enumerate() {
                    let all = Planes { start: first + channel * plane, pitch: group, count: self.groups };
                    lanes::interleave(
                        level,
                        runs,
                        source,
                        all.part(bundle * lanes, lanes),
                        copy,
                        lanes,
                        lanes,
                    );
                }
            }
            Method::Winograd => {
                let pitches = self.tile_pitches(self.walks[AXES - 1].staged);
                let tiles = self.tiles(&tables.rows.source_tiles, pitches, self.lens.staged);
                for part in 0..channels.count.div_ceil(width) {
                    lanes::interleave(
                        level,
                        runs,
                        source,
                        channels.part(part * width, width),
                        spare,
                        width,
                        width,
                    );
                    let staged = cast_slice_mut(&mut staged[part * channel_pitch..]);
                    tiles.transform(level, Transform::Input, cast_slice(spare), staged);
                }
            }
        }
    }

    /// Tiles with the given `pitches`, whose points are spread evenly over a buffer of `len` elements.
    fn tiles<'a>(&self, starts: &'a Table, pitches: Pitches, len: usize) -> Tiles<'a> {
        let point = len / self.points;
        Tiles {
            starts: starts.all(),
            plain: pitches,
            points: [POINTS * point, point],
            square: self.points > POINTS,
        }
    }

    /// Those of a tile in a panel whose rows have `len` positions.
    fn tile_pitches(&self, len: usize) -> Pitches {
        [self.gaps[AXES - 2] * len * self.width, self.gaps[AXES - 1] * self.width]
    }

    fn filter_tiles(&self, block: usize) -> Tiles<'_> {
        let [_, tap] = self.packed_pitches();
        let tiles = self.tiles(&self.filters, [TAPS * tap, tap], self.lens.packed);
        Tiles { starts: self.filters.first(self.channels(block)), ..tiles }
    }

    fn target_tiles<'a>(&self, tables: &'a Tables) -> Tiles<'a> {
        self.tiles(&tables.rows.target_tiles, self.tile_pitches(self.walks[AXES - 1].extent), self.lens.sums)
    }

    /// Interleaves the vectors of a panel into `copy`, by way of `spare` if they are to be transformed.
    fn gather<T: Float>(
        &self,
        (runs, span, planes): (&Runs, usize, impl Iterator<Item = Planes>),
        source: &[T],
        transform: Option<(Tiles, Transform)>,
        copy: &mut [T],
        spare: &mut [T],
    ) {
        let plain = if transform.is_some() { &mut *spare } else { &mut *copy };
        for (index, planes) in planes.enumerate() {
            lanes::interleave(self.level, runs, source, planes, &mut plain[index * span..], span, self.width);
        }
        if let Some((tiles, transform)) = transform {
            tiles.transform(self.level, transform, cast_slice(spare), cast_slice_mut(copy));
        }
    }

    /// Undoes [`Plan::gather`], and returns false if a transform met a value that is not finite.
    ///
    /// # Safety
    /// No other thread may use these runs of `target`.
    unsafe fn scatter<T: Float>(
        &self,
        (runs, span, planes): (&Runs, usize, impl Iterator<Item = Planes>),
        target: &SharedSlice<T>,
        transform: Option<(Tiles, Transform)>,
        bias: Option<[T; 2 * MAX_LANES]>,
        copy: &[T],
        spare: &mut [T],
    ) -> bool {
        let finite = transform
            .map(|(tiles, kind)| tiles.transform(self.level, kind, cast_slice(copy), cast_slice_mut(spare)));
        let plain = if finite.is_some() { spare } else { copy };
        for (index, planes) in planes.enumerate() {
            let (plain, bias) = (&plain[index * span..], bias.as_ref().map(|bias| &bias[index * span..]));
            // SAFETY: the caller's promise.
            unsafe { lanes::separate(self.level, runs, plain, self.width, bias, target, planes) };
        }
        finite != Some(false)
    }

    pub fn pack<T: Float>(
        &self,
        panel: Panel,
        block: usize,
        weight: &[T],
        packed: &mut [T],
        spare: &mut [T],
    ) {
        let kind = if self.transposed { Transform::FlippedFilter } else { Transform::Filter };
        let transform = (self.points > 1).then(|| (self.filter_tiles(block), kind));
        self.gather(self.weight_planes(panel, block), weight, transform, packed, spare);
    }

    /// The memory that [`Plan::pack`] will read for a block, if it is worth fetching early.
    pub fn weights_ahead<T>(&self, panel: Panel, block: usize, weight: &[T]) -> Ahead {
        if self.method == Method::AcrossGroups || panel.bundle == self.bundles {
            return Ahead::default();
        }
        let [group, target, source, tap] = self.weight_pitches().map(|pitch| pitch * size_of::<T>());
        let first = panel.index * self.width;
        let start =
            weight.as_ptr().addr() + panel.bundle * group + first * target + block * self.block * source;
        let (targets, sources) = (self.width.min(self.targets - first), self.channels(block));
        let ((rows, pitch), len) = match self.transposed {
            true => ((sources, source), targets * target),
            false => ((targets, target), sources * source),
        };
        match self.weight_order {
            Order::ChannelsLast => Ahead { start, rows: rows * self.taps, len, pitch: tap },
            _ => Ahead { start, rows, len, pitch },
        }
    }

    /// The transpose of [`Plan::pack`]. Returns as [`Plan::scatter`] does.
    ///
    /// # Safety
    /// No other thread may use the weights of this panel and block.
    pub unsafe fn unpack<T: Float>(
        &self,
        panel: Panel,
        block: usize,
        packed: &[T],
        weight: &SharedSlice<T>,
        spare: &mut [T],
    ) -> bool {
        let transform = (self.points > 1).then(|| (self.filter_tiles(block), Transform::FilterGradient));
        // SAFETY: the caller's promise.
        unsafe { self.scatter(self.weight_planes(panel, block), weight, transform, None, packed, spare) }
    }

    /// Writes the finished sums of a patch and panel. Returns as [`Plan::scatter`] does.
    ///
    /// # Safety
    /// No other thread may use the target of this patch and panel.
    pub unsafe fn store<T: Float>(
        &self,
        tables: &Tables,
        panel: Panel,
        sums: &[T],
        bias: Option<&[T]>,
        target: &SharedSlice<T>,
        spare: &mut [T],
    ) -> bool {
        let bias = bias.map(|bias| {
            let mut vectors = [T::default(); 2 * MAX_LANES];
            let spans = vectors.chunks_mut(self.span(panel));
            for (span, planes) in spans.zip(self.planes(panel, 0, [self.targets, 1])) {
                (0..planes.count).for_each(|lane| span[lane] = bias[planes.start + lane * planes.pitch]);
            }
            vectors
        });
        let transform = (self.points > 1).then(|| (self.target_tiles(tables), Transform::Output));
        // SAFETY: the caller's promise.
        unsafe { self.scatter(self.target_planes(tables, panel), target, transform, bias, sums, spare) }
    }

    /// The transpose of [`Plan::store`].
    pub fn load<T: Float>(
        &self,
        tables: &Tables,
        panel: Panel,
        target: &[T],
        sums: &mut [T],
        spare: &mut [T],
    ) {
        let transform = (self.points > 1).then(|| (self.target_tiles(tables), Transform::OutputGradient));
        self.gather(self.target_planes(tables, panel), target, transform, sums, spare);
    }

    /// Adds the share of `block` to `sums`; the first block starts them.
    pub fn multiply<T: Float>(
        &self,
        tables: &Tables,
        panel: Panel,
        block: usize,
        staged: &[T],
        packed: &[T],
        sums: &mut [T],
        mut ahead: Ahead,
    ) {
        let periods = self.walks.iter().fold(1, |all: usize, walk| all.saturating_mul(walk.period));
        if block == 0 && self.phases.len() < periods {
            sums.fill(T::default());
        }
        for (phase, (_, terms)) in self.phases.iter().enumerate() {
            let terms = tables.runs.terms.as_ref().unwrap_or(terms);
            let product = self.product(&tables.rows.phases[phase], terms, panel, block, block > 0);
            Product { ahead: std::mem::take(&mut ahead), ..product }.run(self.level, staged, packed, sums);
        }
    }

    /// The transpose of [`Plan::multiply`] as a function of the weights.
    pub fn correlate<T: Float>(
        &self,
        tables: &Tables,
        panel: Panel,
        block: usize,
        staged: &[T],
        sums: &[T],
        packed: &mut [T],
        accumulate: bool,
    ) {
        let product = self.product(&tables.rows.phases[0], &self.phases[0].1, panel, block, accumulate);
        Product { rows: product.terms, terms: product.rows, ..product }.run(self.level, staged, sums, packed);
    }

    fn product<'a>(
        &self,
        rows: &'a Table,
        terms: &'a Table,
        panel: Panel,
        block: usize,
        accumulate: bool,
    ) -> Product<'a> {
        Product {
            rows: rows.all(),
            terms: terms.first(terms.len() / self.block * self.channels(block)),
            vectors: self.vectors(panel),
            lanewise: self.method == Method::AcrossGroups,
            accumulate,
            parts: self.points,
            ahead: Ahead::default(),
        }
    }
}

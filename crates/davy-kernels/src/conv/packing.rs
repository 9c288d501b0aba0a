//! Weights that are packed once for many calls, as `[group, panel, source channel, tap, two vectors]`.
//!
//! That form serves every size of image and both methods. Winograd's filters are not kept transformed: they
//! would be four times as large, and reading them from memory takes longer than transforming them again.

use bytemuck::cast_slice_mut;

use super::lanes::{self, Float, Planes, Run, Runs};
use super::plan::Method;
use super::pointwise::Products;
use super::product::{Ahead, Product, Table};
use super::schedule::{CACHED_WEIGHTS, TASK_COST, part};
use super::{Geometry, Order, Orders, Pass};
use crate::dtype::DType;
use crate::memory::{OutOfMemory, Scratch};
use crate::pool::{self, SharedSlice};
use crate::simd::Level;
use crate::view::Finish;

/// The source channels whose weights for one panel stay in the first-level cache.
const BLOCK: usize = 256;
/// About this many elements of the source, or of the target, make a band of pixels.
const BAND: usize = 1 << 14;

/// The length of the packed weight, if `pass` gains from one. The weight's own order does not matter.
pub fn packed_len(level: Level, geometry: &Geometry, pass: Pass, dtype: DType) -> Option<usize> {
    if dtype != DType::Float32 || pass == Pass::WeightGradient || geometry.lens(pass).contains(&0) {
        return None;
    }
    let plain = Geometry { orders: Orders { weight: Order::ChannelsFirst, ..geometry.orders }, ..*geometry }
        .settled();
    let ([(sources, _), (targets, _)], lanes) = (plain.sides(pass), lanes::count::<f32>(level));
    let pixels = plain.axes.iter().fold(plain.batch, |pixels, axis| pixels * axis.input);
    // A matrix product reads the weights where they are, unless its vectors hold their channels.
    let packs = Products::of(&plain, pass).is_none() || has_whole_pixels(&plain, pass, lanes) && pixels >= 16;
    let suits =
        packs && targets > lanes && Method::choose::<f32>(level, &plain, pass, false) == Method::Direct;
    suits.then(|| plain.groups * targets.next_multiple_of(2 * lanes) * sources * plain.taps())
}

/// Packs a contiguous weight with the given sizes of its first two dimensions.
pub fn pack(
    level: Level,
    pass: Pass,
    groups: usize,
    [outer, inputs]: [usize; 2],
    weight: &[f32],
    packed: &mut [f32],
) {
    let (width, outputs, taps) =
        (2 * lanes::count::<f32>(level), outer / groups, weight.len() / outer / inputs);
    let sides = [(inputs, taps), (outputs, inputs * taps)];
    let [(sources, source), (targets, target)] =
        if pass == Pass::Forward { sides } else { [sides[1], sides[0]] };
    let filter = |channel| Run { plane: channel * source, copy: channel * taps, len: taps };
    let runs = Runs::new(sources * taps, 1, (0..sources).map(filter));
    let (panels, len) = (targets.div_ceil(width), sources * taps * width);
    assert_eq!(packed.len(), groups * panels * len);
    pool::for_each_chunk(packed, len, |start, packed| {
        let (group, panel) = (start / len / panels, start / len % panels);
        let all = Planes { start: group * outputs * inputs * taps, pitch: target, count: targets };
        lanes::interleave(level, &runs, weight, all.part(panel * width, width), packed, width, width);
    });
}

/// Whether each pixel of the target is whole vectors that follow from one pixel of the source.
fn has_whole_pixels(geometry: &Geometry, pass: Pass, lanes: usize) -> bool {
    let [(_, source_last), (targets, target_last)] = geometry.sides(pass);
    geometry.is_pointwise()
        && geometry.groups == 1
        && source_last
        && target_last
        && targets.is_multiple_of(lanes)
}

pub fn multiplies_pixels<T: Float>(level: Level, geometry: &Geometry, pass: Pass) -> bool {
    geometry.orders.weight == Order::Packed && has_whole_pixels(geometry, pass, lanes::count::<T>(level))
}

/// A pointwise layer that reads and writes its pixels where they are.
pub fn multiply_pixels<T: Float>(
    level: Level,
    [sources, targets]: [usize; 2],
    [source, packed]: [&[T]; 2],
    bias: Option<&[T]>,
    target: &mut [T],
    finish: Option<&Finish>,
) -> Result<(), OutOfMemory> {
    let (lanes, threads, pixels) = (lanes::count::<T>(level), pool::threads(), source.len() / sources);
    let (width, panels) = (2 * lanes, targets.div_ceil(2 * lanes));
    let block = sources.div_ceil(sources.div_ceil(BLOCK));
    // No cut changes a sum, so they may depend on the threads.
    let (bands, parts) = match (pixels / (BAND / sources.max(targets)).clamp(48, 384)).max(1) {
        bands if bands >= threads => (bands - bands % threads, 1),
        bands => (bands, (4 * threads / bands).min(panels)),
    };
    let height = pixels.div_ceil(bands);
    let rows = Table::new((0..height).map(|row| [row * sources, row * targets]).collect());
    let terms = Table::new((0..block).map(|channel| [channel, channel * width]).collect());
    let last_terms = terms.first(sources - (sources - 1) / block * block);
    let zeros = Scratch::zeroed(if bias.is_some() { 0 } else { targets })?;
    let (bias, shared) = (bias.unwrap_or(&zeros), SharedSlice::new(target));

    pool::for_each_range(bands * parts, TASK_COST.div_ceil(height * sources * panels / parts), |jobs| {
        for job in jobs {
            let band = part(pixels, bands, job / parts);
            let (rows, written) = (rows.first(band.len()), band.start * targets..band.end * targets);
            for panel in part(panels, parts, job % parts) {
                let start = written.start + panel * width;
                let sums = shared.as_ptr().cast::<T>().wrapping_add(start);
                for first in (0..sources).step_by(block) {
                    let terms = if first + block < sources { terms.all() } else { last_terms };
                    let (weights, later) =
                        packed[(panel * sources + first) * width..].split_at(terms.pairs().len() * width);
                    let fetched =
                        if packed.len() > CACHED_WEIGHTS { later.len().min(block * width) } else { 0 };
                    let product = Product {
                        rows,
                        terms,
                        vectors: (targets / lanes - 2 * panel).min(2),
                        lanewise: false,
                        accumulate: first > 0,
                        parts: 1,
                        ahead: Ahead::of(&later[..fetched]),
                    };
                    let operands = [&source[band.start * sources + first..], weights, &bias[panel * width..]];
                    let sums = std::ptr::slice_from_raw_parts_mut(sums, written.end - start);
                    // SAFETY: the band is within the target, and each panel of it belongs to one job.
                    unsafe { product.run_plus(level, operands, sums) };
                }
            }
            if let Some(finish) = finish.filter(|_| parts == 1) {
                // SAFETY: this job has the whole band.
                finish(written.start, cast_slice_mut(unsafe { shared.slice(written) }));
            }
        }
    });
    if let Some(finish) = finish.filter(|_| parts > 1) {
        finish(0, cast_slice_mut(target));
    }
    Ok(())
}

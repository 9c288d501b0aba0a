//! The one planner behind all elementwise ops.
//!
//! It does broadcasting, strides, conversion and threading, and hands the op's [`Loop`] contiguous
//! tiles of one type. An operand that does not lie so goes through a small buffer.

mod by_rows;
mod crosswise;
mod loops;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use self::loops::Run;
pub use self::loops::{
    Loop, Outcome, arity_of, each, each_in_blocks, each_in_place, each_widened, each_with_number, result_of,
};
use crate::copy::gather;
use crate::dtype::{Complex64, DType, Element, convert};
use crate::pool::{self, SharedSlice};
use crate::simd::{prefetch, with_wide_vectors};
use crate::stream::{self, Stream};
use crate::view::{View, ViewMut};
use crate::walk::Walk;
use crate::with_width;

pub const MAX_OPERANDS: usize = 6;
/// Elements per task.
const GRAIN: usize = 1 << 14;
const TILE_BYTES: usize = 8192;
/// Tiles end with rows of at least this many elements, which can then be used where they lie.
const LONG_ROW: usize = 512;

/// One element of any type.
#[derive(Clone, Copy)]
pub struct Constant([u64; 2]);

impl Constant {
    #[inline]
    pub fn new<T: Element>(value: T) -> Constant {
        let mut words = [0; 2];
        cast_slice_mut::<u64, T>(&mut words)[0] = value;
        Constant(words)
    }

    /// Sets each element of `buffer`, which has this one's type.
    pub(crate) fn fill(self, buffer: &mut [u8], dtype: DType) {
        with_wide_vectors(
            #[inline(always)]
            || with_width!(dtype, T => cast_slice_mut::<u8, T>(buffer).fill(cast_slice(&self.0)[0])),
        );
    }
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    View(View<'a>),
    /// A value of the type that the loop reads.
    Constant(Constant),
    /// The output's own values, for an op in place.
    Output,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Tile([u8; TILE_BYTES]);

thread_local! {
    /// One tile for each input, one for the result, and one for gathering before a conversion.
    static TILES: RefCell<Box<[Tile]>> = RefCell::new(vec![Tile::zeroed(); MAX_OPERANDS + 2].into());
}

/// Runs `kernel`, which reads elements of type `lane`, over `sources` broadcast to `output`.
pub fn map(output: &mut ViewMut, sources: &[Source], lane: DType, kernel: Loop) {
    if by_rows::run(output, sources, lane, &kernel)
        .or_else(|| crosswise::run(output, sources, lane, kernel))
        .is_some()
    {
        return;
    }
    map_with(
        output,
        sources,
        lane,
        AnyLoop { run: &kernel.run, update: kernel.update, result: kernel.result },
    );
}

/// A [`Loop`] that may have state.
#[derive(Clone, Copy)]
pub(crate) struct AnyLoop<'a> {
    pub run: &'a LoopBody<'a>,
    pub update: Option<Run>,
    pub result: DType,
}

type LoopBody<'a> = dyn Fn(&mut [u8], &[&[u8]]) + Sync + 'a;

#[inline(always)]
pub(crate) fn map_with(output: &mut ViewMut, sources: &[Source], lane: DType, kernel: AnyLoop) {
    let (layout, dtype, numel) = (output.layout(), output.dtype(), output.numel());
    if numel == 0 {
        return;
    }
    fn view_of<'a>(source: &Source<'a>) -> Option<View<'a>> {
        if let Source::View(view) = source { Some(*view) } else { None }
    }
    let views = || sources.iter().filter_map(view_of);
    if numel <= 2 * GRAIN && layout.is_contiguous() && kernel.result == dtype {
        let lies_ready = |view: &View| view.dtype() == lane && view.is_contiguous() && view.numel() == numel;
        let mut inputs: [&[u8]; MAX_OPERANDS] = [&[]; MAX_OPERANDS];
        let mut pairs = inputs.iter_mut().zip(sources);
        if pairs.all(|(input, source)| {
            view_of(source).filter(lies_ready).map(|view| *input = view.data()).is_some()
        }) {
            return (kernel.run)(output.data(), &inputs);
        }
    }
    let is_flat = |view: View| view.numel() == 1 || (view.is_contiguous() && view.numel() == numel);
    let walk = (!layout.is_contiguous() || !views().all(is_flat)).then(|| {
        let layouts = sources.iter().map(|source| match source {
            Source::View(view) => Some(&**view),
            Source::Constant(_) => None,
            Source::Output => Some(layout),
        });
        Walk::new(layout, layouts)
    });
    let widest = views()
        .map(|view| view.dtype())
        .chain([lane, dtype, kernel.result])
        .map(DType::size)
        .fold(1, usize::max);
    let is_direct = kernel.result == dtype && walk.as_ref().is_none_or(|walk| walk.is_flat(0));
    let writing = match kernel.update {
        Some(update) if is_direct && lane == dtype && matches!(sources[0], Source::Output) => {
            Writing::InPlace(update)
        }
        // Beside arithmetic, streaming pays later than in a copy.
        _ if is_direct
            && numel * dtype.size() >= 2 * stream::UNCACHED
            && !sources.iter().any(|source| matches!(source, Source::Output)) =>
        {
            Writing::Streamed
        }
        _ => Writing::Plain,
    };
    let lies_in_rows = |walk: &Walk, operand: usize| walk.step(operand) == 1 && !walk.is_flat(operand);
    let by_rows = |walk: &&Walk| {
        walk.row() >= LONG_ROW && (0..=sources.len()).any(|operand| lies_in_rows(walk, operand))
    };
    let plan = Plan {
        writing,
        row: walk.as_ref().filter(by_rows).map(Walk::row),
        output: SharedSlice::new(output.data()),
        dtype,
        sources,
        lane,
        kernel,
        walk: walk.as_ref(),
        tile: TILE_BYTES >> widest.trailing_zeros(),
    };
    // Elements that share an address are written by one thread, in order.
    let grain = if numel <= 2 * GRAIN || !layout.is_injective() {
        numel
    } else {
        // With enough work to go round, narrow elements come in tasks of as many bytes as floats do.
        GRAIN * if numel > 32 * GRAIN { (4 / widest).max(1) } else { 1 }
    };
    pool::for_each_range(numel, grain, |positions| TILES.with_borrow_mut(|tiles| plan.run(positions, tiles)));
}

/// Sets every element of `output` to `value`, which has its type.
pub fn fill(output: &mut ViewMut, value: Constant) {
    let dtype = output.dtype();
    if output.is_dense() && output.numel() * dtype.size() < 2 * stream::UNCACHED {
        let grain = if output.numel() <= 2 * GRAIN { 2 * GRAIN } else { GRAIN } * dtype.size();
        return pool::for_each_chunk(output.data(), grain, |_, bytes| value.fill(bytes, dtype));
    }
    map(output, &[Source::Constant(value)], dtype, Loop::identity(dtype));
}

struct Plan<'a> {
    output: SharedSlice<'a, u8>,
    dtype: DType,
    sources: &'a [Source<'a>],
    lane: DType,
    kernel: AnyLoop<'a>,
    /// `None` if every operand is contiguous or a single element.
    walk: Option<&'a Walk>,
    /// Elements per tile.
    tile: usize,
    /// The length of the rows with which tiles end, if they do.
    row: Option<usize>,
    writing: Writing,
}

/// All but the first need a flat output of the type that the loop writes.
#[derive(Clone, Copy)]
enum Writing {
    Plain,
    InPlace(Run),
    /// Past the caches.
    Streamed,
}

impl Plan<'_> {
    fn run(&self, positions: Range<usize>, tiles: &mut [Tile]) {
        let [Tile(result), Tile(staging), buffers @ ..] = tiles else { unreachable!() };
        let (lane, width) = (self.lane, self.lane.size());
        for (source, Tile(buffer)) in self.sources.iter().zip(&mut *buffers) {
            if let Some(value) = self.repeated(source) {
                value.fill(&mut buffer[..positions.len().min(self.tile) * width], lane);
            }
        }
        let (mut start, stream) =
            (positions.start, matches!(self.writing, Writing::Streamed).then(Stream::new));
        while start < positions.end {
            let mut len = self.tile.min(positions.end - start);
            if let Some(row) = self.row {
                len = len.min(row - start % row);
            }
            let part = start..start + len;
            let mut inputs: SmallVec<[&[u8]; MAX_OPERANDS]> = SmallVec::new();
            for (index, (source, Tile(buffer))) in self.sources.iter().zip(&mut *buffers).enumerate() {
                let buffer = &mut buffer[..len * width];
                inputs.push(match source {
                    Source::View(view) if view.numel() > 1 => {
                        self.load(view, index + 1, &part, buffer, staging)
                    }
                    Source::Output if index == 0 && matches!(self.writing, Writing::InPlace(_)) => &[],
                    Source::Output => self.load_output(&part, buffer, staging),
                    _ => buffer,
                });
            }
            match (self.writing, &stream) {
                (Writing::InPlace(update), _) => {
                    // SAFETY: see `exchange`.
                    update(unsafe { self.output.slice(start * width..part.end * width) }, &inputs)
                }
                (_, Some(stream)) => self.store_streaming(stream, &inputs, &part, result),
                _ => self.store(&inputs, &part, result, staging),
            }
            start = part.end;
        }
    }

    /// The value of a source that has only one.
    fn repeated(&self, source: &Source) -> Option<Constant> {
        match source {
            Source::Constant(value) => Some(*value),
            Source::View(view) if view.numel() == 1 => {
                let mut value = Constant::new(Complex64::ZERO);
                convert(
                    view.data(),
                    view.dtype(),
                    &mut cast_slice_mut(&mut value.0)[..self.lane.size()],
                    self.lane,
                );
                Some(value)
            }
            _ => None,
        }
    }

    /// The bytes that `part` covers in `operand`, if it is contiguous there.
    fn span(&self, operand: usize, part: &Range<usize>, width: usize) -> Option<Range<usize>> {
        let first = match self.walk {
            Some(walk) if !walk.is_flat(operand) => {
                let in_one_row = part.start % walk.row() + part.len() <= walk.row();
                (in_one_row && walk.step(operand) == 1).then(|| walk.offset(operand, part.start))?
            }
            _ => part.start,
        };
        Some(first * width..(first + part.len()) * width)
    }

    fn strided(&self) -> &Walk {
        self.walk.expect("without a walk, every part is contiguous")
    }

    fn load<'b>(
        &self,
        view: &View<'b>,
        operand: usize,
        part: &Range<usize>,
        buffer: &'b mut [u8],
        staging: &mut [u8],
    ) -> &'b [u8] {
        let dtype = view.dtype();
        let pack = |to: &mut [u8]| with_width!(dtype, T => gather::<T>(cast_slice_mut(to), view.data(), self.strided(), operand, part.clone()));
        match self.span(operand, part, dtype.size()) {
            Some(span) if dtype == self.lane => return &view.data()[span],
            Some(span) => convert(&view.data()[span], dtype, buffer, self.lane),
            None if dtype == self.lane => pack(buffer),
            None => {
                let staging = &mut staging[..part.len() * dtype.size()];
                pack(staging);
                convert(staging, dtype, buffer, self.lane);
            }
        }
        buffer
    }

    fn load_output<'b>(&self, part: &Range<usize>, buffer: &'b mut [u8], staging: &mut [u8]) -> &'b [u8] {
        if let Some(span) = self.span(0, part, self.dtype.size()) {
            // SAFETY: see `exchange`.
            convert(unsafe { self.output.slice(span) }, self.dtype, buffer, self.lane);
        } else {
            let staging = &mut staging[..part.len() * self.dtype.size()];
            with_width!(self.dtype, T => self.exchange::<T>(part, staging, |strided, packed| *packed = *strided));
            convert(staging, self.dtype, buffer, self.lane);
        }
        buffer
    }

    fn store(&self, inputs: &[&[u8]], part: &Range<usize>, result: &mut [u8], staging: &mut [u8]) {
        let span = self.span(0, part, self.dtype.size());
        let staging = &mut staging[..part.len() * self.dtype.size()];
        // SAFETY: see `exchange`.
        let packed = span.clone().map_or(&mut *staging, |span| unsafe { self.output.slice(span) });
        if self.kernel.result == self.dtype {
            (self.kernel.run)(packed, inputs);
        } else {
            let result = &mut result[..part.len() * self.kernel.result.size()];
            (self.kernel.run)(result, inputs);
            convert(result, self.kernel.result, packed, self.dtype);
        }
        if span.is_none() {
            with_width!(self.dtype, T => self.exchange::<T>(part, staging, |strided, packed| *strided = *packed));
        }
    }

    #[inline(never)]
    fn store_streaming(&self, stream: &Stream, inputs: &[&[u8]], part: &Range<usize>, result: &mut [u8]) {
        let (read, written) = (self.lane.size(), self.dtype.size());
        let is_far = |(source, _): &(&Source, _)| matches!(source, Source::View(view) if view.numel() * read >= stream::UNCACHED / 2);
        let far: SmallVec<[*const u8; MAX_OPERANDS]> =
            self.sources.iter().zip(inputs).filter(is_far).map(|(_, input)| input.as_ptr()).collect();
        // SAFETY: see `exchange`.
        let target = unsafe { self.output.slice(part.start * written..part.end * written) };
        let (mut strips, mut done): ([&[u8]; MAX_OPERANDS], _) = ([&[]; MAX_OPERANDS], 0);
        for target in target.chunks_mut(stream::STRIP) {
            let end = done + (target.len() >> written.trailing_zeros()) * read;
            strips.iter_mut().zip(inputs).for_each(|(strip, input)| *strip = &input[done..end]);
            (self.kernel.run)(&mut result[..target.len()], &strips[..inputs.len()]);
            let fetch =
                |at| far.iter().for_each(|start| prefetch(start.wrapping_add(done + at + stream::AHEAD)));
            // SAFETY: each element of the output is written once, and never read.
            unsafe { stream.copy(target, &result[..target.len()], fetch) };
            done = end;
        }
    }

    /// Pairs the output's elements in `part` with those of `packed`.
    fn exchange<T: Pod>(&self, part: &Range<usize>, packed: &mut [u8], pair: impl Fn(&mut T, &mut T)) {
        let (walk, width) = (self.strided(), size_of::<T>());
        let (packed, step) = (cast_slice_mut::<u8, T>(packed), walk.step(0));
        walk.for_each_run(0, part.clone(), |first, run| {
            let bytes = first * width..(first + (run.len() - 1) * step + 1) * width;
            // SAFETY: there are several tasks only if the output is injective. The walk is then in
            // address order, so their disjoint positions cover disjoint bytes.
            let strided = cast_slice_mut::<u8, T>(unsafe { self.output.slice(bytes) });
            packed[run].iter_mut().enumerate().for_each(|(i, packed)| pair(&mut strided[i * step], packed));
        });
    }
}

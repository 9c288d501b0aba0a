//! Cuts a reduction into tasks and blocks, converts the blocks, and merges their results.

use std::ops::Range;

use bytemuck::{Pod, cast_slice};

use super::Extents;
use crate::dispatch;
use crate::dtype::{DType, Element, convert};
use crate::memory::{OutOfMemory, Scratch};
use crate::pool::{self, SharedSlice};
use crate::simd::Level;

/// Elements that are worth a task.
const TASK: usize = 1 << 15;
/// A matrix's lines are cut into pieces until it has this many tasks, which bounds the partial results.
const ENOUGH_TASKS: usize = 128;
/// The longest block of a row, and of a column. Rounding errors add up only within a block.
const ROW_BLOCK: usize = 4096;
const COLUMN_BLOCK: usize = 64;
/// The most columns that are reduced together.
const STRIP: usize = 512;

/// One kind of reduction. Its loops must be inlined, to get the instructions of their level.
pub(super) trait Reducer {
    type Input: Element;
    type Partial: Pod + Send + Sync;
    /// Whether it is worth a copy for each instruction set.
    const PER_LEVEL: bool = size_of::<Self::Input>() <= 4;

    /// Reduces a row that starts at index `first` of its line.
    fn row(row: &[Self::Input], first: usize) -> Self::Partial;
    /// Reduces `N` neighbouring columns that start at index `first` of their lines.
    fn columns<const N: usize>(
        columns: Columns<'_, Self::Input, N>,
        first: usize,
        output: &mut [Self::Partial; N],
    );
    fn merge(earlier: Self::Partial, later: Self::Partial) -> Self::Partial;
}

/// `len` rows of `N` elements.
#[derive(Clone, Copy)]
pub(super) struct Columns<'a, T, const N: usize> {
    data: &'a [T],
    pub len: usize,
    stride: usize,
}

impl<'a, T, const N: usize> Columns<'a, T, N> {
    #[inline(always)]
    pub fn row(&self, index: usize) -> &'a [T; N] {
        self.data[index * self.stride..].first_chunk().expect("the block holds all its rows")
    }
}

/// The shape of one or more consecutive matrices, each of which is reduced to a row.
#[derive(Clone, Copy)]
struct Block {
    first: usize,
    len: usize,
    width: usize,
    stride: usize,
}

#[inline(always)]
fn reduce_block<R: Reducer>(data: &[R::Input], block: &Block, output: &mut [R::Partial]) {
    let Block { first, len, width, stride } = *block;
    if stride == 1 {
        for (row, output) in output.iter_mut().enumerate() {
            *output = R::row(&data[row * len..][..len], first);
        }
        return;
    }
    for (matrix, output) in output.chunks_exact_mut(width).enumerate() {
        let data = &data[matrix * len * stride..];
        let mut done = 0;
        while done < width {
            done = match width - done {
                32.. => reduce_columns::<R, 32>(data, block, done, output),
                _ if width >= 8 => reduce_columns::<R, 8>(data, block, done, output),
                _ => reduce_columns::<R, 2>(data, block, done, output),
            };
        }
    }
}

/// Returns how many columns are then done. A ragged end steps back and does some again.
#[inline(always)]
fn reduce_columns<R: Reducer, const N: usize>(
    data: &[R::Input],
    block: &Block,
    done: usize,
    output: &mut [R::Partial],
) -> usize {
    let start = done.min(block.width - N);
    let columns = Columns { data: &data[start..], len: block.len, stride: block.stride };
    R::columns::<N>(columns, block.first, output[start..].first_chunk_mut().expect("N columns remain"));
    start + N
}

pub(super) fn reduce<R: Reducer>(
    level: Level,
    input: &[u8],
    dtype: DType,
    extents: Extents,
    output: &mut [R::Partial],
) -> Result<(), OutOfMemory> {
    assert_eq!((input.len(), output.len()), (output.len() * extents.len * dtype.size(), extents.lines()));
    if input.is_empty() {
        output.fill(R::row(&[], 0));
        return Ok(());
    }
    let kernel: Kernel<R::Partial> = |level, data, block, output| {
        if R::PER_LEVEL {
            dispatch!(level, _ => reduce_block::<R>(cast_slice(data), block, output));
        } else {
            reduce_block::<R>(cast_slice(data), block, output);
        }
    };
    let merge: Merge<R::Partial> =
        |earlier, later| earlier.iter_mut().zip(later).for_each(|(a, &b)| *a = R::merge(*a, b));
    Job { level, input, dtype, lane: R::Input::DTYPE, extents, kernel, merge }.run(output)
}

type Kernel<P> = fn(Level, &[u8], &Block, &mut [P]);
type Merge<P> = fn(&mut [P], &[P]);

struct Job<'a, P> {
    level: Level,
    input: &'a [u8],
    dtype: DType,
    lane: DType,
    extents: Extents,
    kernel: Kernel<P>,
    merge: Merge<P>,
}

impl<P: Pod + Send + Sync> Job<'_, P> {
    fn longest_block(&self) -> usize {
        match self.extents.inner {
            1 => ROW_BLOCK,
            ..=STRIP => COLUMN_BLOCK,
            // Rows that lie far apart are separate streams, of which the prefetcher follows only a few.
            _ => 16,
        }
    }

    #[inline]
    fn run(&self, output: &mut [P]) -> Result<(), OutOfMemory> {
        let Extents { outer, len, inner } = self.extents;
        if len > self.longest_block() || inner > STRIP {
            return self.run_in_strips(output);
        }
        let matrix = len * inner;
        if outer * matrix <= TASK {
            return self.reduce_matrices(0, output);
        }
        pool::try_for_each_chunk(output, TASK.div_ceil(matrix) * inner, |start, output| {
            self.reduce_matrices(start * len, output)
        })
    }

    /// Reduces whole matrices, each no more than a block, from element `start` on.
    #[inline]
    fn reduce_matrices(&self, start: usize, output: &mut [P]) -> Result<(), OutOfMemory> {
        let Extents { len, inner, .. } = self.extents;
        let block = Block { first: 0, len, width: inner, stride: inner };
        let count = output.len() * len;
        let data = self.elements(start, count);
        if self.dtype == self.lane {
            (self.kernel)(self.level, data, &block, output);
        } else {
            let mut tile = Scratch::new(count * self.lane.size())?;
            convert(data, self.dtype, &mut tile, self.lane);
            (self.kernel)(self.level, &tile, &block, output);
        }
        Ok(())
    }

    #[inline(never)]
    fn run_in_strips(&self, output: &mut [P]) -> Result<(), OutOfMemory> {
        let Extents { outer, len, inner } = self.extents;
        let strips = inner.div_ceil(STRIP);
        let width = inner.min(STRIP);
        // This leaves out `outer`, so that a matrix gives the same bits whatever others come with it.
        let pieces = (len * width / TASK).clamp(1, ENOUGH_TASKS.div_ceil(strips));
        let piece_len = len.div_ceil(pieces);
        let pieces = len.div_ceil(piece_len);
        let lines = output.len();
        let mut partials = (pieces > 1).then(|| Scratch::new(pieces * lines)).transpose()?;
        let results = SharedSlice::new(partials.as_deref_mut().unwrap_or(output));
        // A lone last column takes some from the strip before it, as a kernel needs two.
        let edge = |strip: usize| match strip {
            0 => 0,
            _ if strip == strips => inner,
            _ => (strip * STRIP).min(inner - 2),
        };
        let depth = piece_len.div_ceil(self.longest_block()).next_power_of_two().ilog2() as usize;
        let tile_len = piece_len.min(self.longest_block()) * width * usize::from(self.dtype != self.lane);
        let task = |units: Range<usize>| {
            let mut stack = Scratch::new(depth * width)?;
            let mut tile = Scratch::new(tile_len * self.lane.size())?;
            for unit in units {
                let (matrix, piece, strip) = (unit / strips / pieces, unit / strips % pieces, unit % strips);
                let at = piece * lines + matrix * inner;
                // SAFETY: each unit has its own combination of piece, matrix and strip.
                let output = unsafe { results.slice(at + edge(strip)..at + edge(strip + 1)) };
                let rows = piece * piece_len..len.min((piece + 1) * piece_len);
                self.reduce_strip(matrix * len * inner + edge(strip), rows, output, &mut stack, &mut tile);
            }
            Ok(())
        };
        pool::try_for_each_range(outer * pieces * strips, TASK / (piece_len * width), task)?;
        if let Some(partials) = &mut partials {
            self.merge_pieces(partials, lines);
            output.copy_from_slice(&partials[..lines]);
        }
        Ok(())
    }

    /// Reduces `rows` of the columns whose lines begin at element `start`, halving them down to blocks.
    fn reduce_strip(
        &self,
        start: usize,
        rows: Range<usize>,
        output: &mut [P],
        stack: &mut [P],
        tile: &mut [u8],
    ) {
        let (width, inner) = (output.len(), self.extents.inner);
        let blocks = rows.len().div_ceil(self.longest_block());
        if blocks > 1 {
            let middle = rows.start + blocks.div_ceil(2) * self.longest_block();
            let (later, stack) = stack.split_at_mut(width);
            self.reduce_strip(start, rows.start..middle, output, stack, tile);
            self.reduce_strip(start, middle..rows.end, later, stack, tile);
            return (self.merge)(output, later);
        }
        let block = Block { first: rows.start, len: rows.len(), width, stride: inner };
        let data = self.elements(start + rows.start * inner, (block.len - 1) * inner + width);
        if self.dtype == self.lane {
            return (self.kernel)(self.level, data, &block, output);
        }
        let tile = &mut tile[..block.len * width * self.lane.size()];
        let run = if width == inner { block.len * width } else { width };
        for (row, tile) in rows.zip(tile.chunks_exact_mut(run * self.lane.size())) {
            convert(self.elements(start + row * inner, run), self.dtype, tile, self.lane);
        }
        (self.kernel)(self.level, tile, &Block { stride: width, ..block }, output);
    }

    /// Merges all the pieces, each of `lines` results, into the first.
    fn merge_pieces(&self, partials: &mut [P], lines: usize) {
        if partials.len() > lines {
            let (earlier, later) = partials.split_at_mut(partials.len() / lines / 2 * lines);
            self.merge_pieces(earlier, lines);
            self.merge_pieces(later, lines);
            (self.merge)(&mut earlier[..lines], &later[..lines]);
        }
    }

    #[inline]
    fn elements(&self, start: usize, count: usize) -> &[u8] {
        &self.input[start * self.dtype.size()..][..count * self.dtype.size()]
    }
}

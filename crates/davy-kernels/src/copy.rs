//! Copies between strided tensors, with broadcasting and conversion.

use std::ops::Range;

use bytemuck::Pod;

use crate::elementwise::{Loop, Source, map};
use crate::layout::{Offsets, Sizes};
use crate::pool::{self, SharedSlice};
use crate::view::{View, ViewMut};
use crate::walk::Walk;
use crate::with_width;

/// Bytes per task.
const GRAIN: usize = 1 << 17;
/// So few elements are copied sooner than a walk is planned.
const FEW: usize = 32;
/// The side of the square that a transpose moves at a time.
const BLOCK: usize = 64;

/// `source` must broadcast to `target`.
pub fn copy(target: &mut ViewMut, source: View) {
    if target.numel() == 0 {
        return;
    }
    let dtype = target.dtype();
    if source.dtype() == dtype && target.is_injective() {
        if target.is_contiguous() && source.is_contiguous() && source.numel() == target.numel() {
            let bytes = source.data::<u8>();
            return pool::for_each_chunk(target.data(), GRAIN, |at, part| {
                part.copy_from_slice(&bytes[at..at + part.len()]);
            });
        }
        if target.numel() <= FEW && target.is_contiguous() && source.sizes() == target.sizes() {
            return with_width!(dtype, T => {
                let values = source.data::<T>();
                target.data::<T>().iter_mut().zip(source.offsets()).for_each(|(to, at)| *to = values[at]);
            });
        }
        let walk = Walk::new(target.layout(), [Some(&*source)].into_iter());
        if walk.step(0) == 1 {
            return with_width!(dtype, T => copy_rows::<T>(target.data(), source.data(), &walk));
        }
    }
    map(target, &[Source::View(source)], dtype, Loop::identity(dtype));
}

/// The target's rows are contiguous and do not overlap.
fn copy_rows<T: Pod + Send + Sync>(target: &mut [T], source: &[T], walk: &Walk) {
    let target = SharedSlice::new(target);
    let (row, step) = (walk.row(), walk.step(1));
    let across = walk.strides[1].iter().position(|&stride| stride == 1);
    if let Some(across) = across.filter(|&dim| step > 1 && row >= 8 && walk.sizes[dim] >= 8) {
        return transpose(&target, source, walk, across);
    }
    let outer = walk.sizes.len() - 1;
    pool::for_each_range(walk.sizes.iter().product(), GRAIN / size_of::<T>(), |positions| {
        let mut starts = Offsets::new(&walk.sizes[..outer], &walk.strides[0][..outer], positions.start / row);
        let mut column = positions.start % row;
        walk.for_each_run(1, positions, |from, part| {
            let to = starts.next().unwrap_or_default() + std::mem::take(&mut column);
            // SAFETY: tasks have disjoint positions, and no two positions share an address.
            read_run(unsafe { target.slice(to..to + part.len()) }, &source[from..], step);
        });
    });
}

/// Goes through a square buffer, so that both sides are touched in whole cache lines.
fn transpose<T: Pod + Send + Sync>(target: &SharedSlice<T>, source: &[T], walk: &Walk, across: usize) {
    let last = walk.sizes.len() - 1;
    let (height, width) = (walk.sizes[across], walk.row());
    let (pitch, step) = (walk.strides[0][across], walk.step(1));
    let mut blocks = walk.sizes.clone();
    let mut jumps: [Sizes; 2] = [walk.strides[0].clone(), walk.strides[1].clone()];
    for dim in [across, last] {
        blocks[dim] = blocks[dim].div_ceil(BLOCK);
        jumps.iter_mut().for_each(|strides| strides[dim] *= BLOCK);
    }
    let per_band: usize = blocks[across + 1..].iter().product();
    let grain = GRAIN / size_of::<T>() / (height.min(BLOCK) * width.min(BLOCK));
    pool::for_each_range(blocks.iter().product(), grain, |range| {
        let mut square = [[T::zeroed(); BLOCK]; BLOCK];
        let [to, from] = [0, 1].map(|side| Offsets::new(&blocks, &jumps[side], range.start));
        for (block, (to, from)) in range.zip(to.zip(from)) {
            let rows = BLOCK.min(height - block / per_band % blocks[across] * BLOCK);
            let columns = BLOCK.min(width - block % blocks[last] * BLOCK);
            for (j, line) in square[..columns].iter_mut().enumerate() {
                line[..rows].copy_from_slice(&source[from + j * step..][..rows]);
            }
            for i in 0..rows {
                // SAFETY: blocks are disjoint, and no two positions share an address.
                let row = unsafe { target.slice(to + i * pitch..to + i * pitch + columns) };
                row.iter_mut().zip(&square).for_each(|(to, line)| *to = line[i]);
            }
        }
    });
}

/// Fills `run` from every `step`th element of `source`.
#[inline]
pub(crate) fn read_run<T: Pod>(run: &mut [T], source: &[T], step: usize) {
    match step {
        0 => run.fill(source[0]),
        1 => run.copy_from_slice(&source[..run.len()]),
        _ => run.iter_mut().zip(source.chunks(step)).for_each(|(to, from)| *to = from[0]),
    }
}

/// Packs the elements of `operand` at `positions` into `packed`.
pub(crate) fn gather<T: Pod>(
    packed: &mut [T],
    source: &[T],
    walk: &Walk,
    operand: usize,
    positions: Range<usize>,
) {
    let step = walk.step(operand);
    walk.for_each_run(operand, positions, |from, part| read_run(&mut packed[part], &source[from..], step));
}

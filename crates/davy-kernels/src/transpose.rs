//! Copies whose source is contiguous along another dimension than their target.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::copy::GRAIN;
use crate::gemm::{self, Matrix, MatrixMut, Real};
use crate::layout::{Offsets, Sizes};
use crate::pool::{self, SharedSlice};
use crate::simd::{LINE, Level, prefetch};
use crate::stream::Stream;
use crate::walk::Walk;

/// The side of the square that is moved at a time.
const BLOCK: usize = 64;
/// The rows of the target that are taken from the square at a time.
const BAND: usize = 16;

/// The dimension along which the source is contiguous, if that is not the row, and both are worth a transpose.
pub(crate) fn dimension_across(walk: &Walk) -> Option<usize> {
    let across = walk.strides[1].iter().position(|&stride| stride == 1);
    across.filter(|&dim| walk.step(1) > 1 && walk.row() >= 8 && walk.sizes[dim] >= 8)
}

/// Goes square by square, so that both sides are touched in whole cache lines, and fetches the next square
/// while it writes this one. The source is contiguous along `across`.
pub(crate) fn transpose<T: Pod + Send + Sync>(
    target: &mut [T],
    source: &[T],
    walk: &Walk,
    across: usize,
    streams: bool,
) {
    let last = walk.sizes.len() - 1;
    assert!(across < last && walk.step(0) == 1 && walk.rises(0));
    let target = SharedSlice::new(target);
    let (height, width) = (walk.sizes[across], walk.row());
    let (pitch, step) = (walk.strides[0][across], walk.step(1));
    let mut blocks = walk.sizes.clone();
    let mut jumps: [Sizes; 2] = [walk.strides[0].clone(), walk.strides[1].clone()];
    for dim in [across, last] {
        blocks[dim] = blocks[dim].div_ceil(BLOCK);
        jumps.iter_mut().for_each(|strides| strides[dim] *= BLOCK);
    }
    // Ordinary stores wait for their lines, so squares follow the target. Streamed ones do not, and the
    // source gains more from being read in order.
    let [row_dim, column_dim] = if streams { [last, across] } else { [across, last] };
    if streams {
        blocks.swap(across, last);
        jumps.iter_mut().for_each(|strides| strides.swap(across, last));
    }
    let side = |dim: usize, size: usize| {
        let (inner, count) = (blocks[dim + 1..].iter().product::<usize>(), blocks[dim]);
        move |block: usize| BLOCK.min(size - block / inner % count * BLOCK)
    };
    let (rows_of, columns_of) = (side(row_dim, height), side(column_dim, width));
    let grain = GRAIN / size_of::<T>() / (height.min(BLOCK) * width.min(BLOCK));
    pool::for_each_range(blocks.iter().product(), grain, |range| {
        let (mut band, stream) = ([[T::zeroed(); BLOCK]; BAND], streams.then(Stream::new));
        let [mut to, mut from] =
            [0, 1].map(|side| Offsets::new(&blocks, &jumps[side], range.start).peekable());
        for (block, to) in range.zip(&mut to) {
            let (rows, columns) = (rows_of(block), columns_of(block));
            let square = &source[from.next().unwrap_or_default()..];
            let next = from.peek().map_or(square.as_ptr(), |&next| source.as_ptr().wrapping_add(next));
            for top in (0..rows).step_by(BAND) {
                let band = &mut band[..BAND.min(rows - top)];
                turn(&square[top..], step, columns, band);
                for (line, i) in band.iter().zip(top..) {
                    // SAFETY: blocks are disjoint, and no two positions share an address.
                    let row = unsafe { target.slice(to + i * pitch..to + i * pitch + columns) };
                    match &stream {
                        // SAFETY: each row is written once, and never read.
                        Some(stream) => unsafe {
                            stream.copy(cast_slice_mut(row), cast_slice(&line[..columns]), |_| {})
                        },
                        None => copy_line(row, line, columns),
                    }
                    let later = next.wrapping_add(i.wrapping_mul(step)).cast::<u8>();
                    (0..size_of_val(line)).step_by(LINE).for_each(|at| prefetch(later.wrapping_add(at)));
                }
            }
        }
    });
}

/// A length that the compiler knows needs no call.
#[inline(always)]
fn copy_line<T: Pod>(to: &mut [T], from: &[T], len: usize) {
    if len == BLOCK {
        to[..BLOCK].copy_from_slice(&from[..BLOCK])
    } else {
        to[..len].copy_from_slice(&from[..len])
    }
}

/// Fills each of the first `columns` of `band` from a run of `source`. The runs start `step` apart.
fn turn<T: Pod>(source: &[T], step: usize, columns: usize, band: &mut [[T; BLOCK]]) {
    fn as_floats<T: Pod, F: Real>(source: &[T], step: usize, columns: usize, band: &mut [[T; BLOCK]]) {
        let shape = [band.len(), columns];
        gemm::copy(
            Level::current(),
            Matrix::<F>::new(cast_slice(source), shape, [1, step]),
            MatrixMut::new(cast_slice_mut(band.as_flattened_mut()), shape, BLOCK),
        );
    }
    match (size_of::<T>(), align_of::<T>()) {
        (4, 4) => as_floats::<T, f32>(source, step, columns, band),
        (8, 8) => as_floats::<T, f64>(source, step, columns, band),
        _ => {
            for j in 0..columns.min(BLOCK) {
                band.iter_mut().zip(&source[j * step..]).for_each(|(row, &value)| row[j] = value);
            }
        }
    }
}

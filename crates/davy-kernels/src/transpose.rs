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
/// How many lines of the source are being fetched while one is read.
const AHEAD: usize = 8;

/// Goes through a square buffer, so that both sides are touched in whole cache lines. The source is
/// contiguous along `across`.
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
    let per_band: usize = blocks[across + 1..].iter().product();
    let grain = GRAIN / size_of::<T>() / (height.min(BLOCK) * width.min(BLOCK));
    pool::for_each_range(blocks.iter().product(), grain, |range| {
        let (mut square, mut band) = ([[T::zeroed(); BLOCK]; BLOCK], [[T::zeroed(); BLOCK]; BAND]);
        let stream = streams.then(Stream::new);
        let [to, from] = [0, 1].map(|side| Offsets::new(&blocks, &jumps[side], range.start));
        for (block, (to, from)) in range.zip(to.zip(from)) {
            let rows = BLOCK.min(height - block / per_band % blocks[across] * BLOCK);
            let columns = BLOCK.min(width - block % blocks[last] * BLOCK);
            for (j, line) in square[..columns].iter_mut().enumerate() {
                let given = &source[from + j * step..];
                let later = given.as_ptr().wrapping_add(AHEAD * step).cast::<u8>();
                (0..size_of_val(line)).step_by(LINE).for_each(|at| prefetch(later.wrapping_add(at)));
                copy_line(line, given, rows);
            }
            for top in (0..rows).step_by(BAND) {
                let band = &mut band[..BAND.min(rows - top)];
                turn(&square[..columns], top, band);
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

/// Fills `band` with the columns of `square` from `first` on.
fn turn<T: Pod>(square: &[[T; BLOCK]], first: usize, band: &mut [[T; BLOCK]]) {
    fn as_floats<T: Pod, F: Real>(square: &[[T; BLOCK]], first: usize, band: &mut [[T; BLOCK]]) {
        let shape = [band.len(), square.len()];
        let from = Matrix::<F>::new(cast_slice(&square.as_flattened()[first..]), shape, [1, BLOCK]);
        gemm::copy(
            Level::current(),
            from,
            MatrixMut::new(cast_slice_mut(band.as_flattened_mut()), shape, BLOCK),
        );
    }
    match (size_of::<T>(), align_of::<T>()) {
        (4, 4) => as_floats::<T, f32>(square, first, band),
        (8, 8) => as_floats::<T, f64>(square, first, band),
        _ => {
            for (row, i) in band.iter_mut().zip(first..) {
                row.iter_mut().zip(square).for_each(|(to, line)| *to = line[i]);
            }
        }
    }
}

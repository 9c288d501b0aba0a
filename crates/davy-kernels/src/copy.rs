//! Copies between strided tensors, with broadcasting and conversion.

#[cfg(test)]
mod tests;

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::dtype::convert;
use crate::elementwise::{Loop, Source, map};
use crate::layout::Offsets;
use crate::pool::{self, SharedSlice};
use crate::simd::{prefetch, with_wide_vectors};
use crate::stream::{self, Stream};
use crate::transpose::{dimension_across, transpose};
use crate::view::{View, ViewMut};
use crate::walk::Walk;
use crate::with_width;

/// Bytes per task.
pub(crate) const GRAIN: usize = 1 << 17;
/// So few elements are copied sooner than a walk is planned.
const FEW: usize = 32;
/// Shorter rows than this cost more to find than to copy.
const SHORT_ROW: usize = 8;
/// The bytes of the rows that [`copy_whole_vectors`] takes: at most the first, and a multiple of the second.
const LONGEST_INLINE: usize = 512;
const VECTOR: usize = 32;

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
                let stream = (bytes.len() >= stream::UNCACHED).then(Stream::new);
                // SAFETY: the stream ends with this task.
                unsafe { copy_run(stream.as_ref(), part, &bytes[at..], 1) };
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
    if target.is_contiguous() && source.is_contiguous() && source.numel() == target.numel() {
        let (bytes, read) = (source.data::<u8>(), source.dtype().size());
        return pool::for_each_chunk(target.data(), GRAIN / 4 * dtype.size(), |at, part| {
            let given = &bytes[at / dtype.size() * read..][..part.len() / dtype.size() * read];
            convert(given, source.dtype(), part, dtype);
        });
    }
    map(target, &[Source::View(source)], dtype, Loop::identity(dtype));
}

/// The target is injective, and its rows are contiguous.
fn copy_rows<T: Pod + Send + Sync>(target: &mut [T], source: &[T], walk: &Walk) {
    let (row, step, numel) = (walk.row(), walk.step(1), walk.sizes.iter().product());
    // A good part of a large tensor is written when the rest is too, as in a concatenation.
    let streams = size_of_val(target) >= stream::UNCACHED && source.len().min(numel) >= target.len() / 8;
    if let Some(across) = dimension_across(walk) {
        return transpose(target, source, walk, across, streams);
    }
    let (target, outer) = (SharedSlice::new(target), walk.sizes.len() - 1);
    if outer > 0 && row < SHORT_ROW && walk.sizes[outer - 1] > row {
        return copy_columns(&target, source, walk);
    }
    if outer > 0
        && step == 1
        && row * size_of::<T>() <= LONGEST_INLINE
        && walk.is_flat(0)
        && (row * size_of::<T>()).is_multiple_of(VECTOR)
    {
        return copy_whole_vectors(&target, source, walk);
    }
    pool::for_each_range(numel, GRAIN / size_of::<T>(), |positions| {
        let stream = (streams && row * size_of::<T>() >= stream::STRIP).then(Stream::new);
        let mut starts = Offsets::new(&walk.sizes[..outer], &walk.strides[0][..outer], positions.start / row);
        let mut column = positions.start % row;
        walk.for_each_run(1, positions, |from, part| {
            let to = starts.next().unwrap_or_default() + std::mem::take(&mut column);
            // SAFETY: tasks have disjoint positions, and no two positions share an address.
            unsafe { copy_run(stream.as_ref(), target.slice(to..to + part.len()), &source[from..], step) };
        });
    });
}

/// Packs rows of a few vectors, such as attention's heads, for which a call of the C library's copy costs too much.
fn copy_whole_vectors<T: Pod + Send + Sync>(target: &SharedSlice<T>, source: &[T], walk: &Walk) {
    let (row, outer) = (walk.row(), walk.sizes.len() - 1);
    pool::for_each_range(walk.sizes[..outer].iter().product(), GRAIN / size_of::<T>() / row, |rows| {
        // SAFETY: the target is flat, and tasks have disjoint rows.
        let packed = unsafe { target.slice(rows.start * row..rows.end * row) };
        let starts = Offsets::new(&walk.sizes[..outer], &walk.strides[1][..outer], rows.start);
        with_wide_vectors(
            #[inline(always)]
            || {
                for (to, from) in packed.chunks_exact_mut(row).zip(starts) {
                    let (given, _) = cast_slice::<T, u8>(&source[from..from + row]).as_chunks::<VECTOR>();
                    for (to, given) in cast_slice_mut::<T, u8>(to).as_chunks_mut().0.iter_mut().zip(given) {
                        *to = *given;
                        // Otherwise the compiler would make that call.
                        std::hint::black_box(());
                    }
                }
            },
        );
    });
}

/// Copies short rows a column at a time, in runs that stay in the cache.
fn copy_columns<T: Pod + Send + Sync>(target: &SharedSlice<T>, source: &[T], walk: &Walk) {
    const RUN: usize = 512;
    let (row, step, outer) = (walk.row(), walk.step(1), walk.sizes.len() - 2);
    let (height, pitch, stride) = (walk.sizes[outer], walk.strides[0][outer], walk.strides[1][outer]);
    pool::for_each_range(walk.sizes[..=outer].iter().product(), GRAIN / size_of::<T>() / row, |rows| {
        let [to, from] = [0, 1].map(|side| {
            Offsets::new(&walk.sizes[..outer], &walk.strides[side][..outer], rows.start / height)
        });
        let (mut first, mut left) = (rows.start % height, rows.len());
        for (to, from) in to.zip(from) {
            while first < height && left > 0 {
                let (len, to) = (RUN.min(height - first).min(left), to + first * pitch);
                // SAFETY: the walk is in the target's address order, so disjoint rows cover disjoint stretches.
                let run = unsafe { target.slice(to..to + (len - 1) * pitch + row) };
                for column in 0..row {
                    let given = &source[from + first * stride + column * step..];
                    (0..len).for_each(|i| run[i * pitch + column] = given[i * stride]);
                }
                (first, left) = (first + len, left - len);
            }
            if left == 0 {
                break;
            }
            first = 0;
        }
    });
}

/// As [`read_run`], through `stream` if there is one and the run is contiguous.
///
/// # Safety
/// As for [`Stream::copy`].
#[inline]
unsafe fn copy_run<T: Pod>(stream: Option<&Stream>, run: &mut [T], source: &[T], step: usize) {
    let Some(stream) = stream.filter(|_| step == 1) else { return read_run(run, source, step) };
    let source: &[u8] = cast_slice(&source[..run.len()]);
    // SAFETY: by the caller's promise.
    unsafe {
        stream.copy(cast_slice_mut(run), source, |at| {
            prefetch(source.as_ptr().wrapping_add(at + stream::AHEAD))
        })
    };
}

/// Fills `run` from every `step`th element of `source`.
#[inline]
pub(crate) fn read_run<T: Pod>(run: &mut [T], source: &[T], step: usize) {
    match step {
        0 if run.len() >= 32 => with_wide_vectors(
            #[inline(always)]
            || run.fill(source[0]),
        ),
        0 => run.fill(source[0]),
        // The C library's method for long copies is ten times slower on AMD when the target is just ahead in its page.
        1 if (1..64).contains(&(run.as_ptr().addr().wrapping_sub(source.as_ptr().addr()) % 4096)) => {
            let piece = 2048 / size_of::<T>();
            run.chunks_mut(piece)
                .zip(source.chunks(piece))
                .for_each(|(to, from)| to.copy_from_slice(&from[..to.len()]));
        }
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

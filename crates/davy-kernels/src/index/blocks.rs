//! Indices that pick whole blocks, as in `tensor[:, rows]`.

use bytemuck::Pod;

use super::{GRAIN, Refused};
use crate::layout::{Layout, Offsets};
use crate::memory::Scratch;
use crate::pool::{self, SharedSlice};
use crate::simd::with_wide_vectors;
use crate::view::View;

/// A block needs this many elements for each thread that looks at its pick.
const SHARE: usize = 32;

/// For each position in `outer`, and each of `picks`, a block shaped as `inner`. All three are offsets
/// into one tensor.
pub struct Blocks {
    outer: Layout,
    picks: Scratch<usize>,
    inner: Layout,
    /// Whether no two of the tensor's elements share an address.
    injective: bool,
}

fn part(tensor: &Layout, dims: std::ops::Range<usize>) -> Layout {
    Layout::new(tensor.sizes()[dims.clone()].into(), tensor.strides()[dims].into(), 0).expect("a part fits")
}

impl Blocks {
    pub fn new(tensor: &Layout, first: usize, indices: &[View], wraps: bool) -> Result<Blocks, Refused> {
        let (outer, inner) =
            (part(tensor, 0..first), part(tensor, first + indices.len()..tensor.sizes().len()));
        let mut blocks = Blocks {
            outer,
            picks: Scratch::zeroed(indices[0].numel())?,
            inner,
            injective: tensor.is_injective(),
        };
        (first..).zip(indices).try_for_each(|(dim, index)| blocks.advance(tensor, dim, *index, wraps))?;
        Ok(blocks)
    }

    /// Each index is read once and then checked, so another thread's writes cannot make it unsafe.
    fn advance(&mut self, tensor: &Layout, dim: usize, indices: View, wraps: bool) -> Result<(), Refused> {
        let (size, stride) = (tensor.sizes()[dim], tensor.strides()[dim]);
        for (pick, &index) in self.picks.iter_mut().zip(indices.dense::<i64>()?.iter()) {
            let wrapped = if wraps && index < 0 { index + size as i64 } else { index };
            let position = usize::try_from(wrapped).ok().filter(|&position| position < size);
            *pick += stride * position.ok_or(Refused::Index { index, dim, size })?;
        }
        Ok(())
    }

    /// Calls `visit(base, picks)` with the offsets of `count` blocks, from the one numbered `first`.
    #[inline(always)]
    fn for_each_run(&self, first: usize, mut count: usize, mut visit: impl FnMut(usize, &[usize])) {
        let mut skipped = first % self.picks.len();
        for base in Offsets::new(self.outer.sizes(), self.outer.strides(), first / self.picks.len()) {
            let picks = &self.picks[std::mem::take(&mut skipped)..];
            visit(base, &picks[..count.min(picks.len())]);
            count = count.saturating_sub(picks.len());
            if count == 0 {
                break;
            }
        }
    }

    pub fn take<T: Pod + Send + Sync>(&self, source: &[T], output: &mut [T]) {
        let len = self.inner.numel();
        let reverses = len == 1 && self.picks.windows(2).all(|pair| pair[0] == pair[1] + 1);
        let grain = if output.len() <= 2 * GRAIN { output.len() } else { GRAIN.next_multiple_of(len) };
        pool::for_each_chunk(output, grain, |at, mut rest| {
            self.for_each_run(at / len, rest.len() / len, |base, picks| {
                let (run, source) =
                    (rest.split_off_mut(..picks.len() * len).unwrap_or_default(), &source[base..]);
                match len {
                    1 if reverses => with_wide_vectors(
                        #[inline(always)]
                        || {
                            let given = &source[picks[picks.len() - 1]..][..run.len()];
                            run.iter_mut().zip(given.iter().rev()).for_each(|(to, from)| *to = *from);
                        },
                    ),
                    1 => run.iter_mut().zip(picks).for_each(|(to, &pick)| *to = source[pick]),
                    _ if self.inner.is_contiguous() => {
                        run.chunks_mut(len)
                            .zip(picks)
                            .for_each(|(to, &pick)| to.copy_from_slice(&source[pick..pick + len]));
                    }
                    _ => run.chunks_mut(len).zip(picks).for_each(|(block, &pick)| {
                        block
                            .iter_mut()
                            .zip(self.inner.offsets())
                            .for_each(|(to, offset)| *to = source[pick + offset]);
                    }),
                }
            });
        });
    }

    pub fn put<T: Pod + Send + Sync>(
        &self,
        target: &mut [T],
        values: &[T],
        combine: impl Fn(T, T) -> T + Sync,
    ) {
        let len = self.inner.numel();
        let tasks = pool::threads().min(len / SHARE).min(values.len() / GRAIN);
        if tasks < 2 || !self.injective || !self.inner.is_contiguous() {
            return self.put_in_order(target, values, combine);
        }
        // Picks may repeat, so each task goes through them all, and writes those in its own part of the target.
        let (extent, target) = (target.len(), SharedSlice::new(target));
        pool::for_each_range(extent, extent.div_ceil(tasks), |own| {
            let mut blocks = values.chunks(len);
            self.for_each_run(0, blocks.len(), |base, picks| {
                let all = picks.iter().map(|pick| base + pick).zip(&mut blocks);
                for (start, block) in all.filter(|(start, _)| own.contains(start)) {
                    // SAFETY: two blocks of an injective target are the same or disjoint, and each has one task.
                    let old = unsafe { target.slice(start..start + len) };
                    old.iter_mut().zip(block).for_each(|(old, &new)| *old = combine(*old, new));
                }
            });
        });
    }

    fn put_in_order<T: Pod>(&self, target: &mut [T], mut values: &[T], combine: impl Fn(T, T) -> T) {
        let len = self.inner.numel();
        self.for_each_run(0, values.len() / len, |base, picks| {
            let (run, target) =
                (values.split_off(..picks.len() * len).unwrap_or_default(), &mut target[base..]);
            if len == 1 {
                return run
                    .iter()
                    .zip(picks)
                    .for_each(|(&new, &pick)| target[pick] = combine(target[pick], new));
            }
            for (block, &pick) in run.chunks(len).zip(picks) {
                if self.inner.is_contiguous() {
                    target[pick..pick + len]
                        .iter_mut()
                        .zip(block)
                        .for_each(|(old, &new)| *old = combine(*old, new));
                } else {
                    for (offset, &new) in self.inner.offsets().zip(block) {
                        target[pick + offset] = combine(target[pick + offset], new);
                    }
                }
            }
        });
    }
}

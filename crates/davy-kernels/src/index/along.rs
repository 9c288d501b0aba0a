//! An index whose every element picks along one dimension, as in `gather` and `scatter`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::Pod;

use super::{GRAIN, Refused};
use crate::dtype::DType;
use crate::layout::{Layout, Offsets, Sizes};
use crate::pool::{self, SharedSlice};
use crate::simd::with_wide_vectors;
use crate::view::{Dense, View};

pub struct Along<'a> {
    indices: Dense<'a, i64>,
    /// How `indices` lie.
    layout: Layout,
    /// The tensor's strides, with zero for `dim`.
    strides: Sizes,
    dim: usize,
    /// The tensor's size and stride along `dim`.
    size: usize,
    stride: usize,
    /// Whether no two of the tensor's elements share an address.
    injective: bool,
}

/// A row of the index. Each triple is for the tensor, the index and the values.
#[derive(Clone, Copy)]
struct Row {
    starts: [usize; 3],
    steps: [usize; 3],
    len: usize,
}

impl<'a> Along<'a> {
    pub fn new(tensor: &Layout, dim: usize, index: View<'a>) -> Result<Self, Refused> {
        let (indices, layout) = match index.dtype() {
            DType::Int64 => (Dense::Borrowed(index.data()), Layout::clone(&index)),
            _ => (index.dense()?, index.packed()),
        };
        let (mut strides, size) = (Sizes::from_slice(tensor.strides()), tensor.sizes()[dim]);
        assert!((0..strides.len()).all(|d| d == dim || index.sizes()[d] <= tensor.sizes()[d]));
        let stride = std::mem::take(&mut strides[dim]);
        let along = Along { indices, layout, strides, dim, size, stride, injective: tensor.is_injective() };
        match along.first_outside() {
            Some(index) => Err(Refused::Index { index, dim, size }),
            None => Ok(along),
        }
    }

    fn first_outside(&self) -> Option<i64> {
        let (size, suspect) = (self.size, AtomicBool::new(false));
        let is_outside = move |index: i64| index as u64 >= size as u64;
        if self.layout.extent() <= 2 * self.layout.numel() {
            // What lies in the gaps can only raise a false alarm.
            pool::for_each_range(self.indices.len(), 2 * GRAIN, |part| {
                let part = &self.indices[part];
                if with_wide_vectors(
                    #[inline(always)]
                    || part.iter().fold(0, |count, &index| count + u64::from(is_outside(index))),
                ) > 0
                {
                    suspect.store(true, Relaxed);
                }
            });
            suspect.into_inner().then_some(())?;
        }
        self.layout.offsets().map(|offset| self.indices[offset]).find(|&index| is_outside(index))
    }

    /// Visits the rows of the index, in row-major order wherever they could pick the same element.
    fn for_each_row(&self, values: &Layout, shares: bool, visit: &(dyn Fn(Row) + Sync)) {
        assert_eq!(values.sizes(), self.layout.sizes());
        let dims: Sizes = (0..self.strides.len()).filter(|&dim| self.layout.sizes()[dim] > 1).collect();
        let kept = |all: &[usize]| dims.iter().map(|&dim| all[dim]).collect::<Sizes>();
        let (sizes, strides) =
            (kept(values.sizes()), [&self.strides, self.layout.strides(), values.strides()].map(kept));
        let Some(last) = dims.len().checked_sub(1) else {
            return visit(Row { starts: [0; 3], steps: [0; 3], len: 1 });
        };
        let cut = dims.iter().position(|&dim| dim != self.dim).filter(|_| shares && values.numel() > GRAIN);
        let grain = match cut {
            None => sizes[0],
            // Threads should not write the same cache lines.
            Some(cut) if cut == last => sizes[cut].div_ceil(pool::threads()).next_multiple_of(16),
            Some(cut) => GRAIN.div_ceil(values.numel() / sizes[cut]),
        };
        let cut = cut.unwrap_or(0);
        pool::for_each_range(sizes[cut], grain, |part| {
            let mut sizes = sizes.clone();
            sizes[cut] = part.len();
            let [tensor, index, values] =
                [0, 1, 2].map(|side| Offsets::new(&sizes[..last], &strides[side][..last], 0));
            let [first, steps] = [
                [0, 1, 2].map(|side| part.start * strides[side][cut]),
                [0, 1, 2].map(|side| strides[side][last]),
            ];
            for ((tensor, index), values) in tensor.zip(index).zip(values) {
                visit(Row {
                    starts: [first[0] + tensor, first[1] + index, first[2] + values],
                    steps,
                    len: sizes[last],
                });
            }
        });
    }

    /// Calls `pair` with each element's offsets in the tensor and in the values. Whatever another thread
    /// has written to the index since it was checked, the first is that of one of the tensor's elements.
    #[inline(always)]
    fn pairs(&self, Row { starts, steps, len }: Row, mut pair: impl FnMut(usize, usize)) {
        let (indices, last, stride) = (&self.indices[starts[1]..], self.size - 1, self.stride);
        if steps == [0, 1, 1] && stride == 1 {
            return indices[..len]
                .iter()
                .zip(starts[2]..)
                .for_each(|(&index, at)| pair(starts[0] + last.min(index as usize), at));
        }
        for i in 0..len {
            let position = last.min(indices[i * steps[1]] as usize);
            pair(starts[0] + i * steps[0] + position * stride, starts[2] + i * steps[2]);
        }
    }

    /// Panics unless `len` elements hold all that can be picked.
    fn assert_within(&self, len: usize) {
        let ends = self.layout.sizes().iter().zip(&self.strides).map(|(size, stride)| (size - 1) * stride);
        assert!(ends.sum::<usize>() + (self.size - 1) * self.stride < len);
    }

    pub fn take<T: Pod + Send + Sync>(&self, source: &[T], layout: &Layout, output: &mut [T]) {
        self.assert_within(source.len());
        assert!(layout.is_contiguous() && layout.numel() == output.len());
        let output = SharedSlice::new(output);
        self.for_each_row(layout, true, &|row| {
            let (source, output) = (source.as_ptr(), output.as_ptr().cast::<T>());
            // SAFETY: both offsets are in bounds by the checks above, and each of the output's is visited once.
            self.pairs(row, |from, to| unsafe { *output.add(to) = *source.add(from) });
        });
    }

    pub fn put<T: Pod + Send + Sync>(
        &self,
        target: &mut [T],
        values: View,
        combine: impl Fn(T, T) -> T + Sync,
    ) {
        self.assert_within(target.len());
        let (target, given) = (SharedSlice::new(target), values.data::<T>());
        assert_eq!(given.len(), values.extent());
        self.for_each_row(&values, self.injective, &|row| {
            let (target, given) = (target.as_ptr().cast::<T>(), given.as_ptr());
            // SAFETY: both offsets are in bounds by the checks above. Tasks differ along a dimension that is
            // not picked along, so in an injective target they share no element.
            self.pairs(row, |to, from| unsafe {
                *target.add(to) = combine(*target.add(to), *given.add(from))
            });
        });
    }
}

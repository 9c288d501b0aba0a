//! Reading and writing the elements that index tensors pick.

use bytemuck::Pod;

use serde::{Deserialize, Serialize};

use crate::dtype::{Complex64, DType, Element};
use crate::layout::{Layout, Offsets};
use crate::memory::{OutOfMemory, Scratch};
use crate::pool;
use crate::view::{View, ViewMut};
use crate::{with_element, with_width};

/// Elements per task.
const GRAIN: usize = 1 << 15;

/// For each position in `outer`, and each of `picks`, a block shaped as `inner`. All three are offsets
/// into one tensor.
pub struct Selection {
    outer: Layout,
    picks: Scratch<usize>,
    inner: Layout,
}

#[derive(Debug)]
pub enum Refused {
    Memory(OutOfMemory),
    Index { index: i64, dim: usize, size: usize },
}

impl From<OutOfMemory> for Refused {
    fn from(error: OutOfMemory) -> Refused {
        Refused::Memory(error)
    }
}

fn part(tensor: &Layout, dims: std::ops::Range<usize>) -> Layout {
    Layout::new(tensor.sizes()[dims.clone()].into(), tensor.strides()[dims].into(), 0).expect("a part fits")
}

/// What becomes of an element when a value is put there.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Combine {
    Replace,
    Add,
    Multiply,
    /// The greater of the two, or NaN if one is. Not for complex numbers.
    Max,
    Min,
}

impl Selection {
    /// `indices`, all of one shape, pick along neighbouring dimensions from `first`.
    pub fn blocks(
        tensor: &Layout,
        first: usize,
        indices: &[View],
        wraps: bool,
    ) -> Result<Selection, Refused> {
        let (outer, inner) =
            (part(tensor, 0..first), part(tensor, first + indices.len()..tensor.sizes().len()));
        let mut selection = Selection { outer, picks: Scratch::zeroed(indices[0].numel())?, inner };
        (first..).zip(indices).try_for_each(|(dim, index)| selection.advance(tensor, dim, *index, wraps))?;
        Ok(selection)
    }

    /// Each element of `index` picks along `dim`, and keeps its own position along the others.
    pub fn along(tensor: &Layout, dim: usize, index: View) -> Result<Selection, Refused> {
        let mut strides = tensor.strides().to_vec();
        strides[dim] = 0;
        let mut picks = Scratch::new(index.numel())?;
        picks
            .iter_mut()
            .zip(Offsets::new(index.sizes(), &strides, 0))
            .for_each(|(pick, offset)| *pick = offset);
        let mut selection = Selection { outer: part(tensor, 0..0), picks, inner: part(tensor, 0..0) };
        selection.advance(tensor, dim, index, false).map(|()| selection)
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

    /// The offsets of the blocks, from the one numbered `first`.
    fn starts(&self, first: usize) -> impl Iterator<Item = usize> {
        let mut skipped = first % self.picks.len();
        let outer = Offsets::new(self.outer.sizes(), self.outer.strides(), first / self.picks.len());
        outer.flat_map(move |base| {
            self.picks[std::mem::take(&mut skipped)..].iter().map(move |pick| base + pick)
        })
    }

    /// Packs the selected elements of `source` into `output`, which is contiguous.
    pub fn take(&self, source: View, output: &mut ViewMut) {
        if output.numel() > 0 {
            with_width!(source.dtype(), T => self.take_as::<T>(source.data(), output.data()));
        }
    }

    fn take_as<T: Pod + Send + Sync>(&self, source: &[T], output: &mut [T]) {
        let len = self.inner.numel();
        pool::for_each_chunk(output, GRAIN.next_multiple_of(len), |at, part| {
            let starts = self.starts(at / len);
            match len {
                1 => part.iter_mut().zip(starts).for_each(|(to, start)| *to = source[start]),
                _ if self.inner.is_contiguous() => {
                    part.chunks_mut(len)
                        .zip(starts)
                        .for_each(|(to, start)| to.copy_from_slice(&source[start..start + len]));
                }
                _ => part.chunks_mut(len).zip(starts).for_each(|(block, start)| {
                    block
                        .iter_mut()
                        .zip(self.inner.offsets())
                        .for_each(|(to, offset)| *to = source[start + offset]);
                }),
            }
        });
    }

    /// Combines `values` with the selected elements in order. They have the target's type.
    pub fn put(&self, target: &mut ViewMut, values: View, combine: Combine) -> Result<(), OutOfMemory> {
        if values.numel() > 0 {
            with_element!(target.dtype(), T => match combine {
                Combine::Replace => self.put_as::<T>(target.data(), &values.dense()?, |_, new| new),
                Combine::Add => self.put_as::<T>(target.data(), &values.dense()?, plus),
                Combine::Multiply => self.put_as::<T>(target.data(), &values.dense()?, times),
                Combine::Max | Combine::Min => {
                    let max = combine == Combine::Max;
                    self.put_as::<T>(target.data(), &values.dense()?, |old, new| extreme(old, new, max))
                }
            });
        }
        Ok(())
    }

    fn put_as<T: Element>(&self, target: &mut [T], values: &[T], combine: impl Fn(T, T) -> T) {
        let len = self.inner.numel();
        for (block, start) in values.chunks(len).zip(self.starts(0)) {
            if self.inner.is_contiguous() {
                target[start..start + len]
                    .iter_mut()
                    .zip(block)
                    .for_each(|(old, &new)| *old = combine(*old, new));
            } else {
                for (offset, &new) in self.inner.offsets().zip(block) {
                    target[start + offset] = combine(target[start + offset], new);
                }
            }
        }
    }
}

#[inline(always)]
fn plus<T: Element>(a: T, b: T) -> T {
    match T::DTYPE.lane() {
        DType::Int64 => a.cast::<i64>().wrapping_add(b.cast()).cast(),
        DType::Float32 => (a.cast::<f32>() + b.cast::<f32>()).cast(),
        DType::Float64 => (a.cast::<f64>() + b.cast::<f64>()).cast(),
        _ => (a.cast::<Complex64>() + b.cast::<Complex64>()).cast(),
    }
}

#[inline(always)]
fn times<T: Element>(a: T, b: T) -> T {
    match T::DTYPE.lane() {
        DType::Int64 => a.cast::<i64>().wrapping_mul(b.cast()).cast(),
        DType::Float32 => (a.cast::<f32>() * b.cast::<f32>()).cast(),
        DType::Float64 => (a.cast::<f64>() * b.cast::<f64>()).cast(),
        _ => (a.cast::<Complex64>() * b.cast::<Complex64>()).cast(),
    }
}

#[inline(always)]
fn extreme<T: Element>(old: T, new: T, max: bool) -> T {
    let (low, high) = if max { (old, new) } else { (new, old) };
    let wins = match T::DTYPE.lane() {
        DType::Int64 => low.cast::<i64>() < high.cast(),
        _ => low.cast::<f64>() < high.cast() || new.cast::<f64>().is_nan(),
    };
    if wins { new } else { old }
}

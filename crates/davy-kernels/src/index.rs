//! Reading and writing the elements that index tensors pick.

mod along;
mod blocks;
mod combine;
#[cfg(test)]
mod tests;

use self::along::Along;
use self::blocks::Blocks;
pub use self::combine::Combine;
use self::combine::{extreme, plus, times};
use crate::dtype::Element;
use crate::layout::Layout;
use crate::memory::OutOfMemory;
use crate::view::{View, ViewMut};
use crate::{with_element, with_width};

/// Elements per task.
const GRAIN: usize = 1 << 14;

/// Elements of one tensor, by indices that have been checked.
pub struct Selection<'a>(Kind<'a>);

#[allow(clippy::large_enum_variant, reason = "it lives on the stack for one call")]
enum Kind<'a> {
    Blocks(Blocks),
    Along(Along<'a>),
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

impl<'a> Selection<'a> {
    /// `indices`, all of one shape, pick along neighbouring dimensions from `first`.
    pub fn blocks(tensor: &Layout, first: usize, indices: &[View], wraps: bool) -> Result<Self, Refused> {
        Ok(Selection(Kind::Blocks(Blocks::new(tensor, first, indices, wraps)?)))
    }

    /// Each element of `index` picks along `dim`, and keeps its own position along the others.
    pub fn along(tensor: &Layout, dim: usize, index: View<'a>) -> Result<Self, Refused> {
        Ok(Selection(Kind::Along(Along::new(tensor, dim, index)?)))
    }

    /// Packs the selected elements of `source` into `output`, which is contiguous.
    pub fn take(&self, source: View, output: &mut ViewMut) {
        if output.numel() > 0 {
            with_width!(source.dtype(), T => match &self.0 {
                Kind::Blocks(blocks) => blocks.take::<T>(source.data(), output.data()),
                Kind::Along(along) => along.take::<T>(source.data(), output.layout(), output.data()),
            });
        }
    }

    /// Combines `values` with the selected elements in order. They have the target's type.
    pub fn put(&self, target: &mut ViewMut, values: View, combine: Combine) -> Result<(), OutOfMemory> {
        if values.numel() == 0 {
            return Ok(());
        }
        with_element!(target.dtype(), T => match combine {
            Combine::Replace => self.put_as::<T>(target, values, |_, new| new),
            Combine::Add => self.put_as::<T>(target, values, plus),
            Combine::Multiply => self.put_as::<T>(target, values, times),
            Combine::Max | Combine::Min => {
                let max = combine == Combine::Max;
                self.put_as::<T>(target, values, move |old, new| extreme(old, new, max))
            }
        })
    }

    fn put_as<T: Element>(
        &self,
        target: &mut ViewMut,
        values: View,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> Result<(), OutOfMemory> {
        match &self.0 {
            Kind::Blocks(blocks) => blocks.put(target.data(), &values.dense()?, combine),
            Kind::Along(along) => along.put(target.data(), values, combine),
        }
        Ok(())
    }
}

//! An operand whose rows run across the output's. Gathering it would fetch a cache line for each element, so
//! it is transposed first.

use smallvec::SmallVec;

use super::{Loop, MAX_OPERANDS, Source, map};
use crate::copy::copy;
use crate::dtype::DType;
use crate::memory::Block;
use crate::transpose::dimension_across;
use crate::view::{View, ViewMut};
use crate::walk::Walk;

/// Fewer elements are gathered from the cache, and a copy of more would take too much memory.
const SIZES: std::ops::Range<usize> = 1 << 12..1 << 26;

/// Does nothing, and gives `None`, for other operands, or if there is no memory for the copy.
#[inline]
pub fn run(output: &mut ViewMut, sources: &[Source], lane: DType, kernel: Loop) -> Option<()> {
    (SIZES.contains(&output.numel()) && output.is_dense()).then_some(())?;
    let layout = output.layout();
    let (index, view) = sources.iter().enumerate().find_map(|(index, source)| {
        let Source::View(view) = *source else { return None };
        let differs = view.numel() == layout.numel() && view.strides() != layout.strides();
        differs.then(|| dimension_across(&Walk::new(layout, [Some(&*view)].into_iter())))??;
        Some((index, view))
    })?;
    let mut turned = Block::new(view.numel() * view.dtype().size()).ok()?;
    copy(&mut ViewMut::new(&mut turned, layout, view.dtype()), view);
    let mut sources = SmallVec::<[_; MAX_OPERANDS]>::from_slice(sources);
    sources[index] = Source::View(View::new(&turned, layout, view.dtype()));
    map(output, &sources, lane, kernel);
    Some(())
}

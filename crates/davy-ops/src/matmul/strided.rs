//! Operands for kernels that take any strides but only one element type.

use davy_kernels::layout::{Layout, Sizes};
use davy_kernels::view::Dense;

use davy_core::prelude::*;

/// A tensor's elements as `T`. They are copied only to change their type.
pub struct Strided<'a, T> {
    pub data: Dense<'a, T>,
    /// Zero along a dimension of size 1, so that it broadcasts.
    strides: Sizes,
}

impl<'a, T: Element> Strided<'a, T> {
    #[inline]
    pub fn new(view: &View<'a>) -> Result<Self> {
        if view.dtype() == T::DTYPE {
            return Ok(Strided::laid_out(Dense::Borrowed(view.data()), view));
        }
        if view.extent() > view.numel() {
            return Strided::packed(view);
        }
        // Converted in memory order, a transposed or expanded tensor stays so.
        let line = line(view.extent());
        let Dense::Copied(data) = View::new(view.data(), &line, view.dtype()).dense()? else {
            unreachable!("another type is a copy")
        };
        Ok(Strided::laid_out(Dense::Copied(data), view))
    }

    /// The elements in row-major order.
    pub fn packed(view: &View<'a>) -> Result<Self> {
        Ok(Strided::laid_out(view.dense()?, &view.packed()))
    }

    #[inline]
    fn laid_out(data: Dense<'a, T>, layout: &Layout) -> Self {
        let mut strides = Sizes::from_slice(layout.strides());
        strides
            .iter_mut()
            .zip(layout.sizes())
            .filter(|(_, size)| **size == 1)
            .for_each(|(stride, _)| *stride = 0);
        Strided { data, strides }
    }

    /// The stride of a dimension, where 0 is the last. Dimensions before the first broadcast.
    #[inline]
    pub fn stride_from_end(&self, place: usize) -> usize {
        self.strides.iter().rev().nth(place).copied().unwrap_or(0)
    }
}

/// The layout of `len` contiguous elements that exist.
pub fn line(len: usize) -> Layout {
    Layout::contiguous(smallvec![len]).expect("the elements exist")
}

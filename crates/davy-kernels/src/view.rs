//! What a kernel sees of a tensor: its bytes, its layout and its element type.

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::copy::copy;
use crate::dtype::{DType, Element};
use crate::layout::Layout;
use crate::memory::{OutOfMemory, Scratch};

/// Takes a finished stretch of a contiguous output, as the position of its first element and its bytes,
/// and may change it. A kernel hands over each element once, on any thread, and does not touch it again,
/// unless it starts afresh.
pub type Finish<'a> = dyn Fn(usize, &mut [u8]) + Sync + 'a;

/// A tensor to read. It dereferences to its [`Layout`].
#[derive(Clone, Copy)]
pub struct View<'a> {
    bytes: &'a [u8],
    layout: &'a Layout,
    dtype: DType,
}

/// A tensor to write. It dereferences to its [`Layout`].
pub struct ViewMut<'a> {
    bytes: &'a mut [u8],
    layout: &'a Layout,
    dtype: DType,
}

impl<'a> View<'a> {
    /// `bytes` starts at the first element; the layout's offset is not applied again.
    #[inline]
    pub fn new(bytes: &'a [u8], layout: &'a Layout, dtype: DType) -> Self {
        View { bytes: &bytes[..layout.extent() * dtype.size()], layout, dtype }
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Everything from the first element to the last, gaps included: index it by the strides.
    #[inline]
    pub fn data<T: Pod>(&self) -> &'a [T] {
        // An empty slice may have any address; the one given instead can be cast again to any type.
        if self.bytes.is_empty() { cast_slice::<u128, T>(&[]) } else { cast_slice(self.bytes) }
    }

    /// The elements as `T` in row-major order: borrowed if they lie so, and otherwise converted.
    #[inline]
    pub fn dense<T: Element>(&self) -> Result<Dense<'a, T>, OutOfMemory> {
        if self.dtype == T::DTYPE && self.is_contiguous() {
            return Ok(Dense::Borrowed(self.data()));
        }
        let mut buffer = Scratch::<T>::new(self.numel())?;
        self.pack_into(cast_slice_mut(&mut buffer), T::DTYPE);
        Ok(Dense::Copied(buffer))
    }

    /// Writes the elements to `bytes` as `dtype`, in row-major order.
    pub fn pack_into(&self, bytes: &mut [u8], dtype: DType) {
        copy(&mut ViewMut::new(bytes, &self.packed(), dtype), *self);
    }
}

impl<'a> ViewMut<'a> {
    /// `bytes` starts at the first element; the layout's offset is not applied again.
    #[inline]
    pub fn new(bytes: &'a mut [u8], layout: &'a Layout, dtype: DType) -> Self {
        ViewMut { bytes: &mut bytes[..layout.extent() * dtype.size()], layout, dtype }
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn layout(&self) -> &'a Layout {
        self.layout
    }

    #[inline]
    pub fn view(&self) -> View<'_> {
        View { bytes: self.bytes, layout: self.layout, dtype: self.dtype }
    }

    /// Everything from the first element to the last, gaps included: index it by the strides.
    #[inline]
    pub fn data<T: Pod>(&mut self) -> &mut [T] {
        if self.bytes.is_empty() { cast_slice_mut::<u128, T>(&mut []) } else { cast_slice_mut(self.bytes) }
    }

    /// A row-major slice of `T` to overwrite in full. If the tensor lies otherwise or has another
    /// type, this is a buffer that is stored when dropped.
    #[inline]
    pub fn overwrite<T: Element>(&mut self) -> Result<DenseMut<'_, T>, OutOfMemory> {
        let direct = self.dtype == T::DTYPE && self.is_contiguous();
        let buffer = if direct { None } else { Some(Scratch::new(self.numel())?) };
        Ok(DenseMut { target: ViewMut { bytes: self.bytes, layout: self.layout, dtype: self.dtype }, buffer })
    }

    /// As [`overwrite`](Self::overwrite), but the slice starts with the tensor's values.
    #[inline]
    pub fn update<T: Element>(&mut self) -> Result<DenseMut<'_, T>, OutOfMemory> {
        let mut dense = self.overwrite::<T>()?;
        if let Some(buffer) = &mut dense.buffer {
            dense.target.view().pack_into(cast_slice_mut(buffer), T::DTYPE);
        }
        Ok(dense)
    }
}

impl Deref for View<'_> {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        self.layout
    }
}

impl Deref for ViewMut<'_> {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        self.layout
    }
}

/// The result of [`View::dense`].
pub enum Dense<'a, T> {
    Borrowed(&'a [T]),
    Copied(Scratch<T>),
}

impl<T: Pod> Deref for Dense<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Dense::Borrowed(slice) => slice,
            Dense::Copied(buffer) => buffer,
        }
    }
}

/// The result of [`ViewMut::overwrite`] and [`ViewMut::update`].
pub struct DenseMut<'a, T: Element> {
    target: ViewMut<'a>,
    buffer: Option<Scratch<T>>,
}

impl<T: Element> Deref for DenseMut<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        self.buffer.as_deref().unwrap_or_else(|| self.target.view().data())
    }
}

impl<T: Element> DerefMut for DenseMut<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.buffer {
            Some(buffer) => buffer,
            None => self.target.data(),
        }
    }
}

impl<T: Element> Drop for DenseMut<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(buffer) = self.buffer.as_ref().filter(|_| !std::thread::panicking()) {
            let packed = self.target.packed();
            copy(&mut self.target, View::new(cast_slice(buffer), &packed, T::DTYPE));
        }
    }
}

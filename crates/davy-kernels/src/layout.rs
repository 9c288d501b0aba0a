//! Where a tensor's elements lie in its storage, in plain integers.

use smallvec::SmallVec;

pub type Sizes = SmallVec<[usize; 5]>;

/// Sizes, strides and an offset, all in elements. Making one proves that no offset overflows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    sizes: Sizes,
    strides: Sizes,
    offset: usize,
    numel: usize,
    extent: usize,
    contiguous: bool,
}

impl Layout {
    /// `None` if the number of elements or the last offset does not fit 63 bits.
    #[inline]
    pub fn new(sizes: Sizes, strides: Sizes, offset: usize) -> Option<Layout> {
        assert_eq!(sizes.len(), strides.len());
        let (mut product, mut last, mut contiguous, mut empty) = (1usize, 0usize, true, false);
        for (&size, &stride) in sizes.iter().zip(&strides).rev() {
            contiguous &= size == 1 || stride == product;
            empty |= size == 0;
            // Zeros are left out, so that a kernel may multiply any of the sizes without a check.
            product = product.checked_mul(size.max(1))?;
            last = last.checked_add(stride.checked_mul(size.saturating_sub(1))?)?;
        }
        isize::try_from(product.max(offset.checked_add(last)?)).ok()?;
        let (numel, extent) = if empty { (0, 0) } else { (product, last + 1) };
        Some(Layout { sizes, strides, offset, numel, extent, contiguous: contiguous || empty })
    }

    /// Row-major order from offset 0.
    #[inline]
    pub fn contiguous(sizes: Sizes) -> Option<Layout> {
        let mut strides = Sizes::from_slice(&sizes);
        let mut product = 1usize;
        for stride in strides.iter_mut().rev() {
            product = product.checked_mul(std::mem::replace(stride, product).max(1))?;
        }
        Layout::new(sizes, strides, 0)
    }

    /// The same sizes in row-major order.
    pub fn packed(&self) -> Layout {
        Layout::contiguous(self.sizes.clone()).expect("these sizes were checked")
    }

    /// The same elements with dimension 1, which must exist, as the last.
    pub fn channels_moved_last(&self) -> Layout {
        let (mut sizes, mut strides) = (self.sizes.clone(), self.strides.clone());
        sizes[1..].rotate_left(1);
        strides[1..].rotate_left(1);
        Layout::new(sizes, strides, self.offset).expect("these sizes were checked")
    }

    /// [That](Self::channels_moved_last), if it is contiguous and this is not.
    pub fn with_channels_last(&self) -> Option<Layout> {
        (!self.contiguous && self.sizes.len() > 2)
            .then(|| self.channels_moved_last())
            .filter(Layout::is_contiguous)
    }

    /// The same layout with only the first `size` positions of `dim`.
    pub fn shortened(&self, dim: usize, size: usize) -> Layout {
        let mut sizes = self.sizes.clone();
        sizes[dim] = size.min(sizes[dim]);
        Layout::new(sizes, self.strides.clone(), self.offset).expect("a part fits where the whole does")
    }

    #[inline]
    pub fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    #[inline]
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    #[inline]
    pub fn numel(&self) -> usize {
        self.numel
    }

    /// The number of elements from the first to the last, gaps included.
    #[inline]
    pub fn extent(&self) -> usize {
        self.extent
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.contiguous
    }

    /// Whether some order of the dimensions is contiguous.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.contiguous || (self.extent == self.numel && self.is_injective())
    }

    /// Whether the strides show that no two elements share an address.
    pub fn is_injective(&self) -> bool {
        if self.contiguous {
            return true;
        }
        let mut dims: SmallVec<[(usize, usize); 5]> = self
            .strides
            .iter()
            .copied()
            .zip(self.sizes.iter().copied())
            .filter(|&(_, size)| size > 1)
            .collect();
        dims.sort_unstable();
        let mut last = 0;
        dims.iter().all(|&(stride, size)| {
            let clear = stride > last;
            last += stride * (size - 1);
            clear
        })
    }

    /// Whether a dimension repeats its elements, as after `expand`.
    pub fn is_expanded(&self) -> bool {
        !self.contiguous
            && self.sizes.iter().zip(&self.strides).any(|(&size, &stride)| size > 1 && stride == 0)
    }

    /// Each element's distance from the first, in row-major order.
    pub fn offsets(&self) -> Offsets<'_> {
        Offsets::new(&self.sizes, &self.strides, 0)
    }
}

/// Walks the offsets of a strided array in row-major order.
#[derive(Clone)]
pub struct Offsets<'a> {
    sizes: &'a [usize],
    strides: &'a [usize],
    index: Sizes,
    offset: usize,
    left: usize,
}

impl<'a> Offsets<'a> {
    /// Starts at the element whose row-major position is `first`.
    pub fn new(sizes: &'a [usize], strides: &'a [usize], first: usize) -> Self {
        let left = sizes.iter().product::<usize>().saturating_sub(first);
        let mut walk = Offsets { sizes, strides, index: Sizes::from_elem(0, sizes.len()), offset: 0, left };
        let mut rest = if left == 0 { 0 } else { first };
        for dim in (0..sizes.len()).rev() {
            if rest == 0 {
                break;
            }
            walk.index[dim] = rest % sizes[dim];
            walk.offset += walk.index[dim] * strides[dim];
            rest /= sizes[dim];
        }
        walk
    }
}

impl Iterator for Offsets<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        let current = self.offset;
        for ((index, &size), &stride) in self.index.iter_mut().zip(self.sizes).zip(self.strides).rev() {
            if *index + 1 < size {
                *index += 1;
                self.offset += stride;
                break;
            }
            self.offset -= *index * stride;
            *index = 0;
        }
        Some(current)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

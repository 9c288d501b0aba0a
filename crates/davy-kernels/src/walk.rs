//! The order in which an elementwise loop visits several strided operands at once.

use std::ops::Range;

use smallvec::SmallVec;

use crate::layout::{Layout, Offsets, Sizes};

/// Operand 0 is the output. Dimensions are sorted by its strides, and merged where all operands allow.
pub(crate) struct Walk {
    /// Never empty; the last is the row.
    pub sizes: Sizes,
    pub strides: SmallVec<[Sizes; 4]>,
}

impl Walk {
    /// Each of `inputs` must broadcast to `output`; `None` stands for a constant.
    pub fn new<'a>(output: &'a Layout, inputs: impl Iterator<Item = Option<&'a Layout>>) -> Walk {
        let operands: SmallVec<[Option<&Layout>; 6]> = std::iter::once(Some(output)).chain(inputs).collect();
        let rank = output.sizes().len();
        let stride = |operand: Option<&Layout>, dim: usize| {
            let Some(layout) = operand else { return 0 };
            match (dim + layout.sizes().len()).checked_sub(rank) {
                Some(own) if layout.sizes()[own] != 1 => {
                    assert_eq!(layout.sizes()[own], output.sizes()[dim]);
                    layout.strides()[own]
                }
                _ => 0,
            }
        };
        let mut order: Sizes = (0..rank).filter(|&dim| output.sizes()[dim] != 1).collect();
        if !output.is_contiguous() {
            order.sort_by_key(|&dim| std::cmp::Reverse(output.strides()[dim]));
        }
        let mut walk = Walk { sizes: Sizes::new(), strides: operands.iter().map(|_| Sizes::new()).collect() };
        for dim in order {
            let size = output.sizes()[dim];
            let continues =
                |(strides, &operand): (&Sizes, _)| strides.last() == Some(&(stride(operand, dim) * size));
            let merged = walk.strides.iter().zip(&operands).all(continues);
            let outer = if merged { walk.sizes.pop() } else { None };
            walk.sizes.push(size * outer.unwrap_or(1));
            for (strides, &operand) in walk.strides.iter_mut().zip(&operands) {
                strides.truncate(walk.sizes.len() - 1);
                strides.push(stride(operand, dim));
            }
        }
        if walk.sizes.is_empty() {
            walk.sizes.push(1);
            walk.strides.iter_mut().for_each(|strides| strides.push(1));
        }
        walk
    }

    pub fn row(&self) -> usize {
        self.sizes[self.sizes.len() - 1]
    }

    /// The distance between neighbours in a row of `operand`.
    pub fn step(&self, operand: usize) -> usize {
        self.strides[operand][self.sizes.len() - 1]
    }

    /// Whether `operand` lies in memory in the order of the walk, with no gaps.
    pub fn is_flat(&self, operand: usize) -> bool {
        let mut product = 1;
        let mut dims = self.sizes.iter().zip(&self.strides[operand]).rev();
        dims.all(|(&size, &stride)| {
            let flat = stride == product;
            product *= size;
            flat
        })
    }

    /// Whether each element of `operand` lies beyond all those before it in the walk.
    pub fn rises(&self, operand: usize) -> bool {
        let mut last = 0;
        self.sizes.iter().zip(&self.strides[operand]).rev().all(|(&size, &stride)| {
            let clear = stride > last;
            last += stride * (size - 1);
            clear
        })
    }

    pub fn offset(&self, operand: usize, position: usize) -> usize {
        let mut rest = position;
        let dims = self.sizes.iter().zip(&self.strides[operand]).rev();
        dims.fold(0, |offset, (&size, &stride)| {
            let index = rest % size;
            rest /= size;
            offset + index * stride
        })
    }

    /// Cuts `positions` at the ends of rows, and calls `visit(offset, part)` with each piece's place
    /// in `operand` and in `0..positions.len()`.
    #[inline]
    pub fn for_each_run(
        &self,
        operand: usize,
        positions: Range<usize>,
        mut visit: impl FnMut(usize, Range<usize>),
    ) {
        let (outer, row) = (self.sizes.len() - 1, self.row());
        let mut column = positions.start % row;
        let mut done = 0;
        for start in
            Offsets::new(&self.sizes[..outer], &self.strides[operand][..outer], positions.start / row)
        {
            let end = positions.len().min(done + row - column);
            visit(start + column * self.step(operand), done..end);
            if end == positions.len() {
                break;
            }
            (done, column) = (end, 0);
        }
    }
}

//! What the primitives' StableHLO forms share, and the forms that are too long to stand beside a kernel.

pub mod alignments;
pub mod choosing;
pub mod functions;
pub mod grid;
pub mod random;
mod special;
pub mod windows;

use davy_core::prelude::*;

/// One dimension as a set.
pub fn only(dim: usize) -> DimSet {
    DimSet::from_iter([dim])
}

pub fn zeros_like(array: Array) -> Array {
    array.builder.full(array.dtype(), &array.shape(), 0)
}

/// The elements less their greatest along `dim`, and the sum of the exponentials of those.
pub fn shifted_and_total(scores: Array, dim: usize) -> [Array; 2] {
    let shifted = scores - scores.fold(Fold::Max, [dim]);
    [shifted, shifted.exp().sum(only(dim))]
}

/// A vector of channels, broadcast along dimension 1 of `input` in its type.
pub fn along_channels<'a>(values: Array<'a>, input: Array<'a>) -> Array<'a> {
    values.flat().to(input.dtype()).spread(&input.shape(), &[1])
}

/// Whether each index is from 0 to below `size`.
pub fn is_within<'a>(index: Array<'a>, size: &Dim) -> Array<'a> {
    index.ge(0) & index.lt(size)
}

/// Each element of a vector but the last, and each but the first.
pub fn neighbours(vector: Array) -> [Array; 2] {
    [0, 1].map(|start| vector.narrow(0, start, vector.size(0) - 1))
}

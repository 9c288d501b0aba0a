//! What a shape rule checks although its op already has, with better messages: a node may come from a file.
//!
//! Such a node is checked with numbers for all its sizes. So these checks let any symbolic size pass, and
//! add no condition to a recording.

use std::ops::RangeInclusive;

use crate::{Dim, Result, Tensor};

/// The inputs of a primitive that takes `N`.
#[inline]
pub fn operands<'a, const N: usize>(inputs: &[&'a Tensor]) -> Result<[&'a Tensor; N]> {
    inputs.try_into().map_err(|_| unsuitable(inputs))
}

/// The first `N` inputs of a primitive that takes a `count` of them.
#[inline]
pub fn first_operands<'a, const N: usize>(
    inputs: &[&'a Tensor],
    count: RangeInclusive<usize>,
) -> Result<[&'a Tensor; N]> {
    inputs.first_chunk().copied().filter(|_| count.contains(&inputs.len())).ok_or_else(|| unsuitable(inputs))
}

/// Refuses `inputs` unless they and the primitive's arguments are as it `needs` them.
#[inline]
pub fn ensure_suited(inputs: &[&Tensor], needs: bool) -> Result<()> {
    if needs { Ok(()) } else { Err(unsuitable(inputs)) }
}

#[cold]
fn unsuitable(inputs: &[&Tensor]) -> crate::Error {
    let shown = &inputs[..inputs.len().min(8)];
    error!(Runtime, "the op's arguments do not suit its {} inputs {shown:?}", inputs.len())
}

/// False if the shapes differ in their ranks or in a size that both know.
#[inline]
pub fn may_match(a: &[Dim], b: &[Dim]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.get().zip(b.get()).is_none_or(|(a, b)| a == b))
}

/// As [`may_match`], for two tensors that must also have one type.
#[inline]
pub fn may_be_alike(a: &Tensor, b: &Tensor) -> bool {
    a.dtype() == b.dtype() && may_match(a.shape(), b.shape())
}

/// False if either size has overflowed, or both are known and `a` is the greater.
#[inline]
pub fn may_be_at_most(a: impl Into<Dim>, b: impl Into<Dim>) -> bool {
    match (a.into(), b.into()) {
        (Dim::Static(a), Dim::Static(b)) => a <= b,
        (a, b) => a != Dim::Overflow && b != Dim::Overflow,
    }
}

/// Whether `dim` is a dimension of `tensor`. One that has none counts as a vector.
#[inline]
pub fn has_dim(tensor: &Tensor, dim: usize) -> bool {
    dim < tensor.dim().max(1)
}

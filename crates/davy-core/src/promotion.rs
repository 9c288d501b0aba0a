//! The dtype in which mixed operands meet.

use crate::{DType, Operand, modes};

/// Bool, integer, float, complex.
#[inline]
fn category(dtype: DType) -> u8 {
    u8::from(dtype != DType::Bool) + u8::from(dtype.is_float_or_complex()) + u8::from(dtype.is_complex())
}

/// Whether a result of type `from` may be written to a tensor of type `to`.
#[inline]
pub fn can_cast(from: DType, to: DType) -> bool {
    category(from) <= category(to)
}

pub fn complex_of(dtype: DType) -> DType {
    if dtype.real() == DType::Float64 { DType::Complex128 } else { DType::Complex64 }
}

/// The default float for bools and integers; any other type stays.
#[inline]
pub fn floating(dtype: DType) -> DType {
    if dtype.is_float_or_complex() { dtype } else { modes::default_dtype() }
}

/// `Int64` for bools and integers, as in a sum; any other type stays.
#[inline]
pub fn widened(dtype: DType) -> DType {
    if dtype.is_float_or_complex() { dtype } else { DType::Int64 }
}

#[inline]
pub fn promote(a: DType, b: DType) -> DType {
    let (low, high) = if (a as u8) < (b as u8) { (a, b) } else { (b, a) };
    match (low, high) {
        (DType::UInt8, DType::Int8) => DType::Int16,
        (DType::Float16, DType::BFloat16) => DType::Float32,
        (DType::Float64, DType::Complex64) => DType::Complex128,
        _ => high,
    }
}

/// Tensors with dimensions outrank those without, and these outrank numbers. A lower rank counts
/// only if it brings a higher category.
#[inline]
pub fn result_type(operands: &[Operand]) -> DType {
    let mut ranks = [None; 3];
    for operand in operands {
        let rank = operand.tensor().map_or(2, |tensor| usize::from(tensor.dim() == 0));
        ranks[rank] = Some(ranks[rank].map_or(operand.dtype(), |seen| promote(seen, operand.dtype())));
    }
    let outrank = |lower: DType, higher: DType| match () {
        () if category(lower) <= category(higher) => higher,
        () if higher.is_float() => complex_of(higher),
        () => lower,
    };
    ranks.into_iter().rev().flatten().reduce(outrank).unwrap_or_else(modes::default_dtype)
}

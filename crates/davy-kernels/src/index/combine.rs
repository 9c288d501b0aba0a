//! What becomes of an element when a value is put there.

use serde::{Deserialize, Serialize};

use crate::dtype::{Complex64, DType, Element};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Combine {
    Replace,
    Add,
    Multiply,
    /// The greater of the two, or NaN if one is. Not for complex numbers.
    Max,
    Min,
}

#[inline(always)]
pub fn plus<T: Element>(a: T, b: T) -> T {
    match T::DTYPE.lane() {
        DType::Int64 => a.cast::<i64>().wrapping_add(b.cast()).cast(),
        DType::Float32 => (a.cast::<f32>() + b.cast::<f32>()).cast(),
        DType::Float64 => (a.cast::<f64>() + b.cast::<f64>()).cast(),
        _ => (a.cast::<Complex64>() + b.cast::<Complex64>()).cast(),
    }
}

#[inline(always)]
pub fn times<T: Element>(a: T, b: T) -> T {
    match T::DTYPE.lane() {
        DType::Int64 => a.cast::<i64>().wrapping_mul(b.cast()).cast(),
        DType::Float32 => (a.cast::<f32>() * b.cast::<f32>()).cast(),
        DType::Float64 => (a.cast::<f64>() * b.cast::<f64>()).cast(),
        _ => (a.cast::<Complex64>() * b.cast::<Complex64>()).cast(),
    }
}

#[inline(always)]
pub fn extreme<T: Element>(old: T, new: T, max: bool) -> T {
    let (low, high) = if max { (old, new) } else { (new, old) };
    let wins = match T::DTYPE.lane() {
        DType::Int64 => low.cast::<i64>() < high.cast(),
        _ => low.cast::<f64>() < high.cast() || new.cast::<f64>().is_nan(),
    };
    if wins { new } else { old }
}

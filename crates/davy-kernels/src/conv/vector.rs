//! The widest vector of floats at each level.

use bytemuck::Pod;
use fearless_simd::prelude::*;
use fearless_simd::{Simd, SimdFloatElement};

use crate::dispatch;
use crate::simd::Level;

/// No vector has more lanes.
pub const MAX_LANES: usize = 16;

pub trait Float: SimdFloatElement + Pod + Send + Sync {}
impl Float for f32 {}
impl Float for f64 {}

pub type Vector<S, T> = <T as SimdFloatElement>::Native<S>;

/// The number of `T` in a vector.
pub fn lanes_at<T: Float>(level: Level) -> usize {
    dispatch!(level, simd => lanes_of::<_, T>(simd))
}

#[inline(always)]
pub fn lanes_of<S: Simd, T: Float>(_: S) -> usize {
    Vector::<S, T>::LEN
}

/// # Safety
/// A whole vector must be readable at `from`.
#[inline(always)]
pub unsafe fn load<S: Simd, T: Float>(simd: S, from: *const T) -> Vector<S, T> {
    // SAFETY: the caller's promise; the array is aligned as its elements are.
    Vector::<S, T>::load_array(simd, unsafe { *from.cast() })
}

/// # Safety
/// A whole vector must be writable at `to`.
#[inline(always)]
pub unsafe fn store<S: Simd, T: Float>(value: Vector<S, T>, to: *mut T) {
    // SAFETY: the caller's promise; the array is aligned as its elements are.
    unsafe { *to.cast() = value.to_array() }
}

//! Conversion of slices from one element type to another.

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;

use crate::dtype::{Bool, DType, Element, f16};
use crate::simd::{Level, with_wide_vectors};
use crate::with_element;

/// Converts the elements of `source` into as many in `target`, on the calling thread.
pub fn convert(source: &[u8], from: DType, target: &mut [u8], to: DType) {
    assert_eq!(source.len() * to.size(), target.len() * from.size());
    match (from, to) {
        _ if from == to => target.copy_from_slice(source),
        (DType::Float16, DType::Float32) => widen_halves(cast_slice(source), cast_slice_mut(target)),
        (DType::Float32, DType::Float16) => narrow_to_halves(cast_slice(source), cast_slice_mut(target)),
        (_, DType::Float32) => with_element!(from, S => convert_vectorised::<S, f32>(source, target)),
        (DType::Float32, _) => with_element!(to, T => convert_vectorised::<f32, T>(source, target)),
        (DType::Bool, DType::Int64) => convert_widely::<Bool, i64>(source, target),
        (DType::UInt8, DType::Int64) => convert_widely::<u8, i64>(source, target),
        (DType::Int32, DType::Int64) => convert_widely::<i32, i64>(source, target),
        (DType::Int64, DType::Bool) => convert_widely::<i64, Bool>(source, target),
        (DType::Int64, DType::Int32) => convert_widely::<i64, i32>(source, target),
        _ => with_element!(from, S => with_element!(to, T => convert_as::<S, T>(source, target))),
    }
}

/// The `half` crate makes a call for every vector, which is slower than memory.
fn widen_halves(source: &[f16], target: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if let Level::Avx2(_) | Level::Avx512(_) = Level::current() {
        #[target_feature(enable = "avx,f16c")]
        fn widen_vectors(source: &[[f16; 8]], target: &mut [[f32; 8]]) {
            for (to, &from) in target.iter_mut().zip(source) {
                *to = bytemuck::cast(std::arch::x86_64::_mm256_cvtph_ps(bytemuck::cast(from)));
            }
        }
        let ((source, source_rest), (target, target_rest)) = (source.as_chunks(), target.as_chunks_mut());
        // SAFETY: both of these levels include AVX and F16C.
        unsafe { widen_vectors(source, target) };
        return source_rest.convert_to_f32_slice(target_rest);
    }
    source.convert_to_f32_slice(target);
}

fn narrow_to_halves(source: &[f32], target: &mut [f16]) {
    #[cfg(target_arch = "x86_64")]
    if let Level::Avx2(_) | Level::Avx512(_) = Level::current() {
        #[target_feature(enable = "avx,f16c")]
        fn narrow_vectors(source: &[[f32; 8]], target: &mut [[f16; 8]]) {
            use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtps_ph};
            for (to, &from) in target.iter_mut().zip(source) {
                *to = bytemuck::cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(bytemuck::cast(from)));
            }
        }
        let ((source, source_rest), (target, target_rest)) = (source.as_chunks(), target.as_chunks_mut());
        // SAFETY: both of these levels include AVX and F16C.
        unsafe { narrow_vectors(source, target) };
        return target_rest.convert_from_f32_slice(source_rest);
    }
    target.convert_from_f32_slice(source);
}

fn convert_widely<S: Element, T: Element>(source: &[u8], target: &mut [u8]) {
    with_wide_vectors(
        #[inline(always)]
        || convert_as::<S, T>(source, target),
    );
}

fn convert_vectorised<S: Element, T: Element>(source: &[u8], target: &mut [u8]) {
    crate::dispatch!(Level::current(), _ => convert_as::<S, T>(source, target));
}

#[inline(always)]
fn convert_as<S: Element, T: Element>(source: &[u8], target: &mut [u8]) {
    for (to, from) in cast_slice_mut::<_, T>(target).iter_mut().zip(cast_slice::<_, S>(source)) {
        *to = from.cast();
    }
}

//! Which integers a tensor of each type is filled from.

use davy_core::prelude::*;
use davy_kernels::random::Span;

/// From this many integers on, the remainder of a single word would be too biased.
const WIDE: u64 = 1 << 28;

/// The integer up to which a type holds all exactly.
pub(super) fn last_exact(dtype: DType) -> i64 {
    match dtype.real() {
        DType::Bool => 1,
        DType::UInt8 => u8::MAX.into(),
        DType::Float16 => 1 << 11,
        DType::BFloat16 => 1 << 8,
        DType::Float32 => 1 << 24,
        DType::Float64 => 1 << 53,
        signed => i64::MAX >> (64 - 8 * signed.size()),
    }
}

fn holds(dtype: DType, value: i64) -> bool {
    match dtype {
        _ if dtype.is_float() => value.unsigned_abs() as f64 <= limits::greatest(dtype),
        DType::Bool | DType::UInt8 => (0..=last_exact(dtype)).contains(&value),
        _ => (!last_exact(dtype)..=last_exact(dtype)).contains(&value),
    }
}

pub(super) fn natural(dtype: DType) -> Result<Span> {
    ensure!(!dtype.is_complex(), NotImplemented, "random integers cannot be {dtype}");
    Ok(Span { first: 0, count: last_exact(dtype).unsigned_abs() + 1, wide: dtype.size() == 8 })
}

pub(super) fn between(dtype: DType, from: i64, to: Option<i64>) -> Result<Span> {
    ensure!(!dtype.is_complex(), Runtime, "random integers cannot be {dtype}");
    ensure!(holds(dtype, from), Runtime, "the lower bound {from} does not fit {dtype}");
    if (from, to) == (i64::MIN, None) {
        return Ok(Span { first: 0, count: 0, wide: true });
    }
    let (mut first, mut end) = (i128::from(from), to.map_or(i128::from(last_exact(dtype)) + 1, i128::from));
    ensure!(first < end, Runtime, "the lower bound must be below the upper, but they are {first} and {end}");
    ensure!(
        holds(dtype, (end - 1) as i64),
        Runtime,
        "{}, the last integer below the upper bound, does not fit {dtype}",
        end - 1
    );
    if dtype.is_float() {
        // A bound moves inwards if its neighbour would be rounded out of the range.
        let rounded =
            |value: i128| with_element!(dtype, T => T::from_i64(value as i64).cast::<f64>()) as i128;
        let spacing = |near: i128| 2 << near.abs().max(1).ilog2() >> last_exact(dtype).ilog2();
        let (lowest, highest) = (rounded((first + 1).min(i64::MAX.into())), rounded(end - 1));
        if lowest < first {
            first = lowest + spacing(lowest + 1);
        }
        if highest >= end {
            end = highest - spacing(highest - 1);
        }
        ensure!(first < end, Runtime, "{dtype} cannot tell the bounds apart near {from}");
    }
    let count = (end - first) as u64;
    Ok(Span { first: first as i64, count, wide: count >= WIDE })
}

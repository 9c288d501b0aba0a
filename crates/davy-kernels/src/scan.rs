//! Running sums, products and extremes along the middle of a contiguous `[outer, len, inner]` array.
//! `dtype` is always its own [`DType::lane`].

use bytemuck::{cast_slice, cast_slice_mut};

use crate::dtype::{Complex64, DType, Element};
use crate::pool::SharedSlice;
use crate::reduce::number::{Number, Ordered};
use crate::reduce::strips::{STRIP, for_each_strip};
use crate::reduce::{End, Extents};
use crate::with_element;

/// Carries totals of type `A`, so that `f32` is rounded only when it is stored.
fn accumulate<T: Element, A: Number>(
    input: &[u8],
    extents: Extents,
    output: &mut [u8],
    identity: A,
    step: impl Fn(A, A) -> A + Sync,
) {
    let Extents { len, inner, .. } = extents;
    let (input, output) = (cast_slice::<_, T>(input), cast_slice_mut::<_, T>(output));
    assert!(input.len() == output.len() && input.len() == extents.lines() * len);
    let output = SharedSlice::new(output);
    let advance = |total: &mut A, item: &T, slot: &mut T| {
        *total = step(*total, item.cast());
        *slot = total.cast();
    };
    for_each_strip(extents, |_, start, width| {
        // SAFETY: strips share no element, and each range below lies within this strip.
        let part = |at: usize, count: usize| input[at..].iter().zip(unsafe { output.slice(at..at + count) });
        if inner == 1 {
            let mut total = identity;
            return part(start, len).for_each(|(item, slot)| advance(&mut total, item, slot));
        }
        let mut totals = [identity; STRIP];
        for row in 0..len {
            let items = part(start + row * inner, width);
            items.zip(&mut totals).for_each(|((item, slot), total)| advance(total, item, slot));
        }
    });
}

macro_rules! accumulate_lanes {
    ($input:expr, $dtype:expr, $extents:expr, $output:expr, $identity:expr, $step:expr) => {
        match $dtype {
            DType::Int64 => accumulate::<i64, i64>($input, $extents, $output, $identity, $step),
            DType::Float32 => accumulate::<f32, f64>($input, $extents, $output, $identity, $step),
            DType::Float64 => accumulate::<f64, f64>($input, $extents, $output, $identity, $step),
            DType::Complex128 => {
                accumulate::<Complex64, Complex64>($input, $extents, $output, $identity, $step)
            }
            other => unreachable!("{other} is not a lane type"),
        }
    };
}

pub fn cumsum(input: &[u8], dtype: DType, extents: Extents, output: &mut [u8]) {
    accumulate_lanes!(input, dtype, extents, output, Number::ZERO, Number::plus);
}

pub fn cumprod(input: &[u8], dtype: DType, extents: Extents, output: &mut [u8]) {
    accumulate_lanes!(input, dtype, extents, output, Number::ONE, Number::times);
}

/// Writes the extreme so far and where it last occurred. `dtype` is not complex.
pub fn running_extreme(
    end: End,
    input: &[u8],
    dtype: DType,
    extents: Extents,
    values: &mut [u8],
    indices: &mut [i64],
) {
    with_element!(@match dtype, T, track::<T>(end, cast_slice(input), extents, cast_slice_mut(values), indices),
        Int64: i64, Float32: f32, Float64: f64);
}

fn track<T: Ordered>(end: End, input: &[T], extents: Extents, values: &mut [T], indices: &mut [i64]) {
    let Extents { len, inner, .. } = extents;
    assert!([input.len(), values.len(), indices.len()] == [extents.lines() * len; 3]);
    let (values, indices) = (SharedSlice::new(values), SharedSlice::new(indices));
    for_each_strip(extents, |_, start, width| {
        let mut leaders = [(if end == End::Max { T::LOWEST } else { T::HIGHEST }, 0); STRIP];
        for row in 0..len {
            let range = start + row * inner..start + row * inner + width;
            // SAFETY: strips share no element, and the range lies within this strip.
            let (values, indices) = unsafe { (values.slice(range.clone()), indices.slice(range.clone())) };
            for (line, (&item, leader)) in input[range].iter().zip(&mut leaders).enumerate() {
                if item.is_nan() || if end == End::Max { item >= leader.0 } else { item <= leader.0 } {
                    *leader = (item, row as i64);
                }
                (values[line], indices[line]) = *leader;
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scans_match_plain_loops() {
        for (outer, len, inner) in [(500, 70, 1), (3, 300, 150), (2, 0, 3)] {
            let extents = Extents { outer, len, inner };
            let input: Vec<i64> = (0..outer * len * inner).map(|i| (i * i % 101) as i64).collect();
            let [mut sums, mut maxima, mut indices] = [(); 3].map(|()| vec![-1i64; input.len()]);
            cumsum(cast_slice(&input), DType::Int64, extents, cast_slice_mut(&mut sums));
            let values = cast_slice_mut(&mut maxima);
            running_extreme(End::Max, cast_slice(&input), DType::Int64, extents, values, &mut indices);
            for at in (0..input.len()).step_by(7) {
                let row = at / inner % len;
                let so_far = (0..=row).map(|i| (input[at - (row - i) * inner], i as i64));
                assert_eq!(sums[at], so_far.clone().map(|(item, _)| item).sum::<i64>());
                assert_eq!(Some((maxima[at], indices[at])), so_far.max());
            }
        }
    }
}

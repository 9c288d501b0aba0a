//! The derivative of a least or greatest element.

use std::ops::Div;

use bytemuck::{cast_slice, cast_slice_mut};

use super::Extents;
use super::number::{Number, Ordered};
use super::reducers::fold_row;
use super::strips::{STRIP, for_each_strip};
use crate::dtype::DType;
use crate::pool::SharedSlice;
use crate::simd::Level;
use crate::{dispatch, with_real};

/// Elements that can be counted in 32 bits, with room to spare.
const COUNTED: usize = 1 << 30;

/// Divides each line's `amounts` equally among the elements that equal its `winners`; the others
/// get zero. All are of `dtype`, which is `f32` or `f64`.
pub fn share_among_ties(
    input: &[u8],
    dtype: DType,
    extents: Extents,
    winners: &[u8],
    amounts: &[u8],
    output: &mut [u8],
) {
    with_real!(dtype, T => {
        let [input, winners, amounts] = [input, winners, amounts].map(cast_slice);
        share::<T>(Level::current(), input, extents, winners, amounts, cast_slice_mut(output));
    });
}

fn share<T: Number + Ordered + Div<Output = T>>(
    level: Level,
    input: &[T],
    extents: Extents,
    winners: &[T],
    amounts: &[T],
    output: &mut [T],
) {
    let Extents { len, inner, .. } = extents;
    assert!([input.len(), output.len()] == [extents.lines() * len; 2]);
    let output = SharedSlice::new(output);
    // A product, not a choice, so that a line with no winner, as when that is NaN, is all NaN.
    let part = |item: T, winner: T, share: T| share.times(if item == winner { T::ONE } else { T::ZERO });
    for_each_strip(extents, |line, start, width| {
        // SAFETY: strips share no element, and each range below lies within this strip.
        let slots = |at: usize, count: usize| unsafe { output.slice(at..at + count) };
        dispatch!(level, _ => if inner == 1 {
            let (row, winner, mut count) = (&input[start..][..len], winners[line], 0);
            for piece in row.chunks(COUNTED) {
                let step = |count: u32, item| count.wrapping_add(u32::from(item == winner));
                count += i64::from(fold_row(piece, false, 0, step, u32::wrapping_add));
            }
            let share = amounts[line] / T::from_i64(count);
            for (slot, &item) in slots(start, len).iter_mut().zip(row) {
                *slot = part(item, winner, share);
            }
        } else {
            let (winners, mut counts, mut shares) = (&winners[line..][..width], [0i64; STRIP], [T::ZERO; STRIP]);
            for row in 0..len {
                for ((count, item), winner) in counts.iter_mut().zip(&input[start + row * inner..]).zip(winners) {
                    *count = count.wrapping_add(i64::from(item == winner));
                }
            }
            for column in 0..width {
                shares[column] = amounts[line + column] / T::from_i64(counts[column]);
            }
            for at in (0..len).map(|row| start + row * inner) {
                let items = input[at..].iter().zip(winners).zip(&shares);
                for (slot, ((&item, &winner), &share)) in slots(at, width).iter_mut().zip(items) {
                    *slot = part(item, winner, share);
                }
            }
        });
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_level_matches_a_plain_loop() {
        for level in Level::available() {
            for (outer, len, inner) in [(400, 77, 1), (3, 20, 150)] {
                let input: Vec<f32> = (0..outer * len * inner).map(|i| (i * i % 13) as f32).collect();
                let line_of = |at: usize| at / (len * inner) * inner + at % inner;
                let winners: Vec<f32> =
                    (0..outer * inner).map(|i| input[i / inner * len * inner + i % inner]).collect();
                let amounts: Vec<f32> = (0..outer * inner).map(|i| i as f32).collect();
                let wins = |at: usize| f32::from(input[at] == winners[line_of(at)]);
                let (mut counts, mut output) = (vec![0.0; amounts.len()], vec![-1.0; input.len()]);
                (0..input.len()).for_each(|at| counts[line_of(at)] += wins(at));
                share(level, &input, Extents { outer, len, inner }, &winners, &amounts, &mut output);
                assert!(
                    (0..input.len())
                        .all(|at| output[at] == amounts[line_of(at)] / counts[line_of(at)] * wins(at))
                );
            }
        }
    }
}

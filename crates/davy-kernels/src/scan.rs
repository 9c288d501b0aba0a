//! Running sums, products and extremes along the middle of a contiguous `[outer, len, inner]` array.
//! `dtype` is always its own [`DType::lane`].

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::{SmallVec, smallvec};

use crate::dtype::{Complex64, DType, Element};
use crate::pool::{self, SharedSlice};
use crate::reduce::number::{Number, Ordered};
use crate::reduce::strips::{STRIP, TASK, for_each_strip, for_each_strip_of};
use crate::reduce::{End, Extents};
use crate::{interrupt, with_element};

/// Lines that advance together, since each step of one waits for the step before. Integers hardly wait.
const CHAINS: usize = 4;
const BURST: usize = 16;
/// Columns that advance together: enough that the prefetcher follows each row.
const WIDE_STRIP: usize = 512;

/// What a scan does to its running total at each element.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Add(&'a [u8]),
    Multiply(&'a [u8]),
    /// Multiplies by an element of the first array, and adds one of the second.
    MultiplyAdd(&'a [u8], &'a [u8]),
}

/// Writes each running total. With `reverse`, lines run from their ends.
pub fn scan(step: Step, dtype: DType, extents: Extents, reverse: bool, output: &mut [u8]) {
    match dtype {
        DType::Int64 => scan_as::<i64, i64>(step, extents, reverse, cast_slice_mut(output)),
        DType::Float32 => scan_as::<f32, f64>(step, extents, reverse, cast_slice_mut(output)),
        DType::Float64 => scan_as::<f64, f64>(step, extents, reverse, cast_slice_mut(output)),
        DType::Complex128 => scan_as::<Complex64, Complex64>(step, extents, reverse, cast_slice_mut(output)),
        other => unreachable!("{other} is not a lane type"),
    }
}

/// `ln(eˣ + eʸ)`.
pub fn log_add_complex(x: Complex64, y: Complex64) -> Complex64 {
    let (low, high) = if x.re < y.re { (x, y) } else { (y, x) };
    if low.re == f64::NEG_INFINITY { high } else { high + (1.0 + (low - high).exp()).ln() }
}

fn log_add(total: f64, [term]: [f64; 1]) -> f64 {
    let gap = if total == term { 0.0 } else { -(total - term).abs() };
    total.max(term) + gap.exp().ln_1p()
}

/// Writes the logarithm of each running sum of exponentials. `dtype` is `f64` or complex.
pub fn log_scan(input: &[u8], dtype: DType, extents: Extents, reverse: bool, output: &mut [u8]) {
    const NOTHING: f64 = f64::NEG_INFINITY;
    if dtype.is_complex() {
        let step = |total, [term]: [Complex64; 1]| log_add_complex(total, term);
        accumulate::<Complex64, _, 1>(
            [input],
            extents,
            reverse,
            cast_slice_mut(output),
            NOTHING.into(),
            step,
        );
    } else {
        accumulate::<f64, _, 1>([input], extents, reverse, cast_slice_mut(output), NOTHING, log_add);
    }
}

/// Carries totals of type `A`, so that `f32` is rounded only when it is stored.
fn scan_as<T: Element, A: Number>(step: Step, extents: Extents, reverse: bool, output: &mut [T]) {
    match step {
        Step::Add(terms) => {
            accumulate([terms], extents, reverse, output, A::ZERO, |total, [term]| total.plus(term))
        }
        Step::Multiply(factors) => {
            accumulate([factors], extents, reverse, output, A::ONE, |total, [factor]| total.times(factor))
        }
        Step::MultiplyAdd(factors, terms) => {
            let step = |total: A, [factor, term]: [A; 2]| total.times(factor).plus(term);
            accumulate([factors, terms], extents, reverse, output, A::ZERO, step)
        }
    }
}

fn accumulate<T: Element, A: Number, const N: usize>(
    inputs: [&[u8]; N],
    extents: Extents,
    reverse: bool,
    output: &mut [T],
    identity: A,
    step: impl Fn(A, [A; N]) -> A + Sync,
) {
    let Extents { len, inner, .. } = extents;
    assert_eq!(output.len(), extents.lines() * len);
    let inputs = inputs.map(cast_slice::<_, T>);
    let row_at = |turn: usize| if reverse { len - 1 - turn } else { turn };
    if inner == 1 && len > 0 {
        return pool::for_each_chunk(output, TASK.next_multiple_of(CHAINS * len), |start, output| {
            let inputs = inputs.map(|input| &input[start..][..output.len()]);
            let mut done = 0;
            while done < output.len() {
                let (inputs, rest) = (inputs.map(|input| &input[done..]), &mut output[done..]);
                done += if rest.len() < CHAINS * len || T::DTYPE == DType::Int64 {
                    chains::<T, A, N, 1>(inputs, len, reverse, rest, identity, &step)
                } else {
                    chains::<T, A, N, CHAINS>(inputs, len, reverse, rest, identity, &step)
                };
            }
        });
    }
    let output = SharedSlice::new(output);
    for_each_strip_of(WIDE_STRIP, extents, |_, start, width| {
        let mut totals: SmallVec<[A; STRIP]> = smallvec![identity; width];
        for at in (0..len).map(|turn| start + row_at(turn) * inner) {
            interrupt::poll();
            // SAFETY: strips share no element, and the range lies within this strip.
            let (inputs, slots) =
                (inputs.map(|input| &input[at..][..width]), unsafe { output.slice(at..at + width) });
            let (totals, slots) = (&mut totals[..width], &mut slots[..width]);
            for column in 0..width {
                totals[column] =
                    step(totals[column], std::array::from_fn(|input| inputs[input][column].cast()));
                slots[column] = totals[column].cast();
            }
        }
    });
}

/// Scans `LINES` consecutive lines side by side, and returns the number of their elements.
#[inline(always)]
fn chains<T: Element, A: Number, const N: usize, const LINES: usize>(
    inputs: [&[T]; N],
    len: usize,
    reverse: bool,
    output: &mut [T],
    identity: A,
    step: &impl Fn(A, [A; N]) -> A,
) -> usize {
    let mut totals = [identity; LINES];
    for turns in interrupt::stretches(len) {
        let (first, count) = (if reverse { len - turns.end } else { turns.start }, turns.len());
        let lines: [[&[T]; N]; LINES] =
            std::array::from_fn(|line| inputs.map(|input| &input[line * len + first..][..count]));
        let mut parts = output.chunks_exact_mut(len).map(|part| &mut part[first..][..count]);
        let slots: [_; LINES] = std::array::from_fn(|_| parts.next().expect("there are that many lines"));
        // Whole cache lines move at once. Rows a power of two apart would otherwise evict each other's.
        let in_bursts = if LINES > 1 && !reverse { count / BURST * BURST } else { 0 };
        for at in (0..in_bursts).step_by(BURST) {
            let given = lines
                .map(|inputs| inputs.map(|input| *input[at..].first_chunk::<BURST>().expect("it is whole")));
            let mut results = [[T::zeroed(); BURST]; LINES];
            for row in 0..BURST {
                for line in 0..LINES {
                    totals[line] =
                        step(totals[line], std::array::from_fn(|input| given[line][input][row].cast()));
                    results[line][row] = totals[line].cast();
                }
            }
            for line in 0..LINES {
                slots[line][at..at + BURST].copy_from_slice(&results[line]);
            }
        }
        for turn in in_bursts..count {
            let row = if reverse { count - 1 - turn } else { turn };
            for line in 0..LINES {
                totals[line] =
                    step(totals[line], std::array::from_fn(|input| lines[line][input][row].cast()));
                slots[line][row] = totals[line].cast();
            }
        }
    }
    LINES * len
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
            interrupt::poll();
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
            scan(Step::Add(cast_slice(&input)), DType::Int64, extents, false, cast_slice_mut(&mut sums));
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

//! Vectorisable passes over rows, for the fused kernels. Results do not depend on the level.

use crate::math::Real;

/// Independent accumulators, since the compiler may not reorder one.
const LANES: usize = 16;
/// A sum moves to `f64` after this many elements, so its error does not grow with the length.
const RUN: usize = 2048;

/// How many of `count` pieces of `size` elements make one task. Small jobs stay on their thread.
#[inline]
pub(crate) fn per_task(count: usize, size: usize) -> usize {
    if count * size <= 32_768 { count.max(1) } else { (8192 / size).max(1) }
}

/// Merges `term` of each position of `inputs`, separately for each of its `M` results.
#[inline(always)]
fn fold<T: Real, const K: usize, const M: usize>(
    inputs: [&[T]; K],
    identity: T,
    term: &impl Fn([T; K]) -> [T; M],
    merge: impl Fn(T, T) -> T,
) -> [T; M] {
    let len = inputs[0].len();
    let inputs = cut(inputs, 0, len);
    let mut totals = [identity; M];
    if len >= LANES {
        let mut lanes = [[identity; LANES]; M];
        for chunk in 0..len / LANES {
            let chunk = cut(inputs, chunk * LANES, LANES);
            #[expect(clippy::needless_range_loop, reason = "it indexes the inner arrays")]
            for lane in 0..LANES {
                let terms = term(at(chunk, lane));
                for m in 0..M {
                    lanes[m][lane] = merge(lanes[m][lane], terms[m]);
                }
            }
        }
        // Seeing the tree below, the compiler would narrow the vectors above to fit its top.
        for (total, mut lanes) in totals.iter_mut().zip(std::hint::black_box(lanes)) {
            for width in [8, 4, 2, 1] {
                for lane in 0..width {
                    lanes[lane] = merge(lanes[lane], lanes[lane + width]);
                }
            }
            *total = lanes[0];
        }
    }
    for index in len / LANES * LANES..len {
        let terms = term(at(inputs, index));
        for m in 0..M {
            totals[m] = merge(totals[m], terms[m]);
        }
    }
    totals
}

/// The largest element that is not NaN.
#[inline(always)]
pub(crate) fn max<T: Real>(row: &[T]) -> T {
    fold([row], T::NEG_INFINITY, &|x| x, T::at_least)[0]
}

/// The sums over all positions of each result of `term`.
#[inline(always)]
pub(crate) fn sums<T: Real, const K: usize, const M: usize>(
    inputs: [&[T]; K],
    term: impl Fn([T; K]) -> [T; M],
) -> [T; M] {
    let len = inputs[0].len();
    let mut totals = [0.0; M];
    let mut start = 0;
    while start < len {
        let run = fold(cut(inputs, start, RUN.min(len - start)), T::ZERO, &term, |a, b| a + b);
        for m in 0..M {
            totals[m] += run[m].cast::<f64>();
        }
        start += RUN;
    }
    totals.map(T::from_f64)
}

/// Sets each element of `output` to `f` of the elements of `inputs` at its position.
#[inline(always)]
pub(crate) fn map<T: Real, const K: usize>(inputs: [&[T]; K], output: &mut [T], f: impl Fn([T; K]) -> T) {
    update(
        inputs,
        output,
        #[inline(always)]
        |_, values| f(values),
    );
}

/// As [`map`], but `f` first gets the element's old value.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "an iterator would hide that the lengths are equal")]
pub(crate) fn update<T: Copy, U: Copy, const K: usize>(
    inputs: [&[T]; K],
    output: &mut [U],
    f: impl Fn(U, [T; K]) -> U,
) {
    let inputs = cut(inputs, 0, output.len());
    for index in 0..output.len() {
        // SAFETY: every input was cut to the output's length. A check would leave a scalar tail on each row.
        let mut values = [unsafe { *inputs[0].get_unchecked(index) }; K];
        for k in 1..K {
            // SAFETY: as above.
            values[k] = unsafe { *inputs[k].get_unchecked(index) };
        }
        output[index] = f(output[index], values);
    }
}

/// The same `len` positions of each slice.
#[inline(always)]
pub(crate) fn cut<T, const K: usize>(mut slices: [&[T]; K], start: usize, len: usize) -> [&[T]; K] {
    for slice in &mut slices {
        *slice = &slice[start..][..len];
    }
    slices
}

/// The element at `index` of each slice.
#[inline(always)]
pub(crate) fn at<T: Copy, const K: usize>(slices: [&[T]; K], index: usize) -> [T; K] {
    let mut values = [slices[0][index]; K];
    for k in 1..K {
        values[k] = slices[k][index];
    }
    values
}

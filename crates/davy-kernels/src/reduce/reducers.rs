//! The inner loops of each reduction. They work on arrays of fixed length, which the compiler turns
//! into vectors, so every instruction set gives the same bits.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, pod_read_unaligned};

use super::Moments;
use super::driver::{Columns, Reducer};
use super::number::{Number, Ordered};
use crate::dtype::{Bool, Element};
use crate::math::Real;

#[inline(always)]
fn update<A: Copy, T: Copy, const N: usize>(lanes: &mut [A; N], items: &[T; N], step: impl Fn(A, T) -> A) {
    for lane in 0..N {
        lanes[lane] = step(lanes[lane], items[lane]);
    }
}

/// Folds a row in several independent chains, which `merge` then joins. If it does no harm to
/// meet an element twice, a ragged end is done as one more vector.
#[inline(always)]
pub(super) fn fold_row<A: Copy, T: Copy>(
    row: &[T],
    may_repeat: bool,
    identity: A,
    step: impl Fn(A, T) -> A + Copy,
    merge: impl Fn(A, A) -> A + Copy,
) -> A {
    let (wide, rest) = row.as_chunks::<32>();
    let (narrow, mut rest) = rest.as_chunks::<8>();
    let mut total = identity;
    if let Some(last) = row.last_chunk::<8>() {
        let mut lanes = [identity; 8];
        if !wide.is_empty() {
            let mut wide_lanes = [identity; 32];
            for items in wide {
                update(&mut wide_lanes, items, step);
            }
            for part in wide_lanes.as_chunks::<8>().0 {
                update(&mut lanes, part, merge);
            }
        }
        for items in narrow {
            update(&mut lanes, items, step);
        }
        if may_repeat {
            update(&mut lanes, last, step);
            rest = &[];
        }
        // If the compiler sees the tree below, it narrows the loops above to fit that.
        let [a, b, c, d, e, f, g, h] = std::hint::black_box(lanes);
        let mut halves = [a, b, c, d];
        update(&mut halves, &[e, f, g, h], merge);
        total = merge(merge(halves[0], halves[2]), merge(halves[1], halves[3]));
    }
    for &item in rest {
        total = step(total, item);
    }
    total
}

#[inline(always)]
fn fold_columns<A: Copy, T: Copy, const N: usize>(
    columns: Columns<'_, T, N>,
    identity: A,
    step: impl Fn(A, T) -> A + Copy,
) -> [A; N] {
    let mut lanes = [identity; N];
    for row in 0..columns.len {
        update(&mut lanes, columns.row(row), step);
    }
    lanes
}

/// A reduction that is one commutative and associative function.
macro_rules! folding {
    ([$($generics:tt)*] $reducer:ty, $type:ty, $identity:expr, may_repeat: $may_repeat:expr, |$a:ident, $b:ident| $merge:expr) => {
        impl<$($generics)*> Reducer for $reducer {
            type Input = $type;
            type Partial = $type;
            // Those that compare gain the most from wider instructions, whatever their type.
            const PER_LEVEL: bool = $may_repeat || size_of::<$type>() <= 4;

            #[inline(always)]
            fn row(row: &[$type], _: usize) -> $type {
                fold_row(row, $may_repeat, $identity, Self::merge, Self::merge)
            }

            #[inline(always)]
            fn columns<const N: usize>(columns: Columns<'_, $type, N>, _: usize, output: &mut [$type; N]) {
                *output = fold_columns(columns, $identity, Self::merge);
            }

            #[inline(always)]
            fn merge($a: $type, $b: $type) -> $type {
                $merge
            }
        }
    };
}

pub(super) struct Sum<T>(PhantomData<T>);
pub(super) struct Product<T>(PhantomData<T>);
pub(super) struct Any;
pub(super) struct All;
pub(super) struct Extreme<T, const MAX: bool>(PhantomData<T>);

folding!([T: Number] Sum<T>, T, T::ZERO, may_repeat: false, |a, b| a.plus(b));
folding!([T: Number] Product<T>, T, T::ONE, may_repeat: false, |a, b| a.times(b));
folding!([] Any, Bool, Bool(0), may_repeat: true, |a, b| Bool((a.0 | b.0).min(1)));
folding!([] All, Bool, Bool(1), may_repeat: true, |a, b| Bool(a.0.min(b.0)));
folding!([T: Ordered, const MAX: bool] Extreme<T, MAX>, T, Self::WORST, may_repeat: true, |a, b| {
    (if Self::beyond(b, a) { b } else { a }).or_nan(b)
});

/// The sum of magnitudes, or of their squares.
pub(super) struct Magnitudes<T, const SQUARED: bool>(PhantomData<T>);

impl<T: Real, const SQUARED: bool> Magnitudes<T, SQUARED> {
    #[inline(always)]
    fn step(sum: T, x: T) -> T {
        sum + if SQUARED { x * x } else { x.abs() }
    }
}

impl<T: Real, const SQUARED: bool> Reducer for Magnitudes<T, SQUARED> {
    type Input = T;
    type Partial = T;

    #[inline(always)]
    fn row(row: &[T], _: usize) -> T {
        fold_row(row, false, T::ZERO, Self::step, Self::merge)
    }

    #[inline(always)]
    fn columns<const N: usize>(columns: Columns<'_, T, N>, _: usize, output: &mut [T; N]) {
        *output = fold_columns(columns, T::ZERO, Self::step);
    }

    #[inline(always)]
    fn merge(a: T, b: T) -> T {
        a + b
    }
}

impl<T: Ordered, const MAX: bool> Extreme<T, MAX> {
    const WORST: T = if MAX { T::LOWEST } else { T::HIGHEST };

    #[inline(always)]
    fn beyond(a: T, b: T) -> bool {
        if MAX { a > b } else { a < b }
    }

    /// Whether a later element takes the place of the best so far.
    #[inline(always)]
    fn beats(later: T, best: T) -> bool {
        let within = if MAX { later <= best } else { later >= best };
        !within & !best.is_nan()
    }
}

/// An element of any ordered type, and its index.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Found {
    bits: u64,
    pub index: u64,
}

impl Found {
    #[inline(always)]
    fn new<T: Ordered>(value: T, index: usize) -> Found {
        let mut bits = 0;
        bytes_of_mut(&mut bits)[..size_of::<T>()].copy_from_slice(bytes_of(&value));
        Found { bits, index: index as u64 }
    }

    #[inline(always)]
    pub fn value<T: Ordered>(&self) -> T {
        pod_read_unaligned(&bytes_of(&self.bits)[..size_of::<T>()])
    }
}

pub(super) struct Position<T, const MAX: bool>(PhantomData<T>);

impl<T: Ordered, const MAX: bool> Reducer for Position<T, MAX> {
    type Input = T;
    type Partial = Found;

    /// Two passes that vectorise beat one that does not; the second finds the block in the cache.
    #[inline(always)]
    fn row(row: &[T], first: usize) -> Found {
        let best = Extreme::<T, MAX>::row(row, first);
        let mut index = u32::MAX;
        for (&item, at) in row.iter().zip(0..row.len() as u32) {
            index = index.min(if (item == best) | item.is_nan() { at } else { u32::MAX });
        }
        // Another thread's write to foreign memory could leave nothing to find.
        row.get(index as usize)
            .map_or(Found::new(best, first), |&item| Found::new(item, first + index as usize))
    }

    #[inline(always)]
    fn columns<const N: usize>(columns: Columns<'_, T, N>, first: usize, output: &mut [Found; N]) {
        let (mut best, mut index) = (*columns.row(0), [0u32; N]);
        for row in 1..columns.len {
            let items = columns.row(row);
            for lane in 0..N {
                let beats = Extreme::<T, MAX>::beats(items[lane], best[lane]);
                index[lane] = index[lane].max(u32::from(beats).wrapping_neg() & row as u32);
            }
            update(&mut best, items, Extreme::<T, MAX>::merge);
        }
        for lane in 0..N {
            output[lane] = Found::new(best[lane], first + index[lane] as usize);
        }
    }

    #[inline(always)]
    fn merge(earlier: Found, later: Found) -> Found {
        if Extreme::<T, MAX>::beats(later.value(), earlier.value()) { later } else { earlier }
    }
}

/// Two passes over each block, and Chan's formula between blocks: no difference of large squares.
pub(super) struct Spread<T>(PhantomData<T>);

impl<T: Element> Reducer for Spread<T> {
    type Input = T;
    type Partial = Moments;

    #[inline(always)]
    fn row(row: &[T], _: usize) -> Moments {
        let count = row.len() as f64;
        // Measuring from the first element makes the mean of equal elements exact.
        let origin = row.first().map_or(0.0, |&first| finite_or_zero(first.cast()));
        let mean =
            origin + fold_row(row, false, 0.0, |sum, x| sum + (x.cast::<f64>() - origin), f64::plus) / count;
        let squares = fold_row(row, false, 0.0, |sum, x| sum + (x.cast::<f64>() - mean).powi(2), f64::plus);
        Moments { count, mean, squares }
    }

    #[inline(always)]
    fn columns<const N: usize>(columns: Columns<'_, T, N>, _: usize, output: &mut [Moments; N]) {
        let count = columns.len as f64;
        let (mut means, mut sums, mut squares) = ([0.0; N], [0.0; N], [0.0; N]);
        update(&mut means, columns.row(0), |_, first| finite_or_zero(first.cast()));
        for row in 0..columns.len {
            let items = columns.row(row);
            for lane in 0..N {
                sums[lane] += items[lane].cast::<f64>() - means[lane];
            }
        }
        update(&mut means, &sums, |origin, sum| origin + sum / count);
        for row in 0..columns.len {
            let items = columns.row(row);
            for lane in 0..N {
                squares[lane] += (items[lane].cast::<f64>() - means[lane]).powi(2);
            }
        }
        for lane in 0..N {
            output[lane] = Moments { count, mean: means[lane], squares: squares[lane] };
        }
    }

    #[inline(always)]
    fn merge(a: Moments, b: Moments) -> Moments {
        let (count, gap) = (a.count + b.count, b.mean - a.mean);
        let share = b.count / count;
        let mean =
            if gap.is_finite() { a.mean + gap * share } else { a.mean * (1.0 - share) + b.mean * share };
        Moments { count, mean, squares: a.squares + b.squares + gap * gap * a.count * share }
    }
}

#[inline(always)]
fn finite_or_zero(value: f64) -> f64 {
    if value.is_finite() { value } else { 0.0 }
}

//! Finding elements by their order.

use davy_core::prelude::*;
use davy_kernels::reduce::End;

pub fn fold_of(end: End) -> Fold {
    if end == End::Max { Fold::Max } else { Fold::Min }
}

/// Whether `a` lies further towards `end` than `b`.
pub fn is_beyond<'a>(end: End, a: Array<'a>, b: Array<'a>) -> Array<'a> {
    if end == End::Max { a.gt(b) } else { a.lt(b) }
}

/// The winner of two pairs of a value and its index. NaN beats all numbers, and the first of equals wins.
pub fn leader<'a>(end: End, last_nan: bool, a: &[Array<'a>], b: &[Array<'a>]) -> Arrays<'a> {
    let earlier = a[1].lt(b[1]);
    let as_nan = a[0].is_nan() & (!b[0].is_nan() | if last_nan { !earlier } else { earlier });
    let wins = is_beyond(end, a[0], b[0]) | (a[0].eq(b[0]) & earlier) | as_nan;
    vec![a[0].when(wins, b[0]), a[1].when(wins, b[1])]
}

/// The pair that loses to every other.
pub fn no_leader(end: End, [values, indices]: [Array; 2]) -> [Scalar; 2] {
    [fold_of(end).identity(values.dtype()), Fold::Min.identity(indices.dtype())]
}

/// Where each of `values` would go in its row of `sorted`, or in all of it if that is a vector. NaN goes last.
pub fn insertion_points<'a>(sorted: Array<'a>, values: Array<'a>, right: bool) -> Array<'a> {
    let (builder, last) = (sorted.builder, sorted.rank() - 1);
    let (len, start) = (sorted.size(last), builder.full(DType::Int64, &values.shape(), 0));
    let halve = |bounds: &[Array<'a>]| {
        let (low, high) = (bounds[0], bounds[1]);
        let middle = (low + high) / 2;
        let item = sorted.take(0, &if last == 0 { vec![middle] } else { middle.along(last) });
        let before = low.lt(high) & if right { item.le(values) } else { item.lt(values) };
        vec![(middle + 1).when(before, low), high.when(before, middle)]
    };
    let found = builder.repeat(&[start, start + &len], &|bounds| bounds[0].lt(bounds[1]), &halve);
    found[0].unless(values.is_nan(), &len)
}

/// For each of `count` positions, how many of the rising `ends` it has reached.
pub fn owners<'a>(ends: Array<'a>, count: &Dim) -> Array<'a> {
    insertion_points(ends, ends.builder.range(count), true)
}

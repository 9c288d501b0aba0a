//! The direct methods in StableHLO, a column at a time. They work on one stack of matrices, whatever the batch.

use davy_core::prelude::*;

const ROWS: usize = 1;
const COLUMNS: usize = 2;
/// The degree of the Taylor polynomial that reaches float64's precision for a norm of at most a half.
const DEGREE: i64 = 16;

/// With one dimension in place of all but the last `own`.
fn stacked(array: Array, own: usize) -> Array {
    let leading = array.rank() - own;
    array.splice(0..leading, &[Dim::product(&array.shape()[..leading])])
}

/// Each result in the shape of its output.
fn unstacked<'a>(call: &Lowering<'a>, results: &[Array<'a>]) -> Arrays<'a> {
    results.iter().zip(&call.outputs).map(|(result, (_, shape))| result.reshape(shape)).collect()
}

/// One row or column of each matrix, which keeps its dimension.
fn line<'a>(matrices: Array<'a>, dim: usize, index: Array<'a>) -> Array<'a> {
    matrices.take(dim, &[index.flat()])
}

fn adjoint(matrices: Array) -> Array {
    matrices.move_dim(ROWS, COLUMNS).conj()
}

fn times<'a>(left: Array<'a>, right: Array<'a>) -> Array<'a> {
    left.dot(right, 1, &[[COLUMNS, ROWS]], left.dtype())
}

fn diagonals(matrices: Array) -> Array {
    let places = matrices.builder.range(&matrices.size(ROWS).min(matrices.size(COLUMNS)));
    matrices.take(ROWS, &[places, places])
}

/// Each matrix or vector with its rows in its own `order`.
fn reordered<'a>(array: Array<'a>, order: Array<'a>) -> Array<'a> {
    array.take(0, &order.along(ROWS))
}

/// The order that swaps row `own` with each matrix's `other`.
fn swap<'a>(own: Array<'a>, other: Array<'a>, rows: &Dim) -> Array<'a> {
    let places = own.builder.range(rows);
    other.when(places.eq(own), own.when(places.eq(other), places))
}

pub fn lu<'a>(call: &Lowering<'a>) -> Arrays<'a> {
    let (builder, a) = (call.builder, stacked(call.inputs[0], 2));
    let (rows, count) = (a.size(ROWS), a.size(ROWS).min(a.size(COLUMNS)));
    let start = [a, builder.full(DType::Int64, shape![a.size(0), &count], 0)];
    let done = builder.for_each(builder.size(&count), &start, &|k, state| {
        let column = line(state[0], COLUMNS, k).splice(2..3, &[]);
        let sizes =
            if a.dtype().is_complex() { column.real().abs() + column.imag().abs() } else { column.abs() };
        let (places, sizes) = (sizes.positions(ROWS), sizes.unless(sizes.is_nan(), 0));
        let leads = places.ge(k) & sizes.eq(sizes.when(places.ge(k), 0).fold(Fold::Max, [ROWS]));
        let chosen = places.when(leads, i64::MAX).fold(Fold::Min, [ROWS]);
        let a = reordered(state[0], swap(k, chosen, &rows));
        let (column, row) = (line(a, COLUMNS, k), line(a, ROWS, k));
        let pivot = line(row, COLUMNS, k);
        let multipliers = (column / pivot).unless(pivot.eq(0), column);
        let below = multipliers.when(a.positions(COLUMNS).eq(k), a - multipliers * row);
        let changes = a.positions(ROWS).gt(k) & a.positions(COLUMNS).ge(k);
        vec![below.when(changes, a), (chosen + 1).when(state[1].positions(1).eq(k), state[1])]
    });
    let diagonal = diagonals(done[0]);
    let zero = (diagonal.positions(1) + 1).when(diagonal.eq(0), i64::MAX).fold(Fold::Min, [1]);
    unstacked(call, &[done[0], done[1], zero.unless(zero.eq(i64::MAX), 0)])
}

/// Checks the pivots. Gives the order of the rows after their swaps, or after undoing them.
pub fn row_order<'a>(pivots: Array<'a>, rows: &Dim, undo: bool) -> Array<'a> {
    let (builder, pivots) = (pivots.builder, stacked(pivots.to(DType::Int64), 1));
    builder.require(pivots.ge(1) & pivots.le(rows), &[builder.size(rows), pivots], |found| {
        error!(Runtime, "a pivot must be from 1 to {}, not {}", found[0], found[1])
    });
    let (count, start) = (builder.size(&pivots.size(1)), builder.positions(shape![pivots.size(0), rows], 1));
    builder.for_each(count, &[start], &|turn, order| {
        let k = if undo { count - 1 - turn } else { turn };
        vec![reordered(order[0], swap(k, line(pivots, 1, k) - 1, rows))]
    })[0]
}

pub fn solve<'a>(call: &Lowering<'a>, of_adjoint: bool) -> Arrays<'a> {
    let [b, packed] = [0, 1].map(|at| stacked(call.inputs[at], 2));
    let order = row_order(call.inputs[2], &b.size(ROWS), of_adjoint);
    let solution = if of_adjoint {
        let packed = adjoint(packed);
        reordered(packed.solve_triangular(packed.solve_triangular(b, false, false), true, true), order)
    } else {
        packed.solve_triangular(packed.solve_triangular(reordered(b, order), false, true), true, false)
    };
    unstacked(call, &[solution])
}

/// With two outputs, its sign and its logarithm.
pub fn determinant<'a>(call: &Lowering<'a>) -> Arrays<'a> {
    let (packed, pivots) = (stacked(call.inputs[0], 2), stacked(call.wide(1), 1));
    let diagonal = diagonals(packed).to(promotion::promote(packed.dtype(), DType::Float64));
    let product = |factors: Array<'a>| {
        factors.when(pivots.eq(pivots.positions(1) + 1), -factors).fold(Fold::Product, [1])
    };
    if call.outputs.len() == 1 {
        return unstacked(call, &[product(diagonal)]);
    }
    let signs = diagonal.map("sign").when(diagonal.abs().gt(0), 0);
    unstacked(call, &[product(signs), diagonal.abs().ln().fold(Fold::Sum, [1])])
}

/// Applies `I - tau v v^H`, where `v` is 1 in row `k` and `column` below it.
fn reflect<'a>(target: Array<'a>, column: Array<'a>, k: Array<'a>, tau: Array<'a>) -> Array<'a> {
    let rows = column.positions(ROWS);
    let v = column.when(rows.gt(k), rows.eq(k));
    (target - tau * v * (v.conj() * target).fold(Fold::Sum, [ROWS])).when(rows.ge(k) & tau.ne(0), target)
}

/// R with the reflectors below it, and a row of their scales, with LAPACK's signs.
fn reflectors(a: Array) -> Arrays {
    let (builder, count) = (a.builder, a.size(ROWS).min(a.size(COLUMNS)));
    let start = [a, builder.full(a.dtype(), shape![a.size(0), 1, &count], 0)];
    builder.for_each(builder.size(&count), &start, &|k, state| {
        let (a, column) = (state[0], line(state[0], COLUMNS, k));
        let (rows, first) = (column.positions(ROWS), line(column, ROWS, k));
        // Squares could overflow, so they are taken of shares of the largest.
        let sizes = column.abs().when(rows.ge(k), 0);
        let largest = sizes.fold(Fold::Max, [ROWS]);
        let length = (sizes / largest).square().fold(Fold::Sum, [ROWS]).sqrt() * largest;
        let is_done = column.eq(column.real().when(rows.eq(k), 0)) | rows.lt(k);
        let is_done = is_done.fold(Fold::Min, [ROWS]);
        let head = first.when(is_done, length.when(first.real().lt(0), -length));
        let tau = ((head - first) / head).unless(is_done, 0);
        let own = (column / (first - head)).when(rows.gt(k), head).unless(is_done | rows.lt(k), column);
        let columns = a.positions(COLUMNS);
        let a = reflect(a, own, k, tau.conj()).when(columns.gt(k), own.when(columns.eq(k), a));
        vec![a, tau.when(state[1].positions(COLUMNS).eq(k), state[1])]
    })
}

pub fn qr<'a>(call: &Lowering<'a>, is_packed: bool) -> Arrays<'a> {
    let (builder, found) = (call.builder, reflectors(stacked(call.inputs[0], 2)));
    if is_packed {
        return unstacked(call, &found);
    }
    let (packed, count, rank) = (found[0], builder.size(&found[1].size(COLUMNS)), call.shape().len());
    let shape = [&[packed.size(0)], &call.shape()[rank - 2..]].concat();
    let identity = builder.positions(&shape, ROWS).eq(builder.positions(&shape, COLUMNS));
    let q = builder.for_each(count, &[packed.alike(identity)], &|turn, q| {
        let k = count - 1 - turn;
        vec![reflect(q[0], line(packed, COLUMNS, k), k, line(found[1], COLUMNS, k))]
    });
    let r = packed.narrow(ROWS, 0, &call.outputs[1].1[rank - 2]);
    unstacked(call, &[q[0], r.when(r.positions(ROWS).le(r.positions(COLUMNS)), 0)])
}

/// By scaling and squaring, in 64 bits.
pub fn exponential<'a>(call: &Lowering<'a>) -> Arrays<'a> {
    let (builder, a) =
        (call.builder, stacked(call.inputs[0], 2).to(promotion::promote(call.dtype(), DType::Float64)));
    if a.size(ROWS) == 1 {
        return unstacked(call, &[a.exp()]);
    }
    let norms = a.abs().fold(Fold::Sum, [ROWS]).fold(Fold::Max, [COLUMNS]);
    let is_finite = norms.lt(f64::INFINITY);
    let squarings = (norms.ln() / std::f64::consts::LN_2 + 1).ceil().max(0).when(is_finite, 0);
    let (small, one) = (a * squarings.alike(0.5).pow(squarings), a.positions(ROWS).eq(a.positions(COLUMNS)));
    let horner = |turn: Array<'a>, sum: &[Array<'a>]| vec![times(small, sum[0] + one) / (-turn + DEGREE)];
    let zeros = builder.full(a.dtype(), &a.shape(), 0);
    let root = builder.for_each(builder.constant(DType::Int64, DEGREE), &[zeros], &horner)[0] + one;
    let square = |turn: Array<'a>, power: &[Array<'a>]| {
        vec![times(power[0], power[0]).when(squarings.gt(turn), power[0])]
    };
    let power = builder.for_each(squarings.fold_all(Fold::Max).max(0).to(DType::Int64), &[root], &square)[0];
    unstacked(call, &[power.when(is_finite, f64::NAN)])
}

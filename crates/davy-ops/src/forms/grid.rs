//! Images read at the points of a grid, and the transpose of that, in StableHLO.

use davy_core::prelude::*;
use davy_kernels::grid::{Beyond, Blend, Sampling};

/// Each tap's weight, as the coefficients of a polynomial in the point's fraction, constant first.
fn polynomials(blend: Blend) -> Vec<[f64; 4]> {
    const SHARPNESS: f64 = -0.75;
    match blend {
        Blend::Nearest => vec![[1.0, 0.0, 0.0, 0.0]],
        Blend::Linear => vec![[1.0, -1.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0]],
        Blend::Cubic => vec![
            [0.0, SHARPNESS, -2.0 * SHARPNESS, SHARPNESS],
            [1.0, 0.0, -SHARPNESS - 3.0, SHARPNESS + 2.0],
            [0.0, -SHARPNESS, 2.0 * SHARPNESS + 3.0, -SHARPNESS - 2.0],
            [0.0, 0.0, SHARPNESS, -SHARPNESS],
        ],
    }
}

/// Moves positions into the image if that goes on beyond its ends. Also gives the slope of that map.
fn confine<'a>(sampling: Sampling, mut at: Array<'a>, size: &Dim) -> [Array<'a>; 2] {
    let (last, mut slope) = (at.alike(size) - 1, at.alike(1));
    if sampling.beyond == Beyond::Zeros {
        return [at, slope];
    }
    if sampling.beyond == Beyond::Reflection {
        let (low, span) = if sampling.aligned { (0.0, last) } else { (-0.5, last + 1) };
        let (inside, folded) = (at.ge(0) & at.le(last), (at - low).abs() % (span + span));
        slope = slope.when(inside | at.lt(low).eq(folded.gt(span)), -1);
        at = at.when(inside, folded.min(span + span - folded) + low);
    }
    [at.min(last).when(at.gt(0), 0), slope.when(at.gt(0) & at.lt(last), 0)]
}

/// For one coordinate of the points, the index of each tap, or -1, and its weight. Taps are a last dimension.
fn taps<'a>(sampling: Sampling, coordinates: Array<'a>, size: &Dim, order: u8) -> [Array<'a>; 2] {
    let (builder, blend, len) = (coordinates.builder, sampling.blend, coordinates.alike(size));
    let scale = if sampling.aligned { len - 1 } else { len } * 0.5;
    let at = (coordinates + 1) * scale - if sampling.aligned { 0.0 } else { 0.5 };
    // A cubic confines each tap, and the others their point.
    let [at, slope] = if blend == Blend::Cubic { [at, at.alike(1)] } else { confine(sampling, at, size) };
    let base = if blend == Blend::Nearest { at.round() } else { at.floor() };
    let fraction = if blend == Blend::Nearest { at.alike(0) } else { at - base };
    let derived = |plain| (0..order).fold(plain, |[_, b, c, d]: [f64; 4], _| [b, 2.0 * c, 3.0 * d, 0.0]);
    let rows = Vec::from_iter(polynomials(blend).into_iter().map(derived));
    let table = builder.table(DType::Float64, shape![rows.len(), 4], bytemuck::cast_slice(&rows));
    let weights = (0..4).rev().fold(at.alike(0), |sum, power| sum * fraction + table.select(1, power));
    let indices = base + builder.range(&rows.len().into());
    let indices = if blend == Blend::Cubic { confine(sampling, indices - 1, size)[0] } else { indices };
    let indices = indices.when(indices.ge(0) & indices.lt(len), -1).to(DType::Int64);
    [indices, (0..order).fold(weights, |weights, _| weights * slope * scale).broadcast(&indices.shape())]
}

pub fn sample<'a>(call: &Lowering<'a>, sampling: Sampling, spreads: bool) -> Array<'a> {
    let (builder, given, grid) = (call.builder, call.wide(0), call.wide(1));
    let images = if spreads { call.shape().into() } else { given.shape() };
    let (rank, batch, area) = (images.len() - 2, &images[0], Dim::product(&images[2..]));
    let points = Dim::product(&grid.shape()[1..=rank]);
    let grid = grid.reshape(shape![batch, &points, rank]);
    let along = |dim: usize| {
        let back = rank - 1 - dim;
        taps(sampling, grid.narrow(2, back, 1), &images[2 + dim], sampling.derivatives[back])
    };
    let [offsets, weights] = (1..rank).fold(along(0), |[offsets, weights], dim| {
        let ([indices, own], offsets) = (along(dim).map(|each| each.unsqueeze(2)), offsets.unsqueeze(3));
        let offsets = (offsets * &images[2 + dim] + indices).when(offsets.ge(0) & indices.ge(0), -1);
        let count = offsets.size(2) * offsets.size(3);
        [offsets, weights.unsqueeze(3) * own].map(|each| each.splice(2..4, std::slice::from_ref(&count)))
    });
    let (at, weights) = ([offsets.positions(0), offsets], weights.unsqueeze(3));
    if spreads {
        let values = given.splice(2..2 + rank, &[points]).move_dim(1, 2).unsqueeze(2);
        let zeros = builder.full(given.dtype(), shape![batch, area, &images[1]], 0);
        zeros.put(0, &at, values * weights, Some(Fold::Sum))
    } else {
        let read = given.splice(2..2 + rank, &[area]).move_dim(1, 2).take(0, &at);
        (read.when(offsets.ge(0).unsqueeze(3), 0) * weights).fold(Fold::Sum, [2]).splice(2..3, &[])
    }
    .move_dim(2, 1)
    .reshape(call.shape())
}

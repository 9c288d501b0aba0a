//! Attention in StableHLO. Scores are float32, and the products take their operands in the inputs' type.

use davy_core::prelude::*;

use super::Settings;
use crate::forms::only;

/// The dimensions of grouped scores, `[batch, key heads, group, queries, keys]`.
const GROUP: usize = 2;
const QUERIES: usize = 3;
const KEYS: usize = 4;

/// Splits the query's heads by the head of `key` that they share.
fn grouped<'a>(heads: Array<'a>, key: Array<'a>) -> Array<'a> {
    let group =
        if heads.size(1) == key.size(1) { 1.into() } else { heads.size(1).floor_div(key.size(1).max(1)) };
    heads.splice(1..2, &[key.size(1), group])
}

fn product<'a>(left: Array<'a>, right: Array<'a>, summed: &[[usize; 2]]) -> Array<'a> {
    left.to(right.dtype()).dot(right, 2, summed, DType::Float32)
}

/// `inputs` are the query, the key, the value and perhaps a mask.
fn scores<'a>(settings: Settings, inputs: &[Array<'a>]) -> Array<'a> {
    let (query, key) = (inputs[0], inputs[1]);
    let mut scores = product(grouped(query, key), key, &[[4, 3]]) * settings.scale;
    if let Some(mask) = inputs.get(3) {
        scores = scores + grouped(mask.broadcast(&[&query.shape()[..3], &[key.size(2)]].concat()), key);
    }
    if settings.causal {
        scores = scores.when(scores.positions(KEYS).le(scores.positions(QUERIES)), f64::NEG_INFINITY);
    }
    scores
}

pub(super) fn forward<'a>(settings: Settings, inputs: &[Array<'a>]) -> Arrays<'a> {
    let scores = scores(settings, inputs);
    let largest = scores.fold(Fold::Max, [KEYS]);
    // A query that sees no key gives zeros.
    let shift = largest.unless(largest.eq(f64::NEG_INFINITY), 0);
    let weights = (scores - shift).exp();
    let total = weights.sum(only(KEYS)).max(1);
    let results = [product(weights, inputs[2], &[[KEYS, 2]]) / total, Array::cat(&[shift, total.ln()], KEYS)];
    results.map(|result| result.splice(1..3, &[inputs[0].size(1)])).into()
}

pub(super) fn backward<'a>(settings: Settings, inputs: &[Array<'a>]) -> Arrays<'a> {
    let (key, value) = (inputs[4], inputs[5]);
    let [out, totals, grad, query] = [0, 1, 2, 3].map(|at| grouped(inputs[at], key));
    let weights =
        (scores(settings, &inputs[3..]) - totals.narrow(KEYS, 0, 1) - totals.narrow(KEYS, 1, 1)).exp();
    let expected = (grad.wide() * out).sum(only(KEYS));
    let by_scores = weights * (product(grad, value, &[[4, 3]]) - expected) * settings.scale;
    let rows = [[GROUP; 2], [QUERIES; 2]];
    let by_query = product(by_scores, key, &[[KEYS, 2]]).splice(1..3, &[inputs[3].size(1)]);
    vec![by_query, product(by_scores, query, &rows), product(weights, grad, &rows)]
}

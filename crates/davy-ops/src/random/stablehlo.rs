//! The distributions in StableHLO. They are those of the CPU, but the numbers are others.

use std::f64::consts::{PI, SQRT_2};

use davy_core::prelude::*;

use super::draw::Distribution;
use crate::forms::choosing::insertion_points;
use crate::forms::random::Stream;

/// The numbers are the fields, in their order.
pub(super) fn without_numbers(mut distribution: Distribution, numbers: &mut Vec<Scalar>) -> Distribution {
    use Distribution::*;
    let mut take = |number: &mut f64| numbers.push(std::mem::take(number).into());
    match &mut distribution {
        Uniform { from: a, to: b }
        | Normal { mean: a, std: b }
        | Bernoulli { p: a, hit: b }
        | Cauchy { median: a, sigma: b }
        | LogNormal { mean: a, std: b } => [a, b].into_iter().for_each(take),
        Exponential { rate: a } | Geometric { p: a } => take(a),
        Integers(span) => {
            numbers.extend([span.first, span.count.cast_signed()].map(Scalar::from));
            (span.first, span.count, span.wide) = (0, 0, true);
        }
        BernoulliEach | Permutation | Categorical => {}
    }
    distribution
}

fn check_weights(weights: Array) {
    let (builder, weights) = (weights.builder, weights.at_least_vector());
    let rows = builder.numbered(&DimSet::from_iter([weights.rank() - 1]).reduce(&weights.shape(), true));
    builder.require(weights.ge(0) & weights.lt(f64::INFINITY), &[rows, weights], |found| {
        error!(Runtime, "weights must be finite and not negative, but row {} has {}", found[0], found[1])
    });
    builder.require(weights.gt(0).fold(Fold::Max, [weights.rank() - 1]), &[rows], |found| {
        error!(Runtime, "all the weights of row {} are zero", found[0])
    });
}

pub(super) fn draw<'a>(distribution: Distribution, call: &Lowering<'a>) -> Array<'a> {
    let (builder, stream, parameter) =
        (call.builder, Stream::new(call), call.inputs.get(1).map(|x| x.wide()));
    match (distribution, parameter) {
        (Distribution::Normal { .. }, Some(std)) => builder.require(std.ge(0), &[std], |found| {
            error!(Runtime, "std must be zero or more, not {}", found[0])
        }),
        (Distribution::BernoulliEach, Some(p)) => builder.require(p.ge(0) & p.le(1), &[p], |found| {
            error!(Runtime, "a probability must be from 0 to 1, not {}", found[0])
        }),
        (_, Some(weights)) => check_weights(weights),
        _ => {}
    }
    if call.dtype().is_complex() {
        return real(distribution, call, &stream.fork(0)).complex(real(distribution, call, &stream.fork(1)));
    }
    real(distribution, call, &stream)
}

fn real<'a>(distribution: Distribution, call: &Lowering<'a>, stream: &Stream<'a>) -> Array<'a> {
    let (dtype, number) = (call.dtype().real(), |at: usize| call.numbers[at]);
    let float = if dtype == DType::Float64 { dtype } else { DType::Float32 };
    match distribution {
        Distribution::Uniform { .. } => {
            let drawn = (stream.uniform(float) * (number(1) - number(0)) + number(0)).to(dtype);
            // Rounding may reach the upper bound, which is excluded.
            drawn.when(drawn.lt(number(1)), number(0))
        }
        Distribution::Normal { .. } => {
            let std = if call.dtype().is_complex() { number(1) / SQRT_2 } else { number(1) };
            stream.normal(float) * std + number(0)
        }
        Distribution::LogNormal { .. } => (stream.normal(float) * number(1) + number(0)).exp(),
        Distribution::Exponential { .. } => -stream.open(float).ln() / number(0),
        Distribution::Cauchy { .. } => ((stream.open(float) - 0.5) * PI).map("tan") * number(1) + number(0),
        Distribution::Geometric { .. } => (stream.open(DType::Float64).ln() / (-number(0)).ln_1p()).ceil(),
        Distribution::Bernoulli { .. } => number(1).to(dtype).when(stream.uniform(float).lt(number(0)), 0),
        Distribution::BernoulliEach => stream.uniform(call.wide(1).dtype()).lt(call.wide(1)),
        Distribution::Integers(_) => stream.below(number(1)) + number(0),
        Distribution::Permutation => stream.bits().flat().sort(0, false)[1],
        Distribution::Categorical => {
            let (weights, last) = (call.inputs[1].to(DType::Float64), call.inputs[1].rank() - 1);
            // However the sums round, a category with no weight must get no room.
            let ends = weights.running(Fold::Sum, last).when(weights.gt(0), 0).running(Fold::Max, last);
            insertion_points(ends, stream.open(DType::Float64) * ends.fold(Fold::Max, [last]), false)
        }
    }
}

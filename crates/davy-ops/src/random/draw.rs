//! The one primitive that draws random numbers. It overwrites a tensor in the order of its memory.

use std::cmp::Reverse;
use std::f64::consts::SQRT_2;

use bytemuck::cast_slice;
use davy_core::prelude::*;
use davy_kernels::copy::copy;
use davy_kernels::layout::{Layout, Sizes};
use davy_kernels::memory::{Block, Scratch};
use davy_kernels::random::{self, Engine, Span};

use super::spans::last_exact;
use super::stablehlo;

/// Some of these take a tensor, which is checked before anything is drawn.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Distribution {
    Uniform {
        #[serde(with = "floats")]
        from: f64,
        #[serde(with = "floats")]
        to: f64,
    },
    /// May take deviations by which the result will be scaled.
    Normal {
        #[serde(with = "floats")]
        mean: f64,
        #[serde(with = "floats")]
        std: f64,
    },
    /// May take weights that will be divided by the result.
    Exponential {
        #[serde(with = "floats")]
        rate: f64,
    },
    Bernoulli {
        #[serde(with = "floats")]
        p: f64,
        #[serde(with = "floats")]
        hit: f64,
    },
    Cauchy {
        #[serde(with = "floats")]
        median: f64,
        #[serde(with = "floats")]
        sigma: f64,
    },
    LogNormal {
        #[serde(with = "floats")]
        mean: f64,
        #[serde(with = "floats")]
        std: f64,
    },
    Geometric {
        #[serde(with = "floats")]
        p: f64,
    },
    /// Takes probabilities.
    BernoulliEach,
    Integers(Span),
    Permutation,
    /// Takes a row of weights for each row of the result.
    Categorical,
}

#[derive(Serialize, Deserialize)]
struct Draw {
    distribution: Distribution,
    /// Whether a tensor of parameters follows the target.
    checks: bool,
    /// Once written, it is the global one.
    #[serde(skip, default = "global")]
    generator: Generator,
}

pub(super) fn global() -> Generator {
    Generator::or_global(None)
}

pub(super) fn draw(
    target: &Tensor,
    distribution: Distribution,
    parameter: Option<&Tensor>,
    generator: Option<&Generator>,
) -> Result<Tensor> {
    let op = Draw { distribution, checks: parameter.is_some(), generator: Generator::or_global(generator) };
    match parameter {
        Some(parameter) => apply_to(Dest::InPlace, op, &[target, parameter]),
        None => apply_to(Dest::InPlace, op, &[target]),
    }
}

pub(super) fn check_std(std: f64) -> Result<()> {
    ensure!(std >= 0.0, Runtime, "std must be zero or more, not {std}");
    Ok(())
}

fn check_probability(p: f64) -> Result<()> {
    ensure!((0.0..=1.0).contains(&p), Runtime, "a probability must be from 0 to 1, not {p}");
    Ok(())
}

fn check_weights(weights: View) -> Result<()> {
    let categories = weights.sizes().last().copied().unwrap_or(1);
    with_real!(weights.dtype().lane(), T => {
        for (index, row) in weights.dense::<T>()?.chunks(categories).enumerate() {
            if let Some(weight) = row.iter().find(|weight| !(0.0..=T::MAX).contains(*weight)) {
                bail!(Runtime, "weights must be finite and not negative, but row {index} has {weight}");
            }
            ensure!(row.iter().any(|&weight| weight > 0.0), Runtime, "all the weights of row {index} are zero");
        }
    });
    Ok(())
}

/// A layout with no gaps whose dimensions are nested as those of `layout` are.
fn without_gaps(layout: &Layout) -> Layout {
    let mut order: Sizes = (0..layout.sizes().len()).collect();
    order.sort_by_key(|&dim| Reverse(layout.strides()[dim]));
    let (mut strides, mut product) = (Sizes::from(layout.strides()), 1);
    for &dim in order.iter().rev() {
        strides[dim] = product;
        product *= layout.sizes()[dim];
    }
    Layout::new(layout.sizes().into(), strides, 0).expect("it spans no more than its elements")
}

/// Has `fill` write the elements of `target` as one run of bytes.
fn fill_in_memory_order(target: &mut ViewMut, fill: impl FnOnce(&mut [u8])) -> Result<()> {
    if target.is_dense() {
        fill(target.data());
    } else {
        let mut run = Block::new(target.numel().saturating_mul(target.dtype().size()))?;
        fill(&mut run);
        copy(target, View::new(&run, &without_gaps(target), target.dtype()));
    }
    Ok(())
}

fn bernoulli_each(engine: &mut Engine, target: &mut ViewMut, p: View) -> Result<()> {
    let (dtype, lane) = (target.dtype(), p.dtype().lane());
    let mut ordered = Block::new(target.numel().saturating_mul(lane.size()))?;
    copy(&mut ViewMut::new(&mut ordered, &without_gaps(target), lane), p);
    with_real!(lane, T => cast_slice::<_, T>(&ordered).iter().try_for_each(|p| check_probability(p.cast())))?;
    fill_in_memory_order(target, |run| random::bernoulli_each(engine, &ordered, lane, run, dtype))
}

fn categorical(engine: &mut Engine, target: &mut ViewMut, weights: View) -> Result<()> {
    let last = weights.sizes().len() - 1;
    let (categories, samples) = (weights.sizes()[last], target.sizes()[last]);
    with_real!(weights.dtype().lane(), T => {
        let mut totals = Scratch::<T>::new(categories)?;
        for (row, output) in weights.dense::<T>()?.chunks(categories).zip(target.data().chunks_mut(samples)) {
            random::categorical(engine, row, &mut totals, output);
        }
    });
    Ok(())
}

impl Draw {
    fn suits(&self, inputs: &[&Tensor]) -> bool {
        let are_weights = |weights: &Tensor| {
            weights.dtype().is_float() && weights.shape().last().is_some_and(|count| *count != 0)
        };
        let fits = match (self.distribution, inputs) {
            (Distribution::Integers(Span { count, wide, .. }), [_]) => {
                wide || (1..=u32::MAX.into()).contains(&count)
            }
            (Distribution::Categorical, [target, weights]) => {
                let rows = [target, weights].map(|each| &each.shape()[..each.dim().saturating_sub(1)]);
                are_weights(weights)
                    && target.dim() > 0
                    && may_match(rows[0], rows[1])
                    && target.dtype() == DType::Int64
                    && target.is_contiguous()
            }
            (Distribution::Exponential { .. }, [_, weights]) => are_weights(weights),
            (Distribution::Normal { .. } | Distribution::BernoulliEach, [_, _]) => true,
            (Distribution::Categorical | Distribution::BernoulliEach, _) => false,
            _ => inputs.len() == 1,
        };
        fits && self.checks == (inputs.len() == 2)
    }
}

#[typetag::serde(name = "draw")]
impl Primitive for Draw {
    fn name(&self) -> &'static str {
        match self.distribution {
            Distribution::Uniform { .. } => "uniform",
            Distribution::Normal { .. } => "normal",
            Distribution::Exponential { .. } => "exponential",
            Distribution::Bernoulli { .. } | Distribution::BernoulliEach => "bernoulli",
            Distribution::Cauchy { .. } => "cauchy",
            Distribution::LogNormal { .. } => "log_normal",
            Distribution::Geometric { .. } => "geometric",
            Distribution::Integers(_) => "random",
            Distribution::Permutation => "randperm",
            Distribution::Categorical => "multinomial",
        }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        ensure_suited(inputs, self.suits(inputs))?;
        let (target, dtype) = (inputs[0], inputs[0].dtype());
        let suits = |suits: bool| {
            ensure!(suits, NotImplemented, "numbers of the {} kind cannot be drawn as {dtype}", self.name());
            Ok(())
        };
        match self.distribution {
            Distribution::Uniform { from, to } => {
                suits(dtype.is_float_or_complex())?;
                let fits = [from, to, to - from].iter().all(|value| value.abs() <= limits::greatest(dtype));
                ensure!(
                    fits,
                    Runtime,
                    "the bounds {from:e} and {to:e}, and their distance, must be finite in {dtype}"
                );
                ensure!(from <= to, Runtime, "the lower bound {from} is above the upper bound {to}");
            }
            Distribution::Normal { std, .. } => {
                check_std(std)?;
                suits(dtype.is_float_or_complex())?;
            }
            Distribution::Exponential { rate } => {
                ensure!(rate > 0.0, Runtime, "lambd must be positive, not {rate}");
                suits(dtype.is_float()).map_err(|error: Error| error.with_kind(ErrorKind::Runtime))?;
            }
            Distribution::Bernoulli { p, .. } => {
                check_probability(p)?;
                suits(!dtype.is_complex())?;
            }
            Distribution::BernoulliEach => {
                let p = inputs[1];
                ensure!(
                    p.dtype().is_float(),
                    NotImplemented,
                    "probabilities must be floats, not {}",
                    p.dtype()
                );
                suits(!dtype.is_complex())?;
                return Spec::new(dtype, broadcast_shapes(target.shape(), p.shape())?).only();
            }
            Distribution::Cauchy { sigma, .. } => {
                ensure!(sigma > 0.0, Runtime, "sigma must be positive, not {sigma}");
                suits(dtype.is_float()).map_err(|error: Error| error.with_kind(ErrorKind::Runtime))?;
            }
            Distribution::LogNormal { std, .. } => {
                ensure!(std > 0.0, Runtime, "std must be positive, not {std}");
                suits(dtype.is_float())?;
            }
            Distribution::Geometric { p } => {
                ensure!(p > 0.0 && p < 1.0, Runtime, "p must lie between 0 and 1, not {p}");
                suits(dtype != DType::Bool && !dtype.is_complex())?;
            }
            Distribution::Permutation => {
                suits(dtype != DType::Bool && !dtype.is_complex())?;
                let (last, limit) = (target.numel() - 1, last_exact(dtype));
                ensure!(
                    limit == i64::MAX || last.require_le(limit),
                    Runtime,
                    "{dtype} holds the integers only up to {limit}, not {last}"
                );
            }
            Distribution::Integers(_) | Distribution::Categorical => {}
        }
        Spec::like(target).only()
    }

    fn is_fallible(&self) -> bool {
        self.checks
    }

    fn is_random(&self) -> bool {
        true
    }

    fn generator(&self) -> Option<&Generator> {
        Some(&self.generator)
    }

    fn cpu_in_place(&self, targets: &mut [ViewMut], rest: &[View]) -> Result<()> {
        let target = &mut targets[0];
        if target.numel() == 0 {
            return Ok(());
        }
        match (self.distribution, rest) {
            (Distribution::Normal { .. }, [std]) => std.dense()?.iter().copied().try_for_each(check_std)?,
            (Distribution::Exponential { .. } | Distribution::Categorical, &[weights]) => {
                check_weights(weights)?
            }
            _ => {}
        }
        // The parts of a complex number are drawn as two real ones.
        let dtype = target.dtype().real();
        self.generator.draw(|engine| match self.distribution {
            Distribution::Uniform { from, to } => {
                fill_in_memory_order(target, |run| random::uniform(engine, from, to, run, dtype))
            }
            Distribution::Normal { mean, std } => {
                let std = if target.dtype().is_complex() { std / SQRT_2 } else { std };
                let normal =
                    if target.is_contiguous() { random::normal_in_blocks } else { random::normal_in_turn };
                fill_in_memory_order(target, |run| normal(engine, mean, std, run, dtype))
            }
            Distribution::Exponential { rate } => {
                fill_in_memory_order(target, |run| random::exponential(engine, rate, run, dtype))
            }
            Distribution::Bernoulli { p, hit } => {
                fill_in_memory_order(target, |run| random::bernoulli(engine, p, hit, run, dtype))
            }
            Distribution::Cauchy { median, sigma } => {
                fill_in_memory_order(target, |run| random::cauchy(engine, median, sigma, run, dtype))
            }
            Distribution::LogNormal { mean, std } => {
                fill_in_memory_order(target, |run| random::log_normal(engine, mean, std, run, dtype))
            }
            Distribution::Geometric { p } => {
                fill_in_memory_order(target, |run| random::geometric(engine, p, run, dtype))
            }
            Distribution::Integers(span) => {
                fill_in_memory_order(target, |run| random::integers(engine, span, run, dtype))
            }
            Distribution::BernoulliEach => bernoulli_each(engine, target, rest[0]),
            Distribution::Categorical => categorical(engine, target, rest[0]),
            Distribution::Permutation => {
                random::permutation(engine, &mut target.overwrite()?);
                Ok(())
            }
        })
    }

    fn without_numbers(&self, numbers: &mut Vec<Scalar>) -> Option<Box<dyn Primitive>> {
        let distribution = stablehlo::without_numbers(self.distribution, numbers);
        Some(Box::new(Draw { distribution, generator: self.generator.clone(), ..*self }))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        stablehlo::draw(self.distribution, call).only()
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        call.each(|input| call.zeros(input))
    }
}

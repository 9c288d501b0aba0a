//! Optimiser steps, each one pass over a parameter, its gradient and its state.
//!
//! The order of the arithmetic is PyTorch's, so that long runs stay close to its numbers.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::math::Real;
use crate::pool::{self, SharedSlice};
use crate::simd::Level;
use crate::{dispatch, rows};

/// What all optimisers do to a gradient first.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Objective {
    #[serde(with = "crate::floats")]
    pub weight_decay: f64,
    pub maximize: bool,
}

impl Objective {
    /// The function from a parameter and its gradient to the gradient that is descended.
    #[inline(always)]
    fn gradient<T: Real>(self) -> impl Fn(T, T) -> T + Copy {
        let (sign, decay) = (if self.maximize { -T::ONE } else { T::ONE }, T::from_f64(self.weight_decay));
        #[inline(always)]
        move |param, grad| if decay == T::ZERO { sign * grad } else { param.mul_add(decay, sign * grad) }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sgd {
    pub objective: Objective,
    #[serde(with = "crate::floats")]
    pub lr: f64,
    #[serde(with = "crate::floats")]
    pub momentum: f64,
    #[serde(with = "crate::floats")]
    pub dampening: f64,
    pub nesterov: bool,
    /// The momentum buffer is not read, and starts as the gradient.
    pub first_step: bool,
}

impl Sgd {
    pub fn step<T: Real>(self, level: Level, param: &mut [T], grad: &[T], buffer: Option<&mut [T]>) {
        let [rate, momentum, intake] = [-self.lr, self.momentum, 1.0 - self.dampening].map(T::from_f64);
        let gradient = self.objective.gradient();
        let Some(buffer) = buffer else {
            return for_each_part(
                grad,
                [param],
                |grad, [param]| dispatch!(level, _ => rows::update([grad], param, |p, [g]| gradient(p, g).mul_add(rate, p))),
            );
        };
        for_each_part(grad, [param, buffer], |grad, state| {
            dispatch!(level, _ => update(grad, state, #[inline(always)] move |g, [p, velocity]| {
                let g = gradient(p, g);
                let velocity = if self.first_step { g } else { g.mul_add(intake, velocity * momentum) };
                let direction = if self.nesterov { velocity.mul_add(momentum, g) } else { velocity };
                [direction.mul_add(rate, p), velocity]
            }))
        });
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Adam {
    pub objective: Objective,
    #[serde(with = "crate::floats")]
    pub lr: f64,
    #[serde(with = "crate::floats")]
    pub betas: [f64; 2],
    #[serde(with = "crate::floats")]
    pub eps: f64,
    /// The decay shrinks the parameter, as in AdamW, and stays out of the gradient.
    pub decoupled: bool,
}

impl Adam {
    /// `step` counts from 1. `peak` is the largest `mean_square` so far, which AMSGrad keeps.
    pub fn step<T: Real>(
        self,
        level: Level,
        step: f64,
        param: &mut [T],
        grad: &[T],
        mean: &mut [T],
        mean_square: &mut [T],
        peak: Option<&mut [T]>,
    ) {
        let Adam { mut objective, lr, betas: [beta1, beta2], .. } = self;
        let decay = if self.decoupled { std::mem::take(&mut objective.weight_decay) } else { 0.0 };
        let [shrink, eps, keep, intake] = [1.0 - lr * decay, self.eps, beta2, 1.0 - beta2].map(T::from_f64);
        let rate = T::from_f64(-lr / (1.0 - beta1.powf(step)));
        let correction = T::from_f64((1.0 - beta2.powf(step)).sqrt());
        let (gradient, blend) = (objective.gradient(), T::from_f64(1.0 - beta1));
        // Interpolating from the nearer end is exact at both.
        let from_mean = blend < T::HALF;
        let blend = if from_mean { blend } else { blend - T::ONE };
        let average = move |g: T, m: T, v: T| {
            [blend.mul_add(g - m, if from_mean { m } else { g }), (intake * g).mul_add(g, v * keep)]
        };
        let descend = move |p: T, m: T, v: T| p * shrink + rate * m / (v.sqrt() / correction + eps);
        let Some(peak) = peak else {
            return for_each_part(grad, [param, mean, mean_square], |grad, state| {
                dispatch!(level, _ => update(grad, state, #[inline(always)] move |g, [p, m, v]| {
                    let [m, v] = average(gradient(p, g), m, v);
                    [descend(p, m, v), m, v]
                }))
            });
        };
        for_each_part(grad, [param, mean, mean_square, peak], |grad, state| {
            dispatch!(level, _ => update(grad, state, #[inline(always)] move |g, [p, m, v, peak]| {
                let [m, v] = average(gradient(p, g), m, v);
                let peak = if v.is_nan() { v } else { peak.at_least(v) };
                [descend(p, m, peak), m, v, peak]
            }))
        });
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Adagrad {
    pub objective: Objective,
    #[serde(with = "crate::floats")]
    pub lr: f64,
    #[serde(with = "crate::floats")]
    pub lr_decay: f64,
    #[serde(with = "crate::floats")]
    pub eps: f64,
}

impl Adagrad {
    /// `step` counts from 1.
    pub fn step<T: Real>(self, level: Level, step: f64, param: &mut [T], grad: &[T], squares: &mut [T]) {
        const RUN: usize = 64;
        let rate = T::from_f64(-self.lr / (1.0 + (step - 1.0) * self.lr_decay));
        let (gradient, eps) = (self.objective.gradient(), T::from_f64(self.eps));
        // Most rows of an embedding have no gradient, and their state need not even be fetched.
        let zeros_do_nothing = self.objective.weight_decay == 0.0 && eps > T::ZERO && rate.is_finite();
        for_each_part(grad, [param, squares], |grad, [param, squares]| {
            let runs = grad.chunks(RUN).zip(param.chunks_mut(RUN)).zip(squares.chunks_mut(RUN));
            dispatch!(level, _ => for ((grad, param), squares) in runs {
                if zeros_do_nothing && grad.iter().fold(true, |all, &g| all & (g == T::ZERO)) {
                    continue;
                }
                update(grad, [param, squares], #[inline(always)] move |g, [p, sum]| {
                    let g = gradient(p, g);
                    let sum = g.mul_add(g, sum);
                    [p + rate * g / (sum.sqrt() + eps), sum]
                });
            })
        });
    }
}

/// Shares matching parts of `grad` and of each of `state` among the threads.
fn for_each_part<T: Real, const K: usize>(
    grad: &[T],
    state: [&mut [T]; K],
    task: impl Fn(&[T], [&mut [T]; K]) + Sync,
) {
    assert!(state.iter().all(|state| state.len() == grad.len()));
    let state = state.map(SharedSlice::new);
    pool::for_each_range(grad.len(), rows::per_task(grad.len(), 1), |range| {
        // SAFETY: the ranges are disjoint.
        task(&grad[range.clone()], state.each_ref().map(|state| unsafe { state.slice(range.clone()) }));
    });
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "it indexes several slices")]
fn update<T: Real, const K: usize>(grad: &[T], state: [&mut [T]; K], rule: impl Fn(T, [T; K]) -> [T; K]) {
    for k in 0..K {
        assert!(state[k].len() == grad.len());
    }
    for index in 0..grad.len() {
        let mut values = [T::ZERO; K];
        for k in 0..K {
            values[k] = state[k][index];
        }
        values = rule(grad[index], values);
        for k in 0..K {
            state[k][index] = values[k];
        }
    }
}

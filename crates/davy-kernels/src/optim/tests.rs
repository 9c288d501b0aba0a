use super::*;
use crate::testing::{assert_close, noise, widen};

const LEN: usize = 33_001;

/// Compares a step on a parameter and `K - 1` buffers with `rule`, which gets the objective's gradient.
fn check<const K: usize>(
    objective: Objective,
    step: impl Fn(Level, &[f32], [&mut [f32]; K]),
    rule: impl Fn(f64, [f64; K]) -> [f64; K],
) {
    let mut grad = noise::<f32>(LEN, 9);
    grad[100..1000].fill(0.0);
    let start: [Vec<f32>; K] =
        std::array::from_fn(|k| noise::<f32>(LEN, k as u64).iter().map(|x| x + 2.5).collect());
    let (wide, sign) =
        (start.each_ref().map(|values| widen(values)), if objective.maximize { -1.0 } else { 1.0 });
    let gradient = |i: usize| sign * f64::from(grad[i]) + objective.weight_decay * wide[0][i];
    let expected: Vec<_> =
        (0..LEN).map(|i| rule(gradient(i), wide.each_ref().map(|values| values[i]))).collect();
    for level in Level::available() {
        let mut state = start.clone();
        step(level, &grad, state.each_mut().map(Vec::as_mut_slice));
        for (k, got) in state.iter().enumerate() {
            assert_close(got, &expected.iter().map(|values| values[k]).collect::<Vec<_>>(), 2.0);
        }
    }
}

const OBJECTIVES: [Objective; 2] =
    [Objective { weight_decay: 0.0, maximize: false }, Objective { weight_decay: 0.3, maximize: true }];

#[test]
fn sgd_follows_its_rule() {
    for (objective, nesterov, first_step) in
        [(OBJECTIVES[0], false, true), (OBJECTIVES[0], true, false), (OBJECTIVES[1], false, false)]
    {
        let sgd = Sgd { objective, lr: 0.1, momentum: 0.9, dampening: 0.2, nesterov, first_step };
        check(objective, |level, grad, [p]| sgd.step(level, p, grad, None), |g, [p]| [p - 0.1 * g]);
        check(
            objective,
            |level, grad, [p, v]| sgd.step(level, p, grad, Some(v)),
            |g, [p, v]| {
                let v = if first_step { g } else { 0.9 * v + 0.8 * g };
                [p - 0.1 * if nesterov { g + 0.9 * v } else { v }, v]
            },
        );
    }
}

#[test]
fn adam_follows_its_rule() {
    for (objective, decoupled, beta1) in
        [(OBJECTIVES[0], false, 0.9), (OBJECTIVES[1], false, 0.2), (OBJECTIVES[1], true, 0.9)]
    {
        let adam = Adam { objective, lr: 0.1, betas: [beta1, 0.8], eps: 0.01, decoupled };
        let decay = if decoupled { objective.weight_decay } else { 0.0 };
        let coupled = Objective { weight_decay: objective.weight_decay - decay, ..objective };
        let rule = |g: f64, [p, m, v, peak]: [f64; 4]| {
            let (m, v) = (beta1 * m + (1.0 - beta1) * g, 0.8 * v + 0.2 * g * g);
            let direction = m / (1.0 - beta1 * beta1) / ((v.max(peak) / 0.36).sqrt() + 0.01);
            [p - 0.1 * (decay * p + direction), m, v, v.max(peak)]
        };
        check(coupled, |level, grad, [p, m, v, peak]| adam.step(level, 2.0, p, grad, m, v, Some(peak)), rule);
        check(
            coupled,
            |level, grad, [p, m, v]| adam.step(level, 2.0, p, grad, m, v, None),
            |g, [p, m, v]| *rule(g, [p, m, v, 0.0]).first_chunk().unwrap(),
        );
    }
}

#[test]
fn adagrad_follows_its_rule() {
    for objective in OBJECTIVES {
        let adagrad = Adagrad { objective, lr: 0.1, lr_decay: 0.5, eps: 0.01 };
        check(
            objective,
            |level, grad, [p, sum]| adagrad.step(level, 3.0, p, grad, sum),
            |g, [p, sum]| [p - 0.05 * g / ((sum + g * g).sqrt() + 0.01), sum + g * g],
        );
    }
}

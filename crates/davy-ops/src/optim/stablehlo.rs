//! The optimisers' steps in StableHLO. A schedule may change any of their numbers, so all are arguments.

use davy_core::prelude::*;

use super::Step;

/// The numbers start with the weight decay and the learning rate. A decay of zero stays zero.
pub(super) fn without_numbers(mut step: Step, numbers: &mut Vec<Scalar>) -> Step {
    let (objective, rest) = match &mut step {
        Step::Sgd(own) => (&mut own.objective, vec![&mut own.lr, &mut own.momentum, &mut own.dampening]),
        Step::Adagrad(own) => (&mut own.objective, vec![&mut own.lr, &mut own.lr_decay, &mut own.eps]),
        Step::Adam(own) => {
            let [first, second] = &mut own.betas;
            (&mut own.objective, vec![&mut own.lr, first, second, &mut own.eps])
        }
    };
    numbers.push(objective.weight_decay.into());
    objective.weight_decay = f64::from(objective.weight_decay != 0.0);
    numbers.extend(rest.into_iter().map(|number| Scalar::from(std::mem::take(number))));
    step
}

/// The new `state`, which starts with the parameter. `count` includes this step.
pub(super) fn step<'a>(
    step: Step,
    numbers: &[Array<'a>],
    count: Option<Array<'a>>,
    state: &[Array<'a>],
    grad: Array<'a>,
) -> Arrays<'a> {
    let (objective, decoupled) = match step {
        Step::Sgd(own) => (own.objective, false),
        Step::Adagrad(own) => (own.objective, false),
        Step::Adam(own) => (own.objective, own.decoupled),
    };
    let (mut param, decay, lr) = (state[0], numbers[0], numbers[1]);
    let mut grad = if objective.maximize { -grad } else { grad };
    if objective.weight_decay != 0.0 && decoupled {
        param = param * (1.0 - lr * decay);
    } else if objective.weight_decay != 0.0 {
        grad = grad + param * decay;
    }
    match (step, &numbers[2..], count, &state[1..]) {
        (Step::Sgd(_), _, _, []) => vec![param - grad * lr],
        (Step::Sgd(sgd), &[momentum, dampening], _, &[velocity]) => {
            let velocity = if sgd.first_step { grad } else { velocity * momentum + grad * (1.0 - dampening) };
            let direction = if sgd.nesterov { grad + velocity * momentum } else { velocity };
            vec![param - direction * lr, velocity]
        }
        (Step::Adagrad(_), &[lr_decay, eps], Some(count), &[squares]) => {
            let squares = squares + grad * grad;
            vec![param - grad * (lr / ((count - 1) * lr_decay + 1)) / (squares.sqrt() + eps), squares]
        }
        (Step::Adam(_), &[beta1, beta2, eps], Some(count), &[mean, square, ref peak @ ..]) => {
            let mean = mean * beta1 + grad * (1.0 - beta1);
            let square = square * beta2 + grad * (1.0 - beta2) * grad;
            let peak = peak.first().map(|peak| peak.max(square));
            let scale = peak.unwrap_or(square).sqrt() / (1.0 - beta2.pow(count)).sqrt() + eps;
            let param = param - mean * (lr / (1.0 - beta1.pow(count))) / scale;
            [param, mean, square].into_iter().chain(peak).collect()
        }
        _ => unreachable!("each op passes its optimiser's buffers"),
    }
}

//! Optimisers. Each step is one fused pass over a parameter.

use crate::ops::OptimiserSteps;
use crate::{DType, Result, Tensor, no_grad};

/// Updates parameters from their gradients.
pub trait Optimizer {
    fn parameters(&self) -> &[Tensor];

    /// Moves each parameter that has a gradient.
    fn step(&mut self) -> Result<()>;

    /// Drops the gradients, which `backward` would otherwise add to.
    fn zero_grad(&self) -> Result<()> {
        self.parameters().iter().try_for_each(|parameter| parameter.set_grad(None))
    }
}

/// Calls `update(parameter, gradient, state)` for each parameter that has a gradient.
fn update_each<S>(
    parameters: &[Tensor],
    states: &mut [S],
    mut update: impl FnMut(&Tensor, &Tensor, &mut S) -> Result<()>,
) -> Result<()> {
    let mut pairs = parameters.iter().zip(states);
    no_grad(|| {
        pairs.try_for_each(|(parameter, state)| {
            parameter.grad().map_or(Ok(()), |grad| update(parameter, &grad, state))
        })
    })
}

/// Stochastic gradient descent.
pub struct Sgd {
    pub lr: f64,
    /// 0 at first.
    pub momentum: f64,
    /// 0 at first.
    pub weight_decay: f64,
    parameters: Vec<Tensor>,
    velocities: Vec<Option<Tensor>>,
}

impl Sgd {
    pub fn new(parameters: Vec<Tensor>, lr: f64) -> Sgd {
        Sgd { lr, momentum: 0.0, weight_decay: 0.0, velocities: vec![None; parameters.len()], parameters }
    }
}

impl Optimizer for Sgd {
    fn parameters(&self) -> &[Tensor] {
        &self.parameters
    }

    fn step(&mut self) -> Result<()> {
        update_each(&self.parameters, &mut self.velocities, |parameter, grad, velocity| {
            let first = velocity.is_none();
            if first && self.momentum != 0.0 {
                *velocity = Some(parameter.zeros_like()?);
            }
            let velocity = velocity.as_ref().filter(|_| self.momentum != 0.0);
            Tensor::sgd_step(
                parameter,
                grad,
                velocity,
                self.lr,
                self.momentum,
                0.0,
                self.weight_decay,
                false,
                false,
                first,
            )
        })
    }
}

/// Adam with decoupled weight decay.
pub struct AdamW {
    pub lr: f64,
    /// 0.9 and 0.999 at first.
    pub betas: (f64, f64),
    /// 1e-8 at first.
    pub eps: f64,
    /// 0 at first, which gives plain Adam.
    pub weight_decay: f64,
    parameters: Vec<Tensor>,
    /// The two running averages, and the count of steps.
    states: Vec<Option<[Tensor; 3]>>,
}

impl AdamW {
    pub fn new(parameters: Vec<Tensor>, lr: f64) -> AdamW {
        AdamW {
            lr,
            betas: (0.9, 0.999),
            eps: 1e-8,
            weight_decay: 0.0,
            states: vec![None; parameters.len()],
            parameters,
        }
    }
}

impl Optimizer for AdamW {
    fn parameters(&self) -> &[Tensor] {
        &self.parameters
    }

    fn step(&mut self) -> Result<()> {
        let AdamW { lr, betas: (beta1, beta2), eps, weight_decay, .. } = *self;
        update_each(&self.parameters, &mut self.states, |parameter, grad, state| {
            let [mean, square, step] = match state {
                Some(state) => state,
                None => {
                    let step = parameter.new_zeros_with(&[], DType::Float32.into())?;
                    state.insert([parameter.zeros_like()?, parameter.zeros_like()?, step])
                }
            };
            Tensor::adam_step(
                parameter,
                grad,
                mean,
                square,
                None,
                step,
                lr,
                beta1,
                beta2,
                eps,
                weight_decay,
                true,
                false,
            )
        })
    }
}

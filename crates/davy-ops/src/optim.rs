//! The steps of the optimisers, each one op that updates a parameter and its state.

mod stablehlo;

use davy_core::prelude::*;
use davy_kernels::layout::Layout;
use davy_kernels::math::Real;
use davy_kernels::optim::{Adagrad, Adam, Objective, Sgd};
use davy_kernels::simd::Level;
use smallvec::SmallVec;

/// Takes the parameter, its buffers, the count of steps if it keeps one, and the gradient. All but the
/// last are written.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    Sgd(Sgd),
    Adam(Adam),
    Adagrad(Adagrad),
}

impl Step {
    fn counts(self) -> bool {
        !matches!(self, Step::Sgd(_))
    }

    fn take(
        self,
        param: &Tensor,
        grad: &Tensor,
        buffers: &[Option<&Tensor>],
        count: Option<&Tensor>,
    ) -> Result<()> {
        let mut inputs: SmallVec<[&Tensor; 6]> = smallvec![param];
        inputs.extend(buffers.iter().copied().flatten().chain(count).chain([grad]));
        modes::no_grad(|| {
            if !param.dtype().is_complex() {
                return apply_in_place(self, &inputs);
            }
            // The parts of a complex number are optimised as two real ones.
            let split = |input: &&Tensor| {
                if input.dtype().is_complex() { input.view_as_real() } else { Ok((*input).clone()) }
            };
            let parts = inputs.iter().map(split).collect::<Result<Vec<_>>>()?;
            apply_in_place(self, &parts.iter().collect::<Vec<_>>())
        })
    }

    fn run<T: Real>(self, step: f64, state: &mut [ViewMut], grad: View) -> Result<()> {
        let alike = |layout: &Layout| layout.strides() == grad.strides();
        if grad.dtype() == T::DTYPE && grad.is_dense() && state.iter().all(|view| alike(view)) {
            // Elements that lie in one order, such as channels last, can be taken as they come.
            self.kernel::<T>(step, state.iter_mut().map(ViewMut::data).collect(), grad.data());
        } else {
            let mut copies = state.iter_mut().map(ViewMut::update).collect::<Result<Vec<_>, _>>()?;
            self.kernel::<T>(step, copies.iter_mut().map(|copy| &mut **copy).collect(), &grad.dense()?);
        }
        Ok(())
    }

    fn kernel<T: Real>(self, step: f64, mut state: SmallVec<[&mut [T]; 4]>, grad: &[T]) {
        let level = Level::current();
        match (self, &mut state[..]) {
            (Step::Sgd(sgd), [param, velocity @ ..]) => {
                sgd.step(level, param, grad, velocity.first_mut().map(|x| &mut **x))
            }
            (Step::Adam(adam), [param, mean, square, peak @ ..]) => {
                adam.step(level, step, param, grad, mean, square, peak.first_mut().map(|x| &mut **x))
            }
            (Step::Adagrad(adagrad), [param, squares]) => adagrad.step(level, step, param, grad, squares),
            _ => unreachable!("each op passes its optimiser's buffers"),
        }
    }
}

#[typetag::serde(name = "optimizer_step")]
impl Primitive for Step {
    fn name(&self) -> &'static str {
        match self {
            Step::Sgd(_) => "sgd_step",
            Step::Adam(_) => "adam_step",
            Step::Adagrad(_) => "adagrad_step",
        }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let count = match self {
            Step::Sgd(_) => 2..=3,
            Step::Adam(_) => 5..=6,
            Step::Adagrad(_) => 4..=4,
        };
        ensure_suited(inputs, count.contains(&inputs.len()))?;
        let (grad, written) = inputs.split_last().expect("there is a gradient");
        let (state, count) = written.split_at(written.len() - usize::from(self.counts()));
        let (shape, dtype) = (state[0].shape(), state[0].dtype());
        ensure!(dtype.is_float(), Runtime, "a parameter must hold floats or complex numbers, not {dtype}");
        for (name, other) in state[1..].iter().map(|buffer| ("state", buffer)).chain([("gradient", grad)]) {
            ensure!(
                other.dtype() == dtype && Dim::require_all_eq(other.shape(), shape),
                Runtime,
                "the parameter is {dtype} of shape {shape:?}, but its {name} is {} of shape {:?}",
                other.dtype(),
                other.shape()
            );
        }
        for count in count {
            let is_number = count.numel() == 1 && !count.dtype().is_complex();
            ensure!(
                is_number,
                Runtime,
                "step must be one real number, not {} of shape {:?}",
                count.dtype(),
                count.shape()
            );
        }
        Ok(written.iter().map(|tensor| Spec::like(tensor)).collect())
    }

    fn cpu_in_place(&self, targets: &mut [ViewMut], rest: &[View]) -> Result<()> {
        let (state, count) = targets.split_at_mut(targets.len() - usize::from(self.counts()));
        let count = count.first_mut();
        let step = count
            .as_ref()
            .map_or(0.0, |count| with_element!(count.dtype(), T => count.view().data::<T>()[0].cast()))
            + 1.0;
        with_real!(rest[0].dtype().lane(), T => self.run::<T>(step, state, rest[0]))?;
        if let Some(count) = count {
            with_element!(count.dtype(), T => count.data::<T>()[0] = T::from_f64(step));
        }
        Ok(())
    }

    fn without_numbers(&self, numbers: &mut Vec<Scalar>) -> Option<Box<dyn Primitive>> {
        Some(Box::new(stablehlo::without_numbers(*self, numbers)))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (written, grad) = (&call.inputs[..call.outputs.len()], call.wide(call.outputs.len()));
        let (state, count) = written.split_at(written.len() - usize::from(self.counts()));
        let step = count.first().map(|count| count.to(DType::Float64).reshape(&[]) + 1);
        let state = Vec::from_iter(state.iter().map(|array| array.wide()));
        Ok(stablehlo::step(*self, &call.numbers, step, &state, grad).into_iter().chain(step).collect())
    }
}

#[ops]
#[doc(hidden)]
impl OptimiserSteps for Tensor {
    /// One step of stochastic gradient descent. The `first_step` fills the buffer without reading it.
    #[op(private, name = "_sgd_step")]
    fn sgd_step(
        param: &Tensor,
        grad: &Tensor,
        #[required] momentum_buffer: Option<&Tensor>,
        lr: f64,
        momentum: f64,
        dampening: f64,
        weight_decay: f64,
        nesterov: bool,
        maximize: bool,
        first_step: bool,
    ) -> Result<()> {
        ensure!(
            momentum_buffer.is_some() || momentum == 0.0,
            Value,
            "a momentum of {momentum} needs a buffer"
        );
        let sgd = Sgd {
            objective: Objective { weight_decay, maximize },
            lr,
            momentum,
            dampening,
            nesterov,
            first_step,
        };
        Step::Sgd(sgd).take(param, grad, &[momentum_buffer], None)
    }

    /// One step of Adam, or of AdamW if the decay is `decoupled`. It adds 1 to `step` first.
    #[op(private, name = "_adam_step")]
    fn adam_step(
        param: &Tensor,
        grad: &Tensor,
        exp_avg: &Tensor,
        exp_avg_sq: &Tensor,
        #[required] max_exp_avg_sq: Option<&Tensor>,
        step: &Tensor,
        lr: f64,
        beta1: f64,
        beta2: f64,
        eps: f64,
        weight_decay: f64,
        decoupled: bool,
        maximize: bool,
    ) -> Result<()> {
        let adam = Adam {
            objective: Objective { weight_decay, maximize },
            lr,
            betas: [beta1, beta2],
            eps,
            decoupled,
        };
        Step::Adam(adam).take(param, grad, &[Some(exp_avg), Some(exp_avg_sq), max_exp_avg_sq], Some(step))
    }

    /// One step of Adagrad. It adds 1 to `step` first.
    #[op(private, name = "_adagrad_step")]
    fn adagrad_step(
        param: &Tensor,
        grad: &Tensor,
        state_sum: &Tensor,
        step: &Tensor,
        lr: f64,
        lr_decay: f64,
        weight_decay: f64,
        eps: f64,
        maximize: bool,
    ) -> Result<()> {
        let adagrad = Adagrad { objective: Objective { weight_decay, maximize }, lr, lr_decay, eps };
        Step::Adagrad(adagrad).take(param, grad, &[Some(state_sum)], Some(step))
    }
}

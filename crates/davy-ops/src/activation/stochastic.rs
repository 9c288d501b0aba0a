//! Activations that draw random numbers.

use bytemuck::cast_slice_mut;
use davy_core::prelude::*;
use davy_kernels::memory::Scratch;
use davy_kernels::random;

use crate::forms::random::Stream;
use crate::*;

/// 1 for each positive element, and a uniform draw for each other one. Only those draw, as in PyTorch.
#[derive(Serialize, Deserialize)]
struct RandomSlopes {
    #[serde(with = "floats")]
    bounds: [f64; 2],
    /// Once written, it is the global one.
    #[serde(skip, default = "global")]
    generator: Generator,
}

fn global() -> Generator {
    Generator::or_global(None)
}

fn check_slopes(input: &Tensor, [lower, upper]: [f64; 2]) -> Result<()> {
    ensure!(lower <= upper, Runtime, "the lower bound {lower} is above the upper bound {upper}");
    ensure!(input.dtype().is_float(), NotImplemented, "the input must be floats, not {}", input.dtype());
    Ok(())
}

#[typetag::serde(name = "random_slopes")]
impl Primitive for RandomSlopes {
    fn name(&self) -> &'static str {
        "rrelu"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input] = operands(inputs)?;
        check_slopes(input, self.bounds)?;
        Spec::like(input).only()
    }

    fn is_random(&self) -> bool {
        true
    }

    fn generator(&self) -> Option<&Generator> {
        Some(&self.generator)
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (input, [lower, upper]) = (inputs[0].dense::<f64>()?, self.bounds);
        let mut drawn = Scratch::<f64>::new(input.iter().filter(|&&x| x <= 0.0).count())?;
        if !drawn.is_empty() {
            self.generator.draw(|engine| {
                random::uniform(engine, lower, upper, cast_slice_mut(&mut drawn), DType::Float64)
            });
        }
        let mut drawn = drawn.iter().copied();
        for (slope, &x) in outputs[0].overwrite::<f64>()?.iter_mut().zip(input.iter()) {
            *slope = if x <= 0.0 { drawn.next().unwrap_or(lower) } else { 1.0 };
        }
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (input, [lower, upper]) = (call.wide(0), self.bounds);
        (Stream::new(call).uniform(input.dtype()) * (upper - lower) + lower).when(input.le(0), 1).only()
    }
}

/// Activations that draw random numbers.
#[ops]
impl StochasticActivations for Tensor {
    /// A leaky ReLU whose slopes are drawn between `lower` and `upper` in training, and are their mean otherwise.
    #[op(function, inplace_function)]
    fn rrelu(
        &self,
        #[default(0.125)] lower: f64,
        #[default(0.3333333333333333)] upper: f64,
        #[default(false)] training: bool,
        generator: Option<&Generator>,
        dest: Dest,
    ) -> Result<Tensor> {
        check_slopes(self, [lower, upper])?;
        if !training {
            return self.leaky_relu_with((lower + upper) / 2.0, dest == Dest::InPlace);
        }
        let op = RandomSlopes { bounds: [lower, upper], generator: Generator::or_global(generator) };
        let slopes = apply(op, &[&self.detach()])?;
        if dest == Dest::InPlace { self.mul_(&slopes) } else { self.mul(&slopes) }
    }

    /// A leaky ReLU whose slopes are drawn between `lower` and `upper` in training, and are their mean otherwise.
    #[op(functional, hidden, name = "rrelu")]
    fn rrelu_maybe_in_place(
        &self,
        #[default(0.125)] lower: f64,
        #[default(0.3333333333333333)] upper: f64,
        #[default(false)] training: bool,
        #[default(false)] inplace: bool,
    ) -> Result<Tensor> {
        if inplace {
            self.rrelu_with_(lower, upper, training, None)
        } else {
            self.rrelu_with(lower, upper, training, None)
        }
    }

    /// A softmax of the logits plus Gumbel noise, at the temperature `tau`. If `hard`, it is one-hot, with the same gradient.
    #[op(functional)]
    fn gumbel_softmax(
        logits: &Tensor,
        #[default(1.0)] tau: f64,
        #[default(false)] hard: bool,
        #[default(1e-10)] eps: f64,
        #[default(-1)] dim: i64,
    ) -> Result<Tensor> {
        if eps != 1e-10 {
            davy_core::host::warn("gumbel_softmax: eps is outdated, and has no effect")?;
        }
        let noise = logits.new_zeros(logits.shape())?.exponential_()?.log()?;
        let soft = logits.sub(&noise)?.div(tau)?.softmax(dim)?;
        if !hard {
            return Ok(soft);
        }
        let chosen =
            soft.new_zeros(soft.shape())?.scatter_value_(dim, &soft.argmax_with(Some(dim), true)?, 1)?;
        chosen.sub(&soft.detach())?.add(&soft)
    }
}

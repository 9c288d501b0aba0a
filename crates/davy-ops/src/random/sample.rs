//! Random numbers with parameters of their own for each element, drawn in row-major order.

use davy_core::prelude::*;
use davy_kernels::{random, special};

use crate::forms::random::Stream;
use crate::*;

names!(
    enum Law {
        Poisson = "poisson",
        Binomial = "binomial",
        Gamma = "standard_gamma",
    }
);

/// Its inputs are the parameters, of one shape and type.
#[derive(Serialize, Deserialize)]
struct Sample {
    law: Law,
    /// Once written, it is the global one.
    #[serde(skip, default = "super::draw::global")]
    generator: Generator,
}

fn sample(law: Law, parameters: &[&Tensor], generator: Option<&Generator>) -> Result<Tensor> {
    apply(Sample { law, generator: Generator::or_global(generator) }, parameters)
}

#[typetag::serde(name = "sample")]
impl Primitive for Sample {
    fn name(&self) -> &'static str {
        self.law.text()
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let count = if let Law::Binomial = self.law { 2 } else { 1 };
        ensure!(inputs.len() == count, Runtime, "there must be {count} parameters, not {}", inputs.len());
        let (first, last) = (inputs[0], inputs[count - 1]);
        check_floats(first)?;
        let alike = first.dtype() == last.dtype() && Dim::require_all_eq(first.shape(), last.shape());
        ensure!(
            alike,
            Runtime,
            "the parameters must have one type and shape, but are {first:?} and {last:?}"
        );
        Spec::like(first).only()
    }

    fn is_fallible(&self) -> bool {
        matches!(self.law, Law::Poisson)
    }

    fn is_random(&self) -> bool {
        true
    }

    fn generator(&self) -> Option<&Generator> {
        Some(&self.generator)
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (first, second) = (inputs[0].dense::<f64>()?, inputs.get(1).map(View::dense::<f64>).transpose()?);
        if let Law::Poisson = self.law
            && let Some(rate) = first.iter().find(|rate| **rate < 0.0 || rate.is_nan())
        {
            bail!(Runtime, "a rate must be zero or more, not {rate}");
        }
        let least = limits::least_normal(inputs[0].dtype());
        let (second, mut output) = (second.as_deref().unwrap_or(&first), outputs[0].overwrite::<f64>()?);
        self.generator.draw(|engine| {
            for ((slot, &first), &second) in output.iter_mut().zip(first.iter()).zip(second) {
                *slot = match self.law {
                    Law::Poisson => random::poisson(engine, first),
                    Law::Binomial => random::binomial(engine, first, second),
                    Law::Gamma => random::gamma(engine, first).clamp(least, f64::INFINITY),
                };
            }
        });
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (stream, first) = (Stream::new(call), call.inputs[0].to(DType::Float64));
        match self.law {
            Law::Poisson => {
                call.builder.require(first.ge(0), &[first], |found| {
                    error!(Runtime, "a rate must be zero or more, not {}", found[0])
                });
                stream.poisson(first.max(0))
            }
            Law::Binomial => stream.binomial(first, first.alike(call.inputs[1])),
            Law::Gamma => stream.gamma(first).max(limits::least_normal(call.dtype())),
        }
        .only()
    }

    fn saves(&self, _: Needs) -> Saves {
        (Saves::INPUTS | Saves::OUTPUTS).when(matches!(self.law, Law::Gamma))
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        call.each(|input| match self.law {
            Law::Gamma => call.grad().mul(&call.input(0).standard_gamma_grad(call.output(0))?),
            _ => call.zeros(input),
        })
    }
}

/// Random numbers with parameters of their own for each element.
#[ops]
impl SampleOps for Tensor {
    /// Counts of events, at the rates that this tensor holds.
    #[op(function)]
    fn poisson(&self, generator: Option<&Generator>) -> Result<Tensor> {
        sample(Law::Poisson, &[self], generator)
    }

    /// The successes among `count` trials, each with probability `prob`.
    #[op(function)]
    fn binomial(count: &Tensor, prob: &Tensor, generator: Option<&Generator>) -> Result<Tensor> {
        [count, prob]
            .into_iter()
            .try_for_each(check_floats)
            .map_err(|error| error.with_kind(ErrorKind::Value))?;
        let shape = broadcast_shapes(count.shape(), prob.shape())?;
        sample(Law::Binomial, &[&count.expand(&shape)?, &prob.expand(&shape)?], generator)
    }

    /// Gamma numbers of these shapes and scale 1. Gradients flow to the shapes.
    #[op(function, name = "_standard_gamma", hidden)]
    fn standard_gamma(&self, generator: Option<&Generator>) -> Result<Tensor> {
        sample(Law::Gamma, &[self], generator)
    }

    /// The derivative of the gamma numbers `output` by these shapes.
    #[op(function, hidden, name = "_standard_gamma_grad")]
    fn standard_gamma_grad(&self, output: &Tensor) -> Result<Tensor> {
        pointwise!(standard_gamma_grad(a, x) -> Promoted { wide => special::gamma_quantile_slope(a, x) })
            .call([self.into(), output.into()])
    }

    /// Shares that add up to one along the last dimension, with these concentrations.
    #[op(function, name = "_sample_dirichlet", hidden)]
    fn sample_dirichlet(&self, generator: Option<&Generator>) -> Result<Tensor> {
        check_floats(self)?;
        let amounts = self.to_dtype(DType::Float64)?.standard_gamma_with(generator)?;
        let shares = amounts.div(&amounts.sum_with(Some(&[-1]), true, None)?)?;
        let (least, epsilon) = (limits::least_normal(self.dtype()), limits::epsilon(self.dtype()));
        shares.clamp_with(Some(least.into()), Some((1.0 - epsilon / 2.0).into()))?.to_dtype(self.dtype())
    }

    /// The derivative of the shares `x` by their concentrations `alpha`, whose sum is `total`, over `1 - x`.
    #[op(function, hidden, name = "_dirichlet_grad")]
    fn dirichlet_grad(x: &Tensor, alpha: &Tensor, total: &Tensor) -> Result<Tensor> {
        pointwise!(dirichlet_grad(x, a, total) -> Promoted { wide => special::beta_quantile_slope(x, a, total) })
            .call([x.into(), alpha.into(), total.into()])
    }
}

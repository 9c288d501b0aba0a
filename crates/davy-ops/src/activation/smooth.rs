//! Activations made of exponentials.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use davy_core::ops::pointwise::Function;
use davy_core::prelude::*;
use davy_kernels::math::Real;

use super::{activate, activation};
use crate::*;

/// The normal density at zero.
pub const PEAK: f64 = 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
/// The tanh form of GELU is `x * sigmoid(LINEAR * x + CUBIC * x³)`.
pub const LINEAR: f64 = SQRT_2 * FRAC_2_SQRT_PI;
pub const CUBIC: f64 = 0.044715 * LINEAR;
const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

static GELU: &Function = activation!(gelu(x) { real => x * math::normal_cdf(x) }
    backward(grad) => grad * (math::normal_cdf(x) + x * PEAK as T * math::exp_nonpositive(-0.5 * x * x)),
    curvature => x.mul(x)?.mul(-0.5)?.exp()?.mul(PEAK)?.mul(&x.mul(x)?.rsub(2)?),
);

static GELU_TANH: &Function = activation!(#[key = "gelu_tanh"] gelu(x) { real => x * math::sigmoid(x * (LINEAR as T + CUBIC as T * x * x)) }
    backward(grad) => {
        let gate = math::sigmoid(x * (LINEAR as T + CUBIC as T * x * x));
        grad * (gate + x * gate * (1.0 - gate) * (LINEAR as T + 3.0 * CUBIC as T * x * x))
    },
    curvature => {
        let bend = x.mul(x)?.mul(CUBIC)?;
        let (gate, rate) = (bend.add(LINEAR)?.mul(x)?.sigmoid()?, bend.mul(3)?.add(LINEAR)?);
        let skew = gate.mul(2)?.rsub(1)?.mul(x)?.mul(&rate)?;
        skew.add(2)?.mul(&rate)?.add(&bend.mul(6)?)?.mul(&sigmoid_slope(&gate)?)
    },
);

static SILU: &Function = activation!(silu(x) { real => x * math::sigmoid(x) }
    backward(grad) => {
        let gate = math::sigmoid(x);
        grad * gate * (1.0 + x * (1.0 - gate))
    },
    curvature => {
        let gate = x.sigmoid()?;
        gate.mul(2)?.rsub(1)?.mul(x)?.add(2)?.mul(&sigmoid_slope(&gate)?)
    },
);

static MISH: &Function = activation!(mish(x) { real => x * tanh_of_softplus(x) }
    backward(grad) => {
        let gate = tanh_of_softplus(x);
        grad * (gate + x * math::sigmoid(x) * (1.0 - gate * gate))
    },
    curvature => {
        let (rate, gate) = (x.sigmoid()?, x.softplus()?.tanh()?);
        let skew = gate.mul(2)?.add(1)?.mul(&rate)?.rsub(1)?;
        skew.mul(x)?.add(2)?.mul(&rate)?.mul(&gate.mul(&gate)?.rsub(1)?)
    },
);

/// `scale * x` above zero, and `depth * expm1(rate * x)` elsewhere.
static ELU: &Function = activation!(elu(x, scale, depth, rate) {
        real => {
            let curve = depth * math::expm1(rate * x);
            if x > 0.0 { scale * x } else { curve }
        },
    }
    backward(grad) => {
        let slope = depth * rate * math::exp(rate * x);
        grad * if x > 0.0 { scale } else { slope }
    },
    curvature => {
        let above = x.gt(0)?;
        above.choose(0, &above.choose(0, x)?.mul(rate)?.exp()?.mul(depth)?.mul(rate)?.mul(rate)?)
    },
);

static SOFTPLUS: &Function = activation!(softplus(x, beta, threshold) {
        real => {
            let curve = ln_1p_exp(beta * x) / beta;
            if beta * x > threshold { x } else { curve }
        },
    }
    backward(grad) => {
        let slope = math::sigmoid(beta * x);
        if beta * x > threshold { grad } else { grad * slope }
    },
    curvature => {
        let scaled = x.mul(beta)?;
        scaled.gt(threshold)?.choose(0, &sigmoid_slope(&scaled.sigmoid()?)?.mul(beta)?)
    },
);

static LOG_SIGMOID: &Function = activation!(log_sigmoid(x) { real => 0.0 - ln_1p_exp(-x) }
    backward(grad) => grad * math::sigmoid(-x),
    curvature => sigmoid_slope(&x.sigmoid()?)?.neg(),
);

/// The derivative of the sigmoid, from its value.
fn sigmoid_slope(gate: &Tensor) -> Result<Tensor> {
    gate.rsub(1)?.mul(gate)
}

#[inline(always)]
fn ln_1p_exp<T: Real>(x: T) -> T {
    x.at_least(T::ZERO) + math::ln_1p(math::exp_nonpositive(-x.abs()))
}

#[inline(always)]
fn tanh_of_softplus<T: Real>(x: T) -> T {
    // The result has long been 1 at this bound, and the square stays finite.
    let growth = math::exp(x.at_most(T::from_f64(30.0)));
    let excess = growth * (growth + T::TWO);
    excess / (excess + T::TWO)
}

fn exponential_unit(input: &Tensor, alpha: f64, scale: f64, rate: f64, inplace: bool) -> Result<Tensor> {
    activate(ELU, input, &[scale.into(), (alpha * scale).into(), rate.into()], inplace)
}

#[ops]
impl SmoothActivations for Tensor {
    /// Weighs each element by the normal distribution function of it. `approximate` may be "tanh".
    #[op(functional, exact_out)]
    fn gelu(
        &self,
        #[keyword]
        #[default("none")]
        approximate: &str,
    ) -> Result<Tensor> {
        match approximate {
            "none" => GELU.call([self.into()]),
            "tanh" => GELU_TANH.call([self.into()]),
            other => bail!(Runtime, "approximate must be 'none' or 'tanh', not '{other}'"),
        }
    }

    /// `x * sigmoid(x)`.
    #[op(functional)]
    fn silu(&self, #[default(false)] inplace: bool) -> Result<Tensor> {
        match (self.dtype().is_complex(), inplace) {
            (false, _) => activate(SILU, self, &[], inplace),
            (true, false) => self.mul(&self.sigmoid()?),
            (true, true) => self.mul_(&self.sigmoid()?),
        }
    }

    /// `x * tanh(softplus(x))`.
    #[op(functional)]
    fn mish(&self, #[default(false)] inplace: bool) -> Result<Tensor> {
        activate(MISH, self, &[], inplace)
    }

    /// `x` above zero, and `alpha * (exp(x) - 1)` elsewhere.
    #[op(functional)]
    fn elu(&self, #[default(1.0)] alpha: f64, #[default(false)] inplace: bool) -> Result<Tensor> {
        exponential_unit(self, alpha, 1.0, 1.0, inplace)
    }

    /// `elu` in place.
    #[op(functional)]
    fn elu_(&self, #[default(1.0)] alpha: f64) -> Result<Tensor> {
        self.elu_with(alpha, true)
    }

    /// `elu`, with the constants that keep a mean of 0 and a variance of 1 from layer to layer.
    #[op(function, functional)]
    fn selu(&self, #[default(false)] inplace: bool) -> Result<Tensor> {
        exponential_unit(self, SELU_ALPHA, SELU_SCALE, 1.0, inplace)
    }

    /// `selu` in place.
    #[op(function, functional)]
    fn selu_(&self) -> Result<Tensor> {
        self.selu_with(true)
    }

    /// `x` above zero, and `alpha * (exp(x / alpha) - 1)` elsewhere.
    #[op(function, functional)]
    fn celu(&self, #[default(1.0)] alpha: f64, #[default(false)] inplace: bool) -> Result<Tensor> {
        ensure!(alpha != 0.0, Runtime, "alpha is a divisor, and cannot be 0");
        exponential_unit(self, alpha, 1.0, alpha.recip(), inplace)
    }

    /// `celu` in place.
    #[op(function, functional)]
    fn celu_(&self, #[default(1.0)] alpha: f64) -> Result<Tensor> {
        self.celu_with(alpha, true)
    }

    /// `log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x` is above `threshold`.
    #[op(functional, exact_out)]
    fn softplus(&self, #[default(1.0)] beta: f64, #[default(20.0)] threshold: f64) -> Result<Tensor> {
        activate(SOFTPLUS, self, &[beta.into(), threshold.into()], false)
    }

    /// `log(sigmoid(x))`, without underflow.
    #[op(functional, exact_out)]
    fn logsigmoid(&self) -> Result<Tensor> {
        LOG_SIGMOID.call([self.into()])
    }

    /// `x / (1 + |x|)`.
    #[op(functional)]
    fn softsign(&self) -> Result<Tensor> {
        self.div(&self.abs()?.add(1)?)
    }

    /// `x - tanh(x)`.
    #[op(functional)]
    fn tanhshrink(&self) -> Result<Tensor> {
        self.sub(&self.tanh()?)
    }

    /// The first half along `dim`, times the sigmoid of the second.
    #[op(functional)]
    fn glu(&self, #[default(-1)] dim: i64) -> Result<Tensor> {
        ensure!(self.dim() > 0, Runtime, "a tensor without dimensions has no halves");
        ensure!(self.dtype().is_float(), NotImplemented, "this op is not defined for {}", self.dtype());
        let size = self.size(dim)?;
        ensure!(size.modulo(2).require_eq(0), Runtime, "dimension {dim} must have an even size, not {size}");
        let halves = self.split_with_sizes_with(shape![size.floor_div(2), size.floor_div(2)], dim)?;
        halves[0].mul(&halves[1].sigmoid()?)
    }
}

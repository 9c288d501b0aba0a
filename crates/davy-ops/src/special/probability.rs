//! The normal distribution, entropies and odds.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, TAU};

use davy_core::prelude::*;
use davy_kernels::special;

use crate::*;

/// `ln(eˣ + eʸ)`.
#[inline(always)]
fn log_of_sum<T: math::Real>(x: T, y: T) -> T {
    let gap = if x == y { T::ZERO } else { -(x - y).abs() };
    x.at_least(y) + math::ln_1p(math::exp_nonpositive(gap))
}

/// The normal distribution, entropies and odds.
#[ops]
impl ProbabilityOps for Tensor {
    /// The inverse of `erf`.
    #[op(function, method, special, inplace, out)]
    fn erfinv(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(erfinv(x) -> Floating { real => math::erfinv(x) } backward(grad, result) {
            x: [result] => grad.mul(&result.square()?.exp()?.div(FRAC_2_SQRT_PI)?),
        })
        .apply(dest, [self.into()])
    }

    /// `exp(x * x) * erfc(x)`, without overflow on the way.
    #[op(special, out)]
    fn erfcx(&self) -> Result<Tensor> {
        pointwise!(erfcx(x) -> Floating { wide => special::erfcx(x) } backward(grad, result) {
            x: [x, result] => grad.mul(&x.mul(result)?.mul(2)?.sub(FRAC_2_SQRT_PI)?),
        })
        .call([self.into()])
    }

    /// The chance that a standard normal variable is below each element.
    #[op(special, out)]
    fn ndtr(&self) -> Result<Tensor> {
        self.mul(-FRAC_1_SQRT_2)?.erfc()?.mul(0.5)
    }

    /// The inverse of `ndtr`.
    #[op(special, out)]
    fn ndtri(&self) -> Result<Tensor> {
        pointwise!(ndtri(x) -> Floating { wide => special::ndtri(x) } backward(grad, result) {
            x: [result] => grad.mul(&result.square()?.div(2)?.exp()?.mul(TAU.sqrt())?),
        })
        .call([self.into()])
    }

    /// The logarithm of `ndtr`, accurate far into the tails.
    #[op(special, out)]
    fn log_ndtr(&self) -> Result<Tensor> {
        pointwise!(log_ndtr(x) -> Floating { wide => special::log_ndtr(x) } backward(grad, result) {
            x: [x, result] => grad.mul(&x.square()?.mul(-0.5)?.sub(result)?.exp()?.div(TAU.sqrt())?),
        })
        .call([self.into()])
    }

    /// `input * log(other)`, and zero where `input` is.
    #[op(function, method, special, inplace_function, out)]
    fn xlogy(input: Operand, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(xlogy(x, y) -> Floating {
            real => if x == 0.0 && !y.is_nan() { 0.0 } else { x * math::ln(y) },
        } backward(grad, result) {
            x: [x, y] => x.eq(0)?.logical_and(&y.le(0)?)?.choose(0, &grad.xlogy(y)?),
            y: [x, y] => grad.mul(&x.div(y)?),
        })
        .apply_to_pair(dest, input, other)
    }

    /// `input * log1p(other)`, and zero where `input` is.
    #[op(special, out)]
    fn xlog1py(input: Operand, other: Operand) -> Result<Tensor> {
        pointwise!(xlog1py(x, y) -> Floating {
            wide => if x == 0.0 && !y.is_nan() { 0.0 } else { x * y.ln_1p() },
        } backward(grad, result) {
            x: [x, y] => x.eq(0)?.logical_and(&y.le(-1)?)?.choose(0, &grad.xlog1py(y)?),
            y: [x, y] => grad.mul(&x.div(&y.add(1)?)?),
        })
        .apply_to_pair(Dest::New, input, other)
    }

    /// `-x * log(x)`: zero at zero, and minus infinity below.
    #[op(special, out)]
    fn entr(&self) -> Result<Tensor> {
        pointwise!(entr(x) -> Floating {
            wide => if x == 0.0 { 0.0 } else if x < 0.0 { f64::NEG_INFINITY } else { -x * x.ln() },
        } backward(grad, result) {
            x: [x] => grad.mul(&x.log()?.rsub(-1)?),
        })
        .call([self.into()])
    }

    /// The logistic function, `1 / (1 + exp(-x))`.
    #[op(special, out, hidden)]
    fn expit(&self) -> Result<Tensor> {
        self.sigmoid()
    }

    /// `log(x / (1 - x))`, after bringing `x` within `eps` and `1 - eps`.
    #[op(function, method, special, inplace_function, out)]
    fn logit(&self, eps: Option<f64>, dest: Dest) -> Result<Tensor> {
        let Some(eps) = eps.filter(|&eps| eps >= 0.0) else {
            return pointwise!(logit(x) -> Floating { real => math::ln(x / (1.0 - x)) } backward(grad, result) {
                x: [x] => x.lt(0)?.logical_or(&x.gt(1)?)?.choose(f64::NAN, &grad.div(&x.mul(&x.rsub(1)?)?)?),
            })
            .apply(dest, [self.into()]);
        };
        pointwise!(#[key = "bounded_logit"] logit(x, low, high) -> Floating {
            wide => {
                let p = if x < low { low } else if x > high { high } else { x };
                (p / (1.0 - p)).ln()
            },
        } backward(grad, result) {
            x: [x, low, high] => {
                let outside = x.lt(low)?.logical_or(&x.gt(high)?)?;
                outside.choose(0, &grad.div(&outside.choose(1, &x.mul(&x.rsub(1)?)?)?)?)
            },
        })
        .apply_in(self.dtype(), dest, &[self.into(), eps.into(), (1.0 - eps).into()])
    }

    /// `log(exp(input) + exp(other))`, without overflow on the way.
    #[op(function, method, out)]
    fn logaddexp(&self, other: &Tensor) -> Result<Tensor> {
        pointwise!(logaddexp(x, y) -> Promoted {
            real => log_of_sum(x, y),
            complex => davy_kernels::scan::log_add_complex(x, y),
        } backward(grad, result) {
            x: [x, y] => grad.mul(&x.sub(y)?.sigmoid()?.conj()?),
            y: [x, y] => grad.mul(&y.sub(x)?.sigmoid()?.conj()?),
        })
        .call([self.into(), other.into()])
    }

    /// `log2(2 ** input + 2 ** other)`, without overflow on the way.
    #[op(function, method, out)]
    fn logaddexp2(&self, other: &Tensor) -> Result<Tensor> {
        pointwise!(logaddexp2(x, y) -> Promoted {
            wide => if x == y { x + 1.0 } else { x.max(y) + (-(x - y).abs()).exp2().ln_1p() / LN_2 },
        } backward(grad, result) {
            x: [x, y] => grad.mul(&x.sub(y)?.mul(LN_2)?.sigmoid()?),
            y: [x, y] => grad.mul(&y.sub(x)?.mul(LN_2)?.sigmoid()?),
        })
        .call([self.into(), other.into()])
    }
}

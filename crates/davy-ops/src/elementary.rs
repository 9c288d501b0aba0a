//! Powers, exponentials, logarithms and their kin.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use davy_core::ops::arithmetic::complex_quotient;
use davy_core::ops::pointwise::Function;
use davy_core::prelude::*;

static TANH_BACKWARD: &Function = pointwise!(tanh_backward(g, y) -> Floating {
    real => g * (1.0 - y * y),
    complex => g * (1.0 - y * y).conj(),
} backward(grad, result) {
    g: [y] => TANH_BACKWARD.call([grad.into(), (&y.conj()?).into()]),
    y: [g, y] => grad.conj()?.mul(g)?.mul(&y.conj()?)?.mul(-2),
});

static SIGMOID_BACKWARD: &Function = pointwise!(sigmoid_backward(g, y) -> Floating {
    real => g * (1.0 - y) * y,
    complex => g * ((1.0 - y) * y).conj(),
} backward(grad, result) {
    g: [y] => SIGMOID_BACKWARD.call([grad.into(), (&y.conj()?).into()]),
    y: [g, y] => grad.conj()?.mul(g)?.mul(&y.conj()?.mul(2)?.rsub(1)?),
});

static RELU_BACKWARD: &Function = pointwise!(relu_backward(g, y) -> Floating {
    real => if y <= 0.0 { 0.0 } else { g },
} backward(grad, result) {
    g: [y] => RELU_BACKWARD.call([grad.into(), y.into()]),
});

static SQUARE: &Function = pointwise!(#[key = "square"] pow(x) -> Promoted {
    real | complex => x * x,
    int => x.wrapping_mul(x),
} backward(grad, result) {
    x: [x] => grad.mul(&x.conj()?.mul(2)?),
});

static CUBE: &Function = pointwise!(#[key = "cube"] pow(x) -> Floating {
    real | complex => x * x * x,
} backward(grad, result) {
    x: [x] => grad.mul(&x.conj()?.square()?.mul(3)?),
});

static POW: &Function = pointwise!(pow(x, y) -> Promoted {
    real => x.powf(y),
    int => integer_power(x, y),
    complex => if y == T::ZERO { T::ONE } else if x == T::ZERO && y.re > 0.0 { x } else { (y * x.ln()).exp() },
} backward(grad, result) {
    // Where the exponent is 0 the result is constant, also at a base of 0.
    x: [x, y] => grad.mul(&y.mul(&x.pow(&y.eq(0)?.choose(y, &y.sub(1)?)?)?)?.conj()?),
    y: [x, y, result] => {
        let base = x.to_dtype(result.dtype())?;
        let flat = if result.dtype().is_complex() { x.eq(0)? } else { x.eq(0)?.mul(&y.ge(0)?)? };
        grad.mul(&result.mul(&flat.choose(1, &base)?.log()?)?.conj()?)
    },
});

fn integer_power(base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let bits = exponent.unsigned_abs();
    (0..u64::BITS - bits.leading_zeros()).rev().fold(1, |power: i64, bit| {
        power.wrapping_mul(power).wrapping_mul(if bits >> bit & 1 == 1 { base } else { 1 })
    })
}

/// Powers, exponentials, logarithms and their kin.
#[ops]
impl ElementaryOps for Tensor {
    /// e to the power of each element.
    #[op(function, method, inplace_function, out)]
    fn exp(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(exp(x) -> Floating { real => math::exp(x), complex => x.exp() } backward(grad, result) {
            x: [result] => grad.mul(&result.conj()?),
        })
        .apply(dest, [self.into()])
    }

    /// 2 to the power of each element.
    #[op(function, method, special, inplace_function, out)]
    fn exp2(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(exp2(x) -> Floating { real => math::exp2(x), complex => x.exp2() } backward(grad, result) {
            x: [result] => grad.mul(&result.conj()?.mul(LN_2)?),
        })
        .apply(dest, [self.into()])
    }

    /// `exp(x) - 1`, accurate near zero.
    #[op(function, method, special, inplace_function, out)]
    fn expm1(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(expm1(x) -> Floating {
            real => math::expm1(x),
            complex => T::new(x.re.exp_m1() * x.im.cos() - 2.0 * (x.im / 2.0).sin().powi(2), x.re.exp() * x.im.sin()),
        } backward(grad, result) {
            x: [result] => grad.mul(&result.conj()?.add(1)?),
        })
        .apply(dest, [self.into()])
    }

    /// The natural logarithm.
    #[op(function, method, inplace_function, out)]
    fn log(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(log(x) -> Floating { long => math::ln(x), complex => x.ln() } backward(grad, result) {
            x: [x] => grad.div(&x.conj()?),
        })
        .apply(dest, [self.into()])
    }

    /// The logarithm to base 2.
    #[op(function, method, inplace_function, out)]
    fn log2(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(log2(x) -> Floating { real => math::log2(x), complex => x.log2() } backward(grad, result) {
            x: [x] => grad.div(&x.conj()?.mul(LN_2)?),
        })
        .apply(dest, [self.into()])
    }

    /// The logarithm to base 10.
    #[op(function, method, inplace_function, out)]
    fn log10(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(log10(x) -> Floating { real => math::log10(x), complex => x.log10() } backward(grad, result) {
            x: [x] => grad.div(&x.conj()?.mul(LN_10)?),
        })
        .apply(dest, [self.into()])
    }

    /// `log(1 + x)`, accurate near zero.
    #[op(function, method, special, inplace_function, out)]
    fn log1p(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(log1p(x) -> Floating {
            real => math::ln_1p(x),
            complex => {
                let near_zero = T::new((x.re * (2.0 + x.re) + x.im * x.im).ln_1p() / 2.0, x.im.atan2(1.0 + x.re));
                if x.norm() < 0.5 { near_zero } else { (1.0 + x).ln() }
            },
        } backward(grad, result) {
            x: [x] => grad.div(&x.conj()?.add(1)?),
        })
        .apply(dest, [self.into()])
    }

    /// The square root.
    #[op(function, method, inplace_function, out)]
    fn sqrt(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(sqrt(x) -> Floating { real | complex => x.sqrt() } backward(grad, result) {
            x: [result] => grad.div(&result.conj()?.mul(2)?),
        })
        .apply(dest, [self.into()])
    }

    /// One over the square root.
    #[op(function, method, inplace_function, out)]
    fn rsqrt(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(rsqrt(x) -> Floating {
            real => 1.0 / x.sqrt(),
            complex => complex_quotient(T::ONE, x.sqrt()),
        } backward(grad, result) {
            x: [result] => grad.mul(&result.conj()?.pow(3)?.mul(-0.5)?),
        })
        .apply(dest, [self.into()])
    }

    /// One over each element.
    #[op(function, method, inplace_function, out)]
    fn reciprocal(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(reciprocal(x) -> Floating {
            real => 1.0 / x,
            complex => complex_quotient(T::ONE, x),
        } backward(grad, result) {
            x: [result] => grad.neg()?.mul(&result.conj()?.square()?),
        })
        .apply(dest, [self.into()])
    }

    /// Each element times itself.
    #[op(function, method, inplace_function, out)]
    fn square(&self, dest: Dest) -> Result<Tensor> {
        Self::run_pow(self.into(), 2.into(), dest)
    }

    /// Raises to the power `exponent`.
    #[op(function, method, inplace, out)]
    fn pow(input: Operand, exponent: Operand, dest: Dest) -> Result<Tensor> {
        let dtype = promotion::result_type(&[input, exponent]);
        let (Some(base), Some(number)) = (input.tensor(), exponent.scalar()) else {
            return POW.apply_to_pair(dest, input, exponent);
        };
        let negative = matches!(number, Scalar::Int(..0)) && !dtype.is_float_or_complex();
        ensure!(!negative, Runtime, "integers cannot be raised to the negative integer power {number}");
        if dtype.is_integer() {
            number.check_fits(dtype)?;
        }
        let floating = base.dtype() == dtype && dtype.is_float_or_complex();
        match () {
            () if number.is(2.0) => SQUARE.apply_in(dtype, dest, &[input]),
            () if floating && number.is(3.0) => CUBE.apply(dest, [input]),
            () if floating && number.is(0.5) => base.run_sqrt(dest),
            () if floating && number.is(-0.5) => base.run_rsqrt(dest),
            () if floating && number.is(-1.0) => base.run_reciprocal(dest),
            () => POW.apply(dest, [input, exponent]),
        }
    }

    /// The hyperbolic tangent.
    #[op(function, method, functional, inplace_function, out)]
    fn tanh(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(tanh(x) -> Floating {
            real => math::tanh(x),
            complex => if x.re.abs() > 20.0 { x.re.signum().into() } else { x.tanh() },
        } backward(grad, result) {
            x: [result] => TANH_BACKWARD.call([grad.into(), result.into()]),
        })
        .apply(dest, [self.into()])
    }

    /// The logistic function, `1 / (1 + exp(-x))`.
    #[op(function, method, functional, inplace_function, out)]
    fn sigmoid(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(sigmoid(x) -> Floating {
            long => math::sigmoid(x),
            complex => complex_quotient(T::ONE, 1.0 + (-x).exp()),
        } backward(grad, result) {
            x: [result] => SIGMOID_BACKWARD.call([grad.into(), result.into()]),
        })
        .apply(dest, [self.into()])
    }

    /// Replaces negative elements by zero.
    #[op(function, method, inplace_function)]
    fn relu(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(relu(x) -> Numeric {
            common => if x < 0.0 { 0.0 } else { x },
            int => x.max(0),
        } backward(grad, result) {
            x: [result] => RELU_BACKWARD.call([grad.into(), result.into()]),
        })
        .apply(dest, [self.into()])
    }

    /// Replaces negative elements by zero.
    #[op(functional, hidden, name = "relu")]
    fn relu_maybe_in_place(&self, #[default(false)] inplace: bool) -> Result<Tensor> {
        self.run_relu(inplace.into())
    }

    /// The error function.
    #[op(function, method, special, inplace_function, out)]
    fn erf(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(erf(x) -> Floating { real => math::erf(x) } backward(grad, result) {
            x: [x] => grad.mul(&x.square()?.neg()?.exp()?.mul(FRAC_2_SQRT_PI)?),
        })
        .apply(dest, [self.into()])
    }

    /// `1 - erf(x)`, accurate where that is small.
    #[op(function, method, special, inplace_function, out)]
    fn erfc(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(erfc(x) -> Floating { real => math::erfc(x) } backward(grad, result) {
            x: [x] => grad.mul(&x.square()?.neg()?.exp()?.mul(-FRAC_2_SQRT_PI)?),
        })
        .apply(dest, [self.into()])
    }
}

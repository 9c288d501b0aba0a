//! Arithmetic, comparison and selection.

use super::pointwise::Function;
use crate::prelude::*;

/// `x + scale * y`, the general form of `add` and `sub`.
static ADD_SCALED: &Function = pointwise!(#[key = "add_scaled"] add(x, y, scale) -> Promoted {
    common | complex => x + scale * y,
    int => x.wrapping_add(scale.wrapping_mul(y)),
} backward(grad, result) {
    x: [] => Ok(grad.clone()),
    y: [scale] => grad.mul(&scale.conj()?),
});

static DIV: &Function = pointwise!(div(x, y) -> Floating {
    common => x / y,
    complex => complex_quotient(x, y),
} backward(grad, result) {
    x: [y] => grad.div(&y.conj()?),
    y: [x, y] => grad.neg()?.mul(&x.div(y)?.div(y)?.conj()?),
});

static FLOOR_DIV: &Function = pointwise!(#[key = "floor_div"] div(x, y) -> Numeric {
    real => {
        // Through the remainder, since `(x / y).floor()` is wrong when the quotient rounds up to a whole number.
        let rest = x % y;
        let quotient = (x - rest) / y - if rest != 0.0 && (rest < 0.0) != (y < 0.0) { 1.0 } else { 0.0 };
        if y == 0.0 { x / y } else if quotient == 0.0 { T::copysign(0.0, x / y) } else { quotient.round() }
    },
    int => {
        let (quotient, rest) = if y == 0 { (0, 0) } else { (x.wrapping_div(y), x.wrapping_rem(y)) };
        quotient - T::from(rest != 0 && (rest < 0) != (y < 0))
    },
} refuses(y == 0, "ZeroDivisionError: an integer divisor is zero") backward(grad, result) {});

static TRUNC_DIV: &Function = pointwise!(#[key = "trunc_div"] div(x, y) -> Numeric {
    real => (x / y).trunc(),
    int => if y == 0 { 0 } else { x.wrapping_div(y) },
} refuses(y == 0, "ZeroDivisionError: an integer divisor is zero") backward(grad, result) {});

static WHERE: &Function = pointwise!(#[key = "where"] r#where(condition, x, y) -> Promoted {
    real | ints | complex => if condition != T::default() { x } else { y },
} backward(grad, result) {
    x: [condition] => condition.choose(grad, 0),
    y: [condition] => condition.choose(0, grad),
});

/// Scales by the divisor's larger part first, so that no square overflows.
pub fn complex_quotient(x: Complex64, y: Complex64) -> Complex64 {
    let scale = y.re.abs().max(y.im.abs());
    if scale == 0.0 { x / 0.0 } else { (x / scale) / (y / scale) }
}

fn add_scaled(input: Operand, other: Operand, alpha: Scalar, dest: Dest) -> Result<Tensor> {
    let dtype = promotion::result_type(&[input, other]);
    alpha.check_scales(dtype)?;
    ADD_SCALED.apply_in(dtype, dest, &[input, other, alpha.into()])
}

#[ops]
impl Tensor {
    /// Adds `alpha` times `other`.
    #[op(function, method, inplace, out)]
    fn add(
        input: Operand,
        other: Operand,
        #[keyword]
        #[default(1)]
        alpha: Scalar,
        dest: Dest,
    ) -> Result<Tensor> {
        if alpha != Scalar::Int(1) {
            return add_scaled(input, other, alpha, dest);
        }
        pointwise!(add(x, y) -> Promoted {
            common | complex => x + y,
            ints => x.wrapping_add(y),
        } backward(grad, result) {
            x: [] => Ok(grad.clone()),
            y: [] => Ok(grad.clone()),
        })
        .apply(dest, [input, other])
    }

    /// Subtracts `alpha` times `other`.
    #[op(function, method, inplace, out, alias = "subtract")]
    fn sub(
        input: Operand,
        other: Operand,
        #[keyword]
        #[default(1)]
        alpha: Scalar,
        dest: Dest,
    ) -> Result<Tensor> {
        if input.dtype() == DType::Bool || other.dtype() == DType::Bool {
            return Err(error!(NotImplemented, "bools cannot be subtracted")
                .hint("use ^ for a difference, or ~ to invert"));
        }
        if alpha != Scalar::Int(1) {
            let negated = match alpha {
                Scalar::Int(alpha) => Scalar::Int(alpha.wrapping_neg()),
                Scalar::Float(alpha) => Scalar::Float(-alpha),
                Scalar::Bool(_) => alpha,
                other => Scalar::Complex(-other.to::<Complex64>()),
            };
            return add_scaled(input, other, negated, dest);
        }
        pointwise!(sub(x, y) -> Numeric {
            common | complex => x - y,
            ints => x.wrapping_sub(y),
        } backward(grad, result) {
            x: [] => Ok(grad.clone()),
            y: [] => grad.neg(),
        })
        .apply(dest, [input, other])
    }

    /// Subtracts `alpha` times this tensor from `other`.
    #[op(function)]
    fn rsub(
        &self,
        other: Operand,
        #[keyword]
        #[default(1)]
        alpha: Scalar,
    ) -> Result<Tensor> {
        Self::run_sub(other, self.into(), alpha, Dest::New)
    }

    /// Multiplies element by element.
    #[op(function, method, inplace, out, alias = "multiply")]
    fn mul(input: Operand, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(mul(x, y) -> Promoted {
            common | complex => x * y,
            ints => x.wrapping_mul(y),
        } backward(grad, result) {
            x: [y] => grad.mul(&y.conj()?),
            y: [x] => grad.mul(&x.conj()?),
        })
        .apply(dest, [input, other])
    }

    /// Divides element by element. `rounding_mode` may be "floor" or "trunc".
    #[op(function, method, inplace, out, alias = "divide")]
    fn div(
        input: Operand,
        other: Operand,
        #[keyword] rounding_mode: Option<&str>,
        dest: Dest,
    ) -> Result<Tensor> {
        let function = match rounding_mode {
            None => DIV,
            Some("floor") => FLOOR_DIV,
            Some("trunc") => TRUNC_DIV,
            Some(mode) => bail!(Runtime, "rounding_mode must be None, 'floor' or 'trunc', not '{mode}'"),
        };
        function.apply(dest, [input, other])
    }

    /// Divides without rounding, also integers.
    #[op(function, method, inplace, out)]
    fn true_divide(input: Operand, other: Operand, dest: Dest) -> Result<Tensor> {
        DIV.apply(dest, [input, other])
    }

    /// Divides and rounds towards minus infinity.
    #[op(function, method, inplace, out)]
    fn floor_divide(input: Operand, other: Operand, dest: Dest) -> Result<Tensor> {
        FLOOR_DIV.apply(dest, [input, other])
    }

    /// Changes each element's sign.
    #[op(function, method, inplace_function, exact_out, alias = "negative")]
    fn neg(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(neg(x) -> Numeric {
            real | complex => -x,
            int => x.wrapping_neg(),
        } backward(grad, result) {
            x: [] => grad.neg(),
        })
        .apply(dest, [self.into()])
    }

    /// The complex conjugate, computed at once. A real tensor is returned as it is.
    #[op(function, method)]
    fn conj(&self) -> Result<Tensor> {
        if !self.dtype().is_complex() {
            return Ok(self.clone());
        }
        pointwise!(conj(x) -> Promoted { complex => x.conj() } backward(grad, result) { x: [] => grad.conj() })
            .call([self.into()])
    }

    /// Takes `input` where `condition` is true, and `other` elsewhere.
    #[op(function, exact_out)]
    fn r#where(condition: &Tensor, input: Operand, other: Operand) -> Result<Tensor> {
        let promoted = promotion::result_type(&[input, other]);
        // Programs mask narrow floats with numbers such as -1e9, which PyTorch lets become infinite.
        [input, other]
            .into_iter()
            .filter_map(Operand::scalar)
            .try_for_each(|number| number.check_fits_widened(promoted))?;
        condition.choose(input, other)
    }

    /// Takes this tensor's elements where `condition` is true, and `other` elsewhere.
    #[op(method, name = "where")]
    fn keep_where(&self, condition: &Tensor, other: Operand) -> Result<Tensor> {
        Tensor::r#where(condition, self, other)
    }

    /// Takes `if_true` where this tensor is true, and `if_false` elsewhere.
    fn choose(&self, if_true: Operand, if_false: Operand) -> Result<Tensor> {
        let dtype = self.dtype();
        ensure!(
            matches!(dtype, DType::Bool | DType::UInt8),
            Runtime,
            "the condition must be bool, not {dtype}"
        );
        WHERE.apply_in(
            promotion::result_type(&[if_true, if_false]),
            Dest::New,
            &[self.into(), if_true, if_false],
        )
    }

    /// Compares with `==`.
    #[op(function, method, inplace, out)]
    fn eq(&self, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(eq(x, y) -> Predicate { real | ints | bool | complex => x == y })
            .apply(dest, [self.into(), other])
    }

    /// Compares with `!=`.
    #[op(function, method, inplace, out, alias = "not_equal")]
    fn ne(&self, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(ne(x, y) -> Predicate { real | ints | bool | complex => x != y })
            .apply(dest, [self.into(), other])
    }

    /// Compares with `<`.
    #[op(function, method, inplace, out, alias = "less")]
    fn lt(&self, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(lt(x, y) -> Predicate { real | ints => x < y }).apply(dest, [self.into(), other])
    }

    /// Compares with `<=`.
    #[op(function, method, inplace, out, alias = "less_equal")]
    fn le(&self, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(le(x, y) -> Predicate { real | ints => x <= y }).apply(dest, [self.into(), other])
    }

    /// Compares with `>`.
    #[op(function, method, inplace, out, alias = "greater")]
    fn gt(&self, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(gt(x, y) -> Predicate { real | ints => x > y }).apply(dest, [self.into(), other])
    }

    /// Compares with `>=`.
    #[op(function, method, inplace, out, alias = "greater_equal")]
    fn ge(&self, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(ge(x, y) -> Predicate { real | ints => x >= y }).apply(dest, [self.into(), other])
    }

    /// Divides by a size, which may be symbolic.
    #[op(hidden)]
    fn div_size(&self, size: Dim) -> Result<Tensor> {
        match size.get() {
            Some(size) => self.div(size),
            None => self.div(&Tensor::of_size(size, self.device())?),
        }
    }
}

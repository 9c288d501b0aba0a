//! Truth values, bits, and tests of each element.

use davy_core::prelude::*;

use crate::OrderingOps;

/// Truth values, bits, and tests of each element.
#[ops]
impl LogicOps for Tensor {
    /// Whether both elements are other than zero.
    #[op(function, method, inplace, out)]
    fn logical_and(&self, other: &Tensor) -> Result<Tensor> {
        self.to_dtype(DType::Bool)?.bitwise_and(&other.to_dtype(DType::Bool)?)
    }

    /// Whether either element is other than zero.
    #[op(function, method, inplace, out)]
    fn logical_or(&self, other: &Tensor) -> Result<Tensor> {
        self.to_dtype(DType::Bool)?.bitwise_or(&other.to_dtype(DType::Bool)?)
    }

    /// Whether exactly one of the elements is other than zero.
    #[op(function, method, inplace, out)]
    fn logical_xor(&self, other: &Tensor) -> Result<Tensor> {
        self.to_dtype(DType::Bool)?.bitwise_xor(&other.to_dtype(DType::Bool)?)
    }

    /// Whether each element is zero.
    #[op(function, method, inplace, out)]
    fn logical_not(&self, dest: Dest) -> Result<Tensor> {
        if dest == Dest::New { self.eq(false) } else { self.eq_(false) }
    }

    /// The bits that both elements have.
    #[op(function, method, inplace, out)]
    fn bitwise_and(input: Operand, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(bitwise_and(x, y) -> Promoted { ints | bool => x & y }).apply_to_pair(dest, input, other)
    }

    /// The bits that either element has.
    #[op(function, method, inplace, out)]
    fn bitwise_or(input: Operand, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(bitwise_or(x, y) -> Promoted { ints | bool => x | y }).apply_to_pair(dest, input, other)
    }

    /// The bits that exactly one of the elements has.
    #[op(function, method, inplace, out)]
    fn bitwise_xor(input: Operand, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(bitwise_xor(x, y) -> Promoted { ints | bool => x ^ y }).apply_to_pair(dest, input, other)
    }

    /// Inverts each bit, or each bool.
    #[op(function, method, inplace, exact_out)]
    fn bitwise_not(&self, dest: Dest) -> Result<Tensor> {
        let ones = if self.dtype() == DType::Bool { true.into() } else { (-1).into() };
        Self::run_bitwise_xor(self.into(), ones, dest)
    }

    /// Moves the bits up by `other` places.
    #[op(function, method, inplace, out)]
    fn bitwise_left_shift(input: Operand, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(bitwise_left_shift(x, y) -> Numeric { int => if (0..64).contains(&y) { x << y } else { 0 } })
            .apply_to_pair(dest, input, other)
    }

    /// Moves the bits down by `other` places, keeping the sign.
    #[op(function, method, inplace, out)]
    fn bitwise_right_shift(input: Operand, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(bitwise_right_shift(x, y) -> Numeric { int => x >> if (0..64).contains(&y) { y } else { 63 } })
            .apply_to_pair(dest, input, other)
    }

    /// Whether each element is NaN.
    #[op(function, method)]
    fn isnan(&self) -> Result<Tensor> {
        self.ne(self)
    }

    /// Whether each element is infinite.
    #[op(function, method)]
    fn isinf(&self) -> Result<Tensor> {
        pointwise!(isinf(x) -> Predicate {
            real => x.is_infinite(),
            int => false,
            complex => x.re.is_infinite() || x.im.is_infinite(),
        })
        .call([self.into()])
    }

    /// Whether each element is neither infinite nor NaN.
    #[op(function, method)]
    fn isfinite(&self) -> Result<Tensor> {
        pointwise!(isfinite(x) -> Predicate { real | complex => x.is_finite(), int => true })
            .call([self.into()])
    }

    /// Whether each element is plus infinity.
    #[op(function, method, exact_out)]
    fn isposinf(&self) -> Result<Tensor> {
        self.ge(f64::INFINITY)
    }

    /// Whether each element is minus infinity.
    #[op(function, method, exact_out)]
    fn isneginf(&self) -> Result<Tensor> {
        self.le(f64::NEG_INFINITY)
    }

    /// Whether each element is within `atol + rtol * abs(other)` of `other`.
    #[op(function, method)]
    fn isclose(
        &self,
        other: &Tensor,
        #[default(1e-5)] rtol: f64,
        #[default(1e-8)] atol: f64,
        #[default(false)] equal_nan: bool,
    ) -> Result<Tensor> {
        ensure!(
            self.dtype() == other.dtype(),
            Runtime,
            "the types must match, but are {} and {}",
            self.dtype(),
            other.dtype()
        );
        ensure!(
            rtol >= 0.0 && atol >= 0.0,
            Runtime,
            "tolerances cannot be negative, but rtol is {rtol} and atol {atol}"
        );
        let (x, y) = (self.detach(), other.detach());
        let mut close = x.eq(&y)?;
        if equal_nan {
            close = close.logical_or(&x.isnan()?.logical_and(&y.isnan()?)?)?;
        }
        let y = y.to_dtype(promotion::floating(y.dtype()))?;
        let gap = x.to_dtype(y.dtype())?.sub(&y)?.abs()?;
        close.logical_or(&gap.isfinite()?.logical_and(&gap.le(&y.abs()?.mul(rtol)?.add(atol)?)?)?)
    }

    /// Replaces NaN by `nan` or 0, and infinities by `posinf` and `neginf` or the largest finite values.
    #[op(function, method, inplace_function, exact_out)]
    fn nan_to_num(&self, nan: Option<f64>, posinf: Option<f64>, neginf: Option<f64>) -> Result<Tensor> {
        match self.dtype() {
            dtype if dtype.is_complex() => {
                self.view_as_real()?.nan_to_num_with(nan, posinf, neginf)?.view_as_complex()
            }
            dtype if dtype.is_float() => {
                let numbers = [
                    nan.unwrap_or(0.0),
                    posinf.unwrap_or(limits::greatest(dtype)),
                    neginf.unwrap_or(-limits::greatest(dtype)),
                ];
                let [nan, high, low] = numbers.map(Operand::from);
                pointwise!(nan_to_num(x, nan, high, low) -> Promoted {
                    real => if x.is_finite() { x } else if x > 0.0 { high } else if x < 0.0 { low } else { nan },
                } backward(grad, result) {
                    x: [x] => x.isfinite()?.choose(grad, 0),
                })
                .apply_in(dtype, Dest::New, &[self.into(), nan, high, low])
            }
            _ => self.copy(),
        }
    }
}

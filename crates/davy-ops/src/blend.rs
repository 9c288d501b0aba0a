//! Arithmetic on three tensors in one pass, as optimisers written in Python use it.

use davy_core::prelude::*;

/// Arithmetic on three tensors in one pass.
#[ops]
impl BlendOps for Tensor {
    /// Adds `value * tensor1 * tensor2`.
    #[op(function, method, inplace, out)]
    fn addcmul(
        &self,
        tensor1: &Tensor,
        tensor2: &Tensor,
        #[keyword]
        #[default(1)]
        value: Scalar,
        dest: Dest,
    ) -> Result<Tensor> {
        let operands = [self.into(), tensor1.into(), tensor2.into(), value.into()];
        let dtype = promotion::result_type(&operands[..3]);
        value.check_fits_widened(dtype)?;
        pointwise!(addcmul(x, a, b, scale) -> Numeric {
            common | complex => x + scale * a * b,
            int => x.wrapping_add(scale.wrapping_mul(a).wrapping_mul(b)),
        } backward(grad, result) {
            x: [] => Ok(grad.clone()),
            a: [b, scale] => grad.mul(&b.mul(scale)?.conj()?),
            b: [a, scale] => grad.mul(&a.mul(scale)?.conj()?),
        })
        .apply_in(dtype, dest, &operands)
    }

    /// Adds `value * tensor1 / tensor2`.
    #[op(function, method, inplace, out)]
    fn addcdiv(
        &self,
        tensor1: &Tensor,
        tensor2: &Tensor,
        #[keyword]
        #[default(1)]
        value: Scalar,
        dest: Dest,
    ) -> Result<Tensor> {
        let operands = [self.into(), tensor1.into(), tensor2.into(), value.into()];
        let dtype = promotion::result_type(&operands[..3]);
        value.check_fits_widened(dtype)?;
        pointwise!(addcdiv(x, a, b, scale) -> Numeric {
            common | complex => x + scale * a / b,
        } backward(grad, result) {
            x: [] => Ok(grad.clone()),
            a: [b, scale] => grad.mul(&scale.div(b)?.conj()?),
            b: [a, b, scale] => grad.neg()?.mul(&a.mul(scale)?.div(b)?.div(b)?.conj()?),
        })
        .apply_in(dtype, dest, &operands)
    }

    /// Goes the fraction `weight` of the way to `end`.
    #[op(function, method, inplace, exact_out)]
    fn lerp(&self, end: &Tensor, weight: Operand, dest: Dest) -> Result<Tensor> {
        ensure!(self.dtype() == end.dtype(), Runtime, "end must be {}, not {}", self.dtype(), end.dtype());
        weight.scalar().iter().try_for_each(|weight| weight.check_fits_widened(self.dtype()))?;
        // Counting from the nearer end makes weights of 0 and 1 exact.
        pointwise!(lerp(x, y, w) -> Numeric {
            common => if w.abs() < 0.5 { x + w * (y - x) } else { y - (y - x) * (1.0 - w) },
            complex => x + w * (y - x),
        } backward(grad, result) {
            x: [w] => grad.mul(&w.rsub(1)?.conj()?),
            y: [w] => grad.mul(&w.conj()?),
            w: [x, y] => grad.mul(&y.sub(x)?.conj()?),
        })
        .apply_in(self.dtype(), dest, &[self.into(), end.into(), weight])
    }
}

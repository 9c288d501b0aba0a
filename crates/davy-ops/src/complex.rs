//! Complex numbers and their parts.

use davy_core::prelude::*;

use crate::{ArrangeOps, TrigonometryOps};

/// Complex numbers and their parts.
#[ops]
impl ComplexOps for Tensor {
    /// The real parts, as a view.
    #[op(function, property)]
    fn real(&self) -> Result<Tensor> {
        if self.dtype().is_complex() { self.view_as_real()?.select(-1, 0) } else { Ok(self.clone()) }
    }

    /// The imaginary parts, as a view.
    #[op(function, property)]
    fn imag(&self) -> Result<Tensor> {
        self.view_as_real()?.select(-1, 1)
    }

    /// Complex numbers from their real and imaginary parts.
    #[op(function, exact_out)]
    fn complex(real: &Tensor, imag: &Tensor) -> Result<Tensor> {
        if let Some(part) = [real, imag].into_iter().find(|part| !part.dtype().is_float()) {
            bail!(NotImplemented, "the parts must be floats, not {}", part.dtype());
        }
        ensure!(
            real.dtype() == imag.dtype(),
            Runtime,
            "the parts must have one type, not {} and {}",
            real.dtype(),
            imag.dtype()
        );
        Tensor::stack_with(&Tensor::broadcast_tensors(&[real.clone(), imag.clone()])?, -1)?.view_as_complex()
    }

    /// Complex numbers from their magnitudes and angles.
    #[op(function, exact_out)]
    fn polar(abs: &Tensor, angle: &Tensor) -> Result<Tensor> {
        Tensor::complex(&abs.mul(&angle.cos()?)?, &abs.mul(&angle.sin()?)?)
    }

    /// The angle of each element from the positive real axis.
    #[op(function, method, out)]
    fn angle(&self) -> Result<Tensor> {
        if self.dtype().is_complex() {
            return self.imag()?.atan2(&self.real()?);
        }
        pointwise!(angle(x) -> Floating {
            real => if x.is_nan() { x } else if x.is_sign_negative() { std::f64::consts::PI as T } else { 0.0 },
        } backward(grad, result) {})
        .call([self.into()])
    }

    /// Whether each element's imaginary part is zero.
    #[op(function, method)]
    fn isreal(&self) -> Result<Tensor> {
        if self.dtype().is_complex() {
            self.imag()?.eq(0)
        } else {
            self.ones_like_with(DType::Bool.into(), None)
        }
    }

    /// The tensor itself, since davy never defers a conjugation or a negation.
    #[op(function, method, hidden, alias = "resolve_neg")]
    fn resolve_conj(&self) -> Result<Tensor> {
        Ok(self.clone())
    }

    /// The complex conjugate. A real tensor is returned as it is.
    #[op(function, method, inplace_function, exact_out, hidden)]
    fn conj_physical(&self) -> Result<Tensor> {
        self.conj()
    }

    /// Each matrix transposed and conjugated.
    #[op(function, method, hidden, name = "adjoint")]
    fn conjugate_transpose(&self) -> Result<Tensor> {
        self.adjoint()
    }
}

//! Powers, roots and exponentials of matrices.

use davy_core::prelude::*;
use davy_linalg::Field;

use super::batch::{First, for_each, refusal, with_field};
use super::matrices::{Matrices, hermitian_part, identity_like, product_through};
use super::rules::Rule;
use crate::*;

#[derive(Serialize, Deserialize)]
struct Exponential;

#[typetag::serde(name = "matrix_exp")]
impl Primitive for Exponential {
    fn name(&self) -> &'static str {
        "matrix_exp"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [a] = operands(inputs)?;
        Matrices::of_any_type(a)?.square()?;
        let dtype = a.dtype();
        ensure!(
            dtype.is_float_or_complex(),
            NotImplemented,
            "the matrices must hold floats or complex numbers, not {dtype}"
        );
        Spec::like(a).only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_field!(inputs[0].dtype(), T => {
            for_each(inputs, outputs, First::Overwritten, |[a]| T::exponential(a).map_err(refusal))
        })
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        Ok(super::stablehlo::exponential(call))
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::INPUTS
    }

    /// The exponential of `[[A, E], [0, A]]` has the derivative at `A` along `E` in its corner.
    fn backward(&self, call: &Backward) -> Result<Grads> {
        let (a, grad) = (call.input(0).adjoint()?, call.grad().to_dtype(call.dtype(0).lane())?);
        let (a, n) = (a.to_dtype(grad.dtype())?, a.size(-1)?);
        // A large gradient would cost needless squarings, and with them precision.
        let size = grad.detach().vector_norm_with(1, Some(&[-2, -1]), true, None)?.clamp_min(1)?;
        let top = Tensor::cat_with(&[a.clone(), grad.div(&size)?], -1)?;
        let blocks = Tensor::cat_with(&[top, a.constant_pad_nd(shape![n, 0])?], -2)?;
        call.each(|_| blocks.matrix_exp()?.narrow(-2, 0, n)?.narrow(-1, n, n)?.mul(&size))
    }
}

/// Powers, roots and exponentials of matrices.
#[ops]
impl MatrixFunctionOps for Tensor {
    /// The exponential of each square matrix.
    #[op(function, method, linalg)]
    fn matrix_exp(&self) -> Result<Tensor> {
        apply(Exponential, &[self])
    }

    /// The product of `n` copies of each square matrix, or of its inverse if `n` is negative.
    #[op(function, method, linalg, exact_out)]
    fn matrix_power(&self, n: i64) -> Result<Tensor> {
        Matrices::of_any_type(self)?.square()?;
        let base = match n {
            0 => return self.copy()?.copy_(&identity_like(self)?),
            1 => return self.copy(),
            ..0 => self.inv()?,
            _ => self.clone(),
        };
        let n = n.unsigned_abs();
        (0..n.ilog2()).rev().try_fold(base.clone(), |power, bit| {
            let square = power.matmul(&power)?;
            if n >> bit & 1 == 1 { square.matmul(&base) } else { Ok(square) }
        })
    }

    /// The positive square root of Hermitian positive-definite matrices, whose lower triangle is read.
    #[op(linalg, out)]
    fn matrix_sqrth(&self) -> Result<Tensor> {
        let (values, q) = self.detach().eigh()?;
        let root = product_through(&q, &values.clamp_min(0)?.sqrt()?, &q.adjoint()?)?;
        Rule::SquareRoot.attach(hermitian_part(&root)?, &[self])
    }

    /// Orthonormal columns and a Hermitian matrix with no negative eigenvalue, with `U @ H = input`.
    #[op(linalg, exact_out, name = "polar", returns(U, H))]
    fn polar_decomposition(&self) -> Result<(Tensor, Tensor)> {
        Matrices::of(self)?.tall()?;
        let (left, _, right) = self.detach().svd_with(false, None)?;
        let u = Rule::Polar.attach(left.matmul(&right)?, &[self])?;
        let h = hermitian_part(&u.adjoint()?.matmul(self)?)?;
        Ok((u, h))
    }
}

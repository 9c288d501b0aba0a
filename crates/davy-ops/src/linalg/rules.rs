//! Derivatives of matrix functions that are computed from a decomposition. The decomposition's own
//! derivative would not do, since it is infinite where two singular values or eigenvalues meet.

use davy_core::prelude::*;
use davy_kernels::copy::copy;

use super::matrices::{Matrices, hermitian_part, minus_adjoint, outside_span};
use crate::*;

/// Copies its first input, and has the derivative of this function of the others.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// Of a matrix that is best not wide.
    PseudoInverse,
    SquareRoot,
    /// The unitary factor.
    Polar,
    /// The inverse of `L L^H`.
    CholeskyInverse,
    /// The `Y` with `H Y + Y H = C`, of Hermitian `H` and of `C`.
    Lyapunov,
}

impl Rule {
    /// `value` was computed from `operands` unseen by autograd.
    pub fn attach(self, value: Tensor, operands: &[&Tensor]) -> Result<Tensor> {
        if !operands.iter().any(|operand| operand.is_tracked()) {
            return Ok(value);
        }
        apply(self, &[&[&value], operands].concat())
    }
}

fn lyapunov(h: &Tensor, c: &Tensor) -> Result<Tensor> {
    let (values, q) = h.detach().eigh()?;
    let (sums, q_h) = (values.unsqueeze(-1)?.add(&values.unsqueeze(-2)?)?, q.adjoint()?);
    let rotated = q_h.matmul(&c.detach())?.matmul(&q)?;
    Rule::Lyapunov.attach(q.matmul(&rotated.div(&sums)?)?.matmul(&q_h)?, &[h, c])
}

/// Forms no square matrix of the size of the rows.
fn pseudo_inverse_gradient(grad: &Tensor, a: &Tensor, p: &Tensor) -> Result<Tensor> {
    let (p_h, grad_h) = (p.adjoint()?, grad.adjoint()?);
    let (across, within) = (grad_h.matmul(&p.matmul(&p_h)?)?, p.matmul(&grad_h)?);
    let beyond_range = across.sub(&a.matmul(&p.matmul(&across)?)?)?;
    let rest = minus_adjoint(&within)?.sub(&within.matmul(&p.matmul(a)?)?)?;
    beyond_range.add(&p_h.matmul(&rest)?)
}

fn polar_gradient(grad: &Tensor, a: &Tensor, u: &Tensor) -> Result<Tensor> {
    let (u_h, Matrices { rows, columns, .. }) = (u.adjoint()?, Matrices::of(a)?);
    let h = hermitian_part(&u_h.matmul(a)?)?;
    let turned = u.matmul(&lyapunov(&h, &minus_adjoint(&u_h.matmul(grad)?)?)?)?;
    if rows == columns {
        return Ok(turned);
    }
    turned.add(&h.solve_ex_with(&outside_span(u, grad)?, false, false)?.0)
}

#[typetag::serde(name = "matrix_function_rule")]
impl Primitive for Rule {
    fn name(&self) -> &'static str {
        match self {
            Rule::PseudoInverse => "pinv",
            Rule::SquareRoot => "matrix_sqrth",
            Rule::Polar => "polar",
            Rule::CholeskyInverse => "cholesky_inverse",
            Rule::Lyapunov => "lyapunov",
        }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let count = if matches!(self, Rule::Lyapunov) { 3 } else { 2 };
        ensure_suited(inputs, inputs.len() == count)?;
        Spec::like(inputs[0]).ordered_like(&inputs[..1]).only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        copy(&mut outputs[0], inputs[0]);
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        call.inputs[0].only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::input(1).when(!matches!(self, Rule::SquareRoot)) | Saves::OUTPUTS
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let (grad, result) = (call.grad(), call.output(0));
        let gradient = match self {
            Rule::PseudoInverse => pseudo_inverse_gradient(grad, call.input(1), result)?,
            Rule::SquareRoot => lyapunov(result, &hermitian_part(grad)?)?,
            Rule::Polar => polar_gradient(grad, call.input(1), result)?,
            Rule::CholeskyInverse => {
                result.matmul(&hermitian_part(grad)?)?.matmul(result)?.matmul(call.input(1))?.mul(-2)?
            }
            Rule::Lyapunov => {
                let (of_c, y_h) = (lyapunov(call.input(1), grad)?, result.adjoint()?);
                let of_h = of_c.matmul(&y_h)?.add(&y_h.matmul(&of_c)?)?.neg()?;
                return call.each(|input| Ok(if input == 1 { of_h.clone() } else { of_c.clone() }));
            }
        };
        call.each(|_| Ok(gradient.clone()))
    }
}

//! Cholesky's factorisation, and what is solved with it.

use davy_core::prelude::*;
use davy_linalg::Field;

use super::batch::{First, for_each, whole, with_field};
use super::matrices::{Matrices, check_system, diagonals, identity_like};
use super::rules::Rule;
use super::triangular::{LOWER, UPPER};
use crate::reduce::apply_pair;
use crate::*;

/// The lower factor, and the order of the first minor that is not positive.
#[derive(Serialize, Deserialize)]
struct Cholesky;

#[typetag::serde(name = "cholesky")]
impl Primitive for Cholesky {
    fn name(&self) -> &'static str {
        "cholesky"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [a] = operands(inputs)?;
        let form = Matrices::of(a)?.square()?;
        Ok(smallvec![form.spec(a.dtype(), form.rows, form.rows), Spec::new(DType::Int32, form.batch)])
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_field!(inputs[0].dtype(), T => for_each(inputs, outputs, First::Overwritten, |[a, info]| {
            info.data[0] = whole(T::cholesky(a));
            Ok(())
        }))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (a, last) = (call.inputs[0], call.inputs[0].rank() - 1);
        let (rows, columns) = (a.positions(last - 1), a.positions(last));
        let factor = |a: Array<'a>| {
            let lower = a.cholesky().when(columns.le(rows), 0);
            (lower, (!lower.real().gt(0) & rows.eq(columns)).fold(Fold::Max, [last - 1, last]))
        };
        // XLA tells only that a matrix has failed, so the first minor that does is found by bisection.
        let halve = |bounds: &[Array<'a>]| {
            let middle = (bounds[0] + bounds[1]) / 2;
            let fails = factor(a.when(rows.max(columns).lt(middle), rows.eq(columns))).1;
            vec![bounds[0].when(fails, middle), middle.when(fails, bounds[1])]
        };
        let (lower, failed) = factor(a);
        let order = rows.alike(&a.size(last)).when(failed, 0);
        Ok(vec![
            lower,
            call.builder.repeat(
                &[forms::zeros_like(order), order],
                &|bounds| (bounds[1] - bounds[0]).gt(1),
                &halve,
            )[1],
        ])
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::output(0)
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let l = call.output(0);
        let lower = l.adjoint()?.matmul(call.grad())?.tril()?;
        let mirrored = lower.add(&lower.tril_with(-1)?.adjoint()?)?.mul(0.5)?;
        call.each(|_| UPPER.solve_adjoint_right(&l.adjoint()?, &LOWER.solve_adjoint(l, &mirrored)?))
    }
}

/// Converts between an upper and a lower factor.
fn adjoint_if(upper: bool, matrices: &Tensor) -> Result<Tensor> {
    Matrices::of(matrices)?.square()?;
    if upper { matrices.adjoint() } else { Ok(matrices.clone()) }
}

/// Moves the triangle that is to be read to the lower one. A Hermitian matrix is its own adjoint, so
/// the gradient comes back as it is. That matters for complex numbers, where it is not Hermitian itself.
fn with_lower_triangle(upper: bool, matrices: &Tensor) -> Result<Tensor> {
    if !(upper && matrices.dtype().is_complex() && matrices.is_tracked()) {
        return adjoint_if(upper, matrices);
    }
    let (values, moved) = (adjoint_if(upper, &matrices.detach())?, matrices.copy()?);
    moved.detach().copy_(&values)?;
    Ok(moved)
}

/// Cholesky's factorisation of Hermitian positive-definite matrices.
#[ops]
impl CholeskyOps for Tensor {
    /// The lower triangular `L` with `L @ L.mH = input`, or `L.mH` if `upper`. Only that triangle is read.
    #[op(function, method, linalg, exact_out)]
    fn cholesky(&self, #[default(false)] upper: bool) -> Result<Tensor> {
        Ok(self.cholesky_ex_with(upper, true)?.0)
    }

    /// As `cholesky`, with the order of the first leading minor that is not positive, or 0, for an error.
    #[op(linalg, exact_out, returns(L, info))]
    fn cholesky_ex(
        &self,
        #[keyword]
        #[default(false)]
        upper: bool,
        #[default(false)] check_errors: bool,
    ) -> Result<(Tensor, Tensor)> {
        let (lower, info) = apply_pair(Cholesky, &[&with_lower_triangle(upper, self)?])?;
        if check_errors {
            require_none(Fault::NotPositiveDefinite, &info)?;
        }
        Ok((adjoint_if(upper, &lower)?, info))
    }

    /// The `X` with `A @ X = input`, where `input2` is the Cholesky factor of `A`.
    #[op(function, method, out)]
    fn cholesky_solve(&self, input2: &Tensor, #[default(false)] upper: bool) -> Result<Tensor> {
        check_system(input2, self, true)?;
        let lower = adjoint_if(upper, input2)?;
        LOWER.solve_adjoint(&lower, &LOWER.solve(&lower, self)?)
    }

    /// The inverse of the matrix whose Cholesky factor this is.
    #[op(function, method, out)]
    fn cholesky_inverse(&self, #[default(false)] upper: bool) -> Result<Tensor> {
        let lower = adjoint_if(upper, self)?;
        let factor = lower.detach();
        let zeros = diagonals(&factor)?.eq(0)?.to_dtype(DType::Int64)?.constant_pad_nd(shape![1, 0])?;
        require_none(Fault::Singular, &zeros.argmax_with(Some(-1), false)?)?;
        let inverse = LOWER.solve(&factor, &identity_like(self)?)?;
        Rule::CholeskyInverse.attach(inverse.adjoint()?.matmul(&inverse)?, &[&lower])
    }
}

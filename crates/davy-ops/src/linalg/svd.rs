//! The singular value decomposition.

use davy_core::prelude::*;
use davy_linalg::Field;

use super::batch::{First, for_each, refusal, with_field};
use super::eigen::require_free_of_phase;
use super::matrices::{Matrices, diagonals, minus_adjoint, outside_span};
use super::matrices::{over_gaps, product_through};
use crate::*;

/// Gives the values, then `U` and `Vh`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Svd {
    OnlyValues,
    Thin,
    Full,
}

#[typetag::serde(name = "svd")]
impl Primitive for Svd {
    fn name(&self) -> &'static str {
        "svd"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [a] = operands(inputs)?;
        let form @ Matrices { rows, columns, .. } = Matrices::of(a)?;
        let (k, dtype) = (form.shorter(), a.dtype());
        let values = Spec::new(dtype.real(), form.each(shape![&k]));
        Ok(match self {
            Svd::OnlyValues => smallvec![values],
            Svd::Thin => smallvec![values, form.spec(dtype, rows, &k), form.spec(dtype, &k, columns)],
            Svd::Full => smallvec![values, form.spec(dtype, rows, rows), form.spec(dtype, columns, columns)],
        })
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_field!(inputs[0].dtype(), T => match self {
            Svd::OnlyValues => for_each(inputs, outputs, First::Apart, |[a, s]| T::svd(a, s.data, None).map_err(refusal)),
            _ => for_each(inputs, outputs, First::Apart, |[a, s, u, vh]| T::svd(a, s.data, Some([u, vh])).map_err(refusal)),
        })
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::OUTPUTS
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        ensure!(
            *self != Svd::OnlyValues,
            NotImplemented,
            "singular values have no derivative without their vectors"
        );
        let (s, of_s) = (call.output(0), call.grad_or_zeros(0)?);
        let k = s.size(-1)?;
        let (u, v_h) = (call.output(1).narrow(-1, 0, k)?, call.output(2).narrow(-2, 0, k)?);
        if call.grad_of(1).is_none() && call.grad_of(2).is_none() {
            return call.each(|_| product_through(&u, &of_s, &v_h));
        }
        let (v, of_u) = (v_h.adjoint()?, call.grad_or_zeros(1)?.narrow(-1, 0, k)?);
        let of_v = call.grad_or_zeros(2)?.narrow(-2, 0, k)?.adjoint()?;
        let turn_u = minus_adjoint(&u.adjoint()?.matmul(&of_u)?)?;
        let turn_v = minus_adjoint(&v_h.matmul(&of_v)?)?;
        let (by_column, by_row) = (s.unsqueeze(-2)?, s.unsqueeze(-1)?);
        let turns = turn_u.mul(&by_column)?.add(&turn_v.mul(&by_row)?)?;
        let mut diagonal = of_s;
        if u.dtype().is_complex() {
            require_free_of_phase(&turn_u.add(&turn_v)?)?;
            diagonal = diagonal.add(&diagonals(&turn_u)?.div(&s.mul(2)?)?)?;
        }
        let mut left = u.matmul(&over_gaps(&turns, &s.square()?)?.add(&diagonal.diag_embed()?)?)?;
        if call.grad_of(1).is_some() && u.size(-2)? != k {
            left = left.add(&outside_span(&u, &of_u)?.div(&by_column)?)?;
        }
        let mut gradient = left.matmul(&v_h)?;
        if call.grad_of(2).is_some() && v.size(-2)? != k {
            gradient = gradient.add(&u.matmul(&outside_span(&v, &of_v)?.div(&by_column)?.adjoint()?)?)?;
        }
        call.each(|_| Ok(gradient.clone()))
    }
}

fn check_driver(driver: Option<&str>) -> Result<()> {
    driver.map_or(Ok(()), |driver| Err(error!(Runtime, "driver must be None on the CPU, not '{driver}'")))
}

/// The singular value decomposition. The sign or phase of each pair of vectors is arbitrary.
#[ops]
impl SvdOps for Tensor {
    /// Orthonormal columns, descending values and orthonormal rows with `U @ diag(S) @ Vh = input`. With
    /// `full_matrices`, `U` and `Vh` are filled up to be square.
    #[op(linalg, exact_out, returns(U, S, Vh))]
    fn svd(
        &self,
        #[default(true)] full_matrices: bool,
        #[keyword] driver: Option<&str>,
    ) -> Result<(Tensor, Tensor, Tensor)> {
        check_driver(driver)?;
        let results = apply_many(if full_matrices { Svd::Full } else { Svd::Thin }, &[self])?;
        Ok((results[1].clone(), results[0].clone(), results[2].clone()))
    }

    /// The singular values, descending.
    #[op(linalg, exact_out)]
    fn svdvals(&self, #[keyword] driver: Option<&str>) -> Result<Tensor> {
        check_driver(driver)?;
        Ok(apply_many(if self.is_tracked() { Svd::Thin } else { Svd::OnlyValues }, &[self])?.swap_remove(0))
    }

    /// As `linalg.svd`, thin if `some`, and with `V` for `Vh`. Without `compute_uv`, `U` and `V` are zeros.
    #[op(function, method, exact_out, hidden, name = "svd", returns(U, S, V))]
    fn svd_of_some(
        &self,
        #[default(true)] some: bool,
        #[default(true)] compute_uv: bool,
    ) -> Result<(Tensor, Tensor, Tensor)> {
        if compute_uv {
            let (u, s, v_h) = self.svd_with(!some, None)?;
            return Ok((u, s, v_h.adjoint()?));
        }
        let form = Matrices::of(self)?;
        let zeros = |size: &Dim| self.new_zeros(&form.each(shape![size, size]));
        Ok((zeros(form.rows)?, self.svdvals()?, zeros(form.columns)?))
    }

    /// The condition number in the matrix norm of order `p`, by default 2.
    #[op(linalg, out)]
    fn cond(&self, p: Option<Scalar>) -> Result<Tensor> {
        let p = p.unwrap_or(2.into());
        let is_order = |magnitude: f64| p.is(magnitude) || p.is(-magnitude);
        ensure!(
            is_order(1.0) || is_order(2.0) || is_order(f64::INFINITY),
            Value,
            "there is no matrix norm of order {p}"
        );
        condition(self, || {
            if !is_order(2.0) {
                return product_of_norms(self, &|x| x.matrix_norm(p));
            }
            let values = self.svdvals()?;
            let (greatest, least) = (values.select(-1, 0)?, values.select(-1, -1)?);
            if p.is(2.0) { greatest.div(&least) } else { least.div(&greatest) }
        })
    }

    /// With a `p` of "fro" or "nuc", the condition number in that norm.
    #[op(linalg, out, hidden, name = "cond")]
    fn named_cond(&self, p: &str) -> Result<Tensor> {
        ensure!(matches!(p, "fro" | "nuc"), Value, "a named norm is 'fro' or 'nuc', not '{p}'");
        condition(self, || {
            product_of_norms(self, &|x| x.named_norm_of_matrices_with(p, &[-2, -1], false, None))
        })
    }
}

/// Zero for empty matrices.
fn condition(matrices: &Tensor, compute: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
    let form = Matrices::of(matrices)?;
    if form.shorter() == 0 {
        return Tensor::zeros_with(form.batch, Options::new(matrices.dtype().real(), matrices.device()));
    }
    compute()
}

/// Of the matrices and their inverses; infinite where there is no inverse.
fn product_of_norms(matrices: &Tensor, norm: &dyn Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let inverse = matrices.inv_ex()?.0;
    let exists = inverse.isfinite()?.all_with(Some(&[-2, -1]), false)?;
    let inverse = exists.unsqueeze(-1)?.unsqueeze(-1)?.choose(&inverse, 0)?;
    exists.choose(&norm(matrices)?.mul(&norm(&inverse)?)?, f64::INFINITY)
}

//! The factorisation of symmetric or Hermitian matrices that need not be definite. It has no derivative.

use davy_core::prelude::*;
use davy_linalg::Field;

use super::batch::{First, for_each, refusal, whole, with_field};
use super::lu::check_pivots;
use super::matrices::{Matrices, check_system, solution_spec, solve_broadcast};
use crate::*;

#[derive(Serialize, Deserialize)]
struct Ldl {
    hermitian: bool,
}

#[typetag::serde(name = "ldl_factor")]
impl Primitive for Ldl {
    fn name(&self) -> &'static str {
        "ldl_factor"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [a] = operands(inputs)?;
        let form = Matrices::of(a)?.square()?;
        Ok(smallvec![
            form.spec(a.dtype(), form.rows, form.rows),
            Spec::new(DType::Int32, form.each(shape![form.rows])),
            Spec::new(DType::Int32, form.batch),
        ])
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let Self { hermitian, .. } = *self;
        with_field!(inputs[0].dtype(), T => for_each(inputs, outputs, First::Overwritten, move |[a, pivots, info]| {
            let (rows, zero) = T::ldl(a, hermitian);
            pivots.data.iter_mut().zip(rows).for_each(|(pivot, row)| *pivot = row.cast());
            info.data[0] = whole(zero);
            Ok(())
        }))
    }
}

/// Takes the right-hand sides, the factors and the pivots.
#[derive(Serialize, Deserialize)]
struct LdlSolve {
    hermitian: bool,
}

#[typetag::serde(name = "ldl_solve")]
impl Primitive for LdlSolve {
    fn name(&self) -> &'static str {
        "ldl_solve"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [b, packed, pivots] = operands(inputs)?;
        check_pivots(packed, pivots)?;
        solution_spec(packed, b)
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let Self { hermitian, .. } = *self;
        with_field!(inputs[0].dtype(), T => for_each::<T, 3>(inputs, outputs, First::Overwritten, move |[b, packed, pivots]| {
            let pivots: Vec<i64> = pivots.data.iter().map(|pivot| pivot.cast()).collect();
            T::ldl_solve(packed, &pivots, b, hermitian).map_err(refusal)
        }))
    }
}

/// Bunch and Kaufman's factorisation of symmetric or Hermitian matrices.
#[ops]
impl LdlOps for Tensor {
    /// As `ldl_factor`, with the position from 1 of the first zero block of `D`, or 0, for an error.
    #[op(linalg, exact_out, returns(LD, pivots, info))]
    fn ldl_factor_ex(
        &self,
        #[keyword]
        #[default(false)]
        hermitian: bool,
        #[default(false)] check_errors: bool,
    ) -> Result<(Tensor, Tensor, Tensor)> {
        let results = apply_many(Ldl { hermitian }, &[self])?;
        if check_errors {
            require_none(Fault::Singular, &results[2])?;
        }
        Ok((results[0].clone(), results[1].clone(), results[2].clone()))
    }

    /// `L @ D @ L.mT`, or `L.mH` if `hermitian`, from the lower triangle, packed as LAPACK's `sytrf` does.
    #[op(linalg, exact_out, returns(LD, pivots))]
    fn ldl_factor(
        &self,
        #[keyword]
        #[default(false)]
        hermitian: bool,
    ) -> Result<(Tensor, Tensor)> {
        self.ldl_factor_ex_with(hermitian, true).map(|(packed, pivots, _)| (packed, pivots))
    }

    /// The `X` with `A @ X = B`, from the results of `ldl_factor` for `A`.
    #[op(linalg, exact_out)]
    fn ldl_solve(
        #[name("LD")] packed: &Tensor,
        pivots: &Tensor,
        #[name("B")] b: &Tensor,
        #[keyword]
        #[default(false)]
        hermitian: bool,
    ) -> Result<Tensor> {
        check_system(packed, b, true)?;
        check_pivots(packed, pivots)?;
        solve_broadcast(packed, b, &|stretch, b| {
            apply(LdlSolve { hermitian }, &[b, &stretch(packed, 2)?, &stretch(pivots, 1)?])
        })
    }
}

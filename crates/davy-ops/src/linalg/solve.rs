//! Square systems and inverses.

use davy_core::prelude::*;
use davy_linalg::Field;

use super::batch::{First, for_each, swaps, with_field};
use super::lu::check_pivots;
use super::matrices::{Matrices, check_system, holds_vectors, identity_like, joined};
use super::matrices::{solution_spec, solve_broadcast};
use crate::*;

/// Square matrices with their LU factors. Gradients go straight to the matrices.
pub struct Factored {
    pub packed: Tensor,
    pub pivots: Tensor,
    pub matrices: Tensor,
}

impl Factored {
    /// Also gives the position of each first zero pivot.
    pub fn new(matrices: &Tensor, check_errors: bool) -> Result<(Factored, Tensor)> {
        Matrices::of(matrices)?.square()?;
        let (packed, pivots, info) = matrices.detach().lu_factor_ex_with(true, check_errors)?;
        Ok((Factored { packed, pivots, matrices: matrices.clone() }, info))
    }

    /// From three inputs of an op, starting at `first`.
    pub fn saved(call: &Backward, first: usize) -> Factored {
        let [packed, pivots, matrices] = [0, 1, 2].map(|index| call.input(first + index).clone());
        Factored { packed, pivots, matrices }
    }

    pub fn solve(&self, b: &Tensor, adjoint: bool) -> Result<Tensor> {
        solve_broadcast(&self.matrices, b, &|stretch, b| {
            let (packed, matrices) = (stretch(&self.packed, 2)?, stretch(&self.matrices, 2)?);
            apply(Solve { adjoint }, &[b, &packed, &stretch(&self.pivots, 1)?, &matrices])
        })
    }

    pub fn inverse(&self, adjoint: bool) -> Result<Tensor> {
        self.solve(&identity_like(&self.matrices)?.expand_as(&self.matrices)?, adjoint)
    }
}

/// Takes the right-hand sides, then the fields of [`Factored`].
#[derive(Serialize, Deserialize)]
struct Solve {
    adjoint: bool,
}

#[typetag::serde(name = "solve")]
impl Primitive for Solve {
    fn name(&self) -> &'static str {
        "solve"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [b, packed, pivots, _] = operands(inputs)?;
        check_pivots(packed, pivots)?;
        solution_spec(packed, b)
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let Self { adjoint, .. } = *self;
        with_field!(inputs[0].dtype(), T => for_each(&inputs[..3], outputs, First::Overwritten, move |[b, packed, pivots]| {
            T::lu_solve(packed, &swaps(pivots.data, b.rows)?, b, adjoint);
            Ok(())
        }))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        Ok(super::stablehlo::solve(call, self.adjoint))
    }

    fn saves(&self, needs: Needs) -> Saves {
        Saves::inputs_from(1) | Saves::OUTPUTS.when(needs.input(3))
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let of_b = Factored::saved(call, 1).solve(call.grad(), !self.adjoint)?;
        call.each(|input| match input {
            0 => Ok(of_b.clone()),
            _ if self.adjoint => call.output(0).matmul(&of_b.adjoint()?)?.neg(),
            _ => of_b.matmul(&call.output(0).adjoint()?)?.neg(),
        })
    }
}

/// `tensor` as a square matrix, whose rows are its first `leading` dimensions.
fn as_square(tensor: &Tensor, leading: usize) -> Result<Tensor> {
    let (first, second) = tensor.shape().split_at(leading.min(tensor.dim()));
    let size = Dim::product(first);
    ensure!(
        size.require_eq(Dim::product(second)),
        Runtime,
        "the leading sizes {first:?} and the others {second:?} must have one product"
    );
    tensor.reshape(shape![&size, &size])
}

/// Square systems and inverses.
#[ops]
impl SolveOps for Tensor {
    /// The `X` with `input @ X = B`, or `X @ input = B` unless `left`. `B` may hold vectors.
    #[op(linalg, exact_out)]
    fn solve(
        &self,
        #[name("B")] b: &Tensor,
        #[keyword]
        #[default(true)]
        left: bool,
    ) -> Result<Tensor> {
        Ok(self.solve_ex_with(b, left, true)?.0)
    }

    /// As `solve`, with the position from 1 of the first zero pivot, or 0, for an error.
    #[op(linalg, exact_out, returns(result, info))]
    fn solve_ex(
        &self,
        #[name("B")] b: &Tensor,
        #[keyword]
        #[default(true)]
        left: bool,
        #[default(false)] check_errors: bool,
    ) -> Result<(Tensor, Tensor)> {
        let vectors = holds_vectors(self, b);
        let b = if vectors { b.unsqueeze(-1)? } else { b.clone() };
        check_system(self, &b, left)?;
        let (factored, info) = Factored::new(self, check_errors)?;
        let x =
            if left { factored.solve(&b, false)? } else { factored.solve(&b.adjoint()?, true)?.adjoint()? };
        Ok((if vectors { x.select(-1, 0)? } else { x }, info))
    }

    /// The inverse of each matrix.
    #[op(linalg, exact_out)]
    fn inv(&self) -> Result<Tensor> {
        Ok(self.inv_ex_with(true)?.0)
    }

    /// The inverse of each matrix.
    #[op(function, method, exact_out, hidden)]
    fn inverse(&self) -> Result<Tensor> {
        self.inv()
    }

    /// As `inv`, with the position from 1 of the first zero pivot, or 0, for an error.
    #[op(linalg, exact_out, returns(inverse, info))]
    fn inv_ex(
        &self,
        #[keyword]
        #[default(false)]
        check_errors: bool,
    ) -> Result<(Tensor, Tensor)> {
        let (factored, info) = Factored::new(self, check_errors)?;
        Ok((factored.inverse(false)?, info))
    }

    /// The inverse under `tensordot` over `ind` dimensions: the first `ind` become the last.
    #[op(linalg, out)]
    fn tensorinv(&self, #[default(2)] ind: i64) -> Result<Tensor> {
        let rank = self.dim();
        ensure!((1..=rank as i64).contains(&ind), Runtime, "ind must be from 1 to {rank}, not {ind}");
        let (first, second) = self.shape().split_at(ind as usize);
        as_square(self, first.len())?.inv()?.reshape(&joined(second, first))
    }

    /// The `X` whose `tensordot` with the last dimensions of `input` is `B`. `dims` are first moved there.
    #[op(linalg, out)]
    fn tensorsolve(&self, #[name("B")] b: &Tensor, dims: Option<&[i64]>) -> Result<Tensor> {
        let dims = dims.unwrap_or_default();
        let moved = self.movedim(dims, &Vec::from_iter(-(dims.len() as i64)..0))?;
        let solution = as_square(&moved, b.dim())?.solve(&b.flatten()?)?;
        solution.reshape(moved.shape().get(b.dim()..).unwrap_or_default())
    }
}

//! Triangular systems.

use davy_core::prelude::*;
use davy_linalg::Field;

use super::batch::{First, for_each, with_field};
use super::matrices::{Matrices, check_system, solution_spec, solve_broadcast, triangle};
use crate::*;

/// Which part of a matrix is read. As a primitive, it takes the right-hand sides and then the matrices.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Triangular {
    upper: bool,
    /// Whether the diagonal counts as ones.
    unit: bool,
}

pub const LOWER: Triangular = Triangular { upper: false, unit: false };
pub const UPPER: Triangular = Triangular { upper: true, unit: false };
pub const UNIT_LOWER: Triangular = Triangular { upper: false, unit: true };
pub const UNIT_UPPER: Triangular = Triangular { upper: true, unit: true };

impl Triangular {
    fn transposed(self) -> Triangular {
        Triangular { upper: !self.upper, ..self }
    }

    /// `inverse(a) b`.
    pub fn solve(self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        solve_broadcast(a, b, &|stretch, b| apply(self, &[b, &stretch(a, 2)?]))
    }

    /// `inverse(a^H) b`.
    pub fn solve_adjoint(self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.transposed().solve(&a.adjoint()?, b)
    }

    /// `b inverse(a^H)`.
    pub fn solve_adjoint_right(self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.solve(a, &b.adjoint()?)?.adjoint()
    }
}

#[typetag::serde(name = "solve_triangular")]
impl Primitive for Triangular {
    fn name(&self) -> &'static str {
        "solve_triangular"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [b, a] = operands(inputs)?;
        solution_spec(a, b)
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let Self { upper, unit, .. } = *self;
        with_field!(inputs[0].dtype(), T => for_each(inputs, outputs, First::Overwritten, move |[b, a]| {
            T::solve_triangular(a, b, upper, unit);
            Ok(())
        }))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        call.inputs[1].solve_triangular(call.inputs[0], self.upper, self.unit).only()
    }

    fn saves(&self, needs: Needs) -> Saves {
        Saves::input(1) | Saves::OUTPUTS.when(needs.input(1))
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let of_b = self.solve_adjoint(call.input(1), call.grad())?;
        call.each(|input| match input {
            0 => Ok(of_b.clone()),
            _ => triangle(&of_b.matmul(&call.output(0).adjoint()?)?.neg()?, self.upper, self.unit),
        })
    }
}

/// Triangular systems. Only one triangle of a matrix is read, and not its diagonal if `unitriangular`.
#[ops]
impl TriangularOps for Tensor {
    /// The `X` with `input @ X = B` for triangular `input`, or with `X @ input = B` unless `left`.
    #[op(linalg, exact_out)]
    fn solve_triangular(
        &self,
        #[name("B")] b: &Tensor,
        #[keyword] upper: bool,
        #[default(true)] left: bool,
        #[default(false)] unitriangular: bool,
    ) -> Result<Tensor> {
        let part = Triangular { upper, unit: unitriangular };
        let b =
            if promotion::can_cast(b.dtype(), self.dtype()) { b.to_dtype(self.dtype())? } else { b.clone() };
        check_system(self, &b, left)?;
        if left {
            return part.solve(self, &b);
        }
        part.transposed().solve(&self.matrix_transpose()?, &b.matrix_transpose()?)?.matrix_transpose()
    }

    /// The `X` with `A @ X = input` for triangular `A` or its transpose, and a copy of `A`.
    #[op(function, method, exact_out, hidden, returns(solution, cloned_coefficient))]
    fn triangular_solve(
        &self,
        #[name("A")] a: &Tensor,
        #[default(true)] upper: bool,
        #[default(false)] transpose: bool,
        #[default(false)] unitriangular: bool,
    ) -> Result<(Tensor, Tensor)> {
        check_system(a, self, true)?;
        let part = Triangular { upper: upper != transpose, unit: unitriangular };
        let solution = part.solve(&if transpose { a.matrix_transpose()? } else { a.clone() }, self)?;
        let shape = Matrices::of(&solution)?.each(&a.shape()[a.dim() - 2..]);
        Ok((solution, a.expand(&shape)?.copy()?))
    }
}

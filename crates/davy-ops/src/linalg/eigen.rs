//! Eigenvalues and eigenvectors.

use davy_core::prelude::*;
use davy_linalg::Field;

use super::batch::{First, for_each_item, refusal, with_field};
use super::matrices::{Matrices, diagonals, minus_adjoint, over_gaps, product_through};
use super::solve::Factored;
use crate::reduce::apply_pair;
use crate::*;

/// How fast a loss may change with a vector's phase before it is refused: in itself, and relative to how
/// fast it changes with the vectors' directions.
const PHASE_TOLERANCE: (f64, f64) = (1e-2, 1e-3);

/// `turns` holds the products of complex vectors with their gradients.
pub fn require_free_of_phase(turns: &Tensor) -> Result<()> {
    let (turns, (absolute, relative)) = (turns.detach(), PHASE_TOLERANCE);
    let size = turns.vector_norm_with(2, Some(&[-2, -1]), false, None)?.unsqueeze(-1)?;
    let depends = diagonals(&turns)?.imag()?.abs()?.gt(&size.mul(relative)?.add(absolute)?)?;
    require_none(Fault::DependsOnPhase, &depends.any_with(Some(&[-1]), false)?)
}

/// Gives the values, and then the vectors.
#[derive(Serialize, Deserialize)]
struct Eigen {
    /// Whether only the lower triangle is read.
    hermitian: bool,
    vectors: bool,
}

#[typetag::serde(name = "eig")]
impl Primitive for Eigen {
    fn name(&self) -> &'static str {
        if self.hermitian { "eigh" } else { "eig" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [a] = operands(inputs)?;
        let (form, dtype) = (Matrices::of(a)?.square()?, a.dtype());
        let [of_values, of_vectors] =
            if self.hermitian { [dtype.real(), dtype] } else { [promotion::complex_of(dtype); 2] };
        let vectors = self.vectors.then(|| form.spec(of_vectors, form.rows, form.rows));
        Ok([Spec::new(of_values, form.each(shape![form.rows]))].into_iter().chain(vectors).collect())
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (rank, dtype) = (inputs[0].sizes().len() - 2, inputs[0].dtype());
        if self.hermitian {
            return with_field!(dtype, T => for_each_item(rank, inputs, outputs, First::Apart, move |items| {
                let (a, values) = items.next().zip(items.next()).expect("there are two tensors");
                T::eigh(a, values.data, items.next()).map_err(refusal)
            }));
        }
        for_each_item(rank, inputs, outputs, First::Apart, move |items| {
            let (a, values) = items.next().zip(items.next()).expect("there are two tensors");
            davy_linalg::eig(a, !dtype.is_complex(), values.data, items.next()).map_err(refusal)
        })
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::OUTPUTS
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        ensure!(self.vectors, NotImplemented, "eigenvalues have no derivative without their vectors");
        let (values, v, of_values) = (call.output(0), call.output(1), call.grad_or_zeros(0)?);
        let v_h = v.adjoint()?;
        // The gradient in the basis of the eigenvectors.
        let inner = match call.grad_of(1) {
            None if self.hermitian => return call.each(|_| product_through(v, &of_values, &v_h)),
            None => of_values.diag_embed()?,
            Some(of_v) => {
                let turns = v_h.matmul(of_v)?;
                if turns.dtype().is_complex() {
                    require_free_of_phase(&turns)?;
                }
                // Only changes that keep the vectors orthonormal, or else of length one, can happen.
                let turns = match self.hermitian {
                    true => minus_adjoint(&turns)?.mul(0.5)?,
                    false => turns.sub(&v_h.matmul(v)?.mul(&diagonals(&turns)?.real()?.unsqueeze(-2)?)?)?,
                };
                over_gaps(&turns, &values.conj()?)?.add(&of_values.diag_embed()?)?
            }
        };
        let right = inner.matmul(&v_h)?;
        call.each(|_| match self.hermitian {
            true => v.matmul(&right),
            false if call.dtype(0).is_complex() => Factored::new(v, false)?.0.solve(&right, true),
            false => Factored::new(v, false)?.0.solve(&right, true)?.real(),
        })
    }
}

fn only_values(matrices: &Tensor, hermitian: bool) -> Result<Tensor> {
    Ok(apply_many(Eigen { hermitian, vectors: matrices.is_tracked() }, &[matrices])?.swap_remove(0))
}

/// The matrices, with the triangle that `uplo` names as their lower one.
fn with_lower(matrices: &Tensor, uplo: &str) -> Result<Tensor> {
    Matrices::of(matrices)?.square()?;
    match uplo {
        "L" | "l" => Ok(matrices.clone()),
        "U" | "u" => matrices.adjoint(),
        _ => bail!(Runtime, "UPLO must be 'L' or 'U', not '{uplo}'"),
    }
}

/// Eigenvalues and eigenvectors. The sign or phase of each vector is arbitrary.
#[ops]
impl EigenOps for Tensor {
    /// The complex eigenvalues, in no set order, and eigenvectors of length one as columns.
    #[op(linalg, out, returns(eigenvalues, eigenvectors))]
    fn eig(&self) -> Result<(Tensor, Tensor)> {
        apply_pair(Eigen { hermitian: false, vectors: true }, &[self])
    }

    /// The complex eigenvalues, in no set order.
    #[op(linalg, out)]
    fn eigvals(&self) -> Result<Tensor> {
        only_values(self, false)
    }

    /// The ascending eigenvalues and orthonormal eigenvectors of Hermitian matrices, of which only the
    /// lower triangle is read, or with a `UPLO` of "U" the upper.
    #[op(linalg, exact_out, returns(eigenvalues, eigenvectors))]
    fn eigh(
        &self,
        #[default("L")]
        #[name("UPLO")]
        uplo: &str,
    ) -> Result<(Tensor, Tensor)> {
        apply_pair(Eigen { hermitian: true, vectors: true }, &[&with_lower(self, uplo)?])
    }

    /// The eigenvalues of `eigh`.
    #[op(linalg, exact_out)]
    fn eigvalsh(
        &self,
        #[default("L")]
        #[name("UPLO")]
        uplo: &str,
    ) -> Result<Tensor> {
        only_values(&with_lower(self, uplo)?, true)
    }
}

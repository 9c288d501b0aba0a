//! QR factorisation, and products of Householder reflectors.

use davy_core::prelude::*;
use davy_linalg::Field;

use super::batch::{First, for_each, refusal, with_field};
use super::matrices::{Matrices, hermitian_part, identity_like, nothing, require_same_type};
use super::triangular::{UNIT_UPPER, UPPER};
use crate::reduce::apply_pair;
use crate::*;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Qr {
    Reduced,
    Complete,
    /// Q has no columns.
    OnlyR,
    /// R with the reflectors below it, and their scales.
    Packed,
}

#[typetag::serde(name = "qr")]
impl Primitive for Qr {
    fn name(&self) -> &'static str {
        if *self == Qr::Packed { "geqrf" } else { "qr" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [a] = operands(inputs)?;
        let form @ Matrices { rows, columns, .. } = Matrices::of(a)?;
        let (k, spec) = (form.shorter(), |rows: &Dim, columns: &Dim| form.spec(a.dtype(), rows, columns));
        Ok(match self {
            Qr::Reduced => smallvec![spec(rows, &k), spec(&k, columns)],
            Qr::Complete => smallvec![spec(rows, rows), spec(rows, columns)],
            Qr::OnlyR => smallvec![spec(rows, &0.into()), spec(&k, columns)],
            Qr::Packed => smallvec![spec(rows, columns), Spec::new(a.dtype(), form.each(&[k]))],
        })
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_field!(inputs[0].dtype(), T => match self {
            Qr::Packed => {
                for_each(inputs, outputs, First::Overwritten, |[a, tau]| T::reflectors(a, tau.data).map_err(refusal))
            }
            _ => for_each(inputs, outputs, First::Apart, |[a, q, r]| T::qr(a, q, r).map_err(refusal)),
        })
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        Ok(super::stablehlo::qr(call, *self == Qr::Packed))
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::OUTPUTS
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        ensure!(*self != Qr::Packed, NotImplemented, "geqrf has no derivative; linalg.qr has one");
        ensure!(
            *self != Qr::OnlyR,
            Runtime,
            "the derivative of qr needs Q, so mode must be 'reduced', not 'r'"
        );
        let (q, r) = (call.output(0), call.output(1));
        let Matrices { rows: k, columns, .. } = Matrices::of(r)?;
        ensure!(
            *self == Qr::Reduced || k.require_le(columns),
            Runtime,
            "a complete qr of {k} by {columns} matrices has no derivative, since the last columns of Q are arbitrary"
        );
        // A wide matrix is a square one, and further columns that are Q times those of R.
        let split = |x: &Tensor| -> Result<_> { Ok((x.narrow(-1, 0, k)?, x.narrow(-1, k, columns - k)?)) };
        let ((square, further), (of_square, of_further)) = (split(r)?, split(&call.grad_or_zeros(1)?)?);
        let mut of_q = call.grad_or_zeros(0)?;
        if k != columns {
            of_q = of_q.add(&q.matmul(&further.matmul(&of_further.adjoint()?)?)?)?;
        }
        let inner = of_square.matmul(&square.adjoint()?)?.sub(&q.adjoint()?.matmul(&of_q)?)?;
        let mirrored = hermitian_part(&inner.triu()?.add(&inner.triu_with(1)?)?)?;
        let first = UPPER.solve_adjoint_right(&square, &of_q.add(&q.matmul(&mirrored)?)?)?;
        call.each(|_| Tensor::cat_with(&[first.clone(), q.matmul(&of_further)?], -1))
    }
}

/// `target` times the product of the reflectors, or its adjoint, from the left. With `D = diag(tau)` and `S`
/// the part of `V^H V` above the diagonal, that product is `I - V inverse(I + D S) D V^H`.
fn reflect(packed: &Tensor, tau: &Tensor, target: &Tensor, adjoint: bool) -> Result<Tensor> {
    let below = packed.narrow(-1, 0, tau.size(-1)?)?.tril_with(-1)?;
    let (v, tau) = (below.add(&identity_like(&below)?)?, tau.unsqueeze(-1)?);
    let v_h = v.adjoint()?;
    let (coupling, along) = (tau.mul(&v_h.matmul(&v)?)?, v_h.matmul(target)?);
    let amounts = match adjoint {
        true => tau.conj()?.mul(&UNIT_UPPER.solve_adjoint(&coupling, &along)?)?,
        false => UNIT_UPPER.solve(&coupling, &tau.mul(&along)?)?,
    };
    target.sub(&v.matmul(&amounts)?)
}

/// The number of reflectors.
fn check_scales<'a>(packed: &Tensor, tau: &'a Tensor) -> Result<&'a Dim> {
    let form = Matrices::of_any_type(packed)?;
    match tau.shape().split_last() {
        Some((count, batch))
            if Dim::require_all_eq(batch, form.batch) && count.require_le(form.shorter()) =>
        {
            require_same_type(packed, tau).map(|()| count)
        }
        _ => bail!(
            Runtime,
            "tau of shape {:?} does not fit reflectors of shape {:?}",
            tau.shape(),
            packed.shape()
        ),
    }
}

/// QR factorisation, and products of Householder reflectors. The signs are LAPACK's.
#[ops]
impl QrOps for Tensor {
    /// Orthonormal columns and an upper triangle with `Q @ R = input`. With the `mode` "complete" `Q` is
    /// square, and with "r" it is left empty.
    #[op(linalg, exact_out, returns(Q, R))]
    fn qr(&self, #[default("reduced")] mode: &str) -> Result<(Tensor, Tensor)> {
        match mode {
            "reduced" => apply_pair(Qr::Reduced, &[self]),
            "complete" => apply_pair(Qr::Complete, &[self]),
            "r" => Ok((nothing(self.dtype(), self)?, apply_pair(Qr::OnlyR, &[self])?.1)),
            _ => bail!(Runtime, "mode must be 'reduced', 'complete' or 'r', not '{mode}'"),
        }
    }

    /// As `linalg.qr`, reduced if `some` and otherwise complete.
    #[op(function, method, out, hidden, name = "qr", returns(Q, R))]
    fn qr_of_some(&self, #[default(true)] some: bool) -> Result<(Tensor, Tensor)> {
        apply_pair(if some { Qr::Reduced } else { Qr::Complete }, &[self])
    }

    /// The `R` of a QR factorisation with the reflectors of `Q` below its diagonal, and their scales.
    #[op(function, method, out, returns(a, tau))]
    fn geqrf(&self) -> Result<(Tensor, Tensor)> {
        apply_pair(Qr::Packed, &[self])
    }

    /// The first columns of the product of the reflectors that `geqrf` returns.
    #[op(linalg, out)]
    fn householder_product(&self, tau: &Tensor) -> Result<Tensor> {
        Matrices::of(self)?.tall()?;
        check_scales(self, tau)?;
        reflect(self, tau, &identity_like(self)?, false)
    }

    /// As `linalg.householder_product`, with `input2` for `tau`.
    #[op(function, method, out, hidden)]
    fn orgqr(&self, input2: &Tensor) -> Result<Tensor> {
        self.householder_product(input2)
    }

    /// Multiplies `input3` by the `Q` of `geqrf`'s results, or by `Q.mH` if `transpose`, on one side.
    #[op(function, method, exact_out)]
    fn ormqr(
        &self,
        input2: &Tensor,
        input3: &Tensor,
        #[default(true)] left: bool,
        #[default(false)] transpose: bool,
    ) -> Result<Tensor> {
        let (form, other) = (Matrices::of_any_type(self)?, Matrices::of_any_type(input3)?);
        let (count, wanted) = (check_scales(self, input2)?, form.shorter());
        ensure!(
            count.require_eq(&wanted),
            Runtime,
            "tau must hold {wanted} scales for each matrix, not {count}"
        );
        ensure!(
            Dim::require_all_eq(form.batch, other.batch)
                && form.rows.require_eq(if left { other.rows } else { other.columns }),
            Runtime,
            "reflectors of shape {:?} cannot multiply shape {:?} with left={left}",
            self.shape(),
            input3.shape()
        );
        Matrices::of(self)?;
        require_same_type(self, input3)?;
        if left {
            return reflect(self, input2, input3, transpose);
        }
        reflect(self, input2, &input3.adjoint()?, !transpose)?.adjoint()
    }
}

//! LU factorisation with partial pivoting. A pivot is the row, from one, that was swapped with its own.

use davy_core::prelude::*;
use davy_linalg::Field;

use super::batch::{First, for_each, for_each_item, swaps, whole, with_field};
use super::matrices::{Matrices, check_system, identity_like, joined, nothing};
use super::triangular::{UNIT_LOWER, UPPER};
use crate::*;

/// The packed factors, the pivots, and the position from one of the first zero on the diagonal.
#[derive(Serialize, Deserialize)]
struct Lu;

#[typetag::serde(name = "lu_factor")]
impl Primitive for Lu {
    fn name(&self) -> &'static str {
        "lu_factor"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [a] = operands(inputs)?;
        let form = Matrices::of(a)?;
        let fits = form.rows.get().is_none_or(|rows| i32::try_from(rows).is_ok());
        ensure!(
            fits,
            Runtime,
            "pivots are int32, so a matrix has at most {} rows, not {}",
            i32::MAX,
            form.rows
        );
        Ok(smallvec![
            form.spec(a.dtype(), form.rows, form.columns),
            Spec::new(DType::Int32, form.each(&[form.shorter()])),
            Spec::new(DType::Int32, form.batch),
        ])
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_field!(inputs[0].dtype(), T => for_each(inputs, outputs, First::Overwritten, |[a, pivots, info]| {
            let swaps = T::lu(davy_linalg::Matrix { data: a.data, ..a });
            let zero = (0..swaps.len()).find(|k| a.data[k * (a.rows + 1)] == T::default());
            pivots.data.iter_mut().zip(swaps).for_each(|(pivot, row)| *pivot = whole(row + 1));
            info.data[0] = whole(zero.map_or(0, |k| k + 1));
            Ok(())
        }))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        Ok(super::stablehlo::lu(call))
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::output(0) | Saves::output(1)
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let (packed, grad) = (call.output(0), call.grad());
        let form @ Matrices { rows, columns, .. } = Matrices::of(packed)?;
        let k = form.shorter();
        // The square corner, what lies beside it and what lies below it; one of those two is empty.
        let blocks = |x: &Tensor| -> Result<_> {
            let top = x.narrow(-2, 0, &k)?;
            let below = x.narrow(-2, &k, rows - &k)?.narrow(-1, 0, &k)?;
            Ok((top.narrow(-1, 0, &k)?, top.narrow(-1, &k, columns - &k)?, below))
        };
        let ((corner, beside, below), (of_corner, of_beside, of_below)) = (blocks(packed)?, blocks(grad)?);
        let of_beside = UNIT_LOWER.solve_adjoint(&corner, &of_beside)?;
        let of_below = UPPER.solve_adjoint_right(&corner, &of_below)?;
        let of_l = of_corner.sub(&of_beside.matmul(&beside.adjoint()?)?)?;
        let of_u = of_corner.sub(&below.adjoint()?.matmul(&of_below)?)?;
        let (l, u) = unpack(&corner)?;
        let inner = l.adjoint()?.matmul(&of_l)?.tril_with(-1)?.add(&of_u.matmul(&u.adjoint()?)?.triu()?)?;
        let of_corner = UPPER.solve_adjoint_right(&corner, &UNIT_LOWER.solve_adjoint(&corner, &inner)?)?;
        let top = Tensor::cat_with(&[of_corner, of_beside], -1)?;
        let swapped = Tensor::cat_with(&[top, of_below.constant_pad_nd(shape![0, columns - &k])?], -2)?;
        call.each(|_| swap_rows(&swapped, call.output(1), true))
    }
}

/// The order in which rows lie after the swaps of the pivots, or after undoing them.
#[derive(Serialize, Deserialize)]
struct RowOrder {
    rows: Dim,
    undo: bool,
}

#[typetag::serde(name = "pivots_to_order")]
impl Primitive for RowOrder {
    fn name(&self) -> &'static str {
        "lu_unpack"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [pivots] = operands(inputs)?;
        let fitting = pivots.shape().split_last().filter(|(count, _)| count.require_le(&self.rows));
        let Some((_, batch)) = fitting else {
            bail!(Runtime, "pivots of shape {:?} do not fit {} rows", pivots.shape(), self.rows)
        };
        Spec::new(DType::Int64, joined(batch, shape![&self.rows])).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let undo = self.undo;
        for_each_item::<f64>(inputs[0].sizes().len() - 1, inputs, outputs, First::Apart, move |items| {
            let (pivots, order) = items.next().zip(items.next()).expect("there are two tensors");
            order.data.iter_mut().enumerate().for_each(|(row, at)| *at = whole(row));
            let swaps = swaps(pivots.data, order.rows)?.into_iter().enumerate();
            let swap = |(row, other)| order.data.swap(row, other);
            if undo {
                swaps.rev().for_each(swap)
            } else {
                swaps.for_each(swap)
            }
            Ok(())
        })
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        super::stablehlo::row_order(call.inputs[0], &self.rows, self.undo).reshape(call.shape()).only()
    }
}

fn swap_rows(matrices: &Tensor, pivots: &Tensor, undo: bool) -> Result<Tensor> {
    let order = apply(RowOrder { rows: matrices.size(-2)?.clone(), undo }, &[pivots])?.unsqueeze(-1)?;
    let shape = broadcast_shapes(matrices.shape(), order.shape())?;
    matrices.expand(&shape)?.gather(-2, &order.expand(&shape)?)
}

fn unpack(packed: &Tensor) -> Result<(Tensor, Tensor)> {
    let k = Matrices::of_any_type(packed)?.shorter();
    let below = packed.narrow(-1, 0, &k)?.tril_with(-1)?;
    Ok((below.add(&identity_like(&below)?)?, packed.narrow(-2, 0, &k)?.triu()?))
}

/// Checks that there is a pivot for each element of each diagonal.
pub fn check_pivots(packed: &Tensor, pivots: &Tensor) -> Result<()> {
    let form = Matrices::of_any_type(packed)?;
    let (wanted, given) = (form.each(&[form.shorter()]), pivots.shape());
    ensure!(
        Dim::require_all_eq(&wanted, given),
        Runtime,
        "the pivots must have shape {wanted:?}, not {given:?}"
    );
    ensure!(pivots.dtype().is_integer(), Runtime, "the pivots must be integers, not {}", pivots.dtype());
    Ok(())
}

/// LU factorisation with partial pivoting, and what is solved with it.
#[ops]
impl LuOps for Tensor {
    /// As `lu_factor`, with the position from 1 of the first zero on the diagonal, or 0, for an error.
    #[op(linalg, exact_out, returns(LU, pivots, info))]
    fn lu_factor_ex(
        &self,
        #[keyword]
        #[default(true)]
        pivot: bool,
        #[default(false)] check_errors: bool,
    ) -> Result<(Tensor, Tensor, Tensor)> {
        ensure!(pivot, Runtime, "pivot=False is not supported on the CPU");
        let results = apply_many(Lu, &[self])?;
        if check_errors {
            require_none(Fault::Singular, &results[2])?;
        }
        Ok((results[0].clone(), results[1].clone(), results[2].clone()))
    }

    /// `L` below the diagonal and `U` from it up in one matrix, and the row from 1 swapped with each row.
    #[op(linalg, exact_out, returns(LU, pivots))]
    fn lu_factor(
        &self,
        #[keyword]
        #[default(true)]
        pivot: bool,
    ) -> Result<(Tensor, Tensor)> {
        self.lu_factor_ex_with(pivot, true).map(|(packed, pivots, _)| (packed, pivots))
    }

    /// The results of `linalg.lu_factor_ex`; the last only with `get_infos`.
    #[op(function, method, out, hidden, name = "lu")]
    fn packed_lu(
        &self,
        #[default(true)] pivot: bool,
        #[default(false)] get_infos: bool,
    ) -> Result<Vec<Tensor>> {
        let (packed, pivots, info) = self.lu_factor_ex_with(pivot, false)?;
        Ok([packed, pivots].into_iter().chain(get_infos.then_some(info)).collect())
    }

    /// A permutation, a lower triangle with ones on its diagonal and an upper one, with `P @ L @ U = input`.
    #[op(linalg, exact_out, returns(P, L, U))]
    fn lu(
        &self,
        #[keyword]
        #[default(true)]
        pivot: bool,
    ) -> Result<(Tensor, Tensor, Tensor)> {
        let (packed, pivots, _) = self.lu_factor_ex_with(pivot, false)?;
        Tensor::lu_unpack(&packed, &pivots)
    }

    /// The factors of `linalg.lu` from the results of `linalg.lu_factor`. What is not unpacked is empty.
    #[op(function, exact_out, returns(P, L, U))]
    fn lu_unpack(
        #[name("LU_data")] packed: &Tensor,
        #[name("LU_pivots")] pivots: &Tensor,
        #[default(true)] unpack_data: bool,
        #[default(true)] unpack_pivots: bool,
    ) -> Result<(Tensor, Tensor, Tensor)> {
        let (rows, empty) = (Matrices::of_any_type(packed)?.rows, || nothing(packed.dtype(), packed));
        let permutation = if unpack_pivots {
            check_pivots(packed, pivots)?;
            let order = apply(RowOrder { rows: rows.clone(), undo: true }, &[pivots])?.unsqueeze(-1)?;
            order.eq(&Tensor::positions(rows, packed.device())?)?.to_dtype(packed.dtype())?
        } else {
            empty()?
        };
        let (l, u) = if unpack_data { unpack(packed)? } else { (empty()?, empty()?) };
        Ok((permutation, l, u))
    }

    /// The `X` with `A @ X = B`, or `X @ A = B` unless `left`, from the results of `lu_factor` for `A`,
    /// or for `A.mH` if `adjoint`.
    #[op(linalg, exact_out)]
    fn lu_solve(
        #[name("LU")] packed: &Tensor,
        pivots: &Tensor,
        #[name("B")] b: &Tensor,
        #[keyword]
        #[default(true)]
        left: bool,
        #[default(false)] adjoint: bool,
    ) -> Result<Tensor> {
        check_system(packed, b, left)?;
        check_pivots(packed, pivots)?;
        if !left {
            return Tensor::lu_solve_with(packed, pivots, &b.adjoint()?, true, !adjoint)?.adjoint();
        }
        if adjoint {
            return swap_rows(
                &UNIT_LOWER.solve_adjoint(packed, &UPPER.solve_adjoint(packed, b)?)?,
                pivots,
                true,
            );
        }
        UPPER.solve(packed, &UNIT_LOWER.solve(packed, &swap_rows(b, pivots, false)?)?)
    }

    /// The `X` with `A @ X = input`, from the results of `linalg.lu_factor` for `A`.
    #[op(function, method, exact_out, hidden, name = "lu_solve")]
    fn solved_by_lu(
        &self,
        #[name("LU_data")] packed: &Tensor,
        #[name("LU_pivots")] pivots: &Tensor,
    ) -> Result<Tensor> {
        Tensor::lu_solve(packed, pivots, self)
    }
}

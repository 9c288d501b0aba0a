//! Determinants, from the diagonal of the LU factors.

use davy_core::prelude::*;

use super::batch::{First, for_each_item};
use super::lu::check_pivots;
use super::matrices::{Matrices, diagonals};
use super::solve::Factored;
use crate::reduce::apply_pair;
use crate::*;

/// Takes the fields of [`Factored`].
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Determinant {
    Plain,
    SignAndLogarithm,
}

fn determinant(factored: &Factored) -> Result<Tensor> {
    apply(Determinant::Plain, &[&factored.packed, &factored.pivots, &factored.matrices])
}

/// Replaces zero pivots by tiny ones. The determinant times the inverse is then the adjugate still.
fn nudged(factored: Factored) -> Result<Factored> {
    let packed = &factored.packed;
    let size = packed.triu()?.vector_norm_with(1, Some(&[-2, -1]), false, None)?.unsqueeze(-1)?;
    let tiny = size.eq(0)?.choose(1, &size)?.mul(limits::epsilon(packed.dtype()).powf(1.5))?;
    let packed = packed.add(&diagonals(packed)?.eq(0)?.choose(&tiny, 0)?.diag_embed()?)?;
    Ok(Factored { packed, ..factored })
}

#[typetag::serde(name = "determinant")]
impl Primitive for Determinant {
    fn name(&self) -> &'static str {
        if *self == Determinant::Plain { "det" } else { "slogdet" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [packed, pivots, _] = operands(inputs)?;
        let (batch, dtype) = (Matrices::of(packed)?.square()?.batch, packed.dtype());
        check_pivots(packed, pivots)?;
        let logarithm = (*self == Determinant::SignAndLogarithm).then(|| Spec::new(dtype.real(), batch));
        Ok([Spec::new(dtype, batch)].into_iter().chain(logarithm).collect())
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (packed, rank) = (inputs[0], inputs[0].sizes().len() - 2);
        let mut strides = davy_kernels::layout::Sizes::from_slice(&packed.strides()[..=rank]);
        strides[rank] += packed.strides()[rank + 1];
        let layout = davy_kernels::layout::Layout::new(inputs[1].sizes().into(), strides, 0);
        let layout = layout.expect("a diagonal fits where its matrix does");
        let inputs = [View::new(packed.data(), &layout, packed.dtype()), inputs[1]];
        // A complex product would turn an infinite real one into NaN.
        let is_complex = packed.dtype().is_complex();
        let times = move |x: Complex64, y: Complex64| {
            if is_complex { x * y } else { (x.re * y.re).into() }
        };
        for_each_item::<Complex64>(rank, &inputs, outputs, First::Apart, move |items| {
            let mut next = || items.next().map(|item| item.data).unwrap_or_default();
            let (diagonal, pivots, first, logarithm) = (next(), next(), next(), next());
            let swaps = pivots.iter().zip(1..).filter(|(pivot, row)| pivot.re != f64::from(*row)).count();
            let parity = Complex64::from(if swaps % 2 == 0 { 1.0 } else { -1.0 });
            if let [logarithm] = logarithm {
                *logarithm = diagonal.iter().fold(0.0, |sum, x| sum + x.norm().ln()).into();
                diagonal.iter_mut().for_each(|x| *x = sign(*x));
            }
            first[0] = diagonal.iter().copied().fold(parity, times);
            Ok(())
        })
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        Ok(super::stablehlo::determinant(call))
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::INPUTS | Saves::output(0).when(*self == Determinant::SignAndLogarithm)
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let mut factored = Factored::saved(call, 0);
        // The gradient of the determinant's complex logarithm.
        let factor = match (self, call.grad_of(0)) {
            (Determinant::Plain, _) => {
                factored = nudged(factored)?;
                call.grad().mul(&determinant(&factored)?.conj()?)?
            }
            (_, Some(of_sign)) if of_sign.dtype().is_complex() => {
                Tensor::complex(&call.grad_or_zeros(1)?, &call.output(0).conj()?.mul(of_sign)?.imag()?)?
            }
            _ => call.grad_or_zeros(1)?,
        };
        call.each(|_| factored.inverse(true)?.mul(&factor.unsqueeze(-1)?.unsqueeze(-1)?))
    }
}

fn sign(x: Complex64) -> Complex64 {
    match x.im {
        0.0 => f64::from(i8::from(x.re > 0.0) - i8::from(x.re < 0.0)).into(),
        _ => x / x.norm(),
    }
}

/// Determinants.
#[ops]
impl DeterminantOps for Tensor {
    /// The determinant of each matrix.
    #[op(function, method, linalg, exact_out)]
    fn det(&self) -> Result<Tensor> {
        determinant(&Factored::new(self, false)?.0)
    }

    /// The sign of each determinant, and the logarithm of its magnitude.
    #[op(function, method, exact_out, returns(sign, logabsdet))]
    fn slogdet(&self) -> Result<(Tensor, Tensor)> {
        let Factored { packed, pivots, .. } = Factored::new(self, false)?.0;
        apply_pair(Determinant::SignAndLogarithm, &[&packed, &pivots, self])
    }

    /// The sign of each determinant, and the logarithm of its magnitude.
    #[op(linalg, exact_out, hidden, name = "slogdet", returns(sign, logabsdet))]
    fn linalg_slogdet(&self) -> Result<(Tensor, Tensor)> {
        self.slogdet()
    }

    /// The logarithm of each determinant; NaN where a real one is negative.
    #[op(function, method)]
    fn logdet(&self) -> Result<Tensor> {
        let (sign, logarithm) = self.slogdet()?;
        if sign.dtype().is_complex() {
            return Tensor::complex(&logarithm, &sign.angle()?);
        }
        sign.lt(0)?.choose(f64::NAN, &logarithm)
    }
}

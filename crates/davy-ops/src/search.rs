//! Finding values among sorted ones.

use bytemuck::cast_slice;
use davy_core::prelude::*;
use davy_kernels::search::insertion_points;

use crate::forms::choosing;
use crate::patterns::coordinates;
use crate::*;

/// Its inputs are the sorted rows and the values, of one type.
#[derive(Serialize, Deserialize)]
struct Search {
    right: bool,
}

#[typetag::serde(name = "search_sorted")]
impl Primitive for Search {
    fn name(&self) -> &'static str {
        "searchsorted"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [sorted, values] = operands(inputs)?;
        let fits = match (sorted.shape(), values.shape()) {
            ([_], _) => true,
            ([rows @ .., _], [others @ .., _]) => Dim::require_all_eq(rows, others),
            _ => false,
        };
        ensure!(
            fits,
            Runtime,
            "the sorted shape {:?} must be a vector's, or differ from {:?} in the last size only",
            sorted.shape(),
            values.shape()
        );
        let ordered = sorted.dtype() == values.dtype() && !sorted.dtype().is_complex();
        ensure!(ordered, NotImplemented, "{} and {} numbers have no order", sorted.dtype(), values.dtype());
        Spec::shaped_as(DType::Int64, values).only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let rows = inputs[0].sizes().iter().rev().skip(1).product();
        with_lane!(inputs[0].dtype(), T => {
            let (sorted, values) = (inputs[0].dense::<T>()?, inputs[1].dense::<T>()?);
            insertion_points(cast_slice(&sorted), cast_slice(&values), T::DTYPE, rows, self.right, outputs[0].data());
        });
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        choosing::insertion_points(call.wide(0), call.wide(1), self.right).only()
    }
}

/// Both as tensors of the type in which they are compared, without history.
fn comparable(tensor: &Tensor, other: Operand) -> Result<[Tensor; 2]> {
    let (dtype, other) = match other {
        Operand::Tensor(other) => (promotion::result_type(&[tensor.into(), other.into()]), other.detach()),
        number => {
            // Integers are compared in full, since the number may lie outside a narrow type.
            let dtype = promotion::widened(promotion::result_type(&[tensor.into(), number]));
            (dtype, tensor.new_zeros_with(&[], dtype.into())?.copy_(number)?)
        }
    };
    Ok([tensor.detach().to_dtype(dtype)?, other.to_dtype(dtype)?])
}

fn membership(elements: &Tensor, set: &Tensor, invert: bool) -> Result<Tensor> {
    let sorted = set.flatten()?.sort()?.0;
    let [first, end] = [false, true].map(|right| apply(Search { right }, &[&sorted, elements]));
    if invert { first?.eq(&end?) } else { first?.ne(&end?) }
}

/// Finding values among sorted ones.
#[ops]
impl SearchOps for Tensor {
    /// Where each of `input` would go in its sorted row: before equal elements, or with `right` after
    /// them. `sorter` holds the indices that sort the rows, if they are not sorted yet.
    #[op(function, exact_out)]
    fn searchsorted(
        sorted_sequence: &Tensor,
        input: Operand,
        #[keyword]
        #[default(false)]
        out_int32: bool,
        #[default(false)] right: bool,
        side: Option<&str>,
        sorter: Option<&Tensor>,
    ) -> Result<Tensor> {
        let right = match (side, right) {
            (None, _) | (Some("left"), false) => right,
            (Some("right"), _) => true,
            (Some(side), _) => {
                bail!(Runtime, "side must be 'left' or 'right' and agree with right, not '{side}'")
            }
        };
        if let Some(len) = sorted_sequence.shape().last().and_then(Dim::get).filter(|_| out_int32) {
            let most = i64::from(i32::MAX);
            ensure!(
                len <= most,
                Runtime,
                "with out_int32, a sorted row has at most {most} elements, not {len}"
            );
        }
        let [mut sorted, values] = comparable(sorted_sequence, input)?;
        if let Some(sorter) = sorter {
            let fits = Dim::require_all_eq(sorter.shape(), sorted.shape());
            ensure!(fits, Runtime, "sorter must have shape {:?}, not {:?}", sorted.shape(), sorter.shape());
            sorted = sorted.gather(-1, sorter)?;
        }
        apply(Search { right }, &[&sorted, &values])?.to_dtype(if out_int32 {
            DType::Int32
        } else {
            DType::Int64
        })
    }

    /// The number of the bucket, between sorted `boundaries`, into which each element falls.
    #[op(function, exact_out)]
    fn bucketize(
        input: Operand,
        boundaries: &Tensor,
        #[keyword]
        #[default(false)]
        out_int32: bool,
        #[default(false)] right: bool,
    ) -> Result<Tensor> {
        ensure!(boundaries.dim() == 1, Runtime, "boundaries must be a vector, not {boundaries:?}");
        Tensor::searchsorted_with(boundaries, input, out_int32, right, None, None)
    }

    /// Whether each of `elements` is among `test_elements`. It is right also without `assume_unique`.
    #[op(function, exact_out)]
    fn isin(
        elements: &Tensor,
        test_elements: Operand,
        #[keyword]
        #[default(false)]
        #[name("assume_unique")]
        _assume_unique: bool,
        #[default(false)] invert: bool,
    ) -> Result<Tensor> {
        let [elements, set] = comparable(elements, test_elements)?;
        membership(&elements, &set, invert)
    }

    /// Whether a number is among `test_elements`.
    #[op(function, exact_out, hidden, name = "isin")]
    fn number_isin(
        element: Scalar,
        test_elements: &Tensor,
        #[keyword]
        #[default(false)]
        #[name("assume_unique")]
        _assume_unique: bool,
        #[default(false)] invert: bool,
    ) -> Result<Tensor> {
        let [set, element] = comparable(test_elements, element.into())?;
        membership(&element, &set, invert)
    }

    /// As `nonzero`, but with `size` rows, of which those left over hold `fill_value`.
    #[op(function, method, exact_out)]
    fn nonzero_static(&self, #[keyword] size: Dim, #[default(-1)] fill_value: i64) -> Result<Tensor> {
        let ranks = Tensor::positions(&size, self.device())?;
        if self.dim() == 0 {
            return ranks.new_zeros(shape![size, 0]);
        }
        let positions = apply(Search { right: true }, &[&self.flatten()?.ne(0)?.cumsum(0)?, &ranks])?;
        let found = positions.lt(&Tensor::of_size(self.numel(), self.device())?)?.unsqueeze(1)?;
        found.choose(&Tensor::stack_with(&coordinates(&positions, self.shape())?, 1)?, fill_value)
    }
}

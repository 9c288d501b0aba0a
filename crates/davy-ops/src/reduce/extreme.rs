//! The least and the greatest elements, and where they are.

use davy_core::ops::sum::Arranged;
use davy_core::prelude::*;
use davy_kernels::reduce::{self, End};

use super::{Over, apply_pair};
use crate::forms::choosing::{fold_of, leader, no_leader};
use crate::*;

fn require_order(dtype: DType, kind: ErrorKind) -> Result<()> {
    if dtype.is_complex() {
        Err(error!(Type, "{dtype} numbers have no order").with_kind(kind))
    } else {
        Ok(())
    }
}

/// The gradient of one value chosen from all of `input`: equal shares for the elements that have it.
pub(crate) fn share_evenly(grad: &Tensor, input: &Tensor, chosen: &Tensor) -> Result<Tensor> {
    let ties = chosen.eq(chosen)?.choose(&input.eq(chosen)?, &input.ne(input)?)?;
    ties.choose(&grad.div(&ties.sum()?)?, 0)
}

/// The gradient of an op whose outputs are elements of its input, and their indices along `dim`.
pub(crate) fn return_to_indices(call: &Backward, dim: usize) -> Result<Grads> {
    let (grad, indices) = (call.grad(), call.output(1));
    call.each(|_| match call.shape(0).len() {
        0 => Ok(grad.clone()),
        rank if rank == grad.dim() => call.zeros(0)?.scatter_add_(dim as i64, indices, grad),
        _ => call.zeros(0)?.scatter_add_(
            dim as i64,
            &indices.unsqueeze(dim as i64)?,
            &grad.unsqueeze(dim as i64)?,
        ),
    })
}

#[derive(Serialize, Deserialize)]
struct Extreme {
    end: End,
    over: Over,
    /// If the extreme is NaN, `max()` gives its gradient to the NaN elements, where `amax()` gives NaN.
    nan_ties: bool,
}

#[typetag::serde(name = "extreme")]
impl Primitive for Extreme {
    fn name(&self) -> &'static str {
        [["amin", "amax"], ["min", "max"]][usize::from(self.nan_ties)][self.end as usize]
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let input = self.over.operand(inputs)?;
        require_order(input.dtype(), ErrorKind::NotImplemented)?;
        self.over.require_elements(input)?;
        self.over.spec(input, input.dtype()).only()
    }

    fn tiling(&self, ranks: &[usize]) -> Option<Tiling> {
        self.over.tiling(ranks)
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let input = Arranged::new(inputs[0], self.over.dims)?;
        Ok(reduce::extreme(self.end, input.bytes(), inputs[0].dtype(), input.extents, outputs[0].data())?)
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        call.inputs[0].fold_over(fold_of(self.end), self.over.dims).only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::INPUTS | Saves::OUTPUTS
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let (grad, input, result, dims) = (call.grad(), call.input(0), call.output(0), self.over.dims);
        call.each(|_| {
            if self.nan_ties {
                return share_evenly(grad, input, result);
            }
            let arranged = input.layout().is_ok_and(|layout| Arranged::without_copy(layout, dims).is_some());
            if arranged && input.dtype() == input.dtype().lane() && !call.is_recorded() {
                return apply(ShareAmongTies(dims), &[input, result, grad]);
            }
            let ties = input.eq(&self.over.restore(result, call)?)?;
            let counts = ties.sum_to_size(&dims.reduce(input.shape(), true))?;
            self.over.restore(grad, call)?.div(&counts)?.mul(&ties)
        })
    }
}

/// The derivative of [`Extreme`] in one pass. It takes the input, the result and its gradient.
#[derive(Serialize, Deserialize)]
struct ShareAmongTies(DimSet);

#[typetag::serde(name = "share_among_ties")]
impl Primitive for ShareAmongTies {
    fn name(&self) -> &'static str {
        "share_among_ties"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input, winners, amounts] = operands(inputs)?;
        let lines = Dim::product(&self.0.reduce(input.shape(), false));
        let counted = [winners, amounts].iter().all(|each| may_match(&[each.numel()], shape![&lines]));
        let arranged = input.layout().is_ok_and(|layout| Arranged::without_copy(layout, self.0).is_some());
        let real = matches!(input.dtype(), DType::Float32 | DType::Float64);
        ensure_suited(inputs, self.0.lies_within(input.dim()) && counted && arranged && real)?;
        Spec::like(input).ordered_like(&inputs[..1]).only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let extents = Arranged::without_copy(&inputs[0], self.0).expect("the caller has checked the layout");
        with_real!(inputs[0].dtype(), T => {
            let (winners, amounts) = (inputs[1].dense::<T>()?, inputs[2].dense::<T>()?);
            let [winners, amounts] = [&winners[..], &amounts[..]].map(bytemuck::cast_slice);
            reduce::share_among_ties(inputs[0].data(), T::DTYPE, extents, winners, amounts, outputs[0].data());
        });
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let input = call.inputs[0];
        let [winners, amounts] =
            [1, 2].map(|at| call.inputs[at].reshape(&self.0.reduce(&input.shape(), true)));
        let ties = input.alike(input.eq(winners));
        (ties * (amounts / ties.sum(self.0))).only()
    }
}

fn extreme(end: End, input: &Tensor, dims: Option<&[i64]>, keepdim: bool, nan_ties: bool) -> Result<Tensor> {
    if dims.is_none_or(<[i64]>::is_empty) && !input.numel().require_ge(1) {
        let error = error!(Runtime, "a tensor of shape {:?} has no element to choose", input.shape());
        return Err(error.hint("name a dimension that is not empty with dim="));
    }
    apply(Extreme { end, over: Over::new(input, dims, keepdim)?, nan_ties }, &[input])
}

/// Finds where the extremes first occur.
#[derive(Serialize, Deserialize)]
struct Position {
    end: End,
    over: Over,
    /// The one dimension, if the values are wanted as well. They are then the first output.
    values_along: Option<usize>,
}

#[typetag::serde(name = "arg_extreme")]
impl Primitive for Position {
    fn name(&self) -> &'static str {
        [["argmin", "argmax"], ["min", "max"]][usize::from(self.values_along.is_some())][self.end as usize]
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let input = self.over.operand(inputs)?;
        require_order(input.dtype(), ErrorKind::Type)?;
        self.over.require_elements(input)?;
        let dtypes = self.values_along.map(|_| input.dtype()).into_iter().chain([DType::Int64]);
        Ok(dtypes.map(|dtype| self.over.spec(input, dtype)).collect())
    }

    fn tiling(&self, ranks: &[usize]) -> Option<Tiling> {
        self.over.tiling(ranks).filter(|_| self.values_along.is_none())
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let input = Arranged::new(inputs[0], self.over.dims)?;
        let (indices, values) = outputs.split_last_mut().expect("there are always indices");
        let values = values.first_mut().map(ViewMut::data);
        Ok(reduce::arg_extreme(
            self.end,
            input.bytes(),
            inputs[0].dtype(),
            input.extents,
            values,
            indices.data(),
        )?)
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (dims, shape) = (self.over.dims, call.inputs[0].shape());
        let kept = (0..shape.len()).filter(|&dim| !dims.contains(dim)).collect::<DimSet>();
        let pair = [call.wide(0), call.builder.numbered(&kept.reduce(&shape, true)).broadcast(&shape)];
        let mut found = call
            .builder
            .reduce(&pair, &no_leader(self.end, pair), dims, &|a, b| leader(self.end, false, a, b));
        Ok(found.split_off(2 - call.outputs.len()))
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::output(1)
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        return_to_indices(call, self.values_along.expect("only values have gradients"))
    }
}

fn position(end: End, input: &Tensor, dim: Option<i64>, keepdim: bool) -> Result<Tensor> {
    if input.dtype() == DType::Bool {
        return Err(
            error!(NotImplemented, "the input must hold numbers, not bools").hint("call byte() first")
        );
    }
    apply(Position { end, over: Over::one_or_all(input, dim, keepdim)?, values_along: None }, &[input])
}

fn value_and_position(end: End, input: &Tensor, dim: i64, keepdim: bool) -> Result<(Tensor, Tensor)> {
    let (over, values_along) =
        (Over::one_or_all(input, Some(dim), keepdim)?, Some(wrap_dim(dim, input.dim())?));
    apply_pair(Position { end, over, values_along }, &[input])
}

/// The least and the greatest elements. NaN counts as both.
#[ops]
impl ExtremeOps for Tensor {
    /// The greatest element.
    #[op(function, method, out)]
    fn max(&self) -> Result<Tensor> {
        extreme(End::Max, self, None, false, true)
    }

    /// The greater of each pair of elements.
    #[op(function, method, out, hidden, name = "max")]
    fn max_of_pairs(&self, other: &Tensor) -> Result<Tensor> {
        self.maximum(other)
    }

    /// The greatest elements along `dim`, and where each first occurs.
    #[op(function, method, exact_out, name = "max", returns(values, indices))]
    fn max_dim(&self, dim: i64, #[default(false)] keepdim: bool) -> Result<(Tensor, Tensor)> {
        value_and_position(End::Max, self, dim, keepdim)
    }

    /// The greatest elements along `dim`, or of all. Equal ones share the gradient.
    #[op(function, method, exact_out)]
    fn amax(&self, dim: Option<&[i64]>, #[default(false)] keepdim: bool) -> Result<Tensor> {
        extreme(End::Max, self, dim, keepdim, false)
    }

    /// Where the greatest element first occurs along `dim`, or in the flattened tensor.
    #[op(function, method, exact_out)]
    fn argmax(&self, dim: Option<i64>, #[default(false)] keepdim: bool) -> Result<Tensor> {
        position(End::Max, self, dim, keepdim)
    }

    /// The least element.
    #[op(function, method, out)]
    fn min(&self) -> Result<Tensor> {
        extreme(End::Min, self, None, false, true)
    }

    /// The lesser of each pair of elements.
    #[op(function, method, out, hidden, name = "min")]
    fn min_of_pairs(&self, other: &Tensor) -> Result<Tensor> {
        self.minimum(other)
    }

    /// The least elements along `dim`, and where each first occurs.
    #[op(function, method, exact_out, name = "min", returns(values, indices))]
    fn min_dim(&self, dim: i64, #[default(false)] keepdim: bool) -> Result<(Tensor, Tensor)> {
        value_and_position(End::Min, self, dim, keepdim)
    }

    /// The least elements along `dim`, or of all. Equal ones share the gradient.
    #[op(function, method, exact_out)]
    fn amin(&self, dim: Option<&[i64]>, #[default(false)] keepdim: bool) -> Result<Tensor> {
        extreme(End::Min, self, dim, keepdim, false)
    }

    /// Where the least element first occurs along `dim`, or in the flattened tensor.
    #[op(function, method, exact_out)]
    fn argmin(&self, dim: Option<i64>, #[default(false)] keepdim: bool) -> Result<Tensor> {
        position(End::Min, self, dim, keepdim)
    }

    /// The least and the greatest elements along `dim`, or of all.
    #[op(function, method, exact_out, returns(min, max))]
    fn aminmax(
        &self,
        #[keyword] dim: Option<i64>,
        #[default(false)] keepdim: bool,
    ) -> Result<(Tensor, Tensor)> {
        require_order(self.dtype(), ErrorKind::Type)?;
        Ok((self.amin_with(Some(dim.as_slice()), keepdim)?, self.amax_with(Some(dim.as_slice()), keepdim)?))
    }
}

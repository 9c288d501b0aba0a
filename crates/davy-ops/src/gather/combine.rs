//! Writes by index in which the values that meet are reduced, and writes by position or by mask.

use davy_core::kernels::index::Combine;
use davy_core::prelude::*;

use super::{put_slices, scatter};
use crate::picking::{Picking, Taking, check_index_type};
use crate::*;

/// Its inputs are the tensor, the values and the index.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct PutReduced {
    picking: Picking,
    combine: Combine,
    /// Whether the tensor's own element takes part where values arrive. For a product it must.
    include_self: bool,
}

impl PutReduced {
    fn take(self, from: &Tensor, index: &Tensor) -> Result<Tensor> {
        self.picking.take(Taking::Index, from, &[index])
    }

    /// The sum of the `amounts` that arrive at each element of `like`.
    fn sums(self, like: &Tensor, index: &Tensor, amounts: &Tensor) -> Result<Tensor> {
        self.picking.put(
            Dest::InPlace,
            &like.zeros_like()?,
            &[index],
            &amounts.to_dtype(like.dtype())?,
            Combine::Add,
        )
    }

    /// For each value, the product of all else that meets it. No zero is divided by.
    fn other_factors(
        self,
        input: &Tensor,
        values: &Tensor,
        index: &Tensor,
        result: &Tensor,
    ) -> Result<Tensor> {
        let zero = values.eq(0)?;
        let nonzero = zero.choose(1, values)?;
        let rest = self.take(&apply(self, &[input, &nonzero, index])?, index)?;
        let gathered = |amounts: &Tensor| self.take(&self.sums(input, index, amounts)?, index);
        // The other one of two zeros is kept as a factor, for the second derivative.
        let (zeros, partner) = (gathered(&zero)?, gathered(&zero.choose(values, 0)?)?.sub(values)?);
        let at_zero = rest.mul(&zeros.eq(1)?.choose(1, &zeros.eq(2)?.choose(&partner, 0)?)?)?;
        zero.choose(&at_zero, &self.take(result, index)?.div(&nonzero)?)
    }
}

#[typetag::serde(name = "put_reduced")]
impl Primitive for PutReduced {
    fn name(&self) -> &'static str {
        "scatter_reduce"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input, values, index] = operands(inputs)?;

        let shape = self.picking.shape(input.shape(), &[index])?;
        let fits = values.dtype() == input.dtype() && Dim::require_all_eq(&shape, values.shape());
        ensure!(fits, Runtime, "the values must be {} of shape {shape:?}, not {values:?}", input.dtype());
        let ordered = self.combine == Combine::Multiply || !input.dtype().is_complex();
        ensure!(ordered, NotImplemented, "{} numbers have no order", input.dtype());
        Spec::like(input).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu_in_place(&self, targets: &mut [ViewMut], rest: &[View]) -> Result<()> {
        let selection = self.picking.select(targets[0].layout(), &rest[1..])?;
        if !self.include_self {
            selection.put(&mut targets[0], rest[0], Combine::Replace)?;
        }
        Ok(selection.put(&mut targets[0], rest[0], self.combine)?)
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        self.picking.written(call, self.combine, self.include_self).only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::INPUTS | Saves::OUTPUTS
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let (input, values, index) = (call.input(0), call.input(1), call.input(2));
        let (grad, result) = (call.grad(), call.output(0));
        if self.combine == Combine::Multiply {
            return call.each(|by| match by {
                0 => grad.mul(&apply(*self, &[&input.ones_like()?, values, index])?.conj()?),
                _ => self.take(grad, index)?.mul(&self.other_factors(input, values, index, result)?.conj()?),
            });
        }
        // As in PyTorch, an element of the tensor that ties takes a share even where it is left out.
        let (stayed, won) = (input.eq(result)?, values.eq(&self.take(result, index)?)?);
        let share = grad.div(&self.sums(grad, index, &won)?.add(&stayed)?)?;
        call.each(|by| match by {
            0 if self.include_self => share.mul(&stayed),
            0 => self.picking.put(Dest::New, grad, &[index], &grad.new_zeros(&[])?, Combine::Replace),
            _ => self.take(&share, index)?.mul(&won),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Reduction {
    Sum,
    Mean,
    By(Combine),
}

impl Reduction {
    fn named(name: &str) -> Result<Reduction> {
        Ok(match name {
            "sum" => Reduction::Sum,
            "mean" => Reduction::Mean,
            "prod" => Reduction::By(Combine::Multiply),
            "amax" | "max" => Reduction::By(Combine::Max),
            "amin" | "min" => Reduction::By(Combine::Min),
            _ => bail!(Runtime, "reduce must be 'sum', 'prod', 'mean', 'amax' or 'amin', not '{name}'"),
        })
    }

    fn put(
        self,
        include_self: bool,
        picking: Picking,
        [input, index, values]: [&Tensor; 3],
    ) -> Result<Tensor> {
        let start = |neutral: i64| match include_self {
            true => Ok(input.clone()),
            false => {
                picking.put(Dest::New, input, &[index], &input.new_full(&[], neutral)?, Combine::Replace)
            }
        };
        let sums = || picking.put(Dest::New, &start(0)?, &[index], values, Combine::Add);
        match self {
            Reduction::Sum => sums(),
            Reduction::Mean => {
                ensure!(input.dtype() != DType::Bool, NotImplemented, "bools have no mean");
                let counts =
                    input.new_full_with(input.shape(), i64::from(include_self), DType::Int64.into())?;
                picking.put(Dest::InPlace, &counts, &[index], &counts.new_ones(&[])?, Combine::Add)?;
                let rounding = input.dtype().is_integer().then_some("floor");
                sums()?.div_with(&counts.clamp_min(1)?, rounding)?.to_dtype(input.dtype())
            }
            Reduction::By(combine @ Combine::Multiply) => {
                apply(PutReduced { picking, combine, include_self: true }, &[&start(1)?, values, index])
            }
            Reduction::By(combine) => {
                apply(PutReduced { picking, combine, include_self }, &[input, values, index])
            }
        }
    }
}

/// Writes by index in which the values that meet are reduced, and writes by position or by mask.
#[ops]
impl CombineOps for Tensor {
    /// As `scatter`, but what meets is reduced by "sum", "prod", "mean", "amax" or "amin".
    #[op(function, method, inplace, exact_out)]
    fn scatter_reduce(
        &self,
        dim: i64,
        index: &Tensor,
        src: &Tensor,
        reduce: &str,
        #[keyword]
        #[default(true)]
        include_self: bool,
    ) -> Result<Tensor> {
        let reduction = Reduction::named(reduce)?;
        scatter(Dest::New, self, dim, index, src.into(), &|picking, tensors| {
            reduction.put(include_self, picking, tensors)
        })
    }

    /// As `index_copy`, but what meets is reduced by "prod", "mean", "amax" or "amin".
    #[op(function, method, inplace, exact_out)]
    fn index_reduce(
        &self,
        dim: i64,
        index: &Tensor,
        source: &Tensor,
        reduce: &str,
        #[keyword]
        #[default(true)]
        include_self: bool,
    ) -> Result<Tensor> {
        let reduction = Reduction::named(reduce)?;
        put_slices(Dest::New, self, dim, index, source, &|picking, tensors| {
            reduction.put(include_self, picking, tensors)
        })
    }

    /// Reduces runs of slices along `axis`, whose `lengths` or bounding `offsets` are given in the
    /// last dimension of a tensor, by "sum", "prod", "mean", "max" or "min".
    #[op(function)]
    fn segment_reduce(
        data: &Tensor,
        reduce: &str,
        #[keyword] lengths: Option<&Tensor>,
        offsets: Option<&Tensor>,
        #[default(0)] axis: i64,
        #[default(false)]
        #[name("unsafe")]
        unchecked: bool,
        initial: Option<Scalar>,
    ) -> Result<Tensor> {
        let (reduction, axis) = (Reduction::named(reduce)?, data.axis(axis)?);
        let Some(given) = offsets.or(lengths) else { bail!(Runtime, "lengths or offsets must be given") };
        check_index_type(given)?;
        let fits =
            given.dim() == axis + 1 && Dim::require_all_eq(&given.shape()[..axis], &data.shape()[..axis]);
        ensure!(fits, Runtime, "segments of shape {:?} do not fit axis {axis} of {data:?}", given.shape());
        let (dim, size) = (axis as i64, Tensor::of_size(&data.shape()[axis], data.device())?);
        let bounds = if offsets.is_some() {
            given.clone()
        } else {
            given.cumsum(-1)?.constant_pad_nd(shape![1, 0])?
        };
        let lengths = bounds.diff()?;
        require(&lengths, &lengths.ge(0)?, "a segment's length must be zero or more")?;
        if offsets.is_none() && !unchecked {
            let totals = bounds.select(-1, -1)?;
            require(&totals, &totals.eq(&size)?, "the lengths must add up to the size of the axis")?;
        }
        // Slices before the first segment and after the last go to two further ones, which are dropped.
        let places = Tensor::positions(&data.shape()[axis], data.device())?.expand(&data.shape()[..=axis])?;
        let owners = Tensor::searchsorted_with(&bounds, &places, false, true, None, None)?;
        let spread = |x: &Tensor| with_trailing_ones(x, data.dim() - 1 - axis);
        let mut shape = Shape::from(data.shape());
        shape[axis] = lengths.size(-1)? + 2;
        let (neutral, by) = match reduction {
            Reduction::By(Combine::Max) => (f64::NEG_INFINITY, reduce),
            Reduction::By(Combine::Min) => (f64::INFINITY, reduce),
            Reduction::By(_) => (1.0, reduce),
            _ => (0.0, "sum"),
        };
        let start = data.new_full(&shape, initial.unwrap_or(neutral.into()))?;
        let totals = start.scatter_reduce(dim, &spread(&owners)?.expand(data.shape())?, data, by)?;
        let totals = totals.narrow(dim, 1, lengths.size(-1)?)?.contiguous()?;
        let counts = spread(&lengths.clamp_min(i64::from(initial.is_some()))?)?;
        if reduction == Reduction::Mean { totals.div(&counts) } else { Ok(totals) }
    }

    /// Writes `source` at the row-major positions in `index`, or with `accumulate` adds it there.
    #[op(function, method, inplace)]
    fn put(&self, index: &Tensor, source: &Tensor, #[default(false)] accumulate: bool) -> Result<Tensor> {
        check_index_type(index)?;
        let (places, given) = (index.numel(), source.numel());
        ensure!(places.require_eq(&given), Index, "there are {places} positions for {given} values");
        let combine = if accumulate { Combine::Add } else { Combine::Replace };
        let picking = Picking::Blocks { first: 0, wraps: true };
        picking
            .put(Dest::New, &self.flatten()?, &[&index.flatten()?], &source.flatten()?, combine)?
            .view(self.shape())
    }

    /// Puts the elements of `source`, one after another, where `mask` is true.
    #[op(function, method, inplace)]
    fn masked_scatter(&self, mask: &Tensor, source: &Tensor) -> Result<Tensor> {
        ensure!(mask.dtype() == DType::Bool, Runtime, "the mask must be bool, not {}", mask.dtype());
        let (own, given) = (self.dtype(), source.dtype());
        ensure!(own == given, Runtime, "source must have the tensor's type, {own}, not {given}");
        let shape = broadcast_shapes(self.shape(), mask.shape())?;
        let (flags, supply) =
            (mask.expand(&shape)?.flatten()?, Tensor::of_size(source.numel(), source.device())?);
        let demand = flags.sum()?;
        require(
            &demand,
            &demand.le(&supply)?,
            "the mask must select at most as many elements as source has",
        )?;
        let padded = Tensor::cat(&[source.new_zeros(shape![1])?, source.flatten()?])?;
        mask.choose(&padded.index_select(0, &flags.cumsum(0)?)?.view(&shape)?, self)
    }
}

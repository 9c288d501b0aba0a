//! Sorting, and choosing elements by rank.

use bytemuck::{cast_slice, cast_slice_mut};
use davy_core::prelude::*;
use davy_kernels::sort::{self, Ranks};

use crate::forms::only;
use crate::reduce::{Over, apply_pair, lines_along, return_to_indices, share_evenly};

/// Which elements of each sorted line are the result.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Choice {
    All {
        descending: bool,
    },
    First {
        count: Dim,
        descending: bool,
    },
    /// Counts from one.
    Kth {
        k: Dim,
        over: Over,
    },
    /// The median of a whole tensor shares its gradient among the elements that equal it.
    Median {
        skip_nan: bool,
        over: Over,
        whole: bool,
    },
}

#[derive(Serialize, Deserialize)]
struct Select {
    dim: usize,
    choice: Choice,
}

fn select(input: &Tensor, dim: i64, choice: Choice) -> Result<(Tensor, Tensor)> {
    apply_pair(Select { dim: wrap_dim(dim, input.dim())?, choice }, &[input])
}

#[typetag::serde(name = "select_by_rank")]
impl Primitive for Select {
    fn name(&self) -> &'static str {
        match self.choice {
            Choice::All { .. } => "sort",
            Choice::First { .. } => "topk",
            Choice::Kth { .. } => "kthvalue",
            Choice::Median { .. } => "median",
        }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input] = operands(inputs)?;
        ensure_suited(inputs, has_dim(input, self.dim))?;
        let (dtype, dim) = (input.dtype(), self.dim);
        let sorts = matches!(self.choice, Choice::All { .. });
        if dtype.is_complex() {
            let by_type = sorts || matches!(self.choice, Choice::First { .. });
            let kind = if by_type { ErrorKind::Type } else { ErrorKind::NotImplemented };
            return Err(Error::new(kind, format!("{dtype} numbers have no order")));
        }
        ensure!(sorts || dtype != DType::Bool, NotImplemented, "the input must hold numbers, not bools");
        let mut shape = Shape::from(input.shape());
        let len = shape.get(dim).cloned().unwrap_or(1.into());
        let check_k = |k: &Dim, least: i64| {
            let fits = k.require_ge(least) && k.require_le(&len);
            ensure!(fits, Runtime, "k must be from {least} to {len}, the size of dimension {dim}, not {k}");
            Ok(())
        };
        match &self.choice {
            Choice::All { .. } => {}
            Choice::First { count, .. } => {
                check_k(count, 0)?;
                shape.get_mut(dim).into_iter().for_each(|size| *size = count.clone());
            }
            Choice::Kth { over, .. } | Choice::Median { over, .. } => {
                ensure_suited(inputs, over.dims == DimSet::from_iter([dim]))?;
                over.require_elements(input)?;
                if let Choice::Kth { k, .. } = &self.choice {
                    check_k(k, 1)?;
                }
                shape = over.dims.reduce(&shape, over.keepdim);
            }
        }
        Ok(smallvec![Spec::new(dtype, shape.clone()), Spec::new(DType::Int64, shape)])
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let ([values, indices], input) = (outputs, inputs[0]) else { unreachable!("there are two outputs") };
        let (extents, kept) = (lines_along(input.sizes(), self.dim), values.sizes().get(self.dim));
        let first = 0..kept.copied().unwrap_or(1);
        let ranks = match self.choice {
            Choice::All { descending: true } | Choice::First { descending: true, .. } => {
                Ranks::Descending(first)
            }
            Choice::All { .. } | Choice::First { .. } => Ranks::Ascending(first),
            Choice::Kth { ref k, .. } => Ranks::Ascending(k.known()? as usize - 1..k.known()? as usize),
            Choice::Median { skip_nan, .. } => Ranks::Median { skip_nan },
        };
        with_lane!(input.dtype(), T => {
            let (input, mut values) = (input.dense::<T>()?, values.overwrite::<T>()?);
            sort::select(cast_slice(&input), T::DTYPE, extents, &ranks, cast_slice_mut(&mut values), indices.data())?;
        });
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (input, dim) = (call.inputs[0].at_least_vector(), self.dim);
        let descending =
            matches!(self.choice, Choice::All { descending: true } | Choice::First { descending: true, .. });
        let choose = |sorted: Array<'a>| match &self.choice {
            Choice::All { .. } => sorted,
            Choice::First { .. } if call.shape().is_empty() => sorted,
            Choice::First { count, .. } => sorted.narrow(dim, 0, count),
            Choice::Kth { k, .. } => sorted.narrow(dim, k - 1, 1),
            Choice::Median { skip_nan, .. } => {
                let numbers = input.eq(input).to(DType::Int64).sum(only(dim));
                let middle = (numbers - 1).max(0) / 2;
                let rank =
                    if *skip_nan { middle } else { middle.when(numbers.eq(&input.size(dim)), numbers) };
                sorted.take(0, &rank.along(dim))
            }
        };
        Ok(input.sort(dim, descending).into_iter().map(choose).collect())
    }

    fn saves(&self, _: Needs) -> Saves {
        match self.choice {
            Choice::Median { whole: true, .. } => Saves::INPUTS | Saves::output(0),
            _ => Saves::output(1),
        }
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        match self.choice {
            Choice::Median { whole: true, .. } => {
                call.each(|_| share_evenly(call.grad(), call.input(0), call.output(0)))
            }
            _ => return_to_indices(call, self.dim),
        }
    }
}

fn median_along(input: &Tensor, dim: i64, keepdim: bool, skip_nan: bool) -> Result<(Tensor, Tensor)> {
    select(
        input,
        dim,
        Choice::Median { skip_nan, over: Over::one_or_all(input, Some(dim), keepdim)?, whole: false },
    )
}

fn median_of_all(input: &Tensor, skip_nan: bool) -> Result<Tensor> {
    if input.numel() == 0 && input.dtype().is_float() {
        return input.mean();
    }
    let mut flat = input.flatten()?;
    if input.numel().get().is_none() && input.dtype().is_float() {
        // A symbolic size may yet be 0, and then one NaN stands in.
        let filler = input.new_full(&[Dim::from(1) - input.numel().min(1)], f64::NAN)?;
        flat = Tensor::cat(&[flat, filler])?;
    }
    Ok(select(&flat, 0, Choice::Median { skip_nan, over: Over::new(&flat, None, false)?, whole: true })?.0)
}

/// Sorting, and choosing elements by rank. Equal elements keep their order, and NaN is greater than
/// all numbers.
#[ops]
impl SortOps for Tensor {
    /// The elements in order along `dim`, and the indices that they had. It is always stable.
    #[op(function, method, exact_out, returns(values, indices))]
    fn sort(
        &self,
        #[default(-1)] dim: i64,
        #[default(false)] descending: bool,
        #[keyword]
        #[name("stable")]
        _stable: Option<bool>,
    ) -> Result<(Tensor, Tensor)> {
        select(self, dim, Choice::All { descending })
    }

    /// The indices that put the elements in order along `dim`. It is always stable.
    #[op(function, method, exact_out)]
    fn argsort(
        &self,
        #[default(-1)] dim: i64,
        #[default(false)] descending: bool,
        #[keyword]
        #[name("stable")]
        _stable: Option<bool>,
    ) -> Result<Tensor> {
        Ok(select(&self.detach(), dim, Choice::All { descending })?.1)
    }

    /// The elements in order along the first dimension.
    #[op(function, method, exact_out)]
    fn msort(&self) -> Result<Tensor> {
        Ok(select(self, 0, Choice::All { descending: false })?.0)
    }

    /// The `k` greatest or least elements along `dim`, and their indices. They always come sorted.
    #[op(function, method, exact_out, returns(values, indices))]
    fn topk(
        &self,
        k: Dim,
        #[default(-1)] dim: i64,
        #[default(true)] largest: bool,
        #[default(true)]
        #[name("sorted")]
        _sorted: bool,
    ) -> Result<(Tensor, Tensor)> {
        select(self, dim, Choice::First { count: k, descending: largest })
    }

    /// The `k`-th least elements along `dim`, counting from one, and their indices.
    #[op(function, method, exact_out, returns(values, indices))]
    fn kthvalue(
        &self,
        k: Dim,
        #[default(-1)] dim: i64,
        #[default(false)] keepdim: bool,
    ) -> Result<(Tensor, Tensor)> {
        select(self, dim, Choice::Kth { k, over: Over::one_or_all(self, Some(dim), keepdim)? })
    }

    /// The middle element, or the lower of the two in the middle. It is NaN if any element is.
    #[op(function, method)]
    fn median(&self) -> Result<Tensor> {
        median_of_all(self, false)
    }

    /// The medians along `dim`, and their indices.
    #[op(function, method, exact_out, name = "median", returns(values, indices))]
    fn median_dim(&self, dim: i64, #[default(false)] keepdim: bool) -> Result<(Tensor, Tensor)> {
        median_along(self, dim, keepdim, false)
    }

    /// As `median`, with NaN left out.
    #[op(function, method)]
    fn nanmedian(&self) -> Result<Tensor> {
        median_of_all(self, true)
    }

    /// The medians along `dim` with NaN left out, and their indices.
    #[op(function, method, exact_out, name = "nanmedian", returns(values, indices))]
    fn nanmedian_dim(&self, dim: i64, #[default(false)] keepdim: bool) -> Result<(Tensor, Tensor)> {
        median_along(self, dim, keepdim, true)
    }
}

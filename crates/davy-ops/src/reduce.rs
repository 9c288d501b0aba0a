//! Products, counts and tests of truth, and what all reductions share.

mod extreme;

use bytemuck::cast_slice_mut;
use davy_core::ops::sum::{Arranged, unreduce};
use davy_core::prelude::*;
use davy_kernels::reduce::{self, Extents};

pub use self::extreme::ExtremeOps;
pub(crate) use self::extreme::{return_to_indices, share_evenly};
use crate::scan::products_of_others;
use crate::*;

/// The dimensions that a reduction removes, or leaves with size 1.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Over {
    pub dims: DimSet,
    pub keepdim: bool,
}

impl Over {
    /// No `dims`, or an empty list, means all.
    pub fn new(input: &Tensor, dims: Option<&[i64]>, keepdim: bool) -> Result<Over> {
        Ok(Over { dims: DimSet::or_all(dims, input.dim())?, keepdim })
    }

    pub fn one_or_all(input: &Tensor, dim: Option<i64>, keepdim: bool) -> Result<Over> {
        Over::new(input, Some(dim.as_slice()), keepdim)
    }

    /// The one input of a reduction.
    pub fn operand<'a>(self, inputs: &[&'a Tensor]) -> Result<&'a Tensor> {
        let [input] = operands(inputs)?;
        ensure_suited(inputs, self.dims.lies_within(input.dim())).map(|()| input)
    }

    pub fn spec(self, input: &Tensor, dtype: DType) -> Spec {
        Spec::new(dtype, self.dims.reduce(input.shape(), self.keepdim))
    }

    pub fn tiling(self, ranks: &[usize]) -> Option<Tiling> {
        Tiling::leading(self.dims.first(), ranks)
    }

    /// Makes a result, or its gradient, broadcast against the input of the op that `call` goes back through.
    pub fn restore(self, result: &Tensor, call: &Backward) -> Result<Tensor> {
        unreduce(result, self.dims, call.shape(0))
    }

    /// For reductions that have no value for an empty line.
    pub fn require_elements(self, input: &Tensor) -> Result<()> {
        let shape = input.shape();
        match (0..shape.len()).find(|&dim| self.dims.contains(dim) && !shape[dim].require_ge(1)) {
            Some(dim) => bail!(Index, "dimension {dim} of the shape {shape:?} has no element to choose"),
            None => Ok(()),
        }
    }
}

/// Row-major `sizes` as lines along `dim`. A tensor with no dimensions is one line of one element.
pub(crate) fn lines_along(sizes: &[usize], dim: usize) -> Extents {
    let Some(&len) = sizes.get(dim) else { return Extents { outer: 1, len: 1, inner: 1 } };
    Extents { outer: sizes[..dim].iter().product(), len, inner: sizes[dim + 1..].iter().product() }
}

/// Applies a primitive with two outputs.
pub(crate) fn apply_pair(op: impl Primitive, inputs: &[&Tensor]) -> Result<(Tensor, Tensor)> {
    let mut outputs = apply_many(op, inputs)?;
    let second = outputs.remove(1);
    Ok((outputs.remove(0), second))
}

/// The product along one dimension, or of everything.
#[derive(Serialize, Deserialize)]
struct Product {
    dim: Option<i64>,
    over: Over,
}

#[typetag::serde(name = "prod")]
impl Primitive for Product {
    fn name(&self) -> &'static str {
        "prod"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let input = self.over.operand(inputs)?;
        self.over.spec(input, input.dtype()).only()
    }

    fn tiling(&self, ranks: &[usize]) -> Option<Tiling> {
        self.over.tiling(ranks)
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (input, dtype) = (Arranged::new(inputs[0], self.over.dims)?, inputs[0].dtype());
        with_lane!(dtype, T => {
            reduce::prod(input.bytes(), dtype, input.extents, cast_slice_mut(&mut outputs[0].overwrite::<T>()?))?
        });
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        call.wide(0).fold_over(Fold::Product, self.over.dims).only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::input(0)
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let input = call.input(0);
        let others = match self.dim.filter(|_| input.dim() > 0) {
            Some(dim) => products_of_others(input, input.axis(dim)?)?,
            None => products_of_others(&input.flatten()?, 0)?.reshape(input.shape())?,
        };
        call.each(|_| self.over.restore(call.grad(), call)?.mul(&others.conj()?))
    }
}

fn product(input: &Tensor, dim: Option<i64>, keepdim: bool, dtype: Option<DType>) -> Result<Tensor> {
    let op = Product { dim, over: Over::one_or_all(input, dim, keepdim)? };
    apply(op, &[&input.to_dtype(dtype.unwrap_or(promotion::widened(input.dtype())))?])
}

#[derive(Serialize, Deserialize)]
struct Truth {
    all: bool,
    over: Over,
}

#[typetag::serde(name = "truth")]
impl Primitive for Truth {
    fn name(&self) -> &'static str {
        if self.all { "all" } else { "any" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let input = self.over.operand(inputs)?;
        // Bytes were PyTorch's first bools, and still give bytes.
        let dtype = if input.dtype() == DType::UInt8 { DType::UInt8 } else { DType::Bool };
        self.over.spec(input, dtype).only()
    }

    fn tiling(&self, ranks: &[usize]) -> Option<Tiling> {
        self.over.tiling(ranks)
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let input = Arranged::new(inputs[0], self.over.dims)?;
        let test = if self.all { reduce::all } else { reduce::any };
        Ok(test(input.bytes(), inputs[0].dtype(), input.extents, outputs[0].data())?)
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        call.inputs[0]
            .to(DType::Bool)
            .fold_over(if self.all { Fold::Min } else { Fold::Max }, self.over.dims)
            .only()
    }
}

fn truth(all: bool, input: &Tensor, dim: Option<&[i64]>, keepdim: bool) -> Result<Tensor> {
    // Here an empty list means no dimension.
    let dims =
        if let Some(dims) = dim { DimSet::new(dims, input.dim()) } else { DimSet::or_all(None, input.dim()) };
    apply(Truth { all, over: Over { dims: dims?, keepdim } }, &[input])
}

/// Products, counts and tests of truth.
#[ops]
impl ReductionOps for Tensor {
    /// Multiplies all the elements.
    #[op(function, method)]
    fn prod(&self, #[keyword] dtype: Option<DType>) -> Result<Tensor> {
        product(self, None, false, dtype)
    }

    /// Multiplies the elements along `dim`.
    #[op(function, method, out, name = "prod")]
    fn prod_dim(
        &self,
        dim: i64,
        #[default(false)] keepdim: bool,
        #[keyword] dtype: Option<DType>,
    ) -> Result<Tensor> {
        product(self, Some(dim), keepdim, dtype)
    }

    /// Whether any element along `dim`, or any at all, is not zero.
    #[op(function, method, out)]
    fn any(&self, dim: Option<&[i64]>, #[default(false)] keepdim: bool) -> Result<Tensor> {
        truth(false, self, dim, keepdim)
    }

    /// Whether no element along `dim`, or none at all, is zero.
    #[op(function, method, out)]
    fn all(&self, dim: Option<&[i64]>, #[default(false)] keepdim: bool) -> Result<Tensor> {
        truth(true, self, dim, keepdim)
    }

    /// How many elements along `dim`, or in all, are not zero.
    #[op(function, method)]
    fn count_nonzero(&self, dim: Option<&[i64]>) -> Result<Tensor> {
        self.to_dtype(DType::Bool)?.sum_with(dim, false, None)
    }

    /// As `sum`, with NaN counted as zero.
    #[op(function, method, out)]
    fn nansum(
        &self,
        dim: Option<&[i64]>,
        #[default(false)] keepdim: bool,
        #[keyword] dtype: Option<DType>,
    ) -> Result<Tensor> {
        ensure!(!self.dtype().is_complex(), NotImplemented, "the input must be real, not {}", self.dtype());
        let numbers = if self.dtype().is_float() { self.eq(self)?.choose(self, 0)? } else { self.clone() };
        numbers.sum_with(dim, keepdim, dtype)
    }

    /// As `mean`, with NaN left out.
    #[op(function, method, out)]
    fn nanmean(
        &self,
        dim: Option<&[i64]>,
        #[default(false)] keepdim: bool,
        #[keyword] dtype: Option<DType>,
    ) -> Result<Tensor> {
        ensure!(self.dtype().is_float(), NotImplemented, "the input must hold floats, not {}", self.dtype());
        let dtype = dtype.unwrap_or(self.dtype());
        ensure!(dtype.is_float_or_complex(), Runtime, "a mean needs floats or complex numbers, not {dtype}");
        let sums = self.nansum_with(dim, keepdim, Some(promotion::promote(dtype, DType::Float32)))?;
        sums.div(&self.eq(self)?.sum_with(dim, keepdim, None)?)?.to_dtype(dtype)
    }

    /// Whether both tensors have the same shape and the same values.
    #[op(function, method)]
    fn equal(&self, other: &Tensor) -> Result<bool> {
        Ok(self.shape() == other.shape() && self.eq(other)?.all()?.is_nonzero()?)
    }

    /// Whether every element is within `atol + rtol * abs(other)` of `other`.
    #[op(function, method)]
    fn allclose(
        &self,
        other: &Tensor,
        #[default(1e-5)] rtol: f64,
        #[default(1e-8)] atol: f64,
        #[default(false)] equal_nan: bool,
    ) -> Result<bool> {
        self.isclose_with(other, rtol, atol, equal_nan)?.all()?.is_nonzero()
    }
}

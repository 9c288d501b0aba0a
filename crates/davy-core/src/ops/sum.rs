//! Sums, and the arrangement that every reduction's kernel needs.

use davy_kernels::layout::{Layout, Sizes};
use davy_kernels::memory::Block;
use davy_kernels::reduce::{self, Extents};

use crate::prelude::*;

/// A tensor as contiguous `[outer, len, inner]`, to be reduced over the middle.
pub struct Arranged<'a> {
    view: View<'a>,
    copy: Option<Block>,
    pub extents: Extents,
}

/// The dimensions whose size is not 1, outermost in memory first.
fn nesting(layout: &Layout) -> Sizes {
    let mut order: Sizes = (0..layout.sizes().len()).filter(|&dim| layout.sizes()[dim] != 1).collect();
    if !layout.is_contiguous() {
        order.sort_by_key(|&dim| std::cmp::Reverse(layout.strides()[dim]));
    }
    order
}

impl<'a> Arranged<'a> {
    /// The extents, if the elements already lie so.
    pub fn without_copy(layout: &Layout, dims: DimSet) -> Option<Extents> {
        let (order, reduced) = (nesting(layout), |dim: &usize| dims.contains(*dim));
        let first = order.iter().position(reduced).unwrap_or(order.len());
        let end = order.iter().rposition(reduced).map_or(first, |last| last + 1);
        let product = |dims: &[usize]| dims.iter().map(|&dim| layout.sizes()[dim]).product();
        let in_place = layout.is_dense()
            && order[first..end].iter().all(reduced)
            && order[first..end].is_sorted()
            && order[..first].iter().chain(&order[end..]).is_sorted();
        in_place.then(|| Extents {
            outer: product(&order[..first]),
            len: product(&order[first..end]),
            inner: product(&order[end..]),
        })
    }

    /// Copies only if the elements do not lie so. Both the reduced and the kept dimensions keep their order.
    pub fn new(view: View<'a>, dims: DimSet) -> Result<Self> {
        if let Some(extents) = Self::without_copy(&view, dims) {
            return Ok(Arranged { view, copy: None, extents });
        }
        let (sizes, mut order) = (view.sizes(), nesting(&view));
        let reduced = |dim: &usize| dims.contains(*dim);
        let product = |dims: &[usize]| dims.iter().map(|&dim| sizes[dim]).product();
        // Rows stay whole in the copy if the innermost dimension stays innermost.
        let columns = order.last().is_some_and(|last| !reduced(last));
        order.sort_by_key(|dim| (reduced(dim) != columns, *dim));
        let permuted = |values: &[usize]| order.iter().map(|&dim| values[dim]).collect();
        let layout = Layout::new(permuted(sizes), permuted(view.strides()), 0).expect("a permutation fits");
        let mut copy = Block::new(view.numel().saturating_mul(view.dtype().size()))?;
        View::new(view.data(), &layout, view.dtype()).pack_into(&mut copy, view.dtype());
        let (gone, kept): (Sizes, Sizes) = order.iter().copied().partition(reduced);
        let (outer, inner) = if columns { (1, product(&kept)) } else { (product(&kept), 1) };
        Ok(Arranged { view, copy: Some(copy), extents: Extents { outer, len: product(&gone), inner } })
    }

    pub fn bytes(&self) -> &[u8] {
        self.copy.as_deref().unwrap_or(self.view.data())
    }
}

/// Gives the result of a reduction of `shape` its dimensions back, with size 1.
pub fn unreduce(result: &Tensor, dims: DimSet, shape: &[Dim]) -> Result<Tensor> {
    if result.dim() == shape.len() { Ok(result.clone()) } else { result.reshape(&dims.reduce(shape, true)) }
}

/// Writes the sums in the input's lane type. Where a kept dimension lies between summed ones, as in a sum for
/// each channel, long rows are added first, so that only their totals need arranging.
fn add_up(input: View, dims: DimSet, output: &mut [u8]) -> Result<()> {
    const LONG_ROW: usize = 16;
    let (dtype, sizes) = (input.dtype(), input.sizes());
    if input.numel() > 0 && input.is_contiguous() && Arranged::without_copy(&input, dims).is_none() {
        let outer =
            (0..sizes.len()).rposition(|dim| !dims.contains(dim) && sizes[dim] != 1).map_or(0, |dim| dim + 1);
        let len = sizes[outer..].iter().product();
        if len >= LONG_ROW {
            let rows = Extents { outer: input.numel() / len, len, inner: 1 };
            let mut totals = Block::new(rows.outer * dtype.lane().size())?;
            reduce::sum(input.data(), dtype, rows, &mut totals)?;
            let layout = Layout::contiguous(sizes[..outer].into()).expect("it is smaller than the input");
            return add_up(View::new(&totals, &layout, dtype.lane()), dims, output);
        }
    }
    let arranged = Arranged::new(input, dims)?;
    Ok(reduce::sum(arranged.bytes(), dtype, arranged.extents, output)?)
}

#[derive(Serialize, Deserialize)]
struct Sum {
    dims: DimSet,
    keepdim: bool,
    dtype: DType,
}

#[typetag::serde(name = "sum")]
impl Primitive for Sum {
    fn name(&self) -> &'static str {
        "sum"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input] = operands(inputs)?;
        ensure_suited(inputs, self.dims.lies_within(input.dim()))?;
        Spec::new(self.dtype, self.dims.reduce(input.shape(), self.keepdim)).only()
    }

    fn tiling(&self, ranks: &[usize]) -> Option<Tiling> {
        Tiling::leading(self.dims.first(), ranks)
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_lane!(inputs[0].dtype(), T => {
            add_up(inputs[0], self.dims, bytemuck::cast_slice_mut(&mut outputs[0].overwrite::<T>()?))
        })
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        call.wide(0).sum(self.dims).only()
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let grad = call.grad();
        call.each(|_| match grad.dim() {
            0 => grad.expand(call.shape(0)),
            _ => unreduce(grad, self.dims, call.shape(0))?.expand(call.shape(0)),
        })
    }
}

fn sum_over(input: &Tensor, dims: DimSet, keepdim: bool, dtype: DType) -> Result<Tensor> {
    // Converting first would cost memory, so that is left to the kernel wherever it loses nothing.
    let exact = dtype.lane() == input.dtype().lane() && promotion::promote(input.dtype(), dtype) == dtype;
    let op = Sum { dims, keepdim, dtype };
    if exact { apply(op, &[input]) } else { apply(op, &[&input.to_dtype(dtype)?]) }
}

#[ops]
impl Tensor {
    /// Adds up the elements along `dim`, or all of them.
    #[op(function, method, out)]
    fn sum(
        &self,
        dim: Option<&[i64]>,
        #[default(false)] keepdim: bool,
        #[keyword] dtype: Option<DType>,
    ) -> Result<Tensor> {
        sum_over(
            self,
            DimSet::or_all(dim, self.dim())?,
            keepdim,
            dtype.unwrap_or(promotion::widened(self.dtype())),
        )
    }

    /// Averages the elements along `dim`, or all of them.
    #[op(function, method, out)]
    fn mean(
        &self,
        dim: Option<&[i64]>,
        #[default(false)] keepdim: bool,
        #[keyword] dtype: Option<DType>,
    ) -> Result<Tensor> {
        let (dims, dtype) = (DimSet::or_all(dim, self.dim())?, dtype.unwrap_or(self.dtype()));
        if !dtype.is_float_or_complex() {
            return Err(error!(NotImplemented, "a mean needs floats or complex numbers, not {dtype}")
                .hint("call float() first"));
        }
        // The sum of narrow floats may overflow where their mean does not.
        let wide = promotion::promote(dtype, DType::Float32);
        sum_over(self, dims, keepdim, wide)?.div_size(dims.count(self.shape()))?.to_dtype(dtype)
    }

    /// Adds up the elements that broadcasting from `size` would have made from one.
    #[op(method)]
    fn sum_to_size(&self, size: &[Dim]) -> Result<Tensor> {
        let shape = self.shape();
        let leading = shape.len().saturating_sub(size.len());
        let fits = size.len() <= shape.len()
            && size.iter().zip(&shape[leading..]).all(|(to, from)| *to == 1 || to.require_eq(from));
        ensure!(fits, Runtime, "the shape {size:?} does not broadcast to {shape:?}");
        let summed = |&dim: &usize| dim < leading || (size[dim - leading] == 1 && shape[dim] != 1);
        let (dims, dtype) = ((0..shape.len()).filter(summed), promotion::widened(self.dtype()));
        match dims.clone().next_back() {
            None if size.is_empty() => self.to_dtype(dtype),
            None => Ok(self.clone()),
            Some(last) if last < leading => sum_over(self, dims.collect(), false, dtype),
            Some(_) => sum_over(self, dims.collect(), true, dtype)?.reshape(size),
        }
    }
}

//! Reading and writing elements by index. Two primitives serve all of it.

mod combine;

use davy_core::kernels::index::{Combine, Refused, Selection};
use davy_core::kernels::layout::Layout;
use davy_core::prelude::*;

pub use self::combine::CombineOps;
use crate::forms::is_within;
use crate::{ElementaryOps, ExtremeOps, MaskOps, OrderingOps};

names!(
    pub(crate) enum Taking {
        Index = "index",
        Gather = "gather",
        IndexSelect = "index_select",
        Take = "take",
        Embedding = "embedding",
    }
);

/// How index tensors pick elements.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Picking {
    /// Indices of one shape pick whole blocks along neighbouring dimensions from `first`, and their shape
    /// takes the place of those. Negative ones count from the end if `wraps`.
    Blocks { first: usize, wraps: bool },
    /// Each element of one index picks along `dim`, as in `gather`.
    Along { dim: usize },
}

fn out_of_bounds(index: i64, dim: usize, size: usize) -> String {
    format!("index {index} is out of bounds for dimension {dim} with size {size}")
}

impl Picking {
    /// The shape of what is picked from `shape`.
    pub fn shape(self, shape: &[Dim], indices: &[&Tensor]) -> Result<Shape> {
        let (first, most) = match self {
            Picking::Blocks { first, .. } => (first, shape.len().saturating_sub(first)),
            Picking::Along { dim } => (dim, 1),
        };
        let picked = first_operands::<1>(indices, 1..=most)?[0].shape();
        let alike = indices[1..].iter().all(|index| may_match(index.shape(), picked));
        ensure_suited(indices, first < shape.len() && alike)?;
        match self {
            Picking::Blocks { .. } => Ok(shape[..first]
                .iter()
                .chain(picked)
                .chain(&shape[first + indices.len()..])
                .cloned()
                .collect()),
            Picking::Along { dim } => {
                let fits = picked.len() == shape.len()
                    && (0..shape.len()).all(|d| d == dim || picked[d].require_le(&shape[d]));
                ensure!(
                    fits,
                    Runtime,
                    "an index of shape {picked:?} must have the rank of {shape:?}, and be no larger apart from dimension {dim}"
                );
                Ok(picked.into())
            }
        }
    }

    fn select<'a>(self, tensor: &Layout, indices: &[View<'a>]) -> Result<Selection<'a>> {
        let (selection, kind) = match self {
            Picking::Blocks { first, wraps } => {
                (Selection::blocks(tensor, first, indices, wraps), ErrorKind::Index)
            }
            Picking::Along { dim } => (Selection::along(tensor, dim, indices[0]), ErrorKind::Runtime),
        };
        selection.map_err(|refused| match refused {
            Refused::Memory(error) => error.into(),
            Refused::Index { index, dim, size } => Error::new(kind, out_of_bounds(index, dim, size)),
        })
    }

    /// Checks the indices. Gives the first dimension that they pick along, and one for each from there.
    fn checked<'a>(self, tensor: Array<'a>, indices: &[Array<'a>]) -> (usize, Arrays<'a>) {
        let (first, wraps, kind) = match self {
            Picking::Blocks { first, wraps } => (first, wraps, ErrorKind::Index),
            Picking::Along { dim } => (dim, false, ErrorKind::Runtime),
        };
        let check = |(dim, index): (usize, &Array<'a>)| {
            let (given, size) = (index.to(DType::Int64), tensor.size(dim));
            let index = if wraps { (given + &size).when(given.lt(0), given) } else { given };
            tensor.builder.require(is_within(index, &size), &[given, given.alike(&size)], move |found| {
                Error::new(kind, out_of_bounds(found[0].to(), dim, found[1].to::<i64>() as usize))
            });
            index
        };
        let indices = Vec::from_iter((first..).zip(indices).map(check));
        if let Picking::Along { dim } = self { (0, indices[0].along(dim)) } else { (first, indices) }
    }

    /// The form of a write, whose inputs are the tensor, the values and the indices. Where values arrive, the
    /// tensor's own element takes part only if `include_self`.
    fn written<'a>(self, call: &Lowering<'a>, combine: Combine, include_self: bool) -> Array<'a> {
        let (first, indices) = self.checked(call.inputs[0], &call.inputs[2..]);
        let replaced = || call.inputs[0].put(first, &indices, call.inputs[1], None);
        let fold = match combine {
            Combine::Replace => return replaced(),
            Combine::Add => Fold::Sum,
            Combine::Multiply => Fold::Product,
            Combine::Max => Fold::Max,
            Combine::Min => Fold::Min,
        };
        if include_self { call.inputs[0] } else { replaced() }.wide().put(
            first,
            &indices,
            call.inputs[1],
            Some(fold),
        )
    }

    pub fn take(self, name: Taking, input: &Tensor, indices: &[&Tensor]) -> Result<Tensor> {
        apply(Take { name, picking: self }, &[&[input], indices].concat())
    }

    /// `values` broadcast to the shape of what is picked.
    pub fn put(
        self,
        dest: Dest,
        input: &Tensor,
        indices: &[&Tensor],
        values: &Tensor,
        combine: Combine,
    ) -> Result<Tensor> {
        let (own, given) = (input.dtype(), values.dtype());
        ensure!(own == given, Runtime, "the values must have the tensor's type, {own}, not {given}");
        let shape = self.shape(input.shape(), indices)?;
        let refuse = |_| {
            error!(
                Runtime,
                "values of shape {:?} do not broadcast to the {shape:?} that are indexed",
                values.shape()
            )
        };
        let values = values.expand(&shape).map_err(refuse)?;
        apply_to(dest, Put { picking: self, combine }, &[&[input, &values], indices].concat())
    }
}

/// Its inputs are the tensor, then the indices.
#[derive(Serialize, Deserialize)]
struct Take {
    name: Taking,
    picking: Picking,
}

#[typetag::serde(name = "take")]
impl Primitive for Take {
    fn name(&self) -> &'static str {
        self.name.text()
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input] = first_operands(inputs, 2..=usize::MAX)?;
        Spec::new(input.dtype(), self.picking.shape(input.shape(), &inputs[1..])?).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        self.picking.select(&inputs[0], &inputs[1..])?.take(inputs[0], &mut outputs[0]);
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (first, indices) = self.picking.checked(call.inputs[0], &call.inputs[1..]);
        call.inputs[0].take(first, &indices).only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::inputs_from(1)
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let indices: Vec<_> = (1..call.input_count()).map(|input| call.input(input)).collect();
        call.each(|_| self.picking.put(Dest::InPlace, &call.zeros(0)?, &indices, call.grad(), Combine::Add))
    }
}

/// Its inputs are the tensor, the values, then the indices.
#[derive(Serialize, Deserialize)]
struct Put {
    picking: Picking,
    combine: Combine,
}

#[typetag::serde(name = "put")]
impl Primitive for Put {
    fn name(&self) -> &'static str {
        if let Picking::Along { .. } = self.picking { "scatter" } else { "index_put" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input, values] = first_operands(inputs, 3..=usize::MAX)?;
        let picked = self.picking.shape(input.shape(), &inputs[2..])?;
        let combines = !input.dtype().is_complex() || !matches!(self.combine, Combine::Max | Combine::Min);
        ensure_suited(
            inputs,
            combines && values.dtype() == input.dtype() && may_match(values.shape(), &picked),
        )?;
        Spec::like(input).ordered_like(&inputs[..1]).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu_in_place(&self, targets: &mut [ViewMut], rest: &[View]) -> Result<()> {
        let selection = self.picking.select(targets[0].layout(), &rest[1..])?;
        Ok(selection.put(&mut targets[0], rest[0], self.combine)?)
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        self.picking.written(call, self.combine, true).only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::inputs_from(2)
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let linear = matches!(self.combine, Combine::Replace | Combine::Add);
        ensure!(linear, Runtime, "reduce='multiply' has no derivative");
        let indices: Vec<_> = (2..call.input_count()).map(|input| call.input(input)).collect();
        let grad = call.grad();
        call.each(|input| match input {
            0 if self.combine == Combine::Add => Ok(grad.clone()),
            0 => self.picking.put(Dest::New, grad, &indices, &grad.new_zeros(&[])?, Combine::Replace),
            _ => self.picking.take(Taking::Index, grad, &indices),
        })
    }
}

/// Hides the gradient of one row of an embedding table.
fn frozen_row(rows: Tensor, indices: &Tensor, row: i64) -> Result<Tensor> {
    if rows.requires_grad() {
        indices.eq(row)?.unsqueeze(-1)?.choose(&rows.detach(), &rows)
    } else {
        Ok(rows)
    }
}

/// `sparse` asks only for the form of a gradient, so it does no harm where there is none.
pub(crate) fn check_dense_gradient(weight: &Tensor, sparse: bool) -> Result<()> {
    let needed = sparse && weight.requires_grad() && modes::is_grad_enabled();
    ensure!(!needed, NotImplemented, "davy has no sparse gradients; pass sparse=False");
    Ok(())
}

fn check_index_type(index: &Tensor) -> Result<()> {
    let integral = matches!(index.dtype(), DType::Int32 | DType::Int64);
    ensure!(integral || index.numel() == 0, Runtime, "indices must be int32 or int64, not {}", index.dtype());
    Ok(())
}

/// Ops along one dimension treat a tensor that has none as a vector.
fn as_vector(tensor: &Tensor) -> Result<Tensor> {
    if tensor.dim() == 0 { tensor.unsqueeze(0) } else { Ok(tensor.clone()) }
}

/// Runs a write along one dimension, for which `input` has at least that one.
fn write_along(dest: Dest, input: &Tensor, write: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let result = write(&as_vector(input)?)?;
    match dest {
        Dest::InPlace => Ok(input.clone()),
        Dest::New if input.dim() == 0 => result.view(&[]),
        Dest::New => Ok(result),
    }
}

fn combine_by(reduce: Option<&str>) -> Result<Combine> {
    match reduce {
        None => Ok(Combine::Replace),
        Some("add") => Ok(Combine::Add),
        Some("multiply") => Ok(Combine::Multiply),
        Some(other) => bail!(Runtime, "reduce must be 'add' or 'multiply', not '{other}'"),
    }
}

/// Writes values by index, given the tensor, the index and the values.
type Write<'a> = &'a dyn Fn(Picking, [&Tensor; 3]) -> Result<Tensor>;

fn combining(dest: Dest, combine: Combine) -> impl Fn(Picking, [&Tensor; 3]) -> Result<Tensor> {
    move |picking, [input, index, values]| picking.put(dest, input, &[index], values, combine)
}

/// The result keeps `source` in its history, so that a loss over no indices can still be differentiated.
fn write_nothing(dest: Dest, input: &Tensor, source: Operand) -> Result<Tensor> {
    let result = if dest == Dest::New { input.copy()? } else { input.clone() };
    match source {
        Operand::Tensor(source) if source.requires_grad() && source.dtype() == input.dtype() => {
            result.sub_(&as_vector(source)?.slice(0, 0, 0)?.sum()?)
        }
        _ => Ok(result),
    }
}

fn scatter(
    dest: Dest,
    input: &Tensor,
    dim: i64,
    index: &Tensor,
    source: Operand,
    write: Write,
) -> Result<Tensor> {
    let picking = Picking::Along { dim: wrap_dim(dim, input.dim())? };
    check_index_type(index)?;
    if index.numel() == 0 {
        return write_nothing(dest, input, source);
    }
    let index = as_vector(index)?;
    let values = match source {
        Operand::Tensor(source) => {
            let (source, shape) = (as_vector(source)?, index.shape());
            let covers =
                source.dim() == shape.len() && shape.iter().zip(source.shape()).all(|(a, b)| a.require_le(b));
            ensure!(
                covers,
                Runtime,
                "src of shape {:?} must have the index's rank and cover its shape {shape:?}",
                source.shape()
            );
            (0..).zip(shape).try_fold(source, |source, (dim, size)| source.narrow(dim, 0, size))?
        }
        number => input.new_zeros(&[])?.fill_(number)?,
    };
    write_along(dest, input, |input| write(picking, [input, &index, &values]))
}

/// The picking of whole slices along `dim`, and `index` as a vector.
fn slices(input: &Tensor, dim: i64, index: &Tensor, wraps: bool) -> Result<(Picking, Tensor)> {
    let first = wrap_dim(dim, input.dim())?;
    ensure!(index.dim() <= 1, Index, "the index must be a vector, but has shape {:?}", index.shape());
    check_index_type(index)?;
    Ok((Picking::Blocks { first, wraps }, as_vector(index)?))
}

fn put_slices(
    dest: Dest,
    input: &Tensor,
    dim: i64,
    index: &Tensor,
    source: &Tensor,
    write: Write,
) -> Result<Tensor> {
    let ((picking, index), source) = (slices(input, dim, index, false)?, as_vector(source)?);
    write_along(dest, input, |input| {
        let (needed, given) = (picking.shape(input.shape(), &[&index])?, source.shape());
        ensure!(
            Dim::require_all_eq(&needed, given),
            Runtime,
            "the source must have shape {needed:?}, not {given:?}"
        );
        write(picking, [input, &index, &source])
    })
}

/// Reading and writing elements by index.
#[ops]
impl GatherOps for Tensor {
    /// Picks along `dim` as each element of `index` says.
    #[op(function, method, exact_out)]
    fn gather(
        &self,
        dim: i64,
        index: &Tensor,
        #[keyword]
        #[default(false)]
        sparse_grad: bool,
    ) -> Result<Tensor> {
        ensure!(!sparse_grad, NotImplemented, "davy has no sparse gradients; pass sparse_grad=False");
        let picking = Picking::Along { dim: wrap_dim(dim, self.dim())? };
        check_index_type(index)?;
        if index.numel() == 0 {
            return as_vector(self)?.slice(0, 0, 0)?.reshape(index.shape())?.copy();
        }
        let picked = picking.take(Taking::Gather, &as_vector(self)?, &[&as_vector(index)?])?;
        if index.dim() == 0 { picked.view(&[]) } else { Ok(picked) }
    }

    /// Writes `src` along `dim` where each element of `index` says, or with `reduce` adds or multiplies.
    #[op(function, method, inplace, out)]
    fn scatter(
        &self,
        dim: i64,
        index: &Tensor,
        src: &Tensor,
        #[keyword] reduce: Option<&str>,
        dest: Dest,
    ) -> Result<Tensor> {
        scatter(dest, self, dim, index, src.into(), &combining(dest, combine_by(reduce)?))
    }

    /// Writes `value` along `dim` where each element of `index` says, or with `reduce` adds or multiplies.
    #[op(function, method, inplace, out, name = "scatter")]
    fn scatter_value(
        &self,
        dim: i64,
        index: &Tensor,
        value: Scalar,
        #[keyword] reduce: Option<&str>,
        dest: Dest,
    ) -> Result<Tensor> {
        scatter(dest, self, dim, index, value.into(), &combining(dest, combine_by(reduce)?))
    }

    /// Adds `src` along `dim` where each element of `index` says.
    #[op(function, method, inplace, out)]
    fn scatter_add(&self, dim: i64, index: &Tensor, src: &Tensor, dest: Dest) -> Result<Tensor> {
        scatter(dest, self, dim, index, src.into(), &combining(dest, Combine::Add))
    }

    /// As `gather`, but the tensor and `indices` broadcast. With no `dim`, both are flattened.
    #[op(function, method, out)]
    fn take_along_dim(&self, indices: &Tensor, dim: Option<i64>) -> Result<Tensor> {
        let Some(dim) = dim else { return self.flatten()?.gather(0, &indices.flatten()?) };
        ensure!(
            self.dim() == indices.dim(),
            Runtime,
            "shapes {:?} and {:?} must have one rank",
            self.shape(),
            indices.shape()
        );
        let axis = self.axis(dim)?;
        let spread = |own: &Tensor, other: &Tensor| {
            let mut other = Shape::from(other.shape());
            other[axis] = 1.into();
            own.expand(&broadcast_shapes(own.shape(), &other)?)
        };
        let size = Tensor::of_size(&self.shape()[axis], indices.device())?;
        let wrapped = indices.lt(0)?.choose(&indices.add(&size)?, indices)?;
        spread(self, indices)?.gather(dim, &spread(&wrapped, self)?)
    }

    /// The slices along `dim` that `index` names.
    #[op(function, method, exact_out)]
    fn index_select(&self, dim: i64, index: &Tensor) -> Result<Tensor> {
        let (picking, index) = slices(self, dim, index, false)?;
        let picked = picking.take(Taking::IndexSelect, &as_vector(self)?, &[&index])?;
        if self.dim() == 0 { picked.view(&[]) } else { Ok(picked) }
    }

    /// Adds `alpha` times the slices of `source` to those along `dim` that `index` names.
    #[op(function, method, inplace, out)]
    fn index_add(
        &self,
        dim: i64,
        index: &Tensor,
        source: &Tensor,
        #[keyword]
        #[default(1)]
        alpha: Scalar,
        dest: Dest,
    ) -> Result<Tensor> {
        let scaled =
            if alpha.is(1.0) { source.clone() } else { source.mul(alpha.rounded(source.dtype()))? };
        put_slices(dest, self, dim, index, &scaled, &combining(dest, Combine::Add))
    }

    /// Copies the slices of `source` over those along `dim` that `index` names.
    #[op(function, method, inplace, out)]
    fn index_copy(&self, dim: i64, index: &Tensor, source: &Tensor, dest: Dest) -> Result<Tensor> {
        put_slices(dest, self, dim, index, source, &combining(dest, Combine::Replace))
    }

    /// Sets the slices along `dim` that `index` names to `value`.
    #[op(function, method, inplace)]
    fn index_fill(&self, dim: i64, index: &Tensor, value: Operand, dest: Dest) -> Result<Tensor> {
        let (picking, index) = slices(self, dim, index, true)?;
        // Through a mask, so that a slice that is named twice counts once in the value's gradient.
        write_along(dest, self, |input| {
            let others = (0..input.dim()).filter(|&other| input.axis(dim).is_ok_and(|dim| dim != other));
            let mask = input
                .new_zeros_with(&DimSet::from_iter(others).reduce(input.shape(), true), DType::Bool.into())?;
            picking.put(Dest::InPlace, &mask, &[&index], &mask.new_ones(&[])?, Combine::Replace)?;
            if dest == Dest::New { input.masked_fill(&mask, value) } else { input.masked_fill_(&mask, value) }
        })
    }

    /// The elements at the row-major positions in `index`.
    #[op(function, method, out)]
    fn take(&self, index: &Tensor) -> Result<Tensor> {
        check_index_type(index)?;
        Picking::Blocks { first: 0, wraps: true }.take(Taking::Take, &self.flatten()?, &[index])
    }

    /// The rows of `weight` that this tensor names. The row `padding_idx` gets no gradient, and with
    /// `max_norm` longer rows are first scaled down to it, in `weight` itself.
    #[op(functional)]
    fn embedding(
        &self,
        weight: &Tensor,
        padding_idx: Option<i64>,
        max_norm: Option<f64>,
        #[default(2.0)] norm_type: f64,
        #[default(false)] scale_grad_by_freq: bool,
        #[default(false)] sparse: bool,
    ) -> Result<Tensor> {
        check_dense_gradient(weight, sparse)?;
        let [count, _] = weight.shape() else {
            bail!(Runtime, "the weight must be a matrix, but has shape {:?}", weight.shape())
        };
        check_index_type(self)?;
        let padding = padding_idx.map(|row| {
            let wrapped = if row < 0 { count + row } else { row.into() };
            ensure!(
                wrapped.require_ge(0) && wrapped.require_le(count - 1),
                Runtime,
                "padding_idx {row} is not among the {count} rows"
            );
            wrapped.known()
        });
        let (padding, picking) = (padding.transpose()?, Picking::Blocks { first: 0, wraps: false });
        if let Some(limit) = max_norm {
            modes::no_grad(|| {
                let rows = picking.take(Taking::Embedding, weight, &[self])?;
                let norms =
                    rows.abs()?.pow(norm_type)?.sum_with(Some(&[-1]), true, None)?.pow(norm_type.recip())?;
                let scales = norms.gt(limit)?.choose(&norms.add(1e-7)?.reciprocal()?.mul(limit)?, 1)?;
                picking.put(Dest::InPlace, weight, &[self], &rows.mul(&scales)?, Combine::Replace)
            })?;
        }
        let mut rows = picking.take(Taking::Embedding, weight, &[self])?;
        if scale_grad_by_freq && rows.requires_grad() {
            let counts = picking.put(
                Dest::InPlace,
                &weight.new_zeros(shape![count, 1])?,
                &[self],
                &weight.new_ones(&[])?,
                Combine::Add,
            )?;
            let fixed = rows.detach();
            rows = rows.sub(&fixed)?.div(&picking.take(Taking::Embedding, &counts, &[self])?)?.add(&fixed)?;
        }
        padding.into_iter().try_fold(rows, |rows, row| frozen_row(rows, self, row))
    }

    /// Turns class numbers into rows of zeros with a single one. By default the largest sets the width.
    #[op(functional)]
    fn one_hot(tensor: &Tensor, #[default(-1)] num_classes: Dim) -> Result<Tensor> {
        ensure!(tensor.dtype() == DType::Int64, Runtime, "classes must be int64, not {}", tensor.dtype());
        let width = if num_classes == -1 {
            ensure!(tensor.numel().require_ge(1), Runtime, "an empty tensor needs num_classes");
            tensor.max()?.clamp_min(0)?.to_size()? + 1
        } else {
            num_classes
        };
        tensor.new_zeros(&[tensor.shape(), &[width]].concat())?.scatter_value_(-1, &tensor.unsqueeze(-1)?, 1)
    }
}

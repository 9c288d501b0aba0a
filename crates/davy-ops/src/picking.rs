//! The two primitives that read and write elements by index.

use davy_core::kernels::index::{Combine, Refused, Selection};
use davy_core::kernels::layout::Layout;
use davy_core::prelude::*;

use crate::forms::is_within;

pub fn check_index_type(index: &Tensor) -> Result<()> {
    let integral = matches!(index.dtype(), DType::Int32 | DType::Int64);
    ensure!(integral || index.numel() == 0, Runtime, "indices must be int32 or int64, not {}", index.dtype());
    Ok(())
}

names!(
    pub enum Taking {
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
pub enum Picking {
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

    pub fn select<'a>(self, tensor: &Layout, indices: &[View<'a>]) -> Result<Selection<'a>> {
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
    pub fn written<'a>(self, call: &Lowering<'a>, combine: Combine, include_self: bool) -> Array<'a> {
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
        let refuse = |error: Error| {
            error.reworded(error!(
                Runtime,
                "values of shape {:?} do not broadcast to the {shape:?} that are indexed",
                values.shape()
            ))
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

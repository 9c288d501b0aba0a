//! Ops that move elements. Each takes its dynamic form where a size is symbolic.

use super::builder::{Origin, Type, integers};
use super::{Array, Builder, Like};
use crate::{DType, Dim, Shape};

pub(super) fn is_static(sizes: &[Dim]) -> bool {
    sizes.iter().all(|size| size.get().is_some())
}

impl Builder {
    /// Each element's position along `dim`, as int64.
    pub fn positions(&self, shape: &[Dim], dim: usize) -> Array<'_> {
        let (attribute, form) = (format!("iota_dimension = {dim} : i64"), Type::new(DType::Int64, shape));
        if is_static(shape) {
            self.op("iota", &[], &attribute, form)
        } else {
            self.op("dynamic_iota", &[self.sizes(shape)], &attribute, form)
        }
    }

    pub fn range(&self, len: &Dim) -> Array<'_> {
        self.positions(std::slice::from_ref(len), 0)
    }

    /// Each element's position in row-major order.
    pub fn numbered(&self, shape: &[Dim]) -> Array<'_> {
        self.range(&Dim::product(shape)).reshape(shape)
    }
}

impl<'a> Array<'a> {
    /// Each element's position along `dim`.
    pub fn positions(self, dim: usize) -> Self {
        self.builder.positions(&self.shape(), dim)
    }

    pub fn reshape(self, shape: &[Dim]) -> Self {
        let (builder, form) = (self.builder, Type::new(self.dtype(), shape));
        match self.origin() {
            _ if form == self.form() => return self,
            Origin::Reshaped(id) => return Array { id, ..self }.reshape(shape),
            _ if is_static(shape) => builder.op("reshape", &[self], "", form),
            _ => builder.op("dynamic_reshape", &[self, builder.sizes(shape)], "", form),
        }
        .made(Origin::Reshaped(self.id))
    }

    pub fn flat(self) -> Self {
        self.reshape(&[self.numel()])
    }

    /// Gives the dimensions in `dims` these sizes instead.
    pub fn splice(self, dims: std::ops::Range<usize>, sizes: &[Dim]) -> Self {
        let shape = self.shape();
        self.reshape(&[&shape[..dims.start], sizes, &shape[dims.end..]].concat())
    }

    pub fn unsqueeze(self, dim: usize) -> Self {
        self.splice(dim..dim, &[1.into()])
    }

    /// A vector if it has no dimensions.
    pub fn at_least_vector(self) -> Self {
        if self.rank() == 0 { self.flat() } else { self }
    }

    pub fn broadcast(self, shape: &[Dim]) -> Self {
        self.spread(shape, &Vec::from_iter(shape.len() - self.rank()..shape.len()))
    }

    /// Broadcasts, with this array's dimensions becoming `dims`, which rise.
    pub fn spread(self, shape: &[Dim], dims: &[usize]) -> Self {
        let (builder, form) = (self.builder, Type::new(self.dtype(), shape));
        let attribute = format!("broadcast_dimensions = {}", integers(dims));
        if form == self.form() {
            self
        } else if is_static(shape) && is_static(&self.shape()) {
            builder.op("broadcast_in_dim", &[self], &attribute, form)
        } else {
            builder.op("dynamic_broadcast_in_dim", &[self, builder.sizes(shape)], &attribute, form)
        }
    }

    /// Reshapes if the elements are as many, and otherwise broadcasts.
    pub fn fitted(self, dtype: DType, shape: &[Dim]) -> Self {
        let converted = self.to(dtype);
        let rearranged = self.numel() == Dim::product(shape) || self.rank() > shape.len();
        if rearranged { converted.reshape(shape) } else { converted.broadcast(shape) }
    }

    pub fn permute(self, order: &[usize]) -> Self {
        if order.is_sorted() {
            return self;
        }
        let shape = order.iter().map(|&dim| self.size(dim)).collect();
        let attribute = format!("permutation = {}", integers(order));
        self.builder.op("transpose", &[self], &attribute, Type { shape, ..self.form() })
    }

    pub fn move_dim(self, from: usize, to: usize) -> Self {
        let mut order = Vec::from_iter((0..self.rank()).filter(|&dim| dim != from));
        order.insert(to, from);
        self.permute(&order)
    }

    pub fn flip(self, dims: &[usize]) -> Self {
        self.builder.op("reverse", &[self], &format!("dimensions = {}", integers(dims)), self.form())
    }

    pub fn narrow(self, dim: usize, start: impl Into<Dim>, len: impl Into<Dim>) -> Self {
        let (start, len, builder, mut form) = (start.into(), len.into(), self.builder, self.form());
        if start == 0 && len == form.shape[dim] {
            return self;
        }
        let (mut starts, mut limits) = (Shape::from_elem(0.into(), self.rank()), self.shape());
        let steps = Shape::from_elem(1.into(), self.rank());
        (limits[dim], starts[dim], form.shape[dim]) = (&start + &len, start, len);
        if is_static(&starts) && is_static(&limits) {
            let [starts, limits, steps] = [starts, limits, steps].map(integers);
            let attributes = format!("start_indices = {starts}, limit_indices = {limits}, strides = {steps}");
            return builder.op("slice", &[self], &attributes, form);
        }
        let [starts, limits, steps] = [starts, limits, steps].map(|sizes| builder.sizes(&sizes));
        builder.op("real_dynamic_slice", &[self, starts, limits, steps], "", form)
    }

    /// One slice, without its dimension.
    pub fn select(self, dim: usize, index: impl Into<Dim>) -> Self {
        self.narrow(dim, index, 1).splice(dim..dim + 1, &[])
    }

    /// The `len` elements from `start` along `dim`, or the nearest that fit. All sizes must be static.
    pub fn window(self, dim: usize, start: Self, len: usize) -> Self {
        let (mut starts, mut form) = (vec![start.alike(0); self.rank()], self.form());
        (starts[dim], form.shape[dim]) = (start, len.into());
        let attribute = format!("slice_sizes = {}", integers(&form.shape));
        self.builder.op("dynamic_slice", &[&[self], &starts[..]].concat(), &attribute, form)
    }

    /// This array with `part` written from `start` along `dim`.
    pub fn update(self, dim: usize, start: impl Like<'a>, part: Self) -> Self {
        if part.form() == self.form() {
            return part;
        }
        let mut starts = vec![self.builder.constant(DType::Int64, 0); self.rank()];
        starts[dim] = start.like(self.builder, DType::Int64);
        let operands = [&[self, part.to(self.dtype())], &starts[..]].concat();
        self.builder.op("dynamic_update_slice", &operands, "", self.form())
    }

    /// Adds elements before, after and between those along `dim`. A negative margin cuts.
    pub fn pad(self, dim: usize, amounts: [Dim; 3], value: impl Like<'a>) -> Self {
        if amounts.iter().all(|amount| *amount == 0) {
            return self;
        }
        let (builder, value, mut form) = (self.builder, self.alike(value), self.form());
        let ([before, after, between], size) = (&amounts, &mut form.shape[dim]);
        *size = &*size + before + after + (&*size - 1).max(0) * between;
        let lists = amounts.clone().map(|amount| {
            Shape::from_iter((0..self.rank()).map(|own| if own == dim { amount.clone() } else { 0.into() }))
        });
        if is_static(&amounts) {
            let [low, high, gaps] = lists.map(integers);
            let attributes =
                format!("edge_padding_low = {low}, edge_padding_high = {high}, interior_padding = {gaps}");
            return builder.op("pad", &[self, value], &attributes, form);
        }
        let [low, high, gaps] = lists.map(|sizes| builder.sizes(&sizes));
        builder.op("dynamic_pad", &[self, value, low, high, gaps], "", form)
    }

    /// With zeros added at the end of `dim`, if it is shorter than `len`.
    pub fn lengthened(self, dim: usize, len: impl Into<Dim>) -> Self {
        let (len, size) = (len.into(), self.size(dim));
        if len.surely_le(&size) { self } else { self.pad(dim, [0.into(), (len - size).max(0), 0.into()], 0) }
    }

    /// Joins arrays of one type.
    pub fn cat(parts: &[Self], dim: usize) -> Self {
        let [first, _, ..] = parts else { return parts[0] };
        let mut form = first.form();
        form.shape[dim] = parts.iter().fold(Dim::from(0), |total, part| total + part.size(dim));
        first.builder.op("concatenate", parts, &format!("dimension = {dim} : i64"), form)
    }

    /// Joins arrays of one type and shape along a new dimension.
    pub fn stack(parts: &[Self], dim: usize) -> Self {
        Array::cat(&Vec::from_iter(parts.iter().map(|part| part.unsqueeze(dim))), dim)
    }
}

//! Views that show all the elements, in another shape or order.

use davy_kernels::layout::Sizes;

use crate::Geometry;
use crate::prelude::*;
use crate::primitive::Output;

names!(
    enum Name {
        Alias = "alias",
        View = "view",
        Squeeze = "squeeze",
        Unsqueeze = "unsqueeze",
        Expand = "expand",
        Permute = "permute",
        Transpose = "transpose",
        T = "t",
        ViewAsReal = "view_as_real",
        ViewAsComplex = "view_as_complex",
    }
);

/// How a gradient gets back through a view.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Undo {
    Reshape,
    /// The engine sums over what was broadcast.
    Sum,
    Permute(Sizes),
    AsReal,
    AsComplex,
}

#[derive(Serialize, Deserialize)]
struct Rearrange {
    name: Name,
    undo: Undo,
    view: Output,
}

#[typetag::serde(name = "rearrange")]
impl Primitive for Rearrange {
    fn name(&self) -> &'static str {
        self.name.text()
    }

    fn infer(&self, _: &[&Tensor]) -> Result<Specs> {
        Spec::from(self.view.clone()).only()
    }

    fn is_view(&self) -> bool {
        true
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let grad = call.grad();
        call.each(|_| match &self.undo {
            Undo::Reshape => grad.reshape(call.shape(0)),
            Undo::Sum => Ok(grad.clone()),
            Undo::Permute(order) => {
                let mut inverse = order.clone();
                order.iter().enumerate().for_each(|(new, &old)| inverse[old] = new);
                permuted(Name::Permute, grad, inverse)
            }
            Undo::AsReal => grad.contiguous()?.view_as_real(),
            Undo::AsComplex => grad.copy_with(Some(MemoryFormat::Contiguous))?.view_as_complex(),
        })
    }
}

#[inline]
fn rearranged(name: Name, undo: Undo, input: &Tensor, geometry: Geometry) -> Result<Tensor> {
    retyped(name, undo, input, input.dtype(), &geometry)
}

fn retyped(name: Name, undo: Undo, input: &Tensor, dtype: DType, geometry: &Geometry) -> Result<Tensor> {
    apply(Rearrange { name, undo, view: Spec::view(dtype, geometry).checked()? }, &[input])
}

fn permuted(name: Name, input: &Tensor, order: Sizes) -> Result<Tensor> {
    let old = input.placement();
    let pick = |values: &Shape| order.iter().map(|&dim| values[dim].clone()).collect();
    let geometry =
        Geometry { shape: pick(&old.shape), strides: pick(&old.strides), offset: old.offset.clone() };
    rearranged(name, Undo::Permute(order), input, geometry)
}

/// Fills in a size of -1.
fn resolve_shape(wanted: &[Dim], input: &Tensor) -> Result<Shape> {
    let (mut shape, numel) = (Shape::from(wanted), input.numel());
    let free = wanted.iter().position(|size| *size == -1);
    let given = wanted.iter().enumerate().filter(|&(dim, _)| Some(dim) != free).map(|(_, size)| size);
    ensure!(
        given.clone().all(|size| size.require_ge(0)),
        Runtime,
        "the shape {wanted:?} may have one size of -1, and no other that is negative"
    );
    let product = Dim::product(given);
    if let Some(free) = free {
        ensure!(product != 0, Runtime, "the -1 in {wanted:?} could be any size, since another is 0");
        shape[free] = numel.floor_div(&product);
    }
    let fits = Dim::product(&shape).require_eq(&numel);
    ensure!(
        fits,
        Runtime,
        "the shape {wanted:?} is invalid for the {numel} elements of shape {:?}",
        input.shape()
    );
    Ok(shape)
}

/// The geometry that shows the same elements in `shape`, if there is one.
fn reshaped(input: &Tensor, shape: &Shape) -> Option<Geometry> {
    let old = input.placement();
    if old.shape == *shape {
        return Some(input.geometry());
    }
    let mut new = Geometry { offset: old.offset.clone(), ..Geometry::contiguous(shape.clone()) };
    if input.is_contiguous() {
        return Some(new);
    }
    // From the inside out, each new dimension takes its elements from a run of evenly spaced ones.
    let mut old_dims = old.shape.iter().zip(&old.strides).rev().filter(|(size, _)| **size != 1);
    let (mut left, mut stride) = (Dim::from(1), Dim::from(1));
    for (size, new_stride) in shape.iter().zip(&mut new.strides).rev() {
        while left.modulo(size) != 0 {
            let (next_size, next_stride) = old_dims.next()?;
            if left == 1 {
                stride = next_stride.clone();
            } else if *next_stride != &stride * &left {
                return None;
            }
            left = left * next_size;
        }
        *new_stride = stride.clone();
        (left, stride) = (left.floor_div(size), stride * size);
    }
    Some(new)
}

fn without_ones(input: &Tensor, dims: DimSet) -> Result<Tensor> {
    let mut geometry = input.geometry();
    for dim in (0..input.dim()).rev().filter(|&dim| dims.contains(dim) && !input.shape()[dim].require_ne(1)) {
        geometry.remove(dim);
    }
    rearranged(Name::Squeeze, Undo::Reshape, input, geometry)
}

#[ops]
impl Tensor {
    /// A view of all the elements as they are.
    #[op(hidden)]
    fn alias(&self) -> Result<Tensor> {
        rearranged(Name::Alias, Undo::Sum, self, self.geometry())
    }

    /// The same elements in another shape, without a copy. One size may be -1.
    #[op(method)]
    fn view(&self, size: &[Dim]) -> Result<Tensor> {
        let Some(geometry) = reshaped(self, &resolve_shape(size, self)?) else {
            let Geometry { shape, strides, .. } = self.geometry();
            let error = error!(
                Runtime,
                "no view of shape {size:?} exists for shape {shape:?} with strides {strides:?}"
            );
            return Err(error.hint("reshape() copies where it must"));
        };
        rearranged(Name::View, Undo::Reshape, self, geometry)
    }

    /// The same bytes read as another type. The last dimension changes size if the widths differ.
    #[op(method, name = "view")]
    fn view_dtype(&self, dtype: DType) -> Result<Tensor> {
        let (mut geometry, old, new) = (self.geometry(), self.dtype().size(), dtype.size());
        if old != new {
            let Geometry { shape, strides, offset } = &mut geometry;
            let packed = strides.last().is_some_and(|stride| *stride == 1);
            ensure!(
                packed,
                Runtime,
                "{} can be viewed as {dtype} only if the last stride is 1, but the strides are {strides:?}",
                self.dtype()
            );
            let last = shape.len() - 1;
            for count in strides[..last].iter_mut().chain([&mut shape[last], offset]) {
                let bytes = &*count * old;
                ensure!(
                    bytes.modulo(new).require_eq(0),
                    Runtime,
                    "the last size, the strides and the offset must be whole numbers of {dtype}, but one is {bytes} bytes"
                );
                *count = bytes.floor_div(new);
            }
        }
        ensure!(
            self.storage().is_aligned(dtype.real().size()),
            Runtime,
            "the storage's address is not aligned for {dtype}"
        );
        let input = if dtype == self.dtype() { self.clone() } else { self.detach() };
        retyped(Name::View, Undo::Sum, &input, dtype, &geometry)
    }

    /// The same elements in another shape: a view if there is one, and otherwise a copy.
    #[op(function, method)]
    fn reshape(&self, shape: &[Dim]) -> Result<Tensor> {
        let shape = resolve_shape(shape, self)?;
        match reshaped(self, &shape) {
            Some(geometry) => rearranged(Name::View, Undo::Reshape, self, geometry),
            None => self.contiguous()?.view(&shape),
        }
    }

    /// Merges the dimensions from `start_dim` to `end_dim`.
    #[op(function, method)]
    fn flatten(&self, #[default(0)] start_dim: i64, #[default(-1)] end_dim: i64) -> Result<Tensor> {
        let (start, end) = (wrap_dim(start_dim, self.dim())?, wrap_dim(end_dim, self.dim())?);
        ensure!(start <= end, Runtime, "start_dim {start_dim} comes after end_dim {end_dim}");
        match self.shape() {
            [] => self.view(shape![1]),
            _ if start == end => Ok(self.clone()),
            shape => self.reshape(
                &[&shape[..start], &[Dim::product(&shape[start..=end])], &shape[end + 1..]].concat(),
            ),
        }
    }

    /// Splits one dimension into several. One of `sizes` may be -1.
    #[op(function, method)]
    fn unflatten(&self, dim: i64, sizes: &[Dim]) -> Result<Tensor> {
        ensure!(!sizes.is_empty(), Runtime, "sizes cannot be empty");
        let (dim, shape) = (self.axis(dim)?, self.shape());
        let line = Tensor::empty_with(&shape[dim..=dim], Options::new(self.dtype(), Device::Meta), None)?;
        self.view(&[&shape[..dim], &resolve_shape(sizes, &line)?, &shape[dim + 1..]].concat())
    }

    /// Removes the dimensions of size 1 among `dim`, or among all.
    #[op(function, method)]
    fn squeeze(&self, dim: Option<&[i64]>) -> Result<Tensor> {
        without_ones(
            self,
            dim.map_or_else(|| Ok((0..self.dim()).collect()), |dims| DimSet::new(dims, self.dim()))?,
        )
    }

    /// Inserts a dimension of size 1.
    #[op(function, method)]
    fn unsqueeze(&self, dim: i64) -> Result<Tensor> {
        let (dim, mut geometry) = (wrap_dim(dim, self.dim() + 1)?, self.geometry());
        let stride = geometry.shape.get(dim).map_or(1.into(), |size| size * &geometry.strides[dim]);
        geometry.insert(dim, 1.into(), stride);
        rearranged(Name::Unsqueeze, Undo::Reshape, self, geometry)
    }

    /// Repeats dimensions of size 1, and adds leading ones, without a copy. -1 keeps a size.
    #[op(method)]
    fn expand(&self, size: &[Dim]) -> Result<Tensor> {
        let old = self.geometry();
        let Some(added) = size.len().checked_sub(self.dim()) else {
            bail!(Runtime, "the sizes {size:?} are fewer than the dimensions of shape {:?}", old.shape);
        };
        let mut new =
            Geometry { shape: size.into(), strides: smallvec![0.into(); size.len()], offset: old.offset };
        for (dim, wanted) in size.iter().enumerate() {
            let own = dim.checked_sub(added).map(|dim| (&old.shape[dim], &old.strides[dim]));
            match own {
                Some((size, stride))
                    if *wanted == -1 || size == wanted || (*size != 1 && size.require_eq(wanted)) =>
                {
                    (new.shape[dim], new.strides[dim]) = (size.clone(), stride.clone());
                }
                _ => {
                    let fits = wanted.require_ge(0) && own.is_none_or(|(size, _)| *size == 1);
                    ensure!(
                        fits,
                        Runtime,
                        "shape {:?} cannot be expanded to {size:?}: dimension {dim} cannot take the size {wanted}",
                        old.shape
                    );
                }
            }
        }
        rearranged(Name::Expand, Undo::Sum, self, new)
    }

    /// Reorders the dimensions.
    #[op(function, method)]
    fn permute(&self, dims: &[i64]) -> Result<Tensor> {
        ensure!(
            dims.len() == self.dim(),
            Runtime,
            "the order {dims:?} must name all {} dimensions",
            self.dim()
        );
        DimSet::new(dims, self.dim())?;
        permuted(
            Name::Permute,
            self,
            dims.iter().map(|&dim| wrap_dim(dim, dims.len())).collect::<Result<_>>()?,
        )
    }

    /// Swaps two dimensions.
    #[op(function, method, alias = "swapdims", alias = "swapaxes")]
    fn transpose(&self, dim0: i64, dim1: i64) -> Result<Tensor> {
        let (a, b) = (wrap_dim(dim0, self.dim())?, wrap_dim(dim1, self.dim())?);
        let swap = |dim| {
            if dim == a {
                b
            } else if dim == b {
                a
            } else {
                dim
            }
        };
        permuted(Name::Transpose, self, (0..self.dim()).map(swap).collect())
    }

    /// Swaps the dimensions of a matrix, and leaves a vector as it is.
    #[op(function, method)]
    fn t(&self) -> Result<Tensor> {
        ensure!(
            self.dim() <= 2,
            Runtime,
            "the tensor may have at most 2 dimensions, but has shape {:?}",
            self.shape()
        );
        permuted(Name::T, self, (0..self.dim()).rev().collect())
    }

    /// Complex numbers as pairs along a new last dimension.
    #[op(function)]
    fn view_as_real(&self) -> Result<Tensor> {
        ensure!(self.dtype().is_complex(), Runtime, "the tensor must be complex, not {}", self.dtype());
        let geometry = super::strided::in_parts(self.geometry());
        retyped(Name::ViewAsReal, Undo::AsComplex, self, self.dtype().real(), &geometry)
    }

    /// Pairs along the last dimension as complex numbers.
    #[op(function)]
    fn view_as_complex(&self) -> Result<Tensor> {
        let (mut geometry, dtype) = (self.geometry(), self.dtype());
        ensure!(
            matches!(dtype, DType::Float32 | DType::Float64),
            Runtime,
            "the parts must be float32 or float64, not {dtype}"
        );
        let (size, stride) = geometry.shape.pop().zip(geometry.strides.pop()).unwrap_or((0.into(), 0.into()));
        ensure!(
            size.require_eq(2) && stride == 1,
            Runtime,
            "the last dimension must have size 2 and stride 1, not {size} and {stride}"
        );
        let spans = geometry.strides.iter_mut().zip(geometry.shape.iter().map(|size| *size != 1));
        for (count, matters) in spans.chain([(&mut geometry.offset, true)]) {
            ensure!(
                !matters || count.modulo(2).require_eq(0),
                Runtime,
                "the offset and the other strides must be even, but one is {count}"
            );
            *count = count.floor_div(2);
        }
        retyped(Name::ViewAsComplex, Undo::AsReal, self, promotion::complex_of(dtype), &geometry)
    }
}

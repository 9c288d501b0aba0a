//! Views of a flat buffer. Where each dimension steps over all that the inner ones span, a view is slices and
//! reshapes. Only one whose dimensions overlap or interleave needs an index for each element.

use std::cmp::Reverse;

use super::builder::Type;
use super::{Array, Builder, Fold};
use crate::{DType, Dim, Geometry, Shape};

/// Cuts the last dimension into `size` rows of `stride` elements, from `start`.
struct Level {
    start: Dim,
    size: Dim,
    stride: Dim,
}

impl Level {
    /// The array with room for the whole last row, and the rows.
    fn cut<'a>(&self, array: Array<'a>) -> [Array<'a>; 2] {
        let (last, len) = (array.rank() - 1, &self.size * &self.stride);
        let roomy = array.lengthened(last, &self.start + &len);
        let rows = [self.size.clone(), self.stride.clone()];
        [roomy, roomy.narrow(last, &self.start, len).splice(last..last + 1, &rows)]
    }
}

impl Geometry {
    /// The dimensions along which the address changes, outermost first.
    fn moving_dims(&self) -> Vec<usize> {
        let moves = |&dim: &usize| self.shape[dim] != 1 && self.strides[dim] != 0;
        let mut dims = Vec::from_iter((0..self.shape.len()).filter(moves));
        dims.sort_by_key(|&dim| Reverse(self.strides[dim].value(&|_| Some(1000))));
        dims
    }

    fn levels(&self) -> Option<Vec<Level>> {
        let (dims, mut offset, mut levels) = (self.moving_dims(), self.offset.clone(), Vec::new());
        for (index, &dim) in dims.iter().enumerate() {
            let (size, stride) = (self.shape[dim].clone(), self.strides[dim].clone());
            let inner = dims[index + 1..].iter();
            let span =
                inner.fold(Dim::from(1), |span, &dim| span + (&self.shape[dim] - 1) * &self.strides[dim]);
            // Rows that start on a multiple of their length are a plain slice of the reshaped buffer.
            let aligned = stride.get().map(|stride| offset.modulo(stride));
            let mut shifts = [Some(offset.clone()), aligned, Some(0.into())].into_iter().flatten();
            let shift = shifts.find(|shift| (shift + &span).surely_le(&stride))?;
            levels.push(Level { start: offset - &shift, size, stride });
            offset = shift;
        }
        levels.push(Level { start: offset, size: 1.into(), stride: 1.into() });
        Some(levels)
    }

    /// Whether the elements fill the start of a buffer, in some order of the dimensions.
    #[doc(hidden)]
    pub fn is_packed(&self) -> bool {
        let (dims, mut product) = (self.moving_dims(), Dim::from(1));
        let follows = |&dim: &usize| {
            let next = &product * &self.shape[dim];
            self.strides[dim] == std::mem::replace(&mut product, next)
        };
        self.offset == 0 && dims.iter().rev().all(follows) && product == Dim::product(&self.shape)
    }

    fn addresses<'a>(&self, builder: &'a Builder) -> Array<'a> {
        let step = |dim: usize| builder.positions(&self.shape, dim) * &self.strides[dim];
        let start = builder.size(&self.offset).broadcast(&self.shape);
        self.moving_dims().into_iter().fold(start, |sum, dim| sum + step(dim))
    }
}

fn overwrite<'a>(array: Array<'a>, levels: &[Level], new: Array<'a>) -> Array<'a> {
    let [level, inner @ ..] = levels else { return new.reshape(&array.shape()) };
    let ([roomy, rows], last) = (level.cut(array), array.rank() - 1);
    let part = overwrite(rows, inner, new).splice(last..last + 2, &[&level.size * &level.stride]);
    roomy.update(last, &level.start, part).narrow(last, 0, array.size(last))
}

impl<'a> Array<'a> {
    /// The elements of this vector that `geometry` names.
    pub fn view(self, geometry: &Geometry) -> Self {
        let (builder, shape) = (self.builder, &geometry.shape);
        if Dim::product(shape) == 0 {
            return builder.full(self.dtype(), shape, 0);
        }
        let Some(levels) = geometry.levels() else { return self.take(0, &[geometry.addresses(builder)]) };
        let (nested, dims) =
            (levels.iter().fold(self, |array, level| level.cut(array)[1]), geometry.moving_dims());
        let mut order = Vec::from_iter(0..dims.len());
        order.sort_by_key(|&index| dims[index]);
        let moving = nested.reshape(&Shape::from_iter(dims.iter().map(|&dim| shape[dim].clone())));
        let size = |dim: usize| if dims.contains(&dim) { shape[dim].clone() } else { 1.into() };
        moving.permute(&order).reshape(&Shape::from_iter((0..shape.len()).map(size))).broadcast(shape)
    }

    /// The distinct elements of a view with this `geometry`, in the order of their addresses.
    pub fn in_memory_order(self, geometry: &Geometry) -> Self {
        let moving = geometry.moving_dims();
        let still = Vec::from_iter((0..self.rank()).filter(|dim| !moving.contains(dim)));
        let distinct = still.iter().fold(self, |array, &dim| array.lengthened(dim, 1).narrow(dim, 0, 1));
        let nested = distinct.splice(
            0..self.rank(),
            &Shape::from_iter((0..self.rank()).filter(|dim| moving.contains(dim)).map(|dim| self.size(dim))),
        );
        let place = |dim: &usize| moving.iter().filter(|&other| other < dim).count();
        nested.permute(&Vec::from_iter(moving.iter().map(place))).flat()
    }

    /// This vector with `new` written where `geometry` says.
    pub fn with_view(self, geometry: &Geometry, new: Self) -> Self {
        match geometry.levels() {
            _ if new.numel() == 0 => self,
            Some(levels) => overwrite(self, &levels, new.in_memory_order(geometry)),
            None => self.put(0, &[geometry.addresses(self.builder)], new, None),
        }
    }

    /// A vector of `len` sums, to which each element is added where `geometry` says.
    pub fn spread_out(self, geometry: &Geometry, len: &Dim) -> Self {
        let zeros = self.builder.full(self.dtype(), std::slice::from_ref(len), 0);
        match geometry.levels() {
            Some(_) if geometry.strides.iter().all(|stride| *stride != 0) => zeros.with_view(geometry, self),
            _ => zeros.put(0, &[geometry.addresses(self.builder)], self, Some(Fold::Sum)),
        }
    }

    /// The bytes of this vector as another type. A last element that they do not fill is completed with zeros.
    pub fn reinterpret(self, dtype: DType) -> Self {
        let own = self.dtype();
        let in_rows = |array: Self, width: usize| {
            let rows = array.numel().ceil_div(width);
            array.lengthened(0, &rows * width).reshape(&[rows, width.into()])
        };
        let cast = |array: Self, shape: &[Dim]| {
            self.builder.op("bitcast_convert", &[array], "", Type::new(dtype, shape))
        };
        match () {
            () if own == dtype => self,
            () if own == DType::Bool => self.to(DType::UInt8).reinterpret(dtype),
            () if dtype == DType::Bool => self.reinterpret(DType::UInt8).to(dtype),
            () if own.is_complex() => Array::stack(&[self.real(), self.imag()], 1).flat().reinterpret(dtype),
            () if dtype.is_complex() => {
                let pairs = in_rows(self.reinterpret(dtype.real()), 2);
                pairs.select(1, 0).complex(pairs.select(1, 1))
            }
            () if own.size() > dtype.size() => {
                cast(self, &[self.numel(), (own.size() / dtype.size()).into()]).flat()
            }
            () if own.size() < dtype.size() => {
                let rows = in_rows(self, dtype.size() / own.size());
                cast(rows, &[rows.size(0)])
            }
            () => self.bits_as(dtype),
        }
    }
}

//! Shapes and strides in [`Dim`]s, and the rules that many ops share.

use davy_kernels::layout::{Layout, Sizes};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Dim, Result};

pub type Shape = SmallVec<[Dim; 5]>;

/// The most dimensions that a tensor may have.
pub const MAX_RANK: usize = 64;

/// Where a tensor's elements lie in its storage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Geometry {
    pub shape: Shape,
    pub strides: Shape,
    pub offset: Dim,
}

impl Geometry {
    /// Row-major order.
    pub fn contiguous(shape: Shape) -> Geometry {
        Geometry::ordered(&(0..shape.len()).collect::<Sizes>(), shape)
    }

    /// No gaps, with the dimensions nested as in `order`, outermost first.
    pub fn ordered(order: &[usize], shape: Shape) -> Geometry {
        let (mut strides, mut product) = (shape.clone(), Dim::Static(1));
        for &dim in order.iter().rev() {
            // Strides do not matter where a size is 0, so a symbolic one needs no `max` that hides its factors.
            let next =
                &product * shape[dim].get().map_or_else(|| shape[dim].clone(), |size| size.max(1).into());
            strides[dim] = std::mem::replace(&mut product, next);
        }
        Geometry { shape, strides, offset: Dim::Static(0) }
    }

    /// Takes out a dimension, and returns its size and stride.
    pub fn remove(&mut self, dim: usize) -> (Dim, Dim) {
        (self.shape.remove(dim), self.strides.remove(dim))
    }

    pub fn insert(&mut self, dim: usize, size: Dim, stride: Dim) {
        self.shape.insert(dim, size);
        self.strides.insert(dim, stride);
    }

    /// One past the last element's offset, if there is an element.
    pub fn end(&self) -> Dim {
        let spans = self.shape.iter().zip(&self.strides);
        spans.fold(&self.offset + 1, |end, (size, stride)| end + (size - 1) * stride)
    }
}

/// Resolves a dimension that may count from the end. A 0-d tensor takes 0 and -1.
#[inline]
pub fn wrap_dim(dim: i64, rank: usize) -> Result<usize> {
    let count = rank.max(1) as i64;
    ensure!(
        (-count..count).contains(&dim),
        Index,
        "dimension {dim} is out of range: it must be from {} to {}",
        -count,
        count - 1
    );
    Ok(if dim < 0 { dim + count } else { dim } as usize)
}

/// A set of dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DimSet(u64);

impl DimSet {
    /// Wraps `dims` and refuses repeats.
    pub fn new(dims: &[i64], rank: usize) -> Result<DimSet> {
        ensure!(rank <= MAX_RANK, Runtime, "a tensor has at most {MAX_RANK} dimensions, not {rank}");
        dims.iter().try_fold(DimSet(0), |set, &dim| {
            let dim = wrap_dim(dim, rank)?;
            ensure!(!set.contains(dim), Runtime, "dimension {dim} appears more than once in {dims:?}");
            Ok(set.with(dim))
        })
    }

    /// As a reduction reads its `dim`: none, or an empty list, means all.
    pub fn or_all(dims: Option<&[i64]>, rank: usize) -> Result<DimSet> {
        match dims {
            None | Some([]) => Ok((0..rank).collect()),
            Some(dims) => DimSet::new(dims, rank),
        }
    }

    pub fn with(self, dim: usize) -> DimSet {
        DimSet(self.0 | 1 << dim)
    }

    #[inline]
    pub fn contains(self, dim: usize) -> bool {
        self.0 >> dim & 1 == 1
    }

    /// Whether a tensor of this rank has them all. One with no dimensions counts as a vector.
    #[inline]
    pub fn lies_within(self, rank: usize) -> bool {
        (u64::BITS - self.0.leading_zeros()) as usize <= rank.max(1)
    }

    /// The least of these dimensions, or 64 if there is none.
    pub fn first(self) -> usize {
        self.0.trailing_zeros() as usize
    }

    /// `shape` without these dimensions, or with them as 1 if `keep`.
    pub fn reduce(self, shape: &[Dim], keep: bool) -> Shape {
        let left = |(dim, size): (usize, &Dim)| match self.contains(dim) {
            true => keep.then_some(Dim::Static(1)),
            false => Some(size.clone()),
        };
        shape.iter().enumerate().filter_map(left).collect()
    }

    /// How many elements of `shape` each result of a reduction covers.
    pub fn count(self, shape: &[Dim]) -> Dim {
        Dim::product(shape.iter().enumerate().filter(|&(dim, _)| self.contains(dim)).map(|(_, size)| size))
    }
}

impl FromIterator<usize> for DimSet {
    fn from_iter<I: IntoIterator<Item = usize>>(dims: I) -> DimSet {
        dims.into_iter().fold(DimSet(0), DimSet::with)
    }
}

/// The shape to which both broadcast.
#[inline]
pub fn broadcast_shapes(a: &[Dim], b: &[Dim]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from(long);
    for (dim, other) in (long.len() - short.len()..).zip(short) {
        if shape[dim] == 1 {
            shape[dim] = other.clone();
        } else {
            ensure!(
                *other == 1 || shape[dim].require_eq(other),
                Runtime,
                "shapes {a:?} and {b:?} do not broadcast: at dimension {dim}, the sizes must match or one must be 1"
            );
        }
    }
    Ok(shape)
}

/// The nesting of dimensions, outermost first, that follows the memory order of `layouts` once they
/// are broadcast to `rank`. The first layout that tells two dimensions apart decides.
pub(crate) fn memory_order<'a>(rank: usize, layouts: impl Iterator<Item = &'a Layout> + Clone) -> Sizes {
    let belongs_outside = |a: usize, b: usize| {
        layouts.clone().find_map(|layout| {
            let of = |dim: usize| {
                let own = (dim + layout.sizes().len()).checked_sub(rank)?;
                Some((layout.strides()[own], layout.sizes()[own]))
                    .filter(|&(stride, size)| stride > 0 && size > 1)
            };
            Some(of(a)? > of(b)?)
        })
    };
    let mut order: Sizes = (0..rank).collect();
    for start in 1..rank {
        let mut at = start;
        for earlier in (0..start).rev() {
            match belongs_outside(order[at], order[earlier]) {
                Some(true) => order.swap(earlier, std::mem::replace(&mut at, earlier)),
                Some(false) => break,
                None => {}
            }
        }
    }
    order
}

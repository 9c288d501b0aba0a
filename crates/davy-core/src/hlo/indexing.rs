//! Reads and writes by index. A read out of range is clamped, and such a write is dropped.

use super::arithmetic::common_shape;
use super::arrange::is_static;
use super::builder::{Type, integers, list};
use super::{Array, Arrays, Fold};
use crate::{DType, Shape};

/// The indices side by side in a last dimension, and their shape without it.
fn joined<'a>(indices: &[Array<'a>]) -> (Array<'a>, Shape) {
    let shape = common_shape(indices);
    let all = Vec::from_iter(indices.iter().map(|index| index.to(DType::Int64).broadcast(&shape)));
    (Array::stack(&all, shape.len()), shape)
}

impl<'a> Array<'a> {
    /// The shape of what `count` indices of shape `picks` select, and its dimensions that are this array's own.
    fn picked(self, first: usize, count: usize, picks: &Shape) -> (Shape, String) {
        let own = self.shape();
        let shape = Shape::from_vec([&own[..first], picks, &own[first + count..]].concat());
        let whole = list((0..first).chain(first + picks.len()..shape.len()));
        (shape, whole)
    }

    /// Indices, which broadcast, pick along neighbouring dimensions from `first`, and their shape takes the
    /// place of those.
    pub fn take(self, first: usize, indices: &[Self]) -> Self {
        let (builder, (index, picks), dims) = (self.builder, joined(indices), first..first + indices.len());
        let (shape, whole) = self.picked(first, indices.len(), &picks);
        // A gather needs an element to read, even if it reads none.
        let source = dims.clone().fold(self, |source, dim| source.lengthened(dim, 1));
        let (mut block, form) = (self.shape(), Type { shape, ..self.form() });
        block[dims.clone()].fill(1.into());
        let (dims, vector) = (list(dims), picks.len());
        let numbers = format!(
            "dimension_numbers = #stablehlo.gather<offset_dims = [{whole}], collapsed_slice_dims = [{dims}], \
             start_index_map = [{dims}], index_vector_dim = {vector}>"
        );
        if is_static(&block) {
            builder.op(
                "gather",
                &[source, index],
                &format!("{numbers}, slice_sizes = {}", integers(block)),
                form,
            )
        } else {
            builder.op("dynamic_gather", &[source, index, builder.sizes(&block)], &numbers, form)
        }
    }

    /// Writes `values` where [`take`](Self::take) would read, or with a `fold` combines them with what is there.
    pub fn put(self, first: usize, indices: &[Self], values: Self, fold: Option<Fold>) -> Self {
        let (builder, (index, picks), dims) = (self.builder, joined(indices), first..first + indices.len());
        let (shape, whole) = self.picked(first, indices.len(), &picks);
        if self.numel() == 0 {
            return self;
        }
        let (target, listed) =
            (dims.clone().fold(self, |target, dim| target.lengthened(dim, 1)), list(dims.clone()));
        let numbers = format!(
            "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [{whole}], \
             inserted_window_dims = [{listed}], scatter_dims_to_operand_dims = [{listed}], index_vector_dim = {}>",
            picks.len()
        );
        let block =
            builder.combiner(&[self], &|old, new| vec![fold.map_or(new[0], |fold| fold.of(old[0], new[0]))]);
        let operands = [target, index, values.to(self.dtype()).broadcast(&shape)];
        let written = builder.emit("scatter", &operands, &numbers, vec![block], vec![target.form()])[0];
        dims.fold(written, |written, dim| written.narrow(dim, 0, self.size(dim)))
    }

    /// The indices with which each element of this one picks along `dim`, and keeps its place along the others.
    pub fn along(self, dim: usize) -> Arrays<'a> {
        (0..self.rank()).map(|own| if own == dim { self } else { self.positions(own) }).collect()
    }
}

//! Moving, repeating and stacking elements, mostly written in views, `cat` and `index_select`.

use davy_core::prelude::*;

use crate::forms::choosing::owners;
use crate::{GatherOps, OrderingOps, RangeOps};

/// Takes a vector of counts that add up to `total`, and repeats the position of each that often.
#[derive(Serialize, Deserialize)]
struct Repeated {
    total: Dim,
}

#[typetag::serde(name = "repeated_positions")]
impl Primitive for Repeated {
    fn name(&self) -> &'static str {
        "repeat_interleave"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [_] = operands(inputs)?;
        Spec::new(DType::Int64, shape![&self.total]).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (picks, mut total) = (outputs[0].data::<i64>(), 0usize);
        for (position, &count) in (0..).zip(inputs[0].dense::<i64>()?.iter()) {
            ensure!(count >= 0, Runtime, "repeats cannot be negative, but one is {count}");
            let start = total;
            total = total.saturating_add(count as usize);
            picks.get_mut(start..total).unwrap_or_default().fill(position);
        }
        ensure!(total == picks.len(), Runtime, "output_size must be {total}, not {}", picks.len());
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let counts = call.inputs[0].to(DType::Int64).flat();
        call.builder.require(counts.ge(0), &[counts], |found| {
            error!(Runtime, "repeats cannot be negative, but one is {}", found[0])
        });
        let totals = [counts.fold_all(Fold::Sum), counts.alike(&self.total)];
        call.builder.require(totals[0].eq(totals[1]), &totals, |found| {
            error!(Runtime, "output_size must be {}, not {}", found[0], found[1])
        });
        owners(counts.running(Fold::Sum, 0), &self.total).only()
    }
}

/// Adds `count` dimensions of size 1 at the end, so that it broadcasts along the leading ones of another.
pub(crate) fn with_trailing_ones(tensor: &Tensor, count: usize) -> Result<Tensor> {
    (0..count).try_fold(tensor.clone(), |tensor, _| tensor.unsqueeze(-1))
}

fn cat_widened(tensors: &[Tensor], widen: fn(&Tensor) -> Result<Tensor>, dim: i64) -> Result<Tensor> {
    ensure!(!tensors.is_empty(), Runtime, "there must be at least one tensor to join");
    Tensor::cat_with(&tensors.iter().map(widen).collect::<Result<Vec<_>>>()?, dim)
}

/// Moving, repeating and stacking elements.
#[ops]
impl ArrangeOps for Tensor {
    /// The dimensions in reverse order, as a view.
    #[op(property, name = "T", hidden)]
    fn reversed_dims(&self) -> Result<Tensor> {
        self.permute(&(0..self.dim() as i64).rev().collect::<Vec<_>>())
    }

    /// Each matrix transposed, as a view.
    #[op(property, name = "mT")]
    fn matrix_transpose(&self) -> Result<Tensor> {
        ensure!(self.dim() != 1, Runtime, "a vector of shape {:?} holds no matrices", self.shape());
        if self.dim() == 0 { Ok(self.clone()) } else { self.transpose(-2, -1) }
    }

    /// Each matrix transposed and conjugated.
    #[op(property, name = "mH")]
    fn adjoint(&self) -> Result<Tensor> {
        self.matrix_transpose()?.conj()
    }

    /// The matrix transposed and conjugated.
    #[op(property, hidden, name = "H")]
    fn hermitian(&self) -> Result<Tensor> {
        ensure!(self.dim() <= 2, Runtime, "the tensor must be a matrix, but has shape {:?}", self.shape());
        self.adjoint()
    }

    /// A view with the shape of `other`.
    #[op(method)]
    fn view_as(&self, other: &Tensor) -> Result<Tensor> {
        self.view(other.shape())
    }

    /// The same elements in the shape of `other`.
    #[op(method)]
    fn reshape_as(&self, other: &Tensor) -> Result<Tensor> {
        self.reshape(other.shape())
    }

    /// A view broadcast to the shape of `other`.
    #[op(method)]
    fn expand_as(&self, other: &Tensor) -> Result<Tensor> {
        self.expand(other.shape())
    }

    /// A view broadcast to `size`.
    #[op(function, method)]
    fn broadcast_to(&self, size: &[Dim]) -> Result<Tensor> {
        self.expand(size)
    }

    /// Views of all the tensors, broadcast to one shape.
    #[op(function)]
    fn broadcast_tensors(tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        let shape = tensors
            .iter()
            .try_fold(Shape::new(), |shape, tensor| broadcast_shapes(&shape, tensor.shape()))?;
        tensors.iter().map(|tensor| tensor.expand(&shape)).collect()
    }

    /// The shape to which tensors of these two shapes broadcast.
    #[op(private, hidden, name = "broadcast_shapes")]
    fn common_shape(first: &[Dim], second: &[Dim]) -> Result<Shape> {
        let valid = first.iter().chain(second).all(|size| size.require_ge(0));
        ensure!(valid, Value, "sizes cannot be negative, but the shapes are {first:?} and {second:?}");
        broadcast_shapes(first, second)
    }

    /// The tensor, or a view of it, with at least one dimension.
    #[op(function)]
    fn atleast_1d(&self) -> Result<Tensor> {
        if self.dim() == 0 { self.unsqueeze(0) } else { Ok(self.clone()) }
    }

    /// The same for each of several tensors.
    #[op(function, hidden, name = "atleast_1d")]
    fn each_atleast_1d(tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        tensors.iter().map(Tensor::atleast_1d).collect()
    }

    /// The tensor, or a view of it, with at least two dimensions: a vector becomes a row.
    #[op(function)]
    fn atleast_2d(&self) -> Result<Tensor> {
        if self.dim() < 2 { self.atleast_1d()?.unsqueeze(0) } else { Ok(self.clone()) }
    }

    /// The same for each of several tensors.
    #[op(function, hidden, name = "atleast_2d")]
    fn each_atleast_2d(tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        tensors.iter().map(Tensor::atleast_2d).collect()
    }

    /// The tensor, or a view of it, with at least three dimensions: a matrix gains a last one.
    #[op(function)]
    fn atleast_3d(&self) -> Result<Tensor> {
        if self.dim() < 3 { self.atleast_2d()?.unsqueeze(-1) } else { Ok(self.clone()) }
    }

    /// The same for each of several tensors.
    #[op(function, hidden, name = "atleast_3d")]
    fn each_atleast_3d(tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        tensors.iter().map(Tensor::atleast_3d).collect()
    }

    /// Views that pair each element of each vector with all of the others. `indexing` is "ij", or "xy" to
    /// swap the first two dimensions.
    #[op(function)]
    fn meshgrid(tensors: &[Tensor], #[keyword] indexing: Option<&str>) -> Result<Vec<Tensor>> {
        let indexing = indexing.unwrap_or("ij");
        ensure!(matches!(indexing, "ij" | "xy"), Runtime, "indexing must be 'ij' or 'xy', not '{indexing}'");
        ensure!(!tensors.is_empty(), Runtime, "there must be at least one tensor");
        let shape: Shape = tensors.iter().map(Tensor::numel).collect();
        let spread = |(dim, tensor): (usize, &Tensor)| {
            let fits = tensor.dim() <= 1 && tensor.dtype() == tensors[0].dtype();
            ensure!(
                fits,
                Runtime,
                "all must be vectors of {}, but tensor {dim} is {tensor:?}",
                tensors[0].dtype()
            );
            let upright: Shape =
                (0..shape.len()).map(|d| if d == dim { shape[d].clone() } else { 1.into() }).collect();
            let grid = tensor.view(&upright)?.expand(&shape)?;
            if indexing == "xy" && shape.len() > 1 { grid.transpose(0, 1) } else { Ok(grid) }
        };
        tensors.iter().enumerate().map(spread).collect()
    }

    /// All the elements as a contiguous vector.
    #[op(function, method)]
    fn ravel(&self) -> Result<Tensor> {
        self.contiguous()?.view(shape![self.numel()])
    }

    /// Moves the dimensions `source` to `destination`, as a view.
    #[op(function, method, alias = "moveaxis")]
    fn movedim(&self, source: &[i64], destination: &[i64]) -> Result<Tensor> {
        ensure!(
            source.len() == destination.len(),
            Runtime,
            "source {source:?} and destination {destination:?} differ in length"
        );
        let (rank, moved) = (self.dim(), DimSet::new(source, self.dim())?);
        DimSet::new(destination, rank)?;
        let mut order = vec![None; rank.max(1)];
        source
            .iter()
            .zip(destination)
            .try_for_each(|(&from, &to)| wrap_dim(to, rank).map(|to| order[to] = Some(from)))?;
        let mut others = (0..rank).filter(|&dim| !moved.contains(dim)).map(|dim| dim as i64);
        self.permute(
            &order[..rank].iter().filter_map(|dim| dim.or_else(|| others.next())).collect::<Vec<_>>(),
        )
    }

    /// Copies of the whole tensor, `repeats` times along each dimension.
    #[op(method)]
    fn repeat(&self, repeats: &[Dim]) -> Result<Tensor> {
        let Some(added) = repeats.len().checked_sub(self.dim()) else {
            bail!(
                Runtime,
                "the repeats {repeats:?} are fewer than the dimensions of shape {:?}",
                self.shape()
            );
        };
        ensure!(
            repeats.iter().all(|count| count.require_ge(0)),
            Runtime,
            "repeats cannot be negative, but are {repeats:?}"
        );
        let sizes = [&vec![1.into(); added], self.shape()].concat();
        let pairs = |counts: &[Dim]| {
            counts
                .iter()
                .zip(&sizes)
                .flat_map(|(count, size)| [count.clone(), size.clone()])
                .collect::<Shape>()
        };
        let copies = self.view(&pairs(&vec![1.into(); sizes.len()]))?.expand(&pairs(repeats))?;
        let shape: Shape = repeats.iter().zip(&sizes).map(|(count, size)| count * size).collect();
        copies.copy_with(Some(MemoryFormat::Contiguous))?.view(&shape)
    }

    /// As `repeat`, but `dims` may leave out leading ones.
    #[op(function, method)]
    fn tile(&self, dims: &[Dim]) -> Result<Tensor> {
        self.repeat(&[&vec![1.into(); self.dim().saturating_sub(dims.len())], dims].concat())
    }

    /// Repeats each slice along `dim`, or each element, as often as `repeats` says for it.
    #[op(function, method, name = "repeat_interleave", hidden)]
    fn repeat_each_by(
        &self,
        repeats: &Tensor,
        dim: Option<i64>,
        #[keyword] output_size: Option<Dim>,
    ) -> Result<Tensor> {
        let (input, dim) = (if dim.is_some() { self.clone() } else { self.flatten()? }, dim.unwrap_or(0));
        let size = input.size(dim)?;
        let fits = repeats.dtype().is_integer()
            && repeats.dim() <= 1
            && (repeats.numel() == 1 || repeats.numel().require_eq(size));
        ensure!(fits, Runtime, "repeats must be one integer or {size}, but is {repeats:?}");
        let counts = repeats.flatten()?.expand(shape![size])?;
        let total = output_size.map_or_else(|| counts.clamp_min(0)?.sum()?.to_size(), Ok)?;
        input.index_select(dim, &apply(Repeated { total }, &[&counts])?)
    }

    /// Repeats each slice along `dim`, or each element, `repeats` times.
    #[op(function, method)]
    fn repeat_interleave(
        &self,
        repeats: Dim,
        dim: Option<i64>,
        #[keyword] output_size: Option<Dim>,
    ) -> Result<Tensor> {
        let input = if dim.is_some() { self.clone() } else { self.flatten()? };
        let dim = input.axis(dim.unwrap_or(0))?;
        ensure!(repeats.require_ge(0), Runtime, "repeats cannot be negative, but is {repeats}");
        let total = &input.shape()[dim] * &repeats;
        ensure!(
            output_size.iter().all(|size| size.require_eq(&total)),
            Runtime,
            "output_size must be {total}"
        );
        let mut shape = Shape::from(input.shape());
        shape.insert(dim + 1, repeats);
        let copies =
            input.unsqueeze(dim as i64 + 1)?.expand(&shape)?.copy_with(Some(MemoryFormat::Contiguous))?;
        copies.flatten_with(dim as i64, dim as i64 + 1)
    }

    /// Reverses the order along `dims`.
    #[op(function, method)]
    fn flip(&self, dims: &[i64]) -> Result<Tensor> {
        let flipped = DimSet::new(dims, self.dim())?;
        if self.numel() == 0 {
            return self.copy();
        }
        let reverse = |tensor: Tensor, dim: usize| {
            let size = &self.shape()[dim];
            let last = Tensor::of_size(size - 1, self.device())?;
            tensor.index_select(dim as i64, &last.sub(&Tensor::positions(size, self.device())?)?)
        };
        let result = (0..self.dim()).filter(|&dim| flipped.contains(dim)).try_fold(self.clone(), reverse)?;
        if result.is(self) { self.copy() } else { Ok(result) }
    }

    /// Shifts the elements along `dims`, or all in a row, so that those that fall off one end come in at the other.
    #[op(function, method)]
    fn roll(&self, shifts: &[i64], #[default(&[])] dims: &[i64]) -> Result<Tensor> {
        if dims.is_empty() && shifts.len() == 1 {
            return self.flatten()?.roll_with(shifts, &[0])?.view(self.shape());
        }
        let paired = shifts.len() == dims.len() && !shifts.is_empty();
        ensure!(paired, Runtime, "shifts {shifts:?} and dims {dims:?} must have one length, which is not 0");
        if self.numel() == 0 {
            return self.copy();
        }
        shifts.iter().zip(dims).try_fold(self.clone(), |tensor, (&shift, &dim)| {
            let size = tensor.size(dim)?;
            let cut = size - Dim::from(shift).modulo(size.max(1));
            Tensor::cat_with(&[tensor.narrow(dim, &cut, size - &cut)?, tensor.narrow(dim, 0, &cut)?], dim)
        })
    }

    /// Joins tensors as rows.
    #[op(function, out, alias = "row_stack")]
    fn vstack(tensors: &[Tensor]) -> Result<Tensor> {
        cat_widened(tensors, Tensor::atleast_2d, 0)
    }

    /// Joins vectors end to end, and other tensors along their second dimension.
    #[op(function, out)]
    fn hstack(tensors: &[Tensor]) -> Result<Tensor> {
        cat_widened(tensors, Tensor::atleast_1d, tensors.first().is_some_and(|first| first.dim() > 1).into())
    }

    /// Joins tensors along their third dimension.
    #[op(function, out)]
    fn dstack(tensors: &[Tensor]) -> Result<Tensor> {
        cat_widened(tensors, Tensor::atleast_3d, 2)
    }

    /// Matrices, in `dim1` and `dim2`, that have this tensor's last dimension on a diagonal.
    #[op(function, method)]
    fn diag_embed(
        &self,
        #[default(0)] offset: i64,
        #[default(-2)] dim1: i64,
        #[default(-1)] dim2: i64,
    ) -> Result<Tensor> {
        let side = self.size(-1)? + offset.saturating_abs();
        let shape = [&self.shape()[..self.dim() - 1], &[side.clone(), side]].concat();
        let matrices = self.new_zeros(&shape)?;
        matrices.diagonal_with(offset, -2, -1)?.copy_(self)?;
        matrices.movedim(&[-2, -1], &[dim1, dim2])?.contiguous()
    }

    /// A matrix with this vector on a diagonal, or a copy of a diagonal of this matrix.
    #[op(function, method, exact_out)]
    fn diag(&self, #[default(0)] diagonal: i64) -> Result<Tensor> {
        match self.dim() {
            1 => self.diag_embed_with(diagonal, -2, -1),
            2 => self.diagonal_with(diagonal, 0, 1)?.copy(),
            _ => bail!(Runtime, "the tensor must be a vector or a matrix, but has shape {:?}", self.shape()),
        }
    }

    /// The sum of a matrix's diagonal.
    #[op(function, method)]
    fn trace(&self) -> Result<Tensor> {
        ensure!(self.dim() == 2, Runtime, "the tensor must be a matrix, but has shape {:?}", self.shape());
        self.diagonal()?.sum()
    }
}

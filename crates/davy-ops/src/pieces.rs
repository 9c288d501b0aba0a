//! Cutting a tensor into views, and copies in which one such piece is replaced.

use davy_core::ops::join::piece_count;
use davy_core::prelude::*;

use crate::*;

fn split_axis(input: &Tensor, dim: i64, least_rank: usize) -> Result<i64> {
    let fits = input.dim() >= least_rank;
    ensure!(fits, Runtime, "the tensor needs {least_rank} or more dimensions, not shape {:?}", input.shape());
    Ok(input.axis(dim)? as i64)
}

fn equal_sections(input: &Tensor, sections: i64, dim: i64) -> Result<Vec<Tensor>> {
    let size = input.size(dim)?;
    let divides = sections > 0 && size.modulo(sections).require_eq(0);
    ensure!(divides, Runtime, "the size {size} of dimension {dim} has no {sections} equal sections");
    input.tensor_split_with(sections, dim)
}

fn horizontal_axis(input: &Tensor) -> Result<i64> {
    split_axis(input, (input.dim() > 1).into(), 1)
}

/// A copy of `input` with `src` in the place of the view that `piece` takes.
fn replaced(input: &Tensor, src: &Tensor, piece: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let result = input.copy()?;
    let piece = piece(&result)?;
    let fits = Dim::require_all_eq(piece.shape(), src.shape());
    ensure!(fits, Runtime, "src must have shape {:?}, not {:?}", piece.shape(), src.shape());
    piece.copy_(src)?;
    Ok(result)
}

/// Cutting a tensor into views, and copies in which one such piece is replaced.
#[ops]
impl PieceOps for Tensor {
    /// Splits along `dim` at the positions in a vector, or into as many sections as a number says.
    #[op(function, method, hidden, name = "tensor_split")]
    fn tensor_split_by(
        &self,
        tensor_indices_or_sections: &Tensor,
        #[default(0)] dim: i64,
    ) -> Result<Vec<Tensor>> {
        let cuts = tensor_indices_or_sections;
        let fits = cuts.dtype() == DType::Int64 && cuts.dim() <= 1;
        ensure!(fits, Runtime, "the cuts must be one int64 or a vector of them, not {cuts:?}");
        if cuts.dim() == 0 {
            return self.tensor_split_with(cuts.item()?.to(), dim);
        }
        piece_count(&cuts.numel())?;
        self.tensor_split_at_with(&cuts.to_vec::<i64>()?.into_iter().map(Dim::from).collect::<Vec<_>>(), dim)
    }

    /// Splits along `dim` into `sections` views, of which the first may be one longer than the last.
    #[op(function, method)]
    fn tensor_split(&self, sections: i64, #[default(0)] dim: i64) -> Result<Vec<Tensor>> {
        let size = self.size(split_axis(self, dim, 1)?)?;
        ensure!(sections > 0, Runtime, "the number of sections must be positive, not {sections}");
        piece_count(&sections.into())?;
        let start = |piece: i64| size.floor_div(sections) * piece + size.modulo(sections).min(piece);
        (0..sections).map(|piece| self.slice(dim, start(piece), start(piece + 1))).collect()
    }

    /// Splits along `dim` into views, before each of `indices`.
    #[op(function, method, name = "tensor_split")]
    fn tensor_split_at(&self, indices: &[Dim], #[default(0)] dim: i64) -> Result<Vec<Tensor>> {
        let dim = split_axis(self, dim, 1)?;
        let bounds = [shape![0], indices, shape![i64::MAX]].concat();
        bounds.windows(2).map(|pair| self.slice(dim, &pair[0], &pair[1])).collect()
    }

    /// Splits a vector, or the columns of anything else, into equal views.
    #[op(function, method)]
    fn hsplit(&self, sections: i64) -> Result<Vec<Tensor>> {
        equal_sections(self, sections, horizontal_axis(self)?)
    }

    /// Splits a vector, or the columns of anything else, before each of `indices`.
    #[op(function, method, name = "hsplit")]
    fn hsplit_at(&self, indices: &[Dim]) -> Result<Vec<Tensor>> {
        self.tensor_split_at_with(indices, horizontal_axis(self)?)
    }

    /// Splits the rows into equal views.
    #[op(function, method)]
    fn vsplit(&self, sections: i64) -> Result<Vec<Tensor>> {
        equal_sections(self, sections, split_axis(self, 0, 2)?)
    }

    /// Splits the rows before each of `indices`.
    #[op(function, method, name = "vsplit")]
    fn vsplit_at(&self, indices: &[Dim]) -> Result<Vec<Tensor>> {
        self.tensor_split_at_with(indices, split_axis(self, 0, 2)?)
    }

    /// Splits the third dimension into equal views.
    #[op(function, method)]
    fn dsplit(&self, sections: i64) -> Result<Vec<Tensor>> {
        equal_sections(self, sections, split_axis(self, 2, 3)?)
    }

    /// Splits the third dimension before each of `indices`.
    #[op(function, method, name = "dsplit")]
    fn dsplit_at(&self, indices: &[Dim]) -> Result<Vec<Tensor>> {
        self.tensor_split_at_with(indices, split_axis(self, 2, 3)?)
    }

    /// As `narrow`, from the position that a tensor holds.
    #[op(function, method, hidden, name = "narrow")]
    fn narrow_from(&self, dim: i64, start: &Tensor, length: Dim) -> Result<Tensor> {
        ensure!(
            start.dim() == 0,
            Runtime,
            "start must have no dimensions, but has shape {:?}",
            start.shape()
        );
        self.narrow(dim, start.to_size()?, length)
    }

    /// A contiguous copy of what `narrow` views.
    #[op(function, method, exact_out)]
    fn narrow_copy(&self, dim: i64, start: Dim, length: Dim) -> Result<Tensor> {
        ensure!(dim < self.dim() as i64, Runtime, "shape {:?} has no dimension {dim}", self.shape());
        self.narrow(dim, start, length)?.copy_with(Some(MemoryFormat::Contiguous))
    }

    /// A copy with `src` in the place of what `select` views.
    #[op(function, method, out)]
    fn select_scatter(&self, src: &Tensor, dim: i64, index: Dim) -> Result<Tensor> {
        replaced(self, src, |copy| copy.select(dim, index))
    }

    /// A copy with `src` in the place of the slice `start:end:step` along `dim`.
    #[op(function, method, exact_out)]
    fn slice_scatter(
        &self,
        src: &Tensor,
        #[default(0)] dim: i64,
        start: Option<Dim>,
        end: Option<Dim>,
        #[default(1)] step: i64,
    ) -> Result<Tensor> {
        let (start, end) = (start.unwrap_or(0.into()), end.unwrap_or(i64::MAX.into()));
        replaced(self, src, |copy| copy.slice_with(dim, start, end, step))
    }

    /// A copy with `src` in the place of what `diagonal` views.
    #[op(function, method, out)]
    fn diagonal_scatter(
        &self,
        src: &Tensor,
        #[default(0)] offset: i64,
        #[default(0)] dim1: i64,
        #[default(1)] dim2: i64,
    ) -> Result<Tensor> {
        replaced(self, src, |copy| copy.diagonal_with(offset, dim1, dim2))
    }

    /// A copy with `src` in the place of what `as_strided` views of this tensor's memory.
    #[op(function, method, out)]
    fn as_strided_scatter(
        &self,
        src: &Tensor,
        size: &[Dim],
        stride: &[Dim],
        storage_offset: Option<Dim>,
    ) -> Result<Tensor> {
        self.as_strided_with(size, stride, storage_offset.clone())?;
        let own = self.geometry();
        let offset = storage_offset.unwrap_or(own.offset.clone());
        let reach =
            size.iter().zip(stride).fold(&offset + 1, |end, (size, stride)| end + (size - 1).max(0) * stride);
        let memory = self.new_zeros(shape![own.end().max(reach)])?;
        let whole = || memory.as_strided_with(&own.shape, &own.strides, Some(own.offset.clone()));
        whole()?.copy_(self)?;
        let fits = Dim::require_all_eq(size, src.shape());
        ensure!(fits, Runtime, "src must have shape {size:?}, not {:?}", src.shape());
        memory.as_strided_with(size, stride, Some(offset))?.copy_(src)?;
        whole()
    }

    /// Sets the elements whose indices are all equal. With `wrap`, a tall matrix's diagonal starts again
    /// after one free row.
    #[op(method)]
    fn fill_diagonal_(&self, fill_value: Scalar, #[default(false)] wrap: bool) -> Result<Tensor> {
        let shape = self.shape();
        let fits = self.dim() == 2 || self.dim() > 2 && shape.iter().all(|size| size.require_eq(&shape[0]));
        ensure!(fits, Runtime, "the tensor must be a matrix or a cube, but has shape {shape:?}");
        if wrap && self.dim() == 2 {
            let period = Tensor::of_size(&shape[1] + 1, self.device())?;
            let rows = Tensor::positions(&shape[0], self.device())?.remainder(&period)?.unsqueeze(1)?;
            return self.masked_fill_(&rows.eq(&Tensor::positions(&shape[1], self.device())?)?, fill_value);
        }
        (1..self.dim()).try_fold(self.clone(), |view, _| view.diagonal())?.fill_(fill_value)?;
        Ok(self.clone())
    }
}

//! Reading and writing elements by index, along one dimension or by position.

mod combine;

use davy_core::kernels::index::Combine;
use davy_core::prelude::*;

pub use self::combine::CombineOps;
use crate::picking::{Picking, Taking, check_index_type};
use crate::*;

/// Runs a write along one dimension, for which `input` has at least that one.
fn write_along(dest: Dest, input: &Tensor, write: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let result = write(&input.atleast_1d()?)?;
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
            result.sub_(&source.atleast_1d()?.slice(0, 0, 0)?.sum()?)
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
    let index = index.atleast_1d()?;
    let values = match source {
        Operand::Tensor(source) => {
            let (source, shape) = (source.atleast_1d()?, index.shape());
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
    Ok((Picking::Blocks { first, wraps }, index.atleast_1d()?))
}

fn put_slices(
    dest: Dest,
    input: &Tensor,
    dim: i64,
    index: &Tensor,
    source: &Tensor,
    write: Write,
) -> Result<Tensor> {
    let ((picking, index), source) = (slices(input, dim, index, false)?, source.atleast_1d()?);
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
            return self.atleast_1d()?.slice(0, 0, 0)?.reshape(index.shape())?.copy();
        }
        let picked = picking.take(Taking::Gather, &self.atleast_1d()?, &[&index.atleast_1d()?])?;
        if index.dim() == 0 { picked.view(&[]) } else { Ok(picked) }
    }

    /// Writes `src` along `dim` where each element of `index` says, or with `reduce` adds or multiplies.
    #[op(function, method, inplace, exact_out)]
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
    #[op(function, method, inplace, exact_out, name = "scatter")]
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
    #[op(function, method, inplace, exact_out)]
    fn scatter_add(&self, dim: i64, index: &Tensor, src: &Tensor, dest: Dest) -> Result<Tensor> {
        scatter(dest, self, dim, index, src.into(), &combining(dest, Combine::Add))
    }

    /// As `gather`, but the tensor and `indices` broadcast. With no `dim`, both are flattened.
    #[op(function, method, exact_out)]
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
        let picked = picking.take(Taking::IndexSelect, &self.atleast_1d()?, &[&index])?;
        if self.dim() == 0 { picked.view(&[]) } else { Ok(picked) }
    }

    /// Adds `alpha` times the slices of `source` to those along `dim` that `index` names.
    #[op(function, method, inplace, exact_out)]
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
        alpha.check_fits(source.dtype())?;
        let scaled =
            if alpha.is(1.0) { source.clone() } else { source.mul(alpha.rounded(source.dtype()))? };
        put_slices(dest, self, dim, index, &scaled, &combining(dest, Combine::Add))
    }

    /// Copies the slices of `source` over those along `dim` that `index` names.
    #[op(function, method, inplace, exact_out)]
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
    #[op(function, method, exact_out)]
    fn take(&self, index: &Tensor) -> Result<Tensor> {
        check_index_type(index)?;
        Picking::Blocks { first: 0, wraps: true }.take(Taking::Take, &self.flatten()?, &[index])
    }
}

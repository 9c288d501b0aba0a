//! What `tensor[...]` does.

use davy_core::kernels::index::Combine;
use davy_core::prelude::*;

use crate::MaskOps;
use crate::picking::{Picking, Taking};

/// One entry of a subscript.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Index {
    At(Dim),
    /// `start:end:step`; an `end` of `i64::MAX` is open.
    Range {
        start: Dim,
        end: Dim,
        step: i64,
    },
    /// `None` in Python.
    NewAxis,
    /// `...` in Python.
    Ellipsis,
    /// Positions, or a mask.
    Tensor(Tensor),
}

fn is_mask(tensor: &Tensor) -> bool {
    matches!(tensor.dtype(), DType::Bool | DType::UInt8)
}

impl Index {
    /// How many of the indexed tensor's dimensions it uses up.
    fn dims(&self) -> usize {
        match self {
            Index::NewAxis | Index::Ellipsis => 0,
            Index::Tensor(mask) if is_mask(mask) => mask.dim(),
            _ => 1,
        }
    }
}

/// The value of an index with no dimensions, into a dimension of `size`.
fn position(index: &Tensor, size: &Dim) -> Result<Dim> {
    if !davy_core::capture::is_tracing() {
        return index.to_size();
    }
    // A symbol is never negative, so it counts from the start, and is `size` for an index before that.
    let (index, size) = (index.to_dtype(DType::Int64)?, Tensor::of_size(size, Device::Cpu)?);
    let wrapped = index.lt(0)?.choose(&index.add(&size)?, &index)?;
    wrapped.lt(0)?.choose(&size, &wrapped)?.to_size()
}

/// The view that the entries other than tensors select, and each tensor with its first dimension there.
fn select_view(input: &Tensor, indices: &[Index]) -> Result<(Tensor, Vec<(usize, Tensor)>)> {
    let used: usize = indices.iter().map(Index::dims).sum();
    ensure!(
        used == 0 || input.dim() > 0,
        Index,
        "too many indices: a tensor of shape [] takes none; item() gives its number"
    );
    ensure!(used <= input.dim(), Index, "too many indices: {used} for a tensor of shape {:?}", input.shape());
    let (mut view, mut tensors, mut dim) = (input.clone(), Vec::new(), 0);
    let mut skipped = input.dim() - used;
    for index in indices {
        match index {
            Index::At(at) => view = view.select(dim as i64, at)?,
            Index::Range { start, end, step } => {
                if *start != 0 || *end != i64::MAX || *step != 1 {
                    view = view.slice_with(dim as i64, start, end, *step)?;
                }
                dim += 1;
            }
            Index::NewAxis => (view, dim) = (view.unsqueeze(dim as i64)?, dim + 1),
            Index::Ellipsis => dim += std::mem::take(&mut skipped),
            Index::Tensor(at)
                if at.dim() == 0
                    && !is_mask(at)
                    && at.dtype().is_integer()
                    && at.device() != Device::Meta =>
            {
                view = view.select(dim as i64, position(at, &view.shape()[dim])?)?;
            }
            Index::Tensor(flag) if flag.dim() == 0 && is_mask(flag) => {
                tensors.push((dim, flag.unsqueeze(0)?));
                (view, dim) = (view.unsqueeze(dim as i64)?, dim + 1);
            }
            Index::Tensor(tensor) => {
                tensors.push((dim, tensor.clone()));
                dim += index.dims();
            }
        }
    }
    Ok((view, tensors))
}

/// Tensor indices in the form that the primitives take.
struct Picked {
    /// The indexed tensor, with the indexed dimensions moved to the front unless they are neighbours.
    view: Tensor,
    picking: Picking,
    indices: Vec<Tensor>,
}

impl Picked {
    fn new(view: Tensor, tensors: &[(usize, Tensor)]) -> Result<Picked> {
        let (mut dims, mut indices) = (Vec::new(), Vec::new());
        for (dim, tensor) in tensors {
            if is_mask(tensor) {
                let (own, covered) = (tensor.shape(), &view.shape()[*dim..dim + tensor.dim()]);
                let fits = Dim::require_all_eq(own, covered);
                ensure!(
                    fits,
                    Index,
                    "a mask of shape {own:?} does not match the sizes {covered:?} from dimension {dim}"
                );
                dims.extend(*dim..dim + tensor.dim());
                indices.extend(tensor.argwhere()?.unbind_with(1)?);
            } else {
                let integral = matches!(tensor.dtype(), DType::Int32 | DType::Int64);
                ensure!(
                    integral,
                    Index,
                    "a tensor that indexes must be int64, int32, uint8 or bool, not {}",
                    tensor.dtype()
                );
                dims.push(*dim);
                indices.push(tensor.clone());
            }
        }
        let shape =
            indices.iter().try_fold(Shape::new(), |shape, index| broadcast_shapes(&shape, index.shape()));
        let shape = shape.map_err(|error| error.with_kind(ErrorKind::Index))?;
        let spread =
            |index: &Tensor| index.to_with(Some(view.device()), None, false, false, None)?.expand(&shape);
        let indices = indices.iter().map(spread).collect::<Result<_>>()?;
        if dims[dims.len() - 1] - dims[0] < dims.len() {
            return Ok(Picked { view, picking: Picking::Blocks { first: dims[0], wraps: true }, indices });
        }
        let others = (0..view.dim()).filter(|dim| !dims.contains(dim));
        let order: Vec<_> = dims.iter().copied().chain(others).map(|dim| dim as i64).collect();
        Ok(Picked {
            view: view.permute(&order)?,
            picking: Picking::Blocks { first: 0, wraps: true },
            indices,
        })
    }

    fn indices(&self) -> Vec<&Tensor> {
        self.indices.iter().collect()
    }
}

fn assign(input: &Tensor, indices: &[Index], value: Operand, accumulate: bool) -> Result<()> {
    let (view, tensors) = select_view(input, indices)?;
    let value = match value {
        Operand::Tensor(value) => value.clone(),
        number if tensors.is_empty() => return view.fill_(number).map(drop),
        number => input.new_zeros(&[])?.fill_(number)?,
    };
    // Leading dimensions of size 1 are not in the way.
    let ones = value.shape().iter().take_while(|size| **size == 1).count();
    let value = if ones > 0 { value.view(&value.shape()[ones..])? } else { value };
    match &tensors[..] {
        [] => view.copy_(&value),
        // This needs no positions, so its cost and its shapes do not depend on the mask.
        [(dim, mask)]
            if mask.dtype() == DType::Bool
                && value.dim() == 0
                && !accumulate
                && view.shape()[*dim..].starts_with(mask.shape()) =>
        {
            let trailing = vec![Dim::from(1); view.dim() - dim - mask.dim()];
            let mask = mask.to_with(Some(view.device()), None, false, false, None)?;
            view.masked_fill_(&mask.view(&[mask.shape(), &trailing].concat())?, &value)
        }
        _ => {
            let picked = Picked::new(view, &tensors)?;
            let combine = if accumulate { Combine::Add } else { Combine::Replace };
            picked.picking.put(Dest::InPlace, &picked.view, &picked.indices(), &value, combine)
        }
    }
    .map(drop)
}

/// Subscripts, with NumPy's rules as PyTorch has them.
#[ops]
impl IndexingOps for Tensor {
    /// `self[indices]`: a view, unless there are tensors among the indices.
    #[op(name = "index")]
    fn get(&self, indices: &[Index]) -> Result<Tensor> {
        match select_view(self, indices)? {
            (view, tensors) if !tensors.is_empty() => {
                let picked = Picked::new(view, &tensors)?;
                picked.picking.take(Taking::Index, &picked.view, &picked.indices())
            }
            (view, _) if view.is(self) => view.alias(),
            (view, _) => Ok(view),
        }
    }

    /// `self[indices] = value`.
    #[op(name = "index assignment")]
    fn set(&self, indices: &[Index], value: Operand) -> Result<()> {
        assign(self, indices, value, false)
    }

    /// Writes `values` where `indices` say, or with `accumulate` adds them there.
    #[op(function, method, inplace_function)]
    fn index_put(
        &self,
        indices: &[Tensor],
        values: &Tensor,
        #[default(false)] accumulate: bool,
        dest: Dest,
    ) -> Result<Tensor> {
        ensure!(!indices.is_empty(), Runtime, "there must be at least one index");
        // A tensor with no dimensions would select a view, which cannot be accumulated into.
        let widen = |index: &Tensor| {
            if index.dim() == 0 { index.unsqueeze(0) } else { Ok(index.clone()) }.map(Index::Tensor)
        };
        let target = if dest == Dest::New { self.copy()? } else { self.clone() };
        assign(&target, &indices.iter().map(widen).collect::<Result<Vec<_>>>()?, values.into(), accumulate)?;
        Ok(target)
    }
}

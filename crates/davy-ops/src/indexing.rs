//! What `tensor[...]` does.

use davy_core::prelude::*;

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

/// The view that the entries other than tensors select, and each tensor with its first dimension there.
fn select_view(input: &Tensor, indices: &[Index]) -> Result<(Tensor, Vec<(usize, Tensor)>)> {
    let used: usize = indices.iter().map(Index::dims).sum();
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
                if at.dim() == 0 && !is_mask(at) && at.dtype().is_integer() && at.device() == Device::Cpu =>
            {
                view = view.select(dim as i64, at.item()?.to::<i64>())?;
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

/// Subscripts, with NumPy's rules as PyTorch has them.
pub trait IndexingOps: davy_core::schema::Sealed {
    /// `self[indices]`: a view, unless there are tensors among the indices.
    fn get(&self, indices: &[Index]) -> Result<Tensor>;

    /// `self[indices] = value`.
    fn set(&self, indices: &[Index], value: Operand) -> Result<()>;
}

impl IndexingOps for Tensor {
    fn get(&self, indices: &[Index]) -> Result<Tensor> {
        let get = || match select_view(self, indices)? {
            (view, tensors) if !tensors.is_empty() => {
                bail!(NotImplemented, "{view:?} takes no tensors as indices")
            }
            (view, _) if view.is(self) => view.alias(),
            (view, _) => Ok(view),
        };
        get().map_err(|error| error.in_op("index"))
    }

    fn set(&self, indices: &[Index], value: Operand) -> Result<()> {
        let set = || {
            let (view, tensors) = select_view(self, indices)?;
            ensure!(tensors.is_empty(), NotImplemented, "{view:?} takes no tensors as indices");
            view.copy_(value)
        };
        set().map(drop).map_err(|error| error.in_op("index assignment"))
    }
}

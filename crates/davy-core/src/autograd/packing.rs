//! Lets the user keep saved tensors in another form, or not at all, until the backward pass asks for them.

use std::cell::RefCell;
use std::sync::Arc;

use super::Callback;
use super::node::Form;
use crate::{Dim, Result, Tensor, modes};

/// Gives a packed tensor back, as often as it is called.
pub type Unpack = Arc<Callback<dyn Fn() -> Result<Tensor> + Send + Sync>>;
/// Sees each tensor that is saved, without its history.
pub type Pack = Arc<dyn Fn(Tensor) -> Result<Unpack> + Send + Sync>;

thread_local! {
    static PACKERS: RefCell<Vec<Pack>> = const { RefCell::new(Vec::new()) };
}

/// From now on `pack` takes what this thread's ops save.
pub fn push_packer(pack: Pack) {
    PACKERS.with_borrow_mut(|packers| packers.push(pack));
}

pub fn pop_packer() -> Option<Pack> {
    PACKERS.with_borrow_mut(Vec::pop)
}

pub(super) struct Packed {
    form: Form,
    pub unpack: Unpack,
}

impl Packed {
    /// `None` if this thread has no packer.
    #[inline]
    pub fn new(tensor: &Tensor) -> Result<Option<Arc<Packed>>> {
        let pack = PACKERS.try_with(|packers| packers.borrow().last().cloned());
        let Ok(Some(pack)) = pack else { return Ok(None) };
        let unpack = modes::no_grad(|| pack(tensor.detach()))?;
        Ok(Some(Arc::new(Packed { form: Form::of(tensor), unpack })))
    }

    pub fn unpack(&self) -> Result<Tensor> {
        let (tensor, Form { placement, dtype, device }) = ((self.unpack.run)()?, &self.form);
        let shape = &placement.shape;
        ensure!(
            Dim::require_all_eq(tensor.shape(), shape)
                && (tensor.dtype(), tensor.device()) == (*dtype, *device),
            Runtime,
            "a {dtype} tensor of shape {shape:?} was saved on {device}, but the unpack hook gave {tensor:?}"
        );
        Ok(tensor.detach())
    }
}

//! The values of a storage on the device.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use davy_core::prelude::Primitive;
use davy_core::storage::Storage;
use davy_core::{DType, Error, Result, Tensor, error};
use davy_kernels::memory::Block;

use super::Handle;

#[derive(Clone, Default)]
pub enum Content {
    /// Its node has yet to run.
    #[default]
    Awaited,
    /// Bytes that go to the device, as elements of this type, when a region first needs them.
    Host(Storage, DType),
    Device(Array),
    /// It depends on an op that failed with this message.
    Lost(Arc<str>),
}

#[derive(Clone)]
pub struct Array {
    pub handle: Handle,
    pub dtype: DType,
    pub elements: usize,
}

fn slot(storage: &Storage) -> MutexGuard<'_, Content> {
    let slot = storage.attachment::<Mutex<Content>>().expect("nothing else is attached on the device");
    slot.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn get(storage: &Storage) -> Content {
    slot(storage).clone()
}

pub fn set(storage: &Storage, content: Content) {
    // Dropping an array runs the runtime's code, so it comes after the lock.
    let _old = std::mem::replace(&mut *slot(storage), content);
}

impl Content {
    /// The error for using a storage that has no values.
    pub fn refusal(&self) -> Error {
        match self {
            Content::Lost(cause) => {
                error!(Runtime, "the tensor has no values, since an earlier op failed: {cause}")
            }
            _ => error!(Runtime, "the tensor has no values, since the op that was to make them never ran"),
        }
    }
}

/// Whether `op`, in place, gives all of the storage of `target` values that do not depend on the old ones.
pub fn overwrites(op: &dyn Primitive, target: &Tensor) -> bool {
    let covers = |layout: &davy_kernels::layout::Layout| {
        layout.is_dense() && layout.numel() * target.dtype().size() == target.storage().nbytes()
    };
    matches!(op.name(), "fill" | "copy") && target.layout().is_ok_and(covers)
}

/// Fails if the values are lost, unless an op `replaces` them, as `grad.zero_()` does after a failed step.
pub fn check_usable(storage: &Storage, replaces: bool) -> Result<()> {
    let mut content = slot(storage);
    match &*content {
        Content::Lost(_) if replaces => {
            *content = Content::Host(Storage::owned(Block::zeroed(storage.nbytes())?), DType::UInt8);
            Ok(())
        }
        lost @ Content::Lost(_) => Err(lost.refusal()),
        _ => Ok(()),
    }
}

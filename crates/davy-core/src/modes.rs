//! Settings that change what ops do. All belong to a thread, except the default dtype.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{DType, Device, Result};

#[derive(Clone, Copy, Debug)]
pub struct Modes {
    pub grad: bool,
    pub inference: bool,
    pub device: Device,
}

thread_local! {
    static MODES: Cell<Modes> = const { Cell::new(Modes { grad: true, inference: false, device: Device::Cpu }) };
}

static DEFAULT_DTYPE: AtomicUsize = AtomicUsize::new(DType::Float32 as usize);

#[inline]
pub fn get() -> Modes {
    MODES.get()
}

pub fn set(modes: Modes) {
    MODES.set(modes);
}

/// Runs `body` under `modes`.
pub fn with<R>(modes: Modes, body: impl FnOnce() -> R) -> R {
    struct Restore(Modes);
    impl Drop for Restore {
        fn drop(&mut self) {
            set(self.0);
        }
    }
    let _restore = Restore(MODES.replace(modes));
    body()
}

/// Whether ops record what is needed for gradients.
#[inline]
pub fn is_grad_enabled() -> bool {
    let modes = get();
    modes.grad && !modes.inference
}

/// Runs `body` without recording anything for gradients.
pub fn no_grad<R>(body: impl FnOnce() -> R) -> R {
    with(Modes { grad: false, ..get() }, body)
}

#[inline]
pub fn default_device() -> Device {
    get().device
}

#[inline]
pub fn default_dtype() -> DType {
    DType::ALL[DEFAULT_DTYPE.load(Relaxed)]
}

pub fn set_default_dtype(dtype: DType) -> Result<()> {
    ensure!(dtype.is_float(), Type, "the default dtype must be a floating-point type, not {dtype}");
    DEFAULT_DTYPE.store(dtype as usize, Relaxed);
    Ok(())
}

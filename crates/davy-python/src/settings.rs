//! Global and per-thread settings.

use davy_core::modes::{self, Modes};
use davy_core::{DType, Device};
use davy_kernels::pool;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::errors::guarded;
use crate::parse::Parsed;
use crate::types::{PyDType, PyDevice, dtype_object};

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    add_functions!(module; is_grad_enabled, is_inference_mode_enabled, _swap_grad_mode, _swap_inference_mode);
    add_functions!(module; get_default_dtype, set_default_dtype, get_default_device, set_default_device);
    add_functions!(module; get_num_threads, set_num_threads, _simd_level, _is_debug_build);
    Ok(())
}

/// Whether ops on this thread record what gradients need.
#[pyfunction]
fn is_grad_enabled() -> bool {
    modes::get().grad
}

/// Whether this thread is in inference mode.
#[pyfunction]
fn is_inference_mode_enabled() -> bool {
    modes::get().inference
}

#[pyfunction]
fn _swap_grad_mode(grad: bool) -> bool {
    let old = modes::get();
    modes::set(Modes { grad, ..old });
    old.grad
}

#[pyfunction]
fn _swap_inference_mode(inference: bool, grad: bool) -> (bool, bool) {
    let old = modes::get();
    modes::set(Modes { inference, grad, ..old });
    (old.inference, old.grad)
}

/// The type that floats get when none is named.
#[pyfunction]
fn get_default_dtype(py: Python) -> PyResult<Py<PyDType>> {
    dtype_object(py, modes::default_dtype())
}

/// Sets the type that floats get when none is named.
#[pyfunction]
fn set_default_dtype(d: Parsed<DType>) -> PyResult<()> {
    guarded(|| Ok(modes::set_default_dtype(d.0)?))
}

/// The device of new tensors on this thread.
#[pyfunction]
fn get_default_device() -> PyDevice {
    modes::default_device().into()
}

/// Sets the device of new tensors on this thread; None is the CPU.
#[pyfunction]
fn set_default_device(device: Option<Parsed<Device>>) {
    modes::set(Modes { device: device.map_or(Device::Cpu, |device| device.0), ..modes::get() });
}

/// The number of threads that share a large op.
#[pyfunction]
fn get_num_threads() -> usize {
    pool::threads()
}

/// Sets the number of threads that share a large op. Results do not depend on it.
#[pyfunction]
fn set_num_threads(count: i64) -> PyResult<()> {
    let Some(count) = usize::try_from(count).ok().filter(|count| (1..=pool::MAX_THREADS).contains(count))
    else {
        let rule = format!("set_num_threads: the count must be from 1 to {}, not {count}", pool::MAX_THREADS);
        return Err(PyRuntimeError::new_err(rule));
    };
    pool::set_threads(count);
    Ok(())
}

#[pyfunction]
fn _simd_level() -> &'static str {
    davy_kernels::simd::Level::current().name()
}

#[pyfunction]
fn _is_debug_build() -> bool {
    cfg!(debug_assertions)
}

//! The lazy device's runtime, which is the Python object that `davy.xla` attaches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};

use davy_core::hlo::Liberties;
use davy_core::storage::Storage;
use davy_core::{DType, Device, Error, Result, error};
use davy_graph::device::{self, Handle, LazyDevice, Runtime};
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::errors::guarded;
use crate::{numpy, storage};

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(_xla_attach, module)?)?;
    module.add_function(wrap_pyfunction!(_xla_disown, module)?)?;
    module.add_function(wrap_pyfunction!(_xla_is_running, module)?)?;
    module.add_function(wrap_pyfunction!(_xla_sync, module)?)?;
    module.add_function(wrap_pyfunction!(_xla_drain, module)?)?;
    module.add_function(wrap_pyfunction!(_xla_metrics, module)?)?;
    module.add_function(wrap_pyfunction!(_xla_forget_executables, module)?)
}

static INDEX: AtomicU16 = AtomicU16::new(0);

/// The number of the one device that this process drives.
pub fn index() -> u16 {
    INDEX.load(Relaxed)
}

/// The device that a program calls `name`, which is "xla" or "cuda". The first call chooses its number.
pub fn open(py: Python, name: &'static str, wanted: Option<u16>) -> PyResult<Device> {
    static IS_OPEN: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
    let is_open = &IS_OPEN[usize::from(name == "cuda")];
    if !is_open.load(Relaxed) || wanted.is_some_and(|wanted| wanted != index()) {
        let chosen = py.import("davy.xla._device")?.call_method1("choose", (name, wanted))?;
        INDEX.store(chosen.extract()?, Relaxed);
        Device::call_xla(name);
        is_open.store(true, Relaxed);
    }
    Ok(Device::Xla)
}

/// One of jaxlib's objects.
struct Owned(Option<Py<PyAny>>);

impl Drop for Owned {
    fn drop(&mut self) {
        // Freeing it may take a lock that one of the parent's threads held at the fork.
        if device::is_disowned() {
            std::mem::forget(self.0.take());
        }
    }
}

fn own(object: Bound<PyAny>) -> Handle {
    Arc::new(Owned(Some(object.unbind())))
}

fn object<'a, 'py>(py: Python<'py>, handle: &'a Handle) -> &'a Bound<'py, PyAny> {
    let owned = handle.downcast_ref::<Owned>().and_then(|owned| owned.0.as_ref());
    owned.expect("this runtime made the handle").bind(py)
}

/// What XLA does not raise comes from a signal's handler, and so only interrupts.
fn translate(py: Python, error: PyErr) -> Error {
    let message = error.value(py).to_string();
    if error.is_instance_of::<PyMemoryError>(py) || message.contains("RESOURCE_EXHAUSTED") {
        return error!(OutOfMemory, "out of memory on {}: {message}", Device::Xla);
    }
    let is_xlas = error.is_instance_of::<PyRuntimeError>(py)
        || error.is_instance_of::<PyValueError>(py)
        || error.is_instance_of::<PyTypeError>(py);
    if is_xlas { error!(Runtime, "{message}") } else { Error::external(error) }
}

struct Backend(Py<PyAny>);

impl Backend {
    fn ask<R>(&self, body: impl FnOnce(&Bound<PyAny>) -> PyResult<R>) -> Result<R> {
        Python::attach(|py| body(self.0.bind(py)).map_err(|error| translate(py, error)))
    }
}

impl Runtime for Backend {
    fn load(&self, text: &str) -> Result<Handle> {
        self.ask(|backend| backend.call_method1("load", (text,)).map(own))
    }

    /// The executable is native code. With no Python between it and here, no signal can part the results
    /// from the arguments that were donated to them.
    fn run(&self, executable: &Handle, arguments: &[Handle]) -> Result<Vec<Handle>> {
        self.ask(|backend| {
            let py = backend.py();
            let arguments = PyList::new(py, arguments.iter().map(|argument| object(py, argument)))?;
            object(py, executable).call1((arguments,))?.try_iter()?.map(|result| result.map(own)).collect()
        })
    }

    fn upload(&self, bytes: Storage, dtype: DType) -> Result<Handle> {
        let bytes = storage::as_bytes(bytes)?.0;
        self.ask(|backend| {
            let array = numpy::export(backend.py(), &bytes, true)?;
            backend.call_method1("upload", (array, dtype.name())).map(own)
        })
    }

    fn download(&self, array: &Handle) -> Result<Storage> {
        self.ask(|backend| {
            let bytes = backend.call_method1("download", (object(backend.py(), array),))?;
            Ok(numpy::import_any(&bytes, None)?.storage().clone())
        })
    }

    fn wait(&self, array: &Handle) -> Result<()> {
        self.ask(|backend| backend.call_method1("wait", (object(backend.py(), array),)).map(drop))
    }

    fn liberties(&self) -> Result<Liberties> {
        let (tf32_products, tf32_convolutions, unordered_sums) =
            self.ask(|backend| backend.call_method0("liberties")?.extract())?;
        Ok(Liberties { tf32_products, tf32_convolutions, unordered_sums })
    }
}

fn if_attached<R: Default>(body: impl FnOnce(&LazyDevice) -> Result<R>) -> PyResult<R> {
    guarded(|| Ok(LazyDevice::get().map(body).transpose()?.unwrap_or_default()))
}

#[pyfunction]
fn _xla_attach(backend: Py<PyAny>, capacity: usize) {
    LazyDevice::attach(Box::new(Backend(backend)), capacity);
}

#[pyfunction]
fn _xla_disown() {
    device::disown();
}

#[pyfunction]
fn _xla_is_running() -> bool {
    LazyDevice::get().is_some() && !device::is_disowned()
}

#[pyfunction]
fn _xla_sync(wait: bool) -> PyResult<()> {
    if_attached(|device| device.sync(wait))
}

#[pyfunction]
fn _xla_drain() -> PyResult<()> {
    if_attached(LazyDevice::drain)
}

type Counts = BTreeMap<&'static str, usize>;

#[pyfunction]
fn _xla_metrics(reset: bool) -> PyResult<(Counts, Counts)> {
    if_attached(|device| device.metrics(reset).map(|metrics| (metrics.counts, metrics.on_host)))
}

#[pyfunction]
fn _xla_forget_executables() -> PyResult<()> {
    if_attached(LazyDevice::forget_executables)
}

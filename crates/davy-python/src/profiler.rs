//! Starts and stops profiles, and hands their events to Python.

use std::thread::{self, ThreadId};

use davy_core::profile::{self, Argument, Event, Span, Wanted, shape_of};
use davy_core::schema::{Place, Schema, Value};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::errors::guarded;
use crate::watch::Watch;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Profile>()?;
    module.add_class::<Range>()
}

/// What PyTorch's profiler calls the op.
pub fn event_name(name: &str, schema: &Schema) -> String {
    let family =
        |place: &Place| place.0.strip_prefix("davy.")?.strip_suffix("._ops").filter(|name| *name != "nn");
    match schema.places.iter().map(family).collect::<Option<Vec<_>>>().as_deref() {
        Some([family, ..]) => format!("aten::{family}_{name}"),
        _ => format!("aten::{name}"),
    }
}

pub fn shapes(values: &[Value]) -> Vec<Argument> {
    let describe = |value: &Value| match value {
        Value::Tensor(tensor) => Argument::Tensor(shape_of(tensor)),
        Value::Tensors(tensors) => Argument::Tensors(tensors.iter().map(shape_of).collect()),
        _ => Argument::Other,
    };
    values.iter().map(describe).collect()
}

/// Name, parent, start and end in microseconds, shapes, bytes, flops and line.
fn row(py: Python<'_>, event: Event) -> PyResult<Bound<'_, PyTuple>> {
    let shapes = event.shapes.into_iter().map(|argument| match argument {
        Argument::Tensor(shape) => shape.into_bound_py_any(py),
        Argument::Tensors(shapes) => shapes.into_bound_py_any(py),
        Argument::Other => Ok(PyList::empty(py).into_any()),
    });
    let shapes = shapes.collect::<PyResult<Vec<_>>>()?;
    let [start, end] = [event.start, event.end].map(|time| time.as_secs_f64() * 1e6);
    (event.name, event.parent, start, end, shapes, event.bytes, event.flops, event.line.as_deref())
        .into_pyobject(py)
}

/// Gathers this thread's events from when it is made.
#[pyclass(name = "_Profile", module = "davy._C")]
struct Profile {
    /// `None` once it has stopped.
    watch: Option<Watch>,
    thread: ThreadId,
}

/// One that is forgotten must not gather events for ever.
impl Drop for Profile {
    fn drop(&mut self) {
        if self.watch.is_some() && self.thread == thread::current().id() {
            drop(profile::stop());
        }
    }
}

#[pymethods]
impl Profile {
    #[new]
    fn new(shapes: bool, lines: bool) -> PyResult<Self> {
        guarded(|| Ok(profile::start(Wanted { shapes, lines })?))?;
        Ok(Profile { watch: Some(Watch::begin()), thread: thread::current().id() })
    }

    fn stop<'py>(&mut self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        if self.watch.is_none() || self.thread != thread::current().id() {
            return Err(PyRuntimeError::new_err(
                "profile: only the thread that started a profile can stop it, once",
            ));
        }
        self.watch = None;
        let events = guarded(|| Ok(profile::stop()?))?;
        events.into_iter().map(|event| row(py, event)).collect()
    }
}

/// An event with the user's own name, from when it is made.
#[pyclass(name = "_Range", module = "davy._C")]
struct Range(Option<Span>);

#[pymethods]
impl Range {
    #[new]
    fn new(name: &str) -> Self {
        Range(profile::span(|| name.to_owned()))
    }

    fn end(&mut self) {
        self.0.take();
    }
}

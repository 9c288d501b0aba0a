//! What `autograd.graph` and anomaly mode need of the engine.

use std::sync::Arc;

use davy_core::autograd::{self, Callback, Edge, Running, Unpack};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::autograd::{PyNode, call_back, node_object};
use crate::errors::guarded;
use crate::held::Held;
use crate::tensor::Handle;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    add_functions!(module; _push_saved_tensors_hooks, _pop_saved_tensors_hooks, _gradient_edge, _stand_in, _count_write);
    add_functions!(module; _current_graph_task_id, _is_backward_limited, _backward_reaches, _queue_callback);
    add_functions!(module; set_anomaly_enabled, is_anomaly_enabled, is_anomaly_check_nan_enabled);
    Ok(())
}

pub fn stack() -> Option<Arc<str>> {
    static FIND: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Python::attach(|py| {
        crate::interrupt::text_from(FIND.import(py, "davy.autograd.anomaly_mode", "_users_stack"))
    })
}

#[pyfunction]
fn _push_saved_tensors_hooks(pack: Py<PyAny>, unpack: Py<PyAny>) {
    autograd::push_packer(Arc::new(move |tensor| {
        call_back(|py| {
            let packed = pack.call1(py, (Handle(tensor),))?;
            let pair = Held::new((&unpack, packed).into_pyobject(py)?.into_any().unbind());
            let held = pair.clone();
            let run = move || {
                call_back(|py| {
                    let (unpack, packed): (Bound<PyAny>, Bound<PyAny>) = pair.0.extract(py)?;
                    Ok(unpack.call1((packed,))?.extract::<Handle>()?.0)
                })
            };
            Ok(Arc::new(Callback { held, run }) as Unpack)
        })
    }));
}

#[pyfunction]
fn _pop_saved_tensors_hooks() {
    autograd::pop_packer();
}

#[pyfunction]
fn _gradient_edge(py: Python<'_>, tensor: Handle) -> PyResult<Option<(Bound<'_, PyAny>, usize)>> {
    guarded(|| Ok(tensor.0.edge()))?.map(|edge| Ok((node_object(py, edge.node)?, edge.output))).transpose()
}

#[pyfunction]
fn _stand_in(node: &PyNode, output: usize) -> PyResult<Handle> {
    guarded(|| Ok(Handle(Edge { node: node.0.clone(), output }.stand_in()?)))
}

#[pyfunction]
fn _count_write(tensor: Handle) {
    tensor.0.count_write();
}

fn in_backward<R>(what: &str, body: impl FnOnce(&Running) -> R) -> PyResult<R> {
    let refuse = || PyRuntimeError::new_err(format!("{what} works only during a backward pass"));
    Running::current().map(|pass| body(&pass)).ok_or_else(refuse)
}

/// A number for the backward pass that is running, or -1.
#[pyfunction]
fn _current_graph_task_id() -> i64 {
    Running::current().map_or(-1, |pass| pass.id.cast_signed())
}

#[pyfunction]
fn _is_backward_limited() -> bool {
    Running::current().is_some_and(|pass| pass.is_limited())
}

#[pyfunction]
fn _backward_reaches(sequence: u64) -> PyResult<bool> {
    in_backward("asking whether a node will run", |pass| pass.will_reach(sequence))
}

#[pyfunction]
fn _queue_callback(callback: Py<PyAny>) -> PyResult<()> {
    in_backward("queue_callback", |pass| {
        pass.queue(Box::new(move || call_back(|py| callback.call0(py).map(drop))));
    })
}

/// Switches anomaly mode on or off for all threads.
#[pyfunction]
#[pyo3(signature = (enabled, check_nan=true))]
fn set_anomaly_enabled(enabled: bool, check_nan: bool) {
    autograd::set_anomaly_mode(enabled, check_nan);
}

/// Whether anomaly mode is on.
#[pyfunction]
fn is_anomaly_enabled() -> bool {
    autograd::anomaly_mode().0
}

/// Whether anomaly mode, when it is on, stops at a gradient that holds NaN.
#[pyfunction]
fn is_anomaly_check_nan_enabled() -> bool {
    autograd::anomaly_mode().1
}

//! Calls whose ops are deferred.

use std::collections::BTreeMap;
use std::sync::Arc;

use davy_core::ErrorKind;
use davy_core::capture::{self, Scope};
use davy_graph::CachedPlans;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};

use crate::errors::{Failure, guarded};
use crate::in_flight::InFlight;
use crate::interrupt;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(_call_deferred, module)?)?;
    module.add_function(wrap_pyfunction!(_call_at_once, module)?)?;
    module.add_function(wrap_pyfunction!(_defer_everything, module)?)?;
    module.add_function(wrap_pyfunction!(_is_deferring, module)?)?;
    module.add_function(wrap_pyfunction!(_is_tracing, module)?)?;
    module.add_function(wrap_pyfunction!(_plan_counts, module)?)?;
    module.add_function(wrap_pyfunction!(_forget_plans, module)?)
}

pub fn origin() -> Option<Arc<str>> {
    static FIND: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Python::attach(|py| interrupt::text_from(FIND.import(py, "davy.compiler", "_users_line")))
}

#[pyfunction]
fn _call_deferred<'py>(
    function: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
    kwargs: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyAny>> {
    guarded(|| {
        let scope = Scope::enter(CachedPlans::global());
        let result = function.call(args, Some(kwargs));
        let _in_flight = InFlight::enter(&"the ops of a compiled call");
        let was_interrupted =
            result.as_ref().is_err_and(|error| error.is_instance_of::<PyKeyboardInterrupt>(function.py()));
        let finished =
            if was_interrupted { interrupt::still_pressed(|| scope.finish()) } else { scope.finish() };
        match (finished, result) {
            (Err(stop), Err(first)) if was_interrupted && stop.kind() == ErrorKind::Interrupted => {
                Err(first.into())
            }
            (Ok(()), result) => Ok(result?),
            (Err(earlier), Ok(_)) => Err(earlier.into()),
            // Eager mode would have stopped at the op, and never reached the later exception.
            (Err(earlier), Err(later)) => {
                let earlier = PyErr::from(Failure::from(earlier));
                earlier.add_note(function.py(), format!("the call went on, and later raised {later}"))?;
                Err(earlier.into())
            }
        }
    })
}

#[pyfunction]
fn _call_at_once<'py>(
    function: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
    kwargs: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyAny>> {
    if !_is_deferring() {
        return function.call(args, Some(kwargs));
    }
    guarded(|| Ok(capture::flush()?))?;
    capture::suspended(|| function.call(args, Some(kwargs)))
}

#[pyfunction]
fn _defer_everything(wanted: bool) -> bool {
    capture::defer_everything(wanted)
}

#[pyfunction]
fn _is_deferring() -> bool {
    capture::backend().is_some()
}

#[pyfunction]
fn _is_tracing() -> bool {
    capture::is_tracing()
}

#[pyfunction]
fn _plan_counts() -> BTreeMap<&'static str, usize> {
    CachedPlans::global().counts()
}

#[pyfunction]
fn _forget_plans() {
    CachedPlans::global().clear();
}

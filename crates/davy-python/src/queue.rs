//! The queue of batches, for `davy.data`.

use std::error::Error as _;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use davy_core::{Error, Result};
use davy_io::queue::{Epoch, Queue};
use davy_io::text::Encoded;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyBaseException, PyTimeoutError};
use pyo3::prelude::*;

use crate::errors::{Outcome, guarded};
use crate::tensor::Handle;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<PyQueue>()?;
    module.add_class::<PyEpoch>()
}

pub enum Item {
    Pushed(Py<PyAny>),
    Read(Encoded),
}

impl From<Encoded> for Item {
    fn from(batch: Encoded) -> Item {
        Item::Read(batch)
    }
}

impl Item {
    /// Whether a reader made it, and the object or the reader's three tensors.
    fn into_python(self, py: Python) -> Outcome<(bool, Py<PyAny>)> {
        Ok(match self {
            Item::Pushed(object) => (false, object),
            Item::Read(batch) => (true, batch.tensors()?.map(Handle).into_py_any(py)?),
        })
    }
}

#[pyclass(frozen, name = "_Queue", module = "davy._C")]
struct PyQueue(Queue<Item>);

#[pymethods]
impl PyQueue {
    #[new]
    fn new(capacity: usize, lanes: usize) -> PyResult<Self> {
        guarded(|| Ok(PyQueue(Queue::new(capacity, lanes)?)))
    }

    fn epoch(&self) -> PyResult<PyEpoch> {
        guarded(|| Ok(PyEpoch(self.0.epoch()?)))
    }

    fn reset(&self) -> PyResult<PyEpoch> {
        guarded(|| Ok(PyEpoch(self.0.reset()?)))
    }
}

#[pyclass(frozen, name = "_Epoch", module = "davy._C")]
pub struct PyEpoch(pub Epoch<Item>);

/// Waits in short spells, between which signals are handled. Unlike an op, it does not hold up a fork.
fn patiently<R: Send>(
    py: Python,
    what: &str,
    timeout: Option<f64>,
    mut attempt: impl FnMut(Option<Duration>) -> Poll<Result<R>> + Send,
) -> Outcome<R> {
    let (start, timeout) = (Instant::now(), timeout.unwrap_or(f64::INFINITY));
    let mut outcome = attempt(Some(Duration::ZERO));
    loop {
        if let Poll::Ready(result) = outcome {
            return result.map_err(|error| pushed_error(py, &error).map_or_else(|| error.into(), Into::into));
        }
        py.check_signals()?;
        let left = timeout - start.elapsed().as_secs_f64();
        if left <= 0.0 {
            return Err(PyTimeoutError::new_err(format!("the queue had no {what} for {timeout} s")).into());
        }
        outcome = py.detach(|| attempt(Some(Duration::from_secs_f64(left.min(0.05)))));
    }
}

fn pushed_error(py: Python, error: &Error) -> Option<PyErr> {
    let shared = error.source()?.downcast_ref::<Arc<Error>>()?;
    Some(Error::source(shared)?.downcast_ref::<PyErr>()?.clone_ref(py))
}

#[pymethods]
impl PyEpoch {
    fn push(&self, py: Python, batch: Py<PyAny>, timeout: Option<f64>) -> PyResult<bool> {
        let mut batch = Some(Item::Pushed(batch));
        guarded(|| patiently(py, "room", timeout, |limit| self.0.push_within(&mut batch, limit)))
    }

    /// One lane's batch, or one from each lane; none at the end.
    fn pop(&self, py: Python, lane: Option<usize>, timeout: Option<f64>) -> PyResult<Vec<(bool, Py<PyAny>)>> {
        guarded(|| {
            let items = patiently(py, "batch", timeout, |limit| match lane {
                Some(lane) => self.0.pop_within(lane, limit).map_ok(Vec::from_iter),
                None => self.0.pop_step_within(limit).map_ok(Option::unwrap_or_default),
            })?;
            items.into_iter().map(|item| item.into_python(py)).collect()
        })
    }

    fn close(&self) -> PyResult<()> {
        guarded(|| Ok(self.0.close()?))
    }

    fn fail(&self, error: Bound<PyBaseException>) -> PyResult<()> {
        guarded(|| Ok(self.0.fail(Error::external(PyErr::from_value(error.into_any())))?))
    }

    fn waiting(&self) -> PyResult<usize> {
        guarded(|| Ok(self.0.waiting()?))
    }
}

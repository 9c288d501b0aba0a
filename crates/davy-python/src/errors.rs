//! Errors and panics as Python exceptions.

use std::error::Error as _;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use davy_core::{Error, ErrorKind};
use davy_kernels::reserve;
use pyo3::create_exception;
use pyo3::exceptions::{
    PyIndexError, PyKeyboardInterrupt, PyNotImplementedError, PyOSError, PyRuntimeError, PyTypeError,
    PyValueError,
};
use pyo3::prelude::*;

create_exception!(davy, InternalError, PyRuntimeError, "A bug in davy itself. Please report it.");
create_exception!(davy, OutOfMemoryError, PyRuntimeError, "The system refused the memory that an op needed.");
create_exception!(davy.linalg, LinAlgError, PyRuntimeError, "A matrix has no such decomposition or inverse.");

create_exception!(davy, EndOfData, pyo3::exceptions::PyEOFError, "There are no more batches.");

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("EndOfData", module.py().get_type::<EndOfData>())?;
    module.add("_LinAlgError", module.py().get_type::<LinAlgError>())?;
    module.add("InternalError", module.py().get_type::<InternalError>())?;
    module.add("OutOfMemoryError", module.py().get_type::<OutOfMemoryError>())
}

/// Either side's error, so that `?` works on both.
pub struct Failure(PyErr);

pub type Outcome<T> = Result<T, Failure>;

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> PyErr {
        failure.0
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Failure {
        Failure(error)
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Failure {
        Failure(Python::attach(|py| exception(py, &error)))
    }
}

/// An error in using a file. Given the system's number, `OSError` picks its subclass, such as `FileNotFoundError`.
pub fn about(path: &Path, error: Error) -> Failure {
    let Some(cause) = error.source().and_then(|source| source.downcast_ref::<io::Error>()) else {
        return error.into();
    };
    let text = cause.to_string();
    let text = text.split(" (os error").next().unwrap_or_default().to_owned();
    PyOSError::new_err((cause.raw_os_error(), text, path.as_os_str().to_owned())).into()
}

fn exception(py: Python, error: &Error) -> PyErr {
    if let Some(original) = error.source().and_then(|source| source.downcast_ref::<PyErr>()) {
        return original.clone_ref(py);
    }
    if error.kind() == ErrorKind::Interrupted {
        return py.check_signals().err().unwrap_or_else(|| PyKeyboardInterrupt::new_err(()));
    }
    let message = error.to_string();
    let exception = match error.kind() {
        ErrorKind::Value => PyValueError::new_err(message),
        ErrorKind::Type => PyTypeError::new_err(message),
        ErrorKind::Index => PyIndexError::new_err(message),
        ErrorKind::NotImplemented => PyNotImplementedError::new_err(message),
        ErrorKind::LinAlg => LinAlgError::new_err(message),
        ErrorKind::EndOfData => EndOfData::new_err(message),
        ErrorKind::OutOfMemory => OutOfMemoryError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    };
    let others = error.notes().iter().map(|other| format!("the same run also failed in {other}"));
    for note in others.chain(error.backtrace().map(|frames| format!("\nnative frames:\n{frames}"))) {
        // The error itself matters more than a failure to annotate it.
        let _ = exception.add_note(py, note);
    }
    exception
}

/// Fails while memory is so short that small allocations are living off the reserve.
#[inline]
pub fn check_memory() -> Outcome<()> {
    if reserve::is_drawn_on() {
        reserve::refill().map_err(Error::from)?;
    }
    Ok(())
}

/// Runs code that calls into the core, and turns a panic there into `InternalError`.
#[inline]
pub fn guarded<T>(body: impl FnOnce() -> Outcome<T>) -> PyResult<T> {
    check_memory()?;
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(outcome) => Ok(outcome?),
        Err(panic) => {
            let text =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(InternalError::new_err(format!("this is a bug in davy: {}", text.unwrap_or("a panic"))))
        }
    }
}

pub fn warn(message: &str) -> davy_core::Result<()> {
    Python::attach(|py| py.import("warnings")?.call_method1("warn", (message,)).map(drop))
        .map_err(Error::external)
}

pub fn type_name(object: &Bound<PyAny>) -> String {
    object.get_type().name().map_or_else(|_| "object".into(), |name| name.to_string_lossy().into())
}

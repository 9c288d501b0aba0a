//! Lets kernels see Ctrl-C. Python's own handler only leaves a note that needs the GIL to be read, so one
//! in front of it also raises the kernels' flag.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use davy_core::Error;
use davy_kernels::interrupt::{self, Stop};
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::signals;

/// The first handler seen, which is usually Python's. A later one is never wrapped, since it may call ours.
static WRAPPED: AtomicUsize = AtomicUsize::new(0);
static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);
static STILL_PRESSED: AtomicBool = AtomicBool::new(false);
/// `signal.getsignal` without its conversion to an enum, and `signal.default_int_handler`.
static FUNCTIONS: PyOnceLock<[Py<PyAny>; 2]> = PyOnceLock::new();

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    let (py, signal) = (module.py(), module.py().import("_signal")?);
    let functions = [signal.getattr("getsignal")?.unbind(), signal.getattr("default_int_handler")?.unbind()];
    FUNCTIONS.get_or_init(py, || functions);
    MAIN_THREAD
        .store(py.import("threading")?.call_method0("main_thread")?.getattr("ident")?.extract()?, Relaxed);
    let keywords = pyo3::types::PyDict::new(py);
    keywords.set_item("after_in_child", wrap_pyfunction!(become_main_thread, module)?)?;
    py.import("os")?.call_method("register_at_fork", (), Some(&keywords)).map(drop)
}

#[pyfunction]
fn become_main_thread() {
    MAIN_THREAD.store(this_thread(), Relaxed);
}

fn this_thread() -> usize {
    // SAFETY: it has no conditions.
    unsafe { libc::pthread_self() as usize }
}

fn is_main_thread() -> bool {
    this_thread() == MAIN_THREAD.load(Relaxed)
}

extern "C" fn on_ctrl_c(signal: c_int) {
    // SAFETY: this is installed only after `WRAPPED` was given the address of a plain handler.
    let wrapped = unsafe { std::mem::transmute::<usize, extern "C" fn(c_int)>(WRAPPED.load(Relaxed)) };
    // Python's comes first, so that whoever sees the flag finds its note.
    wrapped(signal);
    interrupt::raise();
}

/// Looks each time, since `signal.signal` puts Python's handler back.
pub fn listen() -> Stop {
    if !is_main_thread() {
        return Stop::Never;
    }
    if STILL_PRESSED.load(Relaxed) {
        interrupt::raise()
    } else {
        interrupt::clear()
    }
    let stop = Python::attach(|py| {
        let [find, default] = FUNCTIONS.get(py)?;
        let handler = find.bind(py).call1((libc::SIGINT,)).ok().filter(|handler| handler.is_callable())?;
        Some(if handler.is(default) { Stop::AtOnce } else { Stop::IfRepeatable })
    });
    let (Some(stop), action) = (stop, signals::action(libc::SIGINT)) else { return Stop::Never };
    let address = action.sa_sigaction;
    if action.sa_flags & libc::SA_SIGINFO == 0 && ![libc::SIG_DFL, libc::SIG_IGN].contains(&address) {
        let _ = WRAPPED.compare_exchange(0, address, Relaxed, Relaxed);
        if WRAPPED.load(Relaxed) == address {
            signals::handle(libc::SIGINT, on_ctrl_c, action.sa_flags);
        }
    }
    stop
}

/// Runs `work` as if the Ctrl-C that Python has just handled were arriving during it.
pub fn still_pressed<R>(work: impl FnOnce() -> R) -> R {
    struct Release;
    impl Drop for Release {
        fn drop(&mut self) {
            STILL_PRESSED.store(false, Relaxed);
        }
    }
    let _release = is_main_thread().then(|| {
        STILL_PRESSED.store(true, Relaxed);
        interrupt::clear();
        Release
    });
    work()
}

pub fn handle_signals() -> davy_core::Result<()> {
    if is_main_thread() { Python::attach(|py| py.check_signals()).map_err(Error::external) } else { Ok(()) }
}

/// The text that a function of davy's gives, for a caller that cannot fail. A Ctrl-C that lands in it is sent anew.
pub fn text_from(function: PyResult<&Bound<PyAny>>) -> Option<Arc<str>> {
    match function.and_then(|function| function.call0()?.extract::<String>()) {
        Ok(text) => Some(text.into()),
        Err(error) => {
            if Python::attach(|py| error.is_instance_of::<PyKeyboardInterrupt>(py)) {
                // SAFETY: it has no conditions.
                unsafe { pyo3::ffi::PyErr_SetInterrupt() };
            }
            None
        }
    }
}

//! Python objects that autograd keeps, as the garbage collector sees them.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

/// While this is zero, no graph needs walking.
static ALIVE: AtomicUsize = AtomicUsize::new(0);

pub struct Held(pub Py<PyAny>);

impl Held {
    pub fn new(object: Py<PyAny>) -> Arc<Held> {
        ALIVE.fetch_add(1, Relaxed);
        Arc::new(Held(object))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        ALIVE.fetch_sub(1, Relaxed);
    }
}

/// Visits the objects that `walk` shows.
pub fn traverse(visit: &PyVisit, walk: impl FnOnce(&mut dyn FnMut(&dyn Any))) -> Result<(), PyTraverseError> {
    let mut outcome = Ok(());
    if ALIVE.load(Relaxed) > 0 {
        walk(&mut |held| {
            if let (Ok(()), Some(Held(object))) = (&outcome, held.downcast_ref()) {
                outcome = visit.call(object);
            }
        });
    }
    outcome
}

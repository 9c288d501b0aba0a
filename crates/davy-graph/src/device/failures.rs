//! Who is told that a node failed: the next thread to wait for the device, and each that had ops beside it,
//! since their writes may have been given up.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use davy_core::{Error, Result, error};

/// The threads that have recorded the pending nodes.
fn recorders() -> MutexGuard<'static, Vec<ThreadId>> {
    static RECORDERS: Mutex<Vec<ThreadId>> = Mutex::new(Vec::new());
    RECORDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Counts this thread among those of the next batch.
pub fn note_recorder() {
    let (own, mut known) = (thread::current().id(), recorders());
    if !known.contains(&own) {
        known.push(own);
    }
}

#[derive(Default)]
pub struct Failures {
    unraised: Option<Error>,
    /// The threads of the batch in hand.
    concerned: Vec<ThreadId>,
    untold: HashMap<ThreadId, Error>,
}

impl Failures {
    pub fn start_batch(&mut self) {
        self.concerned = std::mem::take(&mut recorders());
    }

    pub fn add(&mut self, failure: Error) {
        for &thread in &self.concerned {
            let note = "threads share the device, so this one's writes after that op may not have happened";
            let copy = || error!(Runtime, "{failure}").with_kind(failure.kind()).hint(note);
            self.untold.entry(thread).or_insert_with(copy);
        }
        self.unraised = Error::first_of::<()>(self.unraised.take().map_or(Ok(()), Err), Err(failure)).err();
    }

    /// The error that this thread has yet to get.
    pub fn take(&mut self) -> Result<()> {
        let own = self.untold.remove(&thread::current().id());
        self.unraised.take().or(own).map_or(Ok(()), Err)
    }
}

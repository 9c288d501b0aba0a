//! A lock that may be held while the interpreter runs.
//!
//! A thread waits for it without the interpreter's lock, and in short spells, since a `fork` waits for
//! each spell and the holder may need the thread that forks.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use davy_core::{Result, ensure, host};

pub struct Turns<T> {
    given: AtomicUsize,
    ended: AtomicUsize,
    value: Mutex<T>,
}

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

struct Turn<'a>(&'a AtomicUsize);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        IS_INSIDE.set(false);
        self.0.fetch_add(1, SeqCst);
    }
}

impl<T> Turns<T> {
    pub fn new(value: T) -> Turns<T> {
        Turns { given: 0.into(), ended: 0.into(), value: value.into() }
    }

    pub fn take<R>(&self, body: impl FnOnce(&mut T) -> R) -> Result<R> {
        ensure!(
            !IS_INSIDE.replace(true),
            Runtime,
            "a finaliser or a signal handler cannot wait for the device while its own thread is driving it"
        );
        let ticket = self.given.fetch_add(1, SeqCst);
        while self.ended.load(SeqCst) != ticket {
            host::detached(|| std::thread::sleep(Duration::from_micros(100)));
        }
        let _turn = Turn(&self.ended);
        let mut value = self.value.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(body(&mut value))
    }
}

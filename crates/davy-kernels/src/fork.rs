//! Keeps `fork` from copying a held lock or a pool without its threads into the child.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

static IN_FLIGHT: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

struct Flight;

impl Drop for Flight {
    fn drop(&mut self) {
        INSIDE.set(false);
        IN_FLIGHT.fetch_sub(1, SeqCst);
    }
}

/// Runs `work`; a `fork` on another thread waits until it has ended.
pub fn delaying_fork<R>(work: impl FnOnce() -> R) -> R {
    if INSIDE.replace(true) {
        return work();
    }
    install_handlers();
    IN_FLIGHT.fetch_add(1, SeqCst);
    while FORKING.load(SeqCst) {
        IN_FLIGHT.fetch_sub(1, SeqCst);
        wait_until(|| !FORKING.load(SeqCst));
        IN_FLIGHT.fetch_add(1, SeqCst);
    }
    let _flight = Flight;
    work()
}

fn wait_until(ready: impl Fn() -> bool) {
    while !ready() {
        std::thread::sleep(Duration::from_micros(50));
    }
}

pub(crate) fn install_handlers() {
    extern "C" fn before() {
        wait_until(|| !FORKING.swap(true, SeqCst));
        wait_until(|| IN_FLIGHT.load(SeqCst) == 0);
        crate::memory::hold_cache();
    }
    extern "C" fn in_parent() {
        crate::memory::release_cache();
        FORKING.store(false, SeqCst);
    }
    extern "C" fn in_child() {
        IN_FLIGHT.store(0, SeqCst);
        crate::pool::forget_workers();
        in_parent();
    }
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        // SAFETY: the handlers are plain functions that live as long as the process.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}

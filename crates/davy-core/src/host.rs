//! What davy asks of the interpreter that embeds it, if there is one.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use crate::Result;

pub struct Host {
    /// Calls its argument once, with the interpreter's lock released.
    pub detach: fn(&mut (dyn FnMut() + Send)),
    /// Fails if the user has made warnings errors.
    pub warn: fn(&str) -> Result<()>,
    /// The user's line that is running now.
    pub origin: fn() -> Option<Arc<str>>,
    /// All the calls that are running now, as a traceback.
    pub stack: fn() -> Option<Arc<str>>,
}

static HOST: OnceLock<Host> = OnceLock::new();

pub fn install(host: Host) {
    HOST.get_or_init(|| host);
}

/// Points out a likely mistake that is no error. Not for kernels, which hold locks.
pub fn warn(message: &str) -> Result<()> {
    HOST.get().map_or(Ok(()), |host| (host.warn)(message))
}

pub fn origin() -> Option<Arc<str>> {
    HOST.get().filter(|_| !DETACHED.get()).and_then(|host| (host.origin)())
}

pub fn stack() -> Option<Arc<str>> {
    HOST.get().filter(|_| !DETACHED.get()).and_then(|host| (host.stack)())
}

thread_local! {
    static DETACHED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` on a thread that does not hold the interpreter's lock, as part of a [`detached`] call.
pub fn assisting<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            DETACHED.set(self.0);
        }
    }
    let _restore = Restore(DETACHED.replace(true));
    work()
}

/// Runs `work`, which takes and releases its own locks, without the interpreter's.
///
/// A lock is never held while the interpreter's is taken back, so the two cannot deadlock.
pub fn detached<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    if DETACHED.get() {
        return work();
    }
    let (mut work, mut result) = (Some(|| assisting(work)), None);
    let mut once = || result = work.take().map(davy_kernels::fork::delaying_fork);
    match HOST.get() {
        Some(host) => (host.detach)(&mut once),
        None => once(),
    }
    result.expect("the host calls its argument")
}

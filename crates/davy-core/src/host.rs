//! Lets the interpreter that embeds davy give up its lock while an op waits or works for long.

use std::sync::OnceLock;

/// Calls its argument once, with the interpreter's lock released if this thread holds it.
pub type Detach = fn(&mut (dyn FnMut() + Send));

static DETACH: OnceLock<Detach> = OnceLock::new();

pub fn install(detach: Detach) {
    DETACH.get_or_init(|| detach);
}

/// Runs `work`, which takes and releases its own locks, without the interpreter's.
///
/// A lock is never held while the interpreter's is taken back, so the two cannot deadlock.
pub fn detached<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    let (mut work, mut result) = (Some(work), None);
    let mut once = || result = work.take().map(davy_kernels::fork::delaying_fork);
    match DETACH.get() {
        Some(detach) => detach(&mut once),
        None => once(),
    }
    result.expect("the host calls its argument")
}

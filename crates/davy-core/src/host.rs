//! What davy asks of the interpreter that embeds it, if there is one.

use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::LocalKey;

use davy_kernels::interrupt::{self, Stop};
use davy_kernels::reserve;

use crate::{Error, Result};

pub struct Host {
    /// Calls its argument once, with the interpreter's lock released.
    pub detach: fn(&mut (dyn FnMut() + Send)),
    /// Fails if the user has made warnings errors.
    pub warn: fn(&str) -> Result<()>,
    /// The user's line that is running now.
    pub origin: fn() -> Option<Arc<str>>,
    /// All the calls that are running now, as a traceback.
    pub stack: fn() -> Option<Arc<str>>,
    /// Sees to it that Ctrl-C calls [`interrupt::raise`], and says what that means for this thread.
    pub listen: fn() -> Stop,
    /// Runs the user's handlers of the signals that have arrived, and fails if one raises.
    pub handle_signals: fn() -> Result<()>,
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
    attached_host().and_then(|host| (host.origin)())
}

pub fn stack() -> Option<Arc<str>> {
    attached_host().and_then(|host| (host.stack)())
}

thread_local! {
    static DETACHED: Cell<bool> = const { Cell::new(false) };
    static UNSTOPPABLE: Cell<bool> = const { Cell::new(false) };
}

fn with_flag<R>(flag: &'static LocalKey<Cell<bool>>, work: impl FnOnce() -> R) -> R {
    struct Restore(&'static LocalKey<Cell<bool>>, bool);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    let _restore = Restore(flag, flag.replace(true));
    work()
}

/// Runs `work` on a thread that does not hold the interpreter's lock, as part of a [`detached`] call.
pub fn assisting<R>(work: impl FnOnce() -> R) -> R {
    with_flag(&DETACHED, work)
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

fn attached_host() -> Option<&'static Host> {
    HOST.get().filter(|_| !DETACHED.get())
}

/// Lets Ctrl-C, or a shortage of memory, end a long run of short ops.
#[inline]
pub(crate) fn between_ops() -> Result<()> {
    // Threads may lose each other's counts, which only delays the next look.
    static COUNT: AtomicU8 = AtomicU8::new(0);
    let count = COUNT.load(Relaxed).wrapping_add(1);
    COUNT.store(count, Relaxed);
    if count == 0 || reserve::is_drawn_on() { look_around() } else { Ok(()) }
}

#[cold]
fn look_around() -> Result<()> {
    let Some(host) = attached_host().filter(|_| !UNSTOPPABLE.get()) else { return Ok(()) };
    if reserve::is_drawn_on() {
        reserve::refill()?;
    }
    (host.handle_signals)()
}

/// As [`detached`], for work that Ctrl-C stops. The user's handler runs once the locks are released, and
/// if it does not raise, the work starts over.
pub(crate) fn repeatable<R: Send>(mut work: impl FnMut() -> Result<R> + Send) -> Result<R> {
    let Some(host) = attached_host().filter(|_| !UNSTOPPABLE.get()) else { return detached(work) };
    loop {
        let stop = (host.listen)();
        (host.handle_signals)()?;
        match detached(|| interrupt::with(stop, || interrupt::catch(&mut work))) {
            Some(result) => return result,
            None if stop == Stop::AtOnce => return Err(stopped()),
            None => {}
        }
    }
}

/// As [`detached`], for work that cannot start over, and so is stopped only by a Ctrl-C that is sure to raise.
/// Its [`stoppable`] parts then fail.
pub fn unrepeatable<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    let Some(host) = attached_host() else { return detached(work) };
    let stop = if (host.listen)() == Stop::AtOnce { Stop::AfterGrace } else { Stop::Never };
    detached(|| interrupt::with(stop, work))
}

/// Runs a part of [`unrepeatable`] work.
pub fn stoppable<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    interrupt::catch(work).unwrap_or_else(|| Err(stopped()))
}

/// Runs work that must not be left half done, such as a write in place.
pub fn unstoppable<R>(work: impl FnOnce() -> R) -> R {
    with_flag(&UNSTOPPABLE, || interrupt::with(Stop::Never, work))
}

fn stopped() -> Error {
    error!(Interrupted, "the work was stopped by Ctrl-C")
}

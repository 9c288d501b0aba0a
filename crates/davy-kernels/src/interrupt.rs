//! Ctrl-C. A kernel calls [`poll`] between pieces of work, which unwinds to the [`catch`] around it.
//!
//! Unwinding costs nothing until it happens, and spares each kernel an error path. A kernel that is
//! stopped leaves its output half written, so only those with new outputs may be.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use crate::memory::OutOfMemory;

/// The wait of [`Stop::AfterGrace`].
const GRACE: Duration = Duration::from_millis(400);

/// When a thread's work gives way to Ctrl-C.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Never,
    /// Unless it is [`unrepeatable`], since the user's handler may let the program go on.
    IfRepeatable,
    AtOnce,
    /// Only if it does not end soon, since stopping it loses results that were promised.
    AfterGrace,
}

struct Stopped;

static RAISED: AtomicBool = AtomicBool::new(false);
static NOTICED: Mutex<Option<Instant>> = Mutex::new(None);

thread_local! {
    static STOP: Cell<Stop> = const { Cell::new(Stop::Never) };
}

/// May be called from a signal handler.
pub fn raise() {
    RAISED.store(true, Relaxed);
}

#[inline]
pub fn clear() {
    if RAISED.load(Relaxed) {
        RAISED.store(false, Relaxed);
        *NOTICED.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

#[inline]
pub fn current() -> Stop {
    // To unwind a second time, from a destructor, would abort.
    if std::thread::panicking() { Stop::Never } else { STOP.get() }
}

#[inline(always)]
pub fn poll() {
    if RAISED.load(Relaxed) {
        heed();
    }
}

#[cold]
#[inline(never)]
fn heed() {
    let waited =
        || NOTICED.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(Instant::now).elapsed();
    let stops = match current() {
        Stop::Never => false,
        Stop::AfterGrace => waited() > GRACE,
        Stop::IfRepeatable | Stop::AtOnce => true,
    };
    if stops {
        resume_unwind(Box::new(Stopped));
    }
}

/// Cuts `0..len` into ranges, and polls before each.
#[inline(always)]
pub(crate) fn stretches(len: usize) -> impl Iterator<Item = Range<usize>> {
    const STRETCH: usize = 1 << 16;
    (0..len.div_ceil(STRETCH)).map(move |index| {
        poll();
        index * STRETCH..len.min((index + 1) * STRETCH)
    })
}

#[inline]
pub fn with<R>(stop: Stop, work: impl FnOnce() -> R) -> R {
    struct Restore(Stop);
    impl Drop for Restore {
        fn drop(&mut self) {
            STOP.set(self.0);
        }
    }
    let _restore = Restore(STOP.replace(stop));
    work()
}

/// Says that the work in hand would give another result if it were run again.
#[inline]
pub fn unrepeatable() {
    if current() == Stop::IfRepeatable {
        STOP.set(Stop::Never);
    }
}

/// `None` if `work` was stopped.
pub fn catch<R>(work: impl FnOnce() -> R) -> Option<R> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => Some(result),
        Err(payload) if payload.is::<Stopped>() => None,
        Err(payload) => resume_unwind(payload),
    }
}

/// Runs code that never polls on a thread of its own, which is left to finish alone if this one is stopped.
pub fn leaving_behind<R: Send + 'static>(
    work: impl FnOnce() -> R + Send + 'static,
) -> Result<R, OutOfMemory> {
    const STACK: usize = 8 << 20;
    let (sender, receiver) = mpsc::channel();
    let report = move || drop(sender.send(catch_unwind(AssertUnwindSafe(work))));
    std::thread::Builder::new().stack_size(STACK).spawn(report).map_err(|_| OutOfMemory(STACK))?;
    loop {
        match receiver.recv_timeout(Duration::from_millis(20)) {
            Ok(outcome) => return Ok(outcome.unwrap_or_else(|payload| resume_unwind(payload))),
            Err(_) => poll(),
        }
    }
}

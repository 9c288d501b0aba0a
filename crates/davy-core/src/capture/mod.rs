//! The recorder, which takes the place of the kernel in `apply`. It has three uses: a [`Scope`] defers
//! ops until their values are needed, a [`Trace`] keeps them as a program, and [`lazy`] is a device.

mod deferred;
pub mod lazy;
mod recorder;
mod trace;

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use deferred::catch_up;
pub use deferred::{Scope, defer_everything, flush};
pub use recorder::Buffer;
pub use trace::{SizeFromData, Trace, Traced};

use crate::apply::Tensors;
use crate::graph::Backend;
use crate::primitive::{Output, Primitive};
use crate::storage::Storage;
use crate::{Result, Tensor};
use recorder::Recorder;

/// One thread's recording.
struct Session {
    recorder: Mutex<Recorder>,
    /// What runs the nodes. A trace has none.
    backend: Option<&'static dyn Backend>,
    /// True until a node is recorded, so that a call whose ops are all small takes no locks.
    unused: AtomicBool,
}

impl Session {
    fn recorder(&self) -> MutexGuard<'_, Recorder> {
        self.recorder.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The number of sessions on all threads. While it is zero, an op pays one load for all of this.
static SESSIONS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static CURRENT: RefCell<Option<Arc<Session>>> = const { RefCell::new(None) };
}

#[inline]
pub(crate) fn is_on_anywhere() -> bool {
    SESSIONS.load(Relaxed) != 0
}

#[inline]
fn current() -> Option<Arc<Session>> {
    is_on_anywhere().then(|| CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()).flatten()
}

/// Whether this thread's session has nothing to do with ops that are not worth deferring.
#[inline]
fn is_idle() -> bool {
    let idle = |session: &Arc<Session>| session.backend.is_some() && session.unused.load(Relaxed);
    CURRENT.try_with(|current| current.borrow().as_ref().is_some_and(idle)).unwrap_or(false)
}

/// Makes a session this thread's until it is dropped.
struct Entered {
    session: Arc<Session>,
    outer: Option<Arc<Session>>,
}

impl Entered {
    fn new(backend: Option<&'static dyn Backend>) -> Entered {
        SESSIONS.fetch_add(1, Relaxed);
        let session =
            Arc::new(Session { recorder: Mutex::default(), backend, unused: AtomicBool::new(true) });
        Entered { outer: CURRENT.replace(Some(session.clone())), session }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // A guard that has moved to another thread must not touch that one's session.
        if current().is_some_and(|current| Arc::ptr_eq(&current, &self.session)) {
            CURRENT.set(self.outer.take());
            SESSIONS.fetch_sub(1, Relaxed);
        }
    }
}

/// Runs `body` with this thread's ops running at once, whatever is being recorded.
pub fn suspended<R>(body: impl FnOnce() -> R) -> R {
    struct Resume(Option<Arc<Session>>);
    impl Drop for Resume {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }
    let _resume = Resume(CURRENT.take());
    body()
}

/// Whether this thread's ops are being kept as a program.
pub fn is_tracing() -> bool {
    current().is_some_and(|session| session.backend.is_none())
}

/// What runs this thread's ops, if they are being deferred.
#[inline]
pub fn backend() -> Option<&'static dyn Backend> {
    current()?.backend
}

/// As [`backend`], but only if ops are waiting for it now.
#[inline]
pub(crate) fn busy_backend() -> Option<&'static dyn Backend> {
    current().filter(|session| !session.unused.load(Relaxed) && !session.recorder().nodes.is_empty())?.backend
}

/// An op on its way through `apply`.
pub(crate) struct Call<'a> {
    pub inputs: &'a [&'a Tensor],
    pub outputs: &'a [Output],
    pub in_place: bool,
}

/// The session that takes a call, or else the lazy device.
pub(crate) struct Taker(Option<Arc<Session>>);

/// `None` if the kernel should run now; all that it depends on has then run.
#[inline]
pub(crate) fn offer(call: &Call) -> Result<Option<Taker>> {
    if !is_on_anywhere() {
        return Ok(None);
    }
    if is_idle()
        && !call.inputs.iter().any(|input| input.storage().is_awaited())
        && !deferred::is_worth_deferring(call)?
    {
        return Ok(None);
    }
    let session = current();
    call.inputs.iter().for_each(|input| deferred::await_other_threads(input.storage(), session.as_ref()));
    let Some(session) = session else { return Ok(None) };
    Ok((session.backend.is_none() || deferred::takes(&session, call)?).then_some(Taker(Some(session))))
}

impl Taker {
    pub const DEVICE: Taker = Taker(None);

    /// Adds the node, and unless it works in place makes its results, which have no values yet.
    pub fn record(self, op: Arc<dyn Primitive>, call: &Call, results: &mut Tensors) -> Result<()> {
        let Taker(Some(session)) = self else { return lazy::record(op, call, results) };
        let deferring = session.backend.is_some();
        if session.unused.swap(false, Relaxed) && deferring {
            deferred::announce(&session);
        }
        // This runs the host's code, so it comes before the lock.
        let origin = (!deferring || op.is_fallible()).then(crate::host::origin).flatten();
        let snapshots = if deferring { deferred::snapshots(call.inputs)? } else { Vec::new() };
        session.recorder().add(op, call, &snapshots, origin, deferring, results)
    }
}

/// Makes the bytes of `storage` current, before they are read or their address is given out.
#[inline]
pub(crate) fn settle(storage: &Storage) -> Result<()> {
    if !is_on_anywhere() {
        return Ok(());
    }
    let session = current();
    deferred::await_other_threads(storage, session.as_ref());
    match session {
        Some(session) if session.backend.is_some() => deferred::run_pending(&session),
        Some(session) => trace::check_readable(&session, storage),
        None => Ok(()),
    }
}

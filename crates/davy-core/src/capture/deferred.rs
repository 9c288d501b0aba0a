//! Ops that wait until a value is read, so that a backend sees many of them at once.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::recorder::Recorder;
use super::{Call, Entered, Session, current, suspended};
use crate::graph::{Backend, Values};
use crate::storage::Storage;
use crate::tensor::Data;
use crate::{Result, Tensor, host};

/// More nodes than this are run without waiting for a read.
const MAX_PENDING: usize = 4096;
/// A smaller result stays in the cache anyway, so a plan would save less than recording costs.
const WORTH_DEFERRING: usize = 1 << 15;
/// Memory that others can write is copied when it is recorded, up to this many bytes.
const SNAPSHOT_LIMIT: usize = 1 << 16;

static DEFER_EVERYTHING: AtomicBool = AtomicBool::new(false);
/// Through these, a thread that needs a value finds the thread that owes it.
static OPEN: Mutex<Vec<Weak<Session>>> = Mutex::new(Vec::new());

/// Defers small ops too, so that tests reach the backend with small tensors. Returns the old setting.
pub fn defer_everything(wanted: bool) -> bool {
    DEFER_EVERYTHING.swap(wanted, Relaxed)
}

fn open_sessions() -> MutexGuard<'static, Vec<Weak<Session>>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets other threads find a session that is about to owe them values.
pub(super) fn announce(session: &Arc<Session>) {
    let mut open = open_sessions();
    open.retain(|session| session.strong_count() > 0);
    open.push(Arc::downgrade(session));
}

/// While one lives, this thread's ops are deferred. Inside another scope or a trace, it does nothing.
pub struct Scope(Option<Entered>);

impl Scope {
    pub fn enter(backend: &'static dyn Backend) -> Scope {
        Scope(current().is_none().then(|| Entered::new(Some(backend))))
    }

    /// Runs what is still pending.
    pub fn finish(mut self) -> Result<()> {
        self.0.take().map_or(Ok(()), |entered| run_pending(&entered.session))
    }
}

/// Tensors that were promised get their values even when the scope ends by unwinding.
impl Drop for Scope {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|entered| drop(run_pending(&entered.session)));
    }
}

/// Runs this thread's pending ops, if it has any.
#[inline]
pub fn flush() -> Result<()> {
    current().filter(|session| session.backend.is_some()).map_or(Ok(()), |session| run_pending(&session))
}

/// As [`flush`], for a caller that cannot fail. An error waits for the next op, or for the scope's end.
pub(crate) fn catch_up() {
    if let Some(session) = current()
        && let Err(error) = flush()
    {
        session.recorder().failure = Some(error);
    }
}

/// Whether a call should wait. If not, everything before it has run.
pub(super) fn takes(session: &Session, call: &Call) -> Result<bool> {
    let targets = &call.inputs[..if call.in_place { call.outputs.len() } else { 0 }];
    // Whoever holds the address may look at any moment.
    let seen_outside = targets.iter().any(|target| target.storage().is_exposed());
    let (pending, failed) = {
        let recorder = session.recorder();
        (recorder.nodes.len(), recorder.failure.is_some())
    };
    if seen_outside || failed || pending >= MAX_PENDING {
        return run_pending(session).map(|()| false);
    }
    Ok(pending > 0 || is_worth_deferring(call)?)
}

/// Whether a call should wait even if no other does.
#[inline]
pub(super) fn is_worth_deferring(call: &Call) -> Result<bool> {
    let largest = call
        .outputs
        .iter()
        .try_fold(0, |largest, output| output.placement.layout().map(|layout| layout.numel().max(largest)))?;
    Ok((largest >= WORTH_DEFERRING && !call.in_place) || DEFER_EVERYTHING.load(Relaxed))
}

/// Copies of the small inputs that could change behind davy's back before their node runs.
pub(super) fn snapshots(inputs: &[&Tensor]) -> Result<Vec<(usize, Tensor)>> {
    let volatile =
        |input: &Tensor| input.storage().is_exposed() && input.storage().nbytes() <= SNAPSHOT_LIMIT;
    let copy = |(index, input): (usize, &&Tensor)| {
        Ok((index, Tensor::new(Data { storage: input.storage().duplicate()?, ..input.0.data.clone() }, None)))
    };
    inputs.iter().enumerate().filter(|(_, input)| volatile(input)).map(copy).collect()
}

/// If another thread has yet to write `storage`, runs that thread's pending ops here.
#[inline]
pub(super) fn await_other_threads(storage: &Storage, own: Option<&Arc<Session>>) {
    if !storage.is_awaited()
        || own.is_some_and(|own| own.recorder().find(storage).is_some_and(|buffer| buffer.variable))
    {
        return;
    }
    let sessions: Vec<_> = open_sessions().iter().filter_map(Weak::upgrade).collect();
    for session in sessions.iter().filter(|&session| own.is_none_or(|own| !Arc::ptr_eq(own, session))) {
        let _released = host::detached(|| {
            let mut recorder = session.recorder();
            let owes = recorder.find(storage).is_some_and(|buffer| buffer.variable);
            owes.then(|| execute(session, &mut recorder))
        });
    }
}

pub(super) fn run_pending(session: &Session) -> Result<()> {
    let idle = session.unused.load(Relaxed)
        || session
            .recorder
            .try_lock()
            .is_ok_and(|recorder| recorder.nodes.is_empty() && recorder.failure.is_none());
    if idle {
        return Ok(());
    }
    let _span = crate::profile::span(|| "davy::compiled_region".into());
    let (_released, failure) = host::unrepeatable(|| {
        let mut recorder = session.recorder();
        (execute(session, &mut recorder), recorder.failure.take())
    });
    failure.map_or(Ok(()), Err)
}

/// Runs the nodes, leaves an error in `failure`, and returns the foreign storages. Dropping one of
/// those runs its owner's code, which must not happen under the lock.
fn execute(session: &Session, recorder: &mut Recorder) -> Vec<Storage> {
    let Recorder { nodes, buffers, value_count, failure, .. } = std::mem::take(recorder);
    let (mut values, mut keep): (Values, _) = (vec![None; value_count], Vec::new());
    let (mut written, mut foreign) = (Vec::new(), Vec::new());
    for buffer in buffers {
        if buffer.storage.is_exposed() {
            foreign.push(buffer.storage.clone());
        }
        // Nobody can ever read a result that only the recorder holds.
        if buffer.variable && (buffer.outside || buffer.storage.holders() > 1) {
            keep.push(buffer.last);
            written.push((buffer.storage.clone(), buffer.last));
        }
        values[buffer.first] = buffer.outside.then_some(buffer.storage);
    }
    let run =
        |backend: &dyn Backend| suspended(|| host::stoppable(|| backend.run(&nodes, &keep, &mut values)));
    let outcome = session.backend.map_or(Ok(()), run);
    for (storage, value) in written {
        values[value].take().into_iter().for_each(|result| storage.fulfil(result));
        storage.set_awaited(false);
    }
    recorder.failure = failure.or(outcome.err());
    foreign
}

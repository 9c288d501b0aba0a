//! A bounded blocking queue of batches, dealt in turn to one lane per replica.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::error::Error as _;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError};
#[cfg(not(test))]
use std::sync::{Condvar, Mutex, MutexGuard};
use std::task::Poll;
use std::time::{Duration, Instant};

use davy_core::{Error, ErrorKind, Result, ensure, error};
#[cfg(test)]
use shuttle::sync::{Condvar, Mutex, MutexGuard};

struct State<T> {
    epoch: u64,
    /// Each item has the number of its step, which is one round of the lanes.
    lanes: Vec<VecDeque<(usize, T)>>,
    pushed: usize,
    closed: bool,
    failure: Option<Arc<Error>>,
}

impl<T> State<T> {
    fn new(epoch: u64, lanes: usize) -> State<T> {
        let lanes = (0..lanes).map(|_| VecDeque::new()).collect();
        State { epoch, lanes, pushed: 0, closed: false, failure: None }
    }

    /// The answer to a call that can make no progress: the failure, `ended`, or to wait.
    fn stalled<R>(&self, ended: R) -> Poll<Result<R>> {
        match &self.failure {
            Some(failure) => Poll::Ready(Err(repeat(failure))),
            None if self.closed => Poll::Ready(Ok(ended)),
            None => Poll::Pending,
        }
    }
}

/// The same error for one more caller.
fn repeat(failure: &Arc<Error>) -> Error {
    let cause = failure.source().and_then(|source| source.downcast_ref::<io::Error>());
    match cause.and_then(io::Error::raw_os_error) {
        _ if failure.kind() == ErrorKind::External => Error::external(failure.clone()),
        Some(number) => io::Error::from_raw_os_error(number).into(),
        None => Error::new(failure.kind(), failure.to_string()),
    }
}

struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
    lanes: usize,
    lane_capacity: usize,
    process: u32,
}

impl<T> Shared<T> {
    /// A forked child has none of the threads that would fill the queue or release its lock.
    fn lock(&self) -> Result<MutexGuard<'_, State<T>>> {
        ensure!(
            self.process == std::process::id(),
            Runtime,
            "this queue belongs to process {}; a forked child must start its own",
            self.process
        );
        Ok(self.state.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// A bounded blocking queue. Batches are pushed and popped through its current [`Epoch`], which ends
/// when the queue is reset or dropped.
pub struct Queue<T>(Arc<Shared<T>>);

impl<T> Queue<T> {
    /// Batches go to the `lanes` in turn. Each lane holds `capacity / lanes` of them, rounded up.
    pub fn new(capacity: usize, lanes: usize) -> Result<Queue<T>> {
        ensure!(capacity > 0, Value, "a queue's capacity must be at least 1, not 0");
        ensure!((1..=1024).contains(&lanes), Value, "a queue has from 1 to 1024 lanes, not {lanes}");
        Ok(Queue(Arc::new(Shared {
            state: Mutex::new(State::new(0, lanes)),
            changed: Condvar::new(),
            lanes,
            lane_capacity: capacity.div_ceil(lanes),
            process: std::process::id(),
        })))
    }

    /// A handle on the current epoch, for a producer or a consumer.
    pub fn epoch(&self) -> Result<Epoch<T>> {
        Ok(Epoch { shared: self.0.clone(), number: self.0.lock()?.epoch })
    }

    /// Starts a new epoch: open, empty, and at the first lane. To its holders, the old one has ended.
    pub fn reset(&self) -> Result<Epoch<T>> {
        let mut state = self.0.lock()?;
        let number = state.epoch + 1;
        let leftovers = std::mem::replace(&mut *state, State::new(number, self.0.lanes));
        drop(state);
        self.0.changed.notify_all();
        // Dropping an item can run the user's code, which may use the queue.
        drop(leftovers);
        Ok(Epoch { shared: self.0.clone(), number })
    }
}

impl<T> Drop for Queue<T> {
    fn drop(&mut self) {
        // This fails only in a forked child, where nobody waits.
        let _ = self.reset();
    }
}

/// One epoch of a [`Queue`]. A producer that outlives its epoch cannot disturb the next.
pub struct Epoch<T> {
    shared: Arc<Shared<T>>,
    number: u64,
}

impl<T> Clone for Epoch<T> {
    fn clone(&self) -> Self {
        Epoch { shared: self.shared.clone(), number: self.number }
    }
}

fn ready<R>(outcome: Poll<R>) -> R {
    match outcome {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("a wait without a limit ends only with an answer"),
    }
}

impl<T> Epoch<T> {
    /// Waits for room. Gives `false` if the epoch is closed or over, and the error if it has failed.
    pub fn push(&self, batch: T) -> Result<bool> {
        ready(self.push_within(&mut Some(batch), None))
    }

    /// Waits for the next batch of a lane. After the last one comes `None`, or the producer's error.
    pub fn pop(&self, lane: usize) -> Result<Option<T>> {
        ready(self.pop_within(lane, None))
    }

    /// Waits for one batch from each lane. The last step of an epoch may have fewer.
    pub fn pop_step(&self) -> Result<Option<Vec<T>>> {
        ready(self.pop_step_within(None))
    }

    /// Refuses further batches. Those in the queue can still be popped.
    pub fn close(&self) -> Result<()> {
        self.change(|state| state.closed = true)
    }

    /// Ends the epoch with an error, which every producer gets, and every consumer after the batches that
    /// came before it. The first error stays, and it displaces a close.
    pub fn fail(&self, error: Error) -> Result<()> {
        if error.kind() == ErrorKind::EndOfData {
            return self.close();
        }
        let error = Arc::new(error);
        self.change(|state| _ = state.failure.get_or_insert_with(|| error.clone()))
    }

    /// Pushes all the batches and closes. An error or a panic among them fails the epoch.
    pub fn fill(&self, batches: impl IntoIterator<Item = Result<T>>) -> Result<()> {
        let push_all = || {
            for batch in batches {
                if !self.push(batch?)? {
                    break;
                }
            }
            Ok(())
        };
        match catch_unwind(AssertUnwindSafe(push_all)) {
            Ok(Ok(())) => self.close(),
            Ok(Err(error)) => self.fail(error),
            Err(_) => self.fail(error!(Runtime, "the producer of the batches panicked")),
        }
    }

    /// The number of batches that wait in all lanes.
    pub fn waiting(&self) -> Result<usize> {
        let state = self.shared.lock()?;
        Ok(if state.epoch == self.number { state.lanes.iter().map(VecDeque::len).sum() } else { 0 })
    }

    /// The batch is taken only if it goes in.
    #[doc(hidden)]
    pub fn push_within(&self, batch: &mut Option<T>, limit: Option<Duration>) -> Poll<Result<bool>> {
        self.wait(limit, false, |state| {
            let (step, lane) = (state.pushed / self.shared.lanes, state.pushed % self.shared.lanes);
            let full = state.lanes[lane].len() >= self.shared.lane_capacity;
            if full || state.closed || state.failure.is_some() {
                return state.stalled(false);
            }
            state.lanes[lane].extend(batch.take().map(|batch| (step, batch)));
            state.pushed += 1;
            Poll::Ready(Ok(true))
        })
    }

    #[doc(hidden)]
    pub fn pop_within(&self, lane: usize, limit: Option<Duration>) -> Poll<Result<Option<T>>> {
        let lanes = self.shared.lanes;
        if lane >= lanes {
            return Poll::Ready(Err(error!(Index, "there is no lane {lane} in a queue of {lanes}")));
        }
        self.wait(limit, None, |state| match state.lanes[lane].pop_front() {
            Some((_, batch)) => Poll::Ready(Ok(Some(batch))),
            None => state.stalled(None),
        })
    }

    #[doc(hidden)]
    pub fn pop_step_within(&self, limit: Option<Duration>) -> Poll<Result<Option<Vec<T>>>> {
        self.wait(limit, None, |state| {
            let oldest = state.lanes.iter().filter_map(|lane| Some(lane.front()?.0)).min();
            let finished = state.closed && state.failure.is_none();
            let Some(step) = oldest.filter(|&step| finished || step < state.pushed / self.shared.lanes)
            else {
                return state.stalled(None);
            };
            let due = state.lanes.iter_mut().filter(|lane| lane.front().is_some_and(|next| next.0 == step));
            Poll::Ready(Ok(Some(due.filter_map(|lane| Some(lane.pop_front()?.1)).collect())))
        })
    }

    fn change(&self, edit: impl FnOnce(&mut State<T>)) -> Result<()> {
        let mut state = self.shared.lock()?;
        if state.epoch == self.number {
            edit(&mut state);
            self.shared.changed.notify_all();
        }
        Ok(())
    }

    /// Repeats `attempt` after each change, until it has an answer, the epoch is `over` or time is up.
    fn wait<R>(
        &self,
        limit: Option<Duration>,
        over: R,
        mut attempt: impl FnMut(&mut State<T>) -> Poll<Result<R>>,
    ) -> Poll<Result<R>> {
        let (start, changed, mut state) = (Instant::now(), &self.shared.changed, self.shared.lock()?);
        while state.epoch == self.number {
            if let Poll::Ready(answer) = attempt(&mut state) {
                changed.notify_all();
                return Poll::Ready(answer);
            }
            state = match limit.map(|limit| limit.saturating_sub(start.elapsed())) {
                None => changed.wait(state).unwrap_or_else(PoisonError::into_inner),
                Some(Duration::ZERO) => return Poll::Pending,
                Some(left) => changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0,
            };
        }
        Poll::Ready(Ok(over))
    }
}

//! The thread pool: one job at a time, shared between the calling thread and spinning workers.

use std::any::Any;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use crate::interrupt::{self, Stop};

/// More threads than this are never started.
pub const MAX_THREADS: usize = 1024;
/// Long enough to bridge the Python between two ops; waking a parked thread costs about 50 µs.
const SPIN: Duration = Duration::from_micros(300);

static THREADS: AtomicUsize = AtomicUsize::new(0);
static POOL: AtomicPtr<Pool> = AtomicPtr::new(ptr::null_mut());

/// The number of threads that share a job, the caller included.
pub fn threads() -> usize {
    if THREADS.load(Relaxed) == 0 {
        let asked = ["DAVY_NUM_THREADS", "OMP_NUM_THREADS"]
            .iter()
            .find_map(|name| std::env::var(name).ok()?.trim().parse().ok().filter(|&count| count > 0));
        // `available_parallelism` honours affinity masks and container quotas.
        set_threads(asked.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from)));
    }
    THREADS.load(Relaxed)
}

pub fn set_threads(count: usize) {
    THREADS.store(count.clamp(1, MAX_THREADS), Relaxed);
}

/// Calls `task(i)` once for each `i` below `tasks`, and returns when all have ended.
///
/// Each thread starts on a run of neighbouring tasks, the same from call to call, which keeps data
/// in its own cache. A call made while the pool is busy, as from inside a task, runs on its caller.
#[inline]
pub fn for_each(tasks: usize, task: impl Fn(usize) + Sync) {
    if tasks == 1 { task(0) } else { run(tasks, &task) }
}

/// Calls `task` on consecutive ranges of `grain` indices that cover `0..len`.
#[inline]
pub fn for_each_range(len: usize, grain: usize, task: impl Fn(Range<usize>) + Sync) {
    let grain = grain.max(1);
    for_each(len.div_ceil(grain), |i| task(i * grain..len.min((i * grain).saturating_add(grain))));
}

/// As [`for_each_range`], for tasks that can fail. All of them run, and one of their errors is returned.
#[inline]
pub fn try_for_each_range<E: Send + Sync>(
    len: usize,
    grain: usize,
    task: impl Fn(Range<usize>) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let failure = std::sync::OnceLock::new();
    for_each_range(len, grain, |range| _ = task(range).map_err(|error| failure.set(error)));
    failure.into_inner().map_or(Ok(()), Err)
}

/// Calls `task(start, chunk)` on consecutive chunks of `grain` elements of `data`.
#[inline]
pub fn for_each_chunk<T: Send>(data: &mut [T], grain: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    let len = data.len();
    let data = SharedSlice::new(data);
    // SAFETY: the ranges are disjoint, and each is handed out once.
    for_each_range(len, grain, |range| task(range.start, unsafe { data.slice(range) }));
}

/// As [`for_each_chunk`], for tasks that can fail.
#[inline]
pub fn try_for_each_chunk<T: Send, E: Send + Sync>(
    data: &mut [T],
    grain: usize,
    task: impl Fn(usize, &mut [T]) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let len = data.len();
    let data = SharedSlice::new(data);
    // SAFETY: the ranges are disjoint, and each is handed out once.
    try_for_each_range(len, grain, |range| task(range.start, unsafe { data.slice(range) }))
}

/// A mutable slice whose parts several tasks write at once.
pub struct SharedSlice<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it only hands out parts that its callers promise are disjoint.
unsafe impl<T: Send> Sync for SharedSlice<'_, T> {}

impl<'a, T> SharedSlice<'a, T> {
    pub fn new(data: &'a mut [T]) -> Self {
        Self { start: data.as_mut_ptr(), len: data.len(), borrow: PhantomData }
    }

    /// For tasks whose parts interleave.
    pub fn as_ptr(&self) -> *mut [T] {
        ptr::slice_from_raw_parts_mut(self.start, self.len)
    }

    /// # Safety
    /// No other slice from this value that overlaps `range` may be alive.
    #[inline(always)]
    pub unsafe fn slice(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: in bounds by the check above, and unaliased by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}

/// On a cache line of its own, so that claiming a task does not disturb the other threads.
#[repr(align(128))]
#[derive(Default)]
struct Padded<T>(T);

struct Share {
    next: AtomicUsize,
    end: usize,
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    shares: SmallVec<[Padded<Share>; 4]>,
    stop: Stop,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

#[inline]
fn poll_and_run(task: &(dyn Fn(usize) + Sync), index: usize) {
    interrupt::poll();
    task(index);
}

impl Job<'_> {
    /// Works through the share of `seat`, then helps with the others.
    fn work(&self, seat: usize) {
        let (later, first) = self.shares.split_at(seat.min(self.shares.len()));
        let drain = || {
            for Padded(share) in first.iter().chain(later) {
                let claims = std::iter::repeat_with(|| share.next.fetch_add(1, Relaxed));
                claims
                    .take_while(|&index| index < share.end)
                    .for_each(|index| poll_and_run(self.task, index));
            }
        };
        if let Err(payload) = catch_unwind(AssertUnwindSafe(drain)) {
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
        }
    }
}

#[derive(Default)]
struct Pool {
    /// Whoever holds this lock owns the pool for one job.
    workers: Padded<Mutex<Vec<Worker>>>,
    job: AtomicPtr<Job<'static>>,
    /// The number of workers that may be looking at `job`.
    visitors: Padded<AtomicUsize>,
}

struct Worker {
    thread: Thread,
    bell: &'static Padded<Bell>,
}

#[derive(Default)]
struct Bell {
    rung: AtomicBool,
    parked: AtomicBool,
}

impl Bell {
    fn wait(&self) {
        let start = Instant::now();
        while !self.rung.load(SeqCst) {
            if start.elapsed() < SPIN {
                spin_briefly(|| self.rung.load(Relaxed));
                continue;
            }
            self.parked.store(true, SeqCst);
            if !self.rung.load(SeqCst) {
                thread::park();
            }
            self.parked.store(false, SeqCst);
        }
        self.rung.store(false, SeqCst);
    }
}

/// Spins for some microseconds, then gives way, in case there are more threads than cores.
fn spin_briefly(ready: impl Fn() -> bool) {
    for _ in 0..512 {
        if ready() {
            return;
        }
        std::hint::spin_loop();
    }
    thread::yield_now();
}

/// Waits for work that another thread is in the middle of.
pub(crate) fn spin_until(ready: impl Fn() -> bool) {
    while !ready() {
        spin_briefly(&ready);
    }
}

impl Pool {
    fn get() -> &'static Pool {
        if POOL.load(Acquire).is_null() {
            crate::fork::install_handlers();
            // The loser of a race leaks one empty pool.
            let _ = POOL.compare_exchange(ptr::null_mut(), Box::into_raw(Box::default()), Release, Relaxed);
        }
        // SAFETY: pools are never freed, and only a forked child, still on one thread, clears the pointer.
        unsafe { &*POOL.load(Acquire) }
    }

    fn spawn(&'static self, seat: usize) -> Option<Worker> {
        let bell: &'static Padded<Bell> = Box::leak(Box::default());
        let serve = move || {
            loop {
                bell.0.wait();
                self.visitors.0.fetch_add(1, SeqCst);
                // SAFETY: `run` withdraws its job and waits for all visitors before the job ends.
                if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() } {
                    interrupt::with(job.stop, || job.work(seat));
                }
                self.visitors.0.fetch_sub(1, SeqCst);
            }
        };
        let handle = thread::Builder::new().name(format!("davy-{seat}")).spawn(serve).ok()?;
        Some(Worker { thread: handle.thread().clone(), bell })
    }
}

pub(crate) fn forget_workers() {
    POOL.store(ptr::null_mut(), Release);
}

fn run(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let wanted = threads().min(tasks);
    let pool = Pool::get();
    let Some(mut workers) = (wanted > 1).then(|| pool.workers.0.try_lock().ok()).flatten() else {
        return (0..tasks).for_each(|index| poll_and_run(task, index));
    };
    // If the system refuses a thread, the job runs on those that exist.
    while workers.len() + 1 < wanted
        && let Some(worker) = pool.spawn(workers.len() + 1)
    {
        workers.push(worker);
    }
    let seats = wanted.min(workers.len() + 1);
    let bound = |seat: usize| tasks / seats * seat + seat.min(tasks % seats);
    let shares = (0..seats).map(|seat| Padded(Share { next: bound(seat).into(), end: bound(seat + 1) }));
    let job = Job { task, shares: shares.collect(), stop: interrupt::current(), panic: Mutex::new(None) };

    pool.job.store(ptr::from_ref(&job).cast_mut().cast(), SeqCst);
    for Worker { thread, bell: Padded(bell) } in &workers[..seats - 1] {
        bell.rung.store(true, SeqCst);
        if bell.parked.load(SeqCst) {
            thread.unpark();
        }
    }
    job.work(0);
    pool.job.store(ptr::null_mut(), SeqCst);
    spin_until(|| pool.visitors.0.load(SeqCst) == 0);
    drop(workers);
    if let Some(payload) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
        resume_unwind(payload);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_even_when_nested_or_concurrent() {
        let count = |tasks: usize| {
            let runs: Vec<AtomicUsize> = (0..tasks * 3).map(|_| 0.into()).collect();
            for_each(tasks, |i| for_each(3, |j| _ = runs[3 * i + j].fetch_add(1, Relaxed)));
            assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
        };
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..200).for_each(count));
            }
        });
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
        assert!(catch_unwind(|| for_each(64, |i| assert_ne!(i, 63))).is_err());
        let mut data = vec![0; 1000];
        for_each_chunk(&mut data, 7, |start, chunk| chunk.iter_mut().zip(start..).for_each(|(x, i)| *x = i));
        assert!(data.into_iter().eq(0..1000));
    }
}

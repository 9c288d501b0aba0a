//! Runs steps as their inputs become ready, several at once where that pays.
//!
//! A failure stops only the steps that wait for it. So the same steps run, and the same ones fail,
//! whatever the timing, and the first failure in program order is always among them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::PoisonError;
#[cfg(not(test))]
use std::sync::{Mutex, MutexGuard};

#[cfg(test)]
use shuttle::sync::{Mutex, MutexGuard};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    /// Not worth waking a thread for.
    Tiny,
    /// Runs on one thread, so others may run beside it.
    Small,
    /// Needs the pool to itself.
    Large,
}

/// Which steps wait for which. A step waits only for earlier ones.
#[derive(Default)]
pub struct Order {
    sizes: Vec<Size>,
    waits: Vec<usize>,
    followers: Vec<Vec<usize>>,
}

impl Order {
    pub fn push(&mut self, size: Size, mut waits: Vec<usize>) {
        waits.sort_unstable();
        waits.dedup();
        waits.iter().for_each(|&earlier| self.followers[earlier].push(self.sizes.len()));
        self.sizes.push(size);
        self.waits.push(waits.len());
        self.followers.push(Vec::new());
    }
}

/// The threads that a run can call on.
pub trait Crew: Sync {
    fn size(&self) -> usize;
    /// Calls `work` on each thread that is free, the caller included, and waits for them all.
    fn gather(&self, work: &(dyn Fn() + Sync));
    /// Waits a moment for another thread.
    fn pause(&self);
}

struct State<E> {
    /// Earliest first, which is the order that needs the least memory in most programs.
    ready: BinaryHeap<Reverse<usize>>,
    /// How many of those are `Small`.
    ready_small: usize,
    waits: Vec<usize>,
    running: usize,
    failures: Vec<(usize, E)>,
}

struct Run<'a, E> {
    order: &'a Order,
    step: &'a (dyn Fn(usize) -> Result<(), E> + Sync),
    state: Mutex<State<E>>,
}

/// Ends a step that panics, so that no thread waits for it for ever.
struct Running<'a, 'b, E>(&'a Run<'b, E>);

impl<E> Drop for Running<'_, '_, E> {
    fn drop(&mut self) {
        self.0.state().running -= 1;
    }
}

impl<E> State<E> {
    fn admit(&mut self, order: &Order, step: usize) {
        self.ready.push(Reverse(step));
        self.ready_small += usize::from(order.sizes[step] == Size::Small);
    }

    fn next_size(&self, order: &Order) -> Option<Size> {
        self.ready.peek().map(|&Reverse(step)| order.sizes[step])
    }
}

impl<E> Run<'_, E> {
    fn state(&self) -> MutexGuard<'_, State<E>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the lock back held, so that this thread, whose cache has the result, can take the follower.
    fn run_next<'a>(&'a self, mut state: MutexGuard<'a, State<E>>) -> MutexGuard<'a, State<E>> {
        let Some(Reverse(step)) = state.ready.pop() else { return state };
        state.ready_small -= usize::from(self.order.sizes[step] == Size::Small);
        state.running += 1;
        drop(state);
        let running = Running(self);
        let outcome = (self.step)(step);
        std::mem::forget(running);
        let mut state = self.state();
        state.running -= 1;
        match outcome {
            Ok(()) => self.order.followers[step].iter().for_each(|&follower| {
                state.waits[follower] -= 1;
                if state.waits[follower] == 0 {
                    state.admit(self.order, follower);
                }
            }),
            Err(error) => state.failures.push((step, error)),
        }
        state
    }

    /// Takes steps side by side with other threads, for as long as there is work for more than one.
    fn share(&self, crew: &dyn Crew) {
        let (mut state, mut fresh) = (self.state(), true);
        loop {
            let alone = state.running == 0 && state.ready_small < 2;
            match state.next_size(self.order) {
                Some(Size::Large) => return,
                // The first step is always taken, so that a gathering makes progress.
                _ if alone && !fresh => return,
                Some(_) => state = self.run_next(state),
                None => {
                    drop(state);
                    crew.pause();
                    state = self.state();
                }
            }
            fresh = false;
        }
    }
}

/// Runs every step that no failed one comes before, and returns the failures in program order.
pub fn run<E: Send>(
    order: &Order,
    crew: &dyn Crew,
    step: &(dyn Fn(usize) -> Result<(), E> + Sync),
) -> Vec<E> {
    let mut state = State {
        ready: BinaryHeap::new(),
        ready_small: 0,
        waits: order.waits.clone(),
        running: 0,
        failures: Vec::new(),
    };
    (0..order.waits.len()).filter(|&step| order.waits[step] == 0).for_each(|step| state.admit(order, step));
    let run = Run { order, step, state: Mutex::new(state) };
    loop {
        let state = run.state();
        match state.next_size(order) {
            None => break,
            Some(Size::Small) if state.ready_small > 1 && crew.size() > 1 => {
                drop(state);
                crew.gather(&|| run.share(crew));
            }
            Some(_) => drop(run.run_next(state)),
        }
    }
    let mut failures = std::mem::take(&mut run.state().failures);
    failures.sort_by_key(|&(step, _)| step);
    failures.into_iter().map(|(_, error)| error).collect()
}

#[cfg(test)]
mod tests {
    use shuttle::rand::{Rng, thread_rng};
    use shuttle::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    struct Three;

    impl Crew for Three {
        fn size(&self) -> usize {
            3
        }

        fn gather(&self, work: &(dyn Fn() + Sync)) {
            shuttle::thread::scope(|scope| {
                scope.spawn(work);
                scope.spawn(work);
                work();
            });
        }

        fn pause(&self) {
            shuttle::thread::yield_now();
        }
    }

    #[test]
    fn under_any_interleaving_the_same_steps_run_once_and_in_order() {
        let check = || {
            let (mut random, mut order) = (thread_rng(), Order::default());
            let fails: Vec<bool> = (0..9).map(|_| random.gen_ratio(1, 5)).collect();
            let waits: Vec<Vec<usize>> =
                (0..9).map(|step| (0..step).filter(|_| random.gen_ratio(1, 5)).collect()).collect();
            let mut runs: Vec<bool> = Vec::new();
            for waits in &waits {
                order.push(
                    [Size::Tiny, Size::Small, Size::Small, Size::Small, Size::Large][random.gen_range(0..5)],
                    waits.clone(),
                );
                runs.push(waits.iter().all(|&earlier| runs[earlier] && !fails[earlier]));
            }
            let ended: Vec<_> = (0..9).map(|_| AtomicUsize::new(0)).collect();
            let failures = run(&order, &Three, &|step| {
                assert!(waits[step].iter().all(|&earlier| ended[earlier].load(SeqCst) == 1));
                ended[step].fetch_add(1, SeqCst);
                if fails[step] { Err(step) } else { Ok(()) }
            });
            assert!((0..9).all(|step| ended[step].load(SeqCst) == usize::from(runs[step])));
            assert_eq!(failures, (0..9).filter(|&step| runs[step] && fails[step]).collect::<Vec<_>>());
        };
        let scheduler = shuttle::scheduler::RandomScheduler::new_from_seed(0, 5000);
        shuttle::Runner::new(scheduler, shuttle::Config::new()).run(check);
    }
}

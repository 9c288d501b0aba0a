//! Runs a plan.

use std::sync::{Mutex, MutexGuard, PoisonError};

use davy_core::graph::{self, Node, Storages, Values};
use davy_core::{Error, Generator, Result, Tensor, error, host};
use davy_kernels::{interrupt, pool};
use smallvec::SmallVec;

use crate::plan::{Action, Plan, Step};
use crate::schedule::{self, Crew};

struct Pool;

impl Crew for Pool {
    fn size(&self) -> usize {
        pool::threads()
    }

    fn gather(&self, work: &(dyn Fn() + Sync)) {
        let stream = Generator::stand_in();
        pool::for_each(self.size(), |_| match &stream {
            Some(stream) => Generator::redirect_global(stream, || host::assisting(work)),
            None => host::assisting(work),
        });
    }

    fn pause(&self) {
        (0..16).for_each(|_| std::hint::spin_loop());
        std::thread::yield_now();
    }
}

/// The buffers of a run, each held until its last reader has had it.
struct Live<'a> {
    values: &'a mut Values,
    readers: Vec<u32>,
}

impl Live<'_> {
    fn read(&mut self, step: &Step) -> Result<SmallVec<[Tensor; 6]>> {
        let read = |input: &graph::Ref| {
            self.readers[input.value] -= 1;
            let slot = &mut self.values[input.value];
            let storage = if self.readers[input.value] == 0 { slot.take() } else { slot.clone() };
            Ok(input
                .tensor(storage.ok_or_else(|| error!(Runtime, "value {} was not supplied", input.value))?))
        };
        step.inputs.iter().map(read).collect()
    }

    fn write(&mut self, step: &Step, results: Storages) {
        for (output, storage) in step.outputs.iter().zip(results) {
            self.values[output.value] = Some(storage).filter(|_| self.readers[output.value] > 0);
        }
    }
}

impl Step {
    fn run(&self, nodes: &[Node], mut inputs: SmallVec<[Tensor; 6]>) -> Result<Storages> {
        let node = &nodes[self.node()];
        let compute = |inputs: &[Tensor]| {
            graph::compute(inputs, &self.outputs, node.zeroed, &|inputs, outputs| {
                node.op.fill(inputs, outputs)
            })
        };
        match &self.action {
            Action::Node(_) => compute(&inputs),
            Action::Constant(_, made) => match made.get() {
                Some(results) => Ok(results.clone()),
                None => compute(&inputs).map(|results| made.get_or_init(|| results).clone()),
            },
            Action::Fused(fused) => graph::compute(&inputs, &self.outputs, false, &|inputs, outputs| {
                fused.run(nodes, inputs, outputs)
            }),
            Action::Layer(layer) => layer.run(nodes, inputs),
            Action::Update(_, kept) => {
                for target in (0..kept.len()).filter(|&target| kept[target]) {
                    // Targets in one buffer must share its copy.
                    let own = &self.inputs[target];
                    let storage = match (0..target).find(|&earlier| self.inputs[earlier].value == own.value) {
                        Some(earlier) => inputs[earlier].storage().clone(),
                        None => inputs[target].storage().duplicate()?,
                    };
                    inputs[target] = own.tensor(storage);
                }
                graph::update(&*node.op, &inputs, kept.len())?;
                Ok(inputs[..kept.len()].iter().map(|target| target.storage().clone()).collect())
            }
        }
    }
}

impl Plan {
    /// Runs `nodes`, which must be like those that the plan was made from; see
    /// [`davy_core::graph::Backend::run`]. The error is the first in program order, and has the others as notes.
    pub fn run(&self, nodes: &[Node], values: &mut Values) -> Result<()> {
        values.resize(values.len().max(self.readers.len()), None);
        let live = Mutex::new(Live { values, readers: self.readers.clone() });
        let live = || -> MutexGuard<Live> { live.lock().unwrap_or_else(PoisonError::into_inner) };
        let run_step = |index: usize| {
            interrupt::poll();
            let step = &self.steps[index];
            let inputs = live().read(step);
            let results = inputs.and_then(|inputs| step.run(nodes, inputs)).map_err(|error| {
                let node = &nodes[step.node()];
                error.in_node(node.op.name(), node.origin.as_deref()).after(step.node())
            })?;
            live().write(step, results);
            Ok(())
        };
        host::detached(|| host::stoppable(|| first_failure(schedule::run(&self.order, &Pool, &run_step))))
    }
}

/// The error to raise of these, which are in program order, with the others as its notes.
pub(crate) fn first_failure(failures: Vec<Error>) -> Result<()> {
    let mut outcome = Ok(());
    for later in failures {
        outcome = Error::first_of(outcome, Err(later));
    }
    outcome
}

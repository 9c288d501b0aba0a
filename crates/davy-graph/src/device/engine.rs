//! Runs batches region by region, and remembers how.
//!
//! A batch's last region is only started. Whether one of its checks failed is asked when a value is read
//! or the next batch comes, so the device works while the next step is recorded.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use davy_core::capture::lazy;
use davy_core::graph::{self, Node};
use davy_core::hlo::Liberties;
use davy_core::storage::Storage;
use davy_core::{DType, Error, ErrorKind, Generator, Result, Tensor, shape};
use lru::LruCache;

use super::content::{self, Array, Content};
use super::failures::Failures;
use super::recompiles::Recompiles;
use super::region::{Offsets, Region};
use super::work::Work;
use super::{Handle, Metrics, Runtime, is_interruption};
use crate::stablehlo::{self, Module};

/// The plans that were used longest ago are forgotten past this many.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(512).unwrap();

struct Executable {
    module: Module,
    offsets: Offsets,
    handle: Handle,
}

#[derive(Clone)]
enum Plan {
    Run(Arc<Executable>),
    /// At these distances from its start.
    Cut(Vec<usize>),
    /// For one node.
    OnHost,
}

/// A region that has been started, and may have failed a check.
struct Unchecked {
    start: usize,
    executable: Arc<Executable>,
    status: Handle,
}

pub struct Engine {
    runtime: Box<dyn Runtime>,
    plans: LruCache<Vec<u8>, Plan>,
    /// A batch that was interrupted, or whose last region is unchecked.
    work: Option<Work>,
    unchecked: Option<Unchecked>,
    /// A result of the last region. The runtime runs them in order.
    latest: Option<Handle>,
    failures: Failures,
    recompiles: Recompiles,
    /// The ops that XLA has refused, each of which gets one warning.
    refused: HashSet<&'static str>,
    pub warnings: Vec<String>,
    pub metrics: Metrics,
}

impl Engine {
    pub fn new(runtime: Box<dyn Runtime>) -> Engine {
        Engine {
            runtime,
            plans: LruCache::new(CAPACITY),
            work: None,
            unchecked: None,
            latest: None,
            failures: Failures::default(),
            recompiles: Recompiles::default(),
            refused: HashSet::new(),
            warnings: Vec::new(),
            metrics: Metrics::default(),
        }
    }

    pub fn forget_plans(&mut self) {
        self.plans.clear();
    }

    /// The error of a failed node, if one has yet to be raised and the caller is not being interrupted.
    pub fn raise_failure<R>(&mut self, result: Result<R>) -> Result<R> {
        match result {
            Err(error) if is_interruption(&error) => Err(error),
            result => Error::first_of(self.failures.take(), result),
        }
    }

    pub fn launch(&mut self) -> Result<()> {
        self.finish()?;
        self.failures.start_batch();
        self.work = Some(Work::new(lazy::take_pending()));
        self.resume(false)
    }

    /// Brings the batch in hand to its end, so that every storage has its true content.
    pub fn finish(&mut self) -> Result<()> {
        self.resume(true)
    }

    pub fn wait(&mut self) -> Result<()> {
        self.finish()?;
        self.latest.take().map_or(Ok(()), |latest| self.runtime.wait(&latest))
    }

    /// Fails only when it is interrupted, and then keeps the batch.
    fn resume(&mut self, to_the_end: bool) -> Result<()> {
        let Some(mut work) = self.work.take() else { return Ok(()) };
        let outcome = self.advance(&mut work, to_the_end);
        if outcome.is_err() || self.unchecked.is_some() {
            self.work = Some(work);
        } else {
            work.end();
        }
        outcome
    }

    fn advance(&mut self, work: &mut Work, to_the_end: bool) -> Result<()> {
        loop {
            if to_the_end || work.next().is_some() {
                self.check(work)?;
            }
            let Some(range) = work.next() else { return Ok(()) };
            match self.start(work, range.clone()) {
                Ok(()) => {}
                Err(error) if is_interruption(&error) => return Err(error),
                // All that comes before the op which does not fit should still happen.
                Err(error) if error.kind() == ErrorKind::OutOfMemory && range.len() > 1 => {
                    work.cut(&[range.len() / 2])
                }
                Err(error) => self.fail(work, range.start, error),
            }
        }
    }

    fn fail(&mut self, work: &mut Work, node: usize, error: Error) {
        let error = error.in_node(work.occasions[node].name, work.nodes[node].origin.as_deref());
        work.abandon(node, &error);
        self.failures.add(error);
    }

    fn check(&mut self, work: &mut Work) -> Result<()> {
        let Some(Unchecked { start, executable, status }) = &self.unchecked else { return Ok(()) };
        let read = |bytes: Storage| {
            let geometry = davy_core::Geometry::contiguous(shape![bytes.nbytes() / 8].into());
            Tensor::from_storage(bytes, DType::Int64, geometry)?.to_vec::<i64>()
        };
        let failure = match self.runtime.download(status).and_then(read) {
            Ok(status) => executable.module.failure(&status).map(|(node, error)| (start + node, error)),
            Err(error) if is_interruption(&error) => return Err(error),
            Err(error) => Some((*start, error)),
        };
        self.unchecked = None;
        failure.into_iter().for_each(|(node, error)| self.fail(work, node, error));
        Ok(())
    }

    /// Starts these nodes, or cuts them.
    fn start(&mut self, work: &mut Work, range: Range<usize>) -> Result<()> {
        let mut region = Region::new(work, range.clone());
        if !region.matters(work) {
            work.pass(range.end);
            return Ok(());
        }
        let mut forms = Vec::new();
        for (index, input) in region.arguments() {
            match form(work, &work.nodes[index], input) {
                Ok(form) => forms.push(form),
                Err(error) if index == range.start => return Err(error),
                Err(_) => {
                    work.cut(&[index - range.start]);
                    return Ok(());
                }
            }
        }
        let liberties = self.runtime.liberties()?;
        let key = region.take_key(&forms, liberties);
        let plan = match self.plans.get(&key).cloned() {
            Some(Plan::Run(earlier)) if !region.fits(&earlier.offsets) => {
                self.plan(work, &region, &forms, region.fixed_offsets(Some(&earlier.offsets)), liberties)?
            }
            Some(plan) => plan,
            None => self.plan(work, &region, &forms, region.fixed_offsets(None), liberties)?,
        };
        self.plans.put(key, plan.clone());
        match plan {
            Plan::Run(executable) => self.run(work, &region, &forms, executable),
            Plan::OnHost => self.run_on_host(work),
            Plan::Cut(distances) => {
                work.cut(&distances);
                Ok(())
            }
        }
    }

    fn plan(
        &mut self,
        work: &Work,
        region: &Region,
        forms: &[(DType, usize)],
        offsets: Offsets,
        liberties: Liberties,
    ) -> Result<Plan> {
        let nodes = &work.nodes[region.range.clone()];
        let strangers = (0..nodes.len()).filter(|&index| !stablehlo::can_lower(&nodes[index]));
        let mut cuts: Vec<_> = strangers.flat_map(|index| [index, index + 1]).collect();
        if !cuts.is_empty() {
            cuts.retain(|cut| (1..nodes.len()).contains(cut));
            return Ok(if cuts.is_empty() { Plan::OnHost } else { Plan::Cut(cuts) });
        }
        let lowered = region.lower(work, forms, &offsets, liberties);
        let load = |mut module: Module| {
            let handle = self.runtime.load(&std::mem::take(&mut module.text))?;
            Ok(Executable { module, offsets, handle })
        };
        match lowered.and_then(load) {
            Ok(executable) => {
                self.warnings.extend(self.recompiles.note(nodes));
                Ok(Plan::Run(executable.into()))
            }
            Err(error) if is_interruption(&error) || error.kind() == ErrorKind::OutOfMemory => Err(error),
            // Halving finds the node that this platform has no code for.
            Err(_) if nodes.len() > 1 => Ok(Plan::Cut(vec![nodes.len() / 2])),
            Err(error) => {
                let name = nodes[0].op.name();
                if self.refused.insert(name) {
                    self.warnings.push(format!("{name} runs on the host, since XLA refused it: {error}"));
                }
                Ok(Plan::OnHost)
            }
        }
    }

    fn run(
        &mut self,
        work: &mut Work,
        region: &Region,
        forms: &[(DType, usize)],
        executable: Arc<Executable>,
    ) -> Result<()> {
        let mut arguments = Vec::with_capacity(forms.len() + 1);
        for ((node, input), &(dtype, _)) in region.arguments().zip(forms) {
            arguments.push(self.resident(work.storage(&work.nodes[node].inputs[input]), dtype)?);
        }
        if executable.module.words > 0 {
            let words = region.words(work, &executable.offsets);
            let words = Tensor::from_slice(&words, shape![words.len()])?;
            arguments.push(self.runtime.upload(words.storage().clone(), DType::Int64)?);
        }
        let mut results = self.runtime.run(&executable.handle, &arguments)?;
        self.metrics.count("runs", 1);
        let status = results.pop_if(|_| executable.module.is_fallible());
        let buffers = &executable.module.results;
        let smallest = results.iter().zip(buffers).min_by_key(|(_, buffer)| buffer.elements);
        self.latest = status.as_ref().or(smallest.map(|(handle, _)| handle)).cloned();
        for ((slot, handle), buffer) in region.result_slots().zip(results).zip(buffers) {
            let array = Array { handle, dtype: buffer.dtype, elements: buffer.elements };
            content::set(&work.slots[slot].storage, Content::Device(array));
        }
        self.unchecked = status.map(|status| Unchecked { start: region.range.start, executable, status });
        work.pass(region.range.end);
        Ok(())
    }

    fn run_on_host(&mut self, work: &mut Work) -> Result<()> {
        let node = &work.nodes[work.started];
        let targets = if node.updates { node.outputs.len() } else { 0 };
        let (mut copies, mut inputs) = (HashMap::new(), Vec::new());
        for (index, input) in node.inputs.iter().enumerate() {
            let bytes = match copies.entry(work.slot(input)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(free) => {
                    let bytes = self.download(work.storage(input))?;
                    free.insert(if index < targets { bytes.duplicate()? } else { bytes })
                }
            };
            inputs.push(input.tensor(bytes.clone()));
        }
        let results = Generator::redirect_all(&Generator::new(work.occasions[work.started].seed), || {
            if !node.updates {
                let kernel: &graph::Kernel = &|inputs, outputs| node.op.fill(inputs, outputs);
                return graph::compute(&inputs, &node.outputs, node.zeroed, kernel);
            }
            graph::update(&*node.op, &inputs, targets)?;
            Ok(inputs[..targets].iter().map(|target| target.storage().clone()).collect())
        });
        *self.metrics.on_host.entry(node.op.name()).or_default() += 1;
        for (output, bytes) in node.outputs.iter().zip(results?) {
            content::set(work.storage(output), Content::Host(bytes, output.dtype));
        }
        work.pass(work.started + 1);
        Ok(())
    }

    /// The storage's array, which is put on the device if it is not there as `dtype`.
    fn resident(&mut self, storage: &Storage, dtype: DType) -> Result<Handle> {
        let bytes = match content::get(storage) {
            Content::Device(array) if array.dtype == dtype => return Ok(array.handle),
            Content::Device(_) => self.download(storage)?.duplicate()?,
            _ => self.download(storage)?,
        };
        let len = bytes.nbytes();
        let handle = self.runtime.upload(bytes, dtype)?;
        self.metrics.count("uploads", 1);
        self.metrics.count("uploaded_bytes", len);
        content::set(
            storage,
            Content::Device(Array { handle: handle.clone(), dtype, elements: len / dtype.size() }),
        );
        Ok(handle)
    }

    pub fn download(&mut self, storage: &Storage) -> Result<Storage> {
        match content::get(storage) {
            Content::Host(bytes, _) => Ok(bytes),
            Content::Device(array) => {
                self.metrics.count("downloads", 1);
                self.metrics.count("downloaded_bytes", storage.nbytes());
                self.runtime.download(&array.handle)
            }
            absent => Err(absent.refusal()),
        }
    }
}

/// The type and the length of the array that a node's input is to be. Plain bytes, such as a checkpoint
/// gives, take the type in which they are used.
fn form(work: &Work, node: &Node, input: usize) -> Result<(DType, usize)> {
    let reference = &node.inputs[input];
    let storage = work.storage(reference);
    let replaces =
        node.updates && input == 0 && content::overwrites(&*node.op, &reference.tensor(storage.clone()));
    content::check_usable(storage, replaces)?;
    let (dtype, bytes) = match content::get(storage) {
        Content::Host(bytes, dtype) => (dtype, bytes.nbytes()),
        Content::Device(Array { dtype, elements, .. }) => (dtype, elements * dtype.size()),
        absent => return Err(absent.refusal()),
    };
    let is_plain =
        dtype == DType::UInt8 && reference.dtype != DType::Bool && bytes % reference.dtype.size() == 0;
    let dtype = if is_plain { reference.dtype } else { dtype };
    Ok((dtype, bytes / dtype.size()))
}

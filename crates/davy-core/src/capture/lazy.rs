//! The lazy device. Its ops, from all threads, wait in one recorder until an [`Accelerator`] takes them.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use davy_kernels::memory::Block;
use davy_kernels::random::Engine;
use smallvec::SmallVec;

use super::recorder::Recorder;
use super::{Buffer, Call};
use crate::apply::{Tensors, fill_blocks};
use crate::graph::Node;
use crate::primitive::{Output, Primitive};
use crate::storage::{self, Storage};
use crate::tensor::Data;
use crate::{DType, Device, Generator, Options, Result, Tensor, host, modes};

/// This many nodes run without waiting for a read.
const MAX_PENDING: usize = 8192;
/// New data most often starts a turn of a loop, so a cut there gives graphs that recur. One is made
/// once this many nodes wait, or this many bytes have arrived.
const CUT_AT_UPLOAD: (usize, usize) = (512, 1 << 28);

/// Holds the values of the device's storages, and runs its nodes.
pub trait Accelerator: Send + Sync {
    /// Whether `op` can be recorded, given the bytes of its largest new result.
    fn admit(&self, op: &dyn Primitive, inputs: &[&Tensor], in_place: bool, bytes: usize) -> Result<()>;

    /// Starts what [`take_pending`] gives.
    fn launch(&self) -> Result<()>;

    /// Gives `storage`, which no pending node touches, these bytes. Nothing writes them afterwards.
    fn upload(&self, storage: &Storage, bytes: Storage, dtype: DType) -> Result<()>;

    /// The current bytes of `storage`, only to be read.
    fn download(&self, storage: &Storage) -> Result<Storage>;
}

/// The nodes that have been recorded since the last batch.
pub struct Batch {
    pub nodes: Vec<Node>,
    /// One for each node.
    pub occasions: Vec<Occasion>,
    pub buffers: Vec<Buffer>,
    pub value_count: usize,
}

/// What was known of a node only when it was recorded.
pub struct Occasion {
    /// What it drew from its generator, or else 0.
    pub seed: u64,
    /// The op that the program called, after which the node's error is named.
    pub name: &'static str,
}

thread_local! {
    static CALLED: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// While it lives, this thread's nodes are parts of one op.
pub struct Called(Option<&'static str>);

impl Called {
    /// `None` in a program that has no device.
    #[inline]
    pub fn enter(name: &'static str) -> Option<Called> {
        is_attached().then(|| Called(CALLED.replace(Some(name))))
    }
}

impl Drop for Called {
    fn drop(&mut self) {
        CALLED.set(self.0);
    }
}

#[derive(Default)]
struct Pending {
    recorder: Recorder,
    occasions: Vec<Occasion>,
}

static ACCELERATOR: OnceLock<&'static dyn Accelerator> = OnceLock::new();
static UPLOADED: AtomicUsize = AtomicUsize::new(0);

/// None of the host's code runs under this lock.
fn pending() -> MutexGuard<'static, Pending> {
    static PENDING: LazyLock<Mutex<Pending>> = LazyLock::new(Mutex::default);
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn attach(accelerator: &'static dyn Accelerator) {
    ACCELERATOR.get_or_init(|| accelerator);
}

#[inline]
pub fn is_attached() -> bool {
    ACCELERATOR.get().is_some()
}

fn accelerator() -> Result<&'static dyn Accelerator> {
    if super::is_tracing() {
        let error = error!(NotImplemented, "an export cannot use the {} device", Device::Xla);
        return Err(error.hint("export the model on the CPU; to_stablehlo() gives its program to XLA"));
    }
    let missing = || error!(Runtime, "the xla device has no runtime; only davy's Python package has one");
    ACCELERATOR.get().copied().ok_or_else(missing)
}

pub fn take_pending() -> Batch {
    let mut pending = pending();
    let Pending { recorder, occasions } = std::mem::take(&mut *pending);
    recorder.buffers.iter().for_each(|buffer| buffer.storage.set_awaited(false));
    UPLOADED.store(0, Relaxed);
    Batch { nodes: recorder.nodes, occasions, buffers: recorder.buffers, value_count: recorder.value_count }
}

/// Whether a pending node writes `storage`.
pub fn is_pending(storage: &Storage) -> bool {
    storage.is_awaited()
}

pub(super) fn record(op: Arc<dyn Primitive>, call: &Call, results: &mut Tensors) -> Result<()> {
    let accelerator = accelerator()?;
    let mut new = call.outputs.iter().filter(|_| !call.in_place);
    let largest = new.try_fold(0, |largest, output| output.bytes().map(|bytes| bytes.max(largest)))?;
    accelerator.admit(&*op, call.inputs, call.in_place, largest)?;
    let mut moved = Vec::new();
    for (index, input) in call.inputs.iter().enumerate().filter(|(_, input)| input.device() == Device::Cpu) {
        moved.push((index, as_operand(input)?));
    }
    if pending().occasions.len() >= MAX_PENDING {
        accelerator.launch()?;
    }
    let origin = op.is_fallible().then(host::origin).flatten();
    let seed = op.generator().map_or(0, |generator| {
        if generator.is_global() { Generator::of_device() } else { generator }.draw(Engine::next_u64)
    });
    let name = CALLED.get().unwrap_or(op.name());
    let mut pending = pending();
    pending.recorder.is_on_device = true;
    pending.recorder.add(op, call, &moved, origin, true, results)?;
    pending.occasions.push(Occasion { seed, name });
    Ok(())
}

/// What a node reads in place of a tensor on the CPU. A single number needs no transfer of its own.
fn as_operand(tensor: &Tensor) -> Result<Tensor> {
    modes::no_grad(|| match tensor.dim() {
        0 => Tensor::full_with(&[], tensor.item()?, Options::new(tensor.dtype(), Device::Xla)),
        _ => tensor.to_with(Some(Device::Xla), None, false, false, None),
    })
}

/// The same elements on the CPU, only to be read.
pub(crate) fn on_host(tensor: &Tensor) -> Result<Tensor> {
    let storage = match tensor.device() {
        Device::Xla if tensor.numel() == 0 => Storage::owned(Block::new(0)?),
        Device::Xla => accelerator()?.download(tensor.storage())?,
        _ => return super::settle(tensor.storage()).map(|()| tensor.clone()),
    };
    Ok(Tensor::new(Data { storage, ..tensor.0.data.clone() }, None))
}

/// Runs an op that copies to or from the device. Its kernel runs on the host, at once.
pub(crate) fn transfer(op: &dyn Primitive, call: &Call, results: &mut Tensors) -> Result<()> {
    let accelerator = accelerator()?;
    let inputs = call.inputs.iter().map(|input| on_host(input)).collect::<Result<Vec<_>>>()?;
    let inputs = Vec::from_iter(&inputs);
    if call.in_place {
        let (targets, rest) = inputs.split_at(call.outputs.len());
        return storage::access(targets, rest, None, &mut |targets, rest| op.cpu_in_place(targets, rest));
    }
    let mut blocks = SmallVec::new();
    fill_blocks(&inputs, call.outputs, &mut blocks, &|inputs, outputs| op.fill(inputs, outputs))?;
    for (block, Output { dtype, placement, .. }) in blocks.into_iter().zip(call.outputs) {
        let mut storage = Storage::owned(block);
        if op.device() == Some(Device::Xla) {
            let len = storage.nbytes();
            let bytes = std::mem::replace(&mut storage, Storage::on_device(len));
            accelerator.upload(&storage, bytes, *dtype)?;
            let (nodes, bytes) = (pending().occasions.len(), UPLOADED.fetch_add(len, Relaxed));
            if !placement.shape.is_empty() && (nodes >= CUT_AT_UPLOAD.0 || bytes >= CUT_AT_UPLOAD.1) {
                accelerator.launch()?;
            }
        }
        results.push(Tensor::new(Data::new(storage, *dtype, placement.clone()), None));
    }
    Ok(())
}

/// Gives a storage on the device `len` bytes, by way of the host.
pub(crate) fn resize(storage: &Storage, len: usize) -> Result<()> {
    let accelerator = accelerator()?;
    accelerator.launch()?;
    let bytes = match storage.nbytes() {
        0 => Storage::owned(Block::new(0)?),
        _ => accelerator.download(storage)?.duplicate()?,
    };
    bytes.resize(len)?;
    accelerator.upload(storage, bytes, DType::UInt8)
}

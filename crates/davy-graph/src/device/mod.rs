//! The backend of the lazy device: cuts its nodes into regions, and has a [`Runtime`] run them as StableHLO.

mod content;
mod engine;
mod failures;
mod recompiles;
mod region;
mod turn;
mod work;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use davy_core::capture::{self, lazy};
use davy_core::hlo::Liberties;
use davy_core::prelude::Primitive;
use davy_core::storage::Storage;
use davy_core::{DType, Device, Error, Result, Tensor, ensure, error, host};

use content::Content;
use engine::Engine;
use turn::Turns;

/// An array or an executable of the runtime's.
pub type Handle = Arc<dyn Any + Send + Sync>;

/// What XLA is asked to do. Arrays are flat. An error of the kind `External` is an interruption, and the
/// same call is made again later.
pub trait Runtime: Send + Sync {
    fn load(&self, text: &str) -> Result<Handle>;

    /// Returns as soon as the work has been started.
    fn run(&self, executable: &Handle, arguments: &[Handle]) -> Result<Vec<Handle>>;

    fn upload(&self, bytes: Storage, dtype: DType) -> Result<Handle>;

    fn download(&self, array: &Handle) -> Result<Storage>;

    /// Returns once the array has been computed.
    fn wait(&self, array: &Handle) -> Result<()>;

    fn liberties(&self) -> Result<Liberties>;
}

#[derive(Clone, Default)]
pub struct Metrics {
    pub counts: BTreeMap<&'static str, usize>,
    /// How often each op has run on the host.
    pub on_host: BTreeMap<&'static str, usize>,
}

impl Metrics {
    fn count(&mut self, name: &'static str, amount: usize) {
        *self.counts.entry(name).or_default() += amount;
    }
}

pub struct LazyDevice {
    engine: Turns<Engine>,
    /// The bytes of its memory.
    capacity: usize,
}

static DEVICE: OnceLock<LazyDevice> = OnceLock::new();
static FORKED: AtomicBool = AtomicBool::new(false);

/// The runtime's threads and locks do not survive a `fork`, so the child must leave it alone.
pub fn disown() {
    FORKED.store(true, Relaxed);
}

pub fn is_disowned() -> bool {
    FORKED.load(Relaxed)
}

fn check_owned() -> Result<()> {
    if !is_disowned() {
        return Ok(());
    }
    let error = error!(Runtime, "the {} device cannot be used in a forked child process", Device::Xla);
    Err(error.hint("keep a DataLoader's samples on the CPU, or start the process with the 'spawn' method"))
}

impl LazyDevice {
    /// Only the first call has an effect.
    pub fn attach(runtime: Box<dyn Runtime>, capacity: usize) {
        lazy::attach(
            DEVICE.get_or_init(|| LazyDevice { engine: Turns::new(Engine::new(runtime)), capacity }),
        );
    }

    pub fn get() -> Option<&'static LazyDevice> {
        DEVICE.get()
    }

    /// Runs `body` in this thread's turn. A failed node's error comes before its own.
    fn drive<R>(&self, body: impl FnOnce(&mut Engine) -> Result<R>) -> Result<R> {
        check_owned()?;
        let (result, warnings) = self.engine.take(|engine| {
            let result = capture::suspended(|| body(engine));
            (engine.raise_failure(result), std::mem::take(&mut engine.warnings))
        })?;
        let warned = warnings.iter().try_for_each(|warning| host::warn(warning));
        result.and_then(|result| warned.map(|()| result))
    }

    /// Starts the pending nodes. With `wait`, returns once all have run.
    pub fn sync(&self, wait: bool) -> Result<()> {
        self.drive(|engine| engine.launch().and_then(|()| if wait { engine.wait() } else { Ok(()) }))
    }

    /// Waits for what has been started, and starts nothing.
    pub fn drain(&self) -> Result<()> {
        self.drive(Engine::wait)
    }

    /// With `reset`, they then start from zero.
    pub fn metrics(&self, reset: bool) -> Result<Metrics> {
        check_owned()?;
        self.engine
            .take(|engine| if reset { std::mem::take(&mut engine.metrics) } else { engine.metrics.clone() })
    }

    pub fn forget_executables(&self) -> Result<()> {
        check_owned()?;
        self.engine.take(Engine::forget_plans)
    }
}

impl lazy::Accelerator for LazyDevice {
    fn admit(&self, op: &dyn Primitive, inputs: &[&Tensor], in_place: bool, bytes: usize) -> Result<()> {
        check_owned()?;
        let (device, capacity) = (Device::Xla, self.capacity);
        ensure!(
            bytes <= capacity,
            OutOfMemory,
            "out of memory: {bytes} bytes, where {device} has {capacity}"
        );
        // The target comes last, since a lost one that passes is revived.
        for (index, input) in inputs.iter().enumerate().rev().filter(|(_, input)| input.device() == device) {
            input.check_within_storage()?;
            let replaces = in_place && index == 0 && content::overwrites(op, input);
            content::check_usable(input.storage(), replaces)?;
        }
        failures::note_recorder();
        Ok(())
    }

    fn launch(&self) -> Result<()> {
        // The op that has been admitted goes into the next batch.
        self.sync(false).map(|()| failures::note_recorder())
    }

    fn upload(&self, storage: &Storage, bytes: Storage, dtype: DType) -> Result<()> {
        check_owned().map(|()| content::set(storage, Content::Host(bytes, dtype)))
    }

    fn download(&self, storage: &Storage) -> Result<Storage> {
        self.drive(|engine| {
            if lazy::is_pending(storage) {
                engine.launch()?;
            }
            engine.finish()?;
            engine.raise_failure(Ok(()))?;
            engine.download(storage)
        })
    }
}

fn is_interruption(error: &Error) -> bool {
    error.kind() == davy_core::ErrorKind::External
}

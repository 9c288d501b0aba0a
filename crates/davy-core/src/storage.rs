//! The bytes behind tensors.

mod access;
mod mapping;

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, PoisonError, RwLock, Weak};

use davy_kernels::memory::Block;

use crate::dropping::{Doomed, drop_in_turn};
use crate::tensor::Data;
use crate::{DType, Device, Placement, Result, Tensor, capture, host};
pub(crate) use access::access;
pub use mapping::Sharing;

/// Untyped, initialised bytes that several tensors may share.
#[derive(Clone)]
pub struct Storage(Arc<Shared>);

struct Shared {
    memory: RwLock<Memory>,
    /// Mirrors the memory's length, for shape rules, which take no lock.
    len: AtomicUsize,
    device: Device,
    /// Counts writes, for autograd.
    version: AtomicU64,
    /// Set once the address is known outside davy. From then on it is stable.
    exposed: AtomicBool,
    /// Set while a deferred op has yet to write it.
    awaited: AtomicBool,
    /// Counts all writes by kernels, also those that autograd does not see.
    writes: AtomicU64,
    /// The largest power of two, up to 64, that divides the address.
    alignment: u8,
    attachment: OnceLock<Box<dyn Any + Send + Sync>>,
}

enum Memory {
    Owned(Block),
    /// Someone else's: NumPy's, a DLPack producer's or a mapped file's.
    Foreign(Foreign),
    Meta,
    /// The result of a recorded op that has not run.
    Pending,
    /// The lazy device's, which keeps the values in the attachment.
    Device,
}

struct Foreign {
    start: NonNull<u8>,
    len: usize,
    writable: bool,
    owner: Box<dyn Any + Send + Sync>,
}

impl Drop for Foreign {
    fn drop(&mut self) {
        drop_in_turn(std::iter::once(Doomed::Owner(std::mem::replace(&mut self.owner, Box::new(())))));
    }
}

// SAFETY: `Storage::foreign` requires the bytes to be usable from any thread.
unsafe impl Send for Foreign {}
// SAFETY: as above.
unsafe impl Sync for Foreign {}

impl Memory {
    #[inline]
    fn bytes(&self) -> Option<(NonNull<u8>, usize)> {
        match self {
            Memory::Owned(block) => Some((block.start(), block.len())),
            Memory::Foreign(foreign) => Some((foreign.start, foreign.len)),
            Memory::Meta | Memory::Pending | Memory::Device => None,
        }
    }

    #[inline]
    fn present(&self) -> Result<(NonNull<u8>, usize)> {
        self.bytes().ok_or_else(|| match self {
            Memory::Meta => error!(Runtime, "a tensor on the meta device has no values to read"),
            Memory::Device => error!(Runtime, "the tensor's memory is on the {} device", Device::Xla)
                .hint("cpu() gives a copy in the host's memory"),
            _ => error!(
                Runtime,
                "the tensor has no values: it was made during an export, or by a compiled call that failed"
            ),
        })
    }

    fn is_read_only(&self) -> bool {
        matches!(self, Memory::Foreign(Foreign { writable: false, .. }))
    }
}

impl Storage {
    #[inline]
    fn new(memory: Memory, len: usize, device: Device) -> Storage {
        let exposed = matches!(memory, Memory::Foreign(_)).into();
        let alignment = 1 << memory.bytes().map_or(6, |(start, _)| start.addr().trailing_zeros().min(6));
        let (memory, len) = (memory.into(), len.into());
        Storage(Arc::new(Shared {
            memory,
            len,
            device,
            version: 0.into(),
            exposed,
            awaited: false.into(),
            writes: 0.into(),
            alignment,
            attachment: OnceLock::new(),
        }))
    }

    #[inline]
    pub fn owned(block: Block) -> Storage {
        let len = block.len();
        Storage::new(Memory::Owned(block), len, Device::Cpu)
    }

    pub fn meta(len: usize) -> Storage {
        Storage::new(Memory::Meta, len, Device::Meta)
    }

    pub(crate) fn pending(len: usize) -> Storage {
        Storage::new(Memory::Pending, len, Device::Cpu)
    }

    pub fn on_device(len: usize) -> Storage {
        Storage::new(Memory::Device, len, Device::Xla)
    }

    /// Gives a pending storage the bytes of `result`. Any other was written in place.
    pub(crate) fn fulfil(&self, result: Storage) {
        if !self.is(&result) {
            let memory = std::mem::replace(
                &mut *result.0.memory.write().unwrap_or_else(PoisonError::into_inner),
                Memory::Pending,
            );
            *self.0.memory.write().unwrap_or_else(PoisonError::into_inner) = memory;
        }
    }

    /// The same bytes in new memory.
    pub fn duplicate(&self) -> Result<Storage> {
        let mut block = Block::new(self.nbytes())?;
        let whole = Placement::contiguous(&[block.len().into()])?;
        let bytes = Tensor::new(Data::new(self.clone(), DType::UInt8, whole), None);
        access(&[], &[&bytes], None, &mut |_, views| {
            views[0].pack_into(&mut block, DType::UInt8);
            Ok(())
        })?;
        Ok(Storage::owned(block))
    }

    /// # Safety
    /// While `owner` lives, `len` initialised bytes at `start` must be readable from any thread, and
    /// writable too if `writable`.
    pub unsafe fn foreign(
        start: NonNull<u8>,
        len: usize,
        writable: bool,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Storage {
        Storage::new(Memory::Foreign(Foreign { start, len, writable, owner }), len, Device::Cpu)
    }

    #[inline]
    pub fn nbytes(&self) -> usize {
        self.0.len.load(Relaxed)
    }

    #[inline]
    pub fn device(&self) -> Device {
        self.0.device
    }

    pub fn is_aligned(&self, alignment: usize) -> bool {
        usize::from(self.0.alignment) >= alignment
    }

    /// Tells storages apart while they live.
    #[inline]
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    #[inline]
    pub fn is(&self, other: &Storage) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[inline]
    pub(crate) fn version(&self) -> &AtomicU64 {
        &self.0.version
    }

    /// Whether exactly `holders` tensors, and nothing else, can reach these bytes.
    pub(crate) fn is_private_to(&self, holders: usize) -> bool {
        // A recorder that has yet to write it holds it too, but reads only the versions that it has seen.
        self.holders() == holders + usize::from(self.is_awaited()) && !self.is_exposed()
    }

    pub fn holders(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    #[inline]
    pub fn is_exposed(&self) -> bool {
        self.0.exposed.load(Relaxed)
    }

    /// This waits for a writer, so the interpreter's lock must not be held.
    pub fn is_read_only(&self) -> bool {
        self.0.memory.read().unwrap_or_else(PoisonError::into_inner).is_read_only()
    }

    #[inline]
    pub(crate) fn is_awaited(&self) -> bool {
        self.0.awaited.load(Acquire)
    }

    pub(crate) fn set_awaited(&self, awaited: bool) {
        self.0.awaited.store(awaited, Release);
    }

    /// Stands for these bytes as they are now; `None` if they can change unseen.
    pub fn stamp(&self) -> Option<Stamp> {
        (!self.is_exposed())
            .then(|| Stamp { storage: Arc::downgrade(&self.0), writes: self.0.writes.load(Relaxed) })
    }

    /// A place for what was derived from these bytes and should be freed with them. It must not hold this
    /// storage. `None` if another type has taken the place.
    pub fn attachment<T: Any + Default + Send + Sync>(&self) -> Option<&T> {
        self.0.attachment.get_or_init(|| Box::new(T::default())).downcast_ref()
    }

    /// The address of at least `needed` bytes, and whether they may be written. It is stable from now on.
    pub fn expose(&self, needed: usize) -> Result<(*mut u8, bool)> {
        capture::settle(self)?;
        let read = |memory: &Memory| {
            let (start, len) = memory.present()?;
            ensure!(needed <= len, Runtime, "the tensor reaches byte {needed} of a storage of {len} bytes");
            self.0.exposed.store(true, Relaxed);
            Ok((start.as_ptr().expose_provenance(), !memory.is_read_only()))
        };
        let (start, writable) = match self.0.memory.try_read() {
            Ok(memory) => read(&memory),
            Err(_) => host::detached(|| read(&self.0.memory.read().unwrap_or_else(PoisonError::into_inner))),
        }?;
        Ok((std::ptr::with_exposed_provenance_mut(start), writable))
    }

    /// Makes room for `len` bytes, keeping the contents and adding zeros.
    pub fn grow(&self, len: usize) -> Result<()> {
        if len <= self.nbytes() { Ok(()) } else { self.change_length(|old| old.max(len)) }
    }

    /// As [`grow`](Self::grow), but it also shrinks. A tensor that then reaches past the end cannot be used.
    pub fn resize(&self, len: usize) -> Result<()> {
        ensure!(!capture::is_tracing(), NotImplemented, "a storage cannot be resized during an export");
        self.change_length(|_| len)
    }

    fn change_length(&self, choose: impl FnOnce(usize) -> usize + Send) -> Result<()> {
        if self.device() == Device::Xla {
            let len = choose(self.nbytes());
            return capture::lazy::resize(self, len).map(|()| self.0.len.store(len, Relaxed));
        }
        capture::settle(self)?;
        host::detached(|| {
            let mut memory = self.0.memory.write().unwrap_or_else(PoisonError::into_inner);
            let (old, len) = (self.nbytes(), choose(self.nbytes()));
            match &mut *memory {
                _ if len == old => {}
                Memory::Meta => {}
                Memory::Owned(block) if !self.is_exposed() || block.is_empty() => {
                    let (mut new, kept) = (Block::zeroed(len)?, len.min(block.len()));
                    new[..kept].copy_from_slice(&block[..kept]);
                    *block = new;
                    self.0.writes.fetch_add(1, Relaxed);
                }
                _ => {
                    let verb = if len > old { "grow" } else { "shrink" };
                    let message = error!(Runtime, "the storage cannot {verb} from {old} to {len} bytes");
                    return Err(message.hint("its address is in use outside davy; clone() the tensor first"));
                }
            }
            self.0.len.store(len, Relaxed);
            Ok(())
        })
    }

    /// Some of these bytes, as a storage of their own. From now on this one's address is stable.
    pub fn part(&self, range: Range<usize>) -> Result<Storage> {
        let len = self.nbytes();
        ensure!(range.start <= range.end && range.end <= len, Index, "bytes {range:?} are not among {len}");
        if self.device() == Device::Meta {
            return Ok(Storage::meta(range.len()));
        }
        let (start, writable) = self.expose(range.end)?;
        match NonNull::new(start.wrapping_add(range.start)).filter(|_| !range.is_empty()) {
            Some(start) => {
                // SAFETY: in bounds, and an exposed storage keeps the memory that it has handed out.
                Ok(unsafe { Storage::foreign(start, range.len(), writable, Box::new(self.clone())) })
            }
            None => Ok(Storage::owned(Block::new(0)?)),
        }
    }
}

/// Equal stamps mean equal bytes. One does not keep the bytes alive.
pub struct Stamp {
    storage: Weak<Shared>,
    writes: u64,
}

impl Stamp {
    /// False once the bytes have changed or are gone.
    pub fn is_current(&self) -> bool {
        self.storage.upgrade().and_then(|shared| Storage(shared).stamp()).is_some_and(|now| now == *self)
    }
}

impl PartialEq for Stamp {
    fn eq(&self, other: &Stamp) -> bool {
        self.storage.ptr_eq(&other.storage) && self.writes == other.writes
    }
}

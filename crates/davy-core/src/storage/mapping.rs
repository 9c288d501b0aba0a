//! Storages that are mapped files. Memory that processes share is one too.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::{MmapMut, MmapOptions};

use super::{Foreign, Memory, Storage};
use crate::{Device, Result, capture, host};

/// How another process can reach a mapping.
#[derive(Clone)]
pub enum Sharing {
    /// By the file's name.
    Named(PathBuf),
    /// By a descriptor, which stays open while the storage lives.
    Open(RawFd),
}

struct Mapping {
    map: MmapMut,
    /// `None` if writes stay in this process.
    sharing: Option<Sharing>,
    _file: Option<File>,
    /// What the storage had before, if someone outside davy may still look at it.
    retired: Option<Box<Memory>>,
}

impl Mapping {
    fn new(file: File, len: usize, sharing: Option<Sharing>) -> Result<Mapping> {
        // To touch a page past the end of the file would end the process.
        let size = file.metadata()?.len();
        ensure!(len as u64 <= size, Runtime, "{len} bytes were asked for, but the file has only {size}");
        let mut options = MmapOptions::new();
        options.len(len).no_reserve_swap();
        // SAFETY: any bytes are valid elements. As with NumPy's memory, other writers cannot be excluded.
        let map =
            unsafe { if sharing.is_some() { options.map_mut(&file) } else { options.map_copy(&file) } }?;
        let file = matches!(sharing, Some(Sharing::Open(_))).then_some(file);
        Ok(Mapping { map, sharing, _file: file, retired: None })
    }

    fn nameless(file: File, len: usize) -> Result<Mapping> {
        let sharing = Sharing::Open(file.as_raw_fd());
        Mapping::new(file, len, Some(sharing))
    }

    fn into_memory(mut self) -> Memory {
        let (start, len) = (NonNull::from(&mut self.map[..]).cast(), self.map.len());
        Memory::Foreign(Foreign { start, len, writable: true, owner: Box::new(self) })
    }
}

impl Memory {
    fn sharing(&self) -> Option<Sharing> {
        let Memory::Foreign(foreign) = self else { return None };
        foreign.owner.downcast_ref::<Mapping>()?.sharing.clone()
    }
}

impl Storage {
    /// The first `len` bytes of `file`. Writes change this process's copy alone.
    pub fn map_private(file: File, len: usize) -> Result<Storage> {
        Ok(Storage::new(Mapping::new(file, len, None)?.into_memory(), len, Device::Cpu))
    }

    /// The first `len` bytes of `file`, which writes change. A file without a `name` is kept open.
    pub fn map_shared(file: File, len: usize, name: Option<PathBuf>) -> Result<Storage> {
        let mapping = match name {
            Some(name) => Mapping::new(file, len, Some(Sharing::Named(name))),
            None => Mapping::nameless(file, len),
        };
        Ok(Storage::new(mapping?.into_memory(), len, Device::Cpu))
    }

    /// Moves the bytes into `file`, which must have room for them, unless they are shared already. An
    /// address that was handed out stays valid, but no longer sees this storage.
    pub fn move_into(&self, file: File) -> Result<()> {
        capture::settle(self)?;
        host::detached(|| {
            let mut memory = self.0.memory.write().unwrap_or_else(PoisonError::into_inner);
            if memory.sharing().is_some() {
                return Ok(());
            }
            let (start, len) = memory.present()?;
            let mut mapping = Mapping::nameless(file, len)?;
            // SAFETY: the storage is locked, and has `len` initialised bytes at `start`.
            mapping.map.copy_from_slice(unsafe { std::slice::from_raw_parts(start.as_ptr(), len) });
            let old = std::mem::replace(&mut *memory, Memory::Pending);
            mapping.retired = self.0.exposed.swap(true, Relaxed).then(|| Box::new(old));
            *memory = mapping.into_memory();
            Ok(())
        })
    }

    /// `None` unless other processes can see these bytes.
    pub fn sharing(&self) -> Option<Sharing> {
        let read = || self.0.memory.read().unwrap_or_else(PoisonError::into_inner).sharing();
        self.is_exposed().then(|| host::detached(read)).flatten()
    }
}

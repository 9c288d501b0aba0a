//! What `davy.storage` needs. A storage crosses the border as any tensor over it.

use std::fs::File;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::PathBuf;

use davy_core::storage::{Sharing, Storage};
use davy_core::{DType, Dim, Geometry, Result, Shape, Tensor, ensure, shape};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMemoryView};

use crate::errors::guarded;
use crate::foreign::ForeignArray;
use crate::parse::Items;
use crate::tensor::Handle;
use crate::types::PyDType;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(_over_storage, module)?)?;
    module.add_function(wrap_pyfunction!(_from_buffer, module)?)?;
    module.add_function(wrap_pyfunction!(_map_file, module)?)?;
    module.add_function(wrap_pyfunction!(_storage_contents, module)?)?;
    module.add_function(wrap_pyfunction!(_storage_part, module)?)?;
    module.add_function(wrap_pyfunction!(_storage_resize, module)?)?;
    module.add_function(wrap_pyfunction!(_storage_is_exposed, module)?)?;
    module.add_function(wrap_pyfunction!(_storage_move_into, module)?)?;
    module.add_function(wrap_pyfunction!(_storage_sharing, module)?)
}

pub fn as_bytes(storage: Storage) -> Result<Handle> {
    let geometry = Geometry::contiguous(shape![storage.nbytes()].into());
    Tensor::from_storage(storage, DType::UInt8, geometry).map(Handle)
}

/// A descriptor of our own for one that the Python layer holds open.
pub fn duplicate(descriptor: RawFd) -> Result<File> {
    ensure!(descriptor >= 0, Value, "{descriptor} is no file descriptor");
    // SAFETY: the caller keeps it open during this call.
    Ok(unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?.into())
}

/// A new tensor over the storage of `owner`. With `grow`, the storage makes room for it.
#[pyfunction]
fn _over_storage(
    owner: Handle,
    dtype: &Bound<PyDType>,
    size: Items<i64>,
    stride: Option<Items<i64>>,
    offset: i64,
    grow: bool,
) -> PyResult<Handle> {
    let (dtype, Items(size)) = (dtype.get().0, size);
    let make = || {
        let storage = owner.0.storage().clone();
        let mut geometry = Geometry::contiguous(size.iter().map(|&size| Dim::from(size)).collect::<Shape>());
        geometry.offset = offset.into();
        if let Some(Items(stride)) = stride {
            ensure!(
                stride.len() == size.len(),
                Runtime,
                "the sizes {size:?} and strides {stride:?} differ in length"
            );
            geometry.strides = stride.into_iter().map(Dim::from).collect();
        }
        let is_empty = davy_core::Placement::new(&geometry)?.layout()?.numel() == 0;
        ensure!(
            storage.is_aligned(dtype.real().size()),
            Runtime,
            "the storage's address is not aligned for {dtype}"
        );
        if grow && !is_empty {
            storage.grow((geometry.end() * dtype.size()).known()? as usize)?;
        }
        Tensor::from_storage(storage, dtype, geometry)
    };
    guarded(|| Ok(Handle(make()?)))
}

/// A tensor over all of a contiguous buffer.
#[pyfunction]
fn _from_buffer(buffer: &Bound<PyAny>, dtype: &Bound<PyDType>) -> PyResult<Handle> {
    let view = PyMemoryView::from(buffer)?.call_method1("cast", ("B",))?;
    let (bytes, dtype) = (PyBuffer::<u8>::get(&view)?, dtype.get().0);
    let array = ForeignArray {
        start: bytes.buf_ptr().cast(),
        dtype,
        shape: vec![(bytes.len_bytes() / dtype.size()) as i64],
        strides: None,
        writable: !bytes.readonly(),
    };
    // SAFETY: the buffer describes this memory and keeps it in place, and `cast` has checked that it is contiguous.
    guarded(|| Ok(Handle(unsafe { array.into_tensor(Box::new(bytes)) }?)))
}

#[pyfunction]
fn _map_file(descriptor: RawFd, nbytes: usize, shared: bool, name: Option<PathBuf>) -> PyResult<Handle> {
    let map = || match shared {
        true => Storage::map_shared(duplicate(descriptor)?, nbytes, name),
        false => Storage::map_private(duplicate(descriptor)?, nbytes),
    };
    guarded(|| Ok(map().and_then(as_bytes).map_err(|error| error.in_op("from_file"))?))
}

/// A copy of the bytes, which unlike `numpy()` does not fix their address.
#[pyfunction]
fn _storage_contents(py: Python<'_>, owner: Handle) -> PyResult<Bound<'_, PyBytes>> {
    let Handle(bytes) = guarded(|| Ok(as_bytes(owner.0.storage().clone())?))?;
    PyBytes::new_with(py, guarded(|| Ok(bytes.layout()?.numel()))?, |room| {
        guarded(|| {
            Ok(bytes.read(|view| {
                room.copy_from_slice(view.data());
                Ok(())
            })?)
        })
    })
}

#[pyfunction]
fn _storage_part(owner: Handle, start: usize, stop: usize) -> PyResult<Handle> {
    guarded(|| Ok(as_bytes(owner.0.storage().part(start..stop)?)?))
}

#[pyfunction]
fn _storage_resize(owner: Handle, nbytes: usize) -> PyResult<()> {
    guarded(|| Ok(owner.0.storage().resize(nbytes).map_err(|error| error.in_op("resize_"))?))
}

#[pyfunction]
fn _storage_is_exposed(owner: Handle) -> bool {
    owner.0.storage().is_exposed()
}

#[pyfunction]
fn _storage_move_into(owner: Handle, descriptor: RawFd) -> PyResult<()> {
    let share = || owner.0.storage().move_into(duplicate(descriptor)?);
    guarded(|| Ok(share().map_err(|error| error.in_op("share_memory_"))?))
}

/// The name or the descriptor by which another process can map this storage.
#[pyfunction]
fn _storage_sharing(owner: Handle) -> (Option<std::ffi::OsString>, Option<RawFd>) {
    match owner.0.storage().sharing() {
        Some(Sharing::Named(name)) => (Some(name.into()), None),
        Some(Sharing::Open(descriptor)) => (None, Some(descriptor)),
        None => (None, None),
    }
}

//! Zero-copy exchange through DLPack capsules, both the versioned and the older kind.

use std::ffi::{CStr, c_void};

use davy_core::{DType, Device, Tensor};
use pyo3::exceptions::{PyBufferError, PyRuntimeError};
use pyo3::ffi;
use pyo3::prelude::*;

use crate::errors::{Outcome, guarded};
use crate::foreign::ForeignArray;
use crate::tensor::{Handle, address};

const CPU: i32 = 1;
const READ_ONLY: u64 = 1;

#[repr(C)]
struct Array {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Deleter<T> = Option<unsafe extern "C" fn(*mut T)>;

#[repr(C)]
struct Legacy {
    array: Array,
    context: *mut c_void,
    deleter: Deleter<Legacy>,
}

#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    context: *mut c_void,
    deleter: Deleter<Versioned>,
    flags: u64,
    array: Array,
}

/// What a capsule points to.
trait Managed: Sized + 'static {
    const NAME: &CStr;
    const USED_NAME: &CStr;
    fn new(array: Array, writable: bool, deleter: Deleter<Self>) -> Self;
    /// The array and whether it is writable, unless the version is unknown.
    fn contents(&self) -> Option<(&Array, bool)>;
    fn deleter(&self) -> Deleter<Self>;
}

impl Managed for Legacy {
    const NAME: &CStr = c"dltensor";
    const USED_NAME: &CStr = c"used_dltensor";

    fn new(array: Array, _writable: bool, deleter: Deleter<Self>) -> Self {
        Legacy { array, context: std::ptr::null_mut(), deleter }
    }

    fn contents(&self) -> Option<(&Array, bool)> {
        Some((&self.array, true))
    }

    fn deleter(&self) -> Deleter<Self> {
        self.deleter
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
    const USED_NAME: &CStr = c"used_dltensor_versioned";

    fn new(array: Array, writable: bool, deleter: Deleter<Self>) -> Self {
        let flags = if writable { 0 } else { READ_ONLY };
        Versioned { major: 1, minor: 0, context: std::ptr::null_mut(), deleter, flags, array }
    }

    fn contents(&self) -> Option<(&Array, bool)> {
        (self.major == 1).then_some((&self.array, self.flags & READ_ONLY == 0))
    }

    fn deleter(&self) -> Deleter<Self> {
        self.deleter
    }
}

fn type_code(dtype: DType) -> (u8, u8, u16) {
    let code = match dtype {
        DType::UInt8 => 1,
        DType::BFloat16 => 4,
        DType::Bool => 6,
        _ if dtype.is_integer() => 0,
        _ if dtype.is_float() => 2,
        _ => 5,
    };
    (code, 8 * dtype.size() as u8, 1)
}

/// Calls the deleter when dropped.
struct Owner<M: Managed>(*mut M);

// SAFETY: DLPack requires that a deleter can be called from any thread.
unsafe impl<M: Managed> Send for Owner<M> {}
// SAFETY: nothing is reached through a shared reference.
unsafe impl<M: Managed> Sync for Owner<M> {}

impl<M: Managed> Drop for Owner<M> {
    fn drop(&mut self) {
        // SAFETY: the pointer is valid until its deleter is called, which happens only here.
        unsafe { (*self.0).deleter().into_iter().for_each(|delete| delete(self.0)) };
    }
}

/// `managed` comes first, so that a pointer to it is one to the whole.
#[repr(C)]
struct Export<M> {
    managed: M,
    _tensor: Tensor,
    _sizes_and_strides: Vec<i64>,
}

unsafe extern "C" fn delete_export<M>(managed: *mut M) {
    // SAFETY: `export` made this pointer from a box, and a deleter is called once.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
}

/// The pointer in a capsule that nobody has consumed.
///
/// # Safety
/// `capsule` must be an object, and the thread attached.
unsafe fn unconsumed<M: Managed>(capsule: *mut ffi::PyObject) -> Option<*mut M> {
    // SAFETY: any object may be asked whether it is a valid capsule.
    unsafe {
        (ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1)
            .then(|| ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast())
    }
}

unsafe extern "C" fn drop_capsule<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: the interpreter calls this with the capsule that it is about to free.
    let take = || unsafe { unconsumed::<M>(capsule) }.map(Owner);
    // Told that the GIL is held, PyO3 releases a Python owner now and not at its next call.
    Python::try_attach(|_| drop(take()));
}

fn export<M: Managed>(
    py: Python<'_>,
    tensor: Tensor,
    start: *mut u8,
    writable: bool,
) -> Outcome<Bound<'_, PyAny>> {
    let layout = tensor.layout()?;
    let numbers: Vec<i64> =
        layout.sizes().iter().chain(layout.strides()).map(|&number| number as i64).collect();
    let (code, bits, lanes) = type_code(tensor.dtype());
    let (shape, strides) = (numbers.as_ptr(), numbers[tensor.dim()..].as_ptr());
    let ndim = tensor.dim() as i32;
    let array = Array {
        data: start,
        device_type: CPU,
        device_id: 0,
        ndim,
        code,
        bits,
        lanes,
        shape,
        strides,
        byte_offset: 0,
    };
    let managed = M::new(array, writable, Some(delete_export::<M>));
    let export = Box::into_raw(Box::new(Export { managed, _tensor: tensor, _sizes_and_strides: numbers }));
    // SAFETY: the name is static, and the call returns a new reference.
    Ok(unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(export.cast(), M::NAME.as_ptr(), Some(drop_capsule::<M>)),
        )
    }?)
}

#[pyfunction]
pub fn _to_dlpack(py: Python<'_>, tensor: Handle, versioned: bool) -> PyResult<Bound<'_, PyAny>> {
    guarded(|| {
        let (tensor, refuse) = (tensor.0.detach(), |reason: &str| {
            Err(PyBufferError::new_err(format!("__dlpack__: {reason}")).into())
        });
        match (address(&tensor)?, versioned) {
            _ if tensor.device() != Device::Cpu => refuse("only a tensor on the CPU has memory to share"),
            ((start, writable), true) => export::<Versioned>(py, tensor, start, writable),
            ((start, true), false) => export::<Legacy>(py, tensor, start, true),
            _ => refuse("the memory is read-only, which this consumer's version of DLPack cannot say"),
        }
    })
}

/// `None` unless it is a capsule of this kind that nobody has consumed.
fn import<M: Managed>(capsule: &Bound<PyAny>) -> Outcome<Option<Tensor>> {
    // SAFETY: a `Bound` is an object on an attached thread.
    let Some(managed) = (unsafe { unconsumed::<M>(capsule.as_ptr()) }) else { return Ok(None) };
    let refuse = |reason: &str| PyBufferError::new_err(format!("from_dlpack: {reason}"));
    // SAFETY: a capsule of this name points to an `M`.
    let (array, writable) =
        unsafe { &*managed }.contents().ok_or_else(|| refuse("the capsule's version is unknown"))?;
    if array.device_type != CPU {
        return Err(refuse(&format!(
            "the memory must be on the CPU, not on device type {}",
            array.device_type
        ))
        .into());
    }
    let code = (array.code, array.bits, array.lanes);
    let dtype = DType::ALL.iter().find(|&&dtype| type_code(dtype) == code);
    let dtype =
        *dtype.ok_or_else(|| refuse(&format!("no tensor type has the code, bits and lanes {code:?}")))?;
    let read = |list: *const i64| {
        // SAFETY: where they are not null, the shape and the strides have `ndim` entries.
        (!list.is_null()).then(|| (0..array.ndim as isize).map(|i| unsafe { *list.offset(i) }).collect())
    };
    let start = array.data.wrapping_add(array.byte_offset as usize);
    let foreign = ForeignArray {
        start,
        dtype,
        shape: read(array.shape).unwrap_or_default(),
        strides: read(array.strides),
        writable,
    };
    // SAFETY: renaming the capsule makes us its owner, and the producer keeps the memory until its deleter runs.
    let tensor = unsafe {
        ffi::PyCapsule_SetName(capsule.as_ptr(), M::USED_NAME.as_ptr());
        foreign.into_tensor(Box::new(Owner(managed)))
    };
    Ok(Some(tensor.map_err(|error| error.in_op("from_dlpack"))?))
}

#[pyfunction]
pub fn _from_dlpack(capsule: &Bound<PyAny>) -> PyResult<Handle> {
    let tensor = guarded(|| {
        import::<Versioned>(capsule)?.map_or_else(|| import::<Legacy>(capsule), |found| Ok(Some(found)))
    })?;
    let refuse =
        || PyRuntimeError::new_err("from_dlpack: this is no DLPack capsule, or one that has been used");
    tensor.map(Handle).ok_or_else(refuse)
}

//! Tensors over memory that another library owns.

use std::any::Any;
use std::ptr::NonNull;

use davy_core::storage::Storage;
use davy_core::{DType, Device, Dim, Geometry, MemoryFormat, Options, Result, Shape, Tensor, ensure, shape};

pub struct ForeignArray {
    pub start: *mut u8,
    pub dtype: DType,
    pub shape: Vec<i64>,
    /// In elements; row-major if `None`.
    pub strides: Option<Vec<i64>>,
    pub writable: bool,
}

impl ForeignArray {
    /// Shares the memory, unless it is misaligned and so must be copied.
    ///
    /// # Safety
    /// While `owner` lives, the fields must describe initialised memory.
    pub unsafe fn into_tensor(self, owner: Box<dyn Any + Send + Sync>) -> Result<Tensor> {
        let ForeignArray { start, dtype, shape, strides, writable } = self;
        let shape: Shape = shape.into_iter().map(Dim::from).collect();
        let Some(start) = NonNull::new(start).filter(|_| Dim::product(&shape) != 0) else {
            ensure!(Dim::product(&shape) == 0, Value, "an array of shape {shape:?} has no memory");
            return Tensor::zeros_with(&shape, Options::new(dtype, Device::Cpu));
        };
        let mut geometry = Geometry::contiguous(shape);
        for (dim, stride) in strides
            .iter()
            .flatten()
            .enumerate()
            .filter(|&(dim, &stride)| stride >= 0 || geometry.shape[dim] != 1)
        {
            ensure!(
                *stride >= 0,
                Value,
                "strides cannot be negative, but dimension {dim} has {stride}; copy the array first"
            );
            geometry.strides[dim] = (*stride).into();
        }
        let bytes = (geometry.end() * dtype.size()).known()?;
        ensure!(bytes > 0, Value, "sizes cannot be negative, but the shape is {:?}", geometry.shape);
        // SAFETY: the caller's promise; `bytes` reaches to the end of the last element.
        let mut storage = unsafe { Storage::foreign(start, bytes as usize, writable, owner) };
        if !storage.is_aligned(dtype.real().size()) {
            let raw =
                Tensor::from_storage(storage, DType::UInt8, Geometry::contiguous(shape![bytes].into()))?;
            storage = raw.copy_with(Some(MemoryFormat::Contiguous))?.storage().clone();
        }
        Tensor::from_storage(storage, dtype, geometry)
    }
}

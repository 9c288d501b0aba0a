//! The tensor handle.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use davy_kernels::layout::Layout;
use davy_kernels::memory::Block;
use davy_kernels::view::View;
use davy_kernels::with_element;

use crate::autograd::{Identity, ViewOf};
use crate::geometry::wrap_dim;
use crate::placement::Placement;
use crate::storage::{self, Storage};
use crate::{DType, Device, Dim, Element, Geometry, Options, Result, Scalar, modes};

/// An n-dimensional array. Cloning the handle shares its elements and its gradient.
///
/// A handle's shape, type and storage never change, so what an op has checked stays true whatever
/// other threads do. The few ops that change them, such as `resize_`, take `&mut self` and put a
/// new handle there.
#[derive(Clone)]
pub struct Tensor(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub data: Data,
    /// Made when first needed, and shared with the handles that replace this one.
    pub identity: OnceLock<Arc<Identity>>,
    /// How many handles this identity had before this one.
    pub generation: u64,
    pub view: Option<ViewOf>,
}

/// A tensor without its history.
#[derive(Clone)]
pub(crate) struct Data {
    pub storage: Storage,
    pub dtype: DType,
    pub placement: Placement,
    /// A count of writes apart from the storage's, as `.data` has.
    pub own_version: Option<Arc<AtomicU64>>,
    pub inference: bool,
}

impl Data {
    #[inline]
    pub fn new(storage: Storage, dtype: DType, placement: Placement) -> Data {
        Data { storage, dtype, placement, own_version: None, inference: modes::get().inference }
    }

    #[inline]
    pub fn version(&self) -> &AtomicU64 {
        self.own_version.as_deref().unwrap_or(self.storage.version())
    }
}

impl Tensor {
    /// Copies `values`, in row-major order, into a new tensor on the CPU.
    pub fn from_slice<T: Element>(values: &[T], shape: &[Dim]) -> Result<Tensor> {
        let fits = Dim::product(shape) == Dim::from(values.len());
        ensure!(fits, Runtime, "from_slice: {} values cannot fill the shape {shape:?}", values.len());
        let mut block = Block::new(size_of_val(values))?;
        block.copy_from_slice(bytemuck::cast_slice(values));
        Tensor::from_storage(Storage::owned(block), T::DTYPE, Geometry::contiguous(shape.into()))
    }

    /// The elements in row-major order, converted to `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.read(|view| {
            let mut values = Vec::new();
            let refused = davy_kernels::memory::OutOfMemory(view.numel().saturating_mul(size_of::<T>()));
            values.try_reserve_exact(view.numel()).map_err(|_| refused)?;
            values.resize(view.numel(), T::zeroed());
            view.pack_into(bytemuck::cast_slice_mut(&mut values), T::DTYPE);
            Ok(values)
        })
    }

    /// The one element.
    pub fn item(&self) -> Result<Scalar> {
        let read = || {
            ensure!(
                self.numel() == 1,
                Runtime,
                "the tensor must have one element, but has shape {:?}",
                self.shape()
            );
            self.read(|view| Ok(with_element!(view.dtype(), T => Scalar::of(view.data::<T>()[0]))))
        };
        read().map_err(|error| error.in_op("item"))
    }

    #[inline]
    pub fn shape(&self) -> &[Dim] {
        &self.placement().shape
    }

    /// The number of dimensions.
    #[inline]
    pub fn dim(&self) -> usize {
        self.shape().len()
    }

    /// The size of one dimension, which may count from the end.
    #[inline]
    pub fn size(&self, dim: i64) -> Result<&Dim> {
        Ok(&self.shape()[self.axis(dim)?])
    }

    #[inline]
    pub fn numel(&self) -> Dim {
        self.placement()
            .static_layout()
            .map_or_else(|| Dim::product(self.shape()), |layout| layout.numel().into())
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.0.data.dtype
    }

    #[inline]
    pub fn device(&self) -> Device {
        self.storage().device()
    }

    /// This tensor's type and device, for making another.
    pub fn options(&self) -> Options {
        Options::new(self.dtype(), self.device())
    }

    /// Whether the elements lie in row-major order with no gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.placement().is_contiguous()
    }
}

#[doc(hidden)]
impl Tensor {
    #[inline]
    pub(crate) fn new(data: Data, view: Option<ViewOf>) -> Tensor {
        Tensor(Arc::new(Inner { data, identity: OnceLock::new(), generation: 0, view }))
    }

    /// A tensor over `storage`, whose address must be aligned for `dtype`.
    pub fn from_storage(storage: Storage, dtype: DType, geometry: Geometry) -> Result<Tensor> {
        let tensor = Tensor::new(Data::new(storage, dtype, Placement::new(&geometry)?), None);
        tensor.check_within_storage()?;
        Ok(tensor)
    }

    pub fn check_within_storage(&self) -> Result<()> {
        let Some(layout) = self.placement().static_layout() else { return Ok(()) };
        let room = self.storage().nbytes() / self.dtype().size();
        ensure!(
            layout.numel() == 0 || layout.offset() + layout.extent() <= room,
            Runtime,
            "shape {:?} with strides {:?} and offset {} reaches past a storage of {room} elements",
            layout.sizes(),
            layout.strides(),
            layout.offset()
        );
        Ok(())
    }

    #[inline]
    pub fn storage(&self) -> &Storage {
        &self.0.data.storage
    }

    /// What kernels see, and so an error if a size is symbolic.
    #[inline]
    pub fn layout(&self) -> Result<&Layout> {
        self.placement().layout()
    }

    #[inline]
    pub fn placement(&self) -> &Placement {
        &self.0.data.placement
    }

    #[inline]
    pub fn geometry(&self) -> Geometry {
        Geometry::clone(self.placement())
    }

    /// Resolves a dimension that must exist; [`wrap_dim`] also takes 0 and -1 for a 0-d tensor.
    #[inline]
    pub fn axis(&self, dim: i64) -> Result<usize> {
        ensure!(self.dim() > 0, Index, "dimension {dim} was asked for, but the tensor has no dimensions");
        wrap_dim(dim, self.dim())
    }

    /// How many in-place writes these elements have seen.
    pub fn version(&self) -> u64 {
        self.0.data.version().load(Relaxed)
    }

    /// Whether an op on this tensor would now be recorded for autograd.
    #[inline]
    pub fn is_tracked(&self) -> bool {
        self.requires_grad() && modes::is_grad_enabled()
    }

    pub fn is_inference(&self) -> bool {
        self.0.data.inference
    }

    /// Calls `body` with the elements, under the storage's lock.
    pub fn read<R: Send>(&self, body: impl FnOnce(View) -> Result<R> + Send) -> Result<R> {
        if self.device() == Device::Xla {
            return crate::capture::lazy::on_host(self)?.read(body);
        }
        crate::capture::settle(self.storage())?;
        let (mut body, mut result) = (Some(body), None);
        storage::access(&[], &[self], None, &mut |_, views| {
            result = body.take().map(|body| body(views[0])).transpose()?;
            Ok(())
        })?;
        Ok(result.expect("the kernel has run"))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?}, {}, {})", self.shape(), self.dtype(), self.device())
    }
}

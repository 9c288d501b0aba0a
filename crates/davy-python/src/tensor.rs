//! The `Tensor` class.

use std::cell::RefCell;

use davy_core::{Device, Tensor};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyType};
use pyo3::{PyTraverseError, PyTypeInfo, PyVisit, ffi};
use smallvec::{SmallVec, smallvec};

use crate::errors::{check_memory, guarded, type_name};
use crate::overloads::Call;
use crate::overrides::{Object, class_overrides, member, offer_member, refuse_dispatch};
use crate::types::{PyDevice, dtype_object};
use crate::watch::{self, Watch};
use crate::{held, results, sequences};

/// An n-dimensional array that can record its history for gradients.
// Python allocates an object as zeros, and may collect garbage or free it again before its fields are
// written. So zeros must be a valid value of each.
#[pyclass(frozen, subclass, dict, weakref, name = "Tensor", module = "davy")]
#[derive(Default)]
pub struct PyTensor {
    handle: RefCell<Option<Tensor>>,
    /// The object last given out or taken as `grad`, so that it keeps its identity and attributes.
    grad_object: RefCell<Option<Py<PyTensor>>>,
    /// For a view, the object from which its line of views began, to be given out as `_base`.
    base_object: RefCell<Option<Py<PyTensor>>>,
    /// Held by an instance of a subclass with a `__torch_function__`.
    watch: RefCell<Option<Watch>>,
}

// SAFETY: the cells are touched only with the GIL held, and no borrow lasts across a call into Python.
unsafe impl Sync for PyTensor {}

fn has_one_holder(object: &Py<PyTensor>) -> bool {
    // SAFETY: the object is alive, and both callers are called by the interpreter.
    unsafe { ffi::Py_REFCNT(object.as_ptr()) == 1 }
}

/// A loop, since a gradient or a base may have a gradient, and so on.
impl Drop for PyTensor {
    #[inline]
    fn drop(&mut self) {
        let Some(grad) = self.grad_object.get_mut().take() else { return };
        let mut doomed: SmallVec<[_; 4]> = smallvec![grad];
        while let Some(object) = doomed.pop() {
            if has_one_holder(&object) {
                doomed.extend(
                    [&object.get().grad_object, &object.get().base_object]
                        .iter()
                        .flat_map(|link| link.take()),
                );
            }
        }
    }
}

impl PyTensor {
    /// Leaves out the dictionary that `object.__new__` would make, which few tensors ever need.
    #[inline]
    fn object(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyTensor>> {
        check_memory()?;
        // SAFETY: this gives a new reference to zeros of the class's size, which are a valid instance.
        let object: Bound<PyTensor> = unsafe {
            let zeros = ffi::PyType_GenericAlloc(PyTensor::type_object_raw(py), 0);
            Bound::from_owned_ptr_or_err(py, zeros)?.cast_into_unchecked()
        };
        object.get().handle.replace(Some(tensor));
        Ok(object)
    }

    #[inline]
    pub fn tensor(&self, _gil: Python) -> Tensor {
        self.handle.borrow().clone().expect("an object is given its tensor when it is made")
    }

    /// Takes the newest handle of the same tensor, after an op that may have replaced it.
    #[inline]
    pub fn update(&self, _gil: Python, tensor: &Tensor) {
        drop(self.handle.replace(Some(tensor.newest())));
    }

    /// The object for `grad`, which is this tensor's gradient.
    pub fn grad_object(&self, py: Python, grad: Option<Tensor>) -> PyResult<Option<Py<PyTensor>>> {
        let known = self.grad_object.borrow().as_ref().map(|object| object.clone_ref(py));
        let object = match (grad, known) {
            (Some(grad), Some(known)) if known.get().tensor(py).is(&grad) => return Ok(Some(known)),
            (grad, _) => grad.map(|grad| PyTensor::object(py, grad).map(Bound::unbind)).transpose()?,
        };
        self.remember_grad(py, object.as_ref().map(|object| object.clone_ref(py)));
        Ok(object)
    }

    /// The object for the tensor of which this is a view.
    pub fn base_object(&self, py: Python) -> PyResult<Option<Py<PyTensor>>> {
        let object = |base: Tensor| match self.known_base(py) {
            Some(known) if known.get().tensor(py).is(&base) => Ok(known),
            _ => PyTensor::object(py, base).map(Bound::unbind),
        };
        self.tensor(py).live_base().map(object).transpose()
    }

    #[inline]
    fn known_base(&self, py: Python) -> Option<Py<PyTensor>> {
        self.base_object.borrow().as_ref().map(|base| base.clone_ref(py))
    }

    pub fn remember_grad(&self, _gil: Python, object: Option<Py<PyTensor>>) {
        drop(self.grad_object.replace(object));
    }
}

#[inline]
pub fn to_tensor(object: &Bound<PyAny>) -> Option<Tensor> {
    object.cast::<PyTensor>().ok().map(|cell| cell.get().tensor(object.py()))
}

#[inline]
pub fn wrap(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    Ok(PyTensor::object(py, tensor)?.into_any())
}

/// As [`wrap`], for a result that may be a view of `source`.
#[inline]
pub fn wrap_from<'py>(
    py: Python<'py>,
    tensor: Tensor,
    source: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let shares = |own: &Tensor| own.storage().is(tensor.storage());
    let base_object = source
        .filter(|_| tensor.is_view())
        .and_then(|source| source.cast::<PyTensor>().ok())
        .filter(|source| source.get().handle.borrow().as_ref().is_some_and(shares))
        .map(|source| source.get().known_base(py).unwrap_or_else(|| source.clone().unbind()));
    let object = PyTensor::object(py, tensor)?;
    object.get().base_object.replace(base_object);
    Ok(object.into_any())
}

/// A tensor as a parameter or result of a hand-written function.
pub struct Handle(pub Tensor);

impl<'a, 'py> FromPyObject<'a, 'py> for Handle {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        let refuse = || PyTypeError::new_err(format!("expected a Tensor, not {}", type_name(&object)));
        to_tensor(&object).map(Handle).ok_or_else(refuse)
    }
}

pub fn tensors(handles: Vec<Handle>) -> Vec<Tensor> {
    handles.into_iter().map(|handle| handle.0).collect()
}

impl<'py> IntoPyObject<'py> for Handle {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        wrap(py, self.0)
    }
}

/// An instance of `class` whose handle is `tensor`.
fn instance<'py>(class: &Bound<'py, PyType>, tensor: &Tensor) -> PyResult<Object<'py>> {
    let py = class.py();
    let object = py
        .get_type::<PyTensor>()
        .call_method1(pyo3::intern!(py, "__new__"), (class, Handle(tensor.detach())))?;
    object.cast::<PyTensor>()?.get().update(py, tensor);
    Ok(object)
}

#[pymethods]
impl PyTensor {
    #[new]
    #[classmethod]
    #[pyo3(signature = (*arguments, **keywords))]
    fn new(
        class: &Bound<PyType>,
        arguments: &Bound<PyTuple>,
        keywords: Option<&Bound<PyDict>>,
    ) -> PyResult<PyTensor> {
        // A lone tensor is the way in for subclasses; the other forms are rare, and sorted out in Python.
        let lone =
            arguments.get_item(0).ok().filter(|_| arguments.len() == 1).and_then(|first| to_tensor(&first));
        let tensor = match lone.filter(|_| keywords.is_none()) {
            Some(tensor) if tensor.requires_grad() => guarded(|| Ok(tensor.alias()?))?,
            Some(tensor) => tensor.detach(),
            None => {
                let construct = arguments.py().import("davy._creation")?.getattr("_legacy_tensor")?;
                construct.call(arguments, keywords)?.extract::<Handle>()?.0
            }
        };
        refuse_dispatch(class)?;
        let object = PyTensor::default();
        object.watch.replace(class_overrides(class)?.then(Watch::begin));
        object.handle.replace(Some(tensor));
        Ok(object)
    }

    #[getter(__class__)]
    fn class<'py>(this: &Bound<'py, Self>) -> Bound<'py, PyType> {
        this.get_type()
    }

    /// Ops ask for overrides only while some object has one, so they must hear of this.
    #[setter(__class__)]
    fn set_class(this: &Bound<Self>, class: &Bound<PyType>) -> PyResult<()> {
        refuse_dispatch(class)?;
        let watch = class_overrides(class)?.then(Watch::begin);
        let inherited = this.py().get_type::<PyAny>().getattr("__dict__")?.get_item("__class__")?;
        inherited.call_method1("__set__", (this, class))?;
        drop(this.get().watch.replace(watch));
        Ok(())
    }

    /// Makes each of two objects stand for the other's tensor, with its history and gradient.
    fn _swap_with(&self, other: &Bound<Self>) {
        let other = other.get();
        if !std::ptr::eq(self, other) {
            self.handle.swap(&other.handle);
            self.grad_object.swap(&other.grad_object);
            self.base_object.swap(&other.base_object);
        }
    }

    /// A view of the whole tensor as an instance of `cls`. Gradients flow through it.
    fn as_subclass<'py>(&self, cls: &Bound<'py, PyType>) -> PyResult<Object<'py>> {
        instance(cls, &guarded(|| Ok(self.tensor(cls.py()).alias()?))?)
    }

    /// An instance of `cls` that shares the elements of `data` and has no history.
    #[staticmethod]
    #[pyo3(signature = (cls, data, require_grad=false))]
    fn _make_subclass<'py>(
        cls: &Bound<'py, PyType>,
        data: Handle,
        require_grad: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        instance(cls, &guarded(|| Ok(data.0.detach().requires_grad_(require_grad)?))?)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        let (handle, base) = (self.handle.borrow(), self.base_object.borrow());
        visit.call(base.as_ref())?;
        visit.call(self.grad_object.borrow().as_ref())?;
        let Some(tensor) = &*handle else { return Ok(()) };
        held::traverse(&visit, |show| {
            let base =
                base.as_ref().filter(|base| has_one_holder(base)).map(|base| base.get().handle.borrow());
            tensor.show_held(base.as_ref().and_then(|base| base.as_ref()), show);
        })
    }

    fn __clear__(this: &Bound<Self>) {
        this.get().remember_grad(this.py(), None);
        drop(this.get().base_object.take());
        this.get().update(this.py(), &this.get().tensor(this.py()).detach());
    }

    /// The size of each dimension.
    #[getter]
    fn shape<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "shape.__get__", None, |own, py| Ok(results::size(py, own.tensor(py).shape())?))
    }

    /// The type of the elements.
    #[getter]
    fn dtype<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "dtype.__get__", None, |own, py| dtype_object(py, own.tensor(py).dtype()))
    }

    /// Where the tensor lives.
    #[getter]
    fn device<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "device.__get__", None, |own, py| Ok(PyDevice::from(own.tensor(py).device())))
    }

    /// The number of dimensions.
    #[getter]
    fn ndim<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "ndim.__get__", None, |own, py| Ok(own.tensor(py).dim()))
    }

    /// The number of dimensions.
    fn dim<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "dim", None, |own, py| Ok(own.tensor(py).dim()))
    }

    fn __len__(this: &Bound<Self>) -> PyResult<usize> {
        let first = member(this, "__len__", None, |own, py| match own.tensor(py).shape().first() {
            Some(first) => Ok(crate::symbolic::size_object(py, first)?),
            None => Err(PyTypeError::new_err("len: a tensor with no dimensions has no length")),
        });
        // A symbolic size refuses to become a number, and says what to do instead.
        first?.extract()
    }

    fn __bool__(this: &Bound<Self>) -> PyResult<bool> {
        let truth =
            |tensor: Tensor| guarded(|| Ok(tensor.is_nonzero().map_err(|error| error.in_op("bool"))?));
        member(this, "__bool__", None, |own, py| truth(own.tensor(py)))?.is_truthy()
    }

    /// The one element, as a Python number.
    fn item<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "item", None, |own, py| {
            let tensor = own.tensor(py);
            guarded(|| match davy_core::capture::is_tracing() && crate::parse::is_one_integer(&tensor) {
                true => crate::symbolic::size_object(py, &tensor.to_size()?),
                false => Ok(results::number(py, tensor.item()?)?),
            })
        })
    }

    /// The elements as nested lists of Python numbers.
    fn tolist<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "tolist", None, |own, py| guarded(|| sequences::to_lists(py, &own.tensor(py))))
    }

    /// A NumPy array that shares the elements. With `force`, a tensor that requires gradients is detached first.
    #[pyo3(signature = (*, force=false))]
    fn numpy<'py>(this: &Bound<'py, Self>, force: bool) -> PyResult<Object<'py>> {
        let py = this.py();
        if watch::is_on() {
            let flag = pyo3::types::PyBool::new(py, force);
            let keywords = &[("force", flag.as_any())][..usize::from(force)];
            let call = Call { positional: std::slice::from_ref(this.as_any()), keywords };
            if let Some(answer) = offer_member("numpy", &call)? {
                return Ok(answer);
            }
        }
        guarded(|| crate::numpy::export(py, &this.get().tensor(py), force))
    }

    /// The address of the first element, or 0 if there is none. From now on the storage cannot grow.
    fn data_ptr<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "data_ptr", None, |own, py| guarded(|| Ok(pointer(&own.tensor(py))?)))
    }

    /// The whole storage, as a tensor of bytes.
    fn _storage_bytes(&self, py: Python) -> PyResult<Handle> {
        guarded(|| Ok(crate::storage::as_bytes(self.tensor(py).storage().clone())?))
    }

    /// The same number for all tensors that share a storage, while that lives.
    fn _storage_id(&self, py: Python) -> usize {
        self.tensor(py).storage().id()
    }
}

/// Libraries tell by `data_ptr` which tensors share memory. On the lazy device, whose buffers move, it is
/// a number of the storage's own, beyond any address.
fn pointer(tensor: &Tensor) -> davy_core::Result<usize> {
    match tensor.layout()? {
        layout if tensor.device() == Device::Xla && layout.numel() > 0 => {
            Ok((tensor.storage().id() << 16).wrapping_add(layout.offset() * tensor.dtype().size()))
        }
        _ => Ok(address(tensor)?.0.addr()),
    }
}

/// The first element's address, null if there is none, and whether it may be written.
pub fn address(tensor: &Tensor) -> davy_core::Result<(*mut u8, bool)> {
    let layout = tensor.layout()?;
    if layout.numel() == 0 || tensor.device() != Device::Cpu {
        return Ok((std::ptr::null_mut(), true));
    }
    let end = (layout.offset() + layout.extent()).saturating_mul(tensor.dtype().size());
    let (start, writable) = tensor.storage().expose(end)?;
    Ok((start.wrapping_add(layout.offset() * tensor.dtype().size()), writable))
}

//! `dtype`, `device`, `layout` and `memory_format`.

use std::cell::RefCell;

use davy_core::{DType, Device, MemoryFormat, modes};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyString, PyTuple};

use crate::errors::type_name;

const FORMATS: [(&str, MemoryFormat); 4] = [
    ("contiguous_format", MemoryFormat::Contiguous),
    ("preserve_format", MemoryFormat::Preserve),
    ("channels_last", MemoryFormat::ChannelsLast),
    ("channels_last_3d", MemoryFormat::ChannelsLast3d),
];
/// Programs name devices that they then find absent, so all of these can be made.
const DEVICE_TYPES: [&str; 8] = ["cpu", "meta", "cuda", "mps", "xpu", "xla", "hpu", "mtia"];

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<PyDType>()?;
    module.add_class::<PyDevice>()?;
    module.add_class::<PyLayout>()?;
    module.add_class::<PyMemoryFormat>()?;
    DType::ALL.iter().try_for_each(|&dtype| module.add(dtype.name(), dtype_object(module.py(), dtype)?))?;
    FORMATS.iter().try_for_each(|&(name, format)| module.add(name, PyMemoryFormat(format, name)))?;
    module.add("strided", PyLayout)
}

/// The type of a tensor's elements.
#[pyclass(frozen, name = "dtype", module = "davy")]
pub struct PyDType(pub DType);

pub fn dtype_object(py: Python, dtype: DType) -> PyResult<Py<PyDType>> {
    static OBJECTS: PyOnceLock<Vec<Py<PyDType>>> = PyOnceLock::new();
    let objects = OBJECTS
        .get_or_try_init(py, || DType::ALL.iter().map(|&dtype| Py::new(py, PyDType(dtype))).collect())?;
    Ok(objects[dtype as usize].clone_ref(py))
}

pub fn to_dtype(object: &Bound<PyAny>) -> Option<DType> {
    let py = object.py();
    object.cast_exact::<PyDType>().map(|dtype| dtype.get().0).ok().or_else(|| {
        let builtins = [
            (py.get_type::<PyFloat>(), DType::Float64),
            (py.get_type::<PyInt>(), DType::Int64),
            (py.get_type::<PyBool>(), DType::Bool),
            (py.get_type::<PyComplex>(), DType::Complex128),
        ];
        builtins.into_iter().find_map(|(class, dtype)| object.is(&class).then_some(dtype))
    })
}

#[pymethods]
impl PyDType {
    #[getter]
    fn is_floating_point(&self) -> bool {
        self.0.is_float()
    }

    #[getter]
    fn is_complex(&self) -> bool {
        self.0.is_complex()
    }

    #[getter]
    fn is_signed(&self) -> bool {
        !matches!(self.0, DType::Bool | DType::UInt8)
    }

    /// The type of a complex type's parts. Any other stays as it is.
    fn to_real<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        dtype_object(py, self.0.real())?.into_bound_py_any(py)
    }

    /// The complex type that holds this floating one.
    fn to_complex<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        if !self.0.is_float_or_complex() {
            return Err(PyRuntimeError::new_err(format!("to_complex: {} has no complex form", self.0)));
        }
        dtype_object(py, davy_core::promotion::promote(self.0, DType::Complex64))?.into_bound_py_any(py)
    }

    #[getter]
    fn itemsize(&self) -> usize {
        self.0.size()
    }

    fn __repr__(&self) -> String {
        format!("torch.{}", self.0)
    }

    fn __reduce__(&self) -> &'static str {
        self.0.name()
    }
}

/// How elements are stored. Every tensor is `strided`.
#[pyclass(frozen, name = "layout", module = "davy")]
pub struct PyLayout;

#[pymethods]
impl PyLayout {
    fn __repr__(&self) -> &'static str {
        "torch.strided"
    }

    fn __reduce__(&self) -> &'static str {
        "strided"
    }
}

/// The order of a tensor's elements in memory.
#[pyclass(frozen, name = "memory_format", module = "davy")]
pub struct PyMemoryFormat(pub MemoryFormat, &'static str);

#[pymethods]
impl PyMemoryFormat {
    fn __repr__(&self) -> String {
        format!("torch.{}", self.1)
    }

    fn __reduce__(&self) -> &'static str {
        self.1
    }
}

/// Where a tensor lives. As a context manager, it is the default for new tensors on this thread.
#[pyclass(frozen, eq, hash, name = "device", module = "davy")]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PyDevice {
    #[pyo3(get, name = "type")]
    kind: &'static str,
    #[pyo3(get)]
    index: Option<u16>,
}

thread_local! {
    static OUTER_DEVICES: RefCell<Vec<Device>> = const { RefCell::new(Vec::new()) };
}

impl From<Device> for PyDevice {
    fn from(device: Device) -> PyDevice {
        PyDevice { kind: device.name(), index: (device == Device::Xla).then(crate::xla::index) }
    }
}

impl PyDevice {
    fn parse(text: &str) -> PyResult<PyDevice> {
        let (kind, index) = text.split_once(':').map_or((text, None), |(kind, index)| (kind, Some(index)));
        match (DEVICE_TYPES.iter().find(|&&known| known == kind), index.map(str::parse).transpose()) {
            (Some(kind), Ok(index)) => Ok(PyDevice { kind, index }),
            _ => Err(PyRuntimeError::new_err(format!(
                "device: '{text}' is not a type, one of {}, with an optional ':index'",
                DEVICE_TYPES.join(", ")
            ))),
        }
    }

    fn read(object: &Bound<PyAny>) -> PyResult<Option<PyDevice>> {
        if let Ok(text) = object.cast::<PyString>() {
            return PyDevice::parse(text.to_str()?).map(Some);
        }
        if object.is_exact_instance_of::<PyInt>() {
            if !object.py().import("davy.cuda")?.call_method0("is_available")?.is_truthy()? {
                return Err(PyRuntimeError::new_err(format!(
                    "device {object} would be an accelerator, and there is none"
                )));
            }
            return PyDevice::parse(&format!("cuda:{}", object.str()?.to_string_lossy())).map(Some);
        }
        Ok(object.cast_exact::<PyDevice>().ok().map(|device| *device.get()))
    }

    fn present(self, py: Python) -> PyResult<Device> {
        match self.kind {
            "cpu" => Ok(Device::Cpu),
            "meta" => Ok(Device::Meta),
            "xla" | "cuda" => crate::xla::open(py, self.kind, self.index),
            kind => Err(PyRuntimeError::new_err(format!(
                "davy has no {kind} device, only cpu, meta, xla and cuda"
            ))),
        }
    }
}

pub fn to_device(object: &Bound<PyAny>) -> PyResult<Option<Device>> {
    PyDevice::read(object)?.map(|device| device.present(object.py())).transpose()
}

#[pymethods]
impl PyDevice {
    #[new]
    #[pyo3(signature = (r#type, index=None))]
    fn new(r#type: &Bound<PyAny>, index: Option<i64>) -> PyResult<PyDevice> {
        let Some(device) = PyDevice::read(r#type)? else {
            return Err(PyTypeError::new_err(format!(
                "device: expected a str or a device, not {}",
                type_name(r#type)
            )));
        };
        index.map_or(Ok(device), |index| PyDevice::parse(&format!("{}:{index}", device.__str__())))
    }

    fn __str__(&self) -> String {
        self.index.map_or(self.kind.into(), |index| format!("{}:{index}", self.kind))
    }

    fn __repr__(&self) -> String {
        format!(
            "device(type='{}'{})",
            self.kind,
            self.index.map_or(String::new(), |index| format!(", index={index}"))
        )
    }

    fn __getnewargs__(&self) -> (String,) {
        (self.__str__(),)
    }

    fn __enter__(&self, py: Python) -> PyResult<PyDevice> {
        let (outer, device) = (modes::get(), self.present(py)?);
        OUTER_DEVICES.with_borrow_mut(|stack| stack.push(outer.device));
        modes::set(modes::Modes { device, ..outer });
        Ok(*self)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<PyTuple>) {
        if let Some(device) = OUTER_DEVICES.with_borrow_mut(Vec::pop) {
            modes::set(modes::Modes { device, ..modes::get() });
        }
    }
}

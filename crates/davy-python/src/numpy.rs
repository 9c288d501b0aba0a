//! Zero-copy exchange with NumPy, through its array interface.

use davy_core::{DType, Device, Tensor, bail, ensure, error};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::errors::{Outcome, guarded, type_name};
use crate::foreign::ForeignArray;
use crate::tensor::{Handle, address};

const BYTE_ORDER: char = if cfg!(target_endian = "little") { '<' } else { '>' };

fn type_string(dtype: DType) -> Option<String> {
    let kind = match dtype {
        DType::BFloat16 => return None,
        DType::Bool => 'b',
        DType::UInt8 => 'u',
        _ if dtype.is_integer() => 'i',
        _ if dtype.is_float() => 'f',
        _ => 'c',
    };
    Some(format!("{}{kind}{}", if dtype.size() == 1 { '|' } else { BYTE_ORDER }, dtype.size()))
}

/// Whether `object` is of the NumPy class `class`. This never imports NumPy, which takes long.
pub fn is_instance(object: &Bound<PyAny>, class: &Bound<PyString>) -> PyResult<bool> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = object.py();
    let numpy = MODULES.import(py, "sys", "modules")?.get_item(intern!(py, "numpy"))?;
    let class = numpy.map(|numpy| numpy.getattr_opt(class)).transpose()?.flatten();
    class.map_or(Ok(false), |class| object.get_type().is_subclass(&class))
}

/// A tensor that shares a NumPy array's memory.
#[pyfunction]
pub fn from_numpy(ndarray: &Bound<PyAny>) -> PyResult<Handle> {
    if !is_instance(ndarray, intern!(ndarray.py(), "ndarray"))? {
        return Err(PyTypeError::new_err(format!(
            "from_numpy: expected a NumPy array, not {}",
            type_name(ndarray)
        )));
    }
    guarded(|| import(ndarray).map(Handle))
}

/// Takes a scalar too, and copies an array whose strides a tensor cannot have. Wide unsigned integers, which no
/// tensor has, are taken only on their way to the type `wanted`.
pub fn import_any(object: &Bound<PyAny>, wanted: Option<DType>) -> Outcome<Tensor> {
    let array = object.py().import("numpy")?.call_method1("asarray", (object,))?;
    let width: i64 = array.getattr("itemsize")?.extract()?;
    if let Some(wanted) = wanted.filter(|_| width > 1)
        && kind(&array)? == 'u'
    {
        let wide = if wanted.is_float_or_complex() { "float64" } else { "int64" };
        let fits = width < 8
            || wide == "float64"
            || !array.rich_compare(i64::MAX, CompareOp::Gt)?.call_method0("any")?.is_truthy()?;
        if !fits {
            return Err(
                PyOverflowError::new_err("tensor: an integer of type uint64 does not fit int64").into()
            );
        }
        return import(&array.call_method1("astype", (wide,))?);
    }
    let (shape, strides): (Vec<i64>, Vec<i64>) =
        (array.getattr("shape")?.extract()?, array.getattr("strides")?.extract()?);
    let suits = |(&size, &stride): (&i64, &i64)| stride % width.max(1) == 0 && (stride >= 0 || size == 1);
    import(&if shape.iter().zip(&strides).all(suits) { array } else { array.call_method0("copy")? })
}

/// NumPy's letter for the kind of an array's or a scalar's type.
pub fn kind(object: &Bound<PyAny>) -> PyResult<char> {
    object.getattr(intern!(object.py(), "dtype"))?.getattr(intern!(object.py(), "kind"))?.extract()
}

pub fn holds_numbers(object: &Bound<PyAny>) -> PyResult<bool> {
    Ok(is_instance(object, intern!(object.py(), "ndarray"))? && "biufc".contains(kind(object)?))
}

/// The elements of another library's array, such as a pandas Series, in an array or in lists.
pub fn offered_by<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    if !object.hasattr(intern!(object.py(), "__array__"))? {
        return Ok(None);
    }
    let array = object.py().import("numpy")?.call_method1("asarray", (object,))?;
    Ok(match kind(&array)? {
        'O' if array.getattr("ndim")?.eq(0)? => None,
        'O' => Some(array.call_method0("tolist")?),
        _ => Some(array),
    })
}

fn import(array: &Bound<PyAny>) -> Outcome<Tensor> {
    // The base class is asked, since a subclass could describe memory that it does not own.
    let descriptor = array.py().import("numpy")?.getattr("ndarray")?.getattr("__array_interface__")?;
    let interface = descriptor.call_method1("__get__", (array,))?;
    let code: String = interface.get_item("typestr")?.extract()?;
    let Some(&dtype) = DType::ALL.iter().find(|&&dtype| type_string(dtype).as_ref() == Some(&code)) else {
        let message = format!(
            "from_numpy: no tensor type matches NumPy's {}; convert with astype()",
            array.getattr("dtype")?
        );
        let swapped = !code.starts_with([BYTE_ORDER, '|']);
        return Err(
            if swapped { PyValueError::new_err(message) } else { PyTypeError::new_err(message) }.into()
        );
    };
    let (start, read_only): (usize, bool) = interface.get_item("data")?.extract()?;
    let width = dtype.size() as i64;
    let strides: Option<Vec<i64>> = interface.get_item("strides")?.extract()?;
    if let Some(strides) = strides.as_ref().filter(|strides| strides.iter().any(|stride| stride % width != 0))
    {
        let message = format!(
            "from_numpy: the strides {strides:?} are not multiples of {width} bytes; copy the array first"
        );
        return Err(PyValueError::new_err(message).into());
    }
    let foreign = ForeignArray {
        start: std::ptr::with_exposed_provenance_mut(start),
        dtype,
        shape: interface.get_item("shape")?.extract()?,
        strides: strides.map(|strides| strides.iter().map(|stride| stride / width).collect()),
        writable: !read_only,
    };
    // SAFETY: NumPy described this memory, and keeps it while the array lives, unless it is told to
    // `resize` without its check of references.
    Ok(unsafe { foreign.into_tensor(Box::new(array.clone().unbind())) }
        .map_err(|error| error.in_op("from_numpy"))?)
}

/// The base of an exported array. It keeps the storage alive.
#[pyclass(frozen, module = "davy._C")]
struct Exported {
    _tensor: Tensor,
    #[pyo3(get, name = "__array_interface__")]
    interface: Py<PyDict>,
}

fn check_exportable(tensor: &Tensor, force: bool) -> davy_core::Result<String> {
    if tensor.device() == Device::Xla {
        let error = error!(Type, "NumPy cannot share the memory of a tensor on {}", tensor.device());
        return Err(error.hint("use cpu() to copy it to the host first"));
    }
    ensure!(
        tensor.device() == Device::Cpu,
        Type,
        "a tensor on the {} device has no values to share",
        tensor.device()
    );
    let loses_grad = !force && tensor.is_tracked();
    ensure!(
        !loses_grad,
        Runtime,
        "the tensor requires gradients, which NumPy cannot carry; use detach().numpy()"
    );
    let Some(code) = type_string(tensor.dtype()) else {
        bail!(Type, "NumPy has no {}; call float() first", tensor.dtype())
    };
    Ok(code)
}

pub fn export<'py>(py: Python<'py>, tensor: &Tensor, force: bool) -> Outcome<Bound<'py, PyAny>> {
    if force && tensor.device() == Device::Xla {
        return export(py, &tensor.detach().to_with(Some(Device::Cpu), None, false, false, None)?, force);
    }
    let code = check_exportable(tensor, force).map_err(|error| error.in_op("numpy"))?;
    let (layout, numpy) = (crate::symbolic::layout_to_read(tensor)?, py.import("numpy")?);
    let shape = PyTuple::new(py, layout.sizes())?;
    if layout.numel() == 0 {
        return Ok(numpy.call_method1("empty", (shape, code))?);
    }
    let (start, writable) = address(tensor)?;
    let strides =
        layout.strides().iter().map(|stride| stride.checked_mul(tensor.dtype().size()).unwrap_or(0));
    let interface = PyDict::new(py);
    interface.set_item("version", 3)?;
    interface.set_item("typestr", code)?;
    interface.set_item("shape", shape)?;
    interface.set_item("strides", PyTuple::new(py, strides)?)?;
    interface.set_item("data", (start.expose_provenance(), !writable))?;
    Ok(numpy
        .call_method1("asarray", (Exported { _tensor: tensor.detach(), interface: interface.unbind() },))?)
}

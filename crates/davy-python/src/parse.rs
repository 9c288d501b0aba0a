//! Python objects as arguments: the one conversion for each kind.

use davy_core::schema::{Argument, Kind, Value};
use davy_core::{Dim, Scalar, Tensor, require_room};
use davy_kernels::dtype::Complex64;
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyList, PyRange, PyString, PyTuple};

use crate::errors::{Failure, Outcome, type_name};
use crate::generator::PyGenerator;
use crate::symbolic::Symbolic;
use crate::tensor::to_tensor;
use crate::types::{PyLayout, PyMemoryFormat, to_device, to_dtype};

/// `None` if `object` is not of that kind.
#[inline]
pub fn convert(kind: Kind, object: &Bound<PyAny>) -> Outcome<Option<Value>> {
    match kind {
        Kind::Tensor => Ok(to_tensor(object).map(Value::Tensor)),
        Kind::Operand => match to_tensor(object) {
            Some(tensor) => Ok(Some(Value::Tensor(tensor))),
            None => Ok(to_number(object)?.map(Value::Scalar)),
        },
        _ => convert_other(kind, object),
    }
}

fn convert_other(kind: Kind, object: &Bound<PyAny>) -> Outcome<Option<Value>> {
    Ok(match kind {
        Kind::Tensor | Kind::Operand => return convert(kind, object),
        Kind::Scalar => to_scalar(object)?.map(Value::Scalar),
        Kind::Bool => match object.cast_exact::<PyBool>() {
            Ok(flag) => Some(Value::Bool(flag.is_true())),
            Err(_) => to_number(object)?
                .and_then(|x| if let Scalar::Bool(x) = x { Some(Value::Bool(x)) } else { None }),
        },
        Kind::Int => to_int(object)?.map(Value::Int),
        Kind::Float => to_float(object)?.map(Value::Float),
        Kind::Dim => to_dim(object)?.map(Value::Dim),
        Kind::Ints if !is_list(object) => return convert_spread(kind, [object.clone()].into_iter()),
        Kind::OptionalInts if !is_list(object) => to_int(object)?.map(|x| Value::OptionalInts(vec![Some(x)])),
        Kind::Tensors | Kind::Ints | Kind::OptionalInts | Kind::Floats | Kind::Dims => {
            return match (object.cast::<PyTuple>(), object.cast::<PyList>()) {
                (Ok(tuple), _) => convert_spread(kind, tuple.iter()),
                (_, Ok(list)) => convert_spread(kind, list.iter()),
                _ => Ok(None),
            };
        }
        Kind::Str => object.cast::<PyString>().ok().map(|text| Value::Str(text.to_string_lossy().into())),
        Kind::DType => to_dtype(object).map(Value::DType),
        Kind::Device => to_device(object)?.map(Value::Device),
        Kind::Layout => object.is_exact_instance_of::<PyLayout>().then_some(Value::None),
        Kind::MemoryFormat => {
            object.cast_exact::<PyMemoryFormat>().ok().map(|format| Value::MemoryFormat(format.get().0))
        }
        Kind::Generator => {
            object.cast::<PyGenerator>().ok().map(|generator| Value::Generator(generator.get().0.clone()))
        }
    })
}

pub fn is_list(object: &Bound<PyAny>) -> bool {
    !object.is_exact_instance_of::<PyInt>()
        && (object.is_instance_of::<PyTuple>() || object.is_instance_of::<PyList>())
}

/// A list of the given kind from its items.
pub fn convert_spread<'py>(
    kind: Kind,
    items: impl Iterator<Item = Bound<'py, PyAny>>,
) -> Outcome<Option<Value>> {
    /// What an op may hold for each item of a list: its copies, and for a tensor its lock and its view.
    const BYTES_EACH: usize = 256;
    require_room(items.size_hint().0, BYTES_EACH)?;
    fn all<'py, T, C: Default + Extend<T>>(
        items: impl Iterator<Item = Bound<'py, PyAny>>,
        convert: impl Fn(&Bound<PyAny>) -> Outcome<Option<T>>,
    ) -> Outcome<Option<C>> {
        let mut list = C::default();
        for item in items {
            let Some(value) = convert(&item)? else { return Ok(None) };
            list.extend([value]);
        }
        Ok(Some(list))
    }
    Ok(match kind {
        Kind::Tensors => all(items, |item| Ok(to_tensor(item)))?.map(Value::Tensors),
        Kind::OptionalInts => {
            let convert =
                |item: &Bound<PyAny>| Ok(if item.is_none() { Some(None) } else { to_int(item)?.map(Some) });
            all(items, convert)?.map(Value::OptionalInts)
        }
        Kind::Floats => all(items, to_float)?.map(Value::Floats),
        Kind::Dims => all(items, to_dim)?.map(Value::Dims),
        _ => all(items, to_int)?.map(Value::Ints),
    })
}

/// A number of Python's or NumPy's.
#[inline]
pub fn to_number(object: &Bound<PyAny>) -> Outcome<Option<Scalar>> {
    match python_number(object)? {
        None if crate::numpy::is_instance(object, intern!(object.py(), "generic"))? => numpy_number(object),
        number => Ok(number),
    }
}

/// An extended-precision number is its own item, and so is none. Nor is a time, whose item may be an integer.
fn numpy_number(object: &Bound<PyAny>) -> Outcome<Option<Scalar>> {
    if matches!(crate::numpy::kind(object)?, 'm' | 'M') {
        return Ok(None);
    }
    python_number(&object.call_method0(intern!(object.py(), "item"))?)
}

#[inline]
fn python_number(object: &Bound<PyAny>) -> Outcome<Option<Scalar>> {
    Ok(Some(if let Ok(number) = object.cast_exact::<PyFloat>() {
        Scalar::Float(number.value())
    } else if let Ok(flag) = object.cast_exact::<PyBool>() {
        Scalar::Bool(flag.is_true())
    } else if object.is_instance_of::<PyInt>() {
        Scalar::Int(exact_int(object)?)
    } else if let Ok(number) = object.cast::<PyFloat>() {
        Scalar::Float(number.value())
    } else if let Ok(number) = object.cast::<PyComplex>() {
        Scalar::Complex(Complex64::new(number.real(), number.imag()))
    } else {
        return Ok(None);
    }))
}

/// Python refuses to write out an integer of thousands of digits.
pub fn shown(integer: &Bound<PyAny>) -> String {
    integer.str().map_or("(too long to show)".into(), |text| text.to_string())
}

fn exact_int(object: &Bound<PyAny>) -> PyResult<i64> {
    object.extract().map_err(|error: PyErr| match error.is_instance_of::<PyOverflowError>(object.py()) {
        true => PyOverflowError::new_err(format!("the integer {} does not fit 64 bits", shown(object))),
        false => error,
    })
}

/// A number, or a tensor that can stand for one without losing a gradient.
fn to_scalar(object: &Bound<PyAny>) -> Outcome<Option<Scalar>> {
    let Some(tensor) = to_tensor(object) else { return to_number(object) };
    Ok((tensor.dim() == 0 && !tensor.is_tracked()).then(|| tensor.item()).transpose()?)
}

fn to_float(object: &Bound<PyAny>) -> Outcome<Option<f64>> {
    Ok(to_scalar(object)?.filter(|number| !matches!(number, Scalar::Complex(_))).map(Scalar::to))
}

pub fn is_one_integer(tensor: &Tensor) -> bool {
    tensor.numel() == 1 && tensor.dtype().is_integer()
}

/// Anything with `__index__`, except a bool.
#[inline]
pub fn to_int(object: &Bound<PyAny>) -> Outcome<Option<i64>> {
    if object.is_exact_instance_of::<PyInt>() {
        return Ok(Some(exact_int(object)?));
    }
    if let Some(tensor) = to_tensor(object) {
        return Ok(is_one_integer(&tensor).then(|| tensor.item()).transpose()?.map(Scalar::to));
    }
    if object.is_exact_instance_of::<PyBool>() || object.is_instance_of::<PyRange>() {
        return Ok(None);
    }
    match exact_int(object) {
        Err(error) if error.is_instance_of::<PyTypeError>(object.py()) => Ok(None),
        result => Ok(Some(result?)),
    }
}

#[inline]
pub fn to_dim(object: &Bound<PyAny>) -> Outcome<Option<Dim>> {
    if object.is_exact_instance_of::<PyInt>() {
        return Ok(Some(exact_int(object)?.into()));
    }
    if let Ok(size) = object.cast::<Symbolic>() {
        return Ok(Some(size.get().0.clone()));
    }
    if let Some(tensor) = to_tensor(object).filter(is_one_integer) {
        return Ok(Some(tensor.to_size()?));
    }
    Ok(to_int(object)?.map(Dim::from))
}

/// How a kind is written in annotations and messages.
pub fn annotation(kind: Kind) -> &'static str {
    match kind {
        Kind::Tensor => "Tensor",
        Kind::Tensors => "Sequence[Tensor]",
        Kind::Operand => "Tensor | Number",
        Kind::Scalar => "Number",
        Kind::Bool => "bool",
        Kind::Int | Kind::Dim => "int",
        Kind::Float => "float",
        Kind::Ints => "int | Sequence[int]",
        Kind::OptionalInts => "int | Sequence[int | None]",
        Kind::Floats => "Sequence[float]",
        Kind::Dims => "Sequence[int]",
        Kind::Str => "str",
        Kind::DType => "dtype",
        Kind::Device => "device | str",
        Kind::Layout => "layout",
        Kind::MemoryFormat => "memory_format",
        Kind::Generator => "Generator",
    }
}

/// A parameter of a hand-written function, converted as an op's would be.
pub struct Parsed<T>(pub T);

impl<'a, 'py, T: for<'v> Argument<'v>> FromPyObject<'a, 'py> for Parsed<T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        let kind = <T as Argument>::KIND;
        let refuse =
            || PyTypeError::new_err(format!("expected {}, not {}", annotation(kind), type_name(&object)));
        Ok(Parsed(T::read(&convert(kind, &object)?.ok_or_else(refuse)?)))
    }
}

/// Any sequence of the user's. PyO3 would allocate for whatever length it claims, and abort if that failed.
pub struct Items<T>(pub Vec<T>);

impl<'a, 'py, T: FromPyObjectOwned<'py>> FromPyObject<'a, 'py> for Items<T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        require_room(object.len()?, size_of::<T>()).map_err(Failure::from)?;
        object.extract().map(Items)
    }
}

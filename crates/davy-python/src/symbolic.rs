//! Symbolic sizes as Python objects. `davy._symbolic` builds `SymInt` and its kin on these.

use davy_core::dim::Condition;
use davy_core::schema::Value;
use davy_core::{Device, Dim, Tensor, capture, error};
use davy_kernels::layout::Layout;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use pyo3::{IntoPyObjectExt, intern};

use crate::errors::{Outcome, guarded};
use crate::overrides::Object;
use crate::parse::Parsed;
use crate::results;
use crate::tensor::{Handle, PyTensor};

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Symbolic>()?;
    module.add_function(wrap_pyfunction!(_combine_sizes, module)?)?;
    module.add_function(wrap_pyfunction!(_compare_sizes, module)?)?;
    module.add_function(wrap_pyfunction!(_size_as_tensor, module)?)
}

/// The base of `SymInt`.
#[pyclass(frozen, subclass, name = "_Symbolic", module = "davy._C")]
pub struct Symbolic(pub Dim);

#[pymethods]
impl Symbolic {
    #[new]
    fn new(size: &Bound<Symbolic>) -> Symbolic {
        Symbolic(size.get().0.clone())
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

/// An `int`, or a `SymInt`.
#[inline]
pub fn size_object<'py>(py: Python<'py>, size: &Dim) -> Outcome<Object<'py>> {
    static SYM_INT: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    Ok(match size {
        Dim::Symbolic(_) => {
            SYM_INT.import(py, "davy._symbolic", "SymInt")?.call1((Symbolic(size.clone()),))?
        }
        _ => size.known()?.into_bound_py_any(py)?,
    })
}

pub fn is_symbolic(object: &Object) -> PyResult<bool> {
    Ok(capture::is_tracing() && object.get_type().hasattr(intern!(object.py(), "_as_operand"))?)
}

/// What stands for a symbolic number in an op on `arguments`. Any other object stands for itself.
pub fn as_operand<'py>(object: &Object<'py>, arguments: &[Object<'py>]) -> PyResult<Object<'py>> {
    if !is_symbolic(object)? {
        return Ok(object.clone());
    }
    let tensors: Vec<_> = arguments.iter().filter(|argument| argument.is_instance_of::<PyTensor>()).collect();
    object.call_method1("_as_operand", (tensors,))
}

/// The layout of a tensor whose values are wanted. In an export, their absence is the better error.
pub fn layout_to_read(tensor: &Tensor) -> davy_core::Result<&Layout> {
    tensor.layout().or_else(|symbolic| tensor.read(|_| Err(symbolic)))
}

#[pyfunction]
fn _combine_sizes<'py>(py: Python<'py>, how: &str, a: Parsed<Dim>, b: Parsed<Dim>) -> PyResult<Object<'py>> {
    let (Parsed(a), Parsed(b)) = (a, b);
    guarded(|| {
        let size = match how {
            "+" => a + b,
            "-" => a - b,
            "*" => a * b,
            "//" => a.floor_div(b),
            "%" => a.modulo(b),
            "min" => a.min(b),
            "max" => a.max(b),
            _ => Err(error!(Value, "sizes have no operator '{how}'"))?,
        };
        results::object(py, Value::Dim(size))
    })
}

/// Whether `a == b`, or else `a <= b`, is `wanted`: by "proof" alone, or also by "example", or also by
/// "assumption". `None` if those means do not settle it.
#[pyfunction]
fn _compare_sizes(
    a: Parsed<Dim>,
    b: Parsed<Dim>,
    equal: bool,
    wanted: bool,
    by: &str,
) -> PyResult<Option<bool>> {
    let condition = if equal { Condition::Equal(a.0, b.0) } else { Condition::AtMost(a.0, b.0) };
    guarded(|| {
        let condition = if wanted { condition } else { condition.negation() };
        Ok(match by {
            "assumption" => Some(condition.require()),
            "example" => condition.decide(),
            _ => condition.proved(),
        })
    })
}

#[pyfunction]
fn _size_as_tensor(size: Parsed<Dim>) -> PyResult<Handle> {
    guarded(|| Ok(Handle(Tensor::of_size(size.0, Device::Cpu)?)))
}

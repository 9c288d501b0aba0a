//! Values as Python objects.

use davy_core::schema::Value;
use davy_core::{Dim, Scalar};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyComplex, PyTuple};

use crate::errors::Outcome;
use crate::symbolic::size_object;
use crate::tensor::wrap;
use crate::types::dtype_object;

pub fn number(py: Python<'_>, number: Scalar) -> PyResult<Bound<'_, PyAny>> {
    match number {
        Scalar::Bool(value) => value.into_bound_py_any(py),
        Scalar::Int(value) => value.into_bound_py_any(py),
        Scalar::Complex(value) => Ok(PyComplex::from_doubles(py, value.re, value.im).into_any()),
        other => other.to::<f64>().into_bound_py_any(py),
    }
}

fn sizes<'py>(py: Python<'py>, sizes: &[Dim]) -> Outcome<Bound<'py, PyTuple>> {
    let objects = sizes.iter().map(|size| size_object(py, size));
    Ok(PyTuple::new(py, objects.collect::<Outcome<smallvec::SmallVec<[_; 8]>>>()?)?)
}

pub fn size<'py>(py: Python<'py>, shape: &[Dim]) -> Outcome<Bound<'py, PyAny>> {
    static SIZE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Ok(SIZE.import(py, "davy._types", "unchecked_size")?.call1((sizes(py, shape)?,))?)
}

pub fn object(py: Python<'_>, value: Value) -> Outcome<Bound<'_, PyAny>> {
    Ok(match value {
        Value::Missing | Value::None => py.None().into_bound(py),
        Value::Tensor(tensor) => wrap(py, tensor)?,
        Value::Tensors(tensors) => {
            PyTuple::new(py, tensors.into_iter().map(crate::tensor::Handle))?.into_any()
        }
        Value::Scalar(value) => number(py, value)?,
        Value::Bool(value) => value.into_bound_py_any(py)?,
        Value::Int(value) => value.into_bound_py_any(py)?,
        Value::Float(value) => value.into_bound_py_any(py)?,
        Value::Dim(dim) => size_object(py, &dim)?,
        Value::Dims(shape) => size(py, &shape)?,
        Value::Strides(strides) => sizes(py, &strides)?.into_any(),
        Value::DType(dtype) => dtype_object(py, dtype)?.into_bound_py_any(py)?,
        _ => unreachable!("no op gives a value of another kind"),
    })
}

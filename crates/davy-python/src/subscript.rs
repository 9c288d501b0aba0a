//! `tensor[...]`.

use davy_core::schema::{Argument, Kind, Value};
use davy_core::{DType, Dim, Operand, Scalar, Tensor};
use davy_ops::{Index, IndexingOps};
use pyo3::exceptions::{PyIndexError, PyOverflowError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyList, PySlice, PyTuple};
use smallvec::SmallVec;

use crate::errors::{Outcome, guarded, type_name};
use crate::overloads::Call;
use crate::overrides::{member, offer_member};
use crate::parse::{convert, shown, to_dim, to_number};
use crate::sequences::{from_any_width, is_sequence};
use crate::symbolic::{Symbolic, as_operand};
use crate::tensor::{PyTensor, to_tensor, wrap_from};
use crate::watch;

/// A part of a slice. Python lets these be any integer, so a huge one is clamped.
fn bound(part: Bound<PyAny>, open: i64) -> Outcome<Dim> {
    if part.is_none() {
        return Ok(open.into());
    }
    if !part.is_exact_instance_of::<PyInt>()
        && (part.is_instance_of::<Symbolic>() || part.is_instance_of::<PyTensor>())
        && let Some(size) = to_dim(&part)?
    {
        return Ok(size);
    }
    match part.extract::<i64>() {
        Ok(value) => Ok(value.into()),
        Err(error) if error.is_instance_of::<PyOverflowError>(part.py()) => {
            Ok(if part.lt(0)? { -i64::MAX } else { i64::MAX }.into())
        }
        Err(error) if !error.is_instance_of::<PyTypeError>(part.py()) => Err(error.into()),
        Err(_) => Err(PyTypeError::new_err(format!(
            "index: a slice takes integers or None, not {}",
            type_name(&part)
        ))
        .into()),
    }
}

fn entry(object: &Bound<PyAny>) -> Outcome<Index> {
    let py = object.py();
    if let Ok(slice) = object.cast_exact::<PySlice>() {
        return Ok(Index::Range {
            start: bound(slice.getattr(intern!(py, "start"))?, 0)?,
            end: bound(slice.getattr(intern!(py, "stop"))?, i64::MAX)?,
            step: bound(slice.getattr(intern!(py, "step"))?, 1)?.known()?,
        });
    }
    Ok(if object.is_exact_instance_of::<PyInt>() {
        let refuse = |_| PyIndexError::new_err(format!("index: {} does not fit 64 bits", shown(object)));
        Index::At(object.extract::<i64>().map_err(refuse)?.into())
    } else if object.is_none() {
        Index::NewAxis
    } else if object.is(py.Ellipsis()) {
        Index::Ellipsis
    } else if let Some(tensor) = to_tensor(object) {
        Index::Tensor(tensor)
    } else if let Ok(size) = object.cast::<Symbolic>() {
        Index::At(size.get().0.clone())
    } else if is_sequence(object)? {
        let tensor = from_any_width(object)?;
        // Lists hold positions unless they hold bools, and an empty one has no type of its own.
        let positions = tensor.numel() == 0 && tensor.dtype().is_float()
            || tensor.dtype().is_integer() && tensor.dtype() != DType::UInt8;
        Index::Tensor(if positions { tensor.to_dtype(DType::Int64)? } else { tensor })
    } else if let Some(flag @ Scalar::Bool(_)) = to_number(object)? {
        Index::Tensor(Tensor::full(&[], flag)?)
    } else {
        let rule =
            "an index must be an integer, a slice, None, ..., or a sequence or tensor of integers or bools";
        Index::At(
            to_dim(object)?
                .ok_or_else(|| PyIndexError::new_err(format!("index: {rule}, not {}", type_name(object))))?,
        )
    })
}

/// A short list that holds a slice, a sequence or the like is an old way to write a tuple.
fn stands_for_tuple(list: &Bound<PyList>) -> Outcome<bool> {
    for item in list.iter().take_while(|_| list.len() < 32) {
        let structured = item.is_none() || item.is(list.py().Ellipsis()) || item.is_instance_of::<PySlice>();
        if structured || item.is_instance_of::<PyTensor>() || is_sequence(&item)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn entries(subscript: &Bound<PyAny>) -> Outcome<SmallVec<[Index; 4]>> {
    match (subscript.cast::<PyTuple>(), subscript.cast::<PyList>()) {
        (Ok(tuple), _) => tuple.iter().map(|item| entry(&item)).collect(),
        (_, Ok(list)) if stands_for_tuple(list)? => list.iter().map(|item| entry(&item)).collect(),
        _ => Ok(smallvec::smallvec![entry(subscript)?]),
    }
}

#[pymethods]
impl PyTensor {
    fn __getitem__<'py>(
        this: &Bound<'py, Self>,
        subscript: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        member(this, "__getitem__", Some(subscript), |own, py| {
            guarded(|| Ok(wrap_from(py, own.tensor(py).get(&entries(subscript)?)?, Some(this.as_any()))?))
        })
    }

    fn __setitem__<'py>(
        this: &Bound<'py, Self>,
        subscript: &Bound<'py, PyAny>,
        value: &Bound<'py, PyAny>,
    ) -> PyResult<()> {
        if watch::is_on() {
            let positional = &[this.as_any().clone(), subscript.clone(), value.clone()];
            if offer_member("__setitem__", &Call { positional, keywords: &[] })?.is_some() {
                return Ok(());
            }
        }
        guarded(|| {
            let refuse = || {
                PyTypeError::new_err(format!(
                    "index assignment: the value must be a tensor or a number, not {}",
                    type_name(value)
                ))
            };
            let value: Value = match convert(Kind::Operand, value)? {
                Some(value) => value,
                None => convert(Kind::Operand, &as_operand(value, &[this.clone().into_any()])?)?
                    .ok_or_else(refuse)?,
            };
            Ok(this.get().tensor(subscript.py()).set(&entries(subscript)?, Operand::read(&value))?)
        })
    }
}

//! Tensors from nested Python sequences, and back.

use std::collections::HashMap;

use davy_core::{DType, Device, Dim, Scalar, Tensor, modes, promotion};
use davy_kernels::memory::{OutOfMemory, Scratch};
use davy_kernels::with_lane;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyList, PyString};
use pyo3::{ffi, intern};

use crate::errors::{Outcome, guarded, type_name};
use crate::parse::{Parsed, is_list, to_number};
use crate::symbolic::{as_operand, is_symbolic, layout_to_read};
use crate::tensor::{Handle, PyTensor, to_tensor};
use crate::{numpy, results};

/// As many levels as a tensor has dimensions at most.
const MAX_DEPTH: usize = 64;
/// What an item of a list costs even if its object is shared, as small integers are.
const LEAST_OBJECT_BYTES: usize = 8;

pub fn is_sequence(object: &Bound<PyAny>) -> PyResult<bool> {
    // SAFETY: any live object may be asked.
    let has_items = || unsafe { ffi::PySequence_Check(object.as_ptr()) } == 1;
    let is_text = || object.is_instance_of::<PyString>() || object.is_instance_of::<PyBytes>();
    Ok(is_list(object)
        || (has_items() && !is_text() && !numpy::is_instance(object, intern!(object.py(), "generic"))?))
}

/// Now and then in a loop, at its second turn for a start, so that nested loops cannot all be too short.
fn heed_signals(py: Python, turn: usize) -> PyResult<()> {
    if turn % 1024 == 1 { py.check_signals() } else { Ok(()) }
}

#[derive(Default)]
struct Collector {
    numbers: Vec<Scalar>,
    /// The length at each level seen so far.
    shape: Vec<usize>,
    /// The level at which the numbers are, once one has been seen.
    depth: Option<usize>,
    dtype: Option<DType>,
    /// The sequences without numbers that have been walked, by address and level. Each is kept alive.
    hollow: HashMap<(usize, usize), Py<PyAny>>,
}

impl Collector {
    fn note_length(&mut self, level: usize, len: usize) -> PyResult<()> {
        if level >= MAX_DEPTH {
            return Err(PyValueError::new_err(format!(
                "tensor: sequences may be nested {MAX_DEPTH} deep at most"
            )));
        }
        if self.depth.is_some_and(|depth| level >= depth) {
            return Err(PyTypeError::new_err(format!(
                "tensor: level {level} holds both numbers and sequences"
            )));
        }
        if level == self.shape.len() {
            self.shape.push(len);
        }
        let expected = self.shape[level];
        (len == expected).then_some(()).ok_or_else(|| {
            PyValueError::new_err(format!(
                "tensor: the sequences at level {level} must have one length, but have {expected} and {len}"
            ))
        })
    }

    fn note_numbers(&mut self, level: usize, dtype: DType, count: usize) -> Outcome<()> {
        if level != self.shape.len() {
            return Err(PyTypeError::new_err(format!(
                "tensor: level {level} holds both numbers and sequences"
            ))
            .into());
        }
        // The first number settles the shape, so data that cannot fit is refused before it is walked.
        let count = match self.depth.replace(level) {
            None => self.shape.iter().fold(1usize, |total, &size| total.saturating_mul(size)),
            Some(_) => count,
        };
        self.dtype = Some(self.dtype.map_or(dtype, |seen| promotion::promote(seen, dtype)));
        let refused = |_| davy_core::Error::from(OutOfMemory(count.saturating_mul(size_of::<Scalar>())));
        Ok(self.numbers.try_reserve(count).map_err(refused)?)
    }

    fn visit(&mut self, object: &Bound<PyAny>, level: usize) -> Outcome<()> {
        if !is_list(object) {
            if let Some(tensor) = array_like(object)? {
                // In a list, a tensor with one element stands for a number, whatever its shape.
                let is_number = tensor.numel() == 1 && object.is_instance_of::<PyTensor>();
                return self.visit_tensor(&if is_number { tensor.reshape(&[])? } else { tensor }, level);
            }
            if let Some(number) = to_number(object)? {
                self.note_numbers(level, number.dtype(), 1)?;
                self.numbers.push(number);
                return Ok(());
            }
            if !is_sequence(object)? {
                let message = format!(
                    "tensor: the data must be numbers or sequences of them, not {}",
                    type_name(object)
                );
                return Err(PyTypeError::new_err(message).into());
            }
        }
        let len = object.len()?;
        self.note_length(level, len)?;
        // With no numbers to run out of memory, a list that repeats one list at each level would take for ever.
        let key = (object.as_ptr().addr(), level);
        if len > 0 && self.shape.contains(&0) && self.hollow.insert(key, object.clone().unbind()).is_some() {
            return Ok(());
        }
        (0..len).try_for_each(|index| {
            heed_signals(object.py(), index)?;
            self.visit(&object.get_item(index)?, level + 1)
        })
    }

    fn visit_tensor(&mut self, tensor: &Tensor, mut level: usize) -> Outcome<()> {
        let layout = tensor.layout()?;
        for &size in layout.sizes() {
            self.note_length(level, size)?;
            level += 1;
        }
        self.note_numbers(level, tensor.dtype(), layout.numel())?;
        with_lane!(tensor.dtype(), T => self.numbers.extend(tensor.to_vec::<T>()?.into_iter().map(Scalar::of)));
        Ok(())
    }
}

/// A tensor, or a NumPy array or scalar as one; each has a type of its own.
fn array_like(object: &Bound<PyAny>) -> Outcome<Option<Tensor>> {
    let py = object.py();
    if object.is_exact_instance_of::<PyFloat>() || object.is_instance_of::<PyInt>() {
        return Ok(None);
    }
    if numpy::is_instance(object, intern!(py, "ndarray"))?
        || numpy::is_instance(object, intern!(py, "generic"))?
    {
        return numpy::import_any(object).map(Some);
    }
    if is_symbolic(object)? {
        return Ok(to_tensor(&as_operand(object, &[])?));
    }
    Ok(to_tensor(object).map(|tensor| tensor.detach()))
}

/// A tensor on the CPU with the values of `data`. Unless `copy`, it shares an array's or a tensor's memory where it can.
pub fn from_data(data: &Bound<PyAny>, dtype: Option<DType>, copy: bool) -> Outcome<Tensor> {
    if let Some(tensor) = array_like(data)? {
        let convert = || tensor.to_with(None, dtype, false, copy, None);
        // An array may change as soon as this returns, so its copy cannot wait in a graph.
        let is_array = tensor.storage().is_exposed() && !data.is_instance_of::<PyTensor>();
        return Ok(if is_array { davy_core::capture::suspended(convert) } else { convert() }?);
    }
    let mut collector = Collector::default();
    collector.visit(data, 0)?;
    let dtype = dtype.or(collector.dtype).unwrap_or_else(modes::default_dtype);
    if !dtype.is_float_or_complex() || collector.dtype.is_some_and(DType::is_complex) {
        collector
            .numbers
            .iter()
            .try_for_each(|number| number.check_fits(dtype))
            .map_err(|error| error.in_op("tensor"))?;
    }
    let shape: Vec<Dim> = collector.shape.iter().map(|&size| size.into()).collect();
    Ok(davy_kernels::with_element!(dtype, T => {
        let mut elements = Scratch::<T>::new(collector.numbers.len()).map_err(davy_core::Error::from)?;
        elements.iter_mut().zip(collector.numbers).for_each(|(element, number)| *element = number.to());
        Tensor::from_slice(&elements, &shape)
    })?)
}

#[pyfunction]
pub fn _from_data(
    data: &Bound<PyAny>,
    dtype: Option<Parsed<DType>>,
    device: Option<Parsed<Device>>,
    copy: bool,
) -> PyResult<Handle> {
    guarded(|| {
        let tensor = from_data(data, dtype.map(|dtype| dtype.0), copy)?;
        let device = device.map(|device| device.0).or(to_tensor(data).map(|source| source.device()));
        let device = device.unwrap_or_else(modes::default_device);
        Ok(Handle(tensor.to_with(Some(device), None, false, false, None)?))
    })
}

pub fn to_lists<'py>(py: Python<'py>, tensor: &Tensor) -> Outcome<Bound<'py, PyAny>> {
    fn nest<'py>(
        py: Python<'py>,
        sizes: &[usize],
        numbers: &mut dyn Iterator<Item = Scalar>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let Some((&len, inner)) = sizes.split_first() else {
            return results::number(py, numbers.next().expect("the sizes count the numbers"));
        };
        // At its full length from the start, so that one which cannot fit is refused at once.
        let list = PyList::new(py, [py.None()])?.as_sequence().repeat(len)?.cast_into::<PyList>()?;
        for index in 0..len {
            heed_signals(py, index)?;
            list.set_item(index, nest(py, inner, numbers)?)?;
        }
        Ok(list.into_any())
    }
    let (sizes, name) = (layout_to_read(tensor)?.sizes(), |error: davy_core::Error| error.in_op("tolist"));
    // The objects of the fullest level: the numbers, or in an empty tensor the innermost lists.
    let objects = sizes.iter().take_while(|&&size| size > 0).product();
    davy_core::require_room(objects, LEAST_OBJECT_BYTES).map_err(name)?;
    Ok(match tensor.dtype() {
        DType::Bool => nest(
            py,
            sizes,
            &mut tensor.to_vec::<u8>().map_err(name)?.into_iter().map(|byte| Scalar::Bool(byte != 0)),
        ),
        dtype => {
            with_lane!(dtype, T => nest(py, sizes, &mut tensor.to_vec::<T>().map_err(name)?.into_iter().map(Scalar::of)))
        }
    }?)
}

//! Tensors from nested Python sequences, and back.

use std::collections::HashMap;
use std::iter::zip;

use bytemuck::{cast_slice, cast_slice_mut};
use davy_core::{DType, Device, Dim, Error, MAX_RANK, Scalar, Tensor, modes, promotion};
use davy_kernels::dtype::convert;
use davy_kernels::memory::{OutOfMemory, Scratch};
use davy_kernels::{list, with_element, with_lane};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyList, PyString};
use pyo3::{ffi, intern};

use crate::errors::{Outcome, guarded, type_name};
use crate::parse::{Parsed, is_list, to_int, to_number};
use crate::symbolic::{as_operand, is_symbolic, layout_to_read};
use crate::tensor::{Handle, PyTensor, to_tensor};
use crate::{numpy, results};

/// A smaller array costs less as single numbers.
const LONG_ARRAY: usize = 8;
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

/// A copy of an array's elements, which come after so many of the single numbers.
struct Array {
    after: usize,
    dtype: DType,
    bytes: Scratch<u8>,
}

#[derive(Default)]
struct Collector {
    /// The type that the data is read for, if one is known.
    wanted: Option<DType>,
    numbers: Vec<Scalar>,
    arrays: Vec<Array>,
    /// The error of an integer past 64 bits, which only a floating type can hold.
    overflow: Option<PyErr>,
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
        if level >= MAX_RANK {
            return Err(PyValueError::new_err(format!(
                "tensor: sequences may be nested {MAX_RANK} deep at most"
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

    /// `count` of them are to be kept as single numbers.
    fn note_numbers(&mut self, level: usize, dtype: DType, count: usize) -> Outcome<()> {
        if level != self.shape.len() {
            return Err(PyTypeError::new_err(format!(
                "tensor: level {level} holds both numbers and sequences"
            ))
            .into());
        }
        // The first number settles the shape, so data that cannot fit is refused before it is walked.
        let total = || self.shape.iter().fold(1usize, |total, &size| total.saturating_mul(size));
        let count = match self.depth.replace(level) {
            None if count == 0 => davy_core::require_room(total(), dtype.size()).map(|()| 0)?,
            None => total(),
            Some(_) => count,
        };
        self.dtype = Some(self.dtype.map_or(dtype, |seen| promotion::promote(seen, dtype)));
        let refused = |_| Error::from(OutOfMemory(count.saturating_mul(size_of::<Scalar>())));
        Ok(self.numbers.try_reserve(count).map_err(refused)?)
    }

    fn number(&mut self, object: &Bound<PyAny>) -> Outcome<Option<(Scalar, DType)>> {
        let py = object.py();
        let number = match (to_number(object).map_err(PyErr::from), self.wanted) {
            (Err(error), _) if error.is_instance_of::<PyOverflowError>(py) => {
                self.overflow.get_or_insert(error);
                return Ok(Some((Scalar::Float(object.extract()?), DType::Int64)));
            }
            // Such as a `Decimal`, which has no type of its own.
            (Ok(None), Some(wanted)) if !is_sequence(object)? => match wanted.is_float_or_complex() {
                true if object.hasattr(intern!(py, "__float__"))? => Some(Scalar::Float(object.extract()?)),
                _ => to_int(object)?.map(Scalar::Int),
            },
            (number, _) => number?,
        };
        Ok(number.map(|number| (number, number.dtype())))
    }

    fn visit(&mut self, object: &Bound<PyAny>, level: usize) -> Outcome<()> {
        if !is_list(object) {
            if let Some(tensor) = array_like(object, self.wanted)? {
                // In a list, a tensor with one element stands for a number, whatever its shape.
                let is_number = tensor.numel() == 1 && object.is_instance_of::<PyTensor>();
                return self.visit_tensor(&if is_number { tensor.reshape(&[])? } else { tensor }, level);
            }
            if let Some((number, dtype)) = self.number(object)? {
                self.note_numbers(level, dtype, 1)?;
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
            if let Some(array) = numpy::offered_by(object)? {
                return self.visit(&array, level);
            }
        }
        let len = object.len()?;
        self.note_length(level, len)?;
        // With no numbers to run out of memory, a list that repeats one list at each level would take for ever.
        let key = (object.as_ptr().addr(), level);
        if len > 0 && self.shape.contains(&0) && self.hollow.insert(key, object.clone().unbind()).is_some() {
            return Ok(());
        }
        // Subscripts would not do: those of a pandas Series are labels.
        let mut items = object.try_iter()?;
        let miscounted =
            || PyValueError::new_err(format!("tensor: a sequence of length {len} has other items"));
        for index in 0..len {
            heed_signals(object.py(), index)?;
            self.visit(&items.next().ok_or_else(miscounted)??, level + 1)?;
        }
        // An old sequence may be endless, since it need not refuse a subscript past its length.
        let is_longer = !is_list(object) && object.hasattr("__iter__")? && items.next().is_some();
        if is_longer { Err(miscounted().into()) } else { Ok(()) }
    }

    fn visit_tensor(&mut self, tensor: &Tensor, mut level: usize) -> Outcome<()> {
        let layout = tensor.layout()?;
        for &size in layout.sizes() {
            self.note_length(level, size)?;
            level += 1;
        }
        let (dtype, count) = (tensor.dtype(), layout.numel());
        if count < LONG_ARRAY {
            self.note_numbers(level, dtype, count)?;
            with_lane!(dtype, T => self.numbers.extend(tensor.to_vec::<T>()?.into_iter().map(Scalar::of)));
            return Ok(());
        }
        self.note_numbers(level, dtype, 0)?;
        let mut bytes = Scratch::new(count.saturating_mul(dtype.size())).map_err(Error::from)?;
        with_element!(dtype, T => bytes.copy_from_slice(cast_slice(&tensor.to_vec::<T>()?)));
        let array = Array { after: self.numbers.len(), dtype, bytes };
        Ok(list::push(&mut self.arrays, array).map_err(Error::from)?)
    }

    fn finish(mut self, dtype: Option<DType>) -> Outcome<Tensor> {
        let dtype = dtype.or(self.dtype).unwrap_or_else(modes::default_dtype);
        if let Some(overflow) = self.overflow.take().filter(|_| !dtype.is_float_or_complex()) {
            return Err(overflow.into());
        }
        let shape: Vec<Dim> = self.shape.iter().map(|&size| size.into()).collect();
        let count = self.shape.iter().fold(1usize, |total, &size| total.saturating_mul(size));
        let mut bytes = Scratch::<u8>::new(count.saturating_mul(dtype.size())).map_err(Error::from)?;
        self.write(&mut bytes, dtype).map_err(|error| error.in_op("tensor"))?;
        Ok(with_element!(dtype, T => Tensor::from_slice(cast_slice::<u8, T>(&bytes), &shape))?)
    }

    fn write(&self, mut room: &mut [u8], dtype: DType) -> davy_core::Result<()> {
        let may_not_fit = !dtype.is_float_or_complex() || self.dtype.is_some_and(DType::is_complex);
        let mut take =
            |count: usize| room.split_off_mut(..count * dtype.size()).expect("the shape counts them");
        let store = |room: &mut [u8], numbers: &[Scalar]| {
            numbers.iter().filter(|_| may_not_fit).try_for_each(|number| number.check_fits(dtype))?;
            with_element!(dtype, T => zip(cast_slice_mut::<u8, T>(room), numbers).for_each(|(to, x)| *to = x.to()));
            davy_core::Result::Ok(())
        };
        let mut done = 0;
        for Array { after, dtype: own, bytes } in &self.arrays {
            store(take(after - done), &self.numbers[done..*after])?;
            if may_not_fit && *own != dtype {
                with_element!(*own, T => cast_slice::<u8, T>(bytes).iter().try_for_each(|&x| Scalar::of(x).check_fits(dtype)))?;
            }
            convert(bytes, *own, take(bytes.len() / own.size()), dtype);
            done = *after;
        }
        store(take(self.numbers.len() - done), &self.numbers[done..])
    }
}

/// A tensor, or a NumPy array or scalar as one; each has a type of its own.
fn array_like(object: &Bound<PyAny>, wanted: Option<DType>) -> Outcome<Option<Tensor>> {
    let py = object.py();
    if object.is_exact_instance_of::<PyFloat>() || object.is_instance_of::<PyInt>() {
        return Ok(None);
    }
    if numpy::is_instance(object, intern!(py, "ndarray"))?
        || numpy::is_instance(object, intern!(py, "generic"))?
    {
        return numpy::import_any(object, wanted).map(Some);
    }
    if is_symbolic(object)? {
        return Ok(to_tensor(&as_operand(object, &[])?));
    }
    Ok(to_tensor(object).map(|tensor| tensor.detach()))
}

/// A tensor on the CPU with the values of `data`. Unless `copy`, it shares an array's or a tensor's memory where it can.
pub fn from_data(data: &Bound<PyAny>, dtype: Option<DType>, copy: bool) -> Outcome<Tensor> {
    read(data, dtype, dtype, copy)
}

/// As [`from_data`] with no type given, but unsigned integers of any width are taken as `int64`.
pub fn from_any_width(data: &Bound<PyAny>) -> Outcome<Tensor> {
    read(data, None, Some(DType::Int64), true)
}

/// `wanted` says how to read numbers of a type that no tensor has.
fn read(data: &Bound<PyAny>, dtype: Option<DType>, wanted: Option<DType>, copy: bool) -> Outcome<Tensor> {
    if let Some(tensor) = array_like(data, wanted)? {
        let convert = || tensor.to_with(None, dtype, false, copy, None);
        // An array may change as soon as this returns, so its copy cannot wait in a graph.
        let is_array = tensor.storage().is_exposed() && !data.is_instance_of::<PyTensor>();
        return Ok(if is_array { davy_core::capture::suspended(convert) } else { convert() }?);
    }
    let mut collector = Collector { wanted, ..Collector::default() };
    collector.visit(data, 0)?;
    collector.finish(dtype)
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

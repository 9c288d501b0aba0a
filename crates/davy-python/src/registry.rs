//! Turns the table of ops into Python functions, methods and properties.
//!
//! They are ordinary built-ins, which the interpreter calls fastest. A built-in's C function is told
//! nothing of which op it serves, so each gets an entry point of its own that only knows its slot.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::LazyLock;

use davy_core::schema::{self, Place};
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyTuple};
use smallvec::SmallVec;

use crate::errors::guarded;
use crate::overloads::{Call, Overload, Overloads};
use crate::parse::annotation;
use crate::tensor::PyTensor;

// Nothing else may name this crate, whose ops only register themselves.
use davy_ops as _;

static SLOTS: LazyLock<Vec<(Place, Overloads)>> = LazyLock::new(|| {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for schema in schema::all() {
        for (&place, &name) in
            schema.places.iter().flat_map(|place| schema.names.iter().map(move |name| (place, name)))
        {
            sets.entry((place, name)).or_default().push(Overload::new(schema, is_on_tensor(place)));
        }
    }
    sets.into_iter()
        .map(|((place, name), list)| (place, Overloads { name, list, public: PyOnceLock::new() }))
        .collect()
});

fn is_on_tensor(place: Place) -> bool {
    place == Place::METHOD || place == Place::PROPERTY
}

pub fn find(place: Place, name: &str) -> Option<&'static Overloads> {
    let slot = SLOTS.binary_search_by_key(&(place, name), |(place, overloads)| (*place, overloads.name));
    Some(&SLOTS[slot.ok()?].1)
}

type Entry = ffi::PyCFunctionFastWithKeywords;

unsafe extern "C" fn entry<const HIGH: usize, const MIDDLE: usize, const LOW: usize>(
    this: *mut ffi::PyObject,
    arguments: *const *mut ffi::PyObject,
    positional: ffi::Py_ssize_t,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: the interpreter calls this as the fast calling convention says.
    unsafe { enter(this, arguments, positional, keywords, (HIGH * 16 + MIDDLE) * 16 + LOW) }
}

macro_rules! entries {
    ($($high:literal)*; $digits:tt) => { [$(entries!(@middle $high $digits $digits)),*] };
    (@middle $high:literal [$($middle:literal)*] $digits:tt) => { [$(entries!(@low $high $middle $digits)),*] };
    (@low $high:literal $middle:literal [$($low:literal)*]) => { [$(entry::<$high, $middle, $low> as Entry),*] };
}

static ENTRIES: &[[[Entry; 16]; 16]] =
    &entries!(0 1 2 3 4 5 6 7 8 9; [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15]);

/// # Safety
/// The thread must be attached, and the first four arguments those of a fast call.
#[inline(never)]
unsafe extern "C" fn enter(
    this: *mut ffi::PyObject,
    arguments: *const *mut ffi::PyObject,
    positional: ffi::Py_ssize_t,
    keywords: *mut ffi::PyObject,
    slot: usize,
) -> *mut ffi::PyObject {
    let run = |py: Python| {
        let (place, overloads) = &SLOTS[slot];
        let (mut pointers, count) = (SmallVec::<[_; 12]>::new(), positional as usize);
        if is_on_tensor(*place) {
            pointers.push(this);
        }
        // SAFETY: there are `count` positional arguments.
        (0..count).for_each(|index| pointers.push(unsafe { *arguments.add(index) }));
        // SAFETY: a `Bound` is a transparent pointer to an object, and the caller keeps these alive.
        let objects =
            unsafe { std::slice::from_raw_parts(pointers.as_ptr().cast::<Bound<PyAny>>(), pointers.len()) };
        // SAFETY: the values of keywords follow the positional arguments.
        let object = |index: usize| unsafe { Bound::from_borrowed_ptr(py, *arguments.add(index)) };
        if keywords.is_null() {
            return Ok(overloads.call(py, &Call { positional: objects, keywords: &[] })?.into_ptr());
        }
        // SAFETY: the names of keywords come as a tuple of strings.
        let names = unsafe { Bound::from_borrowed_ptr(py, keywords).cast_into_unchecked::<PyTuple>() };
        let mut pairs = SmallVec::<[_; 4]>::new();
        for (index, name) in names.iter().enumerate() {
            // SAFETY: as above.
            pairs.push((unsafe { name.cast_into_unchecked::<PyString>() }, object(count + index)));
        }
        let mut keywords = SmallVec::<[_; 4]>::new();
        pairs.iter().try_for_each(|(name, value)| name.to_str().map(|name| keywords.push((name, value))))?;
        Ok(overloads.call(py, &Call { positional: objects, keywords: &keywords })?.into_ptr())
    };
    let respond = |py: Python| {
        guarded(|| run(py)).unwrap_or_else(|error| {
            error.restore(py);
            std::ptr::null_mut()
        })
    };
    // SAFETY: the interpreter is running, since it made this call.
    unsafe { Python::attach_unchecked(respond) }
}

/// A docstring from which `inspect.signature` can read the first overload.
fn docstring(place: Place, overloads: &Overloads) -> String {
    let Overloads { name, list, .. } = overloads;
    let mut signature = list[0].signature(false);
    if is_on_tensor(place) {
        signature = signature.replacen("input", "$self, /", 1);
    }
    let forms =
        list.iter().map(|overload| format!("{name}({})\n{}", overload.signature(true), overload.schema.doc));
    format!("{name}({signature})\n--\n\n{}", forms.collect::<Vec<_>>().join("\n\n"))
}

fn definition(slot: usize) -> PyResult<*mut ffi::PyMethodDef> {
    let (place, overloads) = &SLOTS[slot];
    let entry = ENTRIES.as_flattened().as_flattened().get(slot);
    let entry =
        entry.ok_or_else(|| PyValueError::new_err("there are more ops than entry points; add to ENTRIES"))?;
    // The interpreter keeps these pointers for good.
    Ok(Box::into_raw(Box::new(ffi::PyMethodDef {
        ml_name: CString::new(overloads.name)?.into_raw(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: *entry },
        ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
        ml_doc: CString::new(docstring(*place, overloads))?.into_raw(),
    })))
}

pub fn register(extension: &Bound<PyModule>) -> PyResult<()> {
    let py = extension.py();
    let class = py.get_type::<PyTensor>();
    let modules = py.import("sys")?.getattr("modules")?;
    let property = py.import("builtins")?.getattr("property")?;
    for (slot, &(place, Overloads { name, ref public, .. })) in SLOTS.iter().enumerate() {
        let definition = definition(slot)?;
        if is_on_tensor(place) {
            // SAFETY: the definition is valid for ever, and the call returns a new reference.
            let method = unsafe {
                Bound::from_owned_ptr_or_err(py, ffi::PyDescr_NewMethod(class.as_type_ptr(), definition))
            }?;
            let member = if place == Place::PROPERTY { property.call1((method,))? } else { method };
            let shown = if place == Place::PROPERTY { member.getattr("__get__")? } else { member.clone() };
            public.get_or_init(py, || shown.unbind());
            class.setattr(name, member)?;
            continue;
        }
        let module = match place {
            Place::PRIVATE => extension.clone(),
            _ => modules.call_method1("setdefault", (place.0, PyModule::new(py, place.0)?))?.cast_into()?,
        };
        let home = PyString::new(py, place.0);
        // SAFETY: as above.
        let function = unsafe {
            Bound::from_owned_ptr_or_err(
                py,
                ffi::PyCFunction_NewEx(definition, module.as_ptr(), home.as_ptr()),
            )
        }?;
        public.get_or_init(py, || function.clone().unbind());
        module.add(name, function)?;
    }
    extension.add_function(wrap_pyfunction!(_schemas, extension)?)
}

/// The table, for the stub generator and for tests.
#[pyfunction]
fn _schemas(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyDict>>> {
    let describe = |(place, name, overload): (&Place, &str, &Overload)| {
        let (entry, schema) = (PyDict::new(py), overload.schema);
        let params = schema
            .params
            .iter()
            .map(|p| (p.name, annotation(p.kind), p.takes_none, p.default, p.keyword_only));
        entry.set_item("params", params.collect::<Vec<_>>())?;
        entry.set_item("fields", schema.fields)?;
        [("place", place.0), ("name", name), ("doc", schema.doc), ("returns", schema.returns)]
            .into_iter()
            .try_for_each(|(key, text)| entry.set_item(key, text))?;
        entry.set_item("takes_out", schema.takes_out)?;
        entry.set_item("spreads", overload.spreads).map(|()| entry)
    };
    SLOTS
        .iter()
        .flat_map(|(place, set)| set.list.iter().map(move |overload| (place, set.name, overload)))
        .map(describe)
        .collect()
}

//! `__torch_function__`: subclasses, other objects and modes that take over calls.

use std::cell::{Cell, RefCell};

use pyo3::exceptions::{PyNotImplementedError, PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};
use pyo3::{IntoPyObjectExt, intern};

use crate::errors::type_name;
use crate::overloads::Call;
use crate::parse::Items;
use crate::tensor::PyTensor;
use crate::watch::{self, Watch};

pub type Object<'py> = Bound<'py, PyAny>;

/// What is switched off on a thread.
const SUBCLASSES: u8 = 1;
const EVERYTHING: u8 = 2;

thread_local! {
    static OFF: Cell<u8> = const { Cell::new(0) };
    static MODES: RefCell<Vec<(Py<PyAny>, Watch)>> = const { RefCell::new(Vec::new()) };
}

static OPT_OUT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    add_functions!(module; _has_torch_function, _has_torch_function_unary, _handle_torch_function, _call_past_subclasses);
    add_functions!(module; _push_on_torch_function_stack, _pop_torch_function_stack, _torch_function_modes);
    add_functions!(module; _is_torch_function_enabled, _is_torch_function_mode_enabled, _disabled_torch_function_impl);
    module.add_class::<DisableTorchFunction>()?;
    module.add_class::<DisableTorchFunctionSubclass>()?;
    let opt_out = module.getattr("_disabled_torch_function_impl")?.unbind();
    OPT_OUT.get_or_init(module.py(), || opt_out);
    Ok(())
}

/// Whether instances of `class` take over the calls that they are passed to.
pub fn class_overrides(class: &Bound<PyType>) -> PyResult<bool> {
    let py = class.py();
    if class.is(py.get_type::<PyTensor>()) {
        return Ok(false);
    }
    let handler = class.getattr_opt(intern!(py, "__torch_function__"))?;
    Ok(handler.is_some_and(|handler| OPT_OUT.get(py).is_none_or(|opt_out| !handler.is(opt_out))))
}

/// Refuses an instance whose handler would never be called. Libraries may still define the class.
pub fn refuse_dispatch(class: &Bound<PyType>) -> PyResult<()> {
    let py = class.py();
    if class.is(py.get_type::<PyTensor>()) || !class.hasattr(intern!(py, "__torch_dispatch__"))? {
        return Ok(());
    }
    Err(PyNotImplementedError::new_err(format!(
        "{} has a __torch_dispatch__, which davy never calls\nhint: use __torch_function__",
        class.name()?
    )))
}

/// With `tensors_only`, other objects are passed over, since asking them is slow.
fn overrides(object: &Object, tensors_only: bool) -> PyResult<bool> {
    let is_plain = object.is_exact_instance_of::<PyTensor>()
        || object.is_none()
        || object.is_exact_instance_of::<PyInt>()
        || object.is_exact_instance_of::<PyFloat>()
        || object.is_exact_instance_of::<PyBool>()
        || object.is_exact_instance_of::<PyString>()
        || object.is_exact_instance_of::<PyTuple>()
        || object.is_exact_instance_of::<PyList>()
        || (tensors_only && !object.is_instance_of::<PyTensor>());
    if is_plain { Ok(false) } else { class_overrides(&object.get_type()) }
}

/// One object of each overriding class among `arguments` and the items of those that are lists: from
/// left to right, but a subclass before its parent.
fn overriders<'a, 'py: 'a>(
    arguments: impl IntoIterator<Item = &'a Object<'py>>,
    tensors_only: bool,
) -> PyResult<Vec<Object<'py>>> {
    let mut found = Vec::<Object>::new();
    let mut consider = |object: &Object<'py>| -> PyResult<()> {
        if !overrides(object, tensors_only)?
            || found.iter().any(|other| other.get_type().is(object.get_type()))
        {
            return Ok(());
        }
        let is_parent = |other: &Object| object.get_type().is_subclass(&other.get_type()).unwrap_or(false);
        found.insert(found.iter().position(is_parent).unwrap_or(found.len()), object.clone());
        Ok(())
    };
    for argument in arguments.into_iter().filter(|_| OFF.get() == 0) {
        consider(argument)?;
        if let Ok(items) = argument.cast::<PyTuple>() {
            items.iter().try_for_each(|item| consider(&item))?;
        } else if let Ok(items) = argument.cast::<PyList>() {
            items.iter().try_for_each(|item| consider(&item))?;
        }
    }
    Ok(found)
}

#[pyfunction]
fn _is_torch_function_mode_enabled() -> bool {
    watch::is_on() && OFF.get() < EVERYTHING && MODES.try_with(|modes| !modes.borrow().is_empty()) == Ok(true)
}

#[pyfunction]
fn _is_torch_function_enabled() -> bool {
    OFF.get() == 0
}

/// Asks the innermost mode, which is set aside meanwhile, and then each overrider, until one answers.
/// `NotImplemented` if none does.
fn ask<'py>(
    function: &Object<'py>,
    overriders: &[Object<'py>],
    args: &Bound<'py, PyTuple>,
    kwargs: &Bound<'py, PyDict>,
) -> PyResult<Object<'py>> {
    let py = function.py();
    let types = PyTuple::new(py, overriders.iter().map(|object| object.get_type()))?;
    let ask_one = |one: &Object<'py>| {
        one.call_method1(intern!(py, "__torch_function__"), (function, &types, args, kwargs))
    };
    let mut answer = py.NotImplemented().into_bound(py);
    if let Some(mode) = _is_torch_function_mode_enabled().then(|| MODES.with_borrow_mut(Vec::pop)).flatten() {
        let outcome = ask_one(mode.0.bind(py));
        MODES.with_borrow_mut(|modes| modes.push(mode));
        answer = outcome?;
    }
    for overrider in overriders {
        if answer.is(py.NotImplemented()) {
            answer = ask_one(overrider)?;
        }
    }
    Ok(answer)
}

fn insist<'py>(answer: Object<'py>, name: &str, overriders: &[Object]) -> PyResult<Object<'py>> {
    if !answer.is(answer.py().NotImplemented()) {
        return Ok(answer);
    }
    let asked = Vec::from_iter(overriders.iter().map(type_name)).join(", ");
    Err(PyTypeError::new_err(format!(
        "{name}: no implementation found, since every __torch_function__ returned NotImplemented; the types \
         asked were [{asked}]"
    )))
}

/// When a call is offered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// Before it is parsed, while some mode or instance of a subclass exists.
    Watched,
    /// After the parser has refused it, as it does any object that is no tensor.
    Refused,
}

/// Offers a call of `function()` to whatever overrides it. `None` if nothing does. Without a `name` for
/// the error, the answer may be `NotImplemented`.
#[inline(never)]
pub fn offer<'py>(
    py: Python<'py>,
    occasion: Occasion,
    name: Option<&str>,
    function: &dyn Fn() -> PyResult<Object<'py>>,
    call: &Call<'_, 'py>,
) -> PyResult<Option<Object<'py>>> {
    let all = || call.positional.iter().chain(call.keywords.iter().map(|pair| pair.1));
    if !_is_torch_function_mode_enabled() && overriders(all(), occasion == Occasion::Watched)?.is_empty() {
        return Ok(None);
    }
    let (overriders, kwargs) = (overriders(all(), false)?, PyDict::new(py));
    call.keywords.iter().try_for_each(|(keyword, value)| kwargs.set_item(keyword, value))?;
    let answer = ask(&function()?, &overriders, &PyTuple::new(py, call.positional)?, &kwargs)?;
    Ok(Some(match name {
        Some(name) => insist(answer, name, &overriders)?,
        None => answer,
    }))
}

/// What `Tensor.{path}` is, as in `shape.__get__`.
pub fn tensor_member<'py>(py: Python<'py>, path: &str) -> PyResult<Object<'py>> {
    path.split('.').try_fold(py.get_type::<PyTensor>().into_any(), |owner, name| owner.getattr(name))
}

/// Offers a call of `Tensor.{path}`.
#[inline(never)]
pub fn offer_member<'py>(path: &str, call: &Call<'_, 'py>) -> PyResult<Option<Object<'py>>> {
    let py = call.positional[0].py();
    offer(py, Occasion::Watched, Some(path), &|| tensor_member(py, path), call)
}

/// A hand-written member of `Tensor`: the result of `own`, unless something overrides `Tensor.{path}`.
#[inline(always)]
pub fn member<'py, R: IntoPyObject<'py>>(
    this: &Bound<'py, PyTensor>,
    path: &str,
    argument: Option<&Object<'py>>,
    own: impl FnOnce(&PyTensor, Python<'py>) -> PyResult<R>,
) -> PyResult<Object<'py>> {
    if watch::is_on()
        && let Some(answer) = offer_simple_member(this, path, argument)?
    {
        return Ok(answer);
    }
    own(this.get(), this.py())?.into_bound_py_any(this.py())
}

#[inline(never)]
fn offer_simple_member<'py>(
    this: &Object<'py>,
    path: &str,
    argument: Option<&Object<'py>>,
) -> PyResult<Option<Object<'py>>> {
    match argument {
        None => offer_member(path, &Call { positional: std::slice::from_ref(this), keywords: &[] }),
        Some(other) => {
            offer_member(path, &Call { positional: &[this.clone(), other.clone()], keywords: &[] })
        }
    }
}

/// Whether a call with these arguments must go to `handle_torch_function`.
#[pyfunction]
fn _has_torch_function(relevant_args: &Object) -> PyResult<bool> {
    for object in relevant_args.try_iter()? {
        if _has_torch_function_unary(&object?)? {
            return Ok(true);
        }
    }
    Ok(_is_torch_function_mode_enabled())
}

/// Whether a call with this one argument must go to `handle_torch_function`.
#[pyfunction]
fn _has_torch_function_unary(object: &Object) -> PyResult<bool> {
    Ok(_is_torch_function_mode_enabled() || (overrides(object, false)? && OFF.get() == 0))
}

#[pyfunction]
fn _handle_torch_function<'py>(
    function: &Object<'py>,
    relevant: &Object<'py>,
    args: &Bound<'py, PyTuple>,
    kwargs: &Bound<'py, PyDict>,
) -> PyResult<Object<'py>> {
    let overriders = overriders(&relevant.try_iter()?.collect::<PyResult<Vec<_>>>()?, false)?;
    let name = function.getattr_opt(intern!(function.py(), "__name__"))?;
    insist(
        ask(function, &overriders, args, kwargs)?,
        &name.as_ref().unwrap_or(function).str()?.to_string_lossy(),
        &overriders,
    )
}

#[pyfunction]
fn _call_past_subclasses<'py>(
    function: &Object<'py>,
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<Object<'py>> {
    let before = OFF.replace(OFF.get().max(SUBCLASSES));
    let result = function.call(args, kwargs);
    OFF.set(before);
    result
}

/// As the `__torch_function__` of a subclass, makes ops treat its instances as plain tensors.
#[pyfunction]
#[pyo3(signature = (func, _types, args=Items(Vec::new()), kwargs=None, /))]
fn _disabled_torch_function_impl<'py>(
    func: &Object<'py>,
    _types: &Object<'py>,
    args: Items<Object<'py>>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<Object<'py>> {
    _call_past_subclasses(func, &PyTuple::new(func.py(), args.0)?, kwargs)
}

#[pyfunction]
fn _push_on_torch_function_stack(mode: Py<PyAny>) {
    MODES.with_borrow_mut(|modes| modes.push((mode, Watch::begin())));
}

#[pyfunction]
fn _pop_torch_function_stack() -> PyResult<Py<PyAny>> {
    let mode = MODES.with_borrow_mut(Vec::pop).map(|(mode, _)| mode);
    mode.ok_or_else(|| PyRuntimeError::new_err("this thread is in no TorchFunctionMode that it could leave"))
}

#[pyfunction]
fn _torch_function_modes(py: Python) -> Vec<Py<PyAny>> {
    MODES.with_borrow(|modes| modes.iter().map(|(mode, _)| mode.clone_ref(py)).collect())
}

macro_rules! switches {
    ($($(#[$doc:meta])* $name:ident $level:ident)*) => {$(
        $(#[$doc])*
        #[pyclass(module = "davy._C")]
        struct $name(Vec<u8>);

        #[pymethods]
        impl $name {
            #[new]
            fn new() -> Self {
                $name(Vec::new())
            }

            fn __enter__(&mut self) {
                self.0.push(OFF.replace(OFF.get().max($level)));
            }

            #[pyo3(signature = (*_exception))]
            fn __exit__(&mut self, _exception: &Bound<PyTuple>) {
                self.0.pop().into_iter().for_each(|before| OFF.set(before));
            }
        }
    )*};
}

switches! {
    /// A block in which no argument's `__torch_function__` is called.
    DisableTorchFunctionSubclass SUBCLASSES
    /// A block in which no `__torch_function__` is called, not even a mode's.
    DisableTorchFunction EVERYTHING
}

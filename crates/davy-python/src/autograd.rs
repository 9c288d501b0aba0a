//! Autograd's objects and entry points, and the Python callbacks that it runs.

use std::sync::Arc;

use davy_core::autograd::{
    self, BackwardOptions, Callback, FunctionCall, HookHandle, Node, NodeHook, TensorHook,
};
use davy_core::{Error, Tensor};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};

use crate::errors::guarded;
use crate::held::{self, Held};
use crate::in_flight::InFlight;
use crate::overrides::{Object, member};
use crate::parse::Items;
use crate::tensor::{Handle, PyTensor, tensors};

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<PyNode>()?;
    module.add_class::<PyHookHandle>()?;
    module.add_function(wrap_pyfunction!(_backward, module)?)?;
    module.add_function(wrap_pyfunction!(_grad, module)?)?;
    module.add_function(wrap_pyfunction!(_record_function, module)?)
}

fn optional_tensors<C: FromIterator<Option<Tensor>>>(handles: Vec<Option<Handle>>) -> C {
    handles.into_iter().map(|handle| handle.map(|handle| handle.0)).collect()
}

fn optional_handles(tensors: impl IntoIterator<Item = Option<Tensor>>) -> Vec<Option<Handle>> {
    tensors.into_iter().map(|tensor| tensor.map(Handle)).collect()
}

/// Runs the user's code, whose exception comes out of the backward pass unchanged.
pub fn call_back<T>(callback: impl FnOnce(Python) -> PyResult<T>) -> davy_core::Result<T> {
    Python::attach(callback).map_err(Error::external)
}

#[pyfunction]
fn _backward(
    outputs: Vec<Handle>,
    seeds: Vec<Option<Handle>>,
    inputs: Option<Vec<Handle>>,
    retain_graph: bool,
    create_graph: bool,
) -> PyResult<()> {
    let (seeds, options) =
        (optional_tensors::<Vec<_>>(seeds), BackwardOptions::new(retain_graph, create_graph));
    let _in_flight = InFlight::enter(&"backward");
    guarded(|| Ok(autograd::backward(&tensors(outputs), &seeds, inputs.map(tensors).as_deref(), options)?))
}

#[pyfunction]
fn _grad(
    outputs: Vec<Handle>,
    seeds: Vec<Option<Handle>>,
    inputs: Vec<Handle>,
    retain_graph: bool,
    create_graph: bool,
) -> PyResult<Vec<Option<Handle>>> {
    let (seeds, options) =
        (optional_tensors::<Vec<_>>(seeds), BackwardOptions::new(retain_graph, create_graph));
    let _in_flight = InFlight::enter(&"grad");
    guarded(|| Ok(optional_handles(autograd::grad(&tensors(outputs), &seeds, &tensors(inputs), options)?)))
}

struct UserFunction {
    name: String,
    wants_zeros: bool,
    backward: Arc<Held>,
}

impl autograd::Function for UserFunction {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn wants_zeros(&self) -> bool {
        self.wants_zeros
    }

    fn held(&self) -> &dyn std::any::Any {
        &*self.backward
    }

    fn backward(
        &self,
        grads: Vec<Option<Tensor>>,
        saved: Vec<Tensor>,
    ) -> davy_core::Result<Vec<Option<Tensor>>> {
        let arguments = (optional_handles(grads), saved.into_iter().map(Handle).collect::<Vec<_>>());
        call_back(|py| self.backward.0.bind(py).call1(arguments)?.extract().map(optional_tensors))
    }
}

/// `lists` are the inputs, the outputs, and the saved, dirty and non-differentiable tensors.
#[pyfunction]
fn _record_function(
    name: String,
    backward: Py<PyAny>,
    wants_zeros: bool,
    lists: [Vec<Handle>; 5],
) -> PyResult<Vec<Option<Handle>>> {
    let [inputs, outputs, saved, dirty, non_differentiable] = lists.map(tensors);
    let call = FunctionCall { inputs, outputs, saved, dirty, non_differentiable };
    guarded(|| {
        let label = name.clone();
        let results = call
            .record(Box::new(UserFunction { name, wants_zeros, backward: Held::new(backward) }))
            .map_err(|error| error.in_op(&label))?;
        // `None` tells the caller to keep the object that it has.
        Ok(results
            .into_iter()
            .zip(&call.outputs)
            .map(|(new, old)| (!new.is(old)).then_some(Handle(new)))
            .collect())
    })
}

/// Takes a hook away again.
#[pyclass(frozen, name = "HookHandle", module = "davy._C")]
pub struct PyHookHandle(HookHandle);

#[pymethods]
impl PyHookHandle {
    fn remove(&self) {
        self.0.remove();
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<PyTuple>) {
        self.remove();
    }
}

fn tensor_hook(hook: Py<PyAny>) -> TensorHook {
    let hook = Held::new(hook);
    let held = hook.clone();
    let run = move |grad: &Tensor| {
        call_back(|py| {
            Ok(hook.0.bind(py).call1((Handle(grad.clone()),))?.extract::<Option<Handle>>()?.map(|new| new.0))
        })
    };
    Arc::new(Callback { held, run })
}

fn node_hook(hook: Py<PyAny>, arity: usize) -> NodeHook {
    let hook = Held::new(hook);
    let held = hook.clone();
    let run = move |first: &[Option<Tensor>], second: &[Option<Tensor>]| {
        call_back(|py| {
            let lists =
                [first, second].map(|grads| PyTuple::new(py, optional_handles(grads.iter().cloned())));
            let arguments = PyTuple::new(py, lists.into_iter().take(arity).collect::<PyResult<Vec<_>>>()?)?;
            let replaced = hook.0.bind(py).call1(arguments)?.extract::<Option<Items<_>>>()?;
            Ok(replaced.map(|Items(grads)| optional_tensors(grads)))
        })
    };
    Arc::new(Callback { held, run })
}

/// A recorded op: a tensor's `grad_fn`.
#[pyclass(frozen, subclass, name = "Node", module = "davy._C")]
pub struct PyNode(pub Arc<Node>);

/// `node` as an instance of a subclass of `Node` that has its name.
pub fn node_object(py: Python<'_>, node: Arc<Node>) -> PyResult<Object<'_>> {
    static CLASSES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let (classes, name) = (CLASSES.get_or_init(py, || PyDict::new(py).unbind()).bind(py), node.name());
    let class = match classes.get_item(&name)? {
        Some(class) => class,
        None => {
            let (base, members) = (py.get_type::<PyNode>(), PyDict::new(py));
            members.set_item("__slots__", ())?;
            members.set_item("__module__", "davy._C")?;
            let class = base.get_type().call1((&name, (&base,), members))?;
            classes.set_item(name, &class).map(|()| class)?
        }
    };
    class.call1((PyNode(node),))
}

#[pymethods]
impl PyNode {
    #[new]
    #[classmethod]
    fn new(class: &Bound<PyType>, node: &Self) -> PyResult<Self> {
        // Making a dictionary may start the collector, which would find the object without its node.
        if class.getattr("__dictoffset__")?.is_truthy()? {
            return Err(PyTypeError::new_err("a subclass of Node must have __slots__"));
        }
        Ok(PyNode(node.0.clone()))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        held::traverse(&visit, |show| self.0.show_held(show))
    }

    /// Such as `MulBackward0`.
    fn name(&self) -> String {
        self.0.name()
    }

    fn _sequence_nr(&self) -> u64 {
        self.0.sequence()
    }

    /// For each input, the node that its gradient goes to, and which output of that node it is.
    #[getter]
    fn next_functions<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let pairs = self.0.next().map(|edge| match edge {
            Some(edge) => Ok((Some(node_object(py, edge.node.clone())?), edge.output)),
            None => Ok((None, 0)),
        });
        PyTuple::new(py, pairs.collect::<PyResult<Vec<_>>>()?)
    }

    /// Calls `hook(grad_outputs)` before the node runs; it may return others to use.
    fn register_prehook(&self, hook: Py<PyAny>) -> PyHookHandle {
        PyHookHandle(self.0.register_prehook(node_hook(hook, 1)))
    }

    /// Calls `hook(grad_inputs, grad_outputs)` after the node has run; it may return other `grad_inputs`.
    fn register_hook(&self, hook: Py<PyAny>) -> PyHookHandle {
        PyHookHandle(self.0.register_hook(node_hook(hook, 2)))
    }

    fn __repr__(&self) -> String {
        format!("<{} object at {:p}>", self.0.name(), self.0)
    }

    fn __eq__(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn __hash__(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

fn require_grad<'py>(this: &Bound<'py, PyTensor>, path: &str, wanted: bool) -> PyResult<Object<'py>> {
    member(this, path, Some(PyBool::new(this.py(), wanted).as_any()), |own, py| {
        guarded(|| Ok(own.tensor(py).requires_grad_(wanted)?)).map(|_| this)
    })
}

#[pymethods]
impl PyTensor {
    /// Whether gradients are computed for this tensor.
    #[getter]
    fn requires_grad<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "requires_grad.__get__", None, |own, py| Ok(own.tensor(py).requires_grad()))
    }

    #[setter]
    fn set_requires_grad(this: &Bound<Self>, wanted: bool) -> PyResult<()> {
        require_grad(this, "requires_grad.__set__", wanted).map(drop)
    }

    /// Sets `requires_grad`, and returns the tensor.
    #[pyo3(signature = (requires_grad=true))]
    fn requires_grad_<'py>(this: &Bound<'py, Self>, requires_grad: bool) -> PyResult<Object<'py>> {
        require_grad(this, "requires_grad_", requires_grad)
    }

    /// The gradient that `backward` has collected, or None.
    #[getter]
    fn grad<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "grad.__get__", None, |own, py| {
            let (tensor, grad) = (own.tensor(py), own.tensor(py).grad());
            if grad.is_none() && !tensor.is_leaf() && !tensor.retains_grad() {
                let message = "grad: this tensor is not a leaf, so backward() gives it no grad; \
                               call retain_grad() on it first, or read that of the leaf that it was made from";
                guarded(|| Ok(crate::errors::warn(message)?))?;
            }
            own.grad_object(py, grad)
        })
    }

    #[setter]
    fn set_grad<'py>(this: &Bound<'py, Self>, value: &Object<'py>) -> PyResult<()> {
        let assign = |own: &PyTensor, py: Python| {
            let grad: Option<Py<PyTensor>> = value.extract()?;
            guarded(|| Ok(own.tensor(py).set_grad(grad.as_ref().map(|grad| grad.get().tensor(py)))?))?;
            own.remember_grad(py, grad);
            Ok(())
        };
        member(this, "grad.__set__", Some(value), assign).map(drop)
    }

    #[deleter(grad)]
    fn delete_grad(this: &Bound<Self>) -> PyResult<()> {
        Self::set_grad(this, this.py().None().bind(this.py()))
    }

    /// The same elements with no history, and with writes that autograd does not see.
    #[getter]
    fn data<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "data.__get__", None, |own, py| Ok(Handle(own.tensor(py).data())))
    }

    #[setter]
    fn set_data<'py>(this: &Bound<'py, Self>, value: &Object<'py>) -> PyResult<()> {
        let assign = |own: &PyTensor, py: Python| {
            let (mut tensor, source) = (own.tensor(py), value.extract::<Handle>()?);
            guarded(|| Ok(tensor.set_data(&source.0)?)).map(|()| own.update(py, &tensor))
        };
        member(this, "data.__set__", Some(value), assign).map(drop)
    }

    /// The recorded op that made this tensor, or None.
    #[getter]
    fn grad_fn<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "grad_fn.__get__", None, |own, py| {
            guarded(|| Ok(own.tensor(py).producer()))?.map(|edge| node_object(py, edge.node)).transpose()
        })
    }

    /// Which output of `grad_fn` this tensor is.
    #[getter]
    fn output_nr(&self, py: Python) -> PyResult<usize> {
        guarded(|| Ok(self.tensor(py).producer().map_or(0, |edge| edge.output)))
    }

    /// Whether no recorded op made this tensor.
    #[getter]
    fn is_leaf<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "is_leaf.__get__", None, |own, py| guarded(|| Ok(own.tensor(py).is_leaf())))
    }

    /// Whether `retain_grad` has been called.
    #[getter]
    fn retains_grad(&self, py: Python) -> bool {
        self.tensor(py).retains_grad()
    }

    #[getter]
    fn _version(&self, py: Python) -> u64 {
        self.tensor(py).version()
    }

    #[getter]
    fn _base<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "_base.__get__", None, |own, py| own.base_object(py))
    }

    /// Whether this tensor was made in inference mode.
    fn is_inference(&self, py: Python) -> bool {
        self.tensor(py).is_inference()
    }

    /// The same elements with no history.
    fn detach<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "detach", None, |own, py| Ok(Handle(own.tensor(py).detach())))
    }

    /// Cuts this tensor off from its history, and returns it.
    fn detach_<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "detach_", None, |own, py| guarded(|| Ok(own.tensor(py).detach_()?)).map(|()| this))
    }

    /// Makes `backward` fill `grad` although this is no leaf.
    fn retain_grad<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        member(this, "retain_grad", None, |own, py| {
            guarded(|| Ok(own.tensor(py).retain_grad()?)).map(|()| py.None())
        })
    }

    /// Calls `hook(grad)` whenever this tensor's gradient has been computed; it may return another to use.
    fn register_hook<'py>(this: &Bound<'py, Self>, hook: &Object<'py>) -> PyResult<Object<'py>> {
        member(this, "register_hook", Some(hook), |own, py| {
            guarded(|| Ok(PyHookHandle(own.tensor(py).register_hook(tensor_hook(hook.clone().unbind()))?)))
        })
    }

    fn _register_accumulated_hook(&self, py: Python, hook: Py<PyAny>) -> PyResult<PyHookHandle> {
        guarded(|| Ok(PyHookHandle(self.tensor(py).register_accumulated_hook(tensor_hook(hook))?)))
    }
}

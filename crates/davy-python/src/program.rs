//! Exported programs, and the recordings that make them.

use std::sync::Arc;

use davy_core::dim::Symbol;
use davy_core::{DType, Dim, Result, error};
use davy_graph::program::{Program, Recording, Role};
use pyo3::prelude::*;

use crate::errors::guarded;
use crate::in_flight::InFlight;
use crate::parse::Parsed;
use crate::symbolic::size_object;
use crate::tensor::{Handle, tensors};

const ROLES: [(&str, Role); 4] = [
    ("parameter", Role::Parameter),
    ("frozen parameter", Role::FrozenParameter),
    ("buffer", Role::Buffer),
    ("other", Role::Other),
];

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<PyRecording>()?;
    module.add_class::<PyProgram>()
}

/// Until it is finished or closed, this thread's ops become nodes.
#[pyclass(unsendable, name = "_Recording", module = "davy._C")]
struct PyRecording(Option<Recording>);

fn open<T>(recording: Option<T>) -> Result<T> {
    recording.ok_or_else(|| error!(Runtime, "the recording has ended"))
}

#[pymethods]
impl PyRecording {
    #[new]
    fn new() -> PyResult<PyRecording> {
        guarded(|| Ok(PyRecording(Some(Recording::begin()?))))
    }

    fn symbol<'py>(
        &mut self,
        py: Python<'py>,
        name: String,
        min: i64,
        max: Option<i64>,
        example: i64,
    ) -> PyResult<Bound<'py, PyAny>> {
        guarded(|| size_object(py, &open(self.0.as_mut())?.symbol(Symbol { name, min, max }, example)?))
    }

    fn input(&mut self, name: &str, dtype: Parsed<DType>, shape: Vec<Parsed<Dim>>) -> PyResult<Handle> {
        let shape = Vec::from_iter(shape.into_iter().map(|size| size.0));
        guarded(|| Ok(Handle(open(self.0.as_mut())?.input(name, dtype.0, &shape)?)))
    }

    fn state(&mut self, name: &str, tensor: Handle, role: &str) -> PyResult<()> {
        let role = ROLES.iter().find(|(own, _)| *own == role).map_or(Role::Other, |(_, role)| *role);
        guarded(|| Ok(open(self.0.as_mut())?.state(name, &tensor.0, role)?))
    }

    fn name(&mut self, name: &str, tensor: Handle) -> PyResult<()> {
        guarded(|| Ok(open(self.0.as_mut()).map(|recording| recording.name(name, &tensor.0))?))
    }

    fn finish(&mut self, outputs: Vec<Handle>, signature: String) -> PyResult<PyProgram> {
        guarded(|| Ok(PyProgram(open(self.0.take())?.finish(&tensors(outputs), signature)?.into())))
    }

    fn close(&mut self) {
        self.0 = None;
    }
}

/// A recorded graph with symbolic sizes.
#[pyclass(frozen, name = "_Program", module = "davy._C")]
pub struct PyProgram(pub Arc<Program>);

#[pymethods]
impl PyProgram {
    fn run(&self, inputs: Vec<Handle>) -> PyResult<Vec<Handle>> {
        let _in_flight = InFlight::enter(&"an exported program");
        guarded(|| Ok(self.0.run(&tensors(inputs))?.into_iter().map(Handle).collect()))
    }

    /// The first of `state` whose storage is not the one with its number, and whether any requires gradients.
    #[staticmethod]
    fn survey(state: Vec<Handle>, storages: Vec<usize>) -> (Option<usize>, bool) {
        let moved = state.iter().zip(storages).position(|(tensor, id)| tensor.0.storage().id() != id);
        (moved, state.iter().any(|tensor| tensor.0.requires_grad()))
    }

    #[getter]
    fn signature(&self) -> &str {
        &self.0.signature
    }

    /// The name, the elements and the role of each piece of state.
    fn state(&self) -> PyResult<Vec<(&str, Handle, &'static str)>> {
        let role = |role: Role| ROLES.iter().find(|(_, own)| *own == role).map_or("other", |(name, _)| name);
        let all = guarded(|| Ok(self.0.state.iter().zip(self.0.state_tensors()?)))?;
        Ok(all.map(|(state, tensor)| (&state.name[..], Handle(tensor), role(state.role))).collect())
    }

    fn ranges(&self) -> Vec<(&str, i64, Option<i64>)> {
        self.0.symbols.iter().map(|symbol| (&symbol.name[..], symbol.min, symbol.max)).collect()
    }

    /// The graph in Graphviz's DOT language.
    fn to_dot(&self) -> PyResult<String> {
        guarded(|| Ok(self.0.to_dot()))
    }

    fn to_stablehlo(&self, embed_weights: bool) -> PyResult<String> {
        guarded(|| Ok(self.0.to_stablehlo(embed_weights)?))
    }

    /// The indices of the state that the module takes as arguments.
    fn stablehlo_state(&self, embed_weights: bool) -> Vec<usize> {
        self.0.stablehlo_state(embed_weights)
    }

    fn __str__(&self) -> PyResult<String> {
        guarded(|| Ok(self.0.to_string()))
    }
}

//! The descriptor behind `self.weight`; `davy.nn.modules._shortcut` says why there is one.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PySuper, PyType};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::overrides::Object;

/// Reads `name` from one table of an `owner` instance, and is invisible to any other lookup.
#[pyclass(frozen, name = "_Shortcut", module = "davy._C")]
pub struct Shortcut {
    owner: Py<PyType>,
    table: Py<PyString>,
    name: Py<PyString>,
}

#[pymethods]
impl Shortcut {
    #[new]
    fn new(owner: Py<PyType>, table: Py<PyString>, name: Py<PyString>) -> Shortcut {
        Shortcut { owner, table, name }
    }

    fn __get__<'py>(&self, module: &Object<'py>, owner: &Object<'py>) -> PyResult<Object<'py>> {
        let py = module.py();
        if !module.is_none() && owner.is(&self.owner) {
            let attributes = module.getattr(intern!(py, "__dict__"))?;
            if let Some(table) = attributes.cast::<PyDict>()?.get_item(&self.table)?
                && let Ok(member) = table.get_item(&self.name)
            {
                return Ok(member);
            }
        }
        PySuper::new(self.owner.bind(py), if module.is_none() { owner } else { module })?.getattr(&self.name)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.owner)
    }
}

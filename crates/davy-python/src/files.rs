//! Exported programs in files.

use std::fs::File;
use std::io::{BufReader, Cursor};
use std::path::PathBuf;

use davy_core::host;
use davy_graph::program::{ExtraFiles, Program};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::{about, guarded};
use crate::program::PyProgram;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(_save_program, module)?)?;
    module.add_function(wrap_pyfunction!(_load_program, module)?)?;
    module.add_function(wrap_pyfunction!(_program_to_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(_program_from_bytes, module)?)
}

#[pyfunction]
fn _save_program(program: &PyProgram, path: PathBuf, extra_files: ExtraFiles) -> PyResult<()> {
    guarded(|| program.0.save(&path, extra_files).map_err(|error| about(&path, error.in_op("save"))))
}

#[pyfunction]
fn _load_program(path: PathBuf) -> PyResult<(PyProgram, ExtraFiles)> {
    guarded(|| {
        let loaded = host::detached(|| Program::load(&mut BufReader::new(File::open(&path)?)));
        let (program, extra_files) =
            loaded.map_err(|error| about(&path, error.within(path.display()).in_op("load")))?;
        Ok((PyProgram(program.into()), extra_files))
    })
}

#[pyfunction]
fn _program_to_bytes<'py>(
    py: Python<'py>,
    program: &PyProgram,
    extra_files: ExtraFiles,
) -> PyResult<Bound<'py, PyBytes>> {
    let bytes = guarded(|| Ok(program.0.to_bytes(extra_files).map_err(|error| error.in_op("save"))?))?;
    PyBytes::new_with(py, bytes.len(), |room| {
        room.copy_from_slice(&bytes);
        Ok(())
    })
}

#[pyfunction]
fn _program_from_bytes(bytes: &[u8]) -> PyResult<(PyProgram, ExtraFiles)> {
    guarded(|| {
        let (program, extra_files) =
            Program::load(&mut Cursor::new(bytes)).map_err(|error| error.in_op("load"))?;
        Ok((PyProgram(program.into()), extra_files))
    })
}

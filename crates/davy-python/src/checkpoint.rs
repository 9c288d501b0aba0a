//! The containers of checkpoints. Python does the pickling.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufReader, BufWriter, Write};
use std::os::fd::RawFd;
use std::path::PathBuf;

use davy_core::{Error, Result, Tensor, host};
use davy_io::checkpoint::safetensors::{self, Texts};
use davy_io::checkpoint::{Source, archive, atomic, read_storage, write_elements};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::errors::{Failure, about, guarded};
use crate::storage::{as_bytes, duplicate};
use crate::stream::{Reader, Writer};
use crate::tensor::Handle;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Archive>()?;
    module.add_function(wrap_pyfunction!(_write_archive, module)?)?;
    module.add_function(wrap_pyfunction!(_write_joined, module)?)?;
    module.add_function(wrap_pyfunction!(_read_storage, module)?)?;
    module.add_function(wrap_pyfunction!(_write_safetensors, module)?)?;
    module.add_function(wrap_pyfunction!(_read_safetensors, module)?)?;
    module.add_function(wrap_pyfunction!(_read_safetensors_metadata, module)?)
}

/// What a call is about, for its errors.
struct Subject {
    op: &'static str,
    path: Option<PathBuf>,
}

impl Subject {
    fn failure(&self, py: Python, error: Error) -> Failure {
        let cause = std::error::Error::source(&error).and_then(|source| source.downcast_ref::<io::Error>());
        if let Some(original) = cause.and_then(|cause| cause.get_ref()?.downcast_ref::<PyErr>()) {
            return original.clone_ref(py).into();
        }
        match &self.path {
            Some(path) => about(path, error.within(path.display()).in_op(self.op)),
            None => error.in_op(self.op).into(),
        }
    }

    /// Runs `work` off the GIL. Unlike `host::detached` this lets a `fork` go ahead, since the forking thread
    /// holds the GIL, and `work` may need that to reach a Python file.
    fn run<R: Send>(&self, py: Python, work: impl FnOnce() -> Result<R> + Send) -> PyResult<R> {
        guarded(|| py.detach(|| host::assisting(work)).map_err(|error| self.failure(py, error)))
    }
}

/// `target` is a path, as a string, or a binary file.
fn write_to(
    op: &'static str,
    target: &Bound<PyAny>,
    write: impl FnOnce(&mut dyn Write) -> Result<()> + Send,
) -> PyResult<()> {
    let path = target.is_instance_of::<PyString>().then(|| target.extract::<PathBuf>()).transpose()?;
    let (subject, file) = (Subject { op, path }, Writer(target.clone().unbind()));
    guarded(|| Ok(davy_core::capture::flush()?))?;
    subject.run(target.py(), || match &subject.path {
        Some(path) => atomic::replace(path, |out| write(out)),
        None => {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            let written = write(&mut out).and_then(|()| Ok(out.flush()?));
            // Dropping it whole would write to a file that has just failed.
            drop(out.into_parts());
            written
        }
    })
}

/// A file that the Python layer opened from `path` is read directly; any other through its methods.
fn source(file: &Bound<PyAny>, subject: &Subject) -> PyResult<Box<dyn Source>> {
    if subject.path.is_none() {
        return Ok(Box::new(Reader::new(file)?));
    }
    let descriptor: RawFd = file.call_method0("fileno")?.extract()?;
    Ok(Box::new(guarded(|| Ok(duplicate(descriptor)?))?))
}

fn unwrapped(named: Vec<(String, Handle)>) -> Vec<(String, Tensor)> {
    named.into_iter().map(|(name, Handle(tensor))| (name, tensor)).collect()
}

#[pyfunction]
fn _write_archive(target: &Bound<PyAny>, records: Vec<(String, Handle)>) -> PyResult<()> {
    let records = unwrapped(records);
    write_to("save", target, |out| archive::write(out, &records))
}

#[pyfunction]
fn _write_joined(target: &Bound<PyAny>, parts: Vec<Handle>) -> PyResult<()> {
    write_to("save", target, |out| parts.iter().try_for_each(|part| write_elements(out, &part.0)))
}

/// The next bytes of `file`, which has that many.
#[pyfunction]
fn _read_storage(file: &Bound<PyAny>, nbytes: usize) -> PyResult<Handle> {
    let mut reader = Reader::new(file)?;
    Subject { op: "load", path: None }.run(file.py(), || as_bytes(read_storage(&mut reader, nbytes)?))
}

#[pyclass(name = "_Archive", module = "davy._C")]
struct Archive {
    archive: archive::Archive,
    subject: Subject,
}

#[pymethods]
impl Archive {
    #[new]
    fn new(file: &Bound<PyAny>, path: Option<PathBuf>) -> PyResult<Archive> {
        let subject = Subject { op: "load", path };
        let source = source(file, &subject)?;
        Ok(Archive { archive: subject.run(file.py(), || archive::Archive::open(source))?, subject })
    }

    /// The start and the length of each record.
    fn records(&self) -> HashMap<String, (u64, usize)> {
        self.archive
            .records()
            .iter()
            .map(|(name, record)| (name.clone(), (record.start, record.len)))
            .collect()
    }

    fn read(&mut self, py: Python, name: &str) -> PyResult<Handle> {
        let archive = &mut self.archive;
        self.subject.run(py, || as_bytes(archive.read(name)?))
    }

    fn verify(&mut self, py: Python, name: &str) -> PyResult<()> {
        let archive = &mut self.archive;
        self.subject.run(py, || archive.verify(name))
    }
}

#[pyfunction]
fn _write_safetensors(
    target: &Bound<PyAny>,
    tensors: Vec<(String, Handle)>,
    metadata: Texts,
) -> PyResult<()> {
    write_to("safetensors", target, |out| safetensors::write(out, unwrapped(tensors), &metadata))
}

#[pyfunction]
fn _read_safetensors(file: &Bound<PyAny>, path: Option<PathBuf>) -> PyResult<BTreeMap<String, Handle>> {
    let subject = Subject { op: "safetensors", path };
    let mut source = BufReader::new(source(file, &subject)?);
    let tensors = subject.run(file.py(), || safetensors::read(&mut source))?;
    Ok(tensors.into_iter().map(|(name, tensor)| (name, Handle(tensor))).collect())
}

#[pyfunction]
fn _read_safetensors_metadata(file: &Bound<PyAny>, path: Option<PathBuf>) -> PyResult<Texts> {
    let subject = Subject { op: "safetensors", path };
    let mut source = BufReader::new(source(file, &subject)?);
    subject.run(file.py(), || safetensors::read_metadata(&mut source))
}

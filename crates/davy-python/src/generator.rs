//! `Generator`.

use davy_core::{DType, Device, Generator, Tensor, ensure, shape};
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::errors::guarded;
use crate::parse::Parsed;
use crate::parse::shown;
use crate::tensor::Handle;
use crate::types::PyDevice;

/// The seed of a new generator in PyTorch.
const FIRST_SEED: u64 = 67_280_421_310_721;

/// A stream of random numbers.
#[pyclass(frozen, subclass, name = "Generator", module = "davy")]
pub struct PyGenerator(pub Generator, pub Device);

#[pyfunction]
pub fn _default_generator() -> PyGenerator {
    PyGenerator(Generator::global().clone(), Device::Cpu)
}

#[pyfunction]
pub fn _device_generator() -> PyGenerator {
    PyGenerator(Generator::of_device().clone(), Device::Xla)
}

/// A program keeps its draws, but not what is done to the stream between them.
fn refuse_in_export(what: &str) -> PyResult<()> {
    let message =
        || format!("{what}: an exported program cannot seed or rewind a generator; do it around the call");
    if davy_core::capture::is_tracing() { Err(PyRuntimeError::new_err(message())) } else { Ok(()) }
}

fn restore(generator: &Generator, state: &Tensor) -> davy_core::Result<()> {
    ensure!(state.dtype() == DType::UInt8, Type, "set_state: the state must be uint8, not {}", state.dtype());
    generator.set_state(&state.to_vec()?)
}

#[pymethods]
impl PyGenerator {
    #[new]
    #[pyo3(signature = (device=None))]
    fn new(device: Option<Parsed<Device>>) -> PyResult<Self> {
        crate::errors::check_memory()?;
        match device.map_or(Device::Cpu, |device| device.0) {
            Device::Meta => Err(PyRuntimeError::new_err("Generator: meta has no random numbers")),
            device => Ok(PyGenerator(Generator::new(FIRST_SEED), device)),
        }
    }

    #[getter]
    fn device(&self) -> PyDevice {
        self.1.into()
    }

    /// Starts the stream anew from `seed`, and returns the generator.
    fn manual_seed<'py>(this: Bound<'py, Self>, seed: &Bound<PyAny>) -> PyResult<Bound<'py, Self>> {
        refuse_in_export("manual_seed")?;
        let seed = seed.py().import("operator")?.call_method1("index", (seed,)).or_else(|error| {
            if error.is_instance_of::<PyTypeError>(seed.py()) { Ok(seed.clone()) } else { Err(error) }
        })?;
        let bits = seed.extract::<u64>().or_else(|_| seed.extract::<i64>().map(i64::cast_unsigned));
        let rule = "manual_seed: the seed must be a 64-bit integer";
        this.get()
            .0
            .manual_seed(bits.map_err(|_| PyValueError::new_err(format!("{rule}, not {}", shown(&seed))))?);
        Ok(this)
    }

    /// Starts the stream anew from a seed that the system picks, and returns that.
    fn seed(&self, py: Python) -> PyResult<u64> {
        refuse_in_export("seed")?;
        let seed = py.import("secrets")?.call_method1("randbits", (64,))?.extract()?;
        self.0.manual_seed(seed);
        Ok(seed)
    }

    /// The seed from which the stream started.
    fn initial_seed(&self) -> u64 {
        self.0.initial_seed()
    }

    /// The stream's position, as a tensor of bytes.
    fn get_state(&self) -> PyResult<Handle> {
        let state = self.0.state();
        guarded(|| Ok(Handle(Tensor::from_slice(&state, shape![state.len()])?)))
    }

    /// Goes to a position that `get_state` gave, and returns the generator.
    fn set_state(this: Bound<'_, Self>, new_state: Handle) -> PyResult<Bound<'_, Self>> {
        refuse_in_export("set_state")?;
        guarded(|| Ok(restore(&this.get().0, &new_state.0)?)).map(|()| this)
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(
            py,
            Some(self.1.name()).filter(|_| self.1 != Device::Cpu).into_iter().collect::<Vec<_>>(),
        )
    }

    /// In PyTorch's form: the seed, an offset that only GPUs have, and the position.
    fn __getstate__(&self) -> PyResult<(u64, Option<u64>, Handle)> {
        Ok((self.initial_seed(), None, self.get_state()?))
    }

    fn __setstate__(&self, state: (u64, Option<u64>, Handle)) -> PyResult<()> {
        guarded(|| Ok(restore(&self.0, &state.2.0)?))
    }
}

//! Internal to davy: the Python extension module, `davy._C`. Its ops come from the table in
//! `davy_core::schema`, and only autocast's rules name single ones.

macro_rules! add_functions {
    ($module:ident; $($name:ident),*) => { $($module.add_function(wrap_pyfunction!($name, $module)?)?;)* };
}

mod autocast;
mod autograd;
mod checkpoint;
mod compile;
mod dlpack;
mod errors;
mod files;
mod foreign;
mod generator;
mod graph_tools;
mod held;
mod in_flight;
mod interrupt;
mod numpy;
mod operators;
mod overloads;
mod overrides;
mod parse;
mod profiler;
mod program;
mod queue;
mod registry;
mod replicas;
mod results;
mod sequences;
mod settings;
mod shortcut;
mod signals;
mod storage;
mod stream;
mod subscript;
mod symbolic;
mod tensor;
mod text;
mod types;
mod watch;
mod xla;

use davy_core::host::{self, Host};
use davy_kernels::reserve;
use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: reserve::Allocator = reserve::Allocator;

// Free-threaded interpreters are outside the stable ABI that this is built for, and `tensor` relies on the GIL.
#[pymodule(name = "_C", gil_used = true)]
fn extension(module: &Bound<PyModule>) -> PyResult<()> {
    errors::guarded(|| Ok(reserve::refill().map_err(davy_core::Error::from)?))?;
    host::install(Host {
        detach: |work| Python::attach(|py| py.detach(work)),
        warn: errors::warn,
        origin: compile::origin,
        stack: graph_tools::stack,
        listen: interrupt::listen,
        handle_signals: interrupt::handle_signals,
    });
    interrupt::register(module)?;
    in_flight::register(module)?;
    module.add("_version", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<tensor::PyTensor>()?;
    module.add_class::<generator::PyGenerator>()?;
    module.add_class::<shortcut::Shortcut>()?;
    errors::register(module)?;
    types::register(module)?;
    settings::register(module)?;
    symbolic::register(module)?;
    autograd::register(module)?;
    graph_tools::register(module)?;
    overrides::register(module)?;
    autocast::register(module)?;
    profiler::register(module)?;
    compile::register(module)?;
    checkpoint::register(module)?;
    storage::register(module)?;
    files::register(module)?;
    program::register(module)?;
    queue::register(module)?;
    text::register(module)?;
    xla::register(module)?;
    module.add_function(wrap_pyfunction!(sequences::_from_data, module)?)?;
    module.add_function(wrap_pyfunction!(numpy::from_numpy, module)?)?;
    module.add_function(wrap_pyfunction!(dlpack::_from_dlpack, module)?)?;
    module.add_function(wrap_pyfunction!(dlpack::_to_dlpack, module)?)?;
    module.add_function(wrap_pyfunction!(generator::_default_generator, module)?)?;
    module.add_function(wrap_pyfunction!(generator::_device_generator, module)?)?;
    registry::register(module)
}

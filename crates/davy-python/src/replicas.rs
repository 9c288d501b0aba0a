//! What `Executor` needs of a program.

use davy_core::error;
use davy_graph::program::Fetch;
use pyo3::prelude::*;

use crate::errors::guarded;
use crate::in_flight::InFlight;
use crate::program::PyProgram;
use crate::tensor::{Handle, tensors};

#[pymethods]
impl PyProgram {
    fn input_names(&self) -> Vec<&str> {
        self.0.inputs.iter().map(|input| &input.name[..]).collect()
    }

    fn value_names(&self) -> Vec<&str> {
        self.0.values_by_name().keys().map(String::as_str).collect()
    }

    fn output_count(&self) -> usize {
        self.0.outputs.len()
    }

    fn has_batch(&self) -> bool {
        self.0.batch_size().is_some()
    }

    /// Each fetch is a name, and whether the replicas' tensors are merged into one.
    fn run_replicas(
        &self,
        feeds: Vec<Vec<Handle>>,
        replicas: usize,
        fetches: Vec<(String, bool)>,
    ) -> PyResult<Vec<Vec<Handle>>> {
        let _in_flight = InFlight::enter(&"an exported program");
        guarded(|| {
            let mut wanted = Vec::new();
            for (name, merged) in &fetches {
                let value = self
                    .0
                    .values_by_name()
                    .get(name)
                    .ok_or_else(|| error!(Value, "no value is called '{name}'"))?;
                wanted.push(Fetch { name, value, merged: *merged });
            }
            let feeds = Vec::from_iter(feeds.into_iter().map(tensors));
            let fetched = self.0.run_replicas(&feeds, replicas, &wanted)?;
            Ok(fetched.into_iter().map(|parts| parts.into_iter().map(Handle).collect()).collect())
        })
    }
}

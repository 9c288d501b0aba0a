//! Programs that `davy.export.save` has written.

use std::fs::File;
use std::io::{BufReader, Cursor};
use std::path::Path;

use crate::{DType, Dim, Error, Result, Tensor};

/// An exported model, with its weights. Several threads may run it at once.
pub struct Program(davy_graph::Program);

/// A tensor that a [`Program`] must be given.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Input<'a> {
    pub name: &'a str,
    pub dtype: DType,
    /// [`Dim::get`] is `None` for a size that may differ from run to run.
    pub shape: &'a [Dim],
}

impl Program {
    /// Reads a file and checks it in full. No code in it runs.
    pub fn load(path: impl AsRef<Path>) -> Result<Program> {
        let path = path.as_ref();
        let file = File::open(path).map_err(Error::from);
        let loaded = file.and_then(|file| davy_graph::Program::load(&mut BufReader::new(file)));
        Ok(Program(loaded.map_err(|error| error.within(path.display()).in_op("load"))?.0))
    }

    /// As [`load`](Self::load), for a file's contents.
    pub fn from_bytes(bytes: &[u8]) -> Result<Program> {
        Ok(Program(
            davy_graph::Program::load(&mut Cursor::new(bytes)).map_err(|error| error.in_op("load"))?.0,
        ))
    }

    /// What [`run`](Self::run) takes, in order.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = Input<'_>> {
        let inputs = self.0.inputs.iter();
        inputs.map(|input| Input {
            name: &input.name,
            dtype: input.first.dtype,
            shape: &input.first.placement.shape,
        })
    }

    /// The tensors of the model's result, in order. A run that fails changes nothing.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.0.run(inputs)
    }

    /// A StableHLO module whose varying sizes are dynamic dimensions. Its `@main` takes the inputs, then the
    /// [state](Self::stablehlo_state), then a seed if an op is random.
    pub fn to_stablehlo(&self, embed_weights: bool) -> Result<String> {
        self.0.to_stablehlo(embed_weights).map_err(|error| error.in_op("to_stablehlo"))
    }

    /// The state that the module takes as arguments: what the program writes, and unless `embed_weights`
    /// all the rest.
    pub fn stablehlo_state(&self, embed_weights: bool) -> Result<Vec<(&str, Tensor)>> {
        let (tensors, passed) = (self.0.state_tensors()?, self.0.stablehlo_state(embed_weights));
        Ok(passed.into_iter().map(|index| (&self.0.state[index].name[..], tensors[index].clone())).collect())
    }
}

/// The graph, with a line for each op.
impl std::fmt::Display for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

//! Ops that are kept as a program, and never run here.

use serde::{Deserialize, Serialize};

use super::{Buffer, Entered, Session, current, flush};
use crate::graph::{Node, Ref};
use crate::primitive::Spec;
use crate::storage::Storage;
use crate::{DType, Dim, Result, Tensor, host};

/// A size that a program learns only while it runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct SizeFromData {
    /// The number of nodes that come before it.
    pub after: usize,
    pub symbol: String,
    /// One integer.
    pub source: Ref,
}

pub struct Traced {
    pub nodes: Vec<Node>,
    pub value_count: usize,
    pub buffers: Vec<Buffer>,
    pub sizes: Vec<SizeFromData>,
}

/// While one lives, this thread's ops become nodes.
pub struct Trace(Entered);

impl Trace {
    pub fn begin() -> Result<Trace> {
        ensure!(!super::is_tracing(), Runtime, "an export cannot start inside another");
        flush()?;
        Ok(Trace(Entered::new(None)))
    }

    /// A contiguous tensor on the CPU whose values each run supplies.
    pub fn input(&self, dtype: DType, shape: &[Dim]) -> Result<Tensor> {
        let output = Spec::new(dtype, shape).checked()?;
        self.0.session.recorder().promise(&output)
    }

    /// Says that a tensor's values may differ from run to run, so that nothing may depend on today's.
    pub fn state(&self, tensor: &Tensor) {
        self.0.session.recorder().buffer(tensor.storage()).variable = true;
    }

    /// A tensor's elements as they are at this point of the program.
    pub fn reference(&self, tensor: &Tensor) -> Ref {
        self.0.session.recorder().reference(tensor)
    }

    pub fn finish(self) -> Traced {
        let recorder = std::mem::take(&mut *self.0.session.recorder());
        Traced {
            nodes: recorder.nodes,
            value_count: recorder.value_count,
            buffers: recorder.buffers,
            sizes: recorder.sizes,
        }
    }
}

fn is_variable(session: &Session, storage: &Storage) -> bool {
    session.recorder().find(storage).is_some_and(|buffer| buffer.variable)
}

pub(super) fn check_readable(session: &Session, storage: &Storage) -> Result<()> {
    if !is_variable(session, storage) {
        return Ok(());
    }
    let place = host::origin().map_or(String::new(), |origin| format!(" at {origin}"));
    let error = error!(
        Runtime,
        "a tensor's value is read{place}, but an exported program learns it only when it runs"
    );
    Err(error
        .hint("choose between results with torch.where, or use compile, which follows Python's branches"))
}

impl Tensor {
    /// This one integer as a size. In a trace it is a new symbol.
    #[doc(hidden)]
    pub fn to_size(&self) -> Result<Dim> {
        ensure!(
            self.numel() == 1 && self.dtype().is_integer(),
            Runtime,
            "a size must be one integer, not {self:?}"
        );
        let Some(session) =
            current().filter(|session| session.backend.is_none() && is_variable(session, self.storage()))
        else {
            return Ok(self.item()?.to::<i64>().into());
        };
        let mut recorder = session.recorder();
        let (after, symbol, source) =
            (recorder.nodes.len(), format!("u{}", recorder.sizes.len()), recorder.reference(self));
        let size = Dim::symbol(&symbol);
        recorder.sizes.push(SizeFromData { after, symbol, source });
        Ok(size)
    }
}

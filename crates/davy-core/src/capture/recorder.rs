//! Turns calls on tensors into nodes on values.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Call, SizeFromData};
use crate::apply::Tensors;
use crate::graph::{Node, Ref};
use crate::primitive::{Memory, Output, Primitive};
use crate::storage::Storage;
use crate::tensor::Data;
use crate::{Error, Result, Tensor};

/// A storage that the nodes touch.
pub struct Buffer {
    pub storage: Storage,
    /// Its first version and its last. They differ if it was written.
    pub first: usize,
    pub last: usize,
    /// Whether it had its values before the recording.
    pub outside: bool,
    /// Whether its values belong to a run of the program, and so cannot be read in a trace.
    pub(super) variable: bool,
}

#[derive(Default)]
pub(super) struct Recorder {
    pub nodes: Vec<Node>,
    pub buffers: Vec<Buffer>,
    by_storage: HashMap<usize, usize>,
    pub value_count: usize,
    pub sizes: Vec<SizeFromData>,
    /// What went wrong when another thread ran the nodes.
    pub failure: Option<Error>,
    /// Whether its results belong to the lazy device.
    pub is_on_device: bool,
}

impl Recorder {
    pub fn find(&self, storage: &Storage) -> Option<&Buffer> {
        self.by_storage.get(&storage.id()).map(|&index| &self.buffers[index])
    }

    /// A storage that is not known yet is one from outside.
    pub fn buffer(&mut self, storage: &Storage) -> &mut Buffer {
        let index = *self.by_storage.entry(storage.id()).or_insert_with(|| {
            let (first, storage) = (self.value_count, storage.clone());
            self.value_count += 1;
            self.buffers.push(Buffer { storage, first, last: first, outside: true, variable: false });
            self.buffers.len() - 1
        });
        &mut self.buffers[index]
    }

    pub fn reference(&mut self, tensor: &Tensor) -> Ref {
        Ref {
            value: self.buffer(tensor.storage()).last,
            dtype: tensor.dtype(),
            placement: tensor.placement().clone(),
        }
    }

    /// A tensor that has no values yet.
    pub fn promise(&mut self, output: &Output) -> Result<Tensor> {
        let bytes = if output.placement.static_layout().is_some() { output.bytes()? } else { usize::MAX };
        let storage = if self.is_on_device { Storage::on_device(bytes) } else { Storage::pending(bytes) };
        let buffer = self.buffer(&storage);
        (buffer.outside, buffer.variable) = (false, true);
        Ok(Tensor::new(Data::new(storage, output.dtype, output.placement.clone()), None))
    }

    /// `snapshots` are read in place of the inputs at their indices. If `awaited`, other threads can
    /// tell that the written storages are waiting for this recorder.
    pub fn add(
        &mut self,
        op: Arc<dyn Primitive>,
        call: &Call,
        snapshots: &[(usize, Tensor)],
        origin: Option<Arc<str>>,
        awaited: bool,
        results: &mut Tensors,
    ) -> Result<()> {
        let snapshot = |index| snapshots.iter().find(|(own, _)| *own == index).map(|(_, snapshot)| snapshot);
        let inputs = call.inputs.iter().enumerate();
        let inputs = inputs.map(|(index, &input)| self.reference(snapshot(index).unwrap_or(input))).collect();
        if !call.in_place {
            call.outputs.iter().try_for_each(|output| output.bytes().map(drop))?;
        }
        let mut outputs = Vec::with_capacity(call.outputs.len());
        for (index, output) in call.outputs.iter().enumerate() {
            let written = if call.in_place {
                let target = call.inputs[index];
                let version = self.value_count;
                let buffer = self.buffer(target.storage());
                (buffer.last, buffer.variable) = (version, true);
                self.value_count += 1;
                target
            } else {
                results.push(self.promise(output)?);
                &results[index]
            };
            written.storage().set_awaited(awaited);
            outputs.push(self.reference(written));
        }
        let zeroed = call.outputs.iter().any(|output| output.memory == Memory::Zeroed);
        self.nodes.push(Node { op, inputs, outputs, updates: call.in_place, zeroed, origin });
        Ok(())
    }
}

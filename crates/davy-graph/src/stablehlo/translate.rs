//! Turns nodes into lines, one after another.

use std::collections::{HashMap, HashSet};

use davy_core::graph::{Node, Ref};
use davy_core::hlo::Builder;
use davy_core::prelude::*;

use super::memory::Memory;

pub struct Translation<'a> {
    builder: &'a Builder,
    pub memory: Memory<'a>,
    /// The node that each check belongs to.
    pub owners: Vec<usize>,
    /// By node and input, the offsets that are known only when the module runs.
    pub offsets: HashMap<(usize, usize), Array<'a>>,
    /// The versions of the buffers that outlive the call.
    lasting: HashSet<usize>,
}

/// What the op's form gives, in the types and shapes of the node's outputs.
pub fn outputs<'a>(
    node: &Node,
    inputs: Arrays<'a>,
    numbers: Arrays<'a>,
    seed: Arrays<'a>,
    builder: &'a Builder,
) -> Result<Arrays<'a>> {
    let is_empty = |output: &Ref| Dim::product(&output.placement.shape) == 0;
    let zeros = |output: &Ref| builder.full(output.dtype, &output.placement.shape, 0);
    if !node.op.is_fallible() && node.outputs.iter().all(is_empty) {
        return Ok(node.outputs.iter().map(zeros).collect());
    }
    let outputs = node.outputs.iter().map(|output| (output.dtype, output.placement.shape.clone())).collect();
    let results = node.op.stablehlo(&Lowering { builder, inputs, outputs, numbers, seed })?;
    let fit = |(output, result): (&Ref, Array<'a>)| {
        if is_empty(output) { zeros(output) } else { result.fitted(output.dtype, &output.placement.shape) }
    };
    Ok(node.outputs.iter().zip(results).map(fit).collect())
}

impl<'a> Translation<'a> {
    /// The writes that lead to the values in `kept` are left out after a failed check.
    pub fn new(builder: &'a Builder, nodes: &[Node], kept: &[usize]) -> Self {
        let mut lasting = HashSet::from_iter(kept.iter().copied());
        for node in nodes.iter().rev().filter(|node| node.updates) {
            for (target, output) in node.inputs.iter().zip(&node.outputs) {
                if lasting.contains(&output.value) {
                    lasting.insert(target.value);
                }
            }
        }
        Translation {
            builder,
            memory: Memory::default(),
            owners: Vec::new(),
            offsets: HashMap::new(),
            lasting,
        }
    }

    pub fn add(&mut self, index: usize, node: &Node, numbers: Arrays<'a>, seed: Arrays<'a>) -> Result<()> {
        let offset = |input: usize| self.offsets.get(&(index, input)).copied();
        let read = |(at, input): (usize, &Ref)| match offset(at) {
            Some(offset) => self.memory.read_at(input, offset),
            None => self.memory.read(input),
        };
        let inputs = node.inputs.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
        let results = outputs(node, inputs.clone(), numbers, seed, self.builder)
            .map_err(|error| error.in_node(node.op.name(), node.origin.as_deref()))?;
        self.owners.resize(self.builder.check_count(), index);
        for (at, (output, result)) in node.outputs.iter().zip(results).enumerate() {
            if !node.updates {
                self.memory.create(output, result);
                continue;
            }
            // A node may write two views of one buffer, and the second write must keep the first.
            let target = node.inputs[at].value;
            let earlier = (0..at).rev().find(|&other| node.inputs[other].value == target);
            let old = earlier.map_or(target, |other| node.outputs[other].value);
            let sound = self.builder.is_sound().filter(|_| self.lasting.contains(&target));
            self.memory.write(
                old,
                output,
                offset(at),
                sound.map_or(result, |sound| result.when(sound, inputs[at])),
            )?;
        }
        Ok(())
    }
}

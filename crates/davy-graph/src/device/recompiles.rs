//! Notices that the same ops are compiled over and over, and finds the size that is to blame.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use davy_core::Placement;
use davy_core::graph::Node;

/// A size that has had this many values is reported.
const PATIENCE: usize = 6;
/// Past this many sequences of ops, the counting starts anew.
const CAPACITY: usize = 256;

#[derive(Default)]
pub struct Recompiles {
    /// For each sequence of ops, the placements of all the nodes' operands in its last compilations.
    seen: HashMap<u64, Vec<Vec<Placement>>>,
    has_warned: bool,
}

impl Recompiles {
    /// Counts a compilation, and gives the one warning when it is due.
    pub fn note(&mut self, nodes: &[Node]) -> Option<String> {
        if self.has_warned {
            return None;
        }
        if self.seen.len() >= CAPACITY {
            self.seen.clear();
        }
        let operands = || {
            nodes
                .iter()
                .flat_map(|node| node.inputs.iter().chain(&node.outputs).map(move |each| (node, each)))
        };
        let mut hasher = DefaultHasher::new();
        operands().for_each(|(node, each)| (node.op.name(), each.placement.shape.len()).hash(&mut hasher));
        let seen = self.seen.entry(hasher.finish()).or_default();
        if seen.len() >= 2 * PATIENCE {
            seen.remove(0);
        }
        seen.push(operands().map(|(_, each)| each.placement.clone()).collect());

        let (node, operand, dim, sizes) = operands().enumerate().find_map(|(at, (node, operand))| {
            let sizes =
                |dim: usize| seen.iter().filter_map(|all| all[at].shape[dim].get()).collect::<BTreeSet<_>>();
            let dim = (0..operand.placement.shape.len()).find(|&dim| sizes(dim).len() >= PATIENCE)?;
            Some((node, operand, dim, Vec::from_iter(sizes(dim))))
        })?;
        (self.has_warned, self.seen) = (true, HashMap::new());
        let place = node.origin.as_ref().map_or(String::new(), |origin| format!(" at {origin}"));
        Some(format!(
            "XLA keeps compiling the same {} ops, since a size changes: dimension {dim} of a {} tensor of shape \
             {:?} in {}{place} has been {sizes:?}. Pad that dimension to one length, or to a multiple of 64, \
             with nn.functional.pad or a tokenizer's pad_to_multiple_of, and mask the padding. If the size \
             comes from nonzero() or a boolean index, use where() instead.",
            nodes.len(),
            operand.dtype,
            operand.placement.shape,
            node.op.name(),
        ))
    }
}

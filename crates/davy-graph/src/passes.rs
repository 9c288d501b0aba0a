//! The passes that drop work: dead code, common subexpressions and constants.

use std::collections::{HashMap, HashSet};

use davy_core::graph::{Node, Ref};
use davy_core::prelude::Primitive;
use davy_kernels::layout::Layout;

/// The bytes of constants that a plan may pin. Any more are made anew on each run.
const CONSTANT_BUDGET: usize = 4 << 20;

/// A node that will run, and the values that it reads after the passes.
pub struct Task {
    pub node: usize,
    pub inputs: Vec<Ref>,
    /// Whether its results are the same on every run.
    pub constant: bool,
}

/// What the passes know of each value.
pub struct Facts {
    pub kept: HashSet<usize>,
    /// The values whose buffers a node goes on to write.
    pub overwritten: HashSet<usize>,
    /// The versions of buffers that no node made, and that others can therefore see.
    pub outside: HashSet<usize>,
    /// For each version of any other buffer, how its maker laid out the whole of it.
    pub whole: HashMap<usize, Ref>,
}

impl Facts {
    pub fn new(nodes: &[Node], keep: &[usize]) -> Facts {
        let kept = keep.iter().copied().collect();
        let mut facts =
            Facts { kept, overwritten: HashSet::new(), outside: HashSet::new(), whole: HashMap::new() };
        for node in nodes {
            facts.outside.extend(
                node.inputs.iter().map(|input| input.value).filter(|value| !facts.whole.contains_key(value)),
            );
            for (index, output) in node.outputs.iter().enumerate() {
                let old = node.updates.then(|| node.inputs[index].value);
                facts.overwritten.extend(old);
                match old.map_or(Some(output), |old| facts.whole.get(&old)).cloned() {
                    Some(whole) => _ = facts.whole.insert(output.value, whole),
                    None => _ = facts.outside.insert(output.value),
                }
            }
        }
        facts
    }

    /// Whether several readers, or several runs, can share this node's buffers.
    fn can_share(&self, node: &Node) -> bool {
        let private =
            |output: &Ref| !self.kept.contains(&output.value) && !self.overwritten.contains(&output.value);
        is_pure(&*node.op) && !node.updates && node.outputs.iter().all(private)
    }
}

pub fn is_pure(op: &dyn Primitive) -> bool {
    !op.is_fallible() && !op.is_random()
}

pub fn sizes(reference: &Ref) -> &[usize] {
    reference.placement.static_layout().map_or(&[], Layout::sizes)
}

/// Whether it has elements, in row-major order from the start of its buffer.
pub fn fills_its_buffer(reference: &Ref) -> bool {
    let layout = reference.placement.static_layout();
    layout.is_some_and(|layout| layout.is_contiguous() && layout.offset() == 0 && layout.numel() > 0)
}

/// Appends bytes that are equal for two references only if they are.
pub fn describe(reference: &Ref, bytes: &mut Vec<u8>) {
    let Ref { value, dtype, placement } = reference;
    bytes.extend((*value as u64).to_le_bytes());
    bytes.extend([*dtype as u8, placement.shape.len() as u8]);
    for dim in placement.shape.iter().chain(&placement.strides).chain([&placement.offset]) {
        bytes.extend(dim.get().unwrap_or(-1).to_le_bytes());
    }
}

/// Appends the op with all its arguments. False if it has no such form.
pub fn describe_op(op: &dyn Primitive, bytes: &mut Vec<u8>) -> bool {
    postcard::to_io(op, bytes).is_ok()
}

/// The nodes that are left, in program order.
pub fn simplify(nodes: &[Node], facts: &Facts) -> Vec<Task> {
    let (mut seen, mut renamed, mut constants) = (HashMap::new(), HashMap::new(), HashSet::new());
    let (mut tasks, mut budget) = (Vec::with_capacity(nodes.len()), CONSTANT_BUDGET);
    for (index, node) in nodes.iter().enumerate() {
        let rename =
            |input: &Ref| Ref { value: *renamed.get(&input.value).unwrap_or(&input.value), ..input.clone() };
        let (inputs, mut key): (Vec<_>, _) = (node.inputs.iter().map(rename).collect(), Vec::new());
        let shareable = facts.can_share(node) && describe_op(&*node.op, &mut key);
        if shareable {
            inputs.iter().for_each(|input| describe(input, &mut key));
            let first = *seen.entry(key).or_insert(index);
            if first != index {
                renamed.extend(
                    node.outputs
                        .iter()
                        .zip(&nodes[first].outputs)
                        .map(|(own, other)| (own.value, other.value)),
                );
                continue;
            }
        }
        let bytes =
            |output: &Ref| output.placement.static_layout()?.extent().checked_mul(output.dtype.size());
        let left = node.outputs.iter().try_fold(budget, |left, output| left.checked_sub(bytes(output)?));
        let left = left.filter(|_| shareable && inputs.iter().all(|input| constants.contains(&input.value)));
        let constant = left.inspect(|&left| budget = left).is_some();
        constants.extend(node.outputs.iter().filter(|_| constant).map(|output| output.value));
        tasks.push(Task { node: index, inputs, constant });
    }
    without_dead_code(tasks, nodes, facts)
}

fn without_dead_code(mut tasks: Vec<Task>, nodes: &[Node], facts: &Facts) -> Vec<Task> {
    let mut needed = facts.kept.clone();
    tasks.reverse();
    tasks.retain(|task| {
        let node = &nodes[task.node];
        let matters = |output: &Ref| needed.contains(&output.value) || facts.outside.contains(&output.value);
        let live = !is_pure(&*node.op) || node.outputs.iter().any(matters);
        needed.extend(task.inputs.iter().filter(|_| live).map(|input| input.value));
        live
    });
    tasks.reverse();
    tasks
}

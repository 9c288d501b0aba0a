//! Turns nodes into steps: what runs, what each waits for, and when a buffer is free.

use std::collections::HashMap;
use std::sync::OnceLock;

use davy_core::graph::{Node, Ref, Storages};

use crate::fusion::{Chain, Fused};
use crate::layer::Layer;
use crate::passes::{Facts, Task, simplify};
use crate::schedule::{Order, Size};

/// A step on fewer elements than this is over before another thread could take it.
const TINY: usize = 1 << 10;
/// A step on more elements than this has a kernel that uses the pool itself.
const LARGE: usize = 1 << 16;

pub(crate) enum Action {
    /// Runs the node of this index.
    Node(usize),
    /// As `Node`, in place. The flags say which targets must be copied first, since they are kept.
    Update(usize, Vec<bool>),
    /// As `Node`, but only on the plan's first run.
    Constant(usize, OnceLock<Storages>),
    Fused(Fused),
    Layer(Box<Layer>),
}

pub(crate) struct Step {
    pub action: Action,
    pub inputs: Vec<Ref>,
    pub outputs: Vec<Ref>,
}

/// How to run some nodes. It serves any nodes with the same structure and sizes.
pub struct Plan {
    pub(crate) steps: Vec<Step>,
    pub(crate) order: Order,
    /// How often the steps read each value, plus one if it is kept. At zero its buffer is free.
    pub(crate) readers: Vec<u32>,
}

impl Plan {
    /// The nodes' sizes must be static. See [`davy_core::graph::Backend::run`] for `keep`.
    pub fn new(nodes: &[Node], keep: &[usize]) -> Plan {
        let facts = Facts::new(nodes, keep);
        let steps = steps_of(&simplify(nodes, &facts), nodes, &facts);
        let mentioned = steps
            .iter()
            .flat_map(|step| step.inputs.iter().chain(&step.outputs))
            .map(|reference| reference.value);
        let mut readers = vec![0; mentioned.chain(keep.iter().copied()).max().map_or(0, |last| last + 1)];
        let reads = steps.iter().flat_map(|step| &step.inputs).map(|input| input.value);
        reads.chain(facts.kept.iter().copied()).for_each(|value| readers[value] += 1);
        Plan { order: order_of(&steps, nodes, &facts), steps, readers }
    }

    /// The number of kernels that a run starts, once its constants are made.
    pub fn kernels(&self) -> usize {
        self.steps.iter().filter(|step| !matches!(step.action, Action::Constant(..))).count()
    }
}

fn steps_of(tasks: &[Task], nodes: &[Node], facts: &Facts) -> Vec<Step> {
    let mut last_reader = HashMap::new();
    tasks
        .iter()
        .for_each(|task| last_reader.extend(task.inputs.iter().map(|input| (input.value, task.node))));
    let (mut steps, mut rest) = (Vec::new(), tasks);
    let needed_after = |value: usize, node: usize| {
        facts.kept.contains(&value) || last_reader.get(&value).is_some_and(|&reader| reader > node)
    };
    while let [task, others @ ..] = rest {
        if let Some((layer, inputs)) = Layer::find(rest, nodes, facts, &needed_after) {
            let (members, later) = rest.split_at(layer.tasks());
            let outputs = nodes[members[members.len() - 1].node].outputs.clone();
            steps.push(Step { action: Action::Layer(Box::new(layer)), inputs, outputs });
            rest = later;
            continue;
        }
        if let Some(chain) = Chain::find(rest, nodes, facts) {
            let (members, later) = rest.split_at(chain.tasks().count());
            let end = members[members.len() - 1].node;
            let (fused, inputs, outputs) = chain.fuse(|value| needed_after(value, end));
            steps.push(Step { action: Action::Fused(fused), inputs, outputs });
            rest = later;
            continue;
        }
        let node = &nodes[task.node];
        let action = if node.updates {
            let targets = &task.inputs[..node.outputs.len()];
            Action::Update(
                task.node,
                targets.iter().map(|target| facts.kept.contains(&target.value)).collect(),
            )
        } else if task.constant {
            Action::Constant(task.node, OnceLock::new())
        } else {
            Action::Node(task.node)
        };
        steps.push(Step { action, inputs: task.inputs.clone(), outputs: node.outputs.clone() });
        rest = others;
    }
    steps
}

impl Step {
    /// The node that an error of this step is put down to.
    pub fn node(&self) -> usize {
        match &self.action {
            Action::Node(node) | Action::Update(node, _) | Action::Constant(node, _) => *node,
            Action::Layer(layer) => layer.product,
            Action::Fused(fused) => fused.first,
        }
    }

    fn size(&self) -> Size {
        let elements =
            |reference: &Ref| reference.placement.static_layout().map_or(0, |layout| layout.numel());
        match self.inputs.iter().chain(&self.outputs).map(elements).fold(0, usize::saturating_add) {
            ..TINY => Size::Tiny,
            TINY..=LARGE => Size::Small,
            _ => Size::Large,
        }
    }
}

/// A step waits for those that make its inputs, and a write for the readers of what it overwrites.
///
/// Draws and writes that others can see also wait for each other, and for every earlier step that can
/// fail. So after a failure, exactly those have happened that eager mode would have reached.
fn order_of(steps: &[Step], nodes: &[Node], facts: &Facts) -> Order {
    let (mut makers, mut readers) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    let (mut order, mut unconfirmed) = (Order::default(), Vec::new());
    for (index, step) in steps.iter().enumerate() {
        let op = &nodes[step.node()].op;
        let mut waits: Vec<usize> =
            step.inputs.iter().filter_map(|input| makers.get(&input.value).copied()).collect();
        let targets =
            &step.inputs[..if let Action::Update(..) = step.action { step.outputs.len() } else { 0 }];
        waits.extend(targets.iter().filter_map(|target| readers.remove(&target.value)).flatten());
        let is_effect = op.is_random() || targets.iter().any(|target| facts.outside.contains(&target.value));
        if is_effect {
            waits.append(&mut unconfirmed);
        }
        if is_effect || op.is_fallible() {
            unconfirmed.push(index);
        }
        order.push(step.size(), waits);
        step.inputs
            .iter()
            .filter(|input| facts.overwritten.contains(&input.value))
            .for_each(|input| readers.entry(input.value).or_default().push(index));
        makers.extend(step.outputs.iter().map(|output| (output.value, index)));
    }
    order
}

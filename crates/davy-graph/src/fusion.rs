//! Finds chains of nodes to run tile by tile, so that what passes between them stays in the cache and is
//! never stored whole. Each node runs its own loop, so the bits are those of eager mode.

mod tiles;

use davy_core::graph::{Node, Ref};
use davy_core::prelude::Tiling;
use davy_kernels::layout::{Layout, Sizes};

pub use self::tiles::Fused;
use self::tiles::{Kernel, Place, Stage};
use crate::formulas::{self, Joined};
use crate::passes::{Facts, Task, is_pure, sizes};

/// Elements of the largest operand in a tile: enough to hide a kernel's set-up, and well within the L2 cache.
const TILE: usize = 1 << 14;
/// A tile that cannot be made smaller than this would not stay in the L2 cache.
const MAX_TILE: usize = 1 << 16;
/// Anything smaller stays in the cache without tiles.
const WORTH_FUSING: usize = 1 << 15;
const MAX_CHAIN: usize = 64;

/// Neighbouring tasks that can be cut along the same leading dimensions.
pub struct Chain<'a> {
    nodes: &'a [Node],
    members: Vec<(&'a Task, Tiling)>,
    /// The sizes that all their outputs start with.
    leading: Sizes,
}

pub fn tiling_of(task: &Task, node: &Node, facts: &Facts) -> Option<Tiling> {
    let [output] = &node.outputs[..] else { return None };
    let layout = output.placement.static_layout()?;
    // A write that replaces all of a private buffer is as good as a new buffer.
    let fresh = !node.updates || facts.whole.get(&output.value).is_some_and(|whole| whole.looks_like(output));
    // The strides of a reduction's input choose the order of its sums, and a part of it may choose another.
    let reorders = |input: &Layout| input.numel() > layout.numel() && !input.is_contiguous();
    let suits = fresh
        && !task.inputs.iter().any(|input| input.placement.static_layout().is_some_and(reorders))
        && layout.is_contiguous()
        && layout.numel() > 0
        && is_pure(&*node.op)
        && !task.constant
        && !node.zeroed;
    let ranks: Sizes = task.inputs.iter().map(|input| input.placement.shape.len()).collect();
    node.op.tiling(&ranks).filter(|_| {
        suits
            && task
                .inputs
                .iter()
                .all(|input| input.placement.static_layout().is_some_and(|layout| layout.numel() > 0))
    })
}

impl<'a> Chain<'a> {
    /// The longest chain at the start of `tasks`, if fusing it pays.
    pub fn find(tasks: &'a [Task], nodes: &'a [Node], facts: &Facts) -> Option<Chain<'a>> {
        let mut chain = Chain { nodes, members: Vec::new(), leading: Sizes::new() };
        for task in tasks.iter().take(MAX_CHAIN) {
            if tiling_of(task, &nodes[task.node], facts).and_then(|tiling| chain.add(task, tiling)).is_none()
            {
                break;
            }
        }
        Some(chain).filter(|chain| chain.members.len() > 1)
    }

    pub fn tasks(&self) -> impl Iterator<Item = &'a Task> {
        self.members.iter().map(|(task, _)| *task)
    }

    fn output(&self, member: usize) -> &'a Ref {
        &self.nodes[self.members[member].0.node].outputs[0]
    }

    fn maker(&self, value: usize) -> Option<usize> {
        (0..self.members.len()).find(|&member| self.output(member).value == value)
    }

    fn add(&mut self, task: &'a Task, tiling: Tiling) -> Option<()> {
        let own = sizes(&self.nodes[task.node].outputs[0]);
        let mut leading = Sizes::from(&own[..tiling.depth.min(own.len())]);
        if !self.members.is_empty() {
            leading.truncate(leading.iter().zip(&self.leading).take_while(|(a, b)| a == b).count());
            let inner = task
                .inputs
                .iter()
                .zip(&tiling.first_dims)
                .filter_map(|(input, &first)| Some((self.maker(input.value)?, input, first)));
            let mut inner = inner.peekable();
            inner.peek()?;
            inner
                .all(|(maker, input, first)| first == 0 && input.looks_like(self.output(maker)))
                .then_some(())?;
        }
        let old = std::mem::replace(&mut self.leading, leading);
        self.members.push((task, tiling));
        let last = self.leading.len().checked_sub(1);
        let pays = last.is_some_and(|last| {
            self.slab(last) <= MAX_TILE && self.slab(0) * self.leading[0] >= WORTH_FUSING
        });
        if !pays {
            self.members.pop();
            self.leading = old;
        }
        pays.then_some(())
    }

    /// The most elements that any operand has for one position along the dimensions up to `dim`.
    fn slab(&self, dim: usize) -> usize {
        let beyond = |reference: &Ref, first: usize| sizes(reference).iter().skip(dim + 1 - first).product();
        let of_member = |(member, (task, tiling)): (usize, &(&Task, Tiling))| {
            let cut = task.inputs.iter().zip(&tiling.first_dims).filter(|&(_, &first)| first <= dim);
            cut.map(|(input, &first)| beyond(input, first)).fold(beyond(self.output(member), 0), usize::max)
        };
        self.members.iter().enumerate().map(of_member).max().unwrap_or(1)
    }

    /// The kernel, with what it reads and what it stores. `escapes` says whether a value is needed after the chain.
    pub fn fuse(&self, escapes: impl Fn(usize) -> bool) -> (Fused, Vec<Ref>, Vec<Ref>) {
        let last = self.leading.len() - 1;
        let dim = (0..last).find(|&dim| self.slab(dim) <= TILE).unwrap_or(last);
        let step = (TILE / self.slab(dim)).clamp(1, self.leading[dim]);
        let mut fused = Fused {
            first: self.members[0].0.node,
            grid: self.leading[..=dim].into(),
            step,
            stages: Vec::new(),
            scratch: Vec::new(),
        };
        let (mut inputs, mut outputs, mut free) = (Vec::new(), Vec::new(), Vec::new());
        let tasks: Vec<_> = self.tasks().collect();
        let (mut places, mut next) = (vec![None; tasks.len()], 0);
        while next < tasks.len() {
            let (task, tiling) = &self.members[next];
            let (kernel, reads): (_, Vec<_>) = match formulas::join(&tasks[next..], self.nodes, &escapes) {
                Some(Joined { tasks, pipeline, inputs }) => {
                    next += tasks;
                    let first_dim = |input: &Ref| tiling.depth - sizes(input).len();
                    let reads = inputs.into_iter().map(|input| (input, first_dim(input)));
                    (Kernel::Joined(pipeline), reads.collect())
                }
                None => {
                    next += 1;
                    let reads = task.inputs.iter().zip(tiling.first_dims.iter().copied());
                    (Kernel::Node(task.node), reads.collect())
                }
            };
            let mut read = |&(input, first): &(&Ref, usize)| {
                let place = self.maker(input.value).and_then(|maker| places[maker]).unwrap_or_else(|| {
                    inputs.push(input.clone());
                    Place::Input(inputs.len() - 1)
                });
                fused.operand(place, input, first)
            };
            let operands = reads.iter().map(&mut read).collect();
            let result = self.output(next - 1);
            let place = if escapes(result.value) {
                outputs.push(result.clone());
                Place::Output(outputs.len() - 1)
            } else {
                Place::Scratch(free.pop().unwrap_or(fused.scratch.len()))
            };
            let output = fused.operand(place, result, 0);
            if let Place::Scratch(slot) = place {
                fused.scratch.resize(fused.scratch.len().max(slot + 1), 0);
                fused.scratch[slot] = fused.scratch[slot].max(output.bytes(0));
            }
            fused.stages.push(Stage { kernel, inputs: operands, output });
            places[next - 1] = Some(place);

            // A scratch tile is free again once its last reader has run.
            for (maker, place) in places.iter_mut().enumerate() {
                let mut later = tasks[next..].iter().flat_map(|task| &task.inputs);
                if let Some(Place::Scratch(slot)) = *place
                    && !later.any(|input| input.value == self.output(maker).value)
                {
                    free.push(slot);
                    *place = None;
                }
            }
        }
        (fused, inputs, outputs)
    }
}

//! A product with what follows it, as one step: a [`Fold`], an [`Epilogue`] or both.

use davy_core::graph::{self, Node, Ref, Storages};
use davy_core::{Result, Tensor};
use smallvec::SmallVec;

use crate::epilogue::Epilogue;
use crate::folding::Fold;
use crate::passes::{Facts, Task, fills_its_buffer, is_pure};

/// Whether a value is kept, or read by a node later than this one.
pub type NeededAfter<'a> = dyn Fn(usize, usize) -> bool + 'a;

pub struct Layer {
    pub product: usize,
    fold: Option<Fold>,
    epilogue: Option<Epilogue>,
}

impl Layer {
    /// The layer at the start of `tasks`, with its inputs: the product's, the fold's, then the epilogue's.
    pub fn find(
        tasks: &[Task],
        nodes: &[Node],
        facts: &Facts,
        needed_after: &NeededAfter,
    ) -> Option<(Layer, Vec<Ref>)> {
        let (task, node) = (&tasks[0], &nodes[tasks[0].node]);
        let [result] = &node.outputs[..] else { return None };
        let plain = is_pure(&*node.op) && !node.updates && !node.zeroed && !task.constant;
        (node.op.is_product() && plain && fills_its_buffer(result)).then_some(())?;

        let mut inputs = task.inputs.clone();
        let fold = Fold::find(task, tasks.get(1)?, nodes, facts, needed_after);
        inputs.extend(fold.iter().flat_map(|_| &tasks[1].inputs[1..]).cloned());
        let tasks = &tasks[usize::from(fold.is_some())..];
        let epilogue = Epilogue::find(tasks, nodes, facts, needed_after).map(|(epilogue, operands)| {
            inputs.extend(operands);
            epilogue
        });
        (fold.is_some() || epilogue.is_some())
            .then_some((Layer { product: task.node, fold, epilogue }, inputs))
    }

    /// The number of tasks that it stands for.
    pub fn tasks(&self) -> usize {
        1 + usize::from(self.fold.is_some()) + self.epilogue.as_ref().map_or(0, Epilogue::tasks)
    }

    pub fn run(&self, nodes: &[Node], mut inputs: SmallVec<[Tensor; 6]>) -> Result<Storages> {
        let product = &nodes[self.product];
        let (mut head, mut count) = (product, product.inputs.len());
        if let Some(fold) = &self.fold {
            let norm = &nodes[fold.norm];
            let end = count + norm.inputs.len() - 1;
            if let Some(folded) = fold.weights(norm, &inputs[1..count], &inputs[count..end])? {
                inputs.drain(1..end);
                inputs.insert_many(1, folded);
                count = 3;
            } else {
                let mut made =
                    graph::compute(&inputs[..count], &product.outputs, false, &|inputs, outputs| {
                        product.op.fill(inputs, outputs)
                    })?;
                inputs.drain(..count);
                inputs.insert(0, product.outputs[0].tensor(made.remove(0)));
                (head, count) = (norm, norm.inputs.len());
            }
        }
        graph::compute(&inputs, &head.outputs, false, &|inputs, outputs| {
            let (own, operands) = inputs.split_at(count);
            match &self.epilogue {
                Some(epilogue) => {
                    epilogue.run(nodes, operands, |finish| head.op.cpu_then(own, outputs, finish))
                }
                None => head.op.fill(own, outputs),
            }
        })
    }
}

//! Joins neighbouring elementwise nodes of a chain into one kernel.

use davy_core::graph::{Node, Ref};
use davy_kernels::elementwise::MAX_OPERANDS;
use davy_kernels::pipeline::{Argument, MAX_STEPS, Pipeline};

use crate::passes::{Task, sizes};

pub struct Joined<'a> {
    /// The number of tasks that it stands for.
    pub tasks: usize,
    pub pipeline: Pipeline,
    pub inputs: Vec<&'a Ref>,
}

/// The most tasks at the start of `tasks`, and at least two, that leave only the last one's result.
/// `escapes` says whether a value is needed after all of `tasks`.
pub fn join<'a>(tasks: &[&'a Task], nodes: &[Node], escapes: &impl Fn(usize) -> bool) -> Option<Joined<'a>> {
    let result = |task: &Task| &nodes[task.node].outputs[0];
    let lane = nodes[tasks[0].node].op.formula()?.lane;
    let (mut loops, mut inputs, mut best) = (Vec::new(), Vec::<&Ref>::new(), None);
    for (index, task) in tasks.iter().enumerate().take(MAX_STEPS) {
        // The numbers of a node that works in place may differ between runs of one plan.
        let node = Some(&nodes[task.node]).filter(|node| !node.updates);
        let formula = node.and_then(|node| node.op.formula()).filter(|formula| formula.lane == lane);
        let Some(formula) = formula.filter(|_| sizes(result(task)) == sizes(result(tasks[0]))) else { break };
        let mut tensors = task.inputs.iter().map(|input| {
            if let Some(maker) = tasks[..index].iter().position(|task| result(task).value == input.value) {
                return Argument::Step(maker);
            }
            let known = inputs.iter().position(|known| known.value == input.value && known.looks_like(input));
            Argument::Source(known.unwrap_or_else(|| {
                inputs.push(input);
                inputs.len() - 1
            }))
        });
        let argument = |number: &Option<_>| number.map(Argument::Constant).or_else(|| tensors.next());
        loops.push((formula.kernel, formula.numbers.iter().map(argument).collect::<Option<Vec<_>>>()?));
        if inputs.len() > MAX_OPERANDS {
            break;
        }
        let is_read_later = |value: usize| {
            escapes(value)
                || tasks[index + 1..].iter().flat_map(|task| &task.inputs).any(|input| input.value == value)
        };
        if index > 0 && !tasks[..index].iter().any(|task| is_read_later(result(task).value)) {
            best = Some((index + 1, inputs.len()));
        }
        // A narrower result must be rounded before the next step sees it.
        if result(task).dtype != lane || formula.kernel.result != lane {
            break;
        }
    }
    let (tasks, sources) = best?;
    inputs.truncate(sources);
    Some(Joined { tasks, pipeline: Pipeline::new(lane, &loops[..tasks]), inputs })
}

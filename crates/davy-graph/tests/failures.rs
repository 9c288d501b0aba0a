//! The failure rules, with a fault put into every node of a branching graph.

use std::sync::Arc;

use davy_core::Placement;
use davy_core::graph::{Node, Ref, Values};
use davy_core::prelude::*;
use davy_graph::Plan;

/// Too small to split and large enough to share out, so the branches run side by side.
const LEN: usize = 4096;

/// The values that each node reads. Value 0 is the input, and node `i` makes value `i + 1`.
const GRAPH: [&[usize]; 9] = [&[0], &[0], &[0], &[1], &[1, 2], &[3], &[4, 5], &[5, 6], &[7, 8]];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Fault {
    None,
    Real,
    EndOfData,
}

/// One more than the sum of its inputs, unless it fails.
#[derive(Serialize, Deserialize)]
struct Probe {
    index: usize,
    fault: Fault,
}

#[typetag::serde(name = "probe")]
impl Primitive for Probe {
    fn name(&self) -> &'static str {
        "probe"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        Spec::like(inputs[0]).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        ensure!(self.fault != Fault::Real, Index, "fault {}", self.index);
        ensure!(self.fault != Fault::EndOfData, EndOfData, "end {}", self.index);
        for (at, sum) in outputs[0].data::<f32>().iter_mut().enumerate() {
            *sum = 1.0 + inputs.iter().map(|input| input.data::<f32>()[at]).sum::<f32>();
        }
        Ok(())
    }
}

fn reference(value: usize) -> Ref {
    Ref { value, dtype: DType::Float32, placement: Placement::contiguous(shape![LEN]).unwrap() }
}

fn graph(faults: &[(usize, Fault)]) -> Vec<Node> {
    let node = |index: usize| Node {
        op: Arc::new(Probe {
            index,
            fault: faults.iter().find(|(at, _)| *at == index).map_or(Fault::None, |at| at.1),
        }),
        inputs: GRAPH[index].iter().copied().map(reference).collect(),
        outputs: vec![reference(index + 1)],
        updates: false,
        zeroed: false,
        origin: Some(format!("model.py:{index}").into()),
    };
    (0..GRAPH.len()).map(node).collect()
}

fn waits_for(node: usize, earlier: usize) -> bool {
    GRAPH[node].iter().any(|&value| value > 0 && (value - 1 == earlier || waits_for(value - 1, earlier)))
}

fn expected(value: usize) -> f32 {
    if value == 0 { 0.0 } else { 1.0 + GRAPH[value - 1].iter().copied().map(expected).sum::<f32>() }
}

/// Runs the graph with these faults, and then the same plan without them.
fn fail_then_recover(faults: &[(usize, Fault)]) -> Error {
    pool::set_threads(3);
    let (last, input) = (GRAPH.len(), Tensor::from_slice(&[0f32; LEN], shape![LEN]).unwrap());
    let plan = Plan::new(&graph(&[]), &[last]);
    let mut values: Values = vec![Some(input.storage().clone())];
    let error = plan.run(&graph(faults), &mut values).unwrap_err();
    assert!(values[last].is_none());
    drop(values);
    assert_eq!(input.storage().holders(), 1, "the failed run still holds its input");

    let mut values: Values = vec![Some(input.storage().clone())];
    plan.run(&graph(&[]), &mut values).unwrap();
    let result = reference(last).tensor(values[last].take().unwrap());
    assert_eq!(result.to_vec::<f32>().unwrap(), [expected(last); LEN]);
    assert!(values.iter().all(Option::is_none), "a temporary outlived its last reader");
    error
}

fn messages(error: &Error) -> Vec<String> {
    [error].into_iter().chain(error.notes()).map(Error::to_string).collect()
}

fn message(word: &str, node: usize) -> String {
    format!("probe: {word} {node} (recorded at model.py:{node})")
}

fn pairs() -> impl Iterator<Item = (usize, usize)> {
    (0..GRAPH.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later)))
}

#[test]
fn a_fault_at_any_node_is_raised_in_its_own_class() {
    for node in 0..GRAPH.len() {
        let error = fail_then_recover(&[(node, Fault::Real)]);
        assert_eq!((error.kind(), error.position()), (ErrorKind::Index, node));
        assert_eq!(messages(&error), [message("fault", node)]);
    }
}

#[test]
fn the_first_of_two_faults_wins_and_an_independent_one_is_a_note() {
    for (earlier, later) in pairs() {
        let error = fail_then_recover(&[(earlier, Fault::Real), (later, Fault::Real)]);
        let both = [message("fault", earlier), message("fault", later)];
        assert_eq!(messages(&error), both[..if waits_for(later, earlier) { 1 } else { 2 }]);
    }
}

#[test]
fn a_real_error_displaces_the_end_of_data_and_never_the_reverse() {
    for (earlier, later) in pairs() {
        let error = fail_then_recover(&[(earlier, Fault::Real), (later, Fault::EndOfData)]);
        assert_eq!((error.kind(), error.to_string()), (ErrorKind::Index, message("fault", earlier)));

        let error = fail_then_recover(&[(earlier, Fault::EndOfData), (later, Fault::Real)]);
        if waits_for(later, earlier) {
            assert_eq!((error.kind(), error.notes().len()), (ErrorKind::EndOfData, 0));
        } else {
            assert_eq!(messages(&error), [message("fault", later), message("end", earlier)]);
        }
    }
}

//! A layer in StableHLO: one `while` over the steps for each direction. The tape is laid out as the kernel's.

use davy_core::kernels::recurrent::{Cell, Weights};
use davy_core::prelude::*;

use super::fused::{Order, Recur};
use crate::forms::neighbours;
use crate::ragged::require_offsets;

/// Which row each sequence has at each step.
#[derive(Clone, Copy)]
enum Rows<'a> {
    Dense,
    /// For each step, its first row and its number of rows.
    Packed([Array<'a>; 2]),
    /// For each sequence, its first row and the one after its last.
    Ragged([Array<'a>; 2]),
}

struct Schedule<'a> {
    rows: Rows<'a>,
    steps: Array<'a>,
    sequences: Dim,
}

/// One turn of the loop.
struct Step<'a> {
    number: Array<'a>,
    /// The row of each sequence, or -1 if it has none. `None` if all have one.
    rows: Option<Array<'a>>,
}

impl<'a> Schedule<'a> {
    fn new(layer: Recur, inputs: &[Array<'a>]) -> Self {
        let (builder, total, sequences) = (inputs[0].builder, inputs[0].size(0), inputs[1].size(1));
        let structure = inputs[layer.input_count() - 1];
        let (rows, steps) = match layer.order {
            Order::Dense => (Rows::Dense, builder.size(&total)),
            Order::Packed => {
                require_batch_sizes(structure, &sequences, &total);
                let starts = structure.running(Fold::Sum, 0) - structure;
                (Rows::Packed([starts, structure]), builder.size(&structure.size(0)))
            }
            Order::Ragged => {
                require_offsets(structure, &total, "rows", None);
                let [starts, ends] = neighbours(structure);
                (Rows::Ragged([starts, ends]), (ends - starts).fold_all(Fold::Max).min(&total))
            }
        };
        Schedule { rows, steps, sequences }
    }

    /// `advance` gives the next `states`, and last the step's rows of `record`. Gives the same, for all steps.
    fn sweep(
        &self,
        backwards: bool,
        states: &[Array<'a>],
        record: Array<'a>,
        advance: &dyn Fn(&Step<'a>, &[Array<'a>]) -> Arrays<'a>,
    ) -> Arrays<'a> {
        let (builder, count) = (record.builder, states.len());
        builder.for_each(self.steps, &[states, &[record]].concat(), &|turn, carried| {
            let number = if backwards { self.steps - 1 - turn } else { turn };
            let rows = match self.rows {
                Rows::Dense => None,
                Rows::Packed(both) => {
                    let ([start, size], ranks) =
                        (both.map(|each| each.take(0, &[number])), builder.range(&self.sequences));
                    Some((ranks + start).when(ranks.lt(size), -1))
                }
                Rows::Ragged([starts, ends]) => Some((starts + number).when((starts + number).lt(ends), -1)),
            };
            let mut next = advance(&Step { number, rows }, &carried[..count]);
            next[count] = match rows {
                Some(rows) => carried[count].put(0, &[rows], next[count], None),
                None => carried[count].update(0, number, next[count].unsqueeze(0)),
            };
            if let Some(rows) = rows {
                (0..count).for_each(|at| next[at] = next[at].when(rows.ge(0).unsqueeze(1), carried[at]));
            }
            next
        })
    }
}

impl<'a> Step<'a> {
    fn read(&self, all: Array<'a>) -> Array<'a> {
        all.take(0, &[self.rows.unwrap_or(self.number)])
    }
}

fn require_batch_sizes(sizes: Array, sequences: &Dim, total: &Dim) {
    let (builder, steps) = (sizes.builder, sizes.positions(0));
    let [before, _] = neighbours(sizes.pad(0, [1, 0, 0].map(Dim::from), sequences));
    builder.require(sizes.eq(before) | steps.gt(0), &[sizes, before], |found| {
        let (size, sequences) = (found[0], found[1]);
        error!(Runtime, "batch_sizes starts with {size}, but the states are those of {sequences} sequences")
    });
    builder.require(sizes.gt(0) & sizes.le(before), &[steps, sizes, before], |found| {
        let (step, size, before) = (found[0], found[1], found[2]);
        error!(
            Runtime,
            "batch_sizes must be positive and never rise, but step {step} has {size} after {before}"
        )
    });
    let totals = [sizes.fold_all(Fold::Sum), sizes.alike(total)];
    builder.require(totals[0].eq(totals[1]), &totals, |found| {
        error!(Runtime, "batch_sizes adds up to {}, but the data has {} rows", found[0], found[1])
    });
}

/// Sums over the last dimension of `rows` and dimension `dim` of `weight`.
fn product<'a>(rows: Array<'a>, weight: Array<'a>, dim: usize) -> Array<'a> {
    rows.to(weight.dtype()).dot(weight, 0, &[[rows.rank() - 1, dim]], hlo::wide(weight.dtype()))
}

fn affine<'a>(rows: Array<'a>, weight: Array<'a>, bias: Option<Array<'a>>) -> Array<'a> {
    bias.into_iter().fold(product(rows, weight, 1), |sums, bias| sums + bias)
}

fn columns<'a>(rows: Array<'a>, start: impl Into<Dim>, width: impl Into<Dim>) -> Array<'a> {
    rows.narrow(rows.rank() - 1, start, width)
}

fn parts<'a, const N: usize>(rows: Array<'a>, width: &Dim) -> [Array<'a>; N] {
    std::array::from_fn(|index| columns(rows, width * index, width))
}

/// Zeros with a row of `width` for each row of `input`.
fn blank<'a>(input: Array<'a>, width: Dim) -> Array<'a> {
    let shape = [&input.shape()[..input.rank() - 1], &[width]].concat();
    input.builder.full(hlo::wide(input.dtype()), &shape, 0)
}

/// The next states before any projection, and what the tape keeps.
fn gates<'a>(cell: Cell, seen: Array<'a>, recalled: Array<'a>, states: &[Array<'a>]) -> [Arrays<'a>; 2] {
    let width = &states[states.len() - 1].size(1);
    match cell {
        Cell::Tanh => [vec![(seen + recalled).tanh()], Vec::new()],
        Cell::Relu => [vec![(seen + recalled).max(0)], Vec::new()],
        Cell::Gru => {
            let (seen, recalled) = (parts::<3>(seen, width), parts::<3>(recalled, width));
            let [reset, update] = [0, 1].map(|gate| (seen[gate] + recalled[gate]).sigmoid());
            let candidate = (seen[2] + reset * recalled[2]).tanh();
            [vec![(states[0] - candidate) * update + candidate], vec![reset, update, candidate, recalled[2]]]
        }
        Cell::Lstm => {
            let sums = parts::<4>(seen + recalled, width);
            let ([input, forget, output], candidate) =
                ([0, 1, 3].map(|at| sums[at].sigmoid()), sums[2].tanh());
            let memory = forget * states[1] + input * candidate;
            [vec![output * memory.tanh(), memory], vec![input, forget, candidate, output, states[1]]]
        }
    }
}

/// The hidden state's width, that of a gate, and the weights of each direction.
fn operands<'a>(layer: Recur, inputs: &[Array<'a>]) -> ([Dim; 2], Vec<Weights<Array<'a>>>) {
    let widths = [1, layer.state_count()].map(|state| inputs[state].size(2));
    (widths, layer.by_direction(inputs[1 + layer.state_count()..].iter().copied()))
}

/// Stacks each of the states that the directions' sweeps ended with.
fn by_state<'a>(layer: Recur, swept: &[Arrays<'a>]) -> Arrays<'a> {
    let stacked = |state: usize| Array::stack(&Vec::from_iter(swept.iter().map(|own| own[state])), 0);
    (0..layer.state_count()).map(stacked).collect()
}

pub(super) fn forward<'a>(layer: Recur, call: &Lowering<'a>) -> Arrays<'a> {
    let (input, count, schedule) = (call.inputs[0], layer.state_count(), Schedule::new(layer, &call.inputs));
    let ([outputs, _], directions) = operands(layer, &call.inputs);
    let taped = &call.outputs[count + 1].1[2];
    let sweep = |(direction, weights): (usize, &Weights<Array<'a>>)| {
        let seen = affine(input, weights.input, weights.biases.map(|both| both[0]));
        let initial = Vec::from_iter((1..=count).map(|state| call.wide(state).select(0, direction)));
        schedule.sweep(direction == 1, &initial, blank(input, taped + &outputs), &|step, states| {
            let recalled = affine(states[0], weights.recurrent, weights.biases.map(|both| both[1]));
            let [mut next, kept] = gates(layer.cell, step.read(seen), recalled, states);
            next[0] = weights.projection.map_or(next[0], |weight| product(next[0], weight, 1));
            let kept = if kept.is_empty() { &next } else { &kept };
            let record = Array::cat(&[&kept[..], &[states[0], next[0]]].concat(), 1);
            [next, vec![record]].concat()
        })
    };
    let swept = Vec::from_iter(directions.iter().enumerate().map(sweep));
    let results = Vec::from_iter(swept.iter().map(|own| columns(own[count], taped, &outputs)));
    let tapes = Vec::from_iter(swept.iter().map(|own| columns(own[count], 0, taped)));
    let tape = Array::stack(&tapes, 0).reshape(&call.outputs[count + 1].1);
    [vec![Array::cat(&results, input.rank() - 1)], by_state(layer, &swept), vec![tape]].concat()
}

/// From the gradients of the next states: those of the input's products, followed for a GRU by that of its
/// candidate's recurrent product; and what reaches a GRU's state, or an LSTM's memory, past the products.
fn gate_gradients<'a>(cell: Cell, tape: Array<'a>, grads: &[Array<'a>]) -> (Arrays<'a>, Option<Array<'a>>) {
    let (grad, width) = (grads[0], &grads[0].size(1));
    match cell {
        Cell::Tanh => (vec![grad * (1.0 - columns(tape, 0, width).square())], None),
        Cell::Relu => (vec![grad.unless(columns(tape, 0, width).le(0), 0)], None),
        Cell::Gru => {
            let [reset, update, candidate, recalled, before] = parts(tape, width);
            let by_candidate = grad * (1.0 - update) * (1.0 - candidate.square());
            let by_recalled = by_candidate * reset;
            let by_update = grad * update * (1.0 - update) * (before - candidate);
            let by_reset = by_recalled * recalled * (1.0 - reset);
            (vec![by_reset, by_update, by_candidate, by_recalled], Some(grad * update))
        }
        Cell::Lstm => {
            let [input, forget, candidate, output, before] = parts(tape, width);
            let shown = shown_memory(tape, width);
            let memory = grads[1] + grad * output * (1.0 - shown.square());
            let by_sums = vec![
                memory * candidate * input * (1.0 - input),
                memory * before * forget * (1.0 - forget),
                memory * input * (1.0 - candidate.square()),
                grad * shown * output * (1.0 - output),
            ];
            (by_sums, Some(memory * forget))
        }
    }
}

fn shown_memory<'a>(tape: Array<'a>, width: &Dim) -> Array<'a> {
    let [input, forget, candidate, _, before] = parts(tape, width);
    (forget * before + input * candidate).tanh()
}

/// The gradients of the data, of the states and of all weights.
pub(super) fn backward<'a>(layer: Recur, call: &Lowering<'a>) -> Arrays<'a> {
    let (input, count, cell) = (call.inputs[0], layer.state_count(), layer.cell);
    let (schedule, arriving) = (Schedule::new(layer, &call.inputs), &call.inputs[layer.input_count()..]);
    let (([outputs, hidden], directions), last) = (operands(layer, &call.inputs), input.rank() - 1);
    let (gate_width, kept) = (&hidden * cell.gates(), &hidden * cell.kept());
    let recorded = if cell == Cell::Gru { &kept } else { &gate_width };
    let by_recalled = |record: Array<'a>| match cell {
        Cell::Gru => {
            let [reset, update, _, candidate] = parts(record, &hidden);
            Array::cat(&[reset, update, candidate], record.rank() - 1)
        }
        _ => columns(record, 0, &gate_width),
    };
    let rows = Vec::from_iter((0..last).map(|dim| [dim; 2]));
    let outer = |grads: Array<'a>, operand: Array<'a>| {
        grads.to(input.dtype()).dot(operand, 0, &rows, hlo::wide(input.dtype()))
    };
    let (mut by_inputs, mut swept, mut by_weights) = (Vec::new(), Vec::new(), Vec::new());
    for (direction, weights) in directions.iter().enumerate() {
        let tape = arriving[count + 1].select(0, direction).splice(0..1, &input.shape()[..last]);
        let by_result = columns(arriving[0], &outputs * direction, &outputs);
        let finals = Vec::from_iter(arriving[1..=count].iter().map(|grad| grad.wide().select(0, direction)));
        let record = blank(input, recorded + &outputs * usize::from(layer.projected));
        let own = schedule.sweep(direction == 0, &finals, record, &|step, grads| {
            let by_state = grads[0] + step.read(by_result);
            let unprojected = weights.projection.map_or(by_state, |weight| product(by_state, weight, 0));
            let (mut record, passing) =
                gate_gradients(cell, step.read(tape), &[&[unprojected], &grads[1..]].concat());
            record.extend(weights.projection.map(|_| by_state));
            let record = Array::cat(&record, 1);
            let before = product(by_recalled(record), weights.recurrent, 0);
            match passing {
                Some(memory) if cell == Cell::Lstm => vec![before, memory, record],
                Some(passing) => vec![before + passing, record],
                None => vec![before, record],
            }
        });
        let by_sums = [columns(own[count], 0, &gate_width), by_recalled(own[count])];
        by_inputs.push(product(by_sums[0], weights.input, 0));
        by_weights.extend([outer(by_sums[0], input), outer(by_sums[1], columns(tape, &kept, &outputs))]);
        by_weights.extend(by_sums.iter().filter(|_| layer.biased).map(|sums| sums.fold(Fold::Sum, 0..last)));
        if layer.projected {
            let unprojected = columns(tape, &hidden * 3, &hidden) * shown_memory(tape, &hidden);
            by_weights.push(outer(columns(own[count], recorded, &outputs), unprojected));
        }
        swept.push(own);
    }
    by_inputs
        .into_iter()
        .reduce(|a, b| a + b)
        .into_iter()
        .chain(by_state(layer, &swept))
        .chain(by_weights)
        .collect()
}

//! A layer as a loop over other ops, for higher derivatives and complex numbers.

use davy_core::kernels::memory::Scratch;
use davy_core::kernels::recurrent::{Cell, Schedule, Weights};
use davy_core::ops::join::piece_count;
use davy_core::prelude::*;

use super::fused::{Order, Recur};
use crate::*;

/// The states after one step, from the input's product and the states before.
fn step(cell: Cell, weights: &Weights<&Tensor>, products: &Tensor, states: &[Tensor]) -> Result<Vec<Tensor>> {
    let recurrent = states[0].linear_with(weights.recurrent, weights.biases.map(|[_, bias]| bias))?;
    let gates = |all: &Tensor| {
        all.unflatten(1, shape![cell.gates(), all.shape()[1].floor_div(cell.gates())])?.unbind_with(1)
    };
    Ok(match cell {
        Cell::Tanh => vec![products.add(&recurrent)?.tanh()?],
        Cell::Relu => vec![products.add(&recurrent)?.relu()?],
        Cell::Gru => {
            let (seen, recalled) = (gates(products)?, gates(&recurrent)?);
            let [reset, update] = [0, 1].map(|gate| seen[gate].add(&recalled[gate])?.sigmoid());
            let candidate = seen[2].add(&reset?.mul(&recalled[2])?)?.tanh()?;
            vec![states[0].sub(&candidate)?.mul(&update?)?.add(&candidate)?]
        }
        Cell::Lstm => {
            let gates = gates(&products.add(&recurrent)?)?;
            let [input, forget, output] = [0, 1, 3].map(|gate| gates[gate].sigmoid());
            let memory = forget?.mul(&states[1])?.add(&input?.mul(&gates[2].tanh()?)?)?;
            let hidden = output?.mul(&memory.tanh()?)?;
            vec![weights.projection.map_or(Ok(hidden.clone()), |weight| hidden.linear(weight))?, memory]
        }
    })
}

/// One direction, with rows in the order of the steps and states in that of the ranks.
fn sweep(
    cell: Cell,
    weights: &Weights<&Tensor>,
    rows: &Tensor,
    sizes: &[usize],
    initial: &[Tensor],
    reverse: bool,
) -> Result<Vec<Tensor>> {
    let products = rows.linear_with(weights.input, weights.biases.map(|[bias, _]| bias))?;
    let products = products.split_with_sizes(&Vec::from_iter(sizes.iter().map(|&size| Dim::from(size))))?;
    let (mut states, mut outputs) = (initial.to_vec(), Vec::new());
    // Sequences that have ended, or not yet begun, wait in pieces with the lowest ranks on top.
    let mut waiting = vec![Vec::new(); states.len()];
    for index in 0..sizes.len() {
        let index = if reverse { sizes.len() - 1 - index } else { index };
        for (state, waiting) in states.iter_mut().zip(&mut waiting) {
            let count = Dim::from(sizes[index]);
            if state.shape()[0].surely_lt(&count) {
                *state = Tensor::cat(&[state.clone(), Tensor::cat(&std::mem::take(waiting))?])?;
            }
            if state.shape()[0] != count {
                waiting.push(state.slice(0, &count, &state.shape()[0])?);
                *state = state.narrow(0, 0, count)?;
            }
        }
        states = step(cell, weights, &products[index], &states)?;
        outputs.push(states[0].clone());
    }
    if reverse {
        outputs.reverse();
    }
    outputs.push(initial[0].narrow(0, 0, 0)?);
    let finals = states.into_iter().zip(waiting).map(|(state, waiting)| {
        Tensor::cat(&Vec::from_iter([state].into_iter().chain(waiting.into_iter().rev())))
    });
    [Tensor::cat(&outputs)].into_iter().chain(finals).collect()
}

/// A permutation and its inverse.
fn permutation(indices: impl Iterator<Item = usize>, len: usize, like: &Tensor) -> Result<[Tensor; 2]> {
    let mut list = Scratch::<i64>::new(len)?;
    list.iter_mut().zip(indices).for_each(|(slot, index)| *slot = index as i64);
    let indices = Tensor::from_slice(&list, shape![len])?;
    let indices = indices.to_with(Some(like.device()), None, false, false, None)?;
    Ok([indices.clone(), indices.argsort()?])
}

impl Recur {
    fn read_schedule(self, inputs: &[&Tensor]) -> Result<Schedule> {
        let [leading, sequences] = [&inputs[0].shape()[0], &inputs[1].shape()[1]].map(Dim::known);
        let structure =
            if self.order == Order::Dense { Vec::new() } else { inputs[inputs.len() - 1].to_vec()? };
        self.schedule(&[leading? as usize], sequences? as usize, &structure)
    }

    /// The result and the final states, from inputs that have been checked.
    pub fn composite(self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let (input, schedule) = (inputs[0], &self.read_schedule(inputs)?);
        let sizes =
            Vec::from_iter((0..piece_count(&schedule.steps().into())?).map(|step| schedule.active(step)));
        let rows = sizes
            .iter()
            .enumerate()
            .flat_map(|(step, &size)| (0..size).map(move |rank| schedule.row(step, rank)));
        let [by_step, by_row] = permutation(rows, schedule.rows(), input)?;
        let [by_rank, by_sequence] = permutation(
            (0..schedule.sequences()).map(|rank| schedule.sequence(rank)),
            schedule.sequences(),
            input,
        )?;

        let rows = input.flatten_with(0, -2)?.index_select(0, &by_step)?;
        let (states, weights) = inputs[1..].split_at(self.state_count());
        let mut swept = Vec::new();
        for (direction, weights) in self.by_direction(weights.iter().copied()).iter().enumerate() {
            let initial = states.iter().map(|state| state.select(0, direction)?.index_select(0, &by_rank));
            let initial = initial.collect::<Result<Vec<_>>>()?;
            swept.push(sweep(self.cell, weights, &rows, &sizes, &initial, direction == 1)?);
        }
        let both = |index: usize| Vec::from_iter(swept.iter().map(|results| results[index].clone()));
        let output = Tensor::cat_with(&both(0), 1)?.index_select(0, &by_row)?;
        let finals =
            (1..=states.len()).map(|index| Tensor::stack(&both(index))?.index_select(1, &by_sequence));
        [output.unflatten(0, &input.shape()[..input.dim() - 1])].into_iter().chain(finals).collect()
    }
}

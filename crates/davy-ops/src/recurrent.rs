//! Recurrent layers and their cells.

mod composite;
mod fused;
mod packing;
mod stablehlo;

use davy_core::kernels::recurrent::Cell;
use davy_core::prelude::*;

use self::fused::{Order, Recur};
use self::packing::LongestFirst;
use crate::DropoutOps;

/// Layers of one kind, each on top of the one before. Gives the output, and then the final states.
fn run_stack(
    layer: Recur,
    input: &Tensor,
    structure: Option<&Tensor>,
    states: &[Tensor],
    weights: &[Tensor],
    dropout: f64,
) -> Result<Vec<Tensor>> {
    let (directions, each) = (layer.directions(), layer.weight_count());
    let (mut output, mut finals) = (input.clone(), vec![Vec::new(); states.len()]);
    for (index, own) in weights.chunks(each).enumerate() {
        let part = |state: &Tensor| state.narrow(0, index * directions, directions);
        let states: Vec<_> = states.iter().map(part).collect::<Result<_>>()?;
        let input = output.dropout(dropout, index > 0)?;
        let inputs: Vec<_> = [&input].into_iter().chain(&states).chain(own).chain(structure).collect();
        let results = layer.run(&inputs)?;
        output = results[0].clone();
        finals.iter_mut().zip(&results[1..]).for_each(|(all, last)| all.push(last.clone()));
    }
    let joined =
        finals.iter().map(|all| if let [only] = &all[..] { Ok(only.clone()) } else { Tensor::cat(all) });
    [Ok(output)].into_iter().chain(joined).collect()
}

/// One step, as a layer over sequences of length one. Gives the new states.
fn run_cell(
    cell: Cell,
    input: &Tensor,
    states: &[Tensor],
    weights: [&Tensor; 2],
    biases: [Option<&Tensor>; 2],
) -> Result<Vec<Tensor>> {
    let mut operands = Vec::new();
    for operand in [input].into_iter().chain(states) {
        let shape = operand.shape();
        ensure!(
            shape.len() == 2,
            Runtime,
            "the input and the states must be [batch, features], not {shape:?}"
        );
        operands.push(operand.unsqueeze(0)?);
    }
    let biases = match biases {
        [None, None] => Vec::new(),
        [Some(first), Some(second)] => vec![first.clone(), second.clone()],
        [Some(first), None] => vec![first.clone(), first.zeros_like()?],
        [None, Some(second)] => vec![second.zeros_like()?, second.clone()],
    };
    let layer = Recur {
        cell,
        order: Order::Dense,
        bidirectional: false,
        biased: !biases.is_empty(),
        projected: false,
    };
    let inputs: Vec<_> = operands.iter().chain(weights).chain(&biases).collect();
    layer.run(&inputs)?[1..].iter().map(|state| state.squeeze_with(Some(&[0]))).collect()
}

fn run_simple_cell(
    cell: Cell,
    input: &Tensor,
    state: &Tensor,
    weights: [&Tensor; 2],
    biases: [Option<&Tensor>; 2],
) -> Result<Tensor> {
    Ok(run_cell(cell, input, std::slice::from_ref(state), weights, biases)?.swap_remove(0))
}

/// Single steps of recurrent networks, on inputs and states of the shape `[batch, features]`.
#[ops]
impl RecurrentOps for Tensor {
    /// One step of an LSTM: takes the hidden state and the memory in `hx`, and gives the next two.
    #[op(function)]
    fn lstm_cell(
        &self,
        hx: &[Tensor],
        w_ih: &Tensor,
        w_hh: &Tensor,
        b_ih: Option<&Tensor>,
        b_hh: Option<&Tensor>,
    ) -> Result<(Tensor, Tensor)> {
        ensure!(hx.len() == 2, Runtime, "hx must hold two states, not {}", hx.len());
        let states = run_cell(Cell::Lstm, self, hx, [w_ih, w_hh], [b_ih, b_hh])?;
        Ok((states[0].clone(), states[1].clone()))
    }

    /// One step of a gated recurrent unit.
    #[op(function)]
    fn gru_cell(
        &self,
        hx: &Tensor,
        w_ih: &Tensor,
        w_hh: &Tensor,
        b_ih: Option<&Tensor>,
        b_hh: Option<&Tensor>,
    ) -> Result<Tensor> {
        run_simple_cell(Cell::Gru, self, hx, [w_ih, w_hh], [b_ih, b_hh])
    }

    /// `tanh(linear(input, w_ih, b_ih) + linear(hx, w_hh, b_hh))`.
    #[op(function)]
    fn rnn_tanh_cell(
        &self,
        hx: &Tensor,
        w_ih: &Tensor,
        w_hh: &Tensor,
        b_ih: Option<&Tensor>,
        b_hh: Option<&Tensor>,
    ) -> Result<Tensor> {
        run_simple_cell(Cell::Tanh, self, hx, [w_ih, w_hh], [b_ih, b_hh])
    }

    /// `relu(linear(input, w_ih, b_ih) + linear(hx, w_hh, b_hh))`.
    #[op(function)]
    fn rnn_relu_cell(
        &self,
        hx: &Tensor,
        w_ih: &Tensor,
        w_hh: &Tensor,
        b_ih: Option<&Tensor>,
        b_hh: Option<&Tensor>,
    ) -> Result<Tensor> {
        run_simple_cell(Cell::Relu, self, hx, [w_ih, w_hh], [b_ih, b_hh])
    }

    /// Stacked layers over `[steps, batch, features]`, or over rows with `batch_sizes` or `offsets`. Gives
    /// the output and the final states. An empty `hx` stands for zeros.
    #[op(private, hidden)]
    fn recurrent(
        &self,
        hx: &[Tensor],
        params: &[Tensor],
        mode: &str,
        has_biases: bool,
        num_layers: i64,
        dropout: f64,
        bidirectional: bool,
        batch_sizes: Option<&Tensor>,
        offsets: Option<&Tensor>,
    ) -> Result<Vec<Tensor>> {
        let cell = match mode {
            "RNN_TANH" => Cell::Tanh,
            "RNN_RELU" => Cell::Relu,
            "GRU" => Cell::Gru,
            "LSTM" => Cell::Lstm,
            _ => bail!(Value, "the mode must be RNN_TANH, RNN_RELU, GRU or LSTM, not {mode:?}"),
        };
        let (order, structure) = match (batch_sizes, offsets) {
            (None, None) => (Order::Dense, None),
            (Some(sizes), None) => (Order::Packed, Some(sizes)),
            (None, Some(offsets)) => (Order::Ragged, Some(offsets)),
            _ => bail!(Value, "batch_sizes and offsets cannot both be given"),
        };
        let plain = Recur { cell, order, bidirectional, biased: has_biases, projected: false };
        let fits = |layer: Recur| {
            num_layers > 0 && num_layers.checked_mul(layer.weight_count() as i64) == Some(params.len() as i64)
        };
        let layer = Recur { projected: cell == Cell::Lstm && !fits(plain), ..plain };
        ensure!(fits(layer), Runtime, "{} weights do not make {num_layers} such layers", params.len());
        layer.check_ranks(self, &params[1], structure)?;

        let count = Dim::from(num_layers) * layer.directions();
        let states = if hx.is_empty() {
            let sequences = match structure {
                None => self.shape()[1].clone(),
                Some(sizes) if order == Order::Packed => sizes.select(0, 0)?.to_size()?,
                Some(offsets) => &offsets.shape()[0] - 1,
            };
            let zeros = |width: &Dim| self.new_zeros(&[count.clone(), sequences.clone(), width.clone()]);
            layer.state_widths(&params[1])[..layer.state_count()].iter().map(zeros).collect::<Result<_>>()?
        } else {
            hx.to_vec()
        };
        ensure!(
            states.len() == layer.state_count()
                && states.iter().all(|state| state.dim() == 3 && state.shape()[0].require_eq(&count)),
            Runtime,
            "hx must hold {} of the shape [{count:?}, batch, features], not {states:?}",
            ["one state", "two states"][layer.state_count() - 1]
        );
        // A packed sequence keeps its batch sizes on the CPU.
        let structure = structure.map(|own| own.to_with(Some(self.device()), None, false, false, None));
        run_stack(layer, self, structure.transpose()?.as_ref(), &states, params, dropout)
    }

    /// The order in which sequences of these lengths, from 1 to `steps`, are packed.
    #[op(private, hidden)]
    fn pack_order(lengths: &Tensor, steps: Dim, enforce_sorted: bool) -> Result<Tensor> {
        apply(LongestFirst { steps, enforce_sorted }, &[lengths])
    }
}

//! Recurrent layers, which [`nn`](crate::nn) exports.

use crate::nn::Module;
use crate::ops::*;
use crate::{Dim, Result, Tensor, shape};

/// The shape of a stack of recurrent layers.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Recurrence {
    pub inputs: usize,
    pub hidden: usize,
    pub layers: usize,
    /// Whether each layer also runs from the end of each sequence, which doubles the width of its output.
    pub bidirectional: bool,
}

impl Recurrence {
    /// One layer in one direction.
    pub fn new(inputs: usize, hidden: usize) -> Recurrence {
        Recurrence { inputs, hidden, layers: 1, bidirectional: false }
    }

    pub fn layers(self, layers: usize) -> Recurrence {
        Recurrence { layers, ..self }
    }

    pub fn bidirectional(self) -> Recurrence {
        Recurrence { bidirectional: true, ..self }
    }

    fn draw(self, gates: usize) -> Result<Vec<Tensor>> {
        let (bound, directions) =
            ((self.hidden.max(1) as f64).sqrt().recip(), 1 + usize::from(self.bidirectional));
        let (hidden, mut weights) = (Dim::from(self.hidden), Vec::new());
        let rows = &hidden * gates;
        for layer in 0..self.layers {
            let inputs = if layer == 0 { self.inputs.into() } else { &hidden * directions };
            let shapes = [shape![&rows, &inputs], shape![&rows, &hidden], shape![&rows], shape![&rows]];
            for shape in shapes.repeat(directions) {
                weights.push(Tensor::empty(shape)?.uniform_with_(-bound, bound, None)?.requires_grad_(true)?);
            }
        }
        Ok(weights)
    }
}

macro_rules! recurrent_layer {
    ($(#[$doc:meta])* $name:ident, $mode:literal, $gates:literal, $state:ty, $list:expr, $gather:expr) => {
        $(#[$doc])*
        ///
        /// Each state has the shape `[layers * directions, batch, hidden]`, and `None` stands for zeros.
        pub struct $name {
            /// For each layer and direction: `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`, as in PyTorch.
            pub weights: Vec<Tensor>,
            /// The probability with which each input of a layer above the first is dropped. 0 at first.
            pub dropout: f64,
            shape: Recurrence,
        }

        impl $name {
            pub fn new(shape: Recurrence) -> Result<$name> {
                Ok($name { weights: shape.draw($gates)?, dropout: 0.0, shape })
            }

            /// Takes `[steps, batch, inputs]`, and gives the top layer's output and the final state.
            pub fn run(&self, input: &Tensor, initial: Option<&$state>) -> Result<(Tensor, $state)> {
                self.run_rows(input, None, initial)
            }

            /// As [`run`](Self::run), for the innermost sequences of a ragged batch.
            pub fn run_ragged(&self, input: &Ragged, initial: Option<&$state>) -> Result<(Ragged, $state)> {
                let (output, last) = self.run_rows(input.values(), input.offsets().last(), initial)?;
                Ok((input.with_values(&output)?, last))
            }

            fn run_rows(
                &self,
                input: &Tensor,
                offsets: Option<&Tensor>,
                initial: Option<&$state>,
            ) -> Result<(Tensor, $state)> {
                let Recurrence { layers, bidirectional, .. } = self.shape;
                let (states, layers) = (initial.map($list).unwrap_or_default(), layers as i64);
                let (weights, dropout) = (&self.weights, self.dropout);
                let results =
                    input.recurrent_with(&states, weights, $mode, true, layers, dropout, bidirectional, None, offsets)?;
                Ok((results[0].clone(), $gather(&results[1..])))
            }
        }

        /// Starts from zeros, and gives the output alone.
        impl Module for $name {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                Ok(self.run(input, None)?.0)
            }

            fn parameters(&self) -> Vec<Tensor> {
                self.weights.clone()
            }
        }
    };
}

recurrent_layer!(
    /// Stacked long short-term memories, whose state is a pair: the hidden state and the memory.
    Lstm, "LSTM", 4, (Tensor, Tensor),
    |(hidden, memory)| vec![hidden.clone(), memory.clone()],
    |states: &[Tensor]| (states[0].clone(), states[1].clone())
);

recurrent_layer!(
    /// Stacked gated recurrent units.
    Gru, "GRU", 3, Tensor,
    |hidden| vec![hidden.clone()],
    |states: &[Tensor]| states[0].clone()
);

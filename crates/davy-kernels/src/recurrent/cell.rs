//! The gates of one row, forward and backward.

use std::array;

use serde::{Deserialize, Serialize};

use super::squash::{sigmoid, tanh};
use crate::math::Real;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cell {
    Tanh,
    Relu,
    Gru,
    Lstm,
}

/// `pass!(out = |own, a, b| formula)` replaces each element of `out`. With one output, a loop vectorises.
macro_rules! pass {
    ($out:ident = |$own:pat_param $(, $input:ident)*| $formula:expr) => {{
        $(let $input = &$input[..$out.len()];)*
        #[allow(clippy::needless_range_loop, reason = "plain indices vectorise")]
        for j in 0..$out.len() {
            let $own = $out[j];
            $(let $input = $input[j];)*
            $out[j] = $formula;
        }
    }};
}

#[inline(always)]
fn parts<T, const N: usize>(row: &[T], width: usize) -> [&[T]; N] {
    array::from_fn(|index| &row[index * width..][..width])
}

#[inline(always)]
fn parts_mut<T, const N: usize>(mut row: &mut [T], width: usize) -> [&mut [T]; N] {
    array::from_fn(|_| row.split_off_mut(..width).expect("the row has room for its parts"))
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Cell::Tanh | Cell::Relu => 1,
            Cell::Gru => 3,
            Cell::Lstm => 4,
        }
    }

    /// The vectors that a step keeps for its gradient: the gates, and then a GRU's recurrent product for
    /// its candidate or an LSTM's earlier memory.
    pub fn kept(self) -> usize {
        self.gates() + usize::from(matches!(self, Cell::Gru | Cell::Lstm))
    }

    /// Turns the input's products on the `tape` and the recurrent `sums` into gates, and writes `result`.
    #[inline(always)]
    pub(super) fn forward<T: Real>(self, tape: &mut [T], sums: &[T], memory: &mut [T], result: &mut [T]) {
        let width = result.len();
        match self {
            Cell::Tanh | Cell::Relu => {
                let [gate] = parts_mut(tape, width);
                if self == Cell::Tanh {
                    pass!(gate = |own, sums| tanh(own + sums));
                } else {
                    pass!(gate = |own, sums| (own + sums).at_least(T::ZERO));
                }
                result.copy_from_slice(gate);
            }
            Cell::Gru => {
                let switches = &mut tape[..2 * width];
                pass!(switches = |own, sums| sigmoid(own + sums));
                let [reset, update, candidate, recalled, before] = parts_mut(tape, width);
                recalled.copy_from_slice(&sums[2 * width..]);
                pass!(candidate = |own, reset, recalled| tanh(own + reset * recalled));
                pass!(result = |_, update, candidate, before| (before - candidate) * update + candidate);
            }
            Cell::Lstm => {
                let switches = &mut tape[..2 * width];
                pass!(switches = |own, sums| sigmoid(own + sums));
                let [input, forget, candidate, output, before] = parts_mut(tape, width);
                let [_, _, candidate_sums, output_sums] = parts(sums, width);
                pass!(candidate = |own, candidate_sums| tanh(own + candidate_sums));
                pass!(output = |own, output_sums| sigmoid(own + output_sums));
                before.copy_from_slice(memory);
                pass!(memory = |own, input, forget, candidate| forget * own + input * candidate);
                pass!(result = |_, output, memory| output * tanh(memory));
            }
        }
    }

    /// Takes the gradients of the result and the memory, and writes those of the products to `sums`; a GRU's
    /// recurrent product has its own, after the input's. `memory` becomes that of the step before, and a GRU
    /// leaves in `grad` what passes its gates by. An LSTM computes its `result` again, if that has room.
    #[inline(always)]
    pub(super) fn backward<T: Real>(
        self,
        tape: &[T],
        grad: &mut [T],
        memory: &mut [T],
        sums: &mut [T],
        result: &mut [T],
    ) {
        let (width, one) = (grad.len(), T::ONE);
        match self {
            Cell::Tanh => pass!(sums = |_, grad, tape| grad * (one - tape * tape)),
            Cell::Relu => pass!(sums = |_, grad, tape| if tape <= T::ZERO { T::ZERO } else { grad }),
            Cell::Gru => {
                let [reset, update, candidate, recalled, before] = parts(tape, width);
                let [by_reset, by_update, by_candidate, _, _, by_recalled] = parts_mut(sums, width);
                pass!(
                    by_candidate = |_, grad, update, candidate| {
                        grad * (one - update) * (one - candidate * candidate)
                    }
                );
                pass!(by_recalled = |_, by_candidate, reset| by_candidate * reset);
                pass!(by_reset = |_, by_recalled, recalled, reset| by_recalled * recalled * (one - reset));
                pass!(grad = |own, update| own * update);
                pass!(
                    by_update =
                        |_, grad, update, candidate, before| grad * (one - update) * (before - candidate)
                );
                sums.copy_within(..2 * width, 3 * width);
            }
            Cell::Lstm => {
                let [input, forget, candidate, output, before] = parts(tape, width);
                let [by_input, by_forget, by_candidate, shown] = parts_mut(sums, width);
                pass!(
                    shown = |_, input, forget, candidate, before| tanh(forget * before + input * candidate)
                );
                pass!(result = |_, output, shown| output * shown);
                pass!(memory = |own, grad, output, shown| own + grad * output * (one - shown * shown));
                let by_output = shown;
                pass!(by_output = |shown, grad, output| grad * shown * output * (one - output));
                pass!(by_input = |_, memory, input, candidate| memory * candidate * input * (one - input));
                pass!(by_forget = |_, memory, forget, before| memory * before * forget * (one - forget));
                pass!(
                    by_candidate =
                        |_, memory, input, candidate| memory * input * (one - candidate * candidate)
                );
                pass!(memory = |own, forget| own * forget);
            }
        }
    }
}

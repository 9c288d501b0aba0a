//! `softmax(scale * query * keyᵀ + mask) * value` and its gradients, one tile of scores at a time.
//!
//! A query whose keys are all masked out gives zeros, and passes no gradient.

mod backward;
mod few;
mod forward;
mod heads;
mod scores;
#[cfg(test)]
mod tests;

use std::ops::Range;

use self::heads::SharedHeads;
pub use self::heads::{Heads, HeadsMut};
use crate::gemm::{Matrix, MatrixMut, TASK_COST};
use crate::simd::Level;

/// The log-sum-exp of a query's scores, as the largest score and the rest. One number would lose the
/// rest when a mask of huge finite values covers the whole row.
pub type LogSumExp = [f32; 2];

/// The operands of attention.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    pub level: Level,
    pub batch: usize,
    pub heads: usize,
    /// A divisor of `heads`. Neighbouring heads share their keys and values.
    pub key_heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub features: usize,
    pub value_features: usize,
    pub query: Heads<'a>,
    pub key: Heads<'a>,
    pub value: Heads<'a>,
    /// Added to the scores: `queries` by `keys` for each of the `heads`.
    pub mask: Option<Heads<'a>>,
    /// Whether query `i` sees only the keys up to `i`.
    pub causal: bool,
    pub scale: f32,
}

/// The operands of one head.
struct Head<'a> {
    query: Matrix<'a, f32>,
    key: Matrix<'a, f32>,
    value: Matrix<'a, f32>,
    mask: Option<Matrix<'a, f32>>,
}

impl<'a> Attention<'a> {
    fn head(&self, entry: usize, head: usize) -> Head<'a> {
        let key_head = head / self.group();
        Head {
            query: self.query.matrix(entry, head, [self.queries, self.features]),
            key: self.key.matrix(entry, key_head, [self.keys, self.features]),
            value: self.value.matrix(entry, key_head, [self.keys, self.value_features]),
            mask: self.mask.map(|mask| mask.matrix(entry, head, [self.queries, self.keys])),
        }
    }

    /// The number of heads that share their keys.
    fn group(&self) -> usize {
        self.heads / self.key_heads
    }

    /// The number of keys that the queries before `end` may see.
    fn visible(&self, end: usize) -> usize {
        if self.causal { self.keys.min(end) } else { self.keys }
    }

    /// How many pieces of work, each with this many queries, make up a task.
    fn grain(&self, queries: usize) -> usize {
        let cost = (queries + 4)
            .saturating_mul(self.keys + 4)
            .saturating_mul((self.features + self.value_features).saturating_add(16));
        TASK_COST.div_ceil(cost)
    }
}

/// Consecutive ranges of `step` indices that cover `0..len`.
fn blocks(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

fn clear(matrix: &mut MatrixMut<f32>) {
    (0..matrix.rows()).for_each(|row| matrix.row_mut(row).fill(0.0));
}

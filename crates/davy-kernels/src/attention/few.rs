//! The forward pass for a few queries, as in decoding. Scores lie in one row for each query, and
//! heads that share their keys read them together.

use super::forward::{finish, scale_rows};
use super::scores::{LANES, shift, weight};
use super::{Attention, Heads, LogSumExp, SharedHeads};
use crate::gemm::{Addend, Matrix, MatrixMut, Product};
use crate::math::Real;
use crate::memory::{OutOfMemory, Scratch};
use crate::pool::SharedSlice;
use crate::{dispatch, pool};

pub const MAX_ROWS: usize = 6;
/// A sum moves to `f64` after this many terms. In `f32` it would stop growing at 2^24.
const RUN: usize = 4096;

impl Attention<'_> {
    pub(super) fn forward_few(
        &self,
        out: SharedHeads,
        totals: &SharedSlice<LogSumExp>,
    ) -> Result<(), OutOfMemory> {
        let together = (2..=MAX_ROWS).rfind(|&count| self.group().is_multiple_of(count));
        let Some(together) = together.filter(|_| self.queries == 1) else {
            return self.forward_rows(&out, totals, self.causal);
        };
        // The single queries of neighbouring heads become the queries of one head.
        let regroup = |Heads { data, strides: [entry, head, _, column] }| Heads {
            data,
            strides: [entry, head * together, head, column],
        };
        let heads = self.heads / together;
        let (query, mask, keys) = (regroup(self.query), self.mask.map(regroup), self.visible(1));
        let out = out.regrouped(together);
        Attention { heads, queries: together, keys, query, mask, ..*self }.forward_rows(&out, totals, false)
    }

    fn forward_rows(
        &self,
        out: &SharedHeads,
        totals: &SharedSlice<LogSumExp>,
        causal: bool,
    ) -> Result<(), OutOfMemory> {
        let (rows, keys) = (self.queries, if causal { self.visible(self.queries) } else { self.keys });
        let stride = keys.max(1).next_multiple_of(LANES);
        pool::try_for_each_range(self.batch * self.heads, self.grain(rows), |indices| {
            let mut scores = Scratch::<f32>::new(rows.saturating_mul(stride))?;
            for index in indices {
                let (entry, head) = (index / self.heads, index % self.heads);
                // SAFETY: each index has a head of its own.
                let (mut out, totals) = unsafe {
                    (out.matrix(entry, head, 0..rows), totals.slice(index * rows..(index + 1) * rows))
                };
                let head = self.head(entry, head);
                let mask =
                    head.mask.map_or(Addend::None, |mask| Addend::Matrix(1.0, mask.part(0..rows, 0..keys)));
                let product =
                    Product::new(self.level, head.query, head.key.part(0..keys, 0..self.features).t());
                product.scaled(self.scale).plus(mask).run_serial(MatrixMut::new(
                    &mut scores,
                    [rows, keys],
                    stride,
                ));
                let mut factors = [0.0; MAX_ROWS];
                dispatch!(self.level, _ => for (row, scores) in scores.chunks_exact_mut(stride).enumerate() {
                    scores[if causal { keys.min(row + 1) } else { keys }..].fill(f32::NEG_INFINITY);
                    (totals[row], factors[row]) = into_weights(scores.as_chunks_mut().0);
                });
                let weights = Matrix::new(&scores, [rows, keys], [stride, 1]);
                let values = head.value.part(0..keys, 0..self.value_features);
                Product::new(self.level, weights, values).run_serial(out.rows_mut(0..rows));
                scale_rows(&mut out, &factors);
            }
            Ok(())
        })
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices vectorise")]
fn into_weights(row: &mut [[f32; LANES]]) -> (LogSumExp, f32) {
    let mut largest = [f32::NEG_INFINITY; LANES];
    for scores in row.iter() {
        for j in 0..LANES {
            largest[j] = largest[j].at_least(scores[j]);
        }
    }
    let largest = largest.into_iter().fold(f32::NEG_INFINITY, Real::at_least);
    row.as_flattened_mut().iter_mut().for_each(|score| *score = weight(*score, shift(largest)));
    let mut total = 0.0;
    for run in row.chunks(RUN) {
        let mut sums = [0.0; LANES];
        for weights in run {
            for j in 0..LANES {
                sums[j] += weights[j];
            }
        }
        total += f64::from(sums.into_iter().sum::<f32>());
    }
    finish(largest, total as f32)
}

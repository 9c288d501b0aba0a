//! The forward pass, which keeps a running softmax for each query while tiles of keys go by.

use std::ops::Range;

use super::scores::{LANES, MAX_QUERIES, TILE, shift, weight};
use super::{Attention, Head, HeadsMut, LogSumExp, SharedHeads, blocks, clear, few};
use crate::gemm::{Addend, Matrix, MatrixMut, Product};
use crate::math::{self, Real};
use crate::memory::{OutOfMemory, Scratch};
use crate::pool::SharedSlice;
use crate::{dispatch, pool};

impl Attention<'_> {
    /// Fills `out`, and `totals` of the shape `[batch, heads, queries]`.
    pub fn forward(&self, out: HeadsMut, totals: &mut [LogSumExp]) -> Result<(), OutOfMemory> {
        assert_eq!(totals.len(), self.batch * self.heads * self.queries);
        if totals.is_empty() {
            return Ok(());
        }
        let out = SharedHeads::new(out, [self.batch, self.heads, self.queries, self.value_features]);
        let totals = SharedSlice::new(totals);
        if self.queries <= few::MAX_ROWS {
            return self.forward_few(out, &totals);
        }
        let step = self.tile_queries();
        let per_head = self.queries.div_ceil(step);
        pool::try_for_each_range(
            self.batch * self.heads * per_head,
            self.grain(step.min(self.queries)),
            |pieces| {
                let mut room = Scratch::new(MAX_QUERIES.saturating_mul(self.features).saturating_add(TILE))?;
                for piece in pieces {
                    let (index, start) = (piece / per_head, piece % per_head * step);
                    let (entry, head) = (index / self.heads, index % self.heads);
                    let (queries, first) = (start..self.queries.min(start + step), index * self.queries);
                    // SAFETY: each piece has queries of its own.
                    let (out, totals) = unsafe {
                        (
                            out.matrix(entry, head, queries.clone()),
                            totals.slice(first + start..first + queries.end),
                        )
                    };
                    self.forward_block(&self.head(entry, head), queries, out, totals, &mut room);
                }
                Ok(())
            },
        )
    }

    fn forward_block(
        &self,
        head: &Head,
        queries: Range<usize>,
        mut out: MatrixMut<f32>,
        totals: &mut [LogSumExp],
        room: &mut [f32],
    ) {
        let (tile, room) = room.split_at_mut(TILE);
        let columns = self.transposed(head.query.part(queries.clone(), 0..self.features), room);
        let (count, width) = (queries.len(), columns.columns());
        let mut softmax = Softmax::new();
        if self.keys == 0 {
            clear(&mut out);
        }
        for keys in blocks(self.visible(queries.end), TILE / width.next_power_of_two()) {
            let tile = &mut tile[..keys.len() * width];
            self.scores(head, queries.clone(), keys.clone(), columns, tile);
            dispatch!(self.level, _ => {
                let decay = softmax.absorb(tile, width);
                if keys.start > 0 {
                    scale_rows(&mut out, &decay);
                }
            });
            let weights = Matrix::new(tile, [count, keys.len()], [1, width]);
            let product =
                Product::new(self.level, weights, head.value.part(keys.clone(), 0..self.value_features));
            product.plus(Addend::Output(f32::from(keys.start > 0))).run_serial(out.rows_mut(0..count));
        }
        dispatch!(self.level, _ => {
            let mut factors = [0.0; MAX_QUERIES];
            let states = softmax.largest.iter().zip(&softmax.sums);
            for ((total, factor), (&largest, &sum)) in totals.iter_mut().zip(&mut factors).zip(states) {
                (*total, *factor) = finish(largest, sum);
            }
            scale_rows(&mut out, &factors);
        });
    }
}

/// The total of a query, and the factor that makes its weights sum to one.
#[inline(always)]
pub fn finish(largest: f32, sum: f32) -> (LogSumExp, f32) {
    // The largest score has a weight of one, so only a row without any has less.
    let sum = sum.at_least(1.0);
    ([shift(largest), math::ln(sum)], 1.0 / sum)
}

#[inline(always)]
pub fn scale_rows(matrix: &mut MatrixMut<f32>, factors: &[f32]) {
    for (row, &factor) in factors.iter().enumerate().take(matrix.rows()) {
        matrix.row_mut(row).iter_mut().for_each(|x| *x *= factor);
    }
}

/// For each query, the largest score so far and the sum of the weights relative to it.
struct Softmax {
    largest: [f32; MAX_QUERIES],
    sums: [f32; MAX_QUERIES],
}

impl Softmax {
    fn new() -> Self {
        Softmax { largest: [f32::NEG_INFINITY; MAX_QUERIES], sums: [0.0; MAX_QUERIES] }
    }

    /// Turns scores into weights, and returns the factors by which earlier weights have shrunk.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices vectorise")]
    fn absorb(&mut self, tile: &mut [f32], width: usize) -> [f32; MAX_QUERIES] {
        let mut decay = [0.0; MAX_QUERIES];
        let (tile, step) = (tile.as_chunks_mut::<LANES>().0, width / LANES);
        for group in 0..step {
            let before = self.largest.as_chunks::<LANES>().0[group];
            let mut largest = before;
            for row in (group..tile.len()).step_by(step) {
                let scores = tile[row];
                for j in 0..LANES {
                    largest[j] = largest[j].at_least(scores[j]);
                }
            }
            self.largest.as_chunks_mut().0[group] = largest;
            for j in 0..LANES {
                largest[j] = shift(largest[j]);
            }
            let mut sums = [0.0; LANES];
            for row in (group..tile.len()).step_by(step) {
                let mut weights = tile[row];
                for j in 0..LANES {
                    weights[j] = weight(weights[j], largest[j]);
                }
                tile[row] = weights;
            }
            for row in (group..tile.len()).step_by(step) {
                for j in 0..LANES {
                    sums[j] += tile[row][j];
                }
            }
            let decay = &mut decay.as_chunks_mut::<LANES>().0[group];
            let total = &mut self.sums.as_chunks_mut::<LANES>().0[group];
            for j in 0..LANES {
                decay[j] = weight(before[j], largest[j]);
                total[j] = total[j] * decay[j] + sums[j];
            }
        }
        decay
    }
}

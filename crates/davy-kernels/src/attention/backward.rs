//! The backward pass, which computes each tile of weights again.

use std::ops::Range;

use super::scores::{LANES, MAX_QUERIES, TILE, weight};
use super::{Attention, Head, Heads, HeadsMut, LogSumExp, SharedHeads, blocks, clear};
use crate::gemm::{self, Addend, Matrix, MatrixMut, Product};
use crate::memory::{OutOfMemory, Scratch};
use crate::{dispatch, math, pool};

/// What the forward pass gave for a block of queries, and the gradient that came back.
struct Block<'a> {
    queries: Range<usize>,
    out: Matrix<'a, f32>,
    out_grad: Matrix<'a, f32>,
    totals: &'a [LogSumExp],
}

impl Attention<'_> {
    /// Fills the gradients of the query, the key and the value. Heads that share their keys are one
    /// task, so the threads are only all busy if `batch * key_heads` is large enough.
    pub fn backward(
        &self,
        out: Heads,
        totals: &[LogSumExp],
        out_grad: Heads,
        [query_grad, key_grad, value_grad]: [HeadsMut; 3],
    ) -> Result<(), OutOfMemory> {
        let query_grad = SharedHeads::new(query_grad, [self.batch, self.heads, self.queries, self.features]);
        let key_grad = SharedHeads::new(key_grad, [self.batch, self.key_heads, self.keys, self.features]);
        let value_grad =
            SharedHeads::new(value_grad, [self.batch, self.key_heads, self.keys, self.value_features]);
        pool::try_for_each_range(self.batch * self.key_heads, self.grain(2 * self.queries), |indices| {
            let operands = (2 * MAX_QUERIES).saturating_mul(self.features + self.value_features);
            let mut room = Scratch::new(operands.saturating_add(2 * TILE))?;
            for index in indices {
                let (entry, key_head) = (index / self.key_heads, index % self.key_heads);
                // SAFETY: each index has a key head of its own.
                let mut grads = [&key_grad, &value_grad]
                    .map(|grad| unsafe { grad.matrix(entry, key_head, 0..self.keys) });
                grads.iter_mut().for_each(clear);
                for head in key_head * self.group()..(key_head + 1) * self.group() {
                    for queries in blocks(self.queries, self.tile_queries()) {
                        let [out, out_grad] = [out, out_grad].map(|heads| {
                            let matrix = heads.matrix(entry, head, [self.queries, self.value_features]);
                            matrix.part(queries.clone(), 0..self.value_features)
                        });
                        let totals = &totals[(entry * self.heads + head) * self.queries..][queries.clone()];
                        // SAFETY: this head belongs to this index alone.
                        let query_grad = unsafe { query_grad.matrix(entry, head, queries.clone()) };
                        let block = Block { queries, out, out_grad, totals };
                        self.backward_block(
                            &self.head(entry, head),
                            block,
                            query_grad,
                            &mut grads,
                            &mut room,
                        );
                    }
                }
            }
            Ok(())
        })
    }

    fn backward_block(
        &self,
        head: &Head,
        Block { queries, out, out_grad, totals }: Block,
        mut query_grad: MatrixMut<f32>,
        [key_grad, value_grad]: &mut [MatrixMut<f32>; 2],
        mut room: &mut [f32],
    ) {
        let mut take = |len: usize| room.split_off_mut(..len).expect("the room was sized for this");
        let (weights, slopes) = (take(TILE), take(TILE));
        let query = self
            .compact(head.query.part(queries.clone(), 0..self.features), take(MAX_QUERIES * self.features));
        let query_columns = self.transposed(query, take(MAX_QUERIES * self.features));
        let (count, width) = (queries.len(), query_columns.columns());

        let [grad_room, column_room] = [(); 2].map(|()| take(MAX_QUERIES * self.value_features));
        self.transposed(out, grad_room);
        self.transposed(out_grad, column_room);
        let mut columns = Columns { largest: [0.0; _], factors: [0.0; _], means: [0.0; _] };
        dispatch!(self.level, _ => columns.fill(totals, &grad_room[..self.value_features * width], column_room, width));
        let grad_columns = Matrix::row_major(column_room, self.value_features, width);
        let out_grad = self.compact(out_grad, grad_room);

        if self.keys == 0 {
            clear(&mut query_grad);
        }
        let product = |left, right| Product::new(self.level, left, right);
        for keys in blocks(self.visible(queries.end), TILE / width.next_power_of_two()) {
            let (weights, slopes) = (&mut weights[..keys.len() * width], &mut slopes[..keys.len() * width]);
            self.scores(head, queries.clone(), keys.clone(), query_columns, weights);
            product(head.value.part(keys.clone(), 0..self.value_features), grad_columns)
                .run_serial(MatrixMut::row_major(slopes, keys.len(), width));
            dispatch!(self.level, _ => columns.differentiate(weights, slopes, width));
            let [weights, slopes] =
                [&*weights, slopes].map(|tile| Matrix::new(tile, [keys.len(), count], [width, 1]));
            let key = head.key.part(keys.clone(), 0..self.features);
            for (left, right, alpha, beta, grad) in [
                (weights, out_grad, 1.0, 1.0, value_grad.rows_mut(keys.clone())),
                (slopes, query, self.scale, 1.0, key_grad.rows_mut(keys.clone())),
                (slopes.t(), key, self.scale, f32::from(keys.start > 0), query_grad.rows_mut(0..count)),
            ] {
                Product::new(self.level, left, right)
                    .scaled(alpha)
                    .plus(Addend::Output(beta))
                    .run_serial(grad);
            }
        }
    }

    /// A contiguous copy, which products read without packing it each time.
    fn compact<'b>(&self, matrix: Matrix<f32>, room: &'b mut [f32]) -> Matrix<'b, f32> {
        gemm::copy(self.level, matrix, MatrixMut::row_major(room, matrix.rows(), matrix.columns()));
        Matrix::row_major(room, matrix.rows(), matrix.columns())
    }
}

/// What each column of a tile needs.
struct Columns {
    largest: [f32; MAX_QUERIES],
    /// What makes the weights sum to one.
    factors: [f32; MAX_QUERIES],
    /// The weighted mean of the weights' gradients, which equals `out · out_grad`.
    means: [f32; MAX_QUERIES],
}

#[allow(clippy::needless_range_loop, reason = "plain indices vectorise")]
impl Columns {
    #[inline(always)]
    fn fill(&mut self, totals: &[LogSumExp], out: &[f32], out_grad: &[f32], width: usize) {
        for (j, &[largest, rest]) in totals.iter().enumerate().take(MAX_QUERIES) {
            (self.largest[j], self.factors[j]) = (largest, math::exp_nonpositive(-rest));
        }
        for (out, out_grad) in out.chunks_exact(width).zip(out_grad.chunks_exact(width)) {
            self.means.iter_mut().zip(out.iter().zip(out_grad)).for_each(|(mean, (x, y))| *mean += x * y);
        }
    }

    /// Turns scores into weights, and the weights' gradients into those of the scores.
    #[inline(always)]
    fn differentiate(&self, scores: &mut [f32], slopes: &mut [f32], width: usize) {
        let (scores, slopes) = (scores.as_chunks_mut::<LANES>().0, slopes.as_chunks_mut::<LANES>().0);
        let step = width / LANES;
        for group in 0..step {
            let [largest, factors, means] =
                [&self.largest, &self.factors, &self.means].map(|all| all.as_chunks::<LANES>().0[group]);
            for row in (group..scores.len()).step_by(step) {
                let (mut weights, mut grads) = (scores[row], slopes[row]);
                for j in 0..LANES {
                    weights[j] = weight(weights[j], largest[j]) * factors[j];
                    grads[j] = weights[j] * (grads[j] - means[j]);
                }
                (scores[row], slopes[row]) = (weights, grads);
            }
        }
    }
}

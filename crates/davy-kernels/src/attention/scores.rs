//! Tiles of scores. A tile has a row for each key and a column for each query, so that the softmax
//! runs down the columns and never has to combine the lanes of a vector.

use std::ops::Range;

use super::{Attention, Head};
use crate::gemm::{self, Addend, Matrix, MatrixMut, Product};
use crate::math::{self, Real};

/// Columns are padded to a multiple of this, and the padding is computed but never used.
pub const LANES: usize = 16;
pub const MAX_QUERIES: usize = 64;
/// The elements of a tile.
pub const TILE: usize = 8192;

/// `e^(score - largest)`. Weights too small to matter become zero, as subnormal ones are slow.
#[inline(always)]
pub fn weight(score: f32, largest: f32) -> f32 {
    let gap = (score - largest).at_most(0.0);
    let weight = math::exp_nonpositive(gap.at_least(-80.0));
    if gap < -80.0 { 0.0 } else { weight }
}

/// What is taken from the scores before `exp`: the largest, unless everything is masked out.
#[inline(always)]
pub fn shift(largest: f32) -> f32 {
    if largest == f32::NEG_INFINITY { 0.0 } else { largest }
}

impl Attention<'_> {
    /// The queries in a tile. Narrow tiles leave out more of a short causal triangle.
    pub(super) fn tile_queries(&self) -> usize {
        if self.causal && self.queries <= 256 { MAX_QUERIES / 2 } else { MAX_QUERIES }
    }

    /// The transpose of `rows`, with its columns padded.
    pub(super) fn transposed<'b>(&self, rows: Matrix<f32>, room: &'b mut [f32]) -> Matrix<'b, f32> {
        let width = rows.rows().next_multiple_of(LANES);
        let room = &mut room[..rows.columns() * width];
        if width > rows.rows() {
            room.fill(0.0);
        }
        gemm::copy(self.level, rows.t(), MatrixMut::new(room, [rows.columns(), rows.rows()], width));
        Matrix::row_major(room, rows.columns(), width)
    }

    /// Fills `tile` with masked scores. `columns` holds the transpose of these queries.
    pub(super) fn scores(
        &self,
        head: &Head,
        queries: Range<usize>,
        keys: Range<usize>,
        columns: Matrix<f32>,
        tile: &mut [f32],
    ) {
        let width = columns.columns();
        let addend = match head.mask.map(|mask| mask.part(queries.clone(), keys.clone()).t()) {
            None => Addend::None,
            Some(mask) if mask.strides()[1] == 0 => Addend::Matrix(1.0, mask.first_column_repeated(width)),
            Some(mask) => {
                gemm::copy(self.level, mask, MatrixMut::new(tile, [keys.len(), queries.len()], width));
                Addend::Output(1.0)
            }
        };
        let product = Product::new(self.level, head.key.part(keys.clone(), 0..self.features), columns);
        product.scaled(self.scale).plus(addend).run_serial(MatrixMut::row_major(tile, keys.len(), width));
        if self.causal {
            for key in keys.start.max(queries.start + 1)..keys.end {
                tile[(key - keys.start) * width..][..key - queries.start].fill(f32::NEG_INFINITY);
            }
        }
    }
}

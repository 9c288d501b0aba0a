//! Ops that compute along each innermost sequence.

use davy_core::prelude::*;

use super::primitives::{largest_rows, repeated, sums, with_rows};
use super::{Ragged, ends, named, starts};
use crate::*;

/// How [`Ragged::pool`] makes one row of a sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SequencePool {
    Sum,
    Mean,
    /// The sum, divided by the square root of the length.
    Sqrt,
    /// Of equal elements, the first gets the gradient.
    Max,
    First,
    Last,
}

impl Ragged {
    /// One row for each innermost sequence. That of an empty one is filled with `pad_value`.
    pub fn pool(&self, kind: SequencePool, pad_value: impl Into<Scalar>) -> Result<Tensor> {
        let (offsets, pad_value) = (self.innermost(), pad_value.into());
        let row_at = |index: Tensor| {
            let index = self.lengths()?.eq(0)?.choose(&self.past_last_row()?, &index)?;
            self.with_spare_row(pad_value)?.index_select(0, &index)
        };
        named("pool", || match kind {
            SequencePool::Max => {
                self.with_spare_row(pad_value)?.gather(0, &largest_rows(&self.values, offsets)?)
            }
            SequencePool::First => row_at(starts(offsets)?),
            SequencePool::Last => row_at(ends(offsets)?.sub(1)?),
            _ if pad_value.is(0.0) => self.scaled_sums(kind),
            _ => self.scaled_sums(kind)?.masked_fill(&self.column(&self.lengths()?.eq(0)?)?, pad_value),
        })
    }

    /// Exponentiates, and scales each column of each innermost sequence to add up to 1.
    pub fn softmax(&self) -> Result<Ragged> {
        named("softmax", || {
            let (dtype, offsets) = (self.values.dtype(), self.innermost());
            ensure!(dtype.is_float(), NotImplemented, "this op needs floats, not {dtype}");
            let spread = |rows: Tensor| repeated(&rows, offsets, self.rows());
            let wide = self.values.to_dtype(dtype.lane())?;
            let largest = self.with_values(&wide.detach())?.pool(SequencePool::Max, 0)?;
            let powers = wide.sub(&spread(largest)?)?.exp()?;
            self.with_values(&powers.div(&spread(sums(&powers, offsets)?)?)?.to_dtype(dtype)?)
        })
    }

    /// Convolves each innermost sequence, with zeros beyond its ends, and keeps its length.
    ///
    /// `weight` is `[out, in, width]`, as for `conv1d`. A row's window starts `before` rows earlier; by
    /// default it is centred.
    pub fn conv(&self, weight: &Tensor, bias: Option<&Tensor>, before: Option<i64>) -> Result<Ragged> {
        named("conv", || {
            let (given, weights) = (self.values.shape(), weight.shape());
            let ([rows, features], [filters, channels, width]) = (given, weights) else {
                bail!(
                    Runtime,
                    "needs values [rows, in] and a weight [out, in, width], not {given:?} and {weights:?}"
                )
            };
            let fits = features.require_eq(channels);
            ensure!(fits, Runtime, "a weight of shape {weights:?} takes {channels} features, not {features}");
            if let Some(biases) = bias.map(Tensor::shape) {
                let fits = Dim::require_all_eq(biases, shape![filters]);
                ensure!(fits, Runtime, "the bias must have shape [{filters}], not {biases:?}");
            }
            let width = width.known()?;
            let before = before.unwrap_or((width - 1) / 2);
            ensure!(
                (0..width).contains(&before),
                Value,
                "a window of {width} rows cannot start {before} rows early"
            );

            let (offsets, device) = (self.innermost(), self.values.device());
            let steps = Tensor::positions(width, device)?.sub(before)?;
            let index = Tensor::positions(rows, device)?.unsqueeze(1)?.add(&steps)?;
            let bound = |each: Tensor| repeated(&each, offsets, rows)?.unsqueeze(1);
            let inside =
                index.ge(&bound(starts(offsets)?)?)?.logical_and(&index.lt(&bound(ends(offsets)?)?)?)?;
            let index = inside.choose(&index, &self.past_last_row()?)?;
            let windows = self.with_spare_row(0.into())?.index_select(0, &index.flatten()?)?;
            let matrix = weight.transpose(1, 2)?.flatten_with(1, 2)?;
            self.with_values(&windows.view(shape![rows, features * width])?.linear_with(&matrix, bias)?)
        })
    }

    fn scaled_sums(&self, kind: SequencePool) -> Result<Tensor> {
        let (dtype, offsets) = (self.values.dtype(), self.innermost());
        if kind == SequencePool::Sum {
            return sums(&self.values.to_dtype(promotion::widened(dtype))?, offsets);
        }
        ensure!(dtype.is_float_or_complex(), Runtime, "an average needs floats, not {dtype}");
        // A sum or a length may be beyond the range of a narrow float.
        let lengths = self.column(&self.lengths()?.clamp_min(1)?)?.to_dtype(dtype.lane())?;
        let divisors = if kind == SequencePool::Sqrt { lengths.sqrt()? } else { lengths };
        sums(&self.values.to_dtype(dtype.lane())?, offsets)?.div(&divisors)?.to_dtype(dtype)
    }

    /// The values and one more row, at which an index can point where there is no row.
    fn with_spare_row(&self, value: Scalar) -> Result<Tensor> {
        Tensor::cat(&[self.values.clone(), self.values.new_full(&with_rows(&self.values, 1)?, value)?])
    }

    fn past_last_row(&self) -> Result<Tensor> {
        Tensor::of_size(self.rows(), self.values.device())
    }

    /// A vector, shaped to broadcast over the features of rows.
    fn column(&self, vector: &Tensor) -> Result<Tensor> {
        with_trailing_ones(vector, self.values.dim() - 1)
    }
}

//! Sequences of different lengths, as packed rows and offsets.

mod arrange;
mod bindings;
mod compute;
mod offsets;
mod primitives;

use davy_core::prelude::*;

pub use bindings::*;
pub use compute::SequencePool;
pub(crate) use offsets::require_offsets;
use offsets::{CheckOffsets, OffsetsOfLengths, SameOffsets, sequence_count};

/// A batch of sequences of different lengths, with no padding.
///
/// The rows of all sequences lie one after another in [`values`](Self::values). Sequence `i` of a level is the
/// items `offsets[i]..offsets[i + 1]` of the level below, and the items of the last level are rows.
#[derive(Clone, Debug)]
pub struct Ragged {
    values: Tensor,
    offsets: Vec<Tensor>,
}

/// Runs `body` as the op called `name`.
fn named<T>(name: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    body().map_err(|error| error.in_op(name))
}

fn starts(offsets: &Tensor) -> Result<Tensor> {
    offsets.narrow(0, 0, sequence_count(offsets)?)
}

fn ends(offsets: &Tensor) -> Result<Tensor> {
    offsets.narrow(0, 1, sequence_count(offsets)?)
}

fn lengths(offsets: &Tensor) -> Result<Tensor> {
    ends(offsets)?.sub(&starts(offsets)?)
}

fn offsets_of(lengths: &Tensor, limit: Option<&Dim>) -> Result<Tensor> {
    apply(OffsetsOfLengths { limit: limit.cloned() }, &[lengths])
}

/// The levels that two operands must have in common.
fn common_levels(own: &[Tensor], other: &[Tensor]) -> Result<Vec<Tensor>> {
    let (count, given) = (own.len(), other.len());
    ensure!(count == given, Runtime, "one operand has {count} levels of offsets, but another has {given}");
    let common = |(own, other): (&Tensor, &Tensor)| match own.is(other) {
        true => Ok(own.clone()),
        false => apply(SameOffsets {}, &[own, other]),
    };
    own.iter().zip(other).map(common).collect()
}

impl Ragged {
    /// The name of the node that [`new`](Self::new) leaves in a program. It takes the values, then the levels.
    #[doc(hidden)]
    pub const CHECK: &str = "ragged_offsets";

    /// `offsets` has an int64 vector for each level, outermost first. Each must start at 0, never fall, and end at
    /// the number of items one level down. They are copied; `values` is shared.
    pub fn new(values: &Tensor, offsets: &[Tensor]) -> Result<Ragged> {
        let inputs = Vec::from_iter([values].into_iter().chain(offsets));
        let offsets = named("Ragged", || apply_many(CheckOffsets {}, &inputs))?;
        Ok(Ragged { values: values.clone(), offsets: offsets.into_vec() })
    }

    /// As [`new`](Self::new), from the lengths of each level's sequences.
    pub fn from_lengths(values: &Tensor, lengths: &[Tensor]) -> Result<Ragged> {
        let offsets = lengths.iter().map(|level| offsets_of(level, None));
        Ragged::new(values, &named("Ragged", || offsets.collect::<Result<Vec<_>>>())?)
    }

    /// From offsets that were checked before. Users can write to those, so kernels do not rely on it.
    fn assembled(values: &Tensor, offsets: &[Tensor]) -> Result<Ragged> {
        CheckOffsets {}.infer(&Vec::from_iter([values].into_iter().chain(offsets)))?;
        Ok(Ragged { values: values.clone(), offsets: offsets.to_vec() })
    }

    /// The rows of all sequences, along the first dimension.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// One vector for each level, outermost first.
    pub fn offsets(&self) -> &[Tensor] {
        &self.offsets
    }

    /// The number of sequences at the outermost level.
    pub fn count(&self) -> Dim {
        &self.offsets[0].shape()[0] - 1
    }

    /// The number of rows in each innermost sequence.
    pub fn lengths(&self) -> Result<Tensor> {
        lengths(self.innermost())
    }

    /// The same sequences with other rows, of which there must be as many.
    pub fn with_values(&self, values: &Tensor) -> Result<Ragged> {
        let (rows, shape) = (self.rows(), values.shape());
        let fits = shape.first().is_some_and(|given| given.require_eq(rows));
        ensure!(fits, Runtime, "with_values: the values must have {rows} rows, but have shape {shape:?}");
        Ok(Ragged { values: values.clone(), offsets: self.offsets.clone() })
    }

    /// Applies a function that treats each row alone, such as an embedding or a linear layer.
    pub fn map(&self, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Ragged> {
        self.with_values(&function(&self.values)?)
    }

    /// `length` outermost sequences from `start`, whose rows are a view. It reads the offsets.
    pub fn narrow(&self, start: impl Into<Dim>, length: impl Into<Dim>) -> Result<Ragged> {
        named("narrow", || {
            let (mut start, mut length, mut offsets) = (start.into(), length.into(), Vec::new());
            ensure!(
                start.require_ge(0) && length.require_ge(0) && (&start + &length).require_le(self.count()),
                Index,
                "{length} sequences from {start} are not among the {} that there are",
                self.count()
            );
            for level in &self.offsets {
                let first = level.select(0, &start)?;
                let part = level.narrow(0, &start, &length + 1)?.sub(&first)?;
                (start, length) = (first.to_size()?, part.select(0, &length)?.to_size()?);
                offsets.push(part);
            }
            Ok(Ragged { values: self.values.narrow(0, start, length)?, offsets })
        })
    }

    /// One batch with the sequences of all `batches`, in order.
    pub fn cat(batches: &[Ragged]) -> Result<Ragged> {
        named("cat", || {
            let levels = Vec::from_iter(batches.iter().map(|batch| batch.offsets.len()));
            let values = Tensor::cat(&Vec::from_iter(batches.iter().map(|batch| batch.values.clone())))?;
            let alike = levels.iter().all(|&count| count == levels[0]);
            ensure!(alike, Runtime, "the batches must have one number of levels, not {levels:?}");
            let joined = |level: usize| {
                let parts = batches.iter().map(|batch| lengths(&batch.offsets[level]));
                offsets_of(&Tensor::cat(&parts.collect::<Result<Vec<_>>>()?)?, None)
            };
            Ok(Ragged { values, offsets: (0..levels[0]).map(joined).collect::<Result<_>>()? })
        })
    }

    fn rows(&self) -> &Dim {
        &self.values.shape()[0]
    }

    fn innermost(&self) -> &Tensor {
        &self.offsets[self.offsets.len() - 1]
    }
}

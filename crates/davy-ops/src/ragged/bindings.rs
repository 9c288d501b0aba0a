//! What `davy.ragged` calls. A ragged tensor travels as its values and its offsets.

use davy_core::prelude::*;

use super::{Ragged, common_levels, offsets_of};

impl Ragged {
    /// The values, then the offsets.
    fn into_parts(self) -> Vec<Tensor> {
        [vec![self.values], self.offsets].concat()
    }
}

#[ops]
#[doc(hidden)]
impl RaggedBindings for Tensor {
    /// Checked copies of the levels of offsets.
    #[op(private, hidden)]
    fn ragged_offsets(values: &Tensor, offsets: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(Ragged::new(values, offsets)?.offsets)
    }

    /// The offsets of sequences with these lengths.
    #[op(private, hidden)]
    fn offsets_of_lengths(lengths: &Tensor) -> Result<Tensor> {
        offsets_of(lengths, None)
    }

    /// The levels of offsets, which must equal `others`.
    #[op(private, hidden)]
    fn same_offsets(offsets: &[Tensor], others: &[Tensor]) -> Result<Vec<Tensor>> {
        common_levels(offsets, others)
    }

    /// The parts of `length` outermost sequences from `start`.
    #[op(private, hidden)]
    fn ragged_narrow(values: &Tensor, offsets: &[Tensor], start: Dim, length: Dim) -> Result<Vec<Tensor>> {
        Ok(Ragged::assembled(values, offsets)?.narrow(start, length)?.into_parts())
    }
}

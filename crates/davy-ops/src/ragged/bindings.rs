//! What `davy.ragged` calls. A ragged tensor travels as its values and its offsets.

use davy_core::prelude::*;

use super::{Ragged, SequencePool, common_levels, offsets_of};

impl Ragged {
    /// The values, then the offsets.
    fn into_parts(self) -> Vec<Tensor> {
        [vec![self.values], self.offsets].concat()
    }
}

/// Ragged tensors from the values and the `levels` offsets of each in turn.
fn several(parts: &[Tensor], levels: i64) -> Result<Vec<Ragged>> {
    ensure!(levels > 0, Value, "there must be at least one level of offsets");
    let each = parts.chunks(levels as usize + 1);
    each.map(|parts| Ragged::assembled(&parts[0], &parts[1..])).collect()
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

    /// The parts of one batch with the sequences of all. `parts` has `levels + 1` tensors for each batch.
    #[op(private, hidden)]
    fn ragged_cat(parts: &[Tensor], levels: i64) -> Result<Vec<Tensor>> {
        Ok(Ragged::cat(&several(parts, levels)?)?.into_parts())
    }

    /// One row for each innermost sequence.
    #[op(private, hidden)]
    fn sequence_pool(values: &Tensor, offsets: &[Tensor], kind: &str, pad_value: Scalar) -> Result<Tensor> {
        let kind = match kind {
            "sum" => SequencePool::Sum,
            "mean" => SequencePool::Mean,
            "sqrt" => SequencePool::Sqrt,
            "max" => SequencePool::Max,
            "first" => SequencePool::First,
            "last" => SequencePool::Last,
            _ => bail!(Value, "kind must be 'sum', 'mean', 'sqrt', 'max', 'first' or 'last', not '{kind}'"),
        };
        Ragged::assembled(values, offsets)?.pool(kind, pad_value)
    }

    /// The values after a convolution along each innermost sequence.
    #[op(private, hidden)]
    fn sequence_conv(
        values: &Tensor,
        offsets: &[Tensor],
        weight: &Tensor,
        bias: Option<&Tensor>,
        before: Option<i64>,
    ) -> Result<Tensor> {
        Ok(Ragged::assembled(values, offsets)?.conv(weight, bias, before)?.values)
    }

    /// The values after a softmax along each innermost sequence.
    #[op(private, hidden)]
    fn sequence_softmax(values: &Tensor, offsets: &[Tensor]) -> Result<Tensor> {
        Ok(Ragged::assembled(values, offsets)?.softmax()?.values)
    }

    /// The values with each innermost sequence backwards.
    #[op(private, hidden)]
    fn sequence_reverse(values: &Tensor, offsets: &[Tensor]) -> Result<Tensor> {
        Ok(Ragged::assembled(values, offsets)?.reverse()?.values)
    }

    /// The parts of a slice of each innermost sequence.
    #[op(private, hidden)]
    fn sequence_slice(
        values: &Tensor,
        offsets: &[Tensor],
        start: Operand,
        stop: Operand,
        rows: Option<Dim>,
    ) -> Result<Vec<Tensor>> {
        Ok(Ragged::assembled(values, offsets)?.slice(start, stop, rows)?.into_parts())
    }

    /// The parts of sequences that are joined end to end. `parts` has `levels + 1` tensors for each operand.
    #[op(private, hidden)]
    fn sequence_concat(parts: &[Tensor], levels: i64) -> Result<Vec<Tensor>> {
        Ok(Ragged::concat(&several(parts, levels)?)?.into_parts())
    }

    /// The parts of the repeats of `source`: of its rows, or of its sequences if it has offsets.
    #[op(private, hidden)]
    fn sequence_expand(
        values: &Tensor,
        offsets: &[Tensor],
        source: &Tensor,
        level: i64,
        source_offsets: Option<&[Tensor]>,
        rows: Option<Dim>,
    ) -> Result<Vec<Tensor>> {
        let like = Ragged::assembled(values, offsets)?;
        let result = match source_offsets {
            Some(offsets) => Ragged::assembled(source, offsets)?.expand(&like, level, rows.clone())?,
            None => Ragged::expand_rows(source, &like, level)?,
        };
        if let Some(rows) = rows {
            ensure!(rows.require_eq(result.rows()), Runtime, "rows must be {}, not {rows}", result.rows());
        }
        Ok(result.into_parts())
    }

    /// The innermost sequences, padded to one length.
    #[op(private, hidden)]
    fn sequence_pad(
        values: &Tensor,
        offsets: &[Tensor],
        value: Scalar,
        length: Option<Dim>,
    ) -> Result<Tensor> {
        Ragged::assembled(values, offsets)?.pad(value, length)
    }

    /// The parts of the sequences in a padded tensor.
    #[op(private, hidden)]
    fn sequence_unpad(padded: &Tensor, lengths: &Tensor, rows: Option<Dim>) -> Result<Vec<Tensor>> {
        Ok(Ragged::unpad(padded, lengths, rows)?.into_parts())
    }

    /// True where a padded tensor holds the rows of sequences with these lengths.
    #[op(private, hidden)]
    fn sequence_mask(lengths: &Tensor, length: Option<Dim>) -> Result<Tensor> {
        Ragged::mask(lengths, length)
    }
}

//! Ops that move the rows of sequences. Where the number of rows depends on values, an op reads it from them
//! unless it is given as `rows`.

use davy_core::kernels::index::Combine;
use davy_core::prelude::*;

use super::offsets::sequence_count;
use super::primitives::{repeated, with_rows};
use super::{Ragged, common_levels, ends, lengths, named, offsets_of, starts};
use crate::picking::{Picking, Taking};
use crate::*;

/// Picks rows of a padded tensor by their sequence and their position in it.
const PADDED: Picking = Picking::Blocks { first: 0, wraps: false };

fn size_from(source: &Tensor, argument: &str) -> Result<Dim> {
    if source.device() == Device::Meta {
        let error = error!(NotImplemented, "the result's size depends on values, which a meta tensor lacks");
        return Err(error.hint(format!("pass {argument}=")));
    }
    source.to_size()
}

fn total(offsets: &Tensor, rows: Option<Dim>) -> Result<Dim> {
    rows.map_or_else(|| size_from(&offsets.select(0, sequence_count(offsets)?)?, "rows"), Ok)
}

/// The length of padded rows: `length`, which must hold each of `lengths`, or else the largest.
fn padded_length(lengths: &Tensor, length: Option<Dim>) -> Result<Dim> {
    if let Some(length) = &length {
        ensure!(length.require_ge(0), Value, "the length cannot be negative, but is {length}");
    }
    let offsets = offsets_of(lengths, length.as_ref())?;
    // The first offset is a zero, which an empty batch needs.
    let largest = || Tensor::cat(&[offsets.narrow(0, 0, 1)?, super::lengths(&offsets)?])?.max();
    length.map_or_else(|| size_from(&largest()?, "length"), Ok)
}

/// For each of the `total` rows, its sequence's element of `firsts` plus its position in that sequence.
fn counting_from(firsts: &Tensor, offsets: &Tensor, total: &Dim) -> Result<Tensor> {
    repeated(&firsts.sub(&starts(offsets)?)?, offsets, total)?
        .add(&Tensor::positions(total, offsets.device())?)
}

/// For each of the `total` rows, its sequence and its position there.
fn places(offsets: &Tensor, total: &Dim) -> Result<[Tensor; 2]> {
    let sequences = Tensor::positions(sequence_count(offsets)?, offsets.device())?;
    Ok([repeated(&sequences, offsets, total)?, counting_from(&offsets.new_zeros(&[])?, offsets, total)?])
}

/// A bound of a slice as a position in each sequence, by Python's rules.
fn position(bound: Operand, lengths: &Tensor) -> Result<Tensor> {
    ensure!(bound.dtype().is_integer(), Type, "the bounds must be integers, not {}", bound.dtype());
    let (given, count) = (bound.tensor().map_or(&[][..], Tensor::shape), lengths.shape());
    let fits = given.is_empty() || Dim::require_all_eq(given, count);
    ensure!(fits, Runtime, "a bound must be one number or have shape {count:?}, not {given:?}");
    let bound = lengths.zeros_like()?.add(bound)?;
    bound.lt(0)?.choose(&bound.add(lengths)?.clamp_min(0)?, &bound.minimum(lengths)?)
}

impl Ragged {
    /// Each innermost sequence backwards.
    pub fn reverse(&self) -> Result<Ragged> {
        named("reverse", || {
            let offsets = self.innermost();
            let mirrors = repeated(&starts(offsets)?.add(&ends(offsets)?)?.sub(1)?, offsets, self.rows())?;
            let index = mirrors.sub(&Tensor::positions(self.rows(), offsets.device())?)?;
            self.with_values(&self.values.index_select(0, &index)?)
        })
    }

    /// `sequence[start:stop]` of each innermost sequence, by Python's rules. A bound is a number, or a vector
    /// with one for each sequence. `rows`, if known, is the number of rows in the result.
    pub fn slice<'a>(
        &self,
        start: impl Into<Operand<'a>>,
        stop: impl Into<Operand<'a>>,
        rows: Option<Dim>,
    ) -> Result<Ragged> {
        named("slice", || {
            let lengths = self.lengths()?;
            let (start, stop) = (position(start.into(), &lengths)?, position(stop.into(), &lengths)?);
            let firsts = starts(self.innermost())?.add(&start)?;
            self.runs(self.outer(), &firsts, &stop.sub(&start)?.clamp_min(0)?, rows)
        })
    }

    /// Joins the innermost sequences that have the same place in each of `parts`.
    pub fn concat(parts: &[Ragged]) -> Result<Ragged> {
        named("concat", || {
            let values = Tensor::cat(&Vec::from_iter(parts.iter().map(|part| part.values.clone())))?;
            let (mut outer, mut offsets) = (parts[0].outer().to_vec(), parts[0].innermost().clone());
            for part in &parts[1..] {
                let (own, other) = (parts[0].offsets.len(), part.offsets.len());
                ensure!(
                    own == other,
                    Runtime,
                    "one part has {own} levels of offsets, but another has {other}"
                );
                let (own, other) = (sequence_count(&offsets)?, sequence_count(part.innermost())?);
                ensure!(
                    own.require_eq(&other),
                    Runtime,
                    "one part has {own} sequences, but another has {other}"
                );
                (outer, offsets) = (common_levels(&outer, part.outer())?, offsets.add(part.innermost())?);
            }
            let (mut next, mut targets) = (starts(&offsets)?, Vec::new());
            for part in parts {
                targets.push(counting_from(&next, part.innermost(), part.rows())?);
                next = next.add(&part.lengths()?)?;
            }
            let values =
                values.new_zeros(values.shape())?.index_copy_(0, &Tensor::cat(&targets)?, &values)?;
            Ok(Ragged { values, offsets: [outer, vec![offsets]].concat() })
        })
    }

    /// Repeats row `i` of `rows` for each item of sequence `i` at `level` of `like`. The result has the offsets
    /// of `like` down to that level.
    pub fn expand_rows(rows: &Tensor, like: &Ragged, level: i64) -> Result<Ragged> {
        named("expand", || {
            let count = like.offsets.len();
            let level = wrap_dim(level, count)
                .map_err(|_| error!(Index, "there is no level {level} among the {count} of like"))?;
            let total =
                like.offsets.get(level + 1).map_or_else(|| Ok(like.rows().clone()), sequence_count)?;
            let values = repeated(rows, &like.offsets[level], &total)?;
            Ok(Ragged { values, offsets: like.offsets[..=level].to_vec() })
        })
    }

    /// As [`expand_rows`](Self::expand_rows), but repeats whole sequences, which become one more level. `rows`,
    /// if known, is the number of rows in the result.
    pub fn expand(&self, like: &Ragged, level: i64, rows: Option<Dim>) -> Result<Ragged> {
        named("expand", || {
            let levels = self.offsets.len();
            ensure!(levels == 1, NotImplemented, "the sequences to repeat must have one level, not {levels}");
            let firsts = Ragged::expand_rows(&starts(self.innermost())?, like, level)?;
            let lengths = Ragged::expand_rows(&self.lengths()?, like, level)?;
            self.runs(&firsts.offsets, &firsts.values, &lengths.values, rows)
        })
    }

    /// The innermost sequences as `[sequences, length, ...]`, each followed by `value`. `length` must hold the
    /// longest, and is by default just that.
    pub fn pad(&self, value: impl Into<Scalar>, length: Option<Dim>) -> Result<Tensor> {
        named("pad", || {
            let offsets = self.innermost();
            let mut shape = with_rows(&self.values, padded_length(&lengths(offsets)?, length)?)?;
            shape.insert(0, sequence_count(offsets)?);
            let (padded, places) =
                (self.values.new_full(&shape, value.into())?, places(offsets, self.rows())?);
            PADDED.put(Dest::InPlace, &padded, &places.each_ref(), &self.values, Combine::Replace)
        })
    }

    /// The first `lengths[i]` rows of each `padded[i]`. `rows`, if known, is the sum of the lengths.
    pub fn unpad(padded: &Tensor, lengths: &Tensor, rows: Option<Dim>) -> Result<Ragged> {
        named("unpad", || {
            let [count, length, ..] = padded.shape() else {
                bail!(Runtime, "the tensor must be [sequences, length, ...], not {:?}", padded.shape())
            };
            let offsets = offsets_of(lengths, Some(length))?;
            let given = sequence_count(&offsets)?;
            ensure!(given.require_eq(count), Runtime, "{count} sequences need as many lengths, not {given}");
            let places = places(&offsets, &total(&offsets, rows)?)?;
            Ok(Ragged {
                values: PADDED.take(Taking::Index, padded, &places.each_ref())?,
                offsets: vec![offsets],
            })
        })
    }

    /// A bool matrix that is true where [`pad`](Self::pad) puts the rows of sequences with these lengths.
    pub fn mask(lengths: &Tensor, length: Option<Dim>) -> Result<Tensor> {
        named("mask", || {
            let length = padded_length(lengths, length)?;
            Tensor::positions(length, lengths.device())?.lt(&lengths.unsqueeze(1)?)
        })
    }

    /// Sequences that each are `lengths[i]` of the rows from `firsts[i]`, below the levels `outer`.
    fn runs(&self, outer: &[Tensor], firsts: &Tensor, lengths: &Tensor, rows: Option<Dim>) -> Result<Ragged> {
        let offsets = offsets_of(lengths, None)?;
        let index = counting_from(firsts, &offsets, &total(&offsets, rows)?)?;
        Ok(Ragged { values: self.values.index_select(0, &index)?, offsets: [outer, &[offsets]].concat() })
    }

    fn outer(&self) -> &[Tensor] {
        &self.offsets[..self.offsets.len() - 1]
    }
}

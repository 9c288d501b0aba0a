//! The primitives that make and check offsets. They are ops so that a program checks on every run.

use davy_core::kernels::memory::Scratch;
use davy_core::prelude::*;

use crate::forms::neighbours;

/// How many sequences a vector of offsets describes.
pub(super) fn sequence_count(offsets: &Tensor) -> Result<Dim> {
    let (dtype, shape) = (offsets.dtype(), offsets.shape());
    ensure!(dtype == DType::Int64, Runtime, "offsets must be int64, not {dtype}");
    ensure!(
        shape.len() == 1 && shape[0].require_ge(1),
        Runtime,
        "offsets must be a vector with at least one element, but have shape {shape:?}"
    );
    Ok(&shape[0] - 1)
}

pub(super) fn row_count(values: &Tensor) -> Result<&Dim> {
    values.shape().first().ok_or_else(|| error!(Runtime, "the values must have a dimension of rows"))
}

/// Offsets that rise from 0 to `total`, which counts `items`. Nobody can write to the copy after the check.
pub(super) fn checked_copy(given: View, total: usize, items: &str) -> Result<Scratch<i64>> {
    let mut offsets = Scratch::new(given.numel())?;
    offsets.copy_from_slice(&given.dense()?);
    let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
    ensure!(first == 0, Value, "offsets must start at 0, not {first}");
    if let Some(at) = offsets.windows(2).position(|pair| pair[0] > pair[1]) {
        let (from, to) = (offsets[at], offsets[at + 1]);
        bail!(Value, "offsets must never fall, but go from {from} to {to} at position {}", at + 1);
    }
    ensure!(last == total as i64, Value, "offsets must end at {total}, the number of {items}, not {last}");
    Ok(offsets)
}

/// The checks of [`checked_copy`] on a device. `level` places an error among several vectors.
pub(crate) fn require_offsets(offsets: Array, total: &Dim, items: &'static str, level: Option<usize>) {
    let placed =
        move |error: Error| level.iter().fold(error, |error, level| error.within(format!("level {level}")));
    let (builder, [from, to]) = (offsets.builder, neighbours(offsets));
    let (first, last) = (offsets.select(0, 0), offsets.select(0, from.size(0)));
    builder.require(first.eq(0), &[first], move |found| {
        placed(error!(Value, "offsets must start at 0, not {}", found[0]))
    });
    builder.require(from.le(to), &[from, to, to.positions(0) + 1], move |found| {
        placed(error!(
            Value,
            "offsets must never fall, but go from {} to {} at position {}", found[0], found[1], found[2]
        ))
    });
    builder.require(last.eq(total), &[last.alike(total), last], move |found| {
        placed(error!(Value, "offsets must end at {}, the number of {items}, not {}", found[0], found[1]))
    });
}

/// Takes the values, then each level of offsets, and gives checked copies of the levels.
#[derive(Serialize, Deserialize)]
pub(super) struct CheckOffsets {}

#[typetag::serde(name = "ragged_offsets")]
impl Primitive for CheckOffsets {
    fn name(&self) -> &'static str {
        super::Ragged::CHECK
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        ensure!(inputs.len() > 1, Value, "there must be at least one level of offsets");
        row_count(inputs[0])?;
        inputs[1..].iter().map(|level| sequence_count(level).map(|_| Spec::like(level))).collect()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let levels = outputs.len();
        for (level, output) in outputs.iter_mut().enumerate() {
            let checked = match inputs.get(level + 2) {
                Some(below) => checked_copy(inputs[level + 1], below.numel() - 1, "sequences one level down"),
                None => checked_copy(inputs[level + 1], inputs[0].sizes()[0], "rows"),
            };
            let placed =
                |error: Error| if levels > 1 { error.within(format!("level {level}")) } else { error };
            output.overwrite::<i64>()?.copy_from_slice(&checked.map_err(placed)?);
        }
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let levels = &call.inputs[1..];
        for (level, &offsets) in levels.iter().enumerate() {
            let below = levels.get(level + 1).map(|below| (below.size(0) - 1, "sequences one level down"));
            let (total, items) = below.unwrap_or((call.inputs[0].size(0), "rows"));
            require_offsets(offsets, &total, items, (levels.len() > 1).then_some(level));
        }
        Ok(levels.into())
    }
}

/// The offsets of sequences with the given lengths, none of which may pass `limit`.
#[derive(Serialize, Deserialize)]
pub(super) struct OffsetsOfLengths {
    pub limit: Option<Dim>,
}

#[typetag::serde(name = "offsets_of_lengths")]
impl Primitive for OffsetsOfLengths {
    fn name(&self) -> &'static str {
        "offsets_of_lengths"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [lengths] = operands(inputs)?;
        let (dtype, shape) = (lengths.dtype(), lengths.shape());
        ensure!(dtype.is_integer(), Runtime, "lengths must be integers, not {dtype}");
        ensure!(shape.len() == 1, Runtime, "lengths must be a vector, but have shape {shape:?}");
        Spec::new(DType::Int64, shape![&shape[0] + 1]).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let limit = self.limit.as_ref().map_or(Ok(i64::MAX), Dim::known)?;
        let mut offsets = outputs[0].overwrite::<i64>()?;
        offsets[0] = 0;
        for (index, &len) in inputs[0].dense::<i64>()?.iter().enumerate() {
            ensure!(len >= 0, Value, "lengths cannot be negative, but that of sequence {index} is {len}");
            ensure!(len <= limit, Value, "sequence {index} has length {len}, which does not fit in {limit}");
            offsets[index + 1] = offsets[index]
                .checked_add(len)
                .ok_or_else(|| error!(Value, "the sum of the lengths overflows 64 bits"))?;
        }
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (builder, lengths) = (call.builder, call.wide(0));
        let limit = lengths.alike(self.limit.as_ref().unwrap_or(&i64::MAX.into()));
        builder.require(
            lengths.ge(0) & lengths.le(limit),
            &[lengths.positions(0), lengths, limit],
            |found| match found[1].to::<i64>() {
                len @ ..0 => {
                    error!(Value, "lengths cannot be negative, but that of sequence {} is {len}", found[0])
                }
                len => error!(
                    Value,
                    "sequence {} has length {len}, which does not fit in {}", found[0], found[2]
                ),
            },
        );
        let ends = lengths.running(Fold::Sum, 0);
        builder.require(ends.ge(0), &[], |_| error!(Value, "the sum of the lengths overflows 64 bits"));
        ends.pad(0, [1, 0, 0].map(Dim::from), 0).only()
    }
}

/// Takes two vectors of offsets, and gives a copy if they are equal.
#[derive(Serialize, Deserialize)]
pub(super) struct SameOffsets {}

#[typetag::serde(name = "same_offsets")]
impl Primitive for SameOffsets {
    fn name(&self) -> &'static str {
        "same_offsets"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [first, second] = operands(inputs)?;
        let (own, other) = (sequence_count(first)?, sequence_count(second)?);
        ensure!(own.require_eq(&other), Runtime, "one operand has {own} sequences, but another has {other}");
        Spec::like(first).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (own, other) = (inputs[0].dense::<i64>()?, inputs[1].dense::<i64>()?);
        if let Some((at, (own, other))) = own.iter().zip(&*other).enumerate().find(|(_, (a, b))| a != b) {
            bail!(Value, "the operands must have equal offsets, but have {own} and {other} at position {at}");
        }
        outputs[0].overwrite::<i64>()?.copy_from_slice(&own);
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (own, other) = (call.inputs[0], call.inputs[1]);
        call.builder.require(own.eq(other), &[own, other, own.positions(0)], |found| {
            error!(
                Value,
                "the operands must have equal offsets, but have {} and {} at position {}",
                found[0],
                found[1],
                found[2]
            )
        });
        own.only()
    }
}

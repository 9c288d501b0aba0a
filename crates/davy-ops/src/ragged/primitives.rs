//! The primitives between packed rows and one row for each sequence. Each takes a tensor and offsets.

use davy_core::prelude::*;
use davy_kernels::segments;

use super::offsets::{checked_copy, require_offsets, row_count, sequence_count};
use crate::forms::choosing::owners;
use crate::forms::neighbours;

/// The shape of `tensor`, with another number of rows.
pub(super) fn with_rows(tensor: &Tensor, rows: impl Into<Dim>) -> Result<Shape> {
    row_count(tensor)?;
    Ok([rows.into()].into_iter().chain(tensor.shape()[1..].iter().cloned()).collect())
}

/// The sum of each sequence.
pub(super) fn sums(values: &Tensor, offsets: &Tensor) -> Result<Tensor> {
    apply(Sum {}, &[values, offsets])
}

/// Each of `rows`, as often as its sequence is long. That makes `total` rows.
pub(super) fn repeated(rows: &Tensor, offsets: &Tensor, total: &Dim) -> Result<Tensor> {
    apply(Repeat { total: total.clone() }, &[rows, offsets])
}

/// Where each sequence has its first largest element, for each column. It is past the last row if there is none.
pub(super) fn largest_rows(values: &Tensor, offsets: &Tensor) -> Result<Tensor> {
    apply(Argmax {}, &[values, offsets])
}

/// Checks the offsets, and gives the sequence of each of `total` rows.
fn sequence_of_each<'a>(offsets: Array<'a>, total: &Dim) -> Array<'a> {
    require_offsets(offsets, total, "rows", None);
    owners(neighbours(offsets)[1], total)
}

#[derive(Serialize, Deserialize)]
struct Sum {}

#[typetag::serde(name = "segment_sum")]
impl Primitive for Sum {
    fn name(&self) -> &'static str {
        "segment_sum"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [values, offsets] = operands(inputs)?;
        Spec::new(values.dtype(), with_rows(values, sequence_count(offsets)?)?).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let offsets = checked_copy(inputs[1], inputs[0].sizes()[0], "rows")?;
        Ok(segments::sum(inputs[0], &offsets, &mut outputs[0])?)
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (values, sequences) = (call.wide(0), sequence_of_each(call.inputs[1], &call.inputs[0].size(0)));
        call.builder
            .full(values.dtype(), call.shape(), 0)
            .put(0, &[sequences], values, Some(Fold::Sum))
            .only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::input(1)
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        call.each(|_| repeated(call.grad(), call.input(1), &call.shape(0)[0]))
    }
}

#[derive(Serialize, Deserialize)]
struct Repeat {
    total: Dim,
}

#[typetag::serde(name = "segment_repeat")]
impl Primitive for Repeat {
    fn name(&self) -> &'static str {
        "segment_repeat"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [values, offsets] = operands(inputs)?;
        let (given, count) = (row_count(values)?, sequence_count(offsets)?);
        ensure!(given.require_eq(&count), Runtime, "{count} sequences need as many items, not {given}");
        Spec::new(values.dtype(), with_rows(values, &self.total)?).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let offsets = checked_copy(inputs[1], outputs[0].sizes()[0], "rows")?;
        Ok(segments::repeat(inputs[0], &offsets, &mut outputs[0])?)
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        call.inputs[0].take(0, &[sequence_of_each(call.inputs[1], &self.total)]).only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::input(1)
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        call.each(|_| sums(call.grad(), call.input(1)))
    }
}

#[derive(Serialize, Deserialize)]
struct Argmax {}

#[typetag::serde(name = "segment_argmax")]
impl Primitive for Argmax {
    fn name(&self) -> &'static str {
        "segment_argmax"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [values, offsets] = operands(inputs)?;
        ensure!(!values.dtype().is_complex(), Runtime, "complex numbers have no order");
        Spec::new(DType::Int64, with_rows(values, sequence_count(offsets)?)?).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let offsets = checked_copy(inputs[1], inputs[0].sizes()[0], "rows")?;
        Ok(segments::argmax(inputs[0], &offsets, &mut outputs[0].overwrite()?)?)
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (values, total) = (call.wide(0), call.inputs[0].size(0));
        let (sequences, least) =
            ([sequence_of_each(call.inputs[1], &total)], Fold::Max.identity(values.dtype()));
        let peaks = call.builder.full(values.dtype(), call.shape(), least).put(
            0,
            &sequences,
            values,
            Some(Fold::Max),
        );
        let rows = values.positions(0).when(values.is_nan() | values.eq(peaks.take(0, &sequences)), &total);
        rows.alike(&total).broadcast(call.shape()).put(0, &sequences, rows, Some(Fold::Min)).only()
    }
}

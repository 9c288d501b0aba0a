//! Padding and cropping of contiguous tensors.

use std::ops::{AddAssign, Range};

use bytemuck::{Pod, cast_slice, cast_slice_mut, pod_read_unaligned};
use serde::{Deserialize, Serialize};

use crate::dtype::DType;
use crate::{pool, with_lane, with_width};

/// Elements per task.
const GRAIN: usize = 1 << 15;

/// What lies beyond the ends of a dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Constant,
    /// The mirror image, without the end itself. It is one element shorter than the dimension.
    Reflect,
    Replicate,
    Circular,
}

/// One dimension, whose first element goes to position `before`.
#[derive(Clone, Copy, Debug)]
pub struct Margin {
    pub input: usize,
    pub output: usize,
    pub before: isize,
}

impl Margin {
    fn is_unchanged(&self) -> bool {
        self.before == 0 && self.input == self.output
    }

    #[inline]
    fn source(self, mode: Mode, position: usize) -> Option<usize> {
        let (at, last) = ((position as isize).saturating_sub(self.before), self.input as isize - 1);
        let at = match mode {
            _ if (0..=last).contains(&at) => at,
            Mode::Constant => return None,
            Mode::Reflect => last - (last - at.abs()).abs(),
            Mode::Replicate => at.clamp(0, last),
            Mode::Circular => at - at.signum() * (last + 1),
        };
        Some(at as usize)
    }

    /// The positions of the output that are not padding, and where they are in the input.
    fn kept(self) -> (Range<usize>, Range<usize>) {
        let start = self.before.max(0).unsigned_abs().min(self.output);
        let first = self.before.min(0).unsigned_abs().min(self.input);
        let len = (self.output - start).min(self.input - first);
        (start..start + len, first..first + len)
    }
}

/// The input row behind output row number `row`, given all dimensions but the last.
fn source_row(outer: &[Margin], mode: Mode, mut row: usize) -> Option<usize> {
    let (mut source, mut pitch) = (0, 1);
    for margin in outer.iter().rev() {
        source += pitch * margin.source(mode, row % margin.output)?;
        (row, pitch) = (row / margin.output, pitch * margin.input);
    }
    Some(source + row * pitch)
}

/// [`source_row`] for each row from `first` on, without dividing for each.
fn source_rows(outer: &[Margin], mode: Mode, first: usize) -> impl Iterator<Item = Option<usize>> {
    const ENDLESS: Margin = Margin { input: isize::MAX as usize, output: isize::MAX as usize, before: 0 };
    let (&inner, outer) = outer.split_last().unwrap_or((&ENDLESS, &[]));
    let (mut plane, mut at) = (first / inner.output, first % inner.output);
    let mut source = source_row(outer, mode, plane);
    std::iter::repeat_with(move || {
        if at == inner.output {
            (plane, at) = (plane + 1, 0);
            source = source_row(outer, mode, plane);
        }
        at += 1;
        Some(source? * inner.input + inner.source(mode, at - 1)?)
    })
}

/// Pads the last dimensions, of which `margins` must describe at least one. `value` is one element.
pub fn pad(margins: &[Margin], mode: Mode, value: &[u8], dtype: DType, input: &[u8], output: &mut [u8]) {
    if output.is_empty() {
        return;
    }
    let mut margins = margins.to_vec();
    // Longer rows are faster to copy.
    while mode == Mode::Constant
        && let [.., outer, inner] = &mut margins[..]
        && inner.is_unchanged()
        && let Some(before) = outer.before.checked_mul(inner.input as isize)
    {
        *outer = Margin { input: outer.input * inner.input, output: outer.output * inner.input, before };
        margins.pop();
    }
    with_width!(dtype, T => {
        let input = if input.is_empty() { &[] } else { cast_slice(input) };
        pad_rows::<T>(&margins, mode, pod_read_unaligned(value), input, cast_slice_mut(output))
    })
}

fn pad_rows<T: Pod + Send + Sync>(margins: &[Margin], mode: Mode, value: T, input: &[T], output: &mut [T]) {
    let (&last, outer) = margins.split_last().expect("a dimension is padded");
    let (to, from) = last.kept();
    let edges = if mode == Mode::Constant { [0..0, 0..0] } else { [0..to.start, to.end..last.output] };
    pool::for_each_chunk(output, GRAIN.next_multiple_of(last.output), |start, rows| {
        // One long fill is faster than two short ones for each row.
        if mode == Mode::Constant {
            rows.fill(value);
        }
        for (row, source) in rows.chunks_mut(last.output).zip(source_rows(outer, mode, start / last.output)) {
            let Some(source) = source else { continue };
            let source = &input[source * last.input..];
            row[to.clone()].copy_from_slice(&source[from.clone()]);
            for edge in &edges {
                edge.clone().for_each(|at| row[at] = last.source(mode, at).map_or(value, |at| source[at]));
            }
        }
    });
}

/// The transpose of [`pad`] with zeros: adds each element of `padded` to the one that it came from.
/// `dtype` must be its own [lane](DType::lane).
pub fn fold(margins: &[Margin], mode: Mode, dtype: DType, padded: &[u8], result: &mut [u8]) {
    if padded.is_empty() || result.is_empty() {
        return result.fill(0);
    }
    with_lane!(dtype, T => fold_rows::<T>(margins, mode, cast_slice(padded), cast_slice_mut(result)))
}

fn fold_rows<T: Pod + Send + Sync + AddAssign>(
    margins: &[Margin],
    mode: Mode,
    padded: &[T],
    result: &mut [T],
) {
    let (&last, outer) = margins.split_last().expect("a dimension is padded");
    let (from, to) = last.kept();
    let (input, output) =
        margins.iter().fold((1, 1), |(input, output), margin| (input * margin.input, output * margin.output));
    pool::for_each_chunk(result, GRAIN.next_multiple_of(input), |start, totals| {
        totals.fill(T::zeroed());
        let rows = padded[start / input * output..][..totals.len() / input * output].chunks(last.output);
        for (row, target) in rows.zip(source_rows(outer, mode, 0)) {
            let Some(target) = target else { continue };
            let totals = &mut totals[target * last.input..];
            totals[to.clone()].iter_mut().zip(&row[from.clone()]).for_each(|(total, &value)| *total += value);
            for at in (0..from.start).chain(from.end..last.output) {
                if let Some(source) = last.source(mode, at) {
                    totals[source] += row[at];
                }
            }
        }
    });
}

//! The sliding windows of planes as rows, one for each tap, and the transpose of that.

use std::ops::{AddAssign, Range};

use bytemuck::Pod;

use crate::conv::Axis;
use crate::memory::OutOfMemory;
use crate::view::{View, ViewMut};
use crate::{pool, with_lane};

/// Elements per task.
const GRAIN: usize = 1 << 15;

/// The outputs whose `tap` is no padding, and the input of the first of them.
fn inside(axis: &Axis, tap: usize) -> (Range<usize>, usize) {
    let shift = tap * axis.dilation;
    let outputs_below = |bound: usize| bound.saturating_sub(shift).div_ceil(axis.stride).min(axis.output);
    let outputs = outputs_below(axis.padding)..outputs_below(axis.padding + axis.input);
    let first = if outputs.is_empty() { 0 } else { outputs.start * axis.stride + shift - axis.padding };
    (outputs, first)
}

/// Calls `visit` with each stretch of one plane's windows, and where in the plane it starts.
#[inline(always)]
fn walk([rows, columns]: &[Axis; 2], mut visit: impl FnMut(Range<usize>, usize)) {
    for tap in 0..rows.kernel * columns.kernel {
        let ((down, top), (across, left)) =
            (inside(rows, tap / columns.kernel), inside(columns, tap % columns.kernel));
        for (step, row) in down.enumerate() {
            let start = (tap * rows.output + row) * columns.output;
            visit(
                start + across.start..start + across.end,
                (top + step * rows.stride) * columns.input + left,
            );
        }
    }
}

fn patches_as<T: Pod + Send + Sync + AddAssign>(
    axes: &[Axis; 2],
    folds: bool,
    input: &[T],
    output: &mut [T],
) {
    let (plane, stride) = (axes[0].input * axes[1].input, axes[1].stride);
    let windows = axes.iter().map(|axis| axis.kernel * axis.output).product::<usize>();
    let (given, made) = if folds { (windows, plane) } else { (plane, windows) };
    pool::for_each_chunk(output, GRAIN.div_ceil(windows.max(plane)) * made, |start, results| {
        results.fill(T::zeroed());
        for (from, to) in input[start / made * given..].chunks(given).zip(results.chunks_mut(made)) {
            walk(axes, |run, at| match (folds, stride) {
                (false, 1) => to[run.clone()].copy_from_slice(&from[at..][..run.len()]),
                (false, _) => {
                    to[run].iter_mut().zip(from[at..].iter().step_by(stride)).for_each(|(a, &b)| *a = b)
                }
                (true, 1) => to[at..].iter_mut().zip(&from[run]).for_each(|(a, &b)| *a += b),
                (true, _) => to[at..].iter_mut().step_by(stride).zip(&from[run]).for_each(|(a, &b)| *a += b),
            });
        }
    });
}

/// Copies each plane's windows out or, if it `folds`, adds them into their plane. No size of `axes` is zero.
pub fn patches(axes: &[Axis; 2], folds: bool, input: View, output: &mut ViewMut) -> Result<(), OutOfMemory> {
    if output.numel() > 0 {
        with_lane!(input.dtype(), T => patches_as::<T>(axes, folds, &input.dense()?, &mut output.overwrite()?));
    }
    Ok(())
}

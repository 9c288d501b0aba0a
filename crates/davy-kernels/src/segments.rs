//! Loops over runs of neighbouring rows. `offsets` rise from 0 to the number of packed rows.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::dispatch;
use crate::dtype::{Complex64, DType, Element};
use crate::memory::OutOfMemory;
use crate::simd::Level;
use crate::view::{View, ViewMut};
use crate::{pool, with_element};

/// Elements per task.
const GRAIN: usize = 1 << 15;
/// How many columns are reduced at a time, so that their state fits on the stack.
const COLUMNS: usize = 256;

/// Calls `reduce(first row, rows, result)` for each segment. Its result is one row of `output`.
fn for_each_segment<T: Sync, U: Send>(
    values: &[T],
    offsets: &[i64],
    output: &mut [U],
    reduce: impl Fn(usize, &[T], &mut [U]) + Sync,
) {
    if output.is_empty() {
        return;
    }
    let count = offsets.len() - 1;
    let (width, tasks) = (output.len() / count, (values.len() + output.len()).div_ceil(GRAIN));
    pool::for_each_chunk(output, count.div_ceil(tasks) * width, |at, part| {
        for (result, bounds) in part.chunks_mut(width).zip(offsets[at / width..].windows(2)) {
            let (start, end) = (bounds[0] as usize, bounds[1] as usize);
            reduce(start, &values[start * width..end * width], result);
        }
    });
}

/// Sums each segment into a row of `output`.
pub fn sum(values: View, offsets: &[i64], output: &mut ViewMut) -> Result<(), OutOfMemory> {
    match values.dtype().lane() {
        DType::Int64 => sum_as::<i64, i64>(values, offsets, output, i64::wrapping_add),
        DType::Float32 => sum_as::<f32, f64>(values, offsets, output, |a, b| a + b),
        DType::Float64 => sum_as::<f64, f64>(values, offsets, output, |a, b| a + b),
        _ => sum_as::<Complex64, Complex64>(values, offsets, output, |a, b| a + b),
    }
}

/// Totals have the type `Wide`, so that their error does not grow with the length.
fn sum_as<T: Element, Wide: Element>(
    values: View,
    offsets: &[i64],
    output: &mut ViewMut,
    add: impl Fn(Wide, Wide) -> Wide + Sync,
) -> Result<(), OutOfMemory> {
    let level = Level::current();
    for_each_segment(&values.dense::<T>()?, offsets, &mut output.overwrite::<T>()?, |_, rows, result| {
        let width = result.len();
        dispatch!(level, _ => for (block, result) in result.chunks_mut(COLUMNS).enumerate() {
            let mut totals = [Wide::from_i64(0); COLUMNS];
            let totals = &mut totals[..result.len()];
            for row in rows.chunks(width) {
                for (total, &term) in totals.iter_mut().zip(&row[block * COLUMNS..]) {
                    *total = add(*total, term.cast());
                }
            }
            for (to, total) in result.iter_mut().zip(totals) {
                *to = total.cast();
            }
        });
    });
    Ok(())
}

/// For each segment and column, the first row with a NaN or else with the largest element. An empty segment
/// gets the number of rows. The values are not complex.
pub fn argmax(values: View, offsets: &[i64], output: &mut [i64]) -> Result<(), OutOfMemory> {
    match values.dtype().lane() {
        DType::Int64 => argmax_as::<i64>(&values.dense()?, offsets, output, |_| false),
        DType::Float32 => argmax_as::<f32>(&values.dense()?, offsets, output, f32::is_nan),
        _ => argmax_as::<f64>(&values.dense()?, offsets, output, f64::is_nan),
    }
    Ok(())
}

fn argmax_as<T: Element + PartialOrd>(
    values: &[T],
    offsets: &[i64],
    output: &mut [i64],
    is_nan: impl Fn(T) -> bool + Sync,
) {
    let level = Level::current();
    for_each_segment(values, offsets, output, |first, rows, result| {
        if rows.is_empty() {
            return result.fill(offsets[offsets.len() - 1]);
        }
        let width = result.len();
        result.fill(first as i64);
        dispatch!(level, _ => for (block, result) in result.chunks_mut(COLUMNS).enumerate() {
            let mut largest = [rows[0]; COLUMNS];
            let largest = &mut largest[..result.len()];
            largest.copy_from_slice(&rows[block * COLUMNS..][..result.len()]);
            for (row, index) in rows.chunks(width).zip(first as i64..).skip(1) {
                for ((best, at), &new) in largest.iter_mut().zip(&mut *result).zip(&row[block * COLUMNS..]) {
                    let wins = (new > *best) | (is_nan(new) & !is_nan(*best));
                    (*best, *at) = (if wins { new } else { *best }, if wins { index } else { *at });
                }
            }
        });
    });
}

/// Fills each segment of `output` with one row of `rows`.
pub fn repeat(rows: View, offsets: &[i64], output: &mut ViewMut) -> Result<(), OutOfMemory> {
    if output.numel() > 0 {
        with_element!(rows.dtype(), T => {
            repeat_bytes(cast_slice(&rows.dense::<T>()?), offsets, cast_slice_mut(&mut output.overwrite::<T>()?));
        });
    }
    Ok(())
}

fn repeat_bytes(rows: &[u8], offsets: &[i64], output: &mut [u8]) {
    let width = rows.len() / (offsets.len() - 1);
    pool::for_each_chunk(output, (4 * GRAIN).next_multiple_of(width), |at, part| {
        let first = (at / width) as i64;
        let mut segment = offsets.partition_point(|&offset| offset <= first) - 1;
        for (to, index) in part.chunks_mut(width).zip(first..) {
            while offsets[segment + 1] <= index {
                segment += 1;
            }
            to.copy_from_slice(&rows[segment * width..][..width]);
        }
    });
}

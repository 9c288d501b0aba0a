//! Binary search in sorted rows.

use bytemuck::cast_slice;

use crate::dtype::DType;
use crate::reduce::number::Ordered;
use crate::{pool, with_element};

/// Writes where each value would go in its row: before equal elements, or after them if `right`.
/// `sorted` and `values` are each `rows` rows of `dtype`, which is a real lane type. NaN goes last.
pub fn insertion_points(
    sorted: &[u8],
    values: &[u8],
    dtype: DType,
    rows: usize,
    right: bool,
    output: &mut [i64],
) {
    with_element!(@match dtype, T, search::<T>(cast_slice(sorted), cast_slice(values), rows, right, output),
        Int64: i64, Float32: f32, Float64: f64);
}

fn search<T: Ordered>(sorted: &[T], values: &[T], rows: usize, right: bool, output: &mut [i64]) {
    if output.is_empty() {
        return;
    }
    let (len, per_row) = (sorted.len() / rows, values.len() / rows);
    pool::for_each_chunk(output, 1 << 12, |start, output| {
        for (at, slot) in (start..).zip(output) {
            let (row, value) = (&sorted[if rows == 1 { 0 } else { at / per_row * len }..][..len], values[at]);
            *slot = match () {
                () if value.is_nan() => len,
                () if right => row.partition_point(|&item| item <= value),
                () => row.partition_point(|&item| item < value),
            } as i64;
        }
    });
}

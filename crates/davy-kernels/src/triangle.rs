//! The triangles of matrices.

use crate::pool;

/// Bytes per task.
const GRAIN: usize = 1 << 17;

/// Copies contiguous matrices of elements that are `width` bytes wide, with zeros above the diagonal if `lower`,
/// and else below it.
pub fn triangle(
    input: &[u8],
    [rows, columns, width]: [usize; 3],
    diagonal: i64,
    lower: bool,
    output: &mut [u8],
) {
    assert_eq!(input.len(), output.len());
    let pitch = (columns * width).max(1);
    pool::for_each_chunk(output, GRAIN.next_multiple_of(pitch), |start, output| {
        let lines = output.chunks_mut(pitch).zip(input[start..].chunks(pitch));
        for ((to, from), row) in lines.zip((start / pitch % rows..rows).chain((0..rows).cycle())) {
            let border = diagonal.saturating_add(row as i64 + i64::from(lower)).clamp(0, columns as i64)
                as usize
                * width;
            let (kept, zeroed) = if lower { (0..border, border..pitch) } else { (border..pitch, 0..border) };
            to[kept.clone()].copy_from_slice(&from[kept]);
            to[zeroed].fill(0);
        }
    });
}

//! Where a mask is true, and the triangles of matrices.

use std::ops::Range;

use crate::dtype::Bool;
use crate::layout::Sizes;
use crate::pool::{self, SharedSlice};

/// Elements of a mask per task, and at a time within one.
const TASK: usize = 1 << 15;
const PIECE: usize = 1 << 10;

/// Writes a row of coordinates for each true element. Says whether `output` had just that many.
pub fn positions(mask: &[Bool], sizes: &[usize], output: &mut [i64]) -> bool {
    let Some((&width, outer)) = sizes.split_last().filter(|_| !mask.is_empty()) else {
        return output.is_empty();
    };
    let mut ends = vec![0; mask.len().div_ceil(TASK)];
    pool::for_each_chunk(&mut ends, 4, |first, ends| {
        for (end, part) in ends.iter_mut().zip(mask[first * TASK..].chunks(TASK)) {
            *end = usize::from(part.iter().map(|flag| u16::from(flag.get())).sum::<u16>()) * sizes.len();
        }
    });
    (1..ends.len()).for_each(|task| ends[task] += ends[task - 1]);
    if ends[ends.len() - 1] != output.len() {
        return false;
    }
    let output = SharedSlice::new(output);
    pool::for_each_range(mask.len(), TASK, |Range { mut start, end }| {
        let task = start / TASK;
        // SAFETY: `ends` never falls, so the tasks' parts are disjoint.
        let own = unsafe { output.slice(ends[..task].last().map_or(0, |&end| end)..ends[task]) };
        let (mut rows, mut found) = (own.chunks_exact_mut(sizes.len()), [0_u16; PIECE]);
        let (mut coordinates, mut rest) = (Sizes::from_slice(sizes), start);
        for coordinate in coordinates.iter_mut().rev() {
            (rest, *coordinate) = (rest / *coordinate, rest % *coordinate);
        }
        let (column, leading) = coordinates.split_last_mut().expect("there is a dimension");
        while start < end {
            let (len, mut count) = (PIECE.min(width - *column).min(end - start), 0);
            // Writing every position, and keeping some, takes no branch that could be guessed wrong.
            for (flag, at) in mask[start..start + len].iter().zip(0..) {
                found[count % PIECE] = at;
                count += usize::from(flag.get());
            }
            for (&at, row) in found[..count].iter().zip(&mut rows) {
                match (row, &*leading) {
                    ([only], _) => *only = (*column + usize::from(at)) as i64,
                    ([first, second], &[line]) => {
                        (*first, *second) = (line as i64, (*column + usize::from(at)) as i64)
                    }
                    (row, _) => {
                        row.iter_mut().zip(&*leading).for_each(|(to, &coordinate)| *to = coordinate as i64);
                        row[outer.len()] = (*column + usize::from(at)) as i64;
                    }
                }
            }
            (start, *column) = (start + len, *column + len);
            if *column == width {
                *column = 0;
                for (coordinate, &size) in leading.iter_mut().zip(outer).rev() {
                    *coordinate = if *coordinate + 1 < size { *coordinate + 1 } else { 0 };
                    if *coordinate > 0 {
                        break;
                    }
                }
            }
        }
    });
    true
}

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
    pool::for_each_chunk(output, (4 * TASK).next_multiple_of(pitch), |start, output| {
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

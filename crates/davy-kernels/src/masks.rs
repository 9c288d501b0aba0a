//! Where a mask is true.

use std::ops::Range;

use crate::dtype::Bool;
use crate::layout::Sizes;
use crate::memory::{OutOfMemory, Scratch};
use crate::pool::{self, SharedSlice};

/// Elements of a mask per task, and at a time within one.
const TASK: usize = 1 << 15;
const PIECE: usize = 1 << 10;

/// Writes a row of coordinates for each true element. Says whether `output` had just that many.
pub fn positions(mask: &[Bool], sizes: &[usize], output: &mut [i64]) -> Result<bool, OutOfMemory> {
    let Some((&width, outer)) = sizes.split_last().filter(|_| !mask.is_empty()) else {
        return Ok(output.is_empty());
    };
    let mut ends = Scratch::<usize>::new(mask.len().div_ceil(TASK))?;
    pool::for_each_chunk(&mut ends, 4, |first, ends| {
        for (end, part) in ends.iter_mut().zip(mask[first * TASK..].chunks(TASK)) {
            *end = usize::from(part.iter().map(|flag| u16::from(flag.get())).sum::<u16>()) * sizes.len();
        }
    });
    (1..ends.len()).for_each(|task| ends[task] += ends[task - 1]);
    if ends[ends.len() - 1] != output.len() {
        return Ok(false);
    }
    let (ends, output) = (&ends[..], SharedSlice::new(output));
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
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_match_a_plain_loop_or_the_wrong_count_is_reported() {
        let sizes = [3, 11, 2100];
        let mask: Vec<Bool> = (0..69_300_usize).map(|at| Bool((at * at % 7 / 4 * 9) as u8)).collect();
        let found = (0..69_300).filter(|&at| mask[at as usize].get());
        let expected: Vec<i64> = found.flat_map(|at| [at / 23_100, at / 2100 % 11, at % 2100]).collect();
        let mut got = vec![-1; expected.len()];
        assert_eq!(positions(&mask, &sizes, &mut got[3..]), Ok(false));
        assert!(positions(&mask, &sizes, &mut got) == Ok(true) && got == expected);
    }
}

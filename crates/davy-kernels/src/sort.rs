//! Stable sorting and selection along the middle of a contiguous `[outer, len, inner]` array.
//!
//! Each element becomes one integer: its place in the order, above its index. No two are equal, so
//! any unstable method gives the stable result. NaN is greater than all numbers.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::dtype::DType;
use crate::interrupt;
use crate::memory::{OutOfMemory, Scratch};
use crate::pool::{self, SharedSlice};
use crate::reduce::Extents;
use crate::reduce::number::Ordered;

const TASK: usize = 1 << 12;
/// The most entries that are sorted in one go, without a look at Ctrl-C.
const AT_ONCE: usize = 1 << 22;
/// Up to this many leaders are kept in order as a line goes by.
const FEW: usize = 32;

/// Which places of each sorted line are wanted.
#[derive(Clone, Debug)]
pub enum Ranks {
    Ascending(Range<usize>),
    Descending(Range<usize>),
    /// The lower median. Unless NaN is skipped, the first NaN is the median of its line.
    Median {
        skip_nan: bool,
    },
}

impl Ranks {
    /// How many elements each line yields.
    pub fn count(&self) -> usize {
        match self {
            Ranks::Ascending(range) | Ranks::Descending(range) => range.len(),
            Ranks::Median { .. } => 1,
        }
    }
}

/// Writes the elements at `ranks`, and their indices, as `[outer, ranks.count(), inner]`.
/// `dtype` is `Int64`, `Float32` or `Float64`.
pub fn select(
    input: &[u8],
    dtype: DType,
    extents: Extents,
    ranks: &Ranks,
    values: &mut [u8],
    indices: &mut [i64],
) -> Result<(), OutOfMemory> {
    macro_rules! select_as {
        ($type:ty, $entry:ty, $base:expr) => {
            select_lines::<$type, $entry>(
                cast_slice(input),
                $base,
                extents,
                ranks,
                cast_slice_mut(values),
                indices,
            )
        };
    }
    let short = u32::try_from(extents.len).is_ok();
    match dtype {
        DType::Float32 if short => select_as!(f32, u64, 0),
        DType::Float32 => select_as!(f32, u128, 0),
        DType::Float64 => select_as!(f64, u128, 0),
        DType::Int64 => match least_if_close(cast_slice(input)).filter(|_| short) {
            Some(least) => select_as!(i64, u64, least.key()),
            None => select_as!(i64, u128, 0),
        },
        other => unreachable!("{other} is not sorted directly"),
    }
}

/// The least of some integers, if their distances from it fit in the narrower entries, which sort faster.
fn least_if_close(integers: &[i64]) -> Option<i64> {
    let (least, greatest) =
        integers.iter().fold((i64::MAX, i64::MIN), |(low, high), &x| (low.min(x), high.max(x)));
    u32::try_from(greatest.abs_diff(least)).is_ok().then_some(least)
}

trait Keyed: Ordered {
    /// An unsigned integer, as wide as the element, with the same order.
    fn key(self) -> u64;
}

impl Keyed for i64 {
    #[inline(always)]
    fn key(self) -> u64 {
        self as u64 ^ 1 << 63
    }
}

macro_rules! keyed_float {
    ($type:ty, $bits:ty, $signed:ty) => {
        impl Keyed for $type {
            #[inline(always)]
            fn key(self) -> u64 {
                // Adding zero makes the two zeros one.
                let bits = (self + 0.0).to_bits();
                let flips = (bits as $signed >> (<$bits>::BITS - 1)) as $bits | 1 << (<$bits>::BITS - 1);
                (if self.is_nan() { <$bits>::MAX } else { bits ^ flips }).into()
            }
        }
    };
}

keyed_float!(f32, u32, i32);
keyed_float!(f64, u64, i64);

/// A key in the upper half and an index in the lower.
trait Entry: Pod + Ord + Send {
    const LAST: Self;
    fn new(key: u64, index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! entry {
    ($type:ty, $half:ty) => {
        impl Entry for $type {
            const LAST: Self = Self::MAX;
            #[inline(always)]
            fn new(key: u64, index: usize) -> Self {
                Self::from(key) << <$half>::BITS | index as Self
            }
            #[inline(always)]
            fn index(self) -> usize {
                self as $half as usize
            }
        }
    };
}

entry!(u64, u32);
entry!(u128, u64);

/// Keys are measured from `base`.
fn select_lines<T: Keyed, E: Entry>(
    input: &[T],
    base: u64,
    extents: Extents,
    ranks: &Ranks,
    values: &mut [T],
    indices: &mut [i64],
) -> Result<(), OutOfMemory> {
    let (Extents { len, inner, .. }, count) = (extents, ranks.count());
    assert!(
        input.len() == extents.lines() * len && [values.len(), indices.len()] == [extents.lines() * count; 2]
    );
    if values.is_empty() {
        return Ok(());
    }
    let (room, flip) = match ranks {
        Ranks::Ascending(range) => (room_for(range.end, len), 0),
        Ranks::Descending(range) => (room_for(range.end, len), u64::MAX),
        Ranks::Median { .. } => (len, 0),
    };
    let (values, indices) = (SharedSlice::new(values), SharedSlice::new(indices));
    let task = |lines: Range<usize>| {
        let mut entries = Scratch::<E>::new(room)?;
        for line in lines {
            let (matrix, column) = (line / inner, line % inner);
            let data = &input[matrix * len * inner + column..];
            let items = (0..len).map(|index| data[index * inner]);
            let wanted = match *ranks {
                Ranks::Ascending(ref range) | Ranks::Descending(ref range) => range.clone(),
                Ranks::Median { skip_nan } => {
                    median_rank(len, items.clone().filter(|x| x.is_nan()).count(), skip_nan)
                }
            };
            let entry = |(index, item): (usize, T)| E::new(item.key().wrapping_sub(base) ^ flip, index);
            let kept = if inner == 1 && wanted.end <= FEW.min(len / 16) {
                let (line, few) = (&data[..len], &mut entries[..wanted.end]);
                match flip {
                    0 => keep_few(line, few, entry, |item, bar| item >= bar),
                    _ => keep_few(line, few, entry, |item, bar| item <= bar),
                }
            } else {
                keep_least(items.enumerate().map(entry), wanted.end, &mut entries)
            };
            for (rank, entry) in order(kept, wanted).iter().enumerate() {
                let at = (matrix * count + rank) * inner + column;
                // SAFETY: each line has its own places in the outputs.
                let (value, index) = unsafe { (values.slice(at..at + 1), indices.slice(at..at + 1)) };
                (value[0], index[0]) = (data[entry.index() * inner], entry.index() as i64);
            }
        }
        Ok(())
    };
    pool::try_for_each_range(extents.lines(), TASK / len, task)
}

fn median_rank(len: usize, nans: usize, skip_nan: bool) -> Range<usize> {
    let numbers = len - nans;
    let rank = if nans > 0 && !skip_nan { numbers } else { numbers.saturating_sub(1) / 2 };
    rank..rank + 1
}

/// How many entries [`keep_least`] should hold at a time to find the `least` of `len`.
fn room_for(least: usize, len: usize) -> usize {
    if least < len / 8 { len.min(2 * least + 16) } else { len }
}

/// Returns entries that include the `least` of `all`. Whenever `room` overflows it is cut down to
/// those, and from then on most entries fail a single comparison.
#[inline]
fn keep_least<E: Entry>(mut all: impl ExactSizeIterator<Item = E>, least: usize, room: &mut [E]) -> &mut [E] {
    if all.len() == room.len() {
        for slots in interrupt::stretches(room.len()) {
            room[slots].iter_mut().zip(&mut all).for_each(|(slot, entry)| *slot = entry);
        }
        return room;
    }
    let (mut held, mut bar) = (0, E::LAST);
    for entry in all {
        if entry < bar {
            if held == room.len() {
                (held, bar) = (least, partition(room, least - 1));
            }
            room[held] = entry;
            held += 1;
        }
    }
    &mut room[..held]
}

/// Fills `few` with the least entries of `line`. A later element that `trails` the last of them is not
/// one, which rules out most stretches with a few vector comparisons.
#[inline]
fn keep_few<'a, T: Copy, E: Entry>(
    line: &[T],
    few: &'a mut [E],
    entry: impl Fn((usize, T)) -> E,
    trails: impl Fn(T, T) -> bool,
) -> &'a mut [E] {
    const STRETCH: usize = 16;
    few.fill(E::LAST);
    let last = few.len() - 1;
    let mut offer = |index: usize| {
        let (new, mut place) = (entry((index, line[index])), last);
        if new < few[last] {
            while place > 0 && new < few[place - 1] {
                (few[place], place) = (few[place - 1], place - 1);
            }
            few[place] = new;
        }
        few[last].index()
    };
    // The first elements fill every place, and leave whole stretches.
    let head = last + 1 + (line.len() - last - 1) % STRETCH;
    let mut bar = line[(0..head).fold(0, |_, index| offer(index))];
    for (stretch, start) in line[head..].as_chunks::<STRETCH>().0.iter().zip((head..).step_by(STRETCH)) {
        if !stretch.iter().fold(true, |all, &item| all & trails(item, bar)) {
            let mut rivals =
                (0..STRETCH).fold(0_u32, |rivals, at| rivals | u32::from(!trails(stretch[at], bar)) << at);
            while rivals != 0 {
                bar = line[offer(start + rivals.trailing_zeros() as usize)];
                rivals &= rivals - 1;
            }
        }
    }
    few
}

/// Puts the entry of this rank in its place, after all lesser ones, and returns it.
fn partition<E: Entry>(entries: &mut [E], rank: usize) -> E {
    if entries.len() <= 4 * AT_ONCE {
        return *entries.select_nth_unstable(rank).1;
    }
    let compare = |a: &E, b: &E| {
        interrupt::poll();
        a.cmp(b)
    };
    *entries.select_nth_unstable_by(rank, compare).1
}

/// The entries that have the `wanted` ranks, in order.
fn order<E: Entry>(entries: &mut [E], wanted: Range<usize>) -> &[E] {
    if wanted.end < entries.len() {
        partition(entries, wanted.end - 1);
        if wanted.len() == 1 {
            return &entries[wanted];
        }
    }
    if wanted.start > 0 {
        partition(&mut entries[..wanted.end], wanted.start);
    }
    let entries = &mut entries[wanted];
    // A long line is first halved around medians, until each thread has a part to sort.
    let parts = if entries.len() < 8 * TASK { 1 } else { pool::threads().next_power_of_two().min(16) };
    let parts = parts.max(entries.len().div_ceil(AT_ONCE).next_power_of_two());
    let part = entries.len().div_ceil(parts);
    for half in (0..parts.ilog2()).rev().map(|level| part << level) {
        pool::for_each_chunk(entries, 2 * half, |_, pair| _ = partition(pair, half));
    }
    pool::for_each_chunk(entries, part, |_, part| part.sort_unstable());
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selections_match_a_stable_sort() {
        let special = [f32::NAN, -f32::NAN, 0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY];
        for (outer, len, inner) in [(300, 20, 1), (2, 500, 3), (1, 40_001, 1)] {
            let number = |i: usize| special.get(i * i % 97).copied().unwrap_or((i * i % 1009) as f32 - 500.0);
            let input: Vec<f32> = (0..outer * len * inner).map(number).collect();
            for (range, descending) in
                [(0..len, false), (0..len, true), (0..5, true), (9..10, false), (3..11, false)]
            {
                let ranks = if descending { Ranks::Descending } else { Ranks::Ascending }(range.clone());
                let mut values = vec![0f32; outer * range.len() * inner];
                let mut indices = vec![0; values.len()];
                let (extents, output) = (Extents { outer, len, inner }, cast_slice_mut(&mut values));
                select(cast_slice(&input), DType::Float32, extents, &ranks, output, &mut indices).unwrap();
                for (matrix, column) in (0..outer * inner).map(|line| (line / inner, line % inner)) {
                    let item = |index: usize| input[(matrix * len + index) * inner + column];
                    let mut expected: Vec<usize> = (0..len).collect();
                    expected.sort_by(|&a, &b| {
                        let (a, b) = if descending { (item(b), item(a)) } else { (item(a), item(b)) };
                        a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
                    });
                    for (rank, &index) in expected[range.clone()].iter().enumerate() {
                        let at = (matrix * range.len() + rank) * inner + column;
                        assert_eq!(
                            (indices[at], values[at].to_bits()),
                            (index as i64, item(index).to_bits())
                        );
                    }
                }
            }
        }
    }
}

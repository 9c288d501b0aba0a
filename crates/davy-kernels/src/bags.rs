//! Sums and maxima over groups of a table's rows, without copying those rows first.

use crate::math::Real;
use crate::memory::{OutOfMemory, Scratch};
use crate::simd::Level;
use crate::view::{View, ViewMut};
use crate::{dispatch, pool, with_real};

/// Added elements that are worth a second thread.
const GRAIN: usize = 1 << 15;

/// For each pair, a row of the table and a row of the result. A pair with either out of range is left out.
#[derive(Clone, Copy)]
pub struct Pairs<'a> {
    pub from: &'a [i64],
    pub to: &'a [i64],
}

impl Pairs<'_> {
    /// The pairs that go to the `count` rows from `first`: their number, source, and target among those.
    #[inline(always)]
    fn within(
        self,
        sources: usize,
        first: usize,
        count: usize,
    ) -> impl Iterator<Item = (usize, usize, usize)> {
        let pairs = self.from.iter().zip(self.to).enumerate();
        pairs
            .map(move |(pair, (&from, &to))| (pair, from as usize, (to as usize).wrapping_sub(first)))
            .filter(move |&(_, from, to)| from < sources && to < count)
    }

    fn add_as<T: Real>(self, table: &[T], width: usize, scales: &[T], totals: &mut [T]) {
        // Every task reads all pairs, so there are few. Each row is summed in order however they are cut.
        let tasks = pool::threads().min(self.from.len().saturating_mul(width).div_ceil(GRAIN)).max(1);
        pool::for_each_chunk(totals, (totals.len() / width).div_ceil(tasks) * width, |start, totals| {
            dispatch!(Level::current(), _ => {
                            for (pair, from, to) in self.within(table.len() / width, start / width, totals.len() / width) {
            crate::interrupt::poll();
                                let scale = scales.get(pair).copied().unwrap_or(T::ONE);
                                for (total, &value) in totals[to * width..][..width].iter_mut().zip(&table[from * width..]) {
                                    *total += scale * value;
                                }
                            }
                        })
        });
    }

    /// Adds each pair's row of `table`, times its scale if there are any, to its row of `totals`.
    pub fn add(self, table: View, scales: Option<View>, totals: &mut ViewMut) -> Result<(), OutOfMemory> {
        if totals.numel() > 0 {
            with_real!(table.dtype().lane(), T => {
                let scales = scales.map(|scales| scales.dense::<T>()).transpose()?;
                self.add_as(&table.dense()?, table.sizes()[1], scales.as_deref().unwrap_or(&[]), &mut totals.update()?);
            });
        }
        Ok(())
    }

    /// For each element of the result, the first row of `table` that is largest there; -1 if it has no pair.
    pub fn winners(self, table: View, winners: &mut [i64]) -> Result<(), OutOfMemory> {
        let (sources, width) = (table.sizes()[0], table.sizes()[1]);
        winners.fill(-1);
        with_real!(table.dtype().lane(), T => {
            let (table, mut peaks) = (table.dense::<T>()?, Scratch::<T>::new(winners.len())?);
            for (_, from, to) in self.within(sources, 0, winners.len().checked_div(width).unwrap_or(0)) {
                let held = winners[to * width..].iter_mut().zip(&mut peaks[to * width..]);
                for ((winner, peak), &value) in held.zip(&table[from * width..][..width]) {
                    let wins = (*winner < 0) | (value > *peak);
                    (*winner, *peak) = if wins { (from as i64, value) } else { (*winner, *peak) };
                }
            }
        });
        Ok(())
    }
}

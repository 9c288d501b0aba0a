//! Which rows belong to which step of which sequence.

use std::cmp::Reverse;

use crate::memory::{OutOfMemory, Scratch};

/// Sequences ranked from the longest down, so that those which reach a step are the first few.
pub struct Schedule {
    rows: usize,
    sequences: usize,
    steps: usize,
    order: Order,
}

enum Order {
    Dense,
    /// The first row of each step, and then the number of rows.
    Packed(Scratch<usize>),
    Ragged {
        /// For each rank, its first row, its length and its sequence.
        ranked: Scratch<[usize; 3]>,
        /// For each step, how many sequences reach it.
        active: Scratch<usize>,
    },
}

pub enum Refused {
    Memory(OutOfMemory),
    /// The rule that is broken, with the values that break it.
    Invalid(String),
}

impl From<OutOfMemory> for Refused {
    fn from(error: OutOfMemory) -> Refused {
        Refused::Memory(error)
    }
}

macro_rules! require {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(Refused::Invalid(format!($($message)*)));
        }
    };
}

impl Schedule {
    /// Rows in the order `[steps, sequences]`.
    pub fn dense(steps: usize, sequences: usize) -> Schedule {
        let steps = if sequences == 0 { 0 } else { steps };
        Schedule { rows: steps * sequences, sequences, steps, order: Order::Dense }
    }

    /// Rows step by step, `sizes[t]` of them in step `t`.
    pub fn packed(sizes: &[i64], sequences: usize, rows: usize) -> Result<Schedule, Refused> {
        let mut starts = Scratch::<usize>::new(sizes.len() + 1)?;
        let (mut total, mut before) = (0usize, sequences as i64);
        for (step, &size) in sizes.iter().enumerate() {
            require!(
                step > 0 || size == before,
                "batch_sizes starts with {size}, but the states are those of {sequences} sequences"
            );
            require!(
                (1..=before).contains(&size),
                "batch_sizes must be positive and never rise, but step {step} has {size} after {before}"
            );
            starts[step] = total;
            (total, before) = (total.saturating_add(size as usize), size);
        }
        require!(total == rows, "batch_sizes adds up to {total}, but the data has {rows} rows");
        starts[sizes.len()] = rows;
        Ok(Schedule { rows, sequences, steps: sizes.len(), order: Order::Packed(starts) })
    }

    /// Rows sequence by sequence, number `i` running from `offsets[i]` to `offsets[i + 1]`.
    pub fn ragged(offsets: &[i64], rows: usize) -> Result<Schedule, Refused> {
        let mut start = offsets[0];
        require!(start == 0, "offsets must start at 0, not at {start}");
        let mut ranked = Scratch::<[usize; 3]>::new(offsets.len() - 1)?;
        for (sequence, (entry, &end)) in ranked.iter_mut().zip(&offsets[1..]).enumerate() {
            require!(
                start <= end,
                "offsets must never fall, but sequence {sequence} is from {start} to {end}"
            );
            *entry = [start as usize, (end - start) as usize, sequence];
            start = end;
        }
        require!(start as usize == rows, "offsets must end at the number of rows, {rows}, not at {start}");
        ranked.sort_unstable_by_key(|&[_, length, sequence]| (Reverse(length), sequence));
        let steps = ranked.first().map_or(0, |&[_, length, _]| length);
        let mut active = Scratch::<usize>::new(steps)?;
        for (step, count) in active.iter_mut().enumerate() {
            *count = ranked.partition_point(|&[_, length, _]| length > step);
        }
        Ok(Schedule { rows, sequences: ranked.len(), steps, order: Order::Ragged { ranked, active } })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn sequences(&self) -> usize {
        self.sequences
    }

    /// The length of the longest sequence.
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// The number of sequences that reach `step`.
    #[inline]
    pub fn active(&self, step: usize) -> usize {
        match &self.order {
            Order::Dense => self.sequences,
            Order::Packed(starts) => starts[step + 1] - starts[step],
            Order::Ragged { active, .. } => active[step],
        }
    }

    /// Each row belongs to one step and one rank below that step's [`active`](Self::active).
    #[inline]
    pub fn row(&self, step: usize, rank: usize) -> usize {
        match &self.order {
            Order::Dense => step * self.sequences + rank,
            Order::Packed(starts) => starts[step] + rank,
            Order::Ragged { ranked, .. } => ranked[rank][0] + step,
        }
    }

    /// Each sequence has one rank.
    #[inline]
    pub fn sequence(&self, rank: usize) -> usize {
        if let Order::Ragged { ranked, .. } = &self.order { ranked[rank][2] } else { rank }
    }
}

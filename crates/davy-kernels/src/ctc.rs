//! Connectionist temporal classification: the sum over all alignments of labels with frames.

use crate::math::{self, Real};
use crate::memory::{OutOfMemory, Scratch};
use crate::simd::Level;
use crate::view::{View, ViewMut};
use crate::{dispatch, list, pool, with_real};

/// Columns of impossible states on each side of a row, so that every state has two neighbours.
const MARGIN: usize = 2;

/// One sample. Its frames and labels are known to be in range.
pub struct Transcript<'a> {
    pub frames: usize,
    pub labels: &'a [usize],
    pub blank: usize,
}

#[inline(always)]
fn log_sum<T: Real>(a: T, b: T, c: T) -> T {
    let top = a.at_least(b).at_least(c).at_least(-T::MAX);
    top + math::ln(
        math::exp_nonpositive(a - top) + math::exp_nonpositive(b - top) + math::exp_nonpositive(c - top),
    )
}

/// The log-probability of entering each state from itself, from `near`, or unless barred from `far`.
fn enter<T: Real>(to: &mut [T], same: &[T], near: &[T], far: &[T], bars: &[T]) {
    let len = to.len();
    crate::interrupt::poll();
    let (same, near, far, bars) = (&same[..len], &near[..len], &far[..len], &bars[..len]);
    dispatch!(Level::current(), _ => {
        for state in 0..len {
            to[state] = log_sum(same[state], near[state], far[state] + bars[state]);
        }
    })
}

fn exponentiate<T: Real>(values: &mut [T]) {
    dispatch!(Level::current(), _ => {
        for value in values.iter_mut() {
            *value = math::exp(*value);
        }
    })
}

impl Transcript<'_> {
    /// States alternate between blanks and labels.
    fn class(&self, state: usize) -> usize {
        if state % 2 == 1 { self.labels[state / 2] } else { self.blank }
    }

    /// The loss, given the log-probabilities of each frame. Also fills `slopes`, unless it is empty.
    fn loss<'a, T: Real>(
        &self,
        frame: impl Fn(usize) -> &'a [T],
        slopes: &mut [T],
    ) -> Result<T, OutOfMemory> {
        let states = 2 * self.labels.len() + 1;
        let (pitch, kept) = (states + 2 * MARGIN, if slopes.is_empty() { 1 } else { self.frames });
        let impossible = |len: usize| {
            Scratch::<T>::new(len).map(|mut row| {
                row.fill(T::NEG_INFINITY);
                row
            })
        };
        // A path may skip the blank between two labels that differ.
        let mut bars = impossible(pitch)?;
        (3..states)
            .filter(|&state| self.class(state) != self.class(state - 2))
            .for_each(|state| bars[state] = T::ZERO);

        let (mut arrivals, mut row) = (impossible(kept.saturating_mul(states))?, impossible(pitch)?);
        let emit = |row: &mut [T], arrived: &[T], scores: &[T]| {
            (0..states).for_each(|state| row[MARGIN + state] = arrived[state] + scores[self.class(state)]);
        };
        row[MARGIN] = T::ZERO;
        for time in 0..self.frames {
            let arrived = &mut arrivals[time % kept * states..][..states];
            enter(arrived, &row[MARGIN..], &row[1..], &row, &bars);
            emit(&mut row, arrived, frame(time));
        }
        let last = MARGIN + states - 1;
        let loss = -log_sum(row[last], row[last - 1], T::NEG_INFINITY);
        if slopes.is_empty() {
            return Ok(loss);
        }

        slopes.fill(T::ZERO);
        row.fill(T::NEG_INFINITY);
        row[last] = T::ZERO;
        let mut shares = impossible(states)?;
        for time in (0..self.frames).rev() {
            let scores = frame(time);
            enter(&mut shares, &row[MARGIN..], &row[MARGIN + 1..], &row[MARGIN + 2..], &bars[2..]);
            emit(&mut row, &shares, scores);
            (0..states).for_each(|state| {
                shares[state] = arrivals[time * states + state] + row[MARGIN + state] + loss
            });
            exponentiate(&mut shares);
            // As in PyTorch, this is the slope by the logits, which a log-softmax passes on unchanged.
            let slopes = &mut slopes[time * scores.len()..][..scores.len()];
            slopes.copy_from_slice(scores);
            exponentiate(slopes);
            (0..states).for_each(|state| slopes[self.class(state)] -= shares[state]);
            if loss == T::INFINITY {
                slopes.fill(T::NAN);
            }
        }
        Ok(loss)
    }
}

/// The first output gets each sample's loss, for `scores` of shape `[frames, batch, classes]`. A second, of shape
/// `[batch, frames, classes]`, gets the slopes.
pub fn losses(scores: View, samples: &[Transcript], outputs: &mut [ViewMut]) -> Result<(), OutOfMemory> {
    let (frames, batch, classes) = (scores.sizes()[0], samples.len(), scores.sizes()[2]);
    let (losses, slopes) = outputs.split_at_mut(1);
    with_real!(scores.dtype().lane(), T => {
        let (scores, mut losses) = (scores.dense::<T>()?, losses[0].overwrite::<T>()?);
        let mut slopes = slopes.first_mut().map(|slopes| slopes.overwrite::<T>()).transpose()?;
        let mut rows = slopes.as_deref_mut().unwrap_or_default().chunks_mut((frames * classes).max(1));
        let mut tasks = list::collect(losses.iter_mut().map(|loss| (loss, rows.next().unwrap_or_default())))?;
        let scores = &scores[..];
        pool::try_for_each_chunk(&mut tasks, 1, |sample, task| {
            let frame = |time: usize| &scores[(time * batch + sample) * classes..][..classes];
            samples[sample].loss(frame, task[0].1).map(|loss| *task[0].0 = loss)
        })
    })
}

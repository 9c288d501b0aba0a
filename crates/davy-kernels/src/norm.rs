//! Layer and batch normalisation, with their gradients.

pub mod batch;
pub mod layer;
#[cfg(test)]
mod tests;

use std::ops::Deref;

use crate::math::Real;
use crate::memory::{OutOfMemory, Scratch};
use crate::simd::Level;
use crate::{dispatch, pool, rows};

/// A weight or bias, or a neutral stand-in that saves compiling each loop again without it.
enum Parameter<'a, T> {
    Given(&'a [T]),
    Neutral(Scratch<T>),
}

impl<'a, T: Real> Parameter<'a, T> {
    fn new(given: Option<&'a [T]>, len: usize, neutral: T) -> Result<Self, OutOfMemory> {
        if let Some(given) = given {
            assert_eq!(given.len(), len);
            return Ok(Parameter::Given(given));
        }
        let mut filled = Scratch::new(len)?;
        filled.fill(neutral);
        Ok(Parameter::Neutral(filled))
    }
}

impl<T: Real> Deref for Parameter<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Parameter::Given(given) => given,
            Parameter::Neutral(filled) => filled,
        }
    }
}

/// Adds up the rows of `partials`, each as long as `totals`, in `f64`.
fn add_partials<T: Real>(level: Level, partials: &[T], totals: &mut [T]) {
    const TILE: usize = 128;
    let width = totals.len();
    if partials.len() == width {
        return totals.copy_from_slice(partials);
    }
    let grain = rows::per_task(width.div_ceil(TILE), partials.len() / width * TILE) * TILE;
    pool::for_each_chunk(totals, grain, |first, totals| {
        dispatch!(level, _ => for (tile, totals) in totals.chunks_mut(TILE).enumerate() {
            let sums = &mut [0.0; TILE][..totals.len()];
            for row in partials.chunks(width) {
                rows::update([&row[first + tile * TILE..]], sums, |sum, [x]| sum + x.cast::<f64>());
            }
            rows::update([sums], totals, |_, [sum]| T::from_f64(sum));
        })
    });
}

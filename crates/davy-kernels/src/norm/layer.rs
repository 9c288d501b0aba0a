//! Normalisation of each row by its own mean and variance.

use super::{Parameter, add_partials};
use crate::math::Real;
use crate::memory::{OutOfMemory, Scratch};
use crate::pool::{self, SharedSlice};
use crate::simd::{LINE, Level, prefetch};
use crate::{dispatch, rows};

/// A layer norm over rows of `width` elements.
#[derive(Clone, Copy, Debug)]
pub struct LayerNorm<'a, T> {
    pub width: usize,
    pub eps: T,
    /// False for the root-mean-square norm, which takes the mean to be zero.
    pub centred: bool,
    pub weight: Option<&'a [T]>,
}

/// Rows whose moments are found together, so that their chains of latencies overlap.
const GROUP: usize = 8;
/// The elements between two bursts of prefetches.
const STRETCH: usize = 128;

impl<T: Real> LayerNorm<'_, T> {
    pub fn forward(
        &self,
        level: Level,
        input: &[T],
        bias: Option<&[T]>,
        output: &mut [T],
    ) -> Result<(), OutOfMemory> {
        assert_eq!(input.len(), output.len());
        if input.is_empty() {
            return Ok(());
        }
        let width = self.width;
        let weight = &*Parameter::new(self.weight, width, T::ONE)?;
        let bias = &*Parameter::new(bias, width, -T::ZERO)?;
        pool::for_each_chunk(output, rows::per_task(input.len() / width, width) * width, |start, output| {
            for (input, output) in
                input[start..][..output.len()].chunks(self.group()).zip(output.chunks_mut(self.group()))
            {
                let moments = self.moments(level, input);
                dispatch!(level, _ => for (row, y) in output.chunks_mut(width).enumerate() {
                    let [mean, scale] = moments[row];
                    let x = &input[row * width..];
                    rows::map([x, weight, bias], y, |[x, weight, bias]| (x - mean) * scale * weight + bias);
                })
            }
        });
        Ok(())
    }

    /// The gradients of the input, the weight and the bias, from that of the output.
    pub fn backward(
        &self,
        level: Level,
        grad: &[T],
        input: &[T],
        input_grad: &mut [T],
        parameter_grads: [&mut [T]; 2],
    ) -> Result<(), OutOfMemory> {
        assert!(grad.len() == input.len() && grad.len() == input_grad.len());
        if input.is_empty() {
            parameter_grads.into_iter().for_each(|grad| grad.fill(T::ZERO));
            return Ok(());
        }
        let width = self.width;
        let weight = &*Parameter::new(self.weight, width, T::ONE)?;
        // Each block has its own partial sums, which should stay small beside the input.
        let block =
            rows::per_task(input.len() / width, width).max(input.len() / width / 32).clamp(16, 256) * width;
        let partial_len = input.len().div_ceil(block) * width;
        let mut partials = Scratch::zeroed(2 * partial_len)?;
        let shared = SharedSlice::new(&mut partials);
        let task = |index: usize, input_grad: &mut [T]| {
            // SAFETY: each block has its own row in each half.
            let [weight_grad, bias_grad] = [0, partial_len]
                .map(|half| unsafe { shared.slice(half + index * width..half + (index + 1) * width) });
            for (group, input_grad) in input_grad.chunks_mut(self.group()).enumerate() {
                let [grad, input] =
                    rows::cut([grad, input], index * block + group * self.group(), input_grad.len());
                self.backward_group(level, [grad, input, weight], input_grad, weight_grad, bias_grad);
            }
        };
        let blocks_per_task = rows::per_task(input.len(), 1).div_ceil(block);
        pool::for_each_chunk(input_grad, blocks_per_task * block, |start, blocks| {
            (start / block..).zip(blocks.chunks_mut(block)).for_each(|(index, part)| task(index, part));
        });
        for (partials, totals) in partials.chunks(partial_len).zip(parameter_grads) {
            assert_eq!(totals.len(), width);
            add_partials(level, partials, totals);
        }
        Ok(())
    }

    fn backward_group(
        &self,
        level: Level,
        [grad, input, weight]: [&[T]; 3],
        input_grad: &mut [T],
        weight_grad: &mut [T],
        bias_grad: &mut [T],
    ) {
        let (width, moments) = (self.width, self.moments(level, input));
        let share = T::from_f64(1.0 / width as f64);
        dispatch!(level, _ => for (row, input_grad) in input_grad.chunks_mut(width).enumerate() {
            let ([grad, x], [mean, scale]) = (rows::cut([grad, input], row * width, width), moments[row]);
            let [sum, tilt] = rows::sums([grad, x, weight], |[g, x, w]| [g * w, g * w * (x - mean)]);
            let shift = if self.centred { sum * share } else { T::ZERO };
            let slope = tilt * share * scale * scale;
            for first in (0..width).step_by(STRETCH) {
                let (len, ahead) = (STRETCH.min(width - first), first + input.len());
                // These passes work in the cache, so the next group can come from memory meanwhile.
                for at in (ahead..ahead + len).step_by(LINE / size_of::<T>()) {
                    prefetch(grad.as_ptr().wrapping_add(at));
                    prefetch(x.as_ptr().wrapping_add(at));
                }
                let [grad, x, weight] = rows::cut([grad, x, weight], first, len);
                rows::update([grad, x], &mut weight_grad[first..][..len], |sum, [g, x]| sum + g * ((x - mean) * scale));
                rows::update([grad], &mut bias_grad[first..][..len], |sum, [g]| sum + g);
                rows::map([grad, x, weight], &mut input_grad[first..][..len], |[g, x, w]| {
                    (g * w - shift - (x - mean) * slope) * scale
                });
            }
        })
    }

    /// The number of elements in a group of rows, which should stay in the first-level cache.
    fn group(&self) -> usize {
        (2048 / self.width).clamp(1, GROUP) * self.width
    }

    /// The mean and the reciprocal of the deviation of each row in a group. They are quicker to find
    /// again than to keep for the backward pass.
    fn moments(&self, level: Level, group: &[T]) -> [[T; 2]; GROUP] {
        let count = T::from_f64(self.width as f64);
        let mut moments = [[T::ZERO; 2]; GROUP];
        dispatch!(level, _ => {
            if self.centred {
                for (x, [mean, _]) in group.chunks(self.width).zip(&mut moments) {
                    // Measuring from one element keeps a constant row exactly constant.
                    let first = x[0];
                    *mean = first + rows::sums([x], |[x]| [x - first])[0] / count;
                }
            }
            for (x, moments) in group.chunks(self.width).zip(&mut moments) {
                let mean = moments[0];
                let [squares] = rows::sums([x], |[x]| [(x - mean) * (x - mean)]);
                moments[1] = (squares / count + self.eps).sqrt().recip();
            }
        });
        moments
    }
}

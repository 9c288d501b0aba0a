//! Normalisation of each channel across the batch.

use super::{Parameter, add_partials};
use crate::math::Real;
use crate::memory::{OutOfMemory, Scratch};
use crate::pool::{self, SharedSlice};
use crate::simd::Level;
use crate::{dispatch, rows};

/// The shape `[batch, channels, plane]` of contiguous data. Data with its channels last has planes of 1.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub batch: usize,
    pub channels: usize,
    pub plane: usize,
}

/// A batch norm whose statistics are known, from [`statistics`] or from earlier batches.
#[derive(Clone, Copy, Debug)]
pub struct BatchNorm<'a, T> {
    pub shape: Shape,
    pub mean: &'a [T],
    pub variance: &'a [T],
    pub eps: T,
    pub weight: Option<&'a [T]>,
}

/// The mean and the biased variance of each channel, which are zero for an empty input.
pub fn statistics<T: Real>(
    level: Level,
    input: &[T],
    shape: Shape,
    mean: &mut [T],
    variance: &mut [T],
) -> Result<(), OutOfMemory> {
    let count = T::from_f64((shape.batch * shape.plane).max(1) as f64);
    let mut centres = Scratch::zeroed(shape.channels)?;
    centres.iter_mut().zip(input.chunks(shape.plane.max(1))).for_each(|(centre, plane)| *centre = plane[0]);
    // Moments about a channel's first element take one pass. If that was an outlier, the variance
    // lost digits to cancellation, and a second pass measures from the mean.
    for _ in 0..2 {
        let powers = |[x]: [T; 1], centre| [x - centre, (x - centre) * (x - centre)];
        shape.sums(level, [input], &centres, powers, [mean, variance])?;
        let mut sound = true;
        for ((centre, mean), variance) in centres.iter_mut().zip(&mut *mean).zip(&mut *variance) {
            let offset = *mean / count;
            *variance = (*variance / count - offset * offset).at_least(T::ZERO);
            *mean = *centre + offset;
            let outlier = offset * offset > T::from_f64(16.0) * *variance;
            *centre = if outlier { *mean } else { *centre };
            sound &= !outlier;
        }
        if sound {
            break;
        }
    }
    Ok(())
}

impl<T: Real> BatchNorm<'_, T> {
    pub fn forward(
        &self,
        level: Level,
        input: &[T],
        bias: Option<&[T]>,
        output: &mut [T],
    ) -> Result<(), OutOfMemory> {
        let scales = self.scales(level, self.weight)?;
        let bias = Parameter::new(bias, self.shape.channels, -T::ZERO)?;
        let normalise = |[x]: [T; 1], [mean, scale, bias]: [T; 3]| (x - mean) * scale + bias;
        self.shape.map(level, [input], [self.mean, &scales, &bias], output, normalise);
        Ok(())
    }

    /// The gradients of the input, the weight and the bias, from that of the output. In `training`,
    /// the statistics are those of `input`, and pass their gradients on to it.
    pub fn backward(
        &self,
        level: Level,
        grad: &[T],
        input: &[T],
        training: bool,
        input_grad: Option<&mut [T]>,
        [weight_grad, bias_grad]: [&mut [T]; 2],
    ) -> Result<(), OutOfMemory> {
        let shape = self.shape;
        let products = |[g, x]: [T; 2], mean| [g * (x - mean), g];
        shape.sums(level, [grad, input], self.mean, products, [weight_grad, bias_grad])?;
        let mut slopes = self.scales(level, None)?;
        rows::update([&slopes], weight_grad, |sum, [scale]| sum * scale);
        let Some(input_grad) = input_grad else { return Ok(()) };

        let scales = self.scales(level, self.weight)?;
        if !training {
            shape.map(level, [grad], [&scales], input_grad, |[g], [scale]| g * scale);
            return Ok(());
        }
        let share = T::from_f64(1.0 / (shape.batch * shape.plane) as f64);
        let mut shifts = Scratch::new(shape.channels)?;
        rows::map([bias_grad], &mut shifts, |[sum]| sum * share);
        rows::update([weight_grad], &mut slopes, |scale, [sum]| sum * share * scale);
        let project =
            |[g, x]: [T; 2], [mean, shift, slope, scale]: [T; 4]| (g - shift - (x - mean) * slope) * scale;
        shape.map(level, [grad, input], [self.mean, &shifts, &slopes, &scales], input_grad, project);
        Ok(())
    }

    /// Each channel's weight over its deviation.
    fn scales(&self, level: Level, weight: Option<&[T]>) -> Result<Scratch<T>, OutOfMemory> {
        let (weight, eps) = (Parameter::new(weight, self.shape.channels, T::ONE)?, self.eps);
        let mut scales = Scratch::new(self.shape.channels)?;
        let inputs = [&weight, self.variance];
        dispatch!(level, _ => rows::map(inputs, &mut scales, |[weight, variance]| weight / (variance + eps).sqrt()));
        Ok(scales)
    }
}

impl Shape {
    /// Sets each element of `output` to `f` of the elements of `inputs` and of its channel's `parameters`.
    fn map<T: Real, const K: usize, const P: usize>(
        self,
        level: Level,
        inputs: [&[T]; K],
        parameters: [&[T]; P],
        output: &mut [T],
        f: impl Fn([T; K], [T; P]) -> T + Sync,
    ) {
        let Shape { batch, channels, plane } = self;
        assert_eq!(output.len(), batch * channels * plane);
        if output.is_empty() {
            return;
        }
        let run = if plane == 1 { channels } else { plane };
        pool::for_each_chunk(output, rows::per_task(output.len() / run, run) * run, |start, output| {
            let mut channel = start / plane % channels;
            dispatch!(level, _ => for (index, output) in output.chunks_mut(run).enumerate() {
                let inputs = rows::cut(inputs, start + index * run, output.len());
                if plane == 1 {
                    let parameters = rows::cut(parameters, 0, output.len());
                    #[expect(clippy::needless_range_loop, reason = "it indexes several slices")]
                    for channel in 0..output.len() {
                        output[channel] = f(rows::at(inputs, channel), rows::at(parameters, channel));
                    }
                } else {
                    let parameters = rows::at(parameters, channel);
                    rows::map(inputs, output, |values| f(values, parameters));
                    channel = if channel + 1 == channels { 0 } else { channel + 1 };
                }
            })
        });
    }

    /// Sums both results of `term` over each channel. It gets the elements and the channel's centre.
    fn sums<T: Real, const K: usize>(
        self,
        level: Level,
        inputs: [&[T]; K],
        centres: &[T],
        term: impl Fn([T; K], T) -> [T; 2] + Sync,
        totals: [&mut [T]; 2],
    ) -> Result<(), OutOfMemory> {
        let Shape { batch, channels, plane } = self;
        assert!(
            inputs[0].len() == batch * channels * plane && totals.iter().all(|sums| sums.len() == channels)
        );
        if inputs[0].is_empty() {
            totals.into_iter().for_each(|sums| sums.fill(T::ZERO));
            return Ok(());
        }
        // A tile of samples by channels is summed in `T`, so it is never tall.
        let (height, width) = (64_usize.div_ceil(plane), (512 / plane).clamp(1, channels));
        let (down, across) = (batch.div_ceil(height), channels.div_ceil(width));
        let mut partials = Scratch::zeroed(2 * down * channels)?;
        let shared = SharedSlice::new(&mut partials);
        let grain = rows::per_task(down * across, inputs[0].len().div_ceil(down * across));
        pool::for_each_range(down * across, grain, |tiles| {
            dispatch!(level, _ => for tile in tiles {
                let (band, first) = (tile / across, tile % across * width);
                let centres = &centres[first..channels.min(first + width)];
                let [left, right] = [band, down + band].map(|row| {
                    let start = row * channels + first;
                    // SAFETY: each tile has its own channels of its band's row in each half.
                    unsafe { shared.slice(start..start + centres.len()) }
                });
                for sample in band * height..batch.min((band + 1) * height) {
                    let inputs = rows::cut(inputs, (sample * channels + first) * plane, centres.len() * plane);
                    add_sample(inputs, plane, centres, &term, left, right);
                }
            })
        });
        for (partials, totals) in partials.chunks(down * channels).zip(totals) {
            add_partials(level, partials, totals);
        }
        Ok(())
    }
}

#[inline(always)]
fn add_sample<T: Real, const K: usize>(
    inputs: [&[T]; K],
    plane: usize,
    centres: &[T],
    term: &impl Fn([T; K], T) -> [T; 2],
    left: &mut [T],
    right: &mut [T],
) {
    let (left, right) = (&mut left[..centres.len()], &mut right[..centres.len()]);
    let mut add = |channel: usize, terms: [T; 2]| {
        left[channel] += terms[0];
        right[channel] += terms[1];
    };
    if plane == 1 {
        let inputs = rows::cut(inputs, 0, centres.len());
        #[expect(clippy::needless_range_loop, reason = "it indexes several slices")]
        for channel in 0..centres.len() {
            add(channel, term(rows::at(inputs, channel), centres[channel]));
        }
    } else {
        for (channel, &centre) in centres.iter().enumerate() {
            add(
                channel,
                rows::sums(rows::cut(inputs, channel * plane, plane), |values| term(values, centre)),
            );
        }
    }
}

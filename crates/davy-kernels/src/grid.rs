//! Reading images at given points, and its transpose.

use serde::{Deserialize, Serialize};

use crate::math::Real;
use crate::memory::{OutOfMemory, Scratch};
use crate::pool::{self, SharedSlice};
use crate::view::{View, ViewMut};
use crate::with_real;

/// Taps that are worked out at once, and then serve every channel.
const BLOCK: usize = 4096;
/// Channels that share their taps when values are spread.
const CHANNELS: usize = 16;
/// The offset of a tap beyond the image.
const OUTSIDE: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blend {
    Nearest,
    Linear,
    Cubic,
}

/// What lies beyond an image.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Beyond {
    Zeros,
    Border,
    Reflection,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sampling {
    pub blend: Blend,
    pub beyond: Beyond,
    /// Whether -1 and 1 are the centres of the end elements, instead of their outer edges.
    pub aligned: bool,
    /// How often the weights are differentiated by each coordinate of a point, `x` first.
    pub derivatives: [u8; 3],
}

/// Each tap's weight, as the coefficients of a polynomial in the point's fraction, constant first.
const LINEAR: [[f64; 4]; 2] = [[1.0, -1.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0]];
const CUBIC: [[f64; 4]; 4] =
    [[0.0, -0.75, 1.5, -0.75], [1.0, 0.0, -2.25, 1.25], [0.0, 0.75, 1.5, -1.25], [0.0, 0.0, -0.75, 0.75]];

/// One coordinate of the points. It has `N` taps.
struct Coordinate<T, const N: usize> {
    sampling: Sampling,
    size: usize,
    pitch: usize,
    order: u8,
    polynomials: [[T; 4]; N],
}

impl<T: Real, const N: usize> Coordinate<T, N> {
    fn new(sampling: Sampling, size: usize, pitch: usize, order: u8) -> Self {
        let polynomials = std::array::from_fn(|tap| {
            let plain = match N {
                1 => [1.0, 0.0, 0.0, 0.0],
                2 => LINEAR[tap],
                _ => CUBIC[tap],
            };
            (0..order).fold(plain, |[_, b, c, d], _| [b, 2.0 * c, 3.0 * d, 0.0]).map(T::from_f64)
        });
        Coordinate { sampling, size, pitch, order, polynomials }
    }

    /// Moves a position into the image if that goes on beyond its ends. Also gives the slope of that map.
    #[inline(always)]
    fn confine(&self, mut at: T) -> (T, T) {
        let (last, mut slope) = (T::from_i64(self.size as i64 - 1), T::ONE);
        if self.sampling.beyond == Beyond::Zeros {
            return (at, slope);
        }
        if self.sampling.beyond == Beyond::Reflection && !(at >= T::ZERO && at <= last) {
            let (low, span) = if self.sampling.aligned { (T::ZERO, last) } else { (-T::HALF, last + T::ONE) };
            let folded = (at - low).abs() % (span + span);
            slope = if (at < low) == (folded > span) { slope } else { -slope };
            at = low + folded.min(span + span - folded);
        }
        if at > T::ZERO && at < last { (at, slope) } else { (at.max(T::ZERO).min(last), T::ZERO) }
    }

    #[inline(always)]
    fn taps(&self, coordinate: T) -> [(usize, T); N] {
        let (size, aligned) = (T::from_i64(self.size as i64), self.sampling.aligned);
        let scale = T::HALF * if aligned { size - T::ONE } else { size };
        let at = (coordinate + T::ONE) * scale - if aligned { T::ZERO } else { T::HALF };
        // A cubic confines each tap, and the others their point.
        let (at, slope) = if N == 4 { (at, T::ONE) } else { self.confine(at) };
        let base = if N == 1 { at.round_ties_even() } else { at.floor() };
        let fraction = if N == 1 { T::ZERO } else { at - base };
        let chain = (0..self.order).fold(T::ONE, |chain, _| chain * slope * scale);
        std::array::from_fn(|tap| {
            let index = base + T::from_i64(tap as i64 - i64::from(N == 4));
            let index = if N == 4 { self.confine(index).0 } else { index };
            let offset = if index >= T::ZERO && index < size {
                index.cast::<i64>() as usize * self.pitch
            } else {
                OUTSIDE
            };
            let [a, b, c, d] = self.polynomials[tap];
            (offset, chain * (a + fraction * (b + fraction * (c + fraction * d))))
        })
    }
}

/// The taps of a run of points: `count` offsets into a plane, and their weights, for each.
struct Taps<T> {
    count: usize,
    offsets: Scratch<usize>,
    weights: Scratch<T>,
}

impl<T: Real> Taps<T> {
    fn new(sampling: Sampling, sizes: &[usize], points: &[T]) -> Result<Self, OutOfMemory> {
        match sampling.blend {
            Blend::Nearest => Self::with::<1>(sampling, sizes, points),
            Blend::Linear => Self::with::<2>(sampling, sizes, points),
            Blend::Cubic => Self::with::<4>(sampling, sizes, points),
        }
    }

    fn with<const N: usize>(sampling: Sampling, sizes: &[usize], points: &[T]) -> Result<Self, OutOfMemory> {
        let (rank, count) = (sizes.len(), N.pow(sizes.len() as u32));
        let coordinate = |back: usize| {
            let (size, pitch) = (sizes[rank - 1 - back], sizes[rank - back..].iter().product());
            Coordinate::<T, N>::new(sampling, size, pitch, sampling.derivatives[back])
        };
        let coordinates: Vec<_> = (0..rank).map(coordinate).collect();
        let len = points.len() / rank * count;
        let (mut offsets, mut weights) = (Scratch::<usize>::new(len)?, Scratch::<T>::new(len)?);
        let mut slots = offsets.chunks_exact_mut(N * N).zip(weights.chunks_exact_mut(N * N));
        for point in points.chunks_exact(rank) {
            let (columns, rows) = (coordinates[0].taps(point[0]), coordinates[1].taps(point[1]));
            let layers = point.get(2).map(|&depth| coordinates[2].taps(depth));
            let flat = [(0, T::ONE)];
            for (layer, (offsets, weights)) in
                layers.as_ref().map_or(&flat[..], |all| &all[..]).iter().zip(&mut slots)
            {
                for tap in 0..N * N {
                    let (row, column) = (rows[tap / N], columns[tap % N]);
                    offsets[tap] = layer.0.saturating_add(row.0).saturating_add(column.0);
                    weights[tap] = layer.1 * row.1 * column.1;
                }
            }
        }
        Ok(Taps { count, offsets, weights })
    }

    #[inline(always)]
    fn each(&self, count: usize) -> impl Iterator<Item = impl Iterator<Item = (&usize, &T)>> {
        self.offsets.chunks_exact(count).zip(self.weights.chunks_exact(count)).map(|(a, b)| a.iter().zip(b))
    }

    #[inline(always)]
    fn read_by(&self, count: usize, plane: &[T], values: &mut [T]) {
        for (value, taps) in values.iter_mut().zip(self.each(count)) {
            *value =
                taps.fold(T::ZERO, |sum, (&at, &weight)| sum + weight * *plane.get(at).unwrap_or(&T::ZERO));
        }
    }

    fn read(&self, plane: &[T], values: &mut [T]) {
        // The usual counts are unrolled.
        match self.count {
            1 => self.read_by(1, plane, values),
            4 => self.read_by(4, plane, values),
            count => self.read_by(count, plane, values),
        }
    }

    fn spread(&self, values: &[T], plane: &mut [T]) {
        for (&value, taps) in values.iter().zip(self.each(self.count)) {
            for (&at, &weight) in taps {
                if let Some(total) = plane.get_mut(at) {
                    *total += weight * value;
                }
            }
        }
    }
}

impl Sampling {
    /// Points in a block.
    fn block(self, rank: usize) -> usize {
        BLOCK >> (self.blend as usize * rank)
    }

    /// Reads `images` of shape `[batch, channels, ..]` at the points of `grid`, whose shape is `[batch, .., rank]`.
    pub fn read(self, images: View, grid: View, values: &mut ViewMut) -> Result<(), OutOfMemory> {
        if values.numel() == 0 {
            return Ok(());
        }
        let (batch, channels, sizes) = (images.sizes()[0], images.sizes()[1], &images.sizes()[2..]);
        let (rank, area) = (sizes.len(), sizes.iter().product::<usize>());
        let (points, block) = (grid.numel() / batch / rank, self.block(rank));
        let blocks = points.div_ceil(block);
        with_real!(images.dtype().lane(), T => {
            let (images, grid, mut values) = (images.dense::<T>()?, grid.dense::<T>()?, values.overwrite::<T>()?);
            let (images, grid, values) = (&images[..], &grid[..], SharedSlice::new(&mut values));
            pool::try_for_each_range(batch * blocks, 1, |task| {
                let (sample, start) = (task.start / blocks, task.start % blocks * block);
                let len = block.min(points - start);
                let taps = Taps::new(self, sizes, &grid[(sample * points + start) * rank..][..len * rank])?;
                for plane in sample * channels..(sample + 1) * channels {
                    let first = plane * points + start;
                    // SAFETY: this task alone has these points of this sample.
                    taps.read(&images[plane * area..][..area], unsafe { values.slice(first..first + len) });
                }
                Ok(())
            })
        })
    }

    /// The transpose of [`read`](Self::read).
    pub fn spread(self, values: View, grid: View, images: &mut ViewMut) -> Result<(), OutOfMemory> {
        if images.numel() == 0 {
            return Ok(());
        }
        let shape = images.layout().sizes();
        let (batch, channels, sizes) = (shape[0], shape[1], &shape[2..]);
        let (rank, area) = (sizes.len(), sizes.iter().product::<usize>());
        let (points, block, groups) =
            (grid.numel() / batch / rank, self.block(rank), channels.div_ceil(CHANNELS));
        with_real!(values.dtype().lane(), T => {
            let (values, grid, mut images) = (values.dense::<T>()?, grid.dense::<T>()?, images.overwrite::<T>()?);
            let (values, grid, images) = (&values[..], &grid[..], SharedSlice::new(&mut images));
            pool::try_for_each_range(batch * groups, 1, |task| {
                let (sample, channel) = (task.start / groups, task.start % groups * CHANNELS);
                let (first, count) = (sample * channels + channel, CHANNELS.min(channels - channel));
                // SAFETY: this task alone has these channels of this sample.
                let planes = unsafe { images.slice(first * area..(first + count) * area) };
                planes.fill(0.0);
                for (at, run) in grid[sample * points * rank..][..points * rank].chunks(block * rank).enumerate() {
                    let taps = Taps::new(self, sizes, run)?;
                    for (plane, totals) in (first..).zip(planes.chunks_mut(area)) {
                        taps.spread(&values[plane * points + at * block..], totals);
                    }
                }
                Ok(())
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::{cast_slice, cast_slice_mut};

    use super::*;
    use crate::dtype::DType::Float64;
    use crate::testing::{assert_close, laid_out, noise};

    #[test]
    fn spreading_is_the_transpose_of_reading() {
        let layouts =
            [[2, 17, 5, 6], [2, 20, 15, 2], [2, 17, 20, 15]].map(|sizes| laid_out(&sizes, &[0, 1, 2, 3], 0));
        let data = [0, 1, 2].map(|at| noise::<f64>(layouts[at].numel(), at as u64));
        let [images, grid, values] =
            [0, 1, 2].map(|at| View::new(cast_slice(&data[at]), &layouts[at], Float64));
        for (blend, beyond) in [
            (Blend::Nearest, Beyond::Border),
            (Blend::Linear, Beyond::Zeros),
            (Blend::Cubic, Beyond::Reflection),
        ] {
            let sampling = Sampling { blend, beyond, aligned: false, derivatives: [0; 3] };
            let [mut spread, mut read] = [0, 2].map(|at| vec![f64::NAN; data[at].len()]);
            sampling
                .read(images, grid, &mut ViewMut::new(cast_slice_mut(&mut read), &layouts[2], Float64))
                .unwrap();
            sampling
                .spread(values, grid, &mut ViewMut::new(cast_slice_mut(&mut spread), &layouts[0], Float64))
                .unwrap();
            let dot = |a: &[f64], b: &[f64]| [a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>()];
            assert!(dot(&read, &read)[0] > 1.0);
            assert_close(&dot(&read, &data[2]), &dot(&spread, &data[0]), 1000.0);
        }
    }
}

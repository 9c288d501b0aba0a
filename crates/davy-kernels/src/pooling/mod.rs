//! Max and average pooling of contiguous planes with up to three axes, in `f32`, `f64` or `i64`.
//!
//! Sixteen `f32` planes are pooled at once, one in each lane, so that no window shape is special. Every
//! `interleaved` planes share their pixels: that is 1, or the channels of `f32` images that have them last.

mod backward;
#[cfg(test)]
mod tests;
mod windows;

use std::hint::select_unpredictable;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

pub use self::backward::{average_backward, gather, max_backward};
pub use self::windows::{Divisor, Windows};
use self::windows::{Grid, Window};
use crate::conv::lanes::{self, Planes, Runs};
use crate::conv::vector::MAX_LANES;
use crate::dtype::DType;
use crate::memory::{OutOfMemory, Scratch};
use crate::pool::{self, SharedSlice};
use crate::reduce::number::{Number, Ordered};
use crate::simd::Level;
use crate::{dispatch, with_element};

/// About this many elements make a task.
const GRAIN: usize = 1 << 15;
/// Bands of more positions than this are not worth a copy that is sixteen lanes wide.
const MOST_STAGED: usize = 1 << 17;
/// The index given for a window that lies wholly in the padding.
pub const NOWHERE: i64 = -1;

trait Pooled: Number + Ordered + Default {
    fn over(self, divisor: i64) -> Self;

    /// Of equal values the first wins, and of NaNs the last.
    #[inline(always)]
    fn beats(self, best: Self) -> bool {
        (self > best) | self.is_nan()
    }
}

impl Pooled for f32 {
    #[inline(always)]
    fn over(self, divisor: i64) -> f32 {
        self / divisor as f32
    }
}

impl Pooled for f64 {
    #[inline(always)]
    fn over(self, divisor: i64) -> f64 {
        self / divisor as f64
    }
}

impl Pooled for i64 {
    #[inline(always)]
    fn over(self, divisor: i64) -> i64 {
        self.wrapping_div(divisor)
    }
}

/// The planes, in bundles of at most [`MAX_LANES`] that are evenly spaced.
#[derive(Clone, Copy)]
struct Bundles {
    planes: usize,
    interleaved: usize,
}

impl Bundles {
    /// The planes of a stack are evenly spaced.
    fn stack(self) -> usize {
        if self.interleaved > 1 { self.interleaved } else { self.planes }
    }

    fn per_stack(self) -> usize {
        self.stack().div_ceil(MAX_LANES)
    }

    fn count(self) -> usize {
        self.planes / self.stack() * self.per_stack()
    }

    /// Where some `positions` of bundle `index` are, if each plane has `len`.
    fn locate(
        self,
        index: usize,
        len: usize,
        positions: &Range<usize>,
    ) -> Result<(Runs, Planes), OutOfMemory> {
        let start = index / self.per_stack() * self.stack() * len + positions.start * self.interleaved;
        let stack = Planes { start, pitch: if self.interleaved > 1 { 1 } else { len }, count: self.stack() };
        let planes = stack.part(index % self.per_stack() * MAX_LANES, MAX_LANES);
        Ok((Runs::spaced(positions.len(), self.interleaved)?, planes))
    }
}

/// One band of `LANES` interleaved planes, whose `input` starts at position `origin`.
struct Band<'a, T, const LANES: usize> {
    grid: &'a Grid,
    windows: Range<usize>,
    input: &'a [[T; LANES]],
    origin: usize,
}

impl<T: Pooled, const LANES: usize> Band<'_, T, LANES> {
    /// Averages if there is a `divisor`. Otherwise takes maxima, and fills `places`, unless it is empty,
    /// with `place` of each one's distance from the origin.
    #[inline(always)]
    fn reduce<P: Copy>(
        &self,
        divisor: Option<Divisor>,
        output: &mut [[T; LANES]],
        places: &mut [[P; LANES]],
        place: impl Fn(Option<usize>) -> P,
    ) {
        let (grid, windows) = (self.grid, self.windows.clone());
        if let Some(divisor) = divisor {
            grid.each(
                windows,
                #[inline(always)]
                |index, window| {
                    let sums = self.fold(window, T::default(), T::plus);
                    let divisor = divisor.of(window);
                    output[index].iter_mut().zip(sums).for_each(|(mean, sum)| *mean = sum.over(divisor));
                },
            );
        } else if places.is_empty() {
            grid.each(
                windows,
                #[inline(always)]
                |index, window| {
                    output[index] = self.fold(window, T::LOWEST, |best, value| {
                        select_unpredictable(value.beats(best), value, best)
                    });
                },
            );
        } else {
            grid.each(
                windows,
                #[inline(always)]
                |index, window| {
                    let first = window
                        .iter()
                        .all(|window| window.count > 0)
                        .then(|| grid.start(window) - self.origin);
                    let (mut best, mut found) = ([T::LOWEST; LANES], [place(first); LANES]);
                    grid.positions(
                        window,
                        #[inline(always)]
                        |at| {
                            let (values, here) =
                                (self.input[at - self.origin], place(Some(at - self.origin)));
                            for lane in 0..LANES {
                                let better = values[lane].beats(best[lane]);
                                best[lane] = select_unpredictable(better, values[lane], best[lane]);
                                found[lane] = select_unpredictable(better, here, found[lane]);
                            }
                        },
                    );
                    (output[index], places[index]) = (best, found);
                },
            );
        }
    }

    #[inline(always)]
    fn fold(&self, window: [&Window; 3], start: T, step: impl Fn(T, T) -> T) -> [T; LANES] {
        let mut totals = [start; LANES];
        self.grid.positions(
            window,
            #[inline(always)]
            |at| {
                for (total, value) in totals.iter_mut().zip(self.input[at - self.origin]) {
                    *total = step(*total, value);
                }
            },
        );
        totals
    }
}

/// The largest element of each window and, unless `indices` is empty, its position in its plane.
pub fn max(
    level: Level,
    axes: [Windows; 3],
    interleaved: usize,
    dtype: DType,
    input: &[u8],
    output: &mut [u8],
    indices: &mut [i64],
) -> Result<(), OutOfMemory> {
    assert!(indices.is_empty() || indices.len() * dtype.size() == output.len());
    reduce(level, axes, interleaved, None, dtype, input, output, indices)
}

/// The sum of each window over its divisor, which must not be zero. Integers are cut towards zero.
pub fn average(
    level: Level,
    axes: [Windows; 3],
    interleaved: usize,
    divisor: Divisor,
    dtype: DType,
    input: &[u8],
    output: &mut [u8],
) -> Result<(), OutOfMemory> {
    reduce(level, axes, interleaved, Some(divisor), dtype, input, output, &mut [])
}

fn reduce(
    level: Level,
    axes: [Windows; 3],
    interleaved: usize,
    divisor: Option<Divisor>,
    dtype: DType,
    input: &[u8],
    output: &mut [u8],
    indices: &mut [i64],
) -> Result<(), OutOfMemory> {
    if output.is_empty() {
        return Ok(());
    }
    let grid = Grid::new(axes)?;
    let planes = output.len() / dtype.size() / grid.output;
    assert_eq!([input.len(), output.len()], [grid.input, grid.output].map(|len| planes * len * dtype.size()));
    let job = Job {
        grid: &grid,
        planes,
        divisor,
        indexed: !indices.is_empty(),
        indices: SharedSlice::new(indices),
    };
    assert!(interleaved == 1 || dtype == DType::Float32 && i32::try_from(grid.input).is_ok());
    let is_short = |band| grid.reach(band).len() <= MOST_STAGED;
    if interleaved > 1 || dtype == DType::Float32 && planes > 1 && job.bands(MAX_LANES).all(is_short) {
        return job.in_lanes(
            level,
            Bundles { planes, interleaved },
            cast_slice(input),
            cast_slice_mut(output),
        );
    }
    with_element!(@match dtype, T, job.in_place::<T>(cast_slice(input), cast_slice_mut(output)), Float32: f32, Float64: f64, Int64: i64)
}

struct Job<'a> {
    grid: &'a Grid,
    planes: usize,
    divisor: Option<Divisor>,
    indexed: bool,
    indices: SharedSlice<'a, i64>,
}

impl Job<'_> {
    /// The windows of the major axis that make a band of `lanes` planes.
    fn band_len(&self, lanes: usize) -> usize {
        let windows = self.grid.windows[self.grid.major].len();
        windows.div_ceil((self.grid.input.max(self.grid.output) * lanes).div_ceil(GRAIN))
    }

    fn bands(&self, lanes: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Clone + Sync + use<> {
        let (windows, len) = (self.grid.windows[self.grid.major].len(), self.band_len(lanes));
        (0..windows).step_by(len).map(move |start| start..windows.min(start + len))
    }

    /// Calls `task` once on each band of each of `count` bundles of `lanes` planes. Every `together` of those
    /// take turns on a band.
    fn share(
        &self,
        [count, lanes, together]: [usize; 3],
        task: impl Fn(usize, Range<usize>) -> Result<(), OutOfMemory> + Sync,
    ) -> Result<(), OutOfMemory> {
        let (windows, len) = (self.grid.windows[self.grid.major].len(), self.band_len(lanes));
        let bands = windows.div_ceil(len);
        let grain = GRAIN / (self.grid.input.max(self.grid.output) * lanes);
        pool::try_for_each_range(count * bands, grain, |mut jobs| {
            jobs.try_for_each(|job| {
                let (bundle, band) =
                    (job / together / bands * together + job % together, job / together % bands);
                task(bundle, band * len..windows.min((band + 1) * len))
            })
        })
    }

    /// Where the results of a band are.
    fn results(&self, plane: usize, band: &Range<usize>) -> Range<usize> {
        let start = plane * self.grid.output + band.start * self.grid.row();
        start..start + band.len() * self.grid.row()
    }

    fn in_place<T: Pooled>(&self, input: &[T], output: &mut [T]) -> Result<(), OutOfMemory> {
        let (grid, output) = (self.grid, SharedSlice::new(output));
        self.share([self.planes, 1, 1], |plane, windows| {
            let results = self.results(plane, &windows);
            let indexed = if self.indexed { results.clone() } else { 0..0 };
            // SAFETY: each band of each plane is visited once.
            let (output, indices) = unsafe { (output.slice(results), self.indices.slice(indexed)) };
            let input = input[plane * grid.input..].as_chunks::<1>().0;
            let place = |at: Option<usize>| at.map_or(NOWHERE, |at| at as i64);
            let band = Band { grid, windows, input, origin: 0 };
            band.reduce(self.divisor, output.as_chunks_mut().0, indices.as_chunks_mut().0, place);
            Ok(())
        })
    }

    fn in_lanes(
        &self,
        level: Level,
        bundles: Bundles,
        input: &[f32],
        output: &mut [f32],
    ) -> Result<(), OutOfMemory> {
        let output = SharedSlice::new(output);
        let together = bundles.interleaved.div_ceil(MAX_LANES);
        // SAFETY: each band of each plane is visited once.
        self.share([bundles.count(), MAX_LANES, together], |bundle, windows| unsafe {
            self.band_in_lanes(level, bundles, bundle, windows, input, &output)
        })
    }

    /// # Safety
    /// No other thread may use the results of this band of these planes.
    unsafe fn band_in_lanes(
        &self,
        level: Level,
        bundles: Bundles,
        bundle: usize,
        windows: Range<usize>,
        input: &[f32],
        output: &SharedSlice<f32>,
    ) -> Result<(), OutOfMemory> {
        let grid = self.grid;
        let (reach, results) = (grid.reach(windows.clone()), self.results(0, &windows));
        let mut scratch =
            Scratch::<[f32; MAX_LANES]>::new(reach.len() + results.len() * (1 + usize::from(self.indexed)))?;
        let (staged, rest) = scratch.split_at_mut(reach.len());
        let (values, places) = rest.split_at_mut(results.len());
        let places: &mut [[i32; MAX_LANES]] = cast_slice_mut(places);

        let (runs, planes) = bundles.locate(bundle, grid.input, &reach)?;
        lanes::interleave(level, &runs, input, planes, staged.as_flattened_mut(), MAX_LANES, MAX_LANES);
        let band = Band { grid, windows, input: staged, origin: reach.start };
        // `reduce` has seen to it that distances fit.
        dispatch!(level, _ => band.reduce(self.divisor, values, places, |at| at.map_or(-1, |at| at as i32)));

        let (runs, planes) = bundles.locate(bundle, grid.output, &results)?;
        // SAFETY: the caller's promise.
        unsafe { lanes::separate(level, &runs, values.as_flattened(), MAX_LANES, None, output, planes) };
        let index = |place: i32| if place < 0 { NOWHERE } else { i64::from(place) + reach.start as i64 };
        // SAFETY: the caller's promise.
        let indices = |start: usize, len: usize| unsafe { self.indices.slice(start..start + len) };
        if bundles.interleaved > 1 {
            for (at, places) in places.iter().enumerate() {
                let pixel = indices(planes.start + at * bundles.interleaved, planes.count);
                pixel.iter_mut().zip(places).for_each(|(to, &place)| *to = index(place));
            }
        } else if self.indexed {
            for lane in 0..planes.count {
                let plane = indices(planes.start + lane * planes.pitch, results.len());
                plane.iter_mut().zip(&*places).for_each(|(to, places)| *to = index(places[lane]));
            }
        }
        Ok(())
    }
}

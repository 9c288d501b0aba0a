//! The gradients of pooling.

use bytemuck::{cast_slice, cast_slice_mut};

use super::windows::{Divisor, Grid, Windows};
use super::{Bundles, GRAIN, MOST_STAGED, NOWHERE, Pooled};
use crate::conv::lanes;
use crate::conv::vector::MAX_LANES;
use crate::dtype::DType;
use crate::memory::{OutOfMemory, Scratch};
use crate::pool::{self, SharedSlice};
use crate::simd::Level;
use crate::{dispatch, with_real};

/// Zeroes each plane of `result`, which is `len` long, and calls `task` on it with its number.
fn each_plane<T: Pooled>(result: &mut [T], len: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    if !result.is_empty() {
        pool::for_each_chunk(result, GRAIN.next_multiple_of(len), |start, planes| {
            for (number, plane) in planes.chunks_mut(len).enumerate() {
                plane.fill(T::default());
                task(start / len + number, plane);
            }
        });
    }
}

/// The transpose of [`super::average`], for `f32` or `f64`.
pub fn average_backward(
    level: Level,
    axes: [Windows; 3],
    interleaved: usize,
    divisor: Divisor,
    dtype: DType,
    gradient: &[u8],
    result: &mut [u8],
) -> Result<(), OutOfMemory> {
    if gradient.is_empty() || result.is_empty() {
        result.fill(0);
        return Ok(());
    }
    let grid = Grid::new(axes)?;
    assert!(interleaved == 1 || dtype == DType::Float32);
    if interleaved == 1 && (dtype != DType::Float32 || grid.input + grid.output > MOST_STAGED) {
        with_real!(dtype, T => each_plane::<T>(cast_slice_mut(result), grid.input, |number, plane| {
            let gradient = cast_slice::<_, T>(gradient)[number * grid.output..].as_chunks::<1>().0;
            spread(&grid, divisor, gradient, plane.as_chunks_mut().0);
        }));
        return Ok(());
    }
    let (result, planes) = (cast_slice_mut::<_, f32>(result), gradient.len() / dtype.size() / grid.output);
    let (result, bundles) = (SharedSlice::new(result), Bundles { planes, interleaved });
    pool::try_for_each_range(bundles.count(), GRAIN / (MAX_LANES * grid.input), |indices| {
        let mut scratch = Scratch::<[f32; MAX_LANES]>::new(grid.input + grid.output)?;
        let (totals, staged) = scratch.split_at_mut(grid.input);
        for bundle in indices {
            let (runs, planes) = bundles.locate(bundle, grid.output, &(0..grid.output))?;
            let copy = staged.as_flattened_mut();
            lanes::interleave(level, &runs, cast_slice(gradient), planes, copy, MAX_LANES, MAX_LANES);
            totals.fill([0.0; MAX_LANES]);
            dispatch!(level, _ => spread(&grid, divisor, staged, totals));
            let (runs, planes) = bundles.locate(bundle, grid.input, &(0..grid.input))?;
            // SAFETY: each bundle of planes belongs to one task.
            unsafe { lanes::separate(level, &runs, totals.as_flattened(), MAX_LANES, None, &result, planes) };
        }
        Ok(())
    })
}

/// Adds to `totals` each position's share of each window's gradient.
#[inline(always)]
fn spread<T: Pooled, const LANES: usize>(
    grid: &Grid,
    divisor: Divisor,
    gradient: &[[T; LANES]],
    totals: &mut [[T; LANES]],
) {
    grid.each(
        0..grid.windows[grid.major].len(),
        #[inline(always)]
        |index, window| {
            let (mut shares, divisor) = (gradient[index], divisor.of(window));
            shares.iter_mut().for_each(|share| *share = share.over(divisor));
            grid.positions(
                window,
                #[inline(always)]
                |at| {
                    totals[at].iter_mut().zip(shares).for_each(|(total, share)| *total = total.plus(share));
                },
            );
        },
    );
}

/// Adds each `f32` or `f64` of `gradient` where its index points in its plane of `result`. Fails with
/// the first index that is outside the plane, unless it is [`NOWHERE`].
pub fn max_backward(
    planes: usize,
    interleaved: usize,
    dtype: DType,
    gradient: &[u8],
    indices: &[i64],
    result: &mut [u8],
) -> Result<(), i64> {
    assert_eq!(gradient.len(), indices.len() * dtype.size());
    let [input, output] =
        [result.len() / dtype.size(), indices.len()].map(|len| len / (planes / interleaved).max(1));
    let stray = std::sync::Mutex::new(None);
    with_real!(dtype, T => each_plane::<T>(cast_slice_mut(result), input, |number, plane| {
        let gradient = &cast_slice::<_, T>(gradient)[number * output..][..output];
        let (len, mut channel) = (input / interleaved, interleaved - 1);
        for (&value, &index) in gradient.iter().zip(&indices[number * output..]) {
            channel = if channel + 1 == interleaved { 0 } else { channel + 1 };
            match usize::try_from(index).ok().filter(|&at| at < len).map(|at| &mut plane[at * interleaved + channel]) {
                Some(total) => *total += value,
                None if index == NOWHERE => {}
                None => {
                    let mut stray = stray.lock().expect("nothing panics under this lock");
                    *stray = Some(stray.map_or((number, index), |earlier: (usize, i64)| earlier.min((number, index))));
                    return;
                }
            }
        }
    }));
    stray.into_inner().expect("nothing panics under this lock").map_or(Ok(()), |(_, index)| Err(index))
}

/// The transpose of [`max_backward`], which fails as that does.
pub fn gather(
    planes: usize,
    dtype: DType,
    input: &[u8],
    indices: &[i64],
    result: &mut [u8],
) -> Result<(), i64> {
    let [len, output] = [input.len() / dtype.size(), indices.len()].map(|len| len / planes.max(1));
    with_real!(dtype, T => {
        let input = cast_slice::<_, T>(input);
        for (at, (value, &index)) in cast_slice_mut::<_, T>(result).iter_mut().zip(indices).enumerate() {
            *value = match usize::try_from(index).ok().filter(|&index| index < len) {
                Some(index) => input[at / output * len + index],
                None if index == NOWHERE => 0.0,
                None => return Err(index),
            };
        }
    });
    Ok(())
}

//! Copies between planes and the layout in which the lanes of a vector hold one position of several planes.

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::vector::{Float, MAX_LANES, Vector, lanes_of, load, store};
use crate::memory::OutOfMemory;
use crate::pool::SharedSlice;
use crate::simd::{Level, prefetch};
use crate::{dispatch, list};

/// Neighbouring positions of a copy, and where they start in the plane.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub plane: usize,
    pub copy: usize,
    pub len: usize,
}

/// Which positions of a plane a copy holds. Its other positions hold zero.
#[derive(Debug, Default)]
pub struct Runs {
    list: Vec<Run>,
    /// The distance in the plane between neighbours of a run.
    step: usize,
    /// The number of positions in the copy.
    len: usize,
    /// No run reads the plane from here on.
    reach: usize,
}

impl Runs {
    /// `runs` must follow each other in the copy.
    pub fn new(len: usize, step: usize, runs: impl IntoIterator<Item = Run>) -> Result<Runs, OutOfMemory> {
        let mut all = Runs { list: Vec::new(), step, len, reach: 0 };
        let mut end = 0;
        for run in runs.into_iter().filter(|run| run.len > 0) {
            assert!(end <= run.copy && run.copy + run.len <= len);
            all.reach = all.reach.max(run.plane + (run.len - 1) * step + 1);
            match all.list.last_mut() {
                Some(last)
                    if end == run.copy
                        && last.len.saturating_mul(step).saturating_add(last.plane) == run.plane =>
                {
                    last.len += run.len
                }
                _ => list::push(&mut all.list, run)?,
            }
            end = run.copy + run.len;
        }
        Ok(all)
    }

    pub fn whole(len: usize) -> Result<Runs, OutOfMemory> {
        Runs::spaced(len, 1)
    }

    /// The first `len` of the positions that are `step` apart.
    pub fn spaced(len: usize, step: usize) -> Result<Runs, OutOfMemory> {
        Runs::new(len, step, [Run { plane: 0, copy: 0, len }])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Run> {
        self.list.iter()
    }
}

/// Evenly spaced planes of a tensor.
#[derive(Clone, Copy, Debug)]
pub struct Planes {
    pub start: usize,
    pub pitch: usize,
    pub count: usize,
}

impl Planes {
    /// At most `count` of the planes from number `first` on.
    pub fn part(self, first: usize, count: usize) -> Planes {
        let count = count.min(self.count.saturating_sub(first));
        Planes { start: if count > 0 { self.start + first * self.pitch } else { 0 }, count, ..self }
    }

    fn end(self, runs: &Runs) -> usize {
        self.start + self.count.saturating_sub(1) * self.pitch + runs.reach
    }
}

/// Copies each of `planes` to its own `pitch` elements of `copy`, which must leave a vector to spare.
pub fn copy_planes<T: Float>(
    level: Level,
    runs: &Runs,
    source: &[T],
    planes: Planes,
    copy: &mut [T],
    pitch: usize,
) {
    dispatch!(level, simd => {
        for (index, copy) in copy.chunks_exact_mut(pitch).take(planes.count).enumerate() {
            copy_plane(simd, runs, &source[planes.start + index * planes.pitch..], 2 * planes.pitch, copy);
        }
    })
}

/// Also fetches the same runs `ahead` elements on: they are too short for the CPU to foresee.
#[inline(always)]
fn copy_plane<S: Simd, T: Float>(simd: S, runs: &Runs, plane: &[T], ahead: usize, copy: &mut [T]) {
    let (lanes, zero) = (Vector::<S, T>::LEN, Vector::<S, T>::splat(simd, T::default()));
    assert!(runs.len + lanes <= copy.len());
    if runs.step != 1 || runs.reach + lanes > plane.len() {
        copy.fill(T::default());
        for run in &runs.list {
            let values = plane[run.plane..].iter().step_by(runs.step);
            copy[run.copy..][..run.len].iter_mut().zip(values).for_each(|(to, from)| *to = *from);
        }
        return;
    }
    // Rows are too short to pay for `memcpy`. Whole vectors overshoot, and the next write repairs that.
    let (plane, copy) = (plane.as_ptr(), copy.as_mut_ptr());
    let mut at = 0;
    for run in runs.list.iter().chain(&[Run { plane: 0, copy: runs.len, len: 0 }]) {
        // SAFETY: runs stay within `reach` and `len`, and both slices are a vector longer.
        unsafe {
            while at < run.copy {
                store::<S, T>(zero, copy.add(at));
                at = opaque(at + lanes);
            }
            at = 0;
            while at < run.len {
                prefetch(plane.wrapping_add(run.plane + at + ahead));
                store::<S, T>(load(simd, plane.add(run.plane + at)), copy.add(run.copy + at));
                at = opaque(at + lanes);
            }
        }
        at = run.copy + run.len;
    }
}

/// Copies the neighbouring `channels` of each position to its own `pitch` elements of `copy`. It writes
/// whole vectors, so `copy` must have room for those.
pub fn copy_pixels<T: Float>(
    level: Level,
    runs: &Runs,
    source: &[T],
    channels: Planes,
    copy: &mut [T],
    pitch: usize,
) {
    assert!(
        channels.pitch == 1 && (1..=pitch).contains(&channels.count) && channels.end(runs) <= source.len()
    );
    dispatch!(level, simd => copy_pixels_as(simd, runs, &source[channels.start..], channels.count, copy, pitch))
}

#[inline(always)]
fn copy_pixels_as<S: Simd, T: Float>(
    simd: S,
    runs: &Runs,
    source: &[T],
    count: usize,
    copy: &mut [T],
    pitch: usize,
) {
    /// A block of channels is too small a part of a pixel for the CPU to foresee the next ones.
    const PIXELS_AHEAD: usize = 12;
    let (lanes, zero) = (Vector::<S, T>::LEN, Vector::<S, T>::splat(simd, T::default()));
    let (width, ahead) = (count.next_multiple_of(lanes), runs.step.wrapping_mul(PIXELS_AHEAD));
    assert!(runs.len * pitch + width <= copy.len() + pitch);
    let mut end = 0;
    for run in runs.list.iter().chain(&[Run { plane: 0, copy: runs.len, len: 0 }]) {
        for at in end..run.copy {
            let mut channel = 0;
            while channel < count {
                // SAFETY: each position has room for `width` elements, as checked above.
                unsafe { store::<S, T>(zero, copy.as_mut_ptr().add(at * pitch + channel)) };
                channel = opaque(channel + lanes);
            }
        }
        end = run.copy + run.len;
        if count == pitch && count == runs.step {
            copy[run.copy * pitch..end * pitch].copy_from_slice(&source[run.plane..][..run.len * pitch]);
            continue;
        }
        for at in 0..run.len {
            let (from, to) = (run.plane + at * runs.step, (run.copy + at) * pitch);
            if from + width > source.len() {
                copy[to..][..count].copy_from_slice(&source[from..][..count]);
                continue;
            }
            let mut channel = 0;
            while channel < count {
                // SAFETY: both slices have `width` elements here.
                unsafe {
                    let from = source.as_ptr().add(from + channel);
                    prefetch(from.wrapping_add(ahead));
                    store::<S, T>(load(simd, from), copy.as_mut_ptr().add(to + channel));
                }
                channel = opaque(channel + lanes);
            }
        }
    }
}

/// Keeps the compiler from turning a short loop into a library call.
#[inline(always)]
fn opaque(mut index: usize) -> usize {
    // SAFETY: no instruction is emitted.
    unsafe { std::arch::asm!("/* {0} */", inout(reg) index, options(pure, nomem, nostack, preserves_flags)) };
    index
}

/// Transposes `planes` into the first `width` elements of every `pitch` of `copy`. Spare lanes get zero.
pub fn interleave<T: Float>(
    level: Level,
    runs: &Runs,
    source: &[T],
    planes: Planes,
    copy: &mut [T],
    width: usize,
    pitch: usize,
) {
    assert!(
        width <= pitch && planes.end(runs) <= source.len() && runs.len * pitch <= copy.len() + pitch - width
    );
    if runs.len == 0 {
        return;
    }
    if planes.pitch == 1 && planes.count == width {
        return copy_pixels(level, runs, source, planes, copy, pitch);
    }
    dispatch!(level, simd => {
        let lanes = lanes_of::<_, T>(simd);
        for first in (0..width / lanes).map(|vector| vector * lanes) {
            // SAFETY: checked above for all vectors together.
            unsafe { interleave_vector(simd, runs, source, planes.part(first, lanes), copy.as_mut_ptr().add(first), pitch) };
        }
    })
}

/// # Safety
/// `source` must hold the runs of all `planes`, and `copy` a vector for each position.
#[inline(always)]
unsafe fn interleave_vector<S: Simd, T: Float>(
    simd: S,
    runs: &Runs,
    source: &[T],
    planes: Planes,
    copy: *mut T,
    pitch: usize,
) {
    let (lanes, zero) = (Vector::<S, T>::LEN, Vector::<S, T>::splat(simd, T::default()));
    let list = if planes.count == 0 { &[][..] } else { &runs.list };
    let last = planes.count.saturating_sub(1);
    let live = Vector::<S, T>::from_fn(simd, |lane| T::from(lane <= last)).simd_gt(zero);
    let mut end = 0;
    // SAFETY: the caller's promise. A square that is wider than its run is read only if `source` has it.
    unsafe {
        for run in list {
            for at in end..run.copy {
                store::<S, T>(zero, copy.add(at * pitch));
            }
            end = run.copy + run.len;
            let start = planes.start + run.plane;
            let (from, to) = (source.as_ptr().add(start), copy.add(run.copy * pitch));
            if planes.pitch == 1 && start + (run.len - 1) * runs.step + lanes <= source.len() {
                for at in 0..run.len {
                    store::<S, T>(
                        live.select(load(simd, from.add(at * runs.step)), zero),
                        to.add(at * pitch),
                    );
                }
            } else if runs.step != 1 || start + last * planes.pitch + lanes > source.len() {
                for at in 0..run.len {
                    store::<S, T>(zero, to.add(at * pitch));
                    for lane in 0..planes.count {
                        *to.add(at * pitch + lane) = *from.add(lane * planes.pitch + at * runs.step);
                    }
                }
            } else if run.len >= lanes && planes.count == lanes {
                for square in 0..run.len.div_ceil(lanes) {
                    let at = (square * lanes).min(run.len - lanes);
                    let columns = transposed(simd, |lane| from.add(lane * planes.pitch + at));
                    for (i, &column) in columns[..lanes].iter().enumerate() {
                        store::<S, T>(column, to.add((at + i) * pitch));
                    }
                }
            } else {
                for square in 0..run.len.div_ceil(lanes) {
                    let at = (square * lanes).min(run.len.saturating_sub(lanes));
                    let columns = transposed(simd, |lane| from.add(lane.min(last) * planes.pitch + at));
                    for (i, &column) in columns[..lanes].iter().enumerate() {
                        if i < run.len {
                            store::<S, T>(live.select(column, zero), to.add((at + i) * pitch));
                        }
                    }
                }
            }
        }
        for at in end..runs.len {
            store::<S, T>(zero, copy.add(at * pitch));
        }
    }
}

/// Undoes [`interleave`], and adds to each plane its element of `bias`, if there is one.
///
/// # Safety
/// No other thread may use the runs of `planes` in `target`.
pub unsafe fn separate<T: Float>(
    level: Level,
    runs: &Runs,
    copy: &[T],
    pitch: usize,
    bias: Option<&[T]>,
    target: &SharedSlice<T>,
    planes: Planes,
) {
    dispatch!(level, simd => {
        let lanes = lanes_of::<_, T>(simd);
        let width = planes.count.next_multiple_of(lanes);
        assert!(runs.len > 0 && width <= pitch && runs.len * pitch <= copy.len() + pitch - width);
        assert!(planes.end(runs) <= target.as_ptr().len());
        let mut done = 0;
        while planes.pitch == 1 && done + 2 * lanes <= planes.count {
            let bias = bias.map(|bias| &bias[done..]);
            // SAFETY: both slices were checked above, and `target` is the caller's promise.
            unsafe {
                let to = target.as_ptr().cast::<T>().add(planes.start + done);
                separate_pair(simd, runs, copy.as_ptr().add(done), pitch, bias, to);
            }
            done += 2 * lanes;
        }
        for first in (done / lanes..width / lanes).map(|vector| vector * lanes) {
            let planes = planes.part(first, lanes);
            // Adding minus zero changes nothing, not even the sign of a zero.
            let mut added = [-T::default(); MAX_LANES];
            if let Some(bias) = bias {
                added[..planes.count].copy_from_slice(&bias[first..][..planes.count]);
            }
            // SAFETY: `copy` was checked above, and `target` is the caller's promise.
            unsafe { separate_vector(simd, runs, copy.as_ptr().add(first), pitch, &added, target, planes) };
        }
    })
}

/// Two vectors of neighbouring planes, which need no transposing.
///
/// # Safety
/// As for [`separate`], and `copy` and `target` must hold them for each position.
#[inline(always)]
unsafe fn separate_pair<S: Simd, T: Float>(
    simd: S,
    runs: &Runs,
    copy: *const T,
    pitch: usize,
    bias: Option<&[T]>,
    target: *mut T,
) {
    let lanes = Vector::<S, T>::LEN;
    let mut added = [Vector::<S, T>::splat(simd, -T::default()); 2];
    // SAFETY: the caller's promise, and the bias is cut to its length.
    unsafe {
        if let Some(bias) = bias {
            added = [load(simd, bias[..lanes].as_ptr()), load(simd, bias[lanes..2 * lanes].as_ptr())];
        }
        for run in &runs.list {
            for at in 0..run.len {
                let (from, to) = (copy.add((run.copy + at) * pitch), target.add(run.plane + at * runs.step));
                store::<S, T>(load(simd, from) + added[0], to);
                store::<S, T>(load(simd, from.add(lanes)) + added[1], to.add(lanes));
            }
        }
    }
}

/// # Safety
/// As for [`separate`], and `copy` and `target` must hold each position of the planes.
#[inline(always)]
unsafe fn separate_vector<S: Simd, T: Float>(
    simd: S,
    runs: &Runs,
    copy: *const T,
    pitch: usize,
    bias: &[T; MAX_LANES],
    target: &SharedSlice<T>,
    planes: Planes,
) {
    let lanes = Vector::<S, T>::LEN;
    for run in &runs.list {
        // SAFETY: the caller's promises.
        unsafe {
            let from = copy.add(run.copy * pitch);
            let to = target.as_ptr().cast::<T>().add(planes.start + run.plane);
            if planes.pitch == 1 && planes.count == lanes {
                for at in 0..run.len {
                    let sum = load(simd, from.add(at * pitch)) + load(simd, bias.as_ptr());
                    store::<S, T>(sum, to.add(at * runs.step));
                }
                continue;
            }
            if run.len < lanes || runs.step != 1 {
                for at in 0..run.len {
                    for lane in (0..lanes).filter(|&lane| lane < planes.count) {
                        *to.add(lane * planes.pitch + at * runs.step) =
                            *from.add(at * pitch + lane) + bias[lane];
                    }
                }
                continue;
            }
            for square in 0..run.len.div_ceil(lanes) {
                let at = (square * lanes).min(run.len - lanes);
                let values = transposed(simd, |i| from.add((at + i) * pitch));
                for lane in 0..lanes {
                    if lane < planes.count {
                        store::<S, T>(values[lane] + bias[lane], to.add(lane * planes.pitch + at));
                    }
                }
            }
        }
    }
}

/// The columns of the square whose rows start at `row(0)`, `row(1)` and so on.
///
/// # Safety
/// A whole vector must be readable at each row.
#[inline(always)]
unsafe fn transposed<S: Simd, T: Float>(
    simd: S,
    row: impl Fn(usize) -> *const T,
) -> [Vector<S, T>; MAX_LANES] {
    let lanes = Vector::<S, T>::LEN;
    let mut square = [Vector::<S, T>::splat(simd, T::default()); MAX_LANES];
    #[cfg(target_arch = "x86_64")]
    if size_of::<T>() == 4 && lanes == 8 {
        use std::arch::x86_64::*;
        // Loading by halves leaves only shuffles within a half, which are the cheap ones.
        for half in [0, 4] {
            // SAFETY: the caller's promise, and only AVX2 has vectors of eight `f32`.
            unsafe {
                let mut rows = [_mm256_setzero_ps(); 4];
                for (i, halves) in rows.iter_mut().enumerate() {
                    *halves = _mm256_loadu2_m128(row(i + 4).add(half).cast(), row(i).add(half).cast());
                }
                let [a, b, c, d] = rows;
                let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (next_low, next_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                square[half] = std::mem::transmute_copy(&_mm256_shuffle_ps::<0x44>(low, next_low));
                square[half + 1] = std::mem::transmute_copy(&_mm256_shuffle_ps::<0xee>(low, next_low));
                square[half + 2] = std::mem::transmute_copy(&_mm256_shuffle_ps::<0x44>(high, next_high));
                square[half + 3] = std::mem::transmute_copy(&_mm256_shuffle_ps::<0xee>(high, next_high));
            }
        }
        return square;
    }
    for (i, vector) in square[..lanes].iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *vector = unsafe { load(simd, row(i)) };
    }
    for _ in 0..lanes.ilog2() {
        let before = square;
        for i in 0..lanes / 2 {
            (square[2 * i], square[2 * i + 1]) = before[i].interleave(before[i + lanes / 2]);
        }
    }
    square
}

//! Resizing of contiguous planes, one axis after another, and its transpose.

mod band;

use std::ops::{Add, Mul};

use bytemuck::Pod;

use self::band::Band;
pub use self::band::{Filter, Stretch, taps};
use crate::dtype::{DType, Element};
use crate::memory::{OutOfMemory, Scratch};
use crate::simd::Level;
use crate::view::{View, ViewMut};
use crate::{dispatch, pool};

/// Elements per task.
const GRAIN: usize = 1 << 15;
/// Rows that are turned on their side, so that a filter along them is vectorised across them.
const ROWS: usize = 8;
/// Columns that are summed in registers.
const STRIP: usize = 32;

/// An element, and the type in which weighted elements are summed.
trait Sample: Element {
    type Sum: Element + Add<Output = Self::Sum> + Mul<Output = Self::Sum>;

    /// The binary places of weights that are at most `largest`.
    fn places(_largest: f64) -> u32 {
        0
    }

    fn weight(weight: f64, _places: u32) -> Self::Sum {
        weight.cast()
    }

    #[inline(always)]
    fn finish(sum: Self::Sum, _places: u32) -> Self {
        sum.cast()
    }
}

impl Sample for f32 {
    type Sum = f32;
}

impl Sample for f64 {
    type Sum = f64;
}

/// Weights have 15 significant bits and each axis rounds to bytes, which gives the usual libraries' pixels.
impl Sample for u8 {
    type Sum = i32;

    fn places(largest: f64) -> u32 {
        (1..22).find(|places| (largest * f64::from(2 << places)).round() >= 32768.0).unwrap_or(22)
    }

    fn weight(weight: f64, places: u32) -> i32 {
        (weight * f64::from(1 << places)).round() as i32
    }

    #[inline(always)]
    fn finish(sum: i32, places: u32) -> u8 {
        ((sum + (1 << (places - 1))) >> places).clamp(0, 255) as u8
    }
}

/// A band at work on blocks of `[input, inner]` elements.
struct Pass<T: Sample> {
    band: Band,
    weights: Scratch<T::Sum>,
    places: u32,
    inner: usize,
    /// The elements of one plane afterwards.
    len: usize,
}

#[inline(always)]
fn zero<T: Pod>() -> T {
    T::zeroed()
}

impl<T: Sample> Pass<T> {
    fn new(band: Band, inner: usize, len: usize) -> Result<Self, OutOfMemory> {
        let places = T::places(band.weights.iter().copied().fold(0.0, f64::max));
        let mut weights = Scratch::new(band.weights.len())?;
        weights.iter_mut().zip(band.weights.iter()).for_each(|(to, &weight)| *to = T::weight(weight, places));
        Ok(Pass { band, weights, places, inner, len })
    }

    /// For each output, its first input and the weights from there on.
    #[inline(always)]
    fn rows(&self) -> impl Iterator<Item = (usize, &[T::Sum])> {
        let rows = self.band.spans.iter().zip(self.weights.chunks_exact(self.band.width));
        rows.map(|(&[first, count], weights)| (first, &weights[..count]))
    }

    /// Combines `N` neighbouring columns of rows that are `pitch` apart.
    #[inline(always)]
    fn combine<const N: usize>(&self, weights: &[T::Sum], input: &[T], pitch: usize, output: &mut [T]) {
        let mut sums = [zero::<T::Sum>(); N];
        for (tap, &weight) in weights.iter().enumerate() {
            let row = &input[tap * pitch..][..N];
            (0..N).for_each(|at| sums[at] = sums[at] + weight * row[at].cast::<T::Sum>());
        }
        output[..N].iter_mut().zip(sums).for_each(|(to, sum)| *to = T::finish(sum, self.places));
    }

    #[inline(always)]
    fn across_rows(&self, input: &[T], output: &mut [T]) {
        #[inline(always)]
        fn strips<const N: usize, T: Sample>(pass: &Pass<T>, weights: &[T::Sum], from: &[T], row: &mut [T]) {
            // The last strip overlaps the one before it.
            for at in (0..row.len()).step_by(N).map(|at| at.min(pass.inner - N)) {
                pass.combine::<N>(weights, &from[at..], pass.inner, &mut row[at..]);
            }
        }
        for (row, (first, weights)) in output.chunks_exact_mut(self.inner).zip(self.rows()) {
            let from = &input[first * self.inner..];
            match self.inner {
                STRIP.. => strips::<STRIP, T>(self, weights, from, row),
                ROWS.. => strips::<ROWS, T>(self, weights, from, row),
                _ => strips::<1, T>(self, weights, from, row),
            }
        }
    }

    #[inline(always)]
    fn along_rows(&self, input: &[T], output: &mut [T], turned: &mut [T]) {
        let (given, made) = (self.band.input, self.band.spans.len());
        for (input, output) in input.chunks(ROWS * given).zip(output.chunks_mut(ROWS * made)) {
            if input.len() < ROWS * given {
                for (input, output) in input.chunks(given).zip(output.chunks_mut(made)) {
                    for (to, (first, weights)) in output.chunks_mut(1).zip(self.rows()) {
                        self.combine::<1>(weights, &input[first..], 1, to);
                    }
                }
                continue;
            }
            let (columns, results) = turned.split_at_mut(ROWS * given);
            let rows: [&[T]; ROWS] = std::array::from_fn(|row| &input[row * given..][..given]);
            for (at, column) in columns.as_chunks_mut::<ROWS>().0[..given].iter_mut().enumerate() {
                *column = std::array::from_fn(|row| rows[row][at]);
            }
            for (result, (first, weights)) in results.chunks_exact_mut(ROWS).zip(self.rows()) {
                self.combine::<ROWS>(weights, &columns[first * ROWS..], ROWS, result);
            }
            for (row, output) in output.chunks_exact_mut(made).enumerate() {
                output
                    .iter_mut()
                    .zip(results.as_chunks::<ROWS>().0)
                    .for_each(|(to, result)| *to = result[row]);
            }
        }
    }

    /// The scratch that [`run`](Self::run) needs.
    fn turned_len(&self) -> usize {
        let turns = self.inner == 1 && self.len >= ROWS * self.band.spans.len();
        if turns { ROWS * (self.band.input + self.band.spans.len()) } else { 0 }
    }

    fn run(&self, input: &[T], output: &mut [T], turned: &mut [T]) {
        let (given, made) = (self.band.input * self.inner, self.band.spans.len() * self.inner);
        dispatch!(Level::current(), _ => {
            if self.inner == 1 {
                self.along_rows(input, output, turned);
            } else {
                for (input, output) in input.chunks(given).zip(output.chunks_mut(made)) {
                    self.across_rows(input, output);
                }
            }
        })
    }
}

fn plan<T: Sample>(axes: &[Stretch], filter: Filter, transposed: bool) -> Result<Vec<Pass<T>>, OutOfMemory> {
    let ends =
        |axis: &Stretch| if transposed { (axis.output, axis.input) } else { (axis.input, axis.output) };
    let mut sizes: Vec<_> = axes.iter().map(|axis| ends(axis).0).collect();
    let mut order: Vec<_> = (0..axes.len()).rev().filter(|&dim| !axes[dim].is_copy(filter)).collect();
    // The last axis costs most, so it goes when there are fewest rows. Bytes round, so their order is fixed.
    if T::DTYPE != DType::UInt8 {
        order.sort_by_key(|&dim| dim + 1 == axes.len() || ends(&axes[dim]).1 > sizes[dim]);
    }
    let pass = |dim: usize| {
        let band = Band::new(&axes[dim], filter)?;
        sizes[dim] = ends(&axes[dim]).1;
        let len = sizes.iter().fold(1_usize, |len, &size| len.saturating_mul(size));
        Pass::new(if transposed { band.transposed()? } else { band }, sizes[dim + 1..].iter().product(), len)
    };
    order.into_iter().map(pass).collect()
}

fn resample_as<T: Sample>(passes: &[Pass<T>], input: View, output: &mut ViewMut) -> Result<(), OutOfMemory> {
    let (input, mut output) = (input.dense::<T>()?, output.overwrite::<T>()?);
    let Some((last, earlier)) = passes.split_last() else {
        output.copy_from_slice(&input);
        return Ok(());
    };
    let (input, given) = (&input[..], input.len() / (output.len() / last.len));
    let planes = GRAIN.div_ceil(given.max(last.len));
    pool::try_for_each_chunk(&mut output, planes * last.len, |start, results| {
        let mut turned = Scratch::<T>::new(passes.iter().map(Pass::turned_len).max().unwrap_or(0))?;
        let mut stages =
            earlier.iter().map(|pass| Scratch::<T>::new(pass.len)).collect::<Result<Vec<_>, _>>()?;
        for (plane, result) in
            input[start / last.len * given..].chunks(given).zip(results.chunks_mut(last.len))
        {
            let mut source = plane;
            for (pass, stage) in earlier.iter().zip(&mut stages) {
                pass.run(source, stage, &mut turned);
                source = stage;
            }
            last.run(source, result, &mut turned);
        }
        Ok(())
    })
}

/// Resizes the last dimensions of `input` by `axes`, or if `transposed` spreads an output back over them.
pub fn resample(
    axes: &[Stretch],
    filter: Filter,
    transposed: bool,
    input: View,
    output: &mut ViewMut,
) -> Result<(), OutOfMemory> {
    let filter = filter.given(axes);
    match input.dtype() {
        _ if output.numel() == 0 => Ok(()),
        DType::UInt8 => resample_as::<u8>(&plan(axes, filter, transposed)?, input, output),
        DType::Float64 => resample_as::<f64>(&plan(axes, filter, transposed)?, input, output),
        _ => resample_as::<f32>(&plan(axes, filter, transposed)?, input, output),
    }
}

//! Matrix products: `out = alpha * left * right + addend`.
//!
//! `plan` picks a method from the shapes and strides and shares the work among threads. The methods
//! are `blocked` (over the micro-kernels of `tile`), `dots`, `axpy` and `plain`.

mod axpy;
mod bands;
mod bfloat;
mod blocked;
mod complex;
mod dots;
mod job;
mod matrix;
mod narrow;
mod pack;
mod packed;
mod plain;
mod plan;
#[cfg(test)]
mod tests;
mod tile;

use std::ops::Range;

use bytemuck::cast_slice_mut;
use fearless_simd::{Simd, SimdFloat, SimdFloatElement, f32x4, f64x4};

use self::job::Job;
pub use self::matrix::{Matrix, MatrixMut};
pub use self::narrow::times_narrow_columns;
pub(crate) use self::pack::copy;
pub(crate) use self::packed::Packed;
pub(crate) use self::plan::TASK_COST;
use crate::dtype::{Complex64, Element};
use crate::memory::OutOfMemory;
use crate::pool;
use crate::simd::Level;
use crate::view::Finish;

/// About this many elements of an output are finished at once, which the L2 cache holds beside the operands.
const STRETCH: usize = 1 << 14;

/// Learns that these rows of a job's output are complete.
type Finished<'a> = dyn Fn(Range<usize>) + Sync + 'a;

/// An element that products are computed in. Integers wrap.
pub trait Number: Element + PartialEq {
    /// `self * factor + addend`.
    fn times_plus(self, factor: Self, addend: Self) -> Self;

    #[doc(hidden)]
    fn multiply(job: &Job<Self>, threads: usize) -> Result<(), OutOfMemory>;

    /// Multiplies a band of whole rows at a time, if that costs nothing. Otherwise does nothing.
    #[doc(hidden)]
    fn multiply_in_bands(_job: &Job<Self>, _threads: usize, _finished: &Finished) -> bool {
        false
    }
}

/// An element with SIMD kernels.
pub trait Real: Number + SimdFloatElement {
    #[doc(hidden)]
    type Vector<S: Simd>: SimdFloat<S, Element = Self>;
    #[doc(hidden)]
    type Quad<S: Simd>: SimdFloat<S, Element = Self>;
}

macro_rules! real {
    ($type:ty, $vector:ident, $quad:ident) => {
        impl Number for $type {
            #[inline(always)]
            fn times_plus(self, factor: Self, addend: Self) -> Self {
                self * factor + addend
            }

            fn multiply(job: &Job<Self>, threads: usize) -> Result<(), OutOfMemory> {
                plan::run(job, threads)
            }

            fn multiply_in_bands(job: &Job<Self>, threads: usize, finished: &Finished) -> bool {
                plan::run_in_bands(job, threads, finished)
            }
        }

        impl Real for $type {
            type Vector<S: Simd> = S::$vector;
            type Quad<S: Simd> = $quad<S>;
        }
    };
}

real!(f32, f32s, f32x4);
real!(f64, f64s, f64x4);

impl Number for i64 {
    #[inline(always)]
    fn times_plus(self, factor: Self, addend: Self) -> Self {
        self.wrapping_mul(factor).wrapping_add(addend)
    }

    fn multiply(job: &Job<Self>, threads: usize) -> Result<(), OutOfMemory> {
        plain::run(job, threads)
    }
}

impl Number for Complex64 {
    #[inline(always)]
    fn times_plus(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    fn multiply(job: &Job<Self>, threads: usize) -> Result<(), OutOfMemory> {
        complex::run(job, threads)
    }
}

/// What is added to a product. With a factor of zero the term is not read, so its NaNs are dropped.
#[derive(Clone, Copy)]
pub enum Addend<'a, T> {
    None,
    /// This multiple of what the output holds.
    Output(T),
    /// This multiple of a matrix of the output's shape. A bias has a stride of zero.
    Matrix(T, Matrix<'a, T>),
}

/// `alpha * left * right + addend`, waiting for its output.
#[derive(Clone, Copy)]
pub struct Product<'a, T> {
    pub level: Level,
    pub alpha: T,
    pub left: Matrix<'a, T>,
    pub right: Matrix<'a, T>,
    pub addend: Addend<'a, T>,
}

impl<'a, T: Number> Product<'a, T> {
    #[inline]
    pub fn new(level: Level, left: Matrix<'a, T>, right: Matrix<'a, T>) -> Self {
        Product { level, alpha: T::from_i64(1), left, right, addend: Addend::None }
    }

    #[inline]
    pub fn scaled(self, alpha: T) -> Self {
        Product { alpha, ..self }
    }

    #[inline]
    pub fn plus(self, addend: Addend<'a, T>) -> Self {
        Product { addend, ..self }
    }

    /// Computes the product on as many threads as pay.
    #[inline]
    pub fn run(&self, out: MatrixMut<T>) -> Result<(), OutOfMemory> {
        T::multiply(&Job::new(self, out), pool::threads())
    }
}

macro_rules! serial {
    ($($type:ty),*) => {$(
        impl Product<'_, $type> {
            /// Computes the product on the calling thread, as inside a pool task. It may round
            /// differently from [`Product::run`], so choose between the two by shape alone.
            pub fn run_serial(&self, out: MatrixMut<$type>) {
                plan::run_serial(&Job::new(self, out));
            }
        }
    )*};
}

serial!(f32, f64);

/// See [`Number::multiply_in_bands`]. The rows of `out` must follow each other.
fn in_bands<T: Number>(product: &Product<T>, out: MatrixMut<T>, threads: usize, finish: &Finish) -> bool {
    let (view, columns) = (out.view, out.columns);
    assert_eq!(view.row_stride, columns);
    T::multiply_in_bands(&Job::new(product, out), threads, &|rows| {
        // SAFETY: these rows lie within `out`, are reported once, and the job is done with them.
        let band = unsafe { std::slice::from_raw_parts_mut(view.at(rows.start, 0), rows.len() * columns) };
        finish(rows.start * columns, cast_slice_mut(band));
    })
}

/// Fills `out` with consecutive `rows` by `columns` matrices, number `i` being `product(i)`.
/// `finish` gets them in stretches of whole rows, while those are in the cache if the method allows.
pub fn batched<'a, T: Number>(
    out: &mut [T],
    [rows, columns]: [usize; 2],
    product: &(dyn Fn(usize) -> Product<'a, T> + Sync),
    finish: Option<&Finish>,
) -> Result<(), OutOfMemory> {
    if out.is_empty() {
        return Ok(());
    }
    let (size, threads) = (rows * columns, pool::threads());
    let count = out.len() / size;
    let multiply = |first: usize, chunk: &mut [T], threads: usize| {
        chunk.chunks_exact_mut(size).zip(first..).try_for_each(|(out, index)| {
            T::multiply(&Job::new(&product(index), MatrixMut::row_major(out, rows, columns)), threads)
        })
    };
    let run = |first: usize, chunk: &mut [T], threads: usize| {
        let Some(finish) = finish else { return multiply(first, chunk, threads) };
        let together = STRETCH.div_ceil(size);
        for (part, first) in chunk.chunks_mut(together * size).zip((first..).step_by(together)) {
            let finish = |start: usize, bytes: &mut [u8]| finish(first * size + start, bytes);
            if together > 1
                || !in_bands(&product(first), MatrixMut::row_major(part, rows, columns), threads, &finish)
            {
                multiply(first, part, threads)?;
                finish(0, cast_slice_mut(part));
            }
        }
        Ok(())
    };
    let cost = plan::cost(rows, columns, product(0).left.columns());
    let shares_evenly = count.is_multiple_of(threads) || count >= 8 * threads;
    if count == 1 || (!shares_evenly && cost >= 8 * TASK_COST) {
        return run(0, out, threads);
    }
    pool::try_for_each_chunk(out, TASK_COST.div_ceil(cost) * size, |start, out| run(start / size, out, 1))
}

//! Runs a routine of `davy-linalg` on each item of a batch.
//!
//! An item's operands and results are gathered in one record of `f64` or complex `f64`, matrices by
//! columns. Pivots and counts are such numbers too, so one strided copy converts each tensor.

use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::cast_slice_mut;
use davy_core::prelude::*;
use davy_kernels::copy::copy;
use davy_kernels::interrupt::{self, Stop};
use davy_kernels::layout::{Layout, Sizes};
use davy_kernels::memory::{OutOfMemory, Scratch};
use davy_linalg::{Failure, Matrix};
use smallvec::SmallVec;

use crate::require::in_item;

/// A task gets at least about this many multiplications.
const TASK_COST: usize = 1 << 15;
/// An item of more multiplications than this could keep Ctrl-C waiting.
const LONG_COST: usize = 1 << 27;

/// Evaluates `body` with `T` naming the type in which matrices of `dtype` are decomposed.
macro_rules! with_field {
    ($dtype:expr, $T:ident => $body:expr) => {
        if $dtype.is_complex() {
            type $T = Complex64;
            $body
        } else {
            type $T = f64;
            $body
        }
    };
}
pub(super) use with_field;

/// Whether a routine leaves its first result where its first operand was.
#[derive(Clone, Copy, PartialEq)]
pub enum First {
    Overwritten,
    Apart,
}

/// Where one tensor's item lies in a record.
#[derive(Clone, Copy)]
struct Slot {
    start: usize,
    rows: usize,
    columns: usize,
}

/// Gets the operands, then the results that are apart. A vector is one column, and a number one element.
type Routine<T> = dyn Fn(&mut dyn Iterator<Item = Matrix<T>>) -> Result<()> + Send + Sync;

/// As [`for_each_item`], for a routine with `N` tensors.
pub fn for_each<T: Element, const N: usize>(
    inputs: &[View],
    outputs: &mut [ViewMut],
    first: First,
    routine: impl Fn([Matrix<T>; N]) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    for_each_item(inputs[0].sizes().len() - 2, inputs, outputs, first, move |items| {
        routine(std::array::from_fn(|_| items.next().expect("the shape rule counted the tensors")))
    })
}

/// The first `rank` dimensions of all the tensors are the batch. The first item's error wins.
pub fn for_each_item<T: Element>(
    rank: usize,
    inputs: &[View],
    outputs: &mut [ViewMut],
    first: First,
    routine: impl Fn(&mut dyn Iterator<Item = Matrix<T>>) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    run_batch(rank, inputs, outputs, first, Arc::new(routine))
}

fn run_batch<T: Element>(
    rank: usize,
    inputs: &[View],
    outputs: &mut [ViewMut],
    first: First,
    routine: Arc<Routine<T>>,
) -> Result<()> {
    if outputs.iter().all(|output| output.numel() == 0) {
        return Ok(());
    }
    let (batch, shared) = (&inputs[0].sizes()[..rank], usize::from(first == First::Overwritten));
    let layouts = inputs.iter().map(|input| &**input).chain(outputs[shared..].iter().map(ViewMut::layout));
    let (mut slots, mut record) = (SmallVec::<[Slot; 4]>::new(), 0usize);
    for layout in layouts {
        let [rows, columns] = [rank, rank + 1].map(|dim| layout.sizes().get(dim).copied().unwrap_or(1));
        slots.push(Slot { start: record, rows, columns });
        record = record.saturating_add(rows * columns);
    }
    let count: usize = batch.iter().product();
    let mut records = Scratch::<T>::new(count.saturating_mul(record))?;
    let place = |slot: Slot, sizes: &[usize]| {
        let mut strides: Sizes =
            (1..=rank).map(|dim| batch[dim..].iter().product::<usize>() * record).collect();
        strides.extend([1, slot.rows].into_iter().take(sizes.len() - rank));
        Layout::new(sizes.into(), strides, 0).ok_or(OutOfMemory(usize::MAX))
    };
    for (input, &slot) in inputs.iter().zip(&slots) {
        let bytes = cast_slice_mut(&mut records[slot.start..]);
        copy(&mut ViewMut::new(bytes, &place(slot, input.sizes())?, T::DTYPE), *input);
    }

    let cost = record.saturating_mul(slots[0].rows.min(slots[0].columns) + 8);
    let failure = Mutex::new(None::<(usize, Error)>);
    pool::for_each_chunk(&mut records, TASK_COST.div_ceil(cost) * record, |start, chunk| {
        for (index, record) in (start / record..).zip(chunk.chunks_exact_mut(record)) {
            let outcome = match cost > LONG_COST && interrupt::current() != Stop::Never {
                true => run_on_copy(routine.clone(), slots.clone(), record),
                false => run(&*routine, &slots, record),
            };
            if let Err(error) = outcome {
                let mut failure = failure.lock().unwrap_or_else(PoisonError::into_inner);
                if failure.as_ref().is_none_or(|(earlier, _)| index < *earlier) {
                    *failure = Some((index, error));
                }
                return;
            }
        }
    });
    if let Some((index, error)) = failure.into_inner().unwrap_or_else(PoisonError::into_inner) {
        return Err(in_item(error, index, rank));
    }

    for (output, &slot) in outputs.iter_mut().zip(slots[..shared].iter().chain(&slots[inputs.len()..])) {
        let (bytes, layout) = (cast_slice_mut(&mut records[slot.start..]), place(slot, output.sizes())?);
        copy(output, View::new(bytes, &layout, T::DTYPE));
    }
    Ok(())
}

fn run<T>(routine: &Routine<T>, slots: &[Slot], mut record: &mut [T]) -> Result<()> {
    routine(&mut slots.iter().map_while(|&Slot { rows, columns, .. }| {
        Some(Matrix { data: record.split_off_mut(..rows * columns)?, rows, columns })
    }))
}

/// The routines cannot be stopped, so Ctrl-C leaves one behind with its copy.
fn run_on_copy<T: Element>(
    routine: Arc<Routine<T>>,
    slots: SmallVec<[Slot; 4]>,
    record: &mut [T],
) -> Result<()> {
    let mut copy = Scratch::new(record.len())?;
    copy.copy_from_slice(record);
    record.copy_from_slice(&interrupt::leaving_behind(move || {
        run(&*routine, &slots, &mut copy).map(|()| copy)
    })??);
    Ok(())
}

pub fn whole<T: Element>(number: usize) -> T {
    T::from_i64(number as i64)
}

/// The rows that pivots name, counted from zero.
pub fn swaps<T: Element>(pivots: &[T], rows: usize) -> Result<Vec<usize>> {
    let row = |pivot: i64| {
        ensure!((1..=rows as i64).contains(&pivot), Runtime, "a pivot must be from 1 to {rows}, not {pivot}");
        Ok(pivot as usize - 1)
    };
    pivots.iter().map(|pivot| row(pivot.cast())).collect()
}

pub fn refusal(failure: Failure) -> Error {
    match failure {
        Failure::NotFinite => error!(LinAlg, "the matrix must be finite, but holds NaN or infinity"),
        Failure::NoConvergence => error!(LinAlg, "the iteration failed to converge for this matrix"),
        Failure::BadPivot(pivot) => {
            error!(
                Runtime,
                "a pivot must name a row from 1, or be negative twice in a row, but one is {pivot}"
            )
        }
        Failure::OutOfMemory(bytes) => OutOfMemory(bytes).into(),
    }
}

//! The backward pass: a walk that finds the gradients of each step's products, and then large products.

use super::lanes::{factors, row_mut, walk_all};
use super::{Cell, Float, Layer, States, Weights, columns};
use crate::dispatch;
use crate::gemm::{Addend, Matrix, MatrixMut, Product};
use crate::memory::{OutOfMemory, Scratch};
use crate::pool::SharedSlice;

/// The gradients of a layer's results.
pub struct Arriving<'a, T> {
    pub output: &'a [T],
    pub last: States<&'a [T]>,
}

/// Where those of its operands go.
pub struct Gradients<'a, T> {
    /// Empty if it is not needed.
    pub input: &'a mut [T],
    pub initial: States<&'a mut [T]>,
    /// None at all if they are not needed.
    pub directions: Vec<Weights<&'a mut [T]>>,
}

/// Where the parts of a row of the walk's findings start. It begins with the gradient of the input's product.
#[derive(Clone, Copy)]
struct Places {
    /// The gradient of the recurrent product, which is the same one except in a GRU.
    recurrent: usize,
    /// What a projection took, and the gradient of what it gave.
    unprojected: usize,
    projected: usize,
    width: usize,
}

impl Places {
    fn new<T>(layer: &Layer<T>) -> Places {
        let recurrent = if layer.cell == Cell::Gru { layer.gates() } else { 0 };
        let unprojected = recurrent + layer.gates();
        let projected = unprojected + layer.unprojected();
        let width = if projected > unprojected { projected + layer.outputs } else { projected };
        Places { recurrent, unprojected, projected, width }
    }
}

pub fn run<T: Float>(
    layer: &Layer<T>,
    tape: &[T],
    arriving: Arriving<T>,
    gradients: Gradients<T>,
) -> Result<(), OutOfMemory> {
    let Layer { level, features, hidden, outputs, directions, .. } = *layer;
    let Gradients { input, initial, directions: mut by_weights } = gradients;
    if hidden == 0 {
        input.fill(T::ZERO);
        return Ok(());
    }
    let (rows, gates, places) = (layer.schedule.rows(), layer.gates(), Places::new(layer));
    let mut findings = Scratch::new((directions.len() * rows).saturating_mul(places.width))?;
    walk(layer, tape, arriving, initial, &mut findings)?;

    let fill = |out: &mut [T], left: Matrix<T>, right: Matrix<T>, addend: Addend<T>| {
        let out = MatrixMut::row_major(out, left.rows(), right.columns());
        Product::new(level, left, right).plus(addend).run(out)
    };
    for (direction, weights) in directions.iter().enumerate() {
        let findings = &findings[direction * rows * places.width..];
        let found = |first: usize, count: usize| columns(findings, rows, places.width, first, count);
        let (by_input, by_recurrent) = (found(0, gates), found(places.recurrent, gates));
        if !input.is_empty() {
            let earlier = if direction == 0 { Addend::None } else { Addend::Output(T::ONE) };
            fill(input, by_input, Matrix::row_major(weights.input, gates, features), earlier)?;
        }
        let Some(out) = by_weights.get_mut(direction) else { continue };
        let width = layer.tape_width();
        let states = columns(&tape[direction * rows * width..], rows, width, width - outputs, outputs);
        fill(out.input, by_input.t(), Matrix::row_major(layer.input, rows, features), Addend::None)?;
        fill(out.recurrent, by_recurrent.t(), states, Addend::None)?;
        if let Some([first, second]) = &mut out.biases {
            let one = [T::ONE];
            let ones = Matrix::new(&one, [1, rows], [0, 0]);
            fill(first, ones, by_input, Addend::None)?;
            if places.recurrent == 0 {
                second.copy_from_slice(first);
            } else {
                fill(second, ones, by_recurrent, Addend::None)?;
            }
        }
        if let Some(out) = &mut out.projection {
            fill(out, found(places.projected, outputs).t(), found(places.unprojected, hidden), Addend::None)?;
        }
    }
    Ok(())
}

fn walk<T: Float>(
    layer: &Layer<T>,
    tape: &[T],
    arriving: Arriving<T>,
    initial: States<&mut [T]>,
    findings: &mut [T],
) -> Result<(), OutOfMemory> {
    let Layer { level, cell, hidden, outputs, directions, .. } = *layer;
    let (rows, gates, width, places) =
        (layer.schedule.rows(), layer.gates(), layer.tape_width(), Places::new(layer));
    let (factors, [_, remembered]) = (factors(layer, false)?, layer.state_widths());
    let findings = SharedSlice::new(findings);
    let bypass = if cell == Cell::Gru { Addend::Output(T::ONE) } else { Addend::None };
    walk_all(layer, arriving.last, initial, &|lane, [state, memory]| {
        let (direction, (recurrent, projection)) = (lane.direction, &factors[lane.direction]);
        let mut room = Scratch::<T>::new(lane.members() * (gates + layer.unprojected()))?;
        let (sums, unprojected) = room.split_at_mut(lane.members() * gates);
        for (step, count) in lane.steps(true) {
            for (member, state) in state.chunks_exact_mut(outputs).take(count).enumerate() {
                let start = (lane.row(step, member) * directions.len() + direction) * outputs;
                state.iter_mut().zip(&arriving.output[start..]).for_each(|(sum, &grad)| *sum += grad);
            }
            if let Some(projection) = projection {
                projection.multiply(lane, step, state, Addend::None, unprojected)?;
            }
            dispatch!(level, _ => for member in 0..count {
                let row = direction * rows + lane.row(step, member);
                // SAFETY: no other lane has this direction of this row.
                let found = unsafe { findings.slice(row * places.width..(row + 1) * places.width) };
                let (found, projected) = found.split_at_mut(places.projected);
                let (found, result) = found.split_at_mut(places.unprojected);
                let mut grad = row_mut(state, member, outputs);
                if projection.is_some() {
                    projected.copy_from_slice(grad);
                    grad = row_mut(unprojected, member, hidden);
                }
                let memory = row_mut(memory, member, remembered);
                cell.backward(&tape[row * width..][..width], grad, memory, found, result);
                row_mut(sums, member, gates).copy_from_slice(&found[places.recurrent..]);
            });
            recurrent.multiply(lane, step, sums, bypass, state)?;
        }
        Ok(())
    })
}

//! The forward pass.

use super::lanes::{factors, row_mut, walk_all};
use super::{Float, Layer, States};
use crate::dispatch;
use crate::gemm::{Addend, Matrix, MatrixMut, Product};
use crate::memory::{OutOfMemory, Scratch};
use crate::pool::SharedSlice;

fn bias<T: Float>(biases: Option<[&[T]; 2]>, which: usize, rows: usize) -> Addend<'_, T> {
    biases.map_or(Addend::None, |biases| {
        Addend::Matrix(T::ONE, Matrix::new(biases[which], [rows, biases[which].len()], [0, 1]))
    })
}

pub fn run<T: Float>(
    layer: &Layer<T>,
    initial: States<&[T]>,
    output: &mut [T],
    last: States<&mut [T]>,
    tape: &mut [T],
) -> Result<(), OutOfMemory> {
    let Layer { level, cell, features, hidden, outputs, directions, .. } = *layer;
    let (rows, gates, width) = (layer.schedule.rows(), layer.gates(), layer.tape_width());
    if hidden == 0 {
        return Ok(());
    }
    let input = Matrix::row_major(layer.input, rows, features);
    for (direction, weights) in directions.iter().enumerate() {
        Product::new(level, input, Matrix::row_major(weights.input, gates, features).t())
            .plus(bias(weights.biases, 0, rows))
            .run(MatrixMut::new(row_mut(tape, direction, rows * width), [rows, gates], width))?;
    }

    let (factors, [_, remembered]) = (factors(layer, true)?, layer.state_widths());
    let (tape, output) = (SharedSlice::new(tape), SharedSlice::new(output));
    walk_all(layer, initial, last, &|lane, [state, memory]| {
        let (direction, (recurrent, projection)) = (lane.direction, &factors[lane.direction]);
        let mut room = Scratch::<T>::new(lane.members() * (gates + layer.unprojected()))?;
        let (sums, unprojected) = room.split_at_mut(lane.members() * gates);
        for (step, count) in lane.steps(false) {
            recurrent.multiply(lane, step, state, bias(directions[direction].biases, 1, count), sums)?;
            dispatch!(level, _ => for member in 0..count {
                let start = (direction * rows + lane.row(step, member)) * width;
                // SAFETY: no other lane has this direction of this row.
                let tape = unsafe { tape.slice(start..start + width) };
                let state = row_mut(state, member, outputs);
                tape[width - outputs..].copy_from_slice(state);
                let result = if projection.is_some() { row_mut(unprojected, member, hidden) } else { state };
                cell.forward(tape, row_mut(sums, member, gates), row_mut(memory, member, remembered), result);
            });
            if let Some(projection) = projection {
                projection.multiply(lane, step, unprojected, Addend::None, state)?;
            }
            for (member, state) in state.chunks_exact(outputs).take(count).enumerate() {
                let start = (lane.row(step, member) * directions.len() + direction) * outputs;
                // SAFETY: as above.
                unsafe { output.slice(start..start + outputs) }.copy_from_slice(state);
            }
        }
        Ok(())
    })
}

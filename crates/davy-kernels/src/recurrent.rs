//! One recurrent layer, in one or both directions, and its gradients.
//!
//! All that does not depend on the step before is a large matrix product over every row. The rest is a
//! walk through the [`Schedule`]: one small product for each step, and then the gates of each row.

mod backward;
mod cell;
mod forward;
mod lanes;
mod schedule;
mod squash;
#[cfg(test)]
mod tests;

pub use backward::{Arriving, Gradients};
pub use cell::Cell;
pub use schedule::{Refused, Schedule};

use crate::gemm::{self, Matrix};
use crate::math;
use crate::memory::OutOfMemory;
use crate::simd::Level;

trait Float: gemm::Real + math::Real {}
impl<T: gemm::Real + math::Real> Float for T {}

/// The parameters of one direction, or their gradients, in PyTorch's shapes.
pub struct Weights<S> {
    pub input: S,
    pub recurrent: S,
    /// That of the input's product, and that of the recurrent one.
    pub biases: Option<[S; 2]>,
    pub projection: Option<S>,
}

/// The hidden state, `[directions, sequences, outputs]`, and an LSTM's memory, `[directions, sequences,
/// hidden]`. Other cells have an empty memory.
pub type States<S> = [S; 2];

/// The operands of a layer. All are row-major.
pub struct Layer<'a, T> {
    pub level: Level,
    pub cell: Cell,
    pub schedule: &'a Schedule,
    pub features: usize,
    pub hidden: usize,
    /// The width of the hidden state: `hidden`, unless it is projected.
    pub outputs: usize,
    /// `[rows, features]`.
    pub input: &'a [T],
    /// The second, if there is one, runs from the end of each sequence.
    pub directions: &'a [Weights<&'a [T]>],
}

impl<T> Layer<'_, T> {
    /// The width of all gates together.
    fn gates(&self) -> usize {
        self.cell.gates() * self.hidden
    }

    /// The tape has a row of this width for each direction and row of the input: what the cell keeps, and
    /// then the hidden state that the step started from.
    fn tape_width(&self) -> usize {
        self.cell.kept() * self.hidden + self.outputs
    }

    fn state_widths(&self) -> States<usize> {
        [self.outputs, if self.cell == Cell::Lstm { self.hidden } else { 0 }]
    }

    /// The width of a cell's result where a projection follows, and otherwise zero.
    fn unprojected(&self) -> usize {
        if self.directions[0].projection.is_some() { self.hidden } else { 0 }
    }
}

/// Some neighbouring columns of `rows` rows that are `stride` apart.
fn columns<T>(data: &[T], rows: usize, stride: usize, first: usize, count: usize) -> Matrix<'_, T> {
    Matrix::new(data.get(first..).unwrap_or_default(), [rows, count], [stride, 1])
}

// Not generic, so that the loops are compiled in this crate, which every profile optimises.
macro_rules! entry_points {
    ($($type:ty),*) => {$(
        impl Layer<'_, $type> {
            /// Fills `output`, `[rows, directions * outputs]`, the final states and the tape.
            pub fn forward(
                &self,
                initial: States<&[$type]>,
                output: &mut [$type],
                last: States<&mut [$type]>,
                tape: &mut [$type],
            ) -> Result<(), OutOfMemory> {
                forward::run(self, initial, output, last, tape)
            }

            pub fn backward(
                &self,
                tape: &[$type],
                arriving: Arriving<$type>,
                gradients: Gradients<$type>,
            ) -> Result<(), OutOfMemory> {
                backward::run(self, tape, arriving, gradients)
            }
        }
    )*};
}

entry_points!(f32, f64);

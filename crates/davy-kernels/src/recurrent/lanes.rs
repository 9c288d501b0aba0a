//! The sharing of a walk among threads. No sequence's bits depend on how it is shared.

use super::{Float, Layer, Schedule, States};
use crate::gemm::{Addend, Matrix, MatrixMut, Packed, Product, TASK_COST};
use crate::memory::{OutOfMemory, Scratch};
use crate::pool::{self, SharedSlice};
use crate::simd::Level;

/// Larger weights do not stay in one core's cache.
const CACHED_BYTES: usize = 512 << 10;

/// One direction of the sequences whose ranks are `first`, `first + stride` and so on. Lanes never wait for
/// each other, and no two have the same direction of a row or of a sequence.
pub struct Lane<'a> {
    schedule: &'a Schedule,
    pub direction: usize,
    first: usize,
    stride: usize,
    /// Whether it is the only one running, so that threads should share each of its products.
    alone: bool,
}

impl Lane<'_> {
    /// How many of the first `ranks` are its own.
    fn share(&self, ranks: usize) -> usize {
        ranks.saturating_sub(self.first).div_ceil(self.stride)
    }

    pub fn members(&self) -> usize {
        self.share(self.schedule.sequences())
    }

    /// The steps that it has a part in, each with the number of its members that reach it.
    pub fn steps(&self, backward: bool) -> impl Iterator<Item = (usize, usize)> {
        let (steps, descending) = (self.schedule.steps(), backward != (self.direction == 1));
        (0..steps)
            .inspect(|_| crate::interrupt::poll())
            .map(move |index| if descending { steps - 1 - index } else { index })
            .map(|step| (step, self.share(self.schedule.active(step))))
            .filter(|&(_, count)| count > 0)
    }

    #[inline(always)]
    pub fn row(&self, step: usize, member: usize) -> usize {
        self.schedule.row(step, self.first + member * self.stride)
    }

    fn state_start(&self, member: usize, width: usize) -> usize {
        let sequence = self.schedule.sequence(self.first + member * self.stride);
        (self.direction * self.schedule.sequences() + sequence) * width
    }

    /// Its members' part of a state.
    pub fn take<T: Float>(&self, state: &[T], width: usize) -> Result<Scratch<T>, OutOfMemory> {
        let mut own = Scratch::new(self.members() * width)?;
        for (member, row) in own.chunks_exact_mut(width.max(1)).enumerate() {
            row.copy_from_slice(&state[self.state_start(member, width)..][..width]);
        }
        Ok(own)
    }

    fn put<T: Float>(&self, own: &[T], state: &SharedSlice<T>, width: usize) {
        for (member, row) in own.chunks_exact(width.max(1)).enumerate() {
            let start = self.state_start(member, width);
            // SAFETY: no other lane has this direction of this sequence.
            unsafe { state.slice(start..start + width) }.copy_from_slice(row);
        }
    }
}

/// Takes a lane from the first to the last of its steps, changing its members' states.
type Walk<'a, T> = dyn Fn(&Lane, States<&mut [T]>) -> Result<(), OutOfMemory> + Sync + 'a;

/// Whether the weights of the steps are packed. With few rows that would cost more than it saves.
fn packs(schedule: &Schedule) -> bool {
    schedule.steps() > 1 && schedule.active(1) > 1 && schedule.rows() >= 24
}

/// Cuts the layer into lanes, and walks each of them from the states `from`, which leaves those in `to`.
pub fn walk_all<T: Float>(
    layer: &Layer<T>,
    from: States<&[T]>,
    to: States<&mut [T]>,
    walk: &Walk<T>,
) -> Result<(), OutOfMemory> {
    let (schedule, threads, directions) = (layer.schedule, pool::threads(), layer.directions.len());
    let weights = layer.gates() * layer.outputs;
    let cached = weights * size_of::<T>() <= CACHED_BYTES;
    let tasks = schedule.rows().saturating_mul(weights) / TASK_COST;
    // Each lane reads all the weights in each step, so it needs enough rows to use them on.
    let most =
        if packs(schedule) { schedule.rows() / schedule.steps() / if cached { 3 } else { 18 } } else { 1 };
    let stride = threads.div_ceil(directions).min(most).min(tasks).max(1);
    let alone = !cached && 2 * directions * stride <= threads;
    let stride = if alone { 1 } else { stride };
    let (lanes, widths, to) = (directions * stride, layer.state_widths(), to.map(SharedSlice::new));
    pool::try_for_each_range(lanes, if alone || tasks == 0 { lanes } else { 1 }, |mut indices| {
        indices.try_for_each(|index| {
            let lane = Lane { schedule, direction: index / stride, first: index % stride, stride, alone };
            let (mut hidden, mut memory) = (lane.take(from[0], widths[0])?, lane.take(from[1], widths[1])?);
            walk(&lane, [&mut hidden, &mut memory])?;
            lane.put(&hidden, &to[0], widths[0]);
            lane.put(&memory, &to[1], widths[1]);
            Ok(())
        })
    })
}

/// A matrix that every step multiplies by.
pub struct Factor<'a, T> {
    level: Level,
    matrix: Matrix<'a, T>,
    packed: Option<Packed<'a, T>>,
}

impl<'a, T: Float> Factor<'a, T> {
    pub fn new(layer: &Layer<T>, matrix: Matrix<'a, T>) -> Result<Self, OutOfMemory> {
        let packed = packs(layer.schedule).then(|| Packed::new(layer.level, matrix)).transpose()?;
        Ok(Factor { level: layer.level, matrix, packed })
    }

    /// `out = left * self + addend`, for the members of `lane` that reach `step`.
    pub fn multiply(
        &self,
        lane: &Lane,
        step: usize,
        left: &[T],
        addend: Addend<T>,
        out: &mut [T],
    ) -> Result<(), OutOfMemory> {
        let active = lane.schedule.active(step);
        let left = Matrix::row_major(left, lane.share(active), self.matrix.rows());
        let out = MatrixMut::row_major(out, left.rows(), self.matrix.columns());
        match &self.packed {
            // The choice follows the whole step, not the lane, since the two round differently.
            Some(packed) if active > 1 => packed.multiply(left, addend, out, lane.alone),
            _ => Product::new(self.level, left, self.matrix).plus(addend).run(out)?,
        }
        Ok(())
    }
}

/// The recurrent weights of one direction, and its projection.
pub type Factors<'a, T> = (Factor<'a, T>, Option<Factor<'a, T>>);

/// Those of each direction. The forward pass has them `transposed`.
pub fn factors<'a, T: Float>(
    layer: &Layer<'a, T>,
    transposed: bool,
) -> Result<Vec<Factors<'a, T>>, OutOfMemory> {
    let factor = |data: &'a [T], rows: usize, columns: usize| {
        let matrix = Matrix::row_major(data, rows, columns);
        Factor::new(layer, if transposed { matrix.t() } else { matrix })
    };
    let both = layer.directions.iter().map(|weights| {
        let projection = weights.projection.map(|data| factor(data, layer.outputs, layer.hidden));
        Ok((factor(weights.recurrent, layer.gates(), layer.outputs)?, projection.transpose()?))
    });
    both.collect()
}

/// Row `index` of a matrix of this width.
#[inline(always)]
pub fn row_mut<T>(data: &mut [T], index: usize, width: usize) -> &mut [T] {
    &mut data[index * width..][..width]
}

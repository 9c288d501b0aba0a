//! A few rows times weights in a narrow float type, which are widened a few columns at a time. To
//! widen them all first would move five times as many bytes.

use bytemuck::cast_slice_mut;

use super::job::{Job, Source};
use super::matrix::View;
use super::{Addend, Matrix, MatrixMut, Packer, Product, plan};
use crate::dtype::{DType, convert};
use crate::memory::{OutOfMemory, Scratch};
use crate::pool;
use crate::simd::Level;

/// Columns that are widened together.
const CHUNK: usize = 16;

/// `out = left * right + addend`, where `right` holds contiguous columns of type `dtype`.
pub fn times_narrow_columns(
    level: Level,
    left: Matrix<f32>,
    (right, dtype): (&[u8], DType),
    addend: Addend<f32>,
    out: MatrixMut<f32>,
) -> Result<(), OutOfMemory> {
    let unused: &Packer<f32> = &|_, _, _, _| unreachable!("each part gets its own columns");
    let job = Job::new(&Product::packed(level, left, unused).plus(addend), out);
    let column_bytes = job.depth * dtype.size();
    let grain = CHUNK * (4 * plan::TASK_COST).div_ceil(plan::cost(job.rows, CHUNK, job.depth));
    pool::try_for_each_range(job.columns, grain, |columns| {
        let mut wide = Scratch::<f32>::new(job.depth.saturating_mul(CHUNK))?;
        for start in columns.clone().step_by(CHUNK) {
            let end = columns.end.min(start + CHUNK);
            let wide = &mut wide[..(end - start) * job.depth];
            convert(
                &right[start * column_bytes..end * column_bytes],
                dtype,
                cast_slice_mut(wide),
                DType::Float32,
            );
            let right = Source::View(View::row_major(wide.as_mut_ptr(), job.depth).t());
            plan::run_serial(&Job { right, ..job.part(0..job.rows, start..end) });
        }
        Ok(())
    })
}

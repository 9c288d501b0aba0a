//! A few rows times weights in a narrow float type, which are widened a few columns at a time. To
//! widen them all first would move five times as many bytes.

use bytemuck::{cast_slice, cast_slice_mut};

use super::job::{Job, Source};
use super::matrix::View;
use super::{Addend, Matrix, MatrixMut, Product, bfloat, plan};
use crate::dtype::{DType, convert};
use crate::memory::{OutOfMemory, Scratch};
use crate::pool;
use crate::simd::Level;

/// Up to this many rows, bfloat16 is widened in registers, again for every two rows.
const IN_REGISTERS: usize = 4;

/// `out = left * right + addend`, where `right` holds contiguous columns of type `dtype`.
pub fn times_narrow_columns(
    level: Level,
    left: Matrix<f32>,
    (right, dtype): (&[u8], DType),
    addend: Addend<f32>,
    out: MatrixMut<f32>,
) -> Result<(), OutOfMemory> {
    // Each part puts its own columns in the place of these.
    let zeros = Matrix::new(&[0.0], [left.columns(), out.columns], [0, 0]);
    let job = Job::new(&Product::new(level, left, zeros).plus(addend), out);
    if dtype == DType::BFloat16 && job.rows <= IN_REGISTERS {
        return bfloat::run(&job, cast_slice(right));
    }
    // Many rows are packed once for each chunk of columns.
    let chunk = if job.rows <= 8 { 16 } else { 96 };
    let column_bytes = job.depth * dtype.size();
    let grain = chunk * (4 * plan::TASK_COST).div_ceil(plan::cost(job.rows, chunk, job.depth));
    pool::try_for_each_range(job.columns, grain, |columns| {
        let mut wide = Scratch::<f32>::new(job.depth.saturating_mul(chunk))?;
        for start in columns.clone().step_by(chunk) {
            let end = columns.end.min(start + chunk);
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

//! The choice of method, and the sharing of work among threads.
//!
//! The order of every sum follows from the whole job's shape and strides. The thread count only
//! moves the borders between parts of the output, by whole panels, which changes no bit.

use std::ops::Range;

use super::blocked::{self, Blocking};
use super::job::{Job, Source, Target};
use super::matrix::View;
use super::pack::copy_view;
use super::tile::{ROWS, panel_width};
use super::{Finished, Real, axpy, bands, dots, plain};
use crate::memory::{OutOfMemory, Scratch};
use crate::pool;

/// The least [`cost`] that is worth handing to another thread.
pub const TASK_COST: usize = 1 << 17;
/// Up to this many multiplications, scalar loops finish before a method could be chosen.
const TINY: usize = 128;
/// From this many elements, a matrix that is used for a few rows is streamed.
const STREAMED: usize = 1 << 13;

/// Multiplications, plus an allowance for moving the operands and the result.
pub fn cost(rows: usize, columns: usize, depth: usize) -> usize {
    rows.saturating_add(4).saturating_mul(columns.saturating_add(4)).saturating_mul(depth.saturating_add(4))
}

#[derive(Clone, Copy)]
enum Method {
    Dots,
    Axpy,
    Streamed,
    Blocked(Blocking),
}

impl Method {
    /// The method, and the job turned the way that suits it.
    #[inline]
    fn choose<'a, T: Real>(job: &Job<'a, T>) -> (Method, Job<'a, T>) {
        let narrow = job.columns < job.rows && (job.columns == 1 || (job.columns <= 4 && job.depth >= 32));
        let job = job.t().filter(|_| narrow).unwrap_or(*job);
        if let Source::View(right) = job.right {
            if right.row_stride == 1 && job.depth >= 16 && job.rows <= dots::MAX_ROWS.min(job.depth / 8) {
                return (Method::Dots, job);
            }
            if right.column_stride == 1
                && job.rows <= 16
                && job.columns >= 64
                && job.depth.saturating_mul(job.columns) >= STREAMED
            {
                return (if job.rows <= axpy::MAX_ROWS { Method::Axpy } else { Method::Streamed }, job);
            }
            // Transposing a small output is cheaper than packing a large right operand.
            if right.row_stride == 1
                && job.rows <= 64
                && job.depth.min(job.columns) >= 4 * job.rows
                && let Some(job) = job.t()
            {
                return (Method::Blocked(Blocking::new(&job)), job);
            }
        }
        (Method::Blocked(Blocking::new(&job)), job)
    }

    fn run<T: Real>(self, job: &Job<T>) {
        match self {
            _ if job.rows == 0 || job.columns == 0 => {}
            Method::Dots => dots::run(job),
            Method::Axpy => axpy::run(job),
            Method::Streamed => blocked::run(job, Blocking::STREAMING),
            Method::Blocked(blocking) => blocked::run(job, blocking),
        }
    }

    /// The number of slabs that the depth is cut into, each summed apart from the others.
    fn slabs<T>(self, job: &Job<T>) -> usize {
        let thinnest = match self {
            // Each thread then reads one stretch of memory.
            Method::Axpy | Method::Streamed if job.columns <= 4096 => (32 * job.rows).max(128),
            _ => job.rows.max(job.columns).saturating_mul(8).max(256),
        };
        let most = (job.depth / thinnest).min(cost(job.rows, job.columns, job.depth) / TASK_COST);
        1 << most.clamp(1, 32).ilog2()
    }

    /// The numbers of parts that the rows and the columns are cut into.
    fn grid<T: Real>(self, job: &Job<T>, threads: usize) -> [usize; 2] {
        let width = panel_width::<T>(job.level);
        let panels = job.columns.div_ceil(width);
        let Method::Blocked(blocking) = self else {
            let parts = match self {
                Method::Dots if threads > 1 => threads * (job.columns / threads / 512).clamp(1, 8),
                _ => threads,
            };
            return [1, parts.min(panels)];
        };
        let grids = (1..=threads)
            .filter(|&down| threads.is_multiple_of(down))
            .map(|down| [down, job.columns.div_ceil(blocking.columns).next_multiple_of(threads / down)]);
        // Each part packs its own columns, which takes about as long as eight rows do.
        let time = |&[down, across]: &[usize; 2]| {
            let columns = panels.div_ceil(threads / down) * width + 2 * across * down / threads;
            (job.rows.div_ceil(down) + 8).saturating_mul(columns)
        };
        grids.min_by_key(time).unwrap_or([1, 1])
    }
}

#[inline]
fn is_tiny<T>(job: &Job<T>) -> bool {
    let multiplications = job.rows.saturating_mul(job.columns).saturating_mul(job.depth);
    multiplications == 0
        || (multiplications <= TINY && job.depth < 32 && matches!(job.right, Source::View(_)))
}

pub fn run_serial<T: Real>(job: &Job<T>) {
    if is_tiny(job) {
        return if job.columns > 0 {
            plain::run_serial(job)
        };
    }
    let (method, job) = Method::choose(job);
    method.run(&job);
}

pub fn run<T: Real>(job: &Job<T>, threads: usize) -> Result<(), OutOfMemory> {
    let tasks = cost(job.rows, job.columns, job.depth) / TASK_COST;
    if tasks < 2 || is_tiny(job) {
        run_serial(job);
        return Ok(());
    }
    let (method, job) = Method::choose(job);
    if let Method::Blocked(blocking) = method
        && blocking.would_repack_left(&job)
    {
        let mut copy = transposed_left(&job, threads)?;
        return run(&Job { left: View::row_major(copy.as_mut_ptr(), job.depth), ..job }, threads);
    }
    let (threads, slabs) = (threads.min(tasks), method.slabs(&job));
    let [down, across] = method.grid(&job, threads.div_ceil(slabs));
    if let Method::Blocked(blocking) = method
        && threads > 1
        && slabs == 1
        && blocking.packs_right()
    {
        return bands::run(&job, blocking, [down, across], threads, &|_| {});
    }
    let size = job.rows * job.columns;
    let mut partial_sums = if slabs > 1 { Some(Scratch::<T>::new(slabs * size)?) } else { None };
    let sums = partial_sums.as_mut().map(|sums| View::row_major(sums.as_mut_ptr(), job.columns));
    let task = |index: usize| {
        let (slab, part) = (index / (down * across), index % (down * across));
        let target = sums.map_or(job.target, |sums| Target {
            out: sums.from(slab * job.rows, 0),
            alpha: T::from_i64(1),
            addend: None,
        });
        let rows = share(job.rows, ROWS, part / across, down);
        let columns = share(job.columns, panel_width::<T>(job.level), part % across, across);
        method.run(&job.slab(share(job.depth, 16, slab, slabs), target).part(rows, columns));
    };
    if threads == 1 {
        (0..slabs * down * across).for_each(task);
    } else {
        pool::for_each(slabs * down * across, task);
    }
    if let Some(mut sums) = partial_sums {
        add_slabs(&job, &mut sums);
    }
    Ok(())
}

/// The left operand with contiguous rows.
fn transposed_left<T: Real>(job: &Job<T>, threads: usize) -> Result<Scratch<T>, OutOfMemory> {
    const BAND: usize = 64;
    let mut copy = Scratch::new(job.rows * job.depth)?;
    let grain = if threads > 1 { BAND } else { job.rows } * job.depth;
    pool::for_each_chunk(&mut copy, grain, |start, part| {
        for (band, first) in part.chunks_mut(BAND * job.depth).zip((start / job.depth..).step_by(BAND)) {
            let (from, to) = (job.left.from(first, 0), View::row_major(band.as_mut_ptr(), job.depth));
            // SAFETY: the band's rows lie within the job; see Note [Jobs are valid].
            unsafe { copy_view(job.level, from, band.len() / job.depth, job.depth, to) };
        }
    });
    Ok(copy)
}

/// Runs a job whose right operand is one block wide, and says whether this is one. The rows of any other
/// are complete only at its end. The bits are those of [`run`].
pub fn run_in_bands<T: Real>(job: &Job<T>, threads: usize, finished: &Finished) -> bool {
    let tasks = cost(job.rows, job.columns, job.depth) / TASK_COST;
    if tasks < 2 || is_tiny(job) {
        return false;
    }
    let (method @ Method::Blocked(blocking), turned) = Method::choose(job) else { return false };
    let [down, across] = method.grid(job, threads.min(tasks));
    let upright = turned.target.out.column_stride == 1 && turned.rows == job.rows;
    if !upright || across > 1 || job.columns > blocking.columns || method.slabs(job) > 1 {
        return false;
    }
    bands::run(job, blocking, [down, 1], down, finished).is_ok()
}

/// Part `index` of `len` when it is cut evenly into `parts`, at multiples of `unit`.
pub fn share(len: usize, unit: usize, index: usize, parts: usize) -> Range<usize> {
    let border =
        |index: usize| len.min((len.div_ceil(unit) as u128 * index as u128 / parts as u128) as usize * unit);
    border(index)..border(index + 1)
}

fn add_slabs<T: Real>(job: &Job<T>, sums: &mut [T]) {
    let (total, rest) = sums.split_at_mut(job.rows * job.columns);
    for slab in rest.chunks_exact(total.len()) {
        total.iter_mut().zip(slab).for_each(|(total, &sum)| *total += sum);
    }
    job.finish(total);
}

//! Prints, as JSON, the most float32 operations and bytes of memory that all cores get through in a second.

#![forbid(unsafe_code)]

use std::hint::black_box;
use std::thread;
use std::time::Instant;

use fearless_simd::{Level, Simd, SimdBase, SimdFloat, dispatch};

/// Enough independent sums to hide the latency of two multipliers.
const SUMS: usize = 12;
const STEPS: usize = 2_000_000;
/// Each thread reads this many elements, in this many streams.
const ELEMENTS: usize = 1 << 26;
const STREAMS: usize = 4;

#[inline(always)]
fn multiply<S: Simd>(simd: S) -> usize {
    let factor = S::f32s::splat(simd, black_box(0.5));
    let mut sums = black_box([factor; SUMS]);
    for _ in 0..STEPS {
        for sum in &mut sums {
            *sum = sum.mul_add(factor, factor);
        }
    }
    black_box(sums);
    2 * STEPS * SUMS * S::f32s::LEN
}

#[inline(always)]
fn read<S: Simd>(simd: S, data: &[f32]) -> usize {
    let (lanes, length) = (S::f32s::LEN, data.len() / STREAMS);
    let mut sums = [S::f32s::splat(simd, 0.0); STREAMS];
    for start in (0..length).step_by(lanes) {
        for (stream, sum) in sums.iter_mut().enumerate() {
            *sum += S::f32s::from_slice(simd, &data[stream * length + start..][..lanes]);
        }
    }
    black_box(sums);
    size_of_val(data)
}

/// The best rate of 40 rounds, in each of which a thread works on each of `shares`.
fn best(shares: &[Vec<f32>], work: fn(&[f32]) -> usize) -> f64 {
    let round = |_| {
        let start = Instant::now();
        let done: usize = thread::scope(|scope| {
            let threads = Vec::from_iter(shares.iter().map(|share| scope.spawn(move || work(share))));
            threads.into_iter().map(|thread| thread.join().expect("the loops do not panic")).sum()
        });
        done as f64 / start.elapsed().as_secs_f64()
    };
    (0..40).map(round).fold(0.0, f64::max)
}

fn main() {
    let shares = vec![vec![1.0; ELEMENTS]; thread::available_parallelism().map_or(1, usize::from)];
    let operations = best(&shares, |_| (0..8).map(|_| dispatch!(Level::new(), simd => multiply(simd))).sum());
    let bytes = best(&shares, |data| dispatch!(Level::new(), simd => read(simd, data)));
    println!(r#"{{"operations": {operations:.0}, "bytes": {bytes:.0}}}"#);
}

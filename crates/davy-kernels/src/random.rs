//! PyTorch's CPU random numbers: the same seed gives the same stream.
//!
//! How many words each value takes, and which of their bits, is therefore fixed. Every function
//! fills a contiguous `output` of `dtype` in order.

mod engine;
mod normal;
mod rejection;

use bytemuck::{cast_slice, cast_slice_mut};
use serde::{Deserialize, Serialize};

pub use self::engine::Engine;
pub use self::normal::{log_normal, normal_in_blocks, normal_in_turn};
pub use self::rejection::{binomial, gamma, poisson};
use crate::dtype::{DType, Element, bf16, convert, f16};
use crate::simd::Level;
use crate::{dispatch, with_real};

/// Values that are made at a time.
const TILE: usize = 256;
const MANTISSA: u64 = (1 << 53) - 1;

/// A number in `[0, 1)`.
#[inline(always)]
fn unit_f32(word: u32) -> f32 {
    (word & 0xff_ffff) as i32 as f32 / (1 << 24) as f32
}

/// A number in `[0, 1)`.
#[inline(always)]
fn unit_f64(words: u64) -> f64 {
    (words & MANTISSA) as i64 as f64 / (1u64 << 53) as f64
}

/// Has `make` produce tiles of `T`, and stores them as `dtype`.
fn fill<T: Element>(output: &mut [u8], dtype: DType, make: &mut dyn FnMut(&mut [T])) {
    if dtype == T::DTYPE {
        return cast_slice_mut(output).chunks_mut(TILE).for_each(make);
    }
    let mut tile = [T::zeroed(); TILE];
    for output in output.chunks_mut(TILE * dtype.size()) {
        let tile = &mut tile[..output.len() / dtype.size()];
        make(tile);
        convert(cast_slice(tile), T::DTYPE, output, dtype);
    }
}

/// Fills `output` with a function of one word each.
fn from_words<T: Element>(engine: &mut Engine, output: &mut [u8], dtype: DType, value: impl Fn(u32) -> T) {
    let (level, mut words) = (Level::current(), [0; TILE]);
    fill(output, dtype, &mut |tile: &mut [T]| {
        engine.fill(level, &mut words[..tile.len()]);
        dispatch!(level, _ => {
            for (slot, &word) in tile.iter_mut().zip(&words) {
                *slot = value(word);
            }
        });
    });
}

/// Fills `output` with a function of two words each.
fn from_pairs<T: Element>(engine: &mut Engine, output: &mut [u8], dtype: DType, value: impl Fn(u64) -> T) {
    let (level, mut pairs) = (Level::current(), [0u64; TILE]);
    fill(output, dtype, &mut |tile: &mut [T]| {
        engine.fill(level, cast_slice_mut(&mut pairs[..tile.len()]));
        dispatch!(level, _ => {
            for (slot, &pair) in tile.iter_mut().zip(&pairs) {
                // The first word is the high one.
                *slot = value(if cfg!(target_endian = "little") { pair.rotate_left(32) } else { pair });
            }
        });
    });
}

/// Numbers in `[from, to)`, of a floating type. One that rounds up to `to` becomes `from`.
pub fn uniform(engine: &mut Engine, from: f64, to: f64, output: &mut [u8], dtype: DType) {
    if dtype == DType::Float64 {
        return from_pairs(engine, output, dtype, move |pair| {
            let value = unit_f64(pair).mul_add(to - from, from);
            if value == to { from } else { value }
        });
    }
    let (from, to) = (from as f32, to as f32);
    from_words(engine, output, dtype, move |word| {
        let value = unit_f32(word).mul_add(to - from, from);
        if value == to { from } else { value }
    });
    let [from, to] = match dtype {
        DType::Float16 => [from, to].map(|x| f16::from_f32(x).to_bits()),
        DType::BFloat16 => [from, to].map(|x| bf16::from_f32(x).to_bits()),
        _ => return,
    };
    cast_slice_mut(output).iter_mut().for_each(|x: &mut u16| *x = if *x == to { from } else { *x });
}

/// The integers that [`integers`] draws from.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    pub first: i64,
    /// How many there are; zero stands for 2^64.
    pub count: u64,
    /// Whether a value takes two words. It must if `count` does not fit in one.
    pub wide: bool,
}

pub fn integers(engine: &mut Engine, span: Span, output: &mut [u8], dtype: DType) {
    let Span { first, count, wide } = span;
    if wide {
        let value = move |pair: u64| first.wrapping_add_unsigned(pair.checked_rem(count).unwrap_or(pair));
        return from_pairs(engine, output, dtype, value);
    }
    let count = u32::try_from(count).expect("a narrow span fits in a word");
    from_words(engine, output, dtype, move |word| first.wrapping_add((word % count).into()));
}

/// `hit` with probability `p`, and otherwise zero.
pub fn bernoulli(engine: &mut Engine, p: f64, hit: f64, output: &mut [u8], dtype: DType) {
    // The same test as `unit_f64(pair) < p`, in integers.
    let limit = (p * (1u64 << 53) as f64).ceil() as i64;
    let hits = move |pair: u64| ((pair & MANTISSA) as i64) < limit;
    if dtype == DType::Float64 {
        return from_pairs(engine, output, dtype, move |pair| if hits(pair) { hit } else { 0.0 });
    }
    let hit = hit as f32;
    from_pairs(engine, output, dtype, move |pair| if hits(pair) { hit } else { 0.0 });
}

/// Ones, each with its own probability, and otherwise zeros. `p_dtype` is `f32` or `f64`.
pub fn bernoulli_each(engine: &mut Engine, p: &[u8], p_dtype: DType, output: &mut [u8], dtype: DType) {
    assert_eq!(p.len() / p_dtype.size(), output.len() / dtype.size());
    with_real!(p_dtype, P => {
        let mut tiles = cast_slice::<_, P>(p).chunks(TILE);
        fill(output, dtype, &mut |tile: &mut [P]| {
            uniform(engine, 0.0, 1.0, cast_slice_mut(tile), p_dtype);
            let p = tiles.next().unwrap_or_default();
            tile.iter_mut().zip(p).for_each(|(x, p)| *x = P::from(*x < *p));
        });
    });
}

pub fn exponential(engine: &mut Engine, rate: f64, output: &mut [u8], dtype: DType) {
    // The plain logarithm is quicker, and differs only in the last bit of an `f64`.
    let exact = dtype == DType::Float64;
    from_pairs(engine, output, dtype, move |pair| {
        let unit = unit_f64(pair);
        -1.0 / rate * if exact { (-unit).ln_1p() } else { (1.0 - unit).ln() }
    });
}

pub fn cauchy(engine: &mut Engine, median: f64, sigma: f64, output: &mut [u8], dtype: DType) {
    let angle = |pair: u64| std::f64::consts::PI * (unit_f64(pair) - 0.5);
    from_pairs(engine, output, dtype, move |pair| median + sigma * angle(pair).tan());
}

/// The number of trials up to and with the first success.
pub fn geometric(engine: &mut Engine, p: f64, output: &mut [u8], dtype: DType) {
    from_pairs(engine, output, dtype, move |pair| (unit_f64(pair).ln() / (-p).ln_1p()).ceil());
}

/// The numbers from zero up, shuffled.
pub fn permutation(engine: &mut Engine, output: &mut [i64]) {
    let len = output.len();
    crate::interrupt::stretches(len).flatten().for_each(|i| output[i] = i as i64);
    if len < (u32::MAX / 20) as usize {
        for i in 0..len.saturating_sub(1) {
            output.swap(i, i + (engine.next_u32() % (len - i) as u32) as usize);
        }
    } else {
        // The remainder of a single word would be visibly biased.
        for i in 0..len {
            output.swap(i, (engine.next_u64() % (i as u64 + 1)) as usize);
        }
    }
}

/// Draws categories with replacement. `totals` is scratch space for as many as there are `weights`,
/// which are not negative and have a positive sum.
pub fn categorical<T>(engine: &mut Engine, weights: &[T], totals: &mut [T], output: &mut [i64])
where
    T: Element + std::ops::Add<Output = T> + std::ops::Div<Output = T>,
{
    let mut sum = T::zeroed();
    for (total, &weight) in totals.iter_mut().zip(weights) {
        sum = sum + weight;
        *total = sum;
    }
    totals.iter_mut().for_each(|total| *total = *total / sum);
    let bounds = &totals[..weights.len() - 1];
    for slot in output {
        let unit = unit_f64(engine.next_u64());
        *slot = bounds.partition_point(|bound| bound.cast::<f64>() < unit) as i64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn<T: Element>(draw: impl Fn(&mut Engine, &mut [u8], DType)) -> Vec<T> {
        let mut values = vec![T::zeroed(); 1000];
        draw(&mut Engine::new(7), cast_slice_mut(&mut values), T::DTYPE);
        values
    }

    #[test]
    fn tiles_follow_the_stream_word_by_word() {
        let one_by_one = |value: fn(&mut Engine) -> f64| {
            let mut engine = Engine::new(7);
            (0..1000).map(|_| value(&mut engine) as f32).collect::<Vec<_>>()
        };
        assert_eq!(
            drawn::<f32>(|engine, output, dtype| uniform(engine, 0.0, 2.0, output, dtype)),
            one_by_one(|engine| 2.0 * f64::from(unit_f32(engine.next_u32())))
        );
        assert_eq!(
            drawn::<f32>(|engine, output, dtype| bernoulli(engine, 0.3, 1.0, output, dtype)),
            one_by_one(|engine| f64::from(unit_f64(engine.next_u64()) < 0.3))
        );
        let span = Span { first: -5, count: 77, wide: false };
        assert_eq!(
            drawn::<f32>(|engine, output, dtype| integers(engine, span, output, dtype)),
            one_by_one(|engine| f64::from(engine.next_u32() % 77) - 5.0)
        );
    }
}

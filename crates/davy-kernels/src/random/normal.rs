//! Normal numbers by the Box-Muller transform, in the two ways that PyTorch draws them.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LN_2};

use bytemuck::cast_slice_mut;

use super::{Engine, TILE, fill, uniform, unit_f32, unit_f64};
use crate::dispatch;
use crate::dtype::DType;
use crate::math::polynomial;
use crate::simd::Level;

const BLOCK: usize = 16;

/// The second of a pair waits in the engine, also between calls.
pub(super) fn standard_normal(engine: &mut Engine) -> f64 {
    engine.spare_normal.take().unwrap_or_else(|| {
        let angle = std::f64::consts::TAU * unit_f64(engine.next_u64());
        let radius = (-2.0 * (-unit_f64(engine.next_u64())).ln_1p()).sqrt();
        engine.spare_normal = Some(radius * angle.sin());
        radius * angle.cos()
    })
}

/// Draws one value at a time, in `f64`.
pub fn normal_in_turn(engine: &mut Engine, mean: f64, std: f64, output: &mut [u8], dtype: DType) {
    let mut next = || standard_normal(engine).mul_add(std, mean);
    fill(output, dtype, &mut |tile: &mut [f64]| tile.fill_with(&mut next));
}

/// The exponentials of what [`normal_in_turn`] draws.
pub fn log_normal(engine: &mut Engine, mean: f64, std: f64, output: &mut [u8], dtype: DType) {
    let mut next = || standard_normal(engine).mul_add(std, mean).exp();
    fill(output, dtype, &mut |tile: &mut [f64]| tile.fill_with(&mut next));
}

/// Draws sixteen values at a time if there are that many. A ragged end draws the last sixteen anew.
pub fn normal_in_blocks(engine: &mut Engine, mean: f64, std: f64, output: &mut [u8], dtype: DType) {
    let (size, len) = (dtype.size(), output.len() / dtype.size());
    if len < BLOCK {
        return normal_in_turn(engine, mean, std, output, dtype);
    }
    let (whole, ragged) = output.split_at_mut(len / BLOCK * BLOCK * size);
    fill_blocks(engine, mean, std, whole, dtype);
    if !ragged.is_empty() {
        // The full-width types spend words on the ragged end before it is drawn anew.
        if size >= 4 {
            uniform(engine, 0.0, 1.0, ragged, dtype);
        }
        fill_blocks(engine, mean, std, &mut output[(len - BLOCK) * size..], dtype);
    }
}

fn fill_blocks(engine: &mut Engine, mean: f64, std: f64, output: &mut [u8], dtype: DType) {
    if dtype == DType::Float64 {
        uniform(engine, 0.0, 1.0, output, dtype);
        return crate::pool::for_each_chunk(
            cast_slice_mut(output),
            TILE,
            |_, blocks: &mut [[f64; BLOCK]]| {
                blocks.iter_mut().for_each(|block| transform_f64(block, mean, std));
            },
        );
    }
    let (level, mut words) = (Level::current(), [0; TILE]);
    fill(output, dtype, &mut |tile: &mut [f32]| {
        engine.fill(level, &mut words[..tile.len()]);
        transform_f32(level, &words, mean as f32, std as f32, tile);
    });
}

fn transform_f64(block: &mut [f64; BLOCK], mean: f64, std: f64) {
    for i in 0..BLOCK / 2 {
        let radius = (-2.0 * (1.0 - block[i]).ln()).sqrt();
        let (sin, cos) = (std::f64::consts::TAU * block[i + BLOCK / 2]).sin_cos();
        block[i] = (radius * cos).mul_add(std, mean);
        block[i + BLOCK / 2] = (radius * sin).mul_add(std, mean);
    }
}

/// The first half of a block gives radii and takes cosines; the second gives angles and takes sines.
/// Before scaling, a result is within 1e-6 of the exact one.
fn transform_f32(level: Level, words: &[u32; TILE], mean: f32, std: f32, output: &mut [f32]) {
    const HALF: usize = BLOCK / 2;
    // With the halves gathered apart, the arithmetic is one flat loop, which vectorises at any width.
    let mut halves = [[[0.0; HALF]; TILE / BLOCK]; 2];
    let [first, second] = &mut halves;
    let blocks = output.len() / BLOCK;
    dispatch!(level, _ => {
        for (i, block) in words.as_chunks::<BLOCK>().0[..blocks].iter().enumerate() {
            for lane in 0..HALF {
                (first[i][lane], second[i][lane]) = (unit_f32(block[lane]), unit_f32(block[lane + HALF]));
            }
        }
        for (a, b) in first[..blocks].as_flattened_mut().iter_mut().zip(second.as_flattened_mut()) {
            let radius = (-2.0 * ln(1.0 - *a)).sqrt();
            let (sin, cos) = sin_cos(std::f32::consts::TAU * *b);
            (*a, *b) = ((radius * cos).mul_add(std, mean), (radius * sin).mul_add(std, mean));
        }
        for (i, block) in output.as_chunks_mut::<BLOCK>().0.iter_mut().enumerate() {
            block[..HALF].copy_from_slice(&first[i]);
            block[HALF..].copy_from_slice(&second[i]);
        }
    });
}

/// For normal positive numbers: the series of `2 atanh((m - 1) / (m + 1))`, with `m` near one.
#[inline(always)]
fn ln(x: f32) -> f32 {
    let exponent = x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let excess = f32::from_bits(x.to_bits().wrapping_sub((exponent << 23) as u32)) - 1.0;
    let ratio = excess / (2.0 + excess);
    let square = ratio * ratio;
    let series = square * polynomial(square, [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    (exponent as f32).mul_add(LN_2, ratio.mul_add(series - excess, excess))
}

/// For angles of at most one turn: Taylor series around the nearest quarter turn.
#[inline(always)]
fn sin_cos(angle: f32) -> (f32, f32) {
    /// Adding this rounds to a whole number, and leaves that in the lowest bits.
    const ROUND: f32 = 12_582_912.0;
    const QUARTER: f32 = std::f32::consts::FRAC_PI_2;
    const QUARTER_ERROR: f32 = (std::f64::consts::FRAC_PI_2 - QUARTER as f64) as f32;
    let rounded = angle.mul_add(FRAC_2_PI, ROUND);
    let (quarters, back) = (rounded.to_bits(), ROUND - rounded);
    let x = back.mul_add(QUARTER_ERROR, back.mul_add(QUARTER, angle));
    let square = x * x;
    let sin = (x * square)
        .mul_add(polynomial(square, [-1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0]), x);
    let cos = polynomial(square, [1.0, -0.5, 1.0 / 24.0, -1.0 / 720.0, 1.0 / 40_320.0, -1.0 / 3_628_800.0]);
    let (sin, cos) = if quarters & 1 == 0 { (sin, cos) } else { (cos, -sin) };
    let sign = (quarters & 2) << 30;
    (f32::from_bits(sin.to_bits() ^ sign), f32::from_bits(cos.to_bits() ^ sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_level_is_within_the_stated_error() {
        for level in Level::available() {
            let (mut engine, mut words, mut output) = (Engine::new(1), [0; TILE], [0.0; TILE]);
            for _ in 0..2000 {
                engine.fill(level, &mut words);
                // The least and the greatest radius.
                words[..2].copy_from_slice(&[0, u32::MAX]);
                transform_f32(level, &words, 0.0, 1.0, &mut output);
                for at in (0..TILE).filter(|at| at % BLOCK < 8) {
                    let radius = (-2.0 * f64::from(1.0 - unit_f32(words[at])).ln()).sqrt();
                    let angle = f64::from(std::f32::consts::TAU * unit_f32(words[at + 8]));
                    assert!((f64::from(output[at]) - radius * angle.cos()).abs() < 1e-6);
                    assert!((f64::from(output[at + 8]) - radius * angle.sin()).abs() < 1e-6);
                }
            }
        }
    }
}

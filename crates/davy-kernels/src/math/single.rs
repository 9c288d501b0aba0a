//! The `f32` approximations.
//!
//! Coefficients are weighted minimax fits (Lawson's iteration), lowest power first. Each was rounded
//! to its type before the higher ones were fitted again.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LN_2, LOG2_E, PI};

use super::Real;
use super::double::{self, ROUNDER as WIDE_ROUNDER};

/// What `LN_2` lacks of the true logarithm.
const LN_2_REST: f32 = -1.9046542e-9;
/// Adding this rounds to an integer and leaves it in the low bits, where a cast would saturate.
const ROUNDER: f32 = 12_582_912.0;
const EXPONENT_BIAS: f32 = 127.0;
/// `e^x` rounds to zero well above this.
const EXP_FLOOR: f32 = -110.0;
/// `e^x` overflows below this.
const EXP_CEILING: f32 = 89.0;
/// `(e^r - 1) / r` for `|r| <= ln(2) / 2`, weighted for the relative error of `e^r`.
const EXP: [f32; 6] = [1.0, 0.49999994, 0.16666521, 0.041668266, 0.008368676, 0.0013820739];

#[inline(always)]
pub(crate) fn polynomial<T: Real, const N: usize>(x: T, coefficients: [T; N]) -> T {
    let mut sum = coefficients[N - 1];
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[power]);
    }
    sum
}

/// The power of two whose biased exponent is in the low bits.
#[inline(always)]
fn power_of_two(biased: u32) -> f32 {
    f32::from_bits(biased << 23)
}

/// Splits `x` into `n ln(2) + r`. Gives `r`, and an integer with `n + bias` in its low bits.
#[inline(always)]
fn reduce(x: f32, bias: f32) -> (f32, u32) {
    let shifted = x.mul_add(LOG2_E, ROUNDER + bias);
    let n = shifted - (ROUNDER + bias);
    (n.mul_add(-LN_2_REST, n.mul_add(-LN_2, x)), shifted.to_bits())
}

#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let (r, biased) = reduce(x.at_least(EXP_FLOOR).at_most(EXP_CEILING), 2.0 * EXPONENT_BIAS);
    scaled_exp(r, biased)
}

#[inline(always)]
pub fn exp2(x: f32) -> f32 {
    let x = x.at_least(-160.0).at_most(129.0);
    let shifted = x + (ROUNDER + 2.0 * EXPONENT_BIAS);
    scaled_exp((x - (shifted - (ROUNDER + 2.0 * EXPONENT_BIAS))) * LN_2, shifted.to_bits())
}

/// `e^r` times the power of two whose exponent, biased twice, is in the low bits.
#[inline(always)]
fn scaled_exp(r: f32, biased: u32) -> f32 {
    // One factor could reach neither the subnormals nor the largest results.
    let half = biased >> 1;
    polynomial(r, EXP).mul_add(r, 1.0) * power_of_two(half) * power_of_two(biased - half)
}

#[inline(always)]
pub fn exp_nonpositive(x: f32) -> f32 {
    // The polynomial carries a factor of 2^-32, so that one product reaches the subnormals.
    const SCALE: f32 = 1.0 / 4_294_967_296.0;
    let (r, biased) = reduce(x.at_least(EXP_FLOOR), EXPONENT_BIAS + 32.0);
    let [a, b, c, d, e, f] = EXP;
    let scaled = [SCALE, a * SCALE, b * SCALE, c * SCALE, d * SCALE, e * SCALE, f * SCALE];
    polynomial(r, scaled) * power_of_two(biased)
}

/// `e^r - 1` for `|r| <= ln(2) / 2`.
#[inline(always)]
fn reduced_expm1(r: f32) -> f32 {
    polynomial(r, [0.49999997, 0.16666546, 0.041667435, 0.00836626, 0.0013870654]).mul_add(r * r, r)
}

#[inline(always)]
pub fn expm1(x: f32) -> f32 {
    // Half of the result comes first, since 2^n itself may overflow.
    let (r, biased) = reduce(x.at_least(-20.0).at_most(EXP_CEILING), EXPONENT_BIAS - 1.0);
    let scale = power_of_two(biased);
    let result = 2.0 * reduced_expm1(r).mul_add(scale, scale - 0.5);
    if x.abs() < 1e-10 { x } else { result }
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let (r, biased) = reduce(2.0 * x.abs().at_most(10.0), EXPONENT_BIAS);
    let scale = power_of_two(biased);
    let growth = reduced_expm1(r).mul_add(scale, scale - 1.0);
    (growth / (growth + 2.0)).copysign(x)
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    /// `(r coth(r / 2) - 2) / r²` in `r²`, for `|r| <= ln(2) / 2`.
    const COTH: [f32; 2] = [0.16666618, -0.0027660127];
    // Both sides of the quotient carry this, so that neither overflows before it reaches the subnormals.
    const SCALE: f32 = 1.0 / 4_294_967_296.0;
    let (r, biased) = reduce(-x.at_least(EXP_FLOOR).at_most(20.0), EXPONENT_BIAS - 32.0);
    // `e^r` is `(p + r) / (p - r)`, so the one division serves it too, and the chain is short.
    let p = polynomial(r * r, COTH).mul_add(r * r, 2.0);
    let below = p.mul_add(SCALE, r * -SCALE);
    below / (p + r).mul_add(power_of_two(biased), below)
}

/// `2^x` for `x <= 0`, good to an absolute error of 1e-7, and zero in place of subnormals.
#[inline(always)]
fn rough_exp2(x: f32) -> f32 {
    let x = x.at_least(-EXPONENT_BIAS);
    let shifted = x + (ROUNDER + EXPONENT_BIAS);
    let r = x - (shifted - (ROUNDER + EXPONENT_BIAS));
    #[expect(clippy::approx_constant, reason = "a fitted coefficient")]
    let fit = [1.0, 0.693147, 0.24022247, 0.055507112, 0.009671294, 0.0013269403];
    polynomial(r, fit) * power_of_two(shifted.to_bits())
}

#[inline(always)]
pub fn erf(x: f32) -> f32 {
    /// `erf(x) / x - 1` in `x²`, up to 1.
    const NEAR: [f32; 7] =
        [0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853, 7.806903e-5];
    /// `log2(erfc(x))` in `x - 1`, from 1 to 4. It falls ever faster beyond.
    const FAR: [f32; 6] = [-2.6684167, -3.807215, -1.216503, -0.059225854, 0.013057148, -0.0016708013];
    let size = x.abs();
    let near = polynomial(x * x, NEAR).mul_add(size, size);
    let far = 1.0 - rough_exp2(polynomial(size - 1.0, FAR));
    (if size < 1.0 { near } else { far }).copysign(x)
}

#[inline(always)]
pub fn erfc(x: f32) -> f32 {
    /// `exp(x²) erfc(x) / t` in `t = 3 / (3 + x)`, by least squares up to 10.1, beyond which the result is zero.
    const SCALED: [f64; 11] = [
        0.18803953261194328,
        0.1886035766489727,
        0.17220870232388968,
        0.1878814699537163,
        0.01282599545513368,
        0.3695274920999672,
        -0.3882686920997983,
        0.4806988761339086,
        -0.2555085200812103,
        0.04159641407584082,
        0.0023951544501294615,
    ];
    let size = f64::from(x.abs());
    let t = 3.0 / (3.0 + size);
    let tail = t * polynomial(t, SCALED) * double::exp(-size * size);
    (if x < 0.0 { 2.0 - tail } else { tail }) as f32
}

#[inline(always)]
pub fn normal_cdf(x: f32) -> f32 {
    /// `log2` of the area beyond `x`, from 0 to 6. It falls ever faster beyond.
    const TAIL: [f32; 9] = [
        -1.0,
        -1.1511064,
        -0.45919394,
        -0.052552916,
        0.0071656643,
        -0.00023131532,
        -0.00014019219,
        2.8193921e-5,
        -1.7716868e-6,
    ];
    let tail = rough_exp2(polynomial(x.abs(), TAIL));
    if x > 0.0 { 1.0 - tail } else { tail }
}

/// `n`, `f` and `c`, such that `x = 2^n (1 + f)` and `ln(1 + f) = f + c f²`.
#[inline(always)]
fn logarithm_parts(x: f32) -> [f32; 3] {
    /// `(ln(1 + f) - f) / f²` for `1 + f` between `1 / √2` and `√2`.
    const LN: [f32; 9] = [
        -0.49999988,
        0.33333325,
        -0.2500161,
        0.20002013,
        -0.1660843,
        0.14180596,
        -0.132475,
        0.12914729,
        -0.0762317,
    ];
    let (normal, shift) = if x < f32::MIN_POSITIVE { (x * 8_388_608.0, 23) } else { (x, 0) };
    let exponent = normal.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()).cast_signed() >> 23;
    let f = f32::from_bits(normal.to_bits().wrapping_sub((exponent << 23).cast_unsigned())) - 1.0;
    [(exponent - shift) as f32, f, polynomial(f, LN)]
}

#[inline(always)]
pub fn ln(x: f32) -> f32 {
    let [n, f, c] = logarithm_parts(x);
    logarithm_or_limit(x, n.mul_add(LN_2, c.mul_add(f * f, n * LN_2_REST) + f))
}

/// The parts are joined in `f64`, so that whole powers of the base give whole numbers.
#[inline(always)]
fn logarithm_to_base(x: f32, log_of_e: f64) -> f32 {
    let [n, f, c] = logarithm_parts(x);
    let natural = f64::from(n).mul_add(std::f64::consts::LN_2, f64::from(f) + f64::from(c * f * f));
    logarithm_or_limit(x, (natural * log_of_e) as f32)
}

#[inline(always)]
pub fn log2(x: f32) -> f32 {
    logarithm_to_base(x, std::f64::consts::LOG2_E)
}

#[inline(always)]
pub fn log10(x: f32) -> f32 {
    logarithm_to_base(x, std::f64::consts::LOG10_E)
}

#[inline(always)]
fn logarithm_or_limit(x: f32, result: f32) -> f32 {
    let result = if x < f32::INFINITY { result } else { x };
    let result = if x == 0.0 { f32::NEG_INFINITY } else { result };
    if x < 0.0 { f32::NAN } else { result }
}

#[inline(always)]
pub fn ln_1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    // What rounding took from the sum comes back to first order. It is NaN where `ln` is infinite.
    let lost = (x - (sum - 1.0)) / sum;
    let result = ln(sum) + if lost.is_nan() { 0.0 } else { lost };
    if x == 0.0 { x } else { result }
}

/// `sin(|x| + π phase)`, computed in `f64`.
#[inline(always)]
fn wave(x: f32, phase: f64) -> f64 {
    /// `sin(π r) / r` in `r²`, for `|r| <= 0.6`.
    const SINE: [f64; 6] = [
        3.1415926529417,
        -5.167712662360541,
        2.5501604769986517,
        -0.5992243546226481,
        0.08193830528109283,
        -0.0068693293962579435,
    ];
    // 1/π as a sum of two. A huge `x` is a multiple of a large power of two, so the leading bits of
    // 1/π only add whole turns, and are left out to make room for later ones.
    let x = f64::from(x.abs());
    let beyond = |exponent: u32| x >= (1_u128 << exponent) as f64;
    let (high, low) = (std::f64::consts::FRAC_1_PI, -1.9678676675182486e-17);
    let (high, low) = if beyond(50) { (-2.0598845603958264e-9, 1.4188110088932633e-25) } else { (high, low) };
    let (high, low) = if beyond(76) { (-7.518982790644032e-17, 5.090832193749855e-33) } else { (high, low) };
    let (high, low) =
        if beyond(102) { (-2.7170920538718753e-25, 1.9429493537593412e-41) } else { (high, low) };
    let half_turns = x.mul_add(high, phase) + WIDE_ROUNDER;
    let r = x.mul_add(low, x.mul_add(high, phase - (half_turns - WIDE_ROUNDER)));
    let sign = half_turns.to_bits() << 63;
    f64::from_bits((r * polynomial(r * r, SINE)).to_bits() ^ sign)
}

/// An odd function of `x`, from its value at `|x|`.
#[inline(always)]
fn odd(x: f32, value: f32) -> f32 {
    f32::from_bits(value.to_bits() ^ x.to_bits() & 1 << 31)
}

#[inline(always)]
pub fn sin(x: f32) -> f32 {
    odd(x, wave(x, 0.0) as f32)
}

#[inline(always)]
pub fn cos(x: f32) -> f32 {
    wave(x, 0.5) as f32
}

#[inline(always)]
pub fn tan(x: f32) -> f32 {
    odd(x, (wave(x, 0.0) / wave(x, 0.5)) as f32)
}

#[inline(always)]
pub fn atan2(y: f32, x: f32) -> f32 {
    /// `(atan(t) - t) / t³` in `t²`, up to 1.
    const ATAN: [f32; 9] = [
        -0.333333,
        0.19998534,
        -0.14264102,
        0.10951506,
        -0.08401582,
        0.05792723,
        -0.031148937,
        0.0108996965,
        -0.0017904058,
    ];
    /// What `FRAC_PI_2` lacks of a right angle.
    const RIGHT_REST: f32 = -4.371139e-8;
    let (rise, run) = (y.abs(), x.abs());
    let (steep, back) = (rise > run, x.is_sign_negative());
    let slope = (if steep { run } else { rise }) / (if steep { rise } else { run });
    // Two zeros, or two infinities, have no quotient.
    let slope = if rise == run { f32::from(rise != 0.0) } else { slope };
    let angle = (polynomial(slope * slope, ATAN) * (slope * slope)).mul_add(slope, slope);
    let (axis, rest) = if back { (PI, 2.0 * RIGHT_REST) } else { (0.0, 0.0) };
    let (axis, rest) = if steep { (FRAC_PI_2, RIGHT_REST) } else { (axis, rest) };
    (axis + (rest + if steep == back { angle } else { -angle })).copysign(y)
}

#[inline(always)]
pub fn atan(x: f32) -> f32 {
    atan2(x, 1.0)
}

#[inline(always)]
pub fn asin(x: f32) -> f32 {
    atan2(x, x.mul_add(-x, 1.0).sqrt())
}

#[inline(always)]
pub fn acos(x: f32) -> f32 {
    atan2(x.mul_add(-x, 1.0).sqrt(), x)
}

#[inline(always)]
pub fn erfinv(x: f32) -> f32 {
    /// `erfinv(x) / x` in `w - 2.5`, where `w = -ln(1 - x²)` is up to 5.
    const NEAR: [f32; 10] = [
        1.5014094,
        0.24664028,
        -0.004177666,
        -0.0012527552,
        2.1857496e-4,
        -4.94393e-6,
        -3.5230473e-6,
        4.6007315e-7,
        2.8138608e-8,
        -8.246936e-9,
    ];
    /// The same in `√w - 3`, for `w` from 5 to 16, which the last number below 1 nearly reaches.
    const FAR: [f32; 10] = [
        2.8329768,
        1.0016752,
        0.009445346,
        -0.007641144,
        0.0056847213,
        -0.003581573,
        0.0014928052,
        -8.259284e-5,
        -3.1646623e-4,
        1.3066625e-4,
    ];
    let w = -ln(x.mul_add(-x, 1.0));
    x * if w < 5.0 { polynomial(w - 2.5, NEAR) } else { polynomial(w.sqrt() - 3.0, FAR) }
}

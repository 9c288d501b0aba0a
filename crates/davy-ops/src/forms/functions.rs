//! The elementwise functions in StableHLO. Operands come in the type that they are computed in.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LN_10, PI};

use davy_core::prelude::*;

use super::special::special;
use super::zeros_like;
use crate::activation::{CUBIC, LINEAR, PEAK};

hlo::submit!(hlo::Functions(form));

fn form<'a>(key: &str, operands: &[Array<'a>], dtype: DType) -> Option<Array<'a>> {
    arithmetic(key, operands)
        .or_else(|| elementary(key, operands))
        .or_else(|| activation(key, operands))
        .or_else(|| special(key, operands, dtype))
}

fn truncated(x: Array) -> Array {
    if x.dtype().is_integer() { x } else { x.ceil().when(x.lt(0), x.floor()) }
}

fn is_negative(x: Array) -> Array {
    x.bits_as(if x.dtype().size() == 4 { DType::Int32 } else { DType::Int64 }).lt(0)
}

fn with_sign<'a>(x: Array<'a>, sign: Array<'a>) -> Array<'a> {
    (-x.abs()).when(is_negative(sign), x.abs())
}

fn is_infinite(x: Array) -> Array {
    x.abs().eq(f64::INFINITY)
}

/// XLA would multiply by the reciprocal of a broadcast divisor, and `82 / 41` would fall short of 2.
/// It leaves one alone that depends on the dividend.
fn exact_quotient<'a>(x: Array<'a>, y: Array<'a>) -> Array<'a> {
    if x.dtype().is_integer() || x.dtype().is_complex() { x / y } else { x / x.when(x.is_nan(), y) }
}

fn floor_quotient<'a>(x: Array<'a>, y: Array<'a>) -> Array<'a> {
    let rest = x % y;
    let quotient = (x - rest) / y - rest.opposes(y);
    quotient.round().unless(quotient.eq(0), with_sign(x.alike(0), x / y)).unless(y.eq(0), x / y)
}

fn integer_power<'a>(base: Array<'a>, exponent: Array<'a>) -> Array<'a> {
    let zeros = zeros_like(base ^ exponent);
    let square = |state: &[Array<'a>]| {
        let [power, base, bits] = [state[0], state[1], state[2]];
        vec![(power * base).when((bits & 1).eq(1), power), base * base, bits.zip("shift_right_logical", 1)]
    };
    let start = [zeros + 1, zeros + base, zeros + exponent.abs()];
    let power = base.builder.repeat(&start, &|state| state[2].ne(0), &square)[0];
    power.unless(exponent.lt(0) & base.abs().ne(1), 0)
}

fn common_divisor<'a>(x: Array<'a>, y: Array<'a>) -> Array<'a> {
    let zeros = zeros_like(x ^ y);
    let reduce = |pair: &[Array<'a>]| {
        let done = pair[1].eq(0);
        vec![pair[0].when(done, pair[1]), (pair[0] % pair[1]).unless(done, 0)]
    };
    x.builder.repeat(&[zeros + x, zeros + y], &|pair| pair[1].ne(0), &reduce)[0].abs()
}

fn arithmetic<'a>(key: &str, operands: &[Array<'a>]) -> Option<Array<'a>> {
    let (whole, complex) = (operands[0].dtype().is_integer(), operands[0].dtype().is_complex());
    let truth = |x: Array<'a>| x.to(DType::Bool);
    Some(match (key, operands) {
        ("add", &[x, y]) => x + y,
        ("add_scaled", &[x, y, scale]) => x + scale * y,
        ("sub", &[x, y]) => x - y,
        ("mul", &[x, y]) => x * y,
        ("div", &[x, y]) => exact_quotient(x, y),
        ("floor_div", &[x, y]) if whole => x.floor_div(y),
        ("floor_div", &[x, y]) => floor_quotient(x, y),
        ("trunc_div", &[x, y]) => truncated(exact_quotient(x, y)),
        ("remainder", &[x, y]) => x.modulo(y),
        ("fmod", &[x, y]) => x % y,
        ("neg", &[x]) => -x,
        ("conj", &[x]) => x.conj(),
        ("addcmul", &[x, a, b, scale]) => x + scale * a * b,
        ("addcdiv", &[x, a, b, scale]) => x + scale * a / b,
        ("lerp", &[x, y, w]) if complex => x + w * (y - x),
        ("lerp", &[x, y, w]) => (x + w * (y - x)).when(w.abs().lt(0.5), y - (y - x) * (1.0 - w)),
        ("scale_and_shift", &[z, mean, std]) => z * std + mean,
        ("square", &[x]) => x * x,
        ("cube", &[x]) => x * x * x,
        ("pow", &[x, y]) if whole => integer_power(x, y),
        ("pow", &[x, y]) if complex => {
            (y * x.ln()).exp().unless(x.eq(0) & y.real().gt(0), x).unless(y.eq(0), 1)
        }
        ("pow", &[x, y]) => x.pow(y),
        ("gcd", &[x, y]) => common_divisor(x, y),
        ("lcm", &[x, y]) => (x / common_divisor(x, y) * y).abs(),

        ("where", &[condition, x, y]) => x.when(truth(condition), y),
        ("masked_fill", &[x, mask, value]) => value.when(truth(mask), x),
        ("eq", &[x, y]) => x.eq(y),
        ("ne", &[x, y]) => x.ne(y),
        ("lt", &[x, y]) => x.lt(y),
        ("le", &[x, y]) => x.le(y),
        ("gt", &[x, y]) => x.gt(y),
        ("ge", &[x, y]) => x.ge(y),
        ("one_unless_zero", &[x]) => x.ne(0),
        ("isinf", &[x]) if whole => x.ne(x),
        ("isinf", &[x]) if complex => is_infinite(x.real()) | is_infinite(x.imag()),
        ("isinf", &[x]) => is_infinite(x),
        ("isfinite", &[x]) if whole => x.eq(x),
        ("isfinite", &[x]) if complex => x.real().abs().max(x.imag().abs()).lt(f64::INFINITY),
        ("isfinite", &[x]) => x.abs().lt(f64::INFINITY),
        ("nan_to_num", &[x, nan, high, low]) => {
            x.unless(x.is_nan(), nan).unless(x.eq(f64::INFINITY), high).unless(x.eq(f64::NEG_INFINITY), low)
        }
        ("bitwise_and", &[x, y]) => x & y,
        ("bitwise_or", &[x, y]) => x | y,
        ("bitwise_xor", &[x, y]) => x ^ y,
        ("bitwise_left_shift", &[x, y]) => x.zip("shift_left", y),
        ("bitwise_right_shift", &[x, y]) => x.zip("shift_right_arithmetic", y),

        ("maximum" | "clamp_min", &[x, y]) => x.max(y),
        ("minimum" | "clamp_max", &[x, y]) => x.min(y),
        ("clamp" | "clamp_by_tensors" | "hardtanh", &[x, low, high]) => x.max(low).min(high),
        ("abs", &[x]) => x.abs(),
        ("sign", &[x]) => x.alike(x.gt(0)) - x.lt(0),
        ("signbit", &[x]) => is_negative(x),
        ("copysign", &[x, y]) => with_sign(x, y),
        ("angle", &[x]) => x.when(x.is_nan(), x.alike(is_negative(x)) * PI),
        ("floor" | "ceil" | "round", &[x]) if whole => x,
        ("floor", &[x]) => x.floor(),
        ("ceil", &[x]) => x.ceil(),
        ("round", &[x]) => x.round(),
        ("trunc", &[x]) => truncated(x),
        ("frac", &[x]) => x - truncated(x),
        ("round_decimals", &[x, up, down]) => exact_quotient(exact_quotient(x * up, down).round() * down, up),
        _ => return None,
    })
}

/// `log(exp(x) + exp(y))`.
pub fn log_of_sum<'a>(x: Array<'a>, y: Array<'a>) -> Array<'a> {
    let ordered = x.real().lt(y.real());
    let (low, high) = (x.when(ordered, y), y.when(ordered, x));
    let gap = (low - high).unless(x.eq(y), 0);
    (high + gap.exp().ln_1p()).unless(low.real().eq(f64::NEG_INFINITY) & !high.is_nan(), high)
}

fn elementary<'a>(key: &str, operands: &[Array<'a>]) -> Option<Array<'a>> {
    let complex = operands[0].dtype().is_complex();
    Some(match (key, operands) {
        ("exp", &[x]) => x.exp(),
        ("exp2", &[x]) if complex => (x * LN_2).exp(),
        ("exp2", &[x]) => x.alike(2).pow(x),
        ("expm1", &[x]) => x.expm1(),
        ("log", &[x]) => x.ln(),
        // In 64 bits, the powers of the base come out whole.
        ("log2", &[x]) => x.to(promotion::promote(x.dtype(), DType::Float64)).ln() / LN_2,
        ("log10", &[x]) => x.to(promotion::promote(x.dtype(), DType::Float64)).ln() / LN_10,
        ("log1p", &[x]) => x.ln_1p(),
        ("sqrt", &[x]) => x.sqrt(),
        ("rsqrt", &[x]) => x.rsqrt(),
        ("reciprocal", &[x]) => 1.0 / x,
        ("sin", &[x]) => x.sin(),
        ("cos", &[x]) => x.cos(),
        ("tan" | "tanh", &[x]) => x.map(key),
        ("asin" | "acos" | "atan" | "sinh" | "cosh" | "asinh" | "acosh" | "atanh" | "erf" | "erfc", &[x]) => {
            x.map(&format!("chlo.{key}"))
        }
        ("atan2", &[y, x]) => y.zip("atan2", x),
        ("hypot", &[x, y]) => x.complex(y).abs().unless(is_infinite(x) | is_infinite(y), f64::INFINITY),
        ("sinc", &[x]) => ((x * PI).sin() / (x * PI)).unless(x.eq(0), 1),
        ("logaddexp", &[x, y]) => log_of_sum(x, y),
        ("logaddexp2", &[x, y]) => {
            (x.max(y) + ((x - y).abs() * -LN_2).exp().ln_1p() / LN_2).unless(x.eq(y), x + 1)
        }
        ("xlogy", &[x, y]) => (x * y.ln()).unless(x.eq(0) & !y.is_nan(), 0),
        ("xlog1py", &[x, y]) => (x * y.ln_1p()).unless(x.eq(0) & !y.is_nan(), 0),
        ("entr", &[x]) => (-x * x.ln()).unless(x.eq(0), 0).unless(x.lt(0), f64::NEG_INFINITY),
        ("logit", &[p]) => (p / (1.0 - p)).ln(),
        ("bounded_logit", &[x, low, high]) => elementary("logit", &[low.when(x.lt(low), x.min(high))])?,
        ("binary_cross_entropy", &[x, y]) => (y - 1) * (-x).ln_1p().max(-100) - y * x.ln().max(-100),
        _ => return None,
    })
}

fn activation<'a>(key: &str, operands: &[Array<'a>]) -> Option<Array<'a>> {
    let softplus = |x: Array<'a>| x.max(0) + (-x.abs()).exp().ln_1p();
    let normal_cdf = |x: Array<'a>| 0.5 * ((x * FRAC_1_SQRT_2).map("chlo.erf") + 1);
    let tanh_gate = |x: Array<'a>| (x * (CUBIC * x * x + LINEAR)).sigmoid();
    Some(match (key, operands) {
        ("relu", &[x]) => x.max(0),
        ("relu_backward", &[g, y]) => g.unless(y.le(0), 0),
        ("tanh_backward", &[g, y]) => g * (1.0 - y * y).conj(),
        ("sigmoid", &[x]) => x.sigmoid(),
        ("sigmoid_backward", &[g, y]) => g * ((1.0 - y) * y).conj(),
        ("leaky_relu" | "prelu", &[x, slope]) => x.when(x.gt(0), x * slope),
        ("leaky_relu_backward", &[g, x, slope]) => g.when(x.gt(0), g * slope),
        ("hardtanh_backward", &[g, x, low, high]) => g.when(x.gt(low) & x.lt(high), 0),
        ("hardsigmoid", &[x]) => (x + 3).max(0).min(6) / 6,
        ("hardsigmoid_backward", &[g, x]) => (g / 6).when(x.abs().lt(3), 0),
        ("hardswish", &[x]) => x * (x + 3).max(0).min(6) / 6,
        ("hardswish_backward", &[g, x]) => (g * (x / 3 + 0.5)).unless(x.ge(3), g).unless(x.le(-3), 0),
        ("threshold", &[x, bound, value]) => x.unless(x.le(bound), value),
        ("threshold_backward", &[g, x, bound, _]) => g.unless(x.le(bound), 0),
        ("hardshrink", &[x, reach]) => x.unless(x.abs().le(reach), 0),
        ("softshrink", &[x, reach]) => (x - with_sign(reach, x)).unless(x.abs().le(reach), 0),
        ("hardshrink_backward" | "softshrink_backward", &[g, x, reach]) => g.when(x.abs().gt(reach), 0),
        ("gelu", &[x]) => x * normal_cdf(x),
        ("gelu_backward", &[g, x]) => g * (normal_cdf(x) + x * PEAK * (-0.5 * x * x).exp()),
        ("gelu_tanh", &[x]) => x * tanh_gate(x),
        ("gelu_tanh_backward", &[g, x]) => {
            let gate = tanh_gate(x);
            g * (gate + x * gate * (1.0 - gate) * (3.0 * CUBIC * x * x + LINEAR))
        }
        ("silu", &[x]) => x * x.sigmoid(),
        ("silu_backward", &[g, x]) => {
            let gate = x.sigmoid();
            g * gate * (x * (1.0 - gate) + 1)
        }
        ("mish", &[x]) => x * softplus(x).tanh(),
        ("mish_backward", &[g, x]) => {
            let gate = softplus(x).tanh();
            g * (gate + x * x.sigmoid() * (1.0 - gate * gate))
        }
        ("elu", &[x, scale, depth, rate]) => (scale * x).when(x.gt(0), depth * (rate * x).expm1()),
        ("elu_backward", &[g, x, scale, depth, rate]) => {
            g * scale.when(x.gt(0), depth * rate * (rate * x).exp())
        }
        ("softplus", &[x, beta, bound]) => x.when((beta * x).gt(bound), softplus(beta * x) / beta),
        ("softplus_backward", &[g, x, beta, bound]) => g.when((beta * x).gt(bound), g * (beta * x).sigmoid()),
        ("mse_loss", &[x, y]) => (x - y) * (x - y),
        ("mse_loss_backward", &[g, x, y]) => 2.0 * (x - y) * g,
        ("huber_loss", &[x, delta, unit]) => {
            (0.5 * x * x / unit).when(x.abs().lt(delta), delta / unit * (x.abs() - 0.5 * delta))
        }
        ("huber_loss_backward", &[g, x, delta, unit]) => g * (x.max(-delta).min(delta) / unit),
        ("log_sigmoid", &[x]) => 0.0 - softplus(-x),
        ("log_sigmoid_backward", &[g, x]) => g * (-x).sigmoid(),
        _ => return None,
    })
}

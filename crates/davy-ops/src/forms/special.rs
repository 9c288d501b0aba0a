//! The special functions that CHLO has, or that take a few lines. They are computed in 64 bits.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use davy_core::prelude::*;
use davy_kernels::special::MAX_DEGREE;

/// The polynomial of degree `k + 1`, from `k` and the two before it.
type Recurrence<'a, 'b> = &'b dyn Fn(Array<'a>, Array<'a>, Array<'a>) -> Array<'a>;

fn polynomial<'a>(degree: Array<'a>, first: Array<'a>, next: Recurrence<'a, '_>) -> Array<'a> {
    let (beyond, finite) = (degree.gt(MAX_DEGREE), degree.abs().lt(f64::INFINITY));
    let steps = (degree.unless(beyond, 0).to(DType::Int64) - 1).max(0);
    let first = first.when(steps.ge(0), 0);
    let advance = |step: Array<'a>, pair: &[Array<'a>]| {
        vec![pair[1], next(first.alike(step + 1), pair[1], pair[0]).when(step.lt(steps), pair[1])]
    };
    let start = [first.alike(1).broadcast(&first.shape()), first];
    let last = first.builder.for_each(steps.fold_all(Fold::Max), &start, &advance)[1];
    last.unless(degree.lt(1), 1).unless(beyond, f64::NAN).when(finite & degree.gt(-1), 0)
}

fn chebyshev<'a>(key: &str, x: Array<'a>, degree: Array<'a>) -> Option<Array<'a>> {
    let (key, x) = key.strip_prefix("shifted_").map_or((key, x), |plain| (plain, 2.0 * x - 1));
    let first = match key.strip_prefix("chebyshev_polynomial_")? {
        "t" => x,
        "u" => 2.0 * x,
        "v" => 2.0 * x - 1,
        _ => 2.0 * x + 1,
    };
    Some(polynomial(degree, first, &|_, current, previous| 2.0 * x * current - previous))
}

/// `exp(x²) erfc(x)`.
fn scaled_erfc(x: Array) -> Array {
    let ratio = -0.5 / x.square();
    let series = (1..8).rev().fold(x.alike(1), |tail, k| tail * ratio * (2 * k - 1) + 1);
    (series / (x * PI.sqrt())).when(x.gt(25), x.square().exp() * x.map("chlo.erfc"))
}

fn log_normal_cdf(x: Array) -> Array {
    let t = x * FRAC_1_SQRT_2;
    ((0.5 * scaled_erfc(-t)).ln() - t * t).when(x.lt(-1), (-0.5 * t.map("chlo.erfc")).ln_1p())
}

/// Newton's method on the logarithm of the lower tail, which is concave.
fn normal_quantile<'a>(p: Array<'a>) -> Array<'a> {
    let tail = p.min(1.0 - p);
    let improve = |_: Array<'a>, x: &[Array<'a>]| {
        let (t, scaled) = (x[0] * -FRAC_1_SQRT_2, scaled_erfc(x[0] * -FRAC_1_SQRT_2));
        vec![x[0] - ((0.5 * scaled).ln() - t * t - tail.ln()) * scaled * (PI / 2.0).sqrt()]
    };
    let start = -(-2.0 * tail.ln()).sqrt();
    let low = p.builder.for_each(p.builder.constant(DType::Int64, 6), &[start], &improve)[0];
    let outer = low.unless(tail.eq(0), f64::NEG_INFINITY);
    let central = (2.0 * p - 1).map("chlo.erf_inv") / FRAC_1_SQRT_2;
    central.when(tail.gt(0.05), outer.when(p.lt(0.5), -outer))
}

/// `exp(-|x|) I(x)` of order 0 or 1, by its power series or, far out, by Hankel's expansion.
fn scaled_bessel_i<'a>(order: i32, x: Array<'a>) -> Array<'a> {
    let (size, is_near) = (x.abs(), x.abs().lt(20));
    let add_term = |turn: Array<'a>, state: &[Array<'a>]| {
        let k = x.alike(turn) + 1;
        let far = ((2.0 * k - 1).square() - 4 * order) / (8.0 * k * size);
        let term = state[0] * (x.square() / (4.0 * k * (k + order))).when(is_near, far);
        vec![term, state[1] + term]
    };
    let ones = x.builder.full(x.dtype(), &x.shape(), 1);
    let sum = x.builder.for_each(x.builder.constant(DType::Int64, 40), &[ones, ones], &add_term)[1];
    let [near, far] = [sum * (-size).exp(), sum / (2.0 * PI).sqrt() * size.rsqrt()];
    if order == 0 { near.when(is_near, far) } else { (near * x / 2).when(is_near, far * x.map("sign")) }
}

/// `2^n`, for an int64 that a normal float64 can have as its exponent.
fn power_of_two(n: Array) -> Array {
    (n + 1023).zip("shift_left", 52).bits_as(DType::Float64)
}

fn scaled_by_power<'a>(x: Array<'a>, n: Array<'a>) -> Array<'a> {
    let n = n.to(DType::Int64).max(-3000).min(3000);
    x * power_of_two(n / 3) * power_of_two(n / 3) * power_of_two(n - n / 3 * 2)
}

pub fn special<'a>(key: &str, operands: &[Array<'a>], dtype: DType) -> Option<Array<'a>> {
    if let ("nextafter", &[x, y, _]) = (key, operands) {
        return Some(x.to(dtype).zip("chlo.next_after", y));
    }
    Some(match (key, &Vec::from_iter(operands.iter().map(|x| x.to(DType::Float64)))[..]) {
        ("ldexp", &[x, n]) => scaled_by_power(x, n),
        ("binary_exponent", &[x]) => {
            let exponent = x.abs().bits_as(DType::Int64).zip("shift_right_logical", 52) - 1022;
            exponent.when(x.ne(0) & x.abs().lt(f64::INFINITY), 0)
        }
        ("lgamma", &[x]) => x.map("chlo.lgamma"),
        ("polygamma", &[x, n]) => {
            let poles = x.alike(f64::INFINITY).when(x.bits_as(DType::Int64).lt(0), f64::NEG_INFINITY);
            n.zip("chlo.polygamma", x).unless(n.eq(0) & x.eq(0), poles)
        }
        ("zeta", &[s, q]) => s.zip("chlo.zeta", q),
        ("i0e" | "i1e", &[x]) => scaled_bessel_i(i32::from(key == "i1e"), x),
        ("i0" | "i1", &[x]) => {
            let root = (0.5 * x.abs()).exp();
            scaled_bessel_i(i32::from(key == "i1"), x) * root * root
        }
        ("erfinv", &[x]) => x.map("chlo.erf_inv"),
        ("erfcx", &[x]) => scaled_erfc(x),
        ("log_ndtr", &[x]) => log_normal_cdf(x),
        ("ndtri", &[p]) => normal_quantile(p),
        ("spherical_bessel_j0", &[x]) => {
            (x.sin() / x).unless(x.eq(0), 1).unless(x.abs().eq(f64::INFINITY), 0)
        }
        ("hermite_polynomial_h", &[x, n]) => {
            polynomial(n, 2.0 * x, &|k, own, last| 2.0 * (x * own - k * last))
        }
        ("hermite_polynomial_he", &[x, n]) => polynomial(n, x, &|k, own, last| x * own - k * last),
        ("laguerre_polynomial_l", &[x, n]) => {
            polynomial(n, 1.0 - x, &|k, own, last| ((2.0 * k + 1 - x) * own - k * last) / (k + 1))
        }
        ("legendre_polynomial_p", &[x, n]) => {
            polynomial(n, x, &|k, own, last| ((2.0 * k + 1) * x * own - k * last) / (k + 1))
        }
        (_, &[x, n]) => chebyshev(key, x, n)?,
        _ => return None,
    })
}

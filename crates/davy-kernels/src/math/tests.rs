use std::sync::Mutex;

use super::*;
use crate::simd::Level;
use crate::{dispatch, pool};

const EDGES: [f32; 12] = [
    0.0,
    1e-45,
    f32::MIN_POSITIVE,
    1.0,
    10.0,
    87.5,
    88.72283,
    88.72284,
    103.9,
    f32::MAX,
    f32::INFINITY,
    f32::NAN,
];

struct Case {
    name: &'static str,
    run: fn(Level, &mut [f32]),
    exact: fn(f64) -> f64,
    error: fn(f32, f64) -> f64,
    bound: f64,
}

fn ulps(got: f32, exact: f64) -> f64 {
    let rounded = exact as f32;
    if rounded.is_nan() || got.is_nan() {
        return if rounded.is_nan() == got.is_nan() { 0.0 } else { f64::INFINITY };
    }
    if rounded.is_infinite() || exact == 0.0 {
        return if got.to_bits() == rounded.to_bits() { 0.0 } else { f64::INFINITY };
    }
    let binade = f64::from_bits(exact.to_bits() & f64::INFINITY.to_bits()).max(f32::MIN_POSITIVE.into());
    (f64::from(got) - exact).abs() / (binade * f64::from(f32::EPSILON))
}

fn absolute(got: f32, exact: f64) -> f64 {
    if got.is_nan() || exact.is_nan() { ulps(got, exact) } else { (f64::from(got) - exact).abs() }
}

macro_rules! case {
    ($name:ident, $error:ident <= $bound:expr, |$x:ident| $input:expr) => {
        Case {
            name: stringify!($name),
            run: |level, data| dispatch!(level, _ => for slot in data {
                let $x = *slot;
                *slot = $name($input);
            }),
            exact: |$x| $name($input),
            error: $error,
            bound: $bound,
        }
    };
}

const CASES: [Case; 20] = [
    case!(exp, ulps <= 1.1, |x| x),
    case!(exp_nonpositive, ulps <= 1.1, |x| -x.abs()),
    case!(expm1, ulps <= 1.7, |x| x),
    case!(ln, ulps <= 1.0, |x| x),
    case!(ln_1p, ulps <= 2.0, |x| x),
    case!(tanh, ulps <= 2.7, |x| x),
    case!(sigmoid, ulps <= 2.5, |x| x),
    case!(erf, ulps <= 1.3, |x| x),
    case!(sin, ulps <= 0.6, |x| x),
    case!(cos, ulps <= 0.6, |x| x),
    case!(tan, ulps <= 0.6, |x| x),
    case!(asin, ulps <= 3.0, |x| x),
    case!(acos, ulps <= 3.0, |x| x),
    case!(atan, ulps <= 3.0, |x| x),
    case!(exp2, ulps <= 1.5, |x| x),
    case!(log2, ulps <= 1.5, |x| x),
    case!(log10, ulps <= 1.5, |x| x),
    case!(erfc, ulps <= 0.6, |x| x),
    case!(erfinv, ulps <= 4.0, |x| x),
    case!(normal_cdf, absolute <= 1.2e-7, |x| x),
];

/// Checks every case on the inputs of all `blocks`.
fn check(level: Level, blocks: usize, inputs: impl Fn(usize) -> Vec<f32> + Sync) {
    let worst = Mutex::new([(0.0, 0.0); CASES.len()]);
    pool::for_each(blocks, |block| {
        let inputs = inputs(block);
        for (index, case) in CASES.iter().enumerate() {
            let mut outputs = inputs.clone();
            (case.run)(level, &mut outputs);
            let errors =
                inputs.iter().zip(outputs).map(|(&x, y)| ((case.error)(y, (case.exact)(x.into())), x));
            let larger = |a: (f64, f32), b: (f64, f32)| if b.0 > a.0 { b } else { a };
            let here = errors.fold((0.0, 0.0), larger);
            let overall = &mut worst.lock().unwrap()[index];
            *overall = larger(*overall, here);
        }
    });
    let results = CASES.iter().zip(worst.into_inner().unwrap());
    let broken = results.filter(|(case, (error, x))| {
        println!("{}({x:e}) is off by {error:.3e} at {}", case.name, level.name());
        *error > case.bound
    });
    assert_eq!(broken.map(|(case, _)| case.name).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_sample_of_inputs_keeps_the_bounds_at_every_level() {
    let strided = (0..=u32::MAX).step_by(10_007).map(f32::from_bits);
    let inputs: Vec<f32> = strided.chain(EDGES).chain(EDGES.map(|x| -x)).collect();
    Level::available().into_iter().for_each(|level| check(level, 1, |_| inputs.clone()));
}

#[test]
#[ignore = "takes minutes"]
fn all_inputs_keep_the_bounds() {
    let block = |high: usize| (0..1 << 12).map(|low| f32::from_bits((high as u32) << 12 | low)).collect();
    check(Level::current(), 1 << 20, block);
}

#[test]
fn doubles_are_close_to_the_standard_library() {
    let spread = (0..=u64::MAX).step_by((1 << 47) + 12_345_678_901).map(f64::from_bits);
    let near = (-80_000..80_000).flat_map(|step| [0.009_431, 1.7e-5].map(|gap| 1.0 + f64::from(step) * gap));
    let edges = [0.0, 5e-324, 1.0, 709.782712893384, 709.79, 745.2, f64::MAX, f64::INFINITY, f64::NAN];
    for x in spread.chain(near).chain(edges).chain(edges.map(|x| -x)) {
        for (got, expected, bound) in [(exp(x), x.exp(), 1), (ln(x), x.ln(), 1), (tanh(x), x.tanh(), 4)] {
            let close = got.to_bits().abs_diff(expected.to_bits()) <= bound * u64::from(expected.is_finite());
            assert!(close || (got.is_nan() && expected.is_nan()), "{got:e} for {expected:e} at {x:e}");
        }
    }
}

//! Random numbers on a device. Each is a hash of its node's seed and its position, by SplitMix64's
//! finaliser. That is elementwise, so XLA fuses it with what reads it, whatever the sizes.

use std::f64::consts::SQRT_2;

use davy_core::prelude::*;

const GOLDEN: i64 = 0x9E37_79B9_7F4A_7C15_u64.cast_signed();
/// Parameters that are not finite are never accepted. For all others, so many refusals cannot happen.
const MAX_ROUNDS: i64 = 128;
/// Counts with a smaller mean are found by inversion, and the others by rejection.
const SMALL_MEAN: i32 = 10;

fn shifted(bits: Array, places: i32) -> Array {
    bits.zip("shift_right_logical", places)
}

fn mix(z: Array) -> Array {
    let z = (z ^ shifted(z, 30)) * 0xBF58_476D_1CE4_E5B9_u64.cast_signed();
    let z = (z ^ shifted(z, 27)) * 0x94D0_49BB_1331_11EB_u64.cast_signed();
    z ^ shifted(z, 31)
}

/// One array of random bits, and the source of others.
#[derive(Clone)]
pub struct Stream<'a> {
    key: Array<'a>,
    shape: Shape,
}

/// The hat of Hörmann's transformed rejection, under which `log_mass` is drawn.
struct Hat<'a> {
    a: Array<'a>,
    b: Array<'a>,
    centre: Array<'a>,
    height: Array<'a>,
}

impl<'a> Stream<'a> {
    pub fn new(call: &Lowering<'a>) -> Self {
        Stream { key: mix(call.seed[0] + GOLDEN), shape: call.shape().into() }.fork(call.seed[1])
    }

    /// Another stream for each `number`.
    pub fn fork(&self, number: impl hlo::Like<'a>) -> Self {
        Stream { key: mix(self.key ^ mix(self.key.alike(number) + GOLDEN)), shape: self.shape.clone() }
    }

    pub fn bits(&self) -> Array<'a> {
        mix(self.key.builder.numbered(&self.shape) * GOLDEN + self.key)
    }

    /// From 0 to below 1, in float32 or float64.
    pub fn uniform(&self, dtype: DType) -> Array<'a> {
        match dtype {
            DType::Float32 => shifted(self.bits(), 40).to(DType::Int32).to(dtype) * 2f64.powi(-24),
            _ => shifted(self.bits(), 11).to(dtype) * 2f64.powi(-53),
        }
    }

    /// Strictly between 0 and 1.
    pub fn open(&self, dtype: DType) -> Array<'a> {
        let places = if dtype == DType::Float32 { 24 } else { 53 };
        (shifted(self.bits(), 64 - places) | 1).to(dtype) * 2f64.powi(-places)
    }

    pub fn normal(&self, dtype: DType) -> Array<'a> {
        (2.0 * self.open(dtype) - 1).map("chlo.erf_inv") * SQRT_2
    }

    /// Below `count`, which is unsigned, and where zero stands for 2^64.
    pub fn below(&self, count: Array<'a>) -> Array<'a> {
        let bits = self.bits();
        let rest = bits - shifted(bits, 1) / count * 2 * count;
        let reaches = (rest ^ i64::MIN).ge(count ^ i64::MIN);
        let large = (bits - count).when((bits ^ i64::MIN).ge(count ^ i64::MIN), bits);
        (rest - count).when(reaches, rest).when(count.gt(0), large)
    }

    /// Repeats `propose`, which gives candidates and whether they are accepted, until all are `settled`.
    fn until_accepted(&self, settled: Array<'a>, propose: &dyn Fn(Self) -> [Array<'a>; 2]) -> Array<'a> {
        let builder = self.key.builder;
        let start = [self.key.alike(0), builder.full(DType::Float64, &self.shape, f64::NAN), settled];
        let round = |state: &[Array<'a>]| {
            let [candidate, accepted] = propose(self.fork(state[0]));
            vec![state[0] + 1, state[1].when(state[2], candidate), state[2] | accepted]
        };
        builder.repeat(&start, &|state| !state[2] & state[0].lt(MAX_ROUNDS), &round)[1]
    }

    /// By the method of Marsaglia and Tsang.
    pub fn gamma(&self, shape: Array<'a>) -> Array<'a> {
        let d = (shape + 1).when(shape.lt(1), shape) - 1.0 / 3.0;
        let drawn = self.fork(0).until_accepted(shape.is_nan(), &|stream| {
            let x = stream.fork(0).normal(DType::Float64);
            let root = x * (9.0 * d).rsqrt() + 1;
            let v = root * root * root;
            [d * v, root.gt(0) & stream.open(DType::Float64).ln().lt(0.5 * x * x + d * (1.0 - v + v.ln()))]
        });
        drawn * self.open(DType::Float64).pow(1.0 / shape).when(shape.lt(1), 1)
    }

    /// A count of this `mean`. `of_zero` is the mass at 0, and `ratio` that of the masses at `k` and `k - 1`.
    fn count(
        &self,
        [mean, of_zero]: [Array<'a>; 2],
        ratio: &dyn Fn(Array<'a>) -> Array<'a>,
        Hat { a, b, centre, height }: Hat<'a>,
        log_mass: &dyn Fn(Array<'a>) -> Array<'a>,
    ) -> Array<'a> {
        let small = mean.lt(SMALL_MEAN);
        let is_above = |state: &[Array<'a>]| small & state[2].gt(state[1]) & state[1].gt(0);
        let climb = |state: &[Array<'a>]| {
            let (next, above) =
                ([state[0] + 1, state[1] * ratio(state[0] + 1), state[2] - state[1]], is_above(state));
            next.iter().zip(state).map(|(next, &own)| next.when(above, own)).collect()
        };
        let start = [mean.alike(0).broadcast(&self.shape), of_zero, self.open(DType::Float64)];
        let inverted = mean.builder.repeat(&start, &is_above, &climb)[0];
        let rejected = self.fork(0).until_accepted(small, &|stream| {
            let u = stream.fork(0).open(DType::Float64) - 0.5;
            let edge = 0.5 - u.abs();
            let k = ((2.0 * a / edge + b) * u + centre).floor();
            [
                k,
                k.ge(0)
                    & (stream.open(DType::Float64) * height / (a / edge.square() + b)).ln().le(log_mass(k)),
            ]
        });
        inverted.when(small, rejected)
    }

    pub fn poisson(&self, rate: Array<'a>) -> Array<'a> {
        let b = 2.53 * rate.sqrt() + 0.931;
        let hat = Hat { a: 0.02483 * b - 0.059, b, centre: rate + 0.43, height: 1.1328 / (b - 3.4) + 1.1239 };
        self.count([rate, (-rate).exp()], &|k| rate / k, hat, &|k| k * rate.ln() - rate - log_factorial(k))
    }

    pub fn binomial(&self, trials: Array<'a>, chance: Array<'a>) -> Array<'a> {
        let (trials, p) = (trials.max(0), chance.min(1.0 - chance).max(0));
        let (spread, odds, mode) =
            ((trials * p * (1.0 - p)).sqrt(), p / (1.0 - p), ((trials + 1) * p).floor());
        let b = 2.53 * spread + 1.15;
        let (a, centre) = (0.0248 * b + 0.01 * p - 0.0873, trials * p + 0.5);
        let log_mass = |k: Array<'a>| k * odds.ln() - log_factorial(k) - log_factorial(trials - k);
        let peak = log_mass(mode);
        let rare = self.count(
            [trials * p, (trials * (-p).ln_1p()).exp()],
            &|k| odds * (trials - k + 1) / k,
            Hat { a, b, centre, height: (5.1 / b + 2.83) * spread },
            &|k| (log_mass(k) - peak).when(k.le(trials), f64::NEG_INFINITY),
        );
        (trials - rare).when(chance.gt(0.5), rare).max(0).min(trials)
    }
}

fn log_factorial(k: Array) -> Array {
    (k + 1).map("chlo.lgamma")
}

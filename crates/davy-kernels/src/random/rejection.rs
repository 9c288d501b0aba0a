//! Samplers that take a varying number of words for each value. None loops for ever, whatever it is given.

use super::normal::standard_normal;
use super::{Engine, unit_f64};

fn unit(engine: &mut Engine) -> f64 {
    unit_f64(engine.next_u64())
}

/// Marsaglia and Tsang's method. A shape under 1 is raised by 1, and the result scaled back.
pub fn gamma(engine: &mut Engine, shape: f64) -> f64 {
    if !(shape > 0.0 && shape.is_finite()) {
        return if shape < 0.0 { f64::NAN } else { shape };
    }
    let (scale, shape) =
        if shape < 1.0 { ((1.0 - unit(engine)).powf(shape.recip()), shape + 1.0) } else { (1.0, shape) };
    // The method is exact for any centre near this one, and PyTorch's numbers come from a third in `f32`.
    let centre = shape - f64::from(1f32 / 3.0);
    let width = (9.0 * centre).sqrt().recip();
    loop {
        let z = standard_normal(engine);
        let cube = (1.0 + width * z).powi(3);
        if cube <= 0.0 {
            continue;
        }
        let height = 1.0 - unit(engine);
        if height < 1.0 - 0.0331 * z.powi(4) || height.ln() < 0.5 * z * z + centre * (1.0 - cube + cube.ln())
        {
            return scale * centre * cube;
        }
    }
}

/// Below this mean, counting events is quicker than rejection.
const FEW: f64 = 10.0;

/// Hörmann's transformed rejection with a squeeze. The hat is `(2 a / (½ - |u|) + b) u + centre`.
struct Hat {
    a: f64,
    b: f64,
    centre: f64,
    /// What the hat is multiplied by, to lie above the mass function.
    height: f64,
    /// Points under this fraction of the hat are accepted at once, away from its ends.
    squeeze: f64,
}

impl Hat {
    fn draw(&self, engine: &mut Engine, most: f64, log_mass: impl Fn(f64) -> f64) -> f64 {
        loop {
            let (u, v) = (unit(engine) - 0.5, unit(engine));
            let margin = 0.5 - u.abs();
            let count = ((2.0 * self.a / margin + self.b) * u + self.centre).floor();
            let under = || (v * self.height / (self.a / (margin * margin) + self.b)).ln() <= log_mass(count);
            if (0.0..=most).contains(&count) && (margin >= 0.07 && v <= self.squeeze || under()) {
                return count;
            }
        }
    }
}

fn log_factorial(n: f64) -> f64 {
    libm::lgamma(n + 1.0)
}

pub fn poisson(engine: &mut Engine, rate: f64) -> f64 {
    if !(rate > 0.0 && rate.is_finite()) {
        return rate;
    }
    if rate < FEW {
        let (floor, mut product, mut count) = ((-rate).exp(), unit(engine), 0.0);
        while product > floor {
            (product, count) = (product * unit(engine), count + 1.0);
        }
        return count;
    }
    let b = 0.931 + 2.53 * rate.sqrt();
    let (height, squeeze) = (1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2.0));
    let hat = Hat { a: 0.02483 * b - 0.059, b, centre: rate + 0.43, height, squeeze };
    hat.draw(engine, f64::MAX, |count| count * rate.ln() - rate - log_factorial(count))
}

pub fn binomial(engine: &mut Engine, trials: f64, p: f64) -> f64 {
    match () {
        () if trials <= 0.0 || p <= 0.0 => return 0.0,
        () if p >= 1.0 => return trials,
        () if p.is_nan() || !trials.is_finite() => return trials * p,
        () if p > 0.5 => return trials - binomial(engine, trials, 1.0 - p),
        () => {}
    }
    if trials * p < FEW {
        // The gaps between successes are geometric.
        let (mut used, mut count) = (0.0, -1.0);
        while used <= trials {
            (used, count) = (used + (unit(engine).ln() / (-p).ln_1p()).ceil(), count + 1.0);
        }
        return count;
    }
    let deviation = (trials * p * (1.0 - p)).sqrt();
    let (b, mode) = (1.15 + 2.53 * deviation, ((trials + 1.0) * p).floor());
    let (height, squeeze) = ((2.83 + 5.1 / b) * deviation, 0.92 - 4.2 / b);
    let hat = Hat { a: 0.0248 * b + 0.01 * p - 0.0873, b, centre: trials * p + 0.5, height, squeeze };
    let log_ways = |count: f64| -log_factorial(count) - log_factorial(trials - count);
    hat.draw(engine, trials, |count| log_ways(count) - log_ways(mode) + (count - mode) * (p / (1.0 - p)).ln())
}

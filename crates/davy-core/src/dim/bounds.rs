//! What the ranges of the symbols prove about a symbolic size.

use super::environment::range_of;
use super::polynomial::{Factor, Opaque, Polynomial};

/// A bound this far out stands for none.
const UNBOUNDED: i128 = 1 << 100;

/// How many forms one proof may try. Without a limit, the search would be exponential.
const EFFORT: usize = 48;

#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    const ALL: Interval = Interval { low: -UNBOUNDED, high: UNBOUNDED };

    pub fn between(low: i64, high: Option<i64>) -> Interval {
        Interval { low: low.into(), high: high.map_or(UNBOUNDED, i128::from) }
    }

    /// Bounds beyond 64 bits are given up, so that the arithmetic on them stays exact.
    fn new(low: i128, high: i128) -> Interval {
        let limit = i128::from(i64::MAX);
        Interval {
            low: if low < -limit { -UNBOUNDED } else { low.min(limit) },
            high: if high > limit { UNBOUNDED } else { high.max(-limit) },
        }
    }

    fn plus(self, other: Interval) -> Interval {
        Interval::new(self.low + other.low, self.high + other.high)
    }

    fn times(self, other: Interval) -> Interval {
        let [a, b] = [self.low, self.high].map(|x| x.saturating_mul(other.low));
        let [c, d] = [self.low, self.high].map(|x| x.saturating_mul(other.high));
        Interval::new(a.min(b).min(c).min(d), a.max(b).max(c).max(d))
    }

    /// For a divisor that is never negative; where it is zero, there is no quotient to bound.
    fn over(self, divisor: Interval) -> Interval {
        let (least, most) = (divisor.low.max(1), divisor.high.max(1));
        let divide = |x: i128, by: i128| if x.abs() == UNBOUNDED { x } else { x.div_euclid(by) };
        Interval::new(
            divide(self.low, if self.low < 0 { least } else { most }),
            divide(self.high, if self.high < 0 { most } else { least }),
        )
    }
}

impl Factor {
    fn bounds(&self) -> Interval {
        let (function, a, b) = match self {
            Factor::Symbol(name) => return range_of(name),
            Factor::Call(function, both) => (function, both[0].bounds(), both[1].bounds()),
        };
        match function {
            Opaque::Min => Interval::new(a.low.min(b.low), a.high.min(b.high)),
            Opaque::Max => Interval::new(a.low.max(b.low), a.high.max(b.high)),
            _ if b.low < 0 => Interval::ALL,
            Opaque::FloorDiv => a.over(b),
            Opaque::Modulo => Interval::new(0, (b.high - 1).max(0)),
        }
    }
}

fn term_bounds<'a>(product: impl IntoIterator<Item = &'a Factor>, coefficient: i64) -> Interval {
    let start = Interval::new(coefficient.into(), coefficient.into());
    product.into_iter().fold(start, |bounds, factor| bounds.times(factor.bounds()))
}

impl Polynomial {
    fn bounds(&self) -> Interval {
        let terms = self.0.iter().map(|(product, &coefficient)| term_bounds(product, coefficient));
        terms.fold(Interval::new(0, 0), Interval::plus)
    }

    pub(super) fn surely_le(&self, other: &Self) -> bool {
        other.checked_sub(self).is_some_and(|gap| gap.is_never_negative())
    }

    /// True only if there is a proof.
    pub(super) fn is_never_negative(&self) -> bool {
        self.prove(&mut { EFFORT })
    }

    /// Replaces one factor at a time by what bounds it, until intervals suffice.
    fn prove(&self, effort: &mut usize) -> bool {
        let Interval { low, high } = self.bounds();
        if low >= 0 || high < 0 || *effort == 0 {
            return low >= 0;
        }
        *effort -= 1;
        let mut holds = |form: Option<Polynomial>| form.is_some_and(|form| form.prove(effort));
        let mut calls: Vec<_> = self.0.keys().flatten().filter_map(Factor::as_call).collect();
        calls.sort();
        calls.dedup();
        // An extreme is one of its arguments, so trying both loses nothing but which one it is.
        for &(factor, function, [a, b]) in &calls {
            let is_extreme = matches!(function, Opaque::Min | Opaque::Max);
            if is_extreme && self.grows_with(factor) != Some(function == Opaque::Max) {
                return holds(self.with(factor, a, 1)) && holds(self.with(factor, b, 1));
            }
        }
        for &(factor, function, [a, b]) in &calls {
            let Some(grows) = self.grows_with(factor) else { continue };
            let proved = match (function, b.as_constant().filter(|&divisor| divisor > 0)) {
                (Opaque::Min | Opaque::Max, _) => {
                    holds(self.with(factor, a, 1)) || holds(self.with(factor, b, 1))
                }
                // For whole numbers, 0 <= x is the same as -1 < x, which leaves room for the rounding.
                (Opaque::FloorDiv, Some(divisor)) => {
                    let rounding = Self::constant(if grows { divisor - 1 } else { 0 });
                    let scaled = a.checked_sub(&rounding).and_then(|a| self.with(factor, &a, divisor));
                    holds(scaled.and_then(|scaled| scaled.checked_add(&Self::constant(divisor - 1))))
                }
                (Opaque::FloorDiv | Opaque::Modulo, _) => {
                    !grows && a.bounds().low >= 0 && b.bounds().low >= 0 && holds(self.with(factor, a, 1))
                }
            };
            if proved {
                return true;
            }
        }
        self.over_least_values().is_some_and(|shifted| shifted.0.values().all(|&coefficient| coefficient > 0))
    }

    /// Whether the value rises or falls as `factor` rises, if it is surely one or the other.
    fn grows_with(&self, factor: &Factor) -> Option<bool> {
        let mut slope = Interval::new(0, 0);
        for (product, &coefficient) in &self.0 {
            match product.iter().filter(|&own| own == factor).count() {
                0 => {}
                1 => {
                    slope = slope.plus(term_bounds(product.iter().filter(|&own| own != factor), coefficient))
                }
                _ => return None,
            }
        }
        if slope.low >= 0 { Some(true) } else { (slope.high <= 0).then_some(false) }
    }

    /// `scale` times the value with `numerator / scale` in place of `factor`. Unless `scale` is 1, no
    /// term may hold the factor twice.
    fn with(&self, factor: &Factor, numerator: &Self, scale: i64) -> Option<Self> {
        self.0.iter().try_fold(Self::default(), |sum, (product, &coefficient)| {
            let rest: Vec<_> = product.iter().filter(|&own| own != factor).cloned().collect();
            let count = product.len() - rest.len();
            let term =
                Polynomial([(rest, coefficient.checked_mul(if count == 0 { scale } else { 1 })?)].into());
            sum.checked_add(&(0..count).try_fold(term, |term, _| term.checked_mul(numerator))?)
        })
    }

    /// The same value, with each factor standing for its excess over the least that it can be.
    fn over_least_values(&self) -> Option<Self> {
        self.0.iter().try_fold(Self::default(), |sum, (product, &coefficient)| {
            let term = product.iter().try_fold(Self::constant(coefficient), |term, factor| {
                let least = Self::constant(factor.bounds().low.try_into().ok()?);
                term.checked_mul(&least.checked_add(&factor.clone().into())?)
                    .filter(|term| term.0.len() < 256)
            });
            sum.checked_add(&term?)
        })
    }
}

//! Symbolic sizes in one canonical form, a sum of products, so that equal forms prove equal values.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

/// Maps each sorted product of factors to its coefficient, which is never zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Polynomial(pub(super) BTreeMap<Vec<Factor>, i64>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Factor {
    Symbol(Arc<str>),
    Call(Opaque, Arc<[Polynomial; 2]>),
}

/// The functions that have no polynomial form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Opaque {
    FloorDiv,
    Modulo,
    Min,
    Max,
}

impl Opaque {
    #[inline]
    pub fn of(self, a: i64, b: i64) -> Option<i64> {
        let inexact_and_negative = |rest: i64| rest != 0 && (rest < 0) != (b < 0);
        Some(match self {
            Opaque::FloorDiv => a.checked_div(b)? - i64::from(inexact_and_negative(a % b)),
            Opaque::Modulo => a.checked_rem(b)? + if inexact_and_negative(a % b) { b } else { 0 },
            Opaque::Min => a.min(b),
            Opaque::Max => a.max(b),
        })
    }
}

impl Polynomial {
    pub(super) fn constant(value: i64) -> Self {
        Polynomial((value != 0).then_some((Vec::new(), value)).into_iter().collect())
    }

    pub(super) fn symbol(name: &str) -> Self {
        Factor::Symbol(name.into()).into()
    }

    pub(super) fn as_constant(&self) -> Option<i64> {
        self.0.keys().all(Vec::is_empty).then(|| self.0.values().sum())
    }

    pub(super) fn add_term(&mut self, product: Vec<Factor>, coefficient: i64) -> Option<()> {
        let sum = self.0.remove(&product).unwrap_or(0).checked_add(coefficient)?;
        self.0.extend((sum != 0).then_some((product, sum)));
        Some(())
    }

    pub(super) fn checked_add(&self, other: &Self) -> Option<Self> {
        let mut sum = self.clone();
        other.0.iter().try_for_each(|(product, &coefficient)| sum.add_term(product.clone(), coefficient))?;
        Some(sum)
    }

    pub(super) fn checked_sub(&self, other: &Self) -> Option<Self> {
        self.checked_add(&other.checked_mul(&Self::constant(-1))?)
    }

    pub(super) fn checked_mul(&self, other: &Self) -> Option<Self> {
        let mut result = Self::default();
        for (left, a) in &self.0 {
            for (right, b) in &other.0 {
                let mut product = [&left[..], right].concat();
                product.sort();
                result.add_term(product, a.checked_mul(*b)?)?;
            }
        }
        Some(result)
    }

    /// The quotient, if `divisor` is one term that divides every term, or is `self`.
    fn divided_exactly(&self, divisor: &Self) -> Option<Self> {
        if self == divisor {
            return Some(Self::constant(1));
        }
        let (factors, &scale) = divisor.0.first_key_value().filter(|_| divisor.0.len() == 1)?;
        let divide = |(product, &coefficient): (&Vec<Factor>, &i64)| {
            let mut rest = product.clone();
            for factor in factors {
                rest.remove(rest.iter().position(|own| own == factor)?);
            }
            (coefficient.checked_rem(scale)? == 0).then(|| (rest, coefficient / scale))
        };
        self.0.iter().map(divide).collect::<Option<_>>().map(Polynomial)
    }

    pub(super) fn opaque(&self, function: Opaque, other: &Self) -> Option<Self> {
        let at_most = |a: &Self, b: &Self| b.checked_sub(a).is_some_and(|gap| gap.is_never_negative());
        let simplified = match function {
            Opaque::FloorDiv | Opaque::Modulo if other.0.is_empty() => return None,
            Opaque::FloorDiv => self.divided_exactly(other),
            Opaque::Modulo => self.divided_exactly(other).map(|_| Self::default()),
            _ if at_most(self, other) => Some(if function == Opaque::Min { self } else { other }.clone()),
            _ if at_most(other, self) => Some(if function == Opaque::Min { other } else { self }.clone()),
            _ => None,
        };
        let mut arguments = [self.clone(), other.clone()];
        if matches!(function, Opaque::Min | Opaque::Max) {
            arguments.sort();
        }
        Some(simplified.unwrap_or_else(|| Factor::Call(function, arguments.into()).into()))
    }

    /// True only if the form proves it.
    pub(super) fn is_never_negative(&self) -> bool {
        let factor_holds = |factor: &Factor| match factor {
            Factor::Symbol(_) => true,
            Factor::Call(Opaque::Max, both) => both.iter().any(Self::is_never_negative),
            Factor::Call(Opaque::Modulo, both) => both[1].is_never_negative(),
            Factor::Call(Opaque::Min | Opaque::FloorDiv, both) => both.iter().all(Self::is_never_negative),
        };
        self.0.iter().all(|(product, &coefficient)| coefficient > 0 && product.iter().all(factor_holds))
    }

    /// The value when each symbol has the one that `value_of` gives.
    pub fn evaluate(&self, value_of: &dyn Fn(&str) -> i64) -> Option<i64> {
        let factor_value = |factor: &Factor| match factor {
            Factor::Symbol(name) => Some(value_of(name)),
            Factor::Call(function, both) => {
                function.of(both[0].evaluate(value_of)?, both[1].evaluate(value_of)?)
            }
        };
        self.0.iter().try_fold(0i64, |sum, (product, &coefficient)| {
            sum.checked_add(
                product.iter().try_fold(coefficient, |term, f| term.checked_mul(factor_value(f)?))?,
            )
        })
    }
}

impl From<Factor> for Polynomial {
    fn from(factor: Factor) -> Self {
        Polynomial([(vec![factor], 1)].into())
    }
}

impl fmt::Display for Polynomial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |(product, &coefficient): (&Vec<Factor>, &i64)| {
            let number = (coefficient != 1 || product.is_empty()).then(|| coefficient.to_string());
            let factors = product.iter().map(|factor| match factor {
                Factor::Symbol(name) => name.to_string(),
                Factor::Call(function, both) => format!("{function:?}({}, {})", both[0], both[1]),
            });
            number.into_iter().chain(factors).collect::<Vec<_>>().join("*")
        };
        let terms: Vec<_> = self.0.iter().rev().map(term).collect();
        f.write_str(&if terms.is_empty() { "0".into() } else { terms.join(" + ").replace("+ -", "- ") })
    }
}

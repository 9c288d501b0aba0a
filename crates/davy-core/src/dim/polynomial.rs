//! Symbolic sizes in one canonical form, a sum of products, so that equal forms prove equal values.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

/// A product of sums with more terms than this, or a term with more factors, counts as an overflow.
/// Without a limit, a few hundred bytes of a file could ask for 2^64 terms.
const MAX_TERMS: usize = 1024;
const MAX_FACTORS: usize = 128;

/// Maps each sorted product of factors to its coefficient, which is never zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Polynomial(pub(super) BTreeMap<Vec<Factor>, i64>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Factor {
    Symbol(Arc<str>),
    Call(Opaque, Arc<[Polynomial; 2]>),
}

/// The functions that have no polynomial form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Opaque {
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

    /// Each product, with its coefficient.
    pub(crate) fn terms(&self) -> impl Iterator<Item = (&[Factor], i64)> {
        self.0.iter().map(|(product, &coefficient)| (&product[..], coefficient))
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
        if self.0.len() * other.0.len() > MAX_TERMS.max(self.0.len()).max(other.0.len()) {
            return None;
        }
        let mut result = Self::default();
        for (left, a) in &self.0 {
            for (right, b) in &other.0 {
                if left.len() + right.len() > MAX_FACTORS {
                    return None;
                }
                let mut product = [&left[..], right].concat();
                product.sort();
                result.add_term(product, a.checked_mul(*b)?)?;
            }
        }
        Some(result)
    }

    /// The name, scale and shift, if this is `scale*name + shift`.
    pub(super) fn as_linear(&self) -> Option<(&Arc<str>, i64, i64)> {
        let mut variable = self.0.iter().filter(|(product, _)| !product.is_empty());
        let ((product, &scale), None) = (variable.next()?, variable.next()) else { return None };
        let [Factor::Symbol(name)] = &product[..] else { return None };
        Some((name, scale, self.0.get(&[][..]).copied().unwrap_or(0)))
    }

    pub(super) fn collect_symbols<'a>(&'a self, names: &mut BTreeSet<&'a str>) {
        for factor in self.0.keys().flatten() {
            match factor {
                Factor::Symbol(name) => _ = names.insert(name),
                Factor::Call(_, both) => both.iter().for_each(|side| side.collect_symbols(names)),
            }
        }
    }

    /// The value when each symbol has the one that `value_of` gives.
    pub fn evaluate(&self, value_of: &dyn Fn(&str) -> Option<i64>) -> Option<i64> {
        let factor_value = |factor: &Factor| match factor {
            Factor::Symbol(name) => value_of(name),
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

impl Factor {
    pub(super) fn as_call(&self) -> Option<(&Factor, Opaque, &[Polynomial; 2])> {
        if let Factor::Call(function, both) = self { Some((self, *function, both)) } else { None }
    }
}

impl From<Factor> for Polynomial {
    fn from(factor: Factor) -> Self {
        Polynomial([(vec![factor], 1)].into())
    }
}

impl fmt::Display for Polynomial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // As Python would write it, and with the added terms first.
        let mut terms: Vec<_> = self.0.iter().collect();
        terms.sort_by_key(|(product, coefficient)| (**coefficient < 0, std::cmp::Reverse(product.len())));
        let grouped = |side: &Polynomial| match side.to_string() {
            text if text.contains([' ', '*', '-']) => format!("({text})"),
            text => text,
        };
        for (index, &(product, &coefficient)) in terms.iter().enumerate() {
            f.write_str([["", "-"], [" + ", " - "]][index.min(1)][usize::from(coefficient < 0)])?;
            let size = coefficient.unsigned_abs();
            let number = (size != 1 || product.is_empty()).then(|| size.to_string());
            let factors = product.iter().map(|factor| match factor {
                Factor::Symbol(name) => name.to_string(),
                Factor::Call(function, both) => match (function, &**both) {
                    (Opaque::Min, [a, b]) => format!("min({a}, {b})"),
                    (Opaque::Max, [a, b]) => format!("max({a}, {b})"),
                    (Opaque::FloorDiv, [a, b]) => format!("({}//{})", grouped(a), grouped(b)),
                    (Opaque::Modulo, [a, b]) => format!("({}%{})", grouped(a), grouped(b)),
                },
            });
            f.write_str(&number.into_iter().chain(factors).collect::<Vec<_>>().join("*"))?;
        }
        if terms.is_empty() { f.write_str("0") } else { Ok(()) }
    }
}

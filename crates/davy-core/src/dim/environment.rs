//! What a trace knows of its symbols, and the conditions that it has relied on.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Dim;
use super::bounds::Interval;
use super::polynomial::Polynomial;

/// A size that an input gives, with the least and the greatest value that it may have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symbol {
    pub name: String,
    pub min: i64,
    pub max: Option<i64>,
}

/// Something that must hold of symbolic sizes when they get their values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    Equal(Dim, Dim),
    AtMost(Dim, Dim),
    Unequal(Dim, Dim),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Zero,
    NotZero,
    NotNegative,
}

/// A condition in a form that does not depend on how it was written.
type Fact = (Sign, Polynomial);

#[derive(Default)]
struct Environment {
    /// Conditions narrow these. A symbol that is not here is only known never to be negative.
    ranges: BTreeMap<Arc<str>, Interval>,
    /// Sizes that come from data have none.
    examples: BTreeMap<String, i64>,
    conditions: Vec<Condition>,
    facts: BTreeSet<Fact>,
}

thread_local! {
    static ENVIRONMENT: RefCell<Option<Environment>> = const { RefCell::new(None) };
}

/// While it lives, this thread's open questions about sizes are recorded. Outside a scope nobody would
/// check a condition, so one that is not provable counts as broken.
pub struct Scope {
    outer: Option<Environment>,
    _on_one_thread: PhantomData<*const ()>,
}

impl Scope {
    pub fn begin() -> Scope {
        Scope { outer: ENVIRONMENT.replace(Some(Environment::default())), _on_one_thread: PhantomData }
    }

    /// Gives a symbol its range, and the value by which open questions about it are answered.
    pub fn declare(&self, symbol: &Symbol, example: i64) -> Dim {
        ENVIRONMENT.with_borrow_mut(|environment| {
            let environment = environment.get_or_insert_default();
            environment.ranges.insert(symbol.name[..].into(), Interval::between(symbol.min, symbol.max));
            environment.examples.insert(symbol.name.clone(), example);
        });
        Dim::symbol(&symbol.name)
    }

    /// What was relied on, in order.
    pub fn finish(self) -> Vec<Condition> {
        ENVIRONMENT.take().unwrap_or_default().conditions
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        ENVIRONMENT.set(self.outer.take());
    }
}

pub(super) fn range_of(symbol: &str) -> Interval {
    let declared = ENVIRONMENT.with_borrow(|environment| environment.as_ref()?.ranges.get(symbol).copied());
    declared.unwrap_or(Interval::between(0, None))
}

fn is_recorded(fact: &Fact) -> bool {
    ENVIRONMENT.with_borrow(|environment| environment.as_ref().is_some_and(|own| own.facts.contains(fact)))
}

impl Condition {
    pub fn sides(&self) -> [&Dim; 2] {
        let (Condition::Equal(a, b) | Condition::AtMost(a, b) | Condition::Unequal(a, b)) = self;
        [a, b]
    }

    pub fn negation(&self) -> Condition {
        match self.clone() {
            Condition::Equal(a, b) => Condition::Unequal(a, b),
            Condition::Unequal(a, b) => Condition::Equal(a, b),
            Condition::AtMost(a, b) if b.get().is_some() => Condition::AtMost(b + 1, a),
            Condition::AtMost(a, b) => Condition::AtMost(b, a - 1),
        }
    }

    /// Whether it holds when the symbols have these values; `None` if one is missing or arithmetic fails.
    pub fn holds_for(&self, value_of: &dyn Fn(&str) -> Option<i64>) -> Option<bool> {
        let [a, b] = self.sides().map(|side| side.value(value_of));
        Some(match self {
            Condition::Equal(..) => a? == b?,
            Condition::Unequal(..) => a? != b?,
            Condition::AtMost(..) => a? <= b?,
        })
    }

    /// The answer, if the ranges or the earlier conditions settle it.
    pub fn proved(&self) -> Option<bool> {
        if self.is_certain() { Some(true) } else { self.negation().is_certain().then_some(false) }
    }

    /// The answer for a branch: by proof, or else by the example values, which records it as a
    /// condition. `None` if it depends on data.
    pub fn decide(&self) -> Option<bool> {
        self.proved().or_else(|| {
            let holds = ENVIRONMENT.with_borrow(|environment| {
                let examples = &environment.as_ref()?.examples;
                self.holds_for(&|name| examples.get(name).copied())
            })?;
            if holds { self.record() } else { self.negation().record() }.then_some(holds)
        })
    }

    /// As [`decide`](Self::decide), but what depends on data is assumed, and recorded.
    #[cold]
    #[must_use]
    pub fn require(&self) -> bool {
        self.decide().unwrap_or_else(|| self.record())
    }

    fn fact(&self) -> Option<Fact> {
        let [a, b] = self.sides();
        let gap = (b - a).polynomial()?;
        Some(match self {
            Condition::AtMost(..) => (Sign::NotNegative, gap),
            Condition::Equal(..) => (Sign::Zero, gap.max((a - b).polynomial()?)),
            Condition::Unequal(..) => (Sign::NotZero, gap.max((a - b).polynomial()?)),
        })
    }

    fn is_certain(&self) -> bool {
        let by_ranges = match self {
            Condition::Equal(a, b) => a.surely_le(b) && b.surely_le(a),
            Condition::Unequal(a, b) => a.surely_lt(b) || b.surely_lt(a),
            Condition::AtMost(a, b) => a.surely_le(b),
        };
        by_ranges || self.fact().is_some_and(|fact| is_recorded(&fact))
    }

    /// False if there is no scope, or a side has overflowed.
    fn record(&self) -> bool {
        let Some(fact) = self.fact() else { return false };
        let narrowed = narrowed(&fact);
        ENVIRONMENT.with_borrow_mut(|environment| {
            let Some(environment) = environment else { return false };
            environment.ranges.extend(narrowed);
            environment.facts.insert(fact);
            environment.conditions.push(self.clone());
            true
        })
    }
}

/// The range that is left to a symbol, for a fact about that symbol alone.
fn narrowed((sign, form): &Fact) -> Option<(Arc<str>, Interval)> {
    let (name, scale, shift) = form.as_linear()?;
    let (Interval { mut low, mut high }, scale, shift) =
        (range_of(name), i128::from(scale), i128::from(shift));
    let is_root = |value: i128| value.checked_mul(scale) == Some(-shift);
    match sign {
        Sign::NotNegative if scale > 0 => low = low.max(-shift.div_euclid(scale)),
        Sign::NotNegative => high = high.min(shift.div_euclid(-scale)),
        Sign::Zero => (low, high) = (low.max(-shift / scale), high.min(-shift / scale)),
        Sign::NotZero => (low, high) = (low + i128::from(is_root(low)), high - i128::from(is_root(high))),
    }
    (low <= high).then(|| (name.clone(), Interval { low, high }))
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (relation, mirrored) = match self {
            Condition::Equal(..) => ("==", "=="),
            Condition::Unequal(..) => ("!=", "!="),
            Condition::AtMost(..) => ("<=", ">="),
        };
        match self.sides() {
            [number @ Dim::Static(_), other] => write!(f, "{other} {mirrored} {number}"),
            [a, b] => write!(f, "{a} {relation} {b}"),
        }
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.max {
            Some(max) => write!(f, "{} <= {} <= {max}", self.min, self.name),
            None => write!(f, "{} >= {}", self.name, self.min),
        }
    }
}

//! Division, minimum and maximum of symbolic sizes, in forms that stay small through a deep model.

use super::polynomial::{Factor, Opaque, Polynomial};
use super::written::MAX_DEPTH;

/// A quotient with more terms than this is left opaque.
const MAX_QUOTIENT_TERMS: usize = 64;

/// The most calls in one factor of a size.
const MAX_CALLS: usize = 128;

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// `None` past the limits. A size that is fed back into itself can double its form at each step.
fn call(function: Opaque, a: &Polynomial, b: &Polynomial) -> Option<Polynomial> {
    let swapped = matches!(function, Opaque::Min | Opaque::Max) && b < a;
    let form: Polynomial =
        Factor::Call(function, if swapped { [b, a] } else { [a, b] }.map(Polynomial::clone).into()).into();
    form.fits(&mut { MAX_CALLS }, MAX_DEPTH).then_some(form)
}

/// The term that gives `term` when it is multiplied by `divisor`.
fn divide_term(term: (&Vec<Factor>, &i64), divisor: (&Vec<Factor>, &i64)) -> Option<(Vec<Factor>, i64)> {
    let mut rest = term.0.clone();
    for factor in divisor.0 {
        rest.remove(rest.iter().position(|own| own == factor)?);
    }
    (term.1.checked_rem(*divisor.1)? == 0).then(|| (rest, term.1 / divisor.1))
}

impl Polynomial {
    pub(super) fn opaque(&self, function: Opaque, other: &Self) -> Option<Self> {
        if let (Some(a), Some(b)) = (self.as_constant(), other.as_constant()) {
            return function.of(a, b).map(Self::constant);
        }
        if matches!(function, Opaque::Min | Opaque::Max) {
            return self.extreme(function, other);
        }
        let (whole, rest) = self.divide(other)?;
        let below = || rest.checked_add(&Self::constant(1)).is_some_and(|next| next.surely_le(other));
        let is_remainder = rest.0.is_empty() || (rest.is_never_negative() && below());
        match (function, is_remainder) {
            (Opaque::FloorDiv, true) => Some(whole),
            (Opaque::FloorDiv, false) => whole.checked_add(&rest.inexact_quotient(other)?),
            (_, true) => Some(rest),
            (_, false) => call(function, &rest, other),
        }
    }

    fn fits(&self, calls_left: &mut usize, depth: usize) -> bool {
        self.0.keys().flatten().filter_map(Factor::as_call).all(|(.., both)| {
            *calls_left = calls_left.saturating_sub(1);
            *calls_left > 0 && depth > 0 && both.iter().all(|side| side.fits(calls_left, depth - 1))
        })
    }

    fn leading_term(&self) -> Option<(&Vec<Factor>, &i64)> {
        self.0.iter().max_by_key(|&(product, _)| (product.len(), product))
    }

    /// `whole` and `rest` such that `self` is `whole * divisor + rest`.
    fn divide(&self, divisor: &Self) -> Option<(Self, Self)> {
        let leading = divisor.leading_term()?;
        if divisor.0.len() > 1 {
            let exact = self.divided_exactly(divisor).map(|whole| (whole, Self::default()));
            return exact.or_else(|| Some((Self::default(), self.clone())));
        }
        let (mut whole, mut rest) = (Self::default(), Self::default());
        for term @ (product, &coefficient) in &self.0 {
            if let Some((product, coefficient)) = divide_term(term, leading) {
                whole.add_term(product, coefficient)?;
            } else if product.is_empty() && leading.0.is_empty() {
                whole.add_term(Vec::new(), Opaque::FloorDiv.of(coefficient, *leading.1)?)?;
                rest.add_term(Vec::new(), Opaque::Modulo.of(coefficient, *leading.1)?)?;
            } else {
                rest.add_term(product.clone(), coefficient)?;
            }
        }
        Some((whole, rest))
    }

    fn divided_exactly(&self, divisor: &Self) -> Option<Self> {
        let (mut whole, mut rest) = (Self::default(), self.clone());
        for _ in 0..MAX_QUOTIENT_TERMS {
            let Some(leading) = rest.leading_term() else { return Some(whole) };
            let term = Polynomial([divide_term(leading, divisor.leading_term()?)?].into());
            (whole, rest) = (whole.checked_add(&term)?, rest.checked_sub(&term.checked_mul(divisor)?)?);
        }
        None
    }

    /// Each way to write this as a call of `function` plus a rest.
    fn calls_of(&self, function: Opaque) -> impl Iterator<Item = (&[Self; 2], Self)> {
        self.0.iter().filter_map(move |(product, coefficient)| match (&product[..], coefficient) {
            ([Factor::Call(own, both)], 1) if *own == function => {
                let mut rest = self.clone();
                rest.0.remove(product);
                Some((&**both, rest))
            }
            _ => None,
        })
    }

    fn inexact_quotient(&self, divisor: &Self) -> Option<Self> {
        let Some(number) = divisor.as_constant().filter(|&number| number > 0) else {
            return call(Opaque::FloorDiv, self, divisor);
        };
        // A clamp moves outside, where it often turns out to be idle.
        let clamps =
            [Opaque::Min, Opaque::Max].map(|function| Some((function, self.calls_of(function).next()?)));
        for (function, ([a, b], rest)) in clamps.into_iter().flatten() {
            if rest.as_constant().is_some() {
                let [a, b] = [a, b].map(|side| side.checked_add(&rest)?.opaque(Opaque::FloorDiv, divisor));
                return a?.opaque(function, &b?);
            }
        }
        // (a // j + rest) // k is (a + j*rest) // (j*k), so a stack of strided layers has one division.
        let merged = self.calls_of(Opaque::FloorDiv).find_map(|([a, inner], rest)| {
            inner.as_constant().filter(|&inner| inner > 0)?;
            a.checked_add(&rest.checked_mul(inner)?)?.opaque(Opaque::FloorDiv, &inner.checked_mul(divisor)?)
        });
        let variable = self.0.iter().filter(|(product, _)| !product.is_empty());
        let common =
            variable.fold(number as u64, |common, (_, scale)| gcd(common, scale.unsigned_abs())) as i64;
        match merged {
            None if common == 1 => call(Opaque::FloorDiv, self, divisor),
            None => self
                .divide(&Self::constant(common))?
                .0
                .opaque(Opaque::FloorDiv, &Self::constant(number / common)),
            merged => merged,
        }
    }

    fn extreme(&self, function: Opaque, other: &Self) -> Option<Self> {
        let beats =
            |a: &Self, b: &Self| if function == Opaque::Min { a.surely_le(b) } else { b.surely_le(a) };
        let both_ways = [(self, other), (other, self)];
        if let Some((winner, _)) = both_ways.into_iter().find(|(a, b)| beats(a, b)) {
            return Some(winner.clone());
        }
        // In max(max(a, b) + rest, rival), an argument that cannot beat the rival plays no part.
        for (outer, rival) in both_ways {
            for ([a, b], rest) in outer.calls_of(function) {
                for (dropped, kept) in [(a, b), (b, a)] {
                    if beats(rival, &dropped.checked_add(&rest)?) {
                        return kept.checked_add(&rest)?.extreme(function, rival);
                    }
                }
            }
        }
        call(function, self, other)
    }
}

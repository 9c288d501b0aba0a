//! Sizes that may be symbolic.
//!
//! `==` on sizes asks what is provable, and is for choosing a shortcut. What a shape rule needs goes
//! through [`Dim::require_eq`] or [`Dim::require_le`], which answer an open question by the example
//! values, and record the answer as a [`Condition`].

mod bounds;
mod environment;
mod polynomial;
mod simplify;
mod substitute;
mod written;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

pub use environment::{Condition, Scope, Symbol};
use polynomial::Polynomial;
pub(crate) use polynomial::{Factor, Opaque};
pub use substitute::Bindings;

use crate::Result;

/// A size, stride or offset.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    Static(i64),
    #[doc(hidden)]
    Symbolic(Arc<Polynomial>),
    /// Arithmetic left 64 bits, divided by zero or made too long a form. It spreads, and no tensor can
    /// be made with it.
    #[doc(hidden)]
    Overflow,
}

impl Dim {
    /// The value, unless it is symbolic.
    #[inline]
    pub fn get(&self) -> Option<i64> {
        if let Dim::Static(value) = self { Some(*value) } else { None }
    }

    /// The value, or an error if it is symbolic.
    #[inline]
    pub fn known(&self) -> Result<i64> {
        match self {
            Dim::Static(value) => Ok(*value),
            Dim::Symbolic(_) => bail!(Runtime, "a number is needed here, but the size {self} is symbolic"),
            Dim::Overflow => bail!(Runtime, "a size overflows 64 bits"),
        }
    }
}

#[doc(hidden)]
impl Dim {
    /// An unknown size, which is never negative.
    pub fn symbol(name: &str) -> Dim {
        Some(Polynomial::symbol(name)).into()
    }

    /// The value when the symbols have these; `None` if one is missing or arithmetic fails.
    pub fn value(&self, value_of: &dyn Fn(&str) -> Option<i64>) -> Option<i64> {
        match self {
            Dim::Symbolic(form) => form.evaluate(value_of),
            other => other.get(),
        }
    }

    pub fn symbols(&self) -> BTreeSet<&str> {
        let mut names = BTreeSet::new();
        if let Dim::Symbolic(form) = self {
            form.collect_symbols(&mut names);
        }
        names
    }

    /// The name, scale and shift, if this is `scale*name + shift`.
    pub fn as_linear(&self) -> Option<(&str, i64, i64)> {
        let Dim::Symbolic(form) = self else { return None };
        form.as_linear().map(|(name, scale, shift)| (&**name, scale, shift))
    }

    #[inline]
    pub fn product<'a>(factors: impl IntoIterator<Item = &'a Dim>) -> Dim {
        factors.into_iter().fold(Dim::Static(1), |product, factor| product * factor)
    }

    /// Rounds towards minus infinity.
    pub fn floor_div(&self, divisor: impl Into<Dim>) -> Dim {
        self.opaque(Opaque::FloorDiv, &divisor.into())
    }

    /// Rounds up; the divisor must be positive.
    pub fn ceil_div(&self, divisor: impl Into<Dim>) -> Dim {
        (self - 1).floor_div(divisor) + 1
    }

    /// Has the divisor's sign.
    pub fn modulo(&self, divisor: impl Into<Dim>) -> Dim {
        self.opaque(Opaque::Modulo, &divisor.into())
    }

    #[inline]
    pub fn min(&self, other: impl Into<Dim>) -> Dim {
        self.opaque(Opaque::Min, &other.into())
    }

    #[inline]
    pub fn max(&self, other: impl Into<Dim>) -> Dim {
        self.opaque(Opaque::Max, &other.into())
    }

    #[inline]
    pub fn surely_le(&self, other: impl Into<Dim>) -> bool {
        match (self, other.into()) {
            (Dim::Static(a), Dim::Static(b)) => *a <= b,
            (Dim::Symbolic(_), Dim::Static(i64::MAX)) => true,
            (_, other) => (other - self).polynomial().is_some_and(|gap| gap.is_never_negative()),
        }
    }

    #[inline]
    pub fn surely_lt(&self, other: impl Into<Dim>) -> bool {
        match (self, other.into()) {
            (Dim::Static(a), Dim::Static(b)) => *a < b,
            (_, other) => (self + 1).surely_le(other),
        }
    }

    /// Whether the two are equal. See [`Condition::require`] for symbolic ones.
    #[inline]
    #[must_use]
    pub fn require_eq(&self, other: impl Into<Dim>) -> bool {
        match (self, other.into()) {
            (Dim::Static(a), Dim::Static(b)) => *a == b,
            (_, other) => Condition::Equal(self.clone(), other).require(),
        }
    }

    #[inline]
    #[must_use]
    pub fn require_ne(&self, other: impl Into<Dim>) -> bool {
        match (self, other.into()) {
            (Dim::Static(a), Dim::Static(b)) => *a != b,
            (_, other) => Condition::Unequal(self.clone(), other).require(),
        }
    }

    #[inline]
    #[must_use]
    pub fn require_le(&self, other: impl Into<Dim>) -> bool {
        match (self, other.into()) {
            (Dim::Static(a), Dim::Static(b)) => *a <= b,
            (_, other) => Condition::AtMost(self.clone(), other).require(),
        }
    }

    #[inline]
    #[must_use]
    pub fn require_ge(&self, other: impl Into<Dim>) -> bool {
        other.into().require_le(self)
    }

    /// [`require_eq`](Self::require_eq) for whole shapes.
    #[must_use]
    pub fn require_all_eq(left: &[Dim], right: &[Dim]) -> bool {
        left.len() == right.len() && left.iter().zip(right).all(|(a, b)| a.require_eq(b))
    }

    #[inline]
    fn opaque(&self, function: Opaque, other: &Dim) -> Dim {
        self.combine(other, |a, b| function.of(a, b), |a, b| a.opaque(function, b))
    }

    #[inline]
    fn combine(
        &self,
        other: &Dim,
        numbers: impl Fn(i64, i64) -> Option<i64>,
        symbols: impl Fn(&Polynomial, &Polynomial) -> Option<Polynomial>,
    ) -> Dim {
        match (self, other) {
            (Dim::Static(a), Dim::Static(b)) => numbers(*a, *b).map_or(Dim::Overflow, Dim::Static),
            _ => self.combine_symbols(other, &symbols),
        }
    }

    #[cold]
    fn combine_symbols(
        &self,
        other: &Dim,
        symbols: &dyn Fn(&Polynomial, &Polynomial) -> Option<Polynomial>,
    ) -> Dim {
        self.polynomial().zip(other.polynomial()).and_then(|(a, b)| symbols(&a, &b)).into()
    }

    fn polynomial(&self) -> Option<Polynomial> {
        match self {
            Dim::Static(value) => Some(Polynomial::constant(*value)),
            Dim::Symbolic(polynomial) => Some(Polynomial::clone(polynomial)),
            Dim::Overflow => None,
        }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $checked:ident),*) => {$(
        impl<T: Into<Dim>> std::ops::$trait<T> for &Dim {
            type Output = Dim;

            #[inline]
            fn $method(self, other: T) -> Dim {
                self.combine(&other.into(), i64::$checked, Polynomial::$checked)
            }
        }

        impl<T: Into<Dim>> std::ops::$trait<T> for Dim {
            type Output = Dim;

            #[inline]
            fn $method(self, other: T) -> Dim {
                std::ops::$trait::$method(&self, other)
            }
        }
    )*};
}

operators!(Add add checked_add, Sub sub checked_sub, Mul mul checked_mul);

#[doc(hidden)]
impl From<Option<Polynomial>> for Dim {
    fn from(polynomial: Option<Polynomial>) -> Dim {
        let Some(polynomial) = polynomial else { return Dim::Overflow };
        polynomial.as_constant().map_or_else(|| Dim::Symbolic(polynomial.into()), Dim::Static)
    }
}

impl From<i64> for Dim {
    #[inline]
    fn from(value: i64) -> Dim {
        Dim::Static(value)
    }
}

impl From<i32> for Dim {
    #[inline]
    fn from(value: i32) -> Dim {
        Dim::Static(value.into())
    }
}

impl From<usize> for Dim {
    #[inline]
    fn from(value: usize) -> Dim {
        i64::try_from(value).map_or(Dim::Overflow, Dim::Static)
    }
}

impl From<&Dim> for Dim {
    #[inline]
    fn from(value: &Dim) -> Dim {
        value.clone()
    }
}

impl PartialEq<i64> for Dim {
    #[inline]
    fn eq(&self, other: &i64) -> bool {
        self.get() == Some(*other)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dim::Static(value) => write!(f, "{value}"),
            Dim::Symbolic(polynomial) => write!(f, "{polynomial}"),
            Dim::Overflow => f.write_str("<overflow>"),
        }
    }
}

/// The same as `Display`, so that a shape prints as `[2, 3]`.
impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

/// A shape from integers and [`Dim`]s: `x.view(shape![batch, -1])`.
#[macro_export]
macro_rules! shape {
    ($($size:expr),* $(,)?) => { &[$($crate::Dim::from($size)),*] as &[$crate::Dim] };
}

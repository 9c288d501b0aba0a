//! Giving symbols their values.

use std::collections::BTreeMap;

use super::Dim;
use super::polynomial::{Factor, Polynomial};

/// The values of symbols, by name.
pub type Bindings = BTreeMap<String, i64>;

impl Dim {
    /// This size with each symbol that `bindings` names replaced by its value. The others stay.
    #[doc(hidden)]
    pub fn substitute(&self, bindings: &Bindings) -> Dim {
        match self {
            Dim::Symbolic(polynomial) => substitute(polynomial, bindings),
            _ => self.clone(),
        }
    }
}

fn substitute(polynomial: &Polynomial, bindings: &Bindings) -> Dim {
    let value = |factor: &Factor| match factor {
        Factor::Symbol(name) => {
            bindings.get(&**name).map_or_else(|| Dim::symbol(name), |&value| value.into())
        }
        Factor::Call(function, both) => {
            substitute(&both[0], bindings).opaque(*function, &substitute(&both[1], bindings))
        }
    };
    polynomial.0.iter().fold(Dim::Static(0), |sum, (product, &coefficient)| {
        sum + product.iter().fold(Dim::Static(coefficient), |term, factor| term * value(factor))
    })
}

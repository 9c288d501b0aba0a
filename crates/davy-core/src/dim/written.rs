//! Sizes as they are stored. In JSON a static one is a number, and a symbolic one a list of terms:
//! `2*n + 1` is `[[1, []], [2, [{"symbol": "n"}]]]`.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use serde::de::value::SeqAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::Dim;
use super::polynomial::{Factor, Opaque, Polynomial};

/// How deep functions may nest in a size. Each takes five of the 128 levels that JSON is read to.
pub(super) const MAX_DEPTH: usize = 22;

/// A coefficient and its factors.
type Term = (i64, Vec<WrittenFactor>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum WrittenFactor {
    Symbol(Arc<str>),
    FloorDiv([Plain; 2]),
    Modulo([Plain; 2]),
    Min([Plain; 2]),
    Max([Plain; 2]),
}

/// For formats that cannot tell a number from a list by themselves.
#[derive(Serialize, Deserialize)]
enum Tagged {
    Static(i64),
    Symbolic(Vec<Term>),
}

/// A size that is written as it is, with no substitution.
struct Plain(Dim);

fn terms(polynomial: &Polynomial) -> Vec<Term> {
    let written = |factor: &Factor| match factor {
        Factor::Symbol(name) => WrittenFactor::Symbol(name.clone()),
        Factor::Call(function, both) => {
            let both = both.each_ref().map(|argument| Plain(Some(argument.clone()).into()));
            match function {
                Opaque::FloorDiv => WrittenFactor::FloorDiv(both),
                Opaque::Modulo => WrittenFactor::Modulo(both),
                Opaque::Min => WrittenFactor::Min(both),
                Opaque::Max => WrittenFactor::Max(both),
            }
        }
    };
    polynomial.0.iter().map(|(product, &scale)| (scale, product.iter().map(written).collect())).collect()
}

/// Sorts and merges, so that equal sizes compare equal however they were written.
fn from_terms(terms: Vec<Term>) -> Option<Polynomial> {
    let read = |factor: WrittenFactor| {
        let (function, [Plain(left), Plain(right)]) = match factor {
            WrittenFactor::Symbol(name) => return Some(Factor::Symbol(name)),
            WrittenFactor::FloorDiv(both) => (Opaque::FloorDiv, both),
            WrittenFactor::Modulo(both) => (Opaque::Modulo, both),
            WrittenFactor::Min(both) => (Opaque::Min, both),
            WrittenFactor::Max(both) => (Opaque::Max, both),
        };
        let mut both = [left.polynomial()?, right.polynomial()?];
        if matches!(function, Opaque::Min | Opaque::Max) {
            both.sort();
        }
        Some(Factor::Call(function, both.into()))
    };
    let mut sum = Polynomial::default();
    for (coefficient, factors) in terms {
        let mut product = factors.into_iter().map(read).collect::<Option<Vec<_>>>()?;
        product.sort();
        sum.add_term(product, coefficient)?;
    }
    Some(sum)
}

#[inline]
fn write<S: Serializer>(dim: &Dim, serializer: S) -> Result<S::Ok, S::Error> {
    match (dim, serializer.is_human_readable()) {
        (Dim::Static(value), true) => serializer.serialize_i64(*value),
        (Dim::Static(value), false) => serializer.serialize_newtype_variant("Tagged", 0, "Static", value),
        (Dim::Symbolic(polynomial), true) => terms(polynomial).serialize(serializer),
        (Dim::Symbolic(polynomial), false) => Tagged::Symbolic(terms(polynomial)).serialize(serializer),
        (Dim::Overflow, _) => Err(ser::Error::custom("a size overflows 64 bits or divides by zero")),
    }
}

impl Serialize for Plain {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        write(&self.0, serializer)
    }
}

impl Serialize for Dim {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Dim::Symbolic(_) => write(&crate::substitute::while_writing(self), serializer),
            _ => write(self, serializer),
        }
    }
}

struct NumberOrTerms;

impl<'de> de::Visitor<'de> for NumberOrTerms {
    type Value = Tagged;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a size: an integer or a list of terms")
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Tagged, E> {
        Ok(Tagged::Static(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Tagged, E> {
        value.try_into().map(Tagged::Static).map_err(|_| E::custom("a size overflows 64 bits"))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, terms: A) -> Result<Tagged, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(terms)).map(Tagged::Symbolic)
    }
}

impl<'de> Deserialize<'de> for Dim {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Dim, D::Error> {
        thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });
        let depth = DEPTH.get();
        if depth > MAX_DEPTH {
            return Err(de::Error::custom(format!("a size nests more than {MAX_DEPTH} functions")));
        }
        DEPTH.set(depth + 1);
        let read = if deserializer.is_human_readable() {
            deserializer.deserialize_any(NumberOrTerms)
        } else {
            Tagged::deserialize(deserializer)
        };
        DEPTH.set(depth);
        match read? {
            Tagged::Static(value) => Ok(Dim::Static(value)),
            Tagged::Symbolic(terms) => match from_terms(terms) {
                None => Err(de::Error::custom("a size overflows 64 bits")),
                sum => Ok(sum.into()),
            },
        }
    }
}

impl<'de> Deserialize<'de> for Plain {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Plain, D::Error> {
        Dim::deserialize(deserializer).map(Plain)
    }
}

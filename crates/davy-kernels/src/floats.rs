//! Serde for fields that hold floats, since JSON has no infinity or NaN: `#[serde(with = "floats")]`.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::dtype::Complex64;

/// A number where that is possible, and otherwise "inf", "-inf" or "NaN".
pub struct Float(f64);

impl Serialize for Float {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_finite() || !serializer.is_human_readable() {
            serializer.serialize_f64(self.0)
        } else {
            serializer.collect_str(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Float {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Float, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a float")]
        enum Written {
            Number(f64),
            Word(String),
        }
        if !deserializer.is_human_readable() {
            return f64::deserialize(deserializer).map(Float);
        }
        match Written::deserialize(deserializer)? {
            Written::Number(value) => Ok(Float(value)),
            Written::Word(word) => word.parse().map(Float).map_err(de::Error::custom),
        }
    }
}

/// A type made of floats.
pub trait Floats: Copy {
    type Parts: Serialize + de::DeserializeOwned;
    fn split(self) -> Self::Parts;
    fn join(parts: Self::Parts) -> Self;
}

impl Floats for f64 {
    type Parts = Float;

    fn split(self) -> Float {
        Float(self)
    }

    fn join(part: Float) -> f64 {
        part.0
    }
}

impl Floats for [f64; 2] {
    type Parts = [Float; 2];

    fn split(self) -> [Float; 2] {
        self.map(Float)
    }

    fn join(parts: [Float; 2]) -> [f64; 2] {
        parts.map(f64::join)
    }
}

impl Floats for Complex64 {
    type Parts = [Float; 2];

    fn split(self) -> [Float; 2] {
        [self.re, self.im].split()
    }

    fn join([re, im]: [Float; 2]) -> Complex64 {
        Complex64::new(re.0, im.0)
    }
}

pub fn serialize<T: Floats, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.split().serialize(serializer)
}

pub fn deserialize<'de, T: Floats, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::Parts::deserialize(deserializer).map(T::join)
}

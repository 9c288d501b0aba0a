//! Numbers as arguments.

use std::fmt;

use davy_kernels::dtype::Complex64;
use davy_kernels::elementwise::Constant;
use davy_kernels::{floats, with_element};
use serde::{Deserialize, Serialize};

use crate::{DType, Element, Result, Tensor, limits, modes, promotion};

/// A number with no dtype of its own, like one of Python's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[serde(rename_all = "snake_case")]
pub enum Scalar {
    Bool(bool),
    Int(i64),
    Float(#[serde(with = "floats")] f64),
    Complex(#[serde(with = "floats")] Complex64),
}

impl Scalar {
    /// Converts as a C cast does.
    #[inline]
    pub fn to<T: Element>(self) -> T {
        match self {
            Scalar::Bool(value) => T::from_i64(value.into()),
            Scalar::Int(value) => T::from_i64(value),
            Scalar::Float(value) => T::from_f64(value),
            Scalar::Complex(value) => T::from_complex(value),
        }
    }
}

#[doc(hidden)]
impl Scalar {
    #[inline]
    pub fn of<T: Element>(element: T) -> Scalar {
        match T::DTYPE {
            DType::Bool => Scalar::Bool(element.cast::<i64>() != 0),
            dtype if dtype.is_integer() => Scalar::Int(element.cast()),
            dtype if dtype.is_float() => Scalar::Float(element.cast()),
            _ => Scalar::Complex(element.cast()),
        }
    }

    /// The dtype of a tensor made from this number alone.
    #[inline]
    pub fn dtype(self) -> DType {
        match self {
            Scalar::Bool(_) => DType::Bool,
            Scalar::Int(_) => DType::Int64,
            Scalar::Float(_) => modes::default_dtype(),
            Scalar::Complex(_) => promotion::complex_of(modes::default_dtype()),
        }
    }

    /// Whether this is the real number `value`.
    #[inline]
    pub fn is(self, value: f64) -> bool {
        self.to::<Complex64>() == Complex64::from(value)
    }

    /// The value after a round trip through `dtype`.
    pub fn rounded(self, dtype: DType) -> Scalar {
        with_element!(dtype, T => Scalar::of(self.to::<T>()))
    }

    #[inline]
    pub fn constant(self, dtype: DType) -> Constant {
        with_element!(dtype, T => Constant::new(self.to::<T>()))
    }

    /// Refuses a value that `dtype` cannot hold, even roughly.
    pub fn check_fits(self, dtype: DType) -> Result<()> {
        let Complex64 { re, im } = self.to();
        let within = |limit: f64| [re, im].iter().all(|part| !part.is_finite() || part.abs() <= limit);
        let fits = match dtype.real() {
            DType::Bool => true,
            _ if im != 0.0 && !dtype.is_complex() => false,
            float if float.is_float() => within(limits::greatest(float)),
            // Negative integers wrap around, as in PyTorch.
            DType::UInt8 => (if let Scalar::Int(_) = self { -255.0 } else { 0.0 }..=255.0).contains(&re),
            DType::Int64 if matches!(self, Scalar::Int(_)) => true,
            integer => {
                let bound = 2f64.powi(8 * integer.size() as i32 - 1);
                (-bound..bound).contains(&re)
            }
        };
        ensure!(fits, Runtime, "the value {self} does not fit {dtype}");
        Ok(())
    }

    /// As [`check_fits`](Self::check_fits), for a number that meets narrow floats while they are widened.
    pub fn check_fits_widened(self, dtype: DType) -> Result<()> {
        self.check_fits(if dtype.is_float() { dtype.lane() } else { dtype })
    }

    /// Refuses a factor, such as `alpha`, of a kind or size that operands of `dtype` cannot take.
    pub fn check_scales(self, dtype: DType) -> Result<()> {
        let suits = match self {
            Scalar::Bool(_) => dtype == DType::Bool,
            Scalar::Int(_) => true,
            _ => promotion::can_cast(self.dtype(), dtype),
        };
        ensure!(suits, Runtime, "alpha or beta is {self}, which does not suit operands of type {dtype}");
        self.check_fits(dtype)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scalar::Bool(value) => f.write_str(if *value { "True" } else { "False" }),
            Scalar::Int(value) => write!(f, "{value}"),
            Scalar::Float(value) => write!(f, "{value:?}"),
            Scalar::Complex(value) => write!(f, "({}{:+}j)", value.re, value.im),
        }
    }
}

/// A tensor or a number.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Operand<'a> {
    Tensor(&'a Tensor),
    Scalar(Scalar),
}

#[doc(hidden)]
impl<'a> Operand<'a> {
    #[inline]
    pub fn tensor(self) -> Option<&'a Tensor> {
        if let Operand::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    #[inline]
    pub fn scalar(self) -> Option<Scalar> {
        if let Operand::Scalar(scalar) = self { Some(scalar) } else { None }
    }

    #[inline]
    pub fn dtype(self) -> DType {
        match self {
            Operand::Tensor(tensor) => tensor.dtype(),
            Operand::Scalar(scalar) => scalar.dtype(),
        }
    }
}

impl<'a> From<&'a Tensor> for Operand<'a> {
    #[inline]
    fn from(tensor: &'a Tensor) -> Self {
        Operand::Tensor(tensor)
    }
}

impl<T: Into<Scalar>> From<T> for Operand<'_> {
    #[inline]
    fn from(number: T) -> Self {
        Operand::Scalar(number.into())
    }
}

macro_rules! numbers {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for Scalar {
            #[inline]
            fn from(value: $type) -> Scalar {
                Scalar::$variant(value.into())
            }
        }
    )*};
}

numbers!(bool => Bool, i32 => Int, i64 => Int, f32 => Float, f64 => Float, Complex64 => Complex);

//! Elementwise ops. They broadcast as tensors do, and the right operand takes the left one's type.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Sub};

use super::builder::{Origin, Type};
use super::{Array, Builder};
use crate::{DType, Dim, Shape, promotion};

/// An array, a number or a size.
pub trait Like<'a> {
    fn like(self, builder: &'a Builder, dtype: DType) -> Array<'a>;
}

impl<'a> Like<'a> for Array<'a> {
    fn like(self, _: &'a Builder, dtype: DType) -> Array<'a> {
        self.to(dtype)
    }
}

impl<'a> Like<'a> for &Dim {
    fn like(self, builder: &'a Builder, dtype: DType) -> Array<'a> {
        builder.size(self).to(dtype)
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl<'a> Like<'a> for $type {
            fn like(self, builder: &'a Builder, dtype: DType) -> Array<'a> {
                builder.constant(dtype, self)
            }
        }
    )*};
}

numbers!(i32, i64, f64);

/// The shape to which all broadcast. Where sizes are equal only by a condition, a number is preferred.
pub(super) fn common_shape(arrays: &[Array]) -> Shape {
    let mut common = Shape::from_elem(1.into(), arrays.iter().map(|array| array.rank()).max().unwrap_or(0));
    for array in arrays {
        for (own, size) in common.iter_mut().rev().zip(array.shape().into_iter().rev()) {
            if *own == 1 || (size != 1 && size.get().is_some()) {
                *own = size;
            }
        }
    }
    common
}

macro_rules! unary {
    ($($method:ident $name:literal),*) => {$(
        pub fn $method(self) -> Self {
            self.map($name)
        }
    )*};
}

macro_rules! comparisons {
    ($($method:ident $direction:literal),*) => {$(
        pub fn $method(self, other: impl Like<'a>) -> Self {
            let attribute = concat!("comparison_direction = #stablehlo<comparison_direction ", $direction, ">");
            Array::zipped("compare", &[self, self.alike(other)], attribute, DType::Bool)
        }
    )*};
}

impl<'a> Array<'a> {
    /// `other` in this array's type.
    pub fn alike(self, other: impl Like<'a>) -> Self {
        other.like(self.builder, self.dtype())
    }

    /// An op of StableHLO, or one such as `chlo.erf`, whose result is like its one operand.
    pub fn map(self, name: &str) -> Self {
        self.builder.op(name, &[self], "", self.form())
    }

    /// As [`map`](Self::map), for two operands.
    pub fn zip(self, name: &str, other: impl Like<'a>) -> Self {
        Array::zipped(name, &[self, self.alike(other)], "", self.dtype())
    }

    fn zipped(name: &str, operands: &[Self], attributes: &str, dtype: DType) -> Self {
        let (builder, shape) = (operands[0].builder, common_shape(operands));
        let operands = Vec::from_iter(operands.iter().map(|operand| operand.broadcast(&shape)));
        builder.op(name, &operands, attributes, Type { dtype, shape })
    }

    fn retyped(self, name: &str, dtype: DType) -> Self {
        self.builder.op(name, &[self], "", Type { dtype, ..self.form() })
    }

    /// Converts as a tensor's `to` does.
    pub fn to(self, dtype: DType) -> Self {
        let own = self.dtype();
        match self.origin() {
            _ if own == dtype => self,
            Origin::Constant(value) => self.builder.constant(dtype, value),
            Origin::Widened(id) => Array { id, ..self }.to(dtype),
            _ if dtype == DType::Bool => self.ne(0),
            _ if own.is_complex() && !dtype.is_complex() => self.real().to(dtype),
            _ if own.is_complex() => self.real().to(dtype.real()).complex(self.imag()),
            _ if dtype.is_complex() => self.to(dtype.real()).complex(0),
            // XLA saturates where a narrow integer should wrap.
            _ if own.is_float() && dtype.is_integer() && dtype != DType::Int64 => {
                self.to(DType::Int64).to(dtype)
            }
            // XLA takes a product with a converted bool for a choice, and so would drop a NaN beside a zero.
            _ if own == DType::Bool && dtype.is_float() => {
                self.retyped("convert", DType::Int32).retyped("convert", dtype).made(Origin::Widened(self.id))
            }
            _ if own == DType::Bool || dtype == own.lane() => {
                self.retyped("convert", dtype).made(Origin::Widened(self.id))
            }
            _ => self.retyped("convert", dtype),
        }
    }

    /// In the type that it is computed in.
    pub fn wide(self) -> Self {
        self.to(super::wide(self.dtype()))
    }

    /// The same bits as a real type of the same width.
    pub fn bits_as(self, dtype: DType) -> Self {
        if dtype == self.dtype() { self } else { self.retyped("bitcast_convert", dtype) }
    }

    pub fn real(self) -> Self {
        if self.dtype().is_complex() { self.retyped("real", self.dtype().real()) } else { self }
    }

    pub fn imag(self) -> Self {
        self.retyped("imag", self.dtype().real())
    }

    pub fn complex(self, imag: impl Like<'a>) -> Self {
        Array::zipped("complex", &[self, self.alike(imag)], "", promotion::complex_of(self.dtype()))
    }

    pub fn conj(self) -> Self {
        if self.dtype().is_complex() { self.real().complex(-self.imag()) } else { self }
    }

    pub fn abs(self) -> Self {
        self.retyped("abs", self.dtype().real())
    }

    /// This where `condition` is true, and `other` elsewhere.
    pub fn when(self, condition: Self, other: impl Like<'a>) -> Self {
        Array::zipped("select", &[condition, self, self.alike(other)], "", self.dtype())
    }

    /// `other` where `condition` is true, and this elsewhere.
    pub fn unless(self, condition: Self, other: impl Like<'a>) -> Self {
        self.alike(other).when(condition, self)
    }

    /// NaN if either is.
    pub fn max(self, other: impl Like<'a>) -> Self {
        self.zip("maximum", other)
    }

    /// NaN if either is.
    pub fn min(self, other: impl Like<'a>) -> Self {
        self.zip("minimum", other)
    }

    pub fn pow(self, other: impl Like<'a>) -> Self {
        self.zip("power", other)
    }

    pub fn square(self) -> Self {
        self * self
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// The remainder with the divisor's sign.
    pub fn modulo(self, divisor: impl Like<'a>) -> Self {
        let divisor = self.alike(divisor);
        let rest = self % divisor;
        (rest + divisor).when(rest.opposes(divisor), rest)
    }

    /// For integers.
    pub fn floor_div(self, divisor: impl Like<'a>) -> Self {
        let divisor = self.alike(divisor);
        let quotient = self / divisor;
        (quotient - 1).when((self % divisor).opposes(divisor), quotient)
    }

    /// Whether this is not zero, and its sign is not that of `other`.
    pub fn opposes(self, other: Self) -> Self {
        (self.lt(0) & other.ge(0)) | (self.gt(0) & other.lt(0))
    }

    unary!(exp "exponential", expm1 "exponential_minus_one", ln "log", ln_1p "log_plus_one", sqrt "sqrt");
    unary!(rsqrt "rsqrt", tanh "tanh", sigmoid "logistic", sin "sine", cos "cosine");
    unary!(floor "floor", ceil "ceil", round "round_nearest_even");
    comparisons!(eq "EQ", ne "NE", lt "LT", le "LE", gt "GT", ge "GE");
}

macro_rules! operators {
    ($($trait:ident $method:ident $name:literal),*) => {$(
        impl<'a, T: Like<'a>> $trait<T> for Array<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.zip($name, other)
            }
        }

        impl<'a> $trait<Array<'a>> for f64 {
            type Output = Array<'a>;

            fn $method(self, other: Array<'a>) -> Array<'a> {
                other.alike(self).zip($name, other)
            }
        }
    )*};
}

operators!(Add add "add", Sub sub "subtract", Mul mul "multiply", Div div "divide", Rem rem "remainder");
operators!(BitAnd bitand "and", BitOr bitor "or", BitXor bitxor "xor");

impl Neg for Array<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map("negate")
    }
}

impl Not for Array<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.map("not")
    }
}

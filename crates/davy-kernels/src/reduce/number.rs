//! The arithmetic and the order of the types that kernels compute in.

use crate::dtype::{Complex64, Element};

/// Arithmetic in which integers wrap.
pub(crate) trait Number: Element {
    const ZERO: Self;
    const ONE: Self;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! number {
    ($type:ty, $zero:expr, $one:expr, $plus:path, $times:path) => {
        impl Number for $type {
            const ZERO: Self = $zero;
            const ONE: Self = $one;
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    };
}

number!(i64, 0, 1, i64::wrapping_add, i64::wrapping_mul);
number!(f32, 0.0, 1.0, std::ops::Add::add, std::ops::Mul::mul);
number!(f64, 0.0, 1.0, std::ops::Add::add, std::ops::Mul::mul);
number!(Complex64, Complex64::ZERO, Complex64::ONE, std::ops::Add::add, std::ops::Mul::mul);

pub(crate) trait Ordered: Element + PartialOrd {
    const LOWEST: Self;
    const HIGHEST: Self;

    /// NaN if `other` is, and otherwise `self`, without a branch.
    fn or_nan(self, other: Self) -> Self;

    #[inline(always)]
    #[allow(clippy::eq_op)]
    fn is_nan(self) -> bool {
        self != self
    }
}

impl Ordered for i64 {
    const LOWEST: Self = i64::MIN;
    const HIGHEST: Self = i64::MAX;

    #[inline(always)]
    fn or_nan(self, _: Self) -> Self {
        self
    }
}

macro_rules! ordered_float {
    ($type:ty, $bits:ty) => {
        impl Ordered for $type {
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;

            #[inline(always)]
            fn or_nan(self, other: Self) -> Self {
                Self::from_bits(
                    self.to_bits() | <$bits>::from(other.is_nan()).wrapping_neg() & Self::NAN.to_bits(),
                )
            }
        }
    };
}

ordered_float!(f32, u32);
ordered_float!(f64, u64);

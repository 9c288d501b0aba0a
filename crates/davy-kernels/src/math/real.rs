//! What `f32` and `f64` have in common.

use std::fmt::{Debug, Display};
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Rem, Sub, SubAssign};

use crate::dtype::Element;

macro_rules! declare_real {
    ($($(#[$doc:meta])* fn $method:ident($($argument:ident),*) -> $result:ty;)*) => {
        /// `f32` or `f64`. Its methods are those of the standard library; write other constants as
        /// `T::from_f64(0.1)`, and convert with `cast`.
        pub trait Real:
            Element + Default + Debug + Display + PartialOrd + Sum + Neg<Output = Self>
            + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
            + Rem<Output = Self> + AddAssign + SubAssign + MulAssign + DivAssign
        {
            const ZERO: Self;
            const HALF: Self;
            const ONE: Self;
            const TWO: Self;
            const INFINITY: Self;
            const NEG_INFINITY: Self;
            const NAN: Self;
            const EPSILON: Self;
            const MAX: Self;
            const MIN_POSITIVE: Self;

            $($(#[$doc])* fn $method(self $(, $argument: Self)*) -> $result;)*

            /// The larger of the two in one instruction. If either is NaN, this gives `self`.
            #[inline(always)]
            fn at_least(self, floor: Self) -> Self {
                if self < floor { floor } else { self }
            }

            /// The smaller of the two in one instruction. If either is NaN, this gives `self`.
            #[inline(always)]
            fn at_most(self, ceiling: Self) -> Self {
                if self > ceiling { ceiling } else { self }
            }
        }

        declare_real!(@implement f32, $($method($($argument),*) $result;)*);
        declare_real!(@implement f64, $($method($($argument),*) $result;)*);
    };
    (@implement $type:ident, $($method:ident($($argument:ident),*) $result:ty;)*) => {
        impl Real for $type {
            const ZERO: Self = 0.0;
            const HALF: Self = 0.5;
            const ONE: Self = 1.0;
            const TWO: Self = 2.0;
            const INFINITY: Self = $type::INFINITY;
            const NEG_INFINITY: Self = $type::NEG_INFINITY;
            const NAN: Self = $type::NAN;
            const EPSILON: Self = $type::EPSILON;
            const MAX: Self = $type::MAX;
            const MIN_POSITIVE: Self = $type::MIN_POSITIVE;

            $(#[inline(always)]
            fn $method(self $(, $argument: Self)*) -> $result {
                $type::$method(self $(, $argument)*)
            })*
        }
    };
}

declare_real! {
    fn abs() -> Self;
    fn sqrt() -> Self;
    fn recip() -> Self;
    fn floor() -> Self;
    fn ceil() -> Self;
    fn trunc() -> Self;
    fn round_ties_even() -> Self;
    fn copysign(sign) -> Self;
    fn powf(exponent) -> Self;
    /// Ignores a NaN operand.
    fn max(other) -> Self;
    /// Ignores a NaN operand.
    fn min(other) -> Self;
    /// Rounds once. Quick only under [`dispatch!`](crate::dispatch), above the sse2 level.
    fn mul_add(factor, term) -> Self;
    fn is_nan() -> bool;
    fn is_finite() -> bool;
    fn is_infinite() -> bool;
    fn is_sign_negative() -> bool;
}

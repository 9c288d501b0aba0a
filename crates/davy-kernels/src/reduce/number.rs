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

    #[inline(always)]
    #[allow(clippy::eq_op)]
    fn is_nan(self) -> bool {
        self != self
    }
}

impl Ordered for i64 {
    const LOWEST: Self = i64::MIN;
    const HIGHEST: Self = i64::MAX;
}

impl Ordered for f32 {
    const LOWEST: Self = f32::NEG_INFINITY;
    const HIGHEST: Self = f32::INFINITY;
}

impl Ordered for f64 {
    const LOWEST: Self = f64::NEG_INFINITY;
    const HIGHEST: Self = f64::INFINITY;
}

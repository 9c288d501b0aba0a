//! Element types, and how one element converts to another.

use bytemuck::{Pod, Zeroable};
pub use half::{bf16, f16};
pub use num_complex::{Complex32, Complex64};
use serde::{Deserialize, Serialize};

pub use crate::convert::convert;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[serde(rename_all = "lowercase")]
pub enum DType {
    Bool,
    UInt8,
    Int8,
    Int16,
    Int32,
    Int64,
    Float16,
    BFloat16,
    Float32,
    Float64,
    /// Two `f32`.
    Complex64,
    /// Two `f64`.
    Complex128,
}

impl DType {
    pub const ALL: &[DType] = {
        use DType::*;
        &[Bool, UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64, Complex64, Complex128]
    };

    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        [1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16][self as usize]
    }

    pub const fn name(self) -> &'static str {
        [
            "bool",
            "uint8",
            "int8",
            "int16",
            "int32",
            "int64",
            "float16",
            "bfloat16",
            "float32",
            "float64",
            "complex64",
            "complex128",
        ][self as usize]
    }

    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, DType::Float16 | DType::BFloat16 | DType::Float32 | DType::Float64)
    }

    #[inline]
    pub const fn is_complex(self) -> bool {
        matches!(self, DType::Complex64 | DType::Complex128)
    }

    /// True for the integer types, but not for `Bool`.
    #[inline]
    pub const fn is_integer(self) -> bool {
        matches!(self, DType::UInt8 | DType::Int8 | DType::Int16 | DType::Int32 | DType::Int64)
    }

    /// True for the types that can have gradients.
    #[inline]
    pub const fn is_float_or_complex(self) -> bool {
        self.is_float() || self.is_complex()
    }

    /// The type of a complex number's parts; any other type is its own.
    #[inline]
    pub const fn real(self) -> DType {
        match self {
            DType::Complex64 => DType::Float32,
            DType::Complex128 => DType::Float64,
            other => other,
        }
    }

    /// The type that kernels compute in: `Int64`, `Float32`, `Float64` or `Complex128`. It holds
    /// every value of `self` exactly, and having only four keeps the library small.
    #[doc(hidden)]
    #[inline]
    pub const fn lane(self) -> DType {
        match self {
            DType::Float16 | DType::BFloat16 | DType::Float32 => DType::Float32,
            DType::Float64 => DType::Float64,
            DType::Complex64 | DType::Complex128 => DType::Complex128,
            _ => DType::Int64,
        }
    }
}

impl std::fmt::Display for DType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

/// A boolean element: any byte, true unless it is zero.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(pub u8);

impl Bool {
    #[inline(always)]
    pub fn new(value: bool) -> Bool {
        Bool(u8::from(value))
    }

    #[inline(always)]
    pub fn get(self) -> bool {
        self.0 != 0
    }
}

/// A Rust type that is the element of a [`DType`].
pub trait Element: Pod + Send + Sync {
    const DTYPE: DType;
    #[doc(hidden)]
    fn from_i64(value: i64) -> Self;
    #[doc(hidden)]
    fn from_f32(value: f32) -> Self;
    #[doc(hidden)]
    fn from_f64(value: f64) -> Self;
    #[doc(hidden)]
    #[inline(always)]
    fn from_complex(value: Complex64) -> Self {
        Self::from_f64(value.re)
    }
    /// Converts as a C cast does: integers wrap, and floats are cut towards zero.
    #[doc(hidden)]
    fn cast<T: Element>(self) -> T;
}

macro_rules! element {
    ($type:ty, $dtype:ident, |$x:ident| $from_int:expr, $from_f32:expr, $from_f64:expr,
     $into:ident($wide:expr) $(, $from_complex:expr)?) => {
        #[allow(clippy::unnecessary_cast)]
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn from_i64($x: i64) -> Self { $from_int }
            #[inline(always)]
            fn from_f32($x: f32) -> Self { $from_f32 }
            #[inline(always)]
            fn from_f64($x: f64) -> Self { $from_f64 }
            $(#[inline(always)] fn from_complex($x: Complex64) -> Self { $from_complex })?
            #[inline(always)]
            fn cast<T: Element>(self) -> T {
                let $x = self;
                T::$into($wide)
            }
        }
    };
}

/// Marks an inexact result in its last bit, so that rounding it again gives what rounding once would.
#[inline(always)]
fn round_to_odd(x: f64) -> f32 {
    let rounded = x as f32;
    let (bits, back) = (rounded.to_bits(), f64::from(rounded));
    if back == x || !rounded.is_finite() {
        rounded
    } else {
        f32::from_bits((bits - u32::from(back.abs() > x.abs())) | 1)
    }
}

/// Rounds to the nearest, and ties to even. The `half` crate's branches keep loops from being vectorised.
#[inline(always)]
fn to_bfloat16(x: f32) -> bf16 {
    let bits = x.to_bits();
    let rounded = if x.is_nan() { bits | 0x40_0000 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) };
    bf16::from_bits((rounded >> 16) as u16)
}

macro_rules! integers {
    ($($type:ty: $dtype:ident),*) => {
        $(element!($type, $dtype, |x| x as Self, x as i64 as Self, x as i64 as Self, from_i64(x as i64));)*
    };
}

integers!(u8: UInt8, i8: Int8, i16: Int16, i32: Int32, i64: Int64);
element!(
    Bool,
    Bool,
    |x| Bool::new(x != 0),
    Bool::new(x != 0.0),
    Bool::new(x != 0.0),
    from_i64(i64::from(x.get())),
    Bool::new(x.re != 0.0 || x.im != 0.0)
);
element!(
    f16,
    Float16,
    |x| f16::from_f32(x as f32),
    f16::from_f32(x),
    f16::from_f32(round_to_odd(x)),
    from_f32(x.to_f32())
);
element!(
    bf16,
    BFloat16,
    |x| bf16::from_f32(x as f32),
    to_bfloat16(x),
    bf16::from_f32(round_to_odd(x)),
    from_f32(f32::from_bits(u32::from(x.to_bits()) << 16))
);
element!(f32, Float32, |x| x as f32, x, x as f32, from_f32(x));
element!(f64, Float64, |x| x as f64, x as f64, x, from_f64(x));
element!(
    Complex32,
    Complex64,
    |x| (x as f32).into(),
    x.into(),
    (x as f32).into(),
    from_complex(Complex64::new(x.re as f64, x.im as f64)),
    Complex32::new(x.re as f32, x.im as f32)
);
element!(Complex64, Complex128, |x| (x as f64).into(), (x as f64).into(), x.into(), from_complex(x), x);

/// Evaluates `body` with `T` naming the element type of `dtype`. It makes twelve copies of `body`,
/// so keep that small.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@match $dtype, $T, $body,
            Bool: $crate::dtype::Bool, UInt8: u8, Int8: i8, Int16: i16, Int32: i32, Int64: i64,
            Float16: $crate::dtype::f16, BFloat16: $crate::dtype::bf16, Float32: f32, Float64: f64,
            Complex64: $crate::dtype::Complex32, Complex128: $crate::dtype::Complex64)
    };
    (@match $dtype:expr, $T:ident, $body:expr, $($name:ident: $type:ty),*) => {
        match $dtype {
            $($crate::dtype::DType::$name => { type $T = $type; $body })*
            #[allow(unreachable_patterns)]
            other => unreachable!("{other} has no element type"),
        }
    };
}

/// Evaluates `body` with `T` naming the element type of `dtype.lane()`.
#[macro_export]
macro_rules! with_lane {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@match $dtype.lane(), $T, $body,
            Int64: i64, Float32: f32, Float64: f64, Complex128: $crate::dtype::Complex64)
    };
}

/// Evaluates `body` with `T` naming `f32` or `f64`, one of which `dtype` must be.
#[macro_export]
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@match $dtype, $T, $body, Float32: f32, Float64: f64)
    };
}

/// Evaluates `body` with `T` naming a plain type as wide as `dtype`, for moving elements unread.
#[macro_export]
macro_rules! with_width {
    ($dtype:expr, $T:ident => $body:expr) => {{
        use $crate::dtype::DType;
        match $dtype {
            // Complex numbers are only aligned as their parts are.
            DType::Complex64 => {
                type $T = [u32; 2];
                $body
            }
            DType::Complex128 => {
                type $T = [u64; 2];
                $body
            }
            other => match other.size() {
                1 => {
                    type $T = u8;
                    $body
                }
                2 => {
                    type $T = u16;
                    $body
                }
                4 => {
                    type $T = u32;
                    $body
                }
                _ => {
                    type $T = u64;
                    $body
                }
            },
        }
    }};
}

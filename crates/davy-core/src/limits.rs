//! The ranges and precisions of floats. A complex type has those of its parts.

use davy_kernels::dtype::{bf16, f16};

use crate::DType;

macro_rules! constant {
    ($dtype:expr, $name:ident) => {
        match $dtype.real() {
            DType::Float16 => f16::$name.into(),
            DType::BFloat16 => bf16::$name.into(),
            DType::Float32 => f32::$name.into(),
            _ => f64::$name,
        }
    };
}

/// The greatest finite number.
#[inline]
pub fn greatest(dtype: DType) -> f64 {
    constant!(dtype, MAX)
}

/// The least positive number that has full precision.
pub fn least_normal(dtype: DType) -> f64 {
    constant!(dtype, MIN_POSITIVE)
}

/// The gap between 1 and the next number.
pub fn epsilon(dtype: DType) -> f64 {
    constant!(dtype, EPSILON)
}

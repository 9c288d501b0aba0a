//! Reductions of a contiguous `[outer, len, inner]` array over its middle, into `[outer, inner]`.
//!
//! Input of any type is converted a tile at a time, and partial results are merged pairwise, so
//! neither memory nor rounding error grows in step with `len`.

mod driver;
pub(crate) mod number;
mod reducers;
pub(crate) mod strips;
#[cfg(test)]
mod tests;
mod ties;

use bytemuck::cast_slice_mut;
use serde::{Deserialize, Serialize};

use self::driver::reduce;
use self::reducers::{All, Any, Extreme, Magnitudes, Position, Product, Spread, Sum};
pub use self::ties::share_among_ties;
use crate::dtype::{Bool, DType, Element, convert};
use crate::memory::{OutOfMemory, Scratch};
use crate::simd::Level;
use crate::{pool, with_element, with_lane, with_real};

/// The shape of an array around the dimension that is worked along.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extents {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

impl Extents {
    /// The number of lines along the middle dimension.
    #[inline]
    pub fn lines(self) -> usize {
        self.outer * self.inner
    }
}

/// Which end of the order is wanted. NaN counts as beyond either end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Min,
    Max,
}

/// Writes sums as `dtype.lane()`. Integers wrap.
pub fn sum(input: &[u8], dtype: DType, extents: Extents, output: &mut [u8]) -> Result<(), OutOfMemory> {
    with_lane!(dtype, T => reduce::<Sum<T>>(Level::current(), input, dtype, extents, cast_slice_mut(output)))
}

/// Writes sums of squares as `dtype.lane()`, which is `f32` or `f64`.
pub fn sum_squares(
    input: &[u8],
    dtype: DType,
    extents: Extents,
    output: &mut [u8],
) -> Result<(), OutOfMemory> {
    let level = Level::current();
    with_real!(dtype.lane(), T => reduce::<Magnitudes<T, true>>(level, input, dtype, extents, cast_slice_mut(output)))
}

/// Writes sums of magnitudes as `dtype.lane()`, which is `f32` or `f64`.
pub fn sum_magnitudes(
    input: &[u8],
    dtype: DType,
    extents: Extents,
    output: &mut [u8],
) -> Result<(), OutOfMemory> {
    let level = Level::current();
    with_real!(dtype.lane(), T => reduce::<Magnitudes<T, false>>(level, input, dtype, extents, cast_slice_mut(output)))
}

/// Writes products as `dtype.lane()`. Integers wrap.
pub fn prod(input: &[u8], dtype: DType, extents: Extents, output: &mut [u8]) -> Result<(), OutOfMemory> {
    let level = Level::current();
    with_lane!(dtype, T => reduce::<Product<T>>(level, input, dtype, extents, cast_slice_mut(output)))
}

/// Writes whether any element is not zero.
pub fn any(input: &[u8], dtype: DType, extents: Extents, output: &mut [Bool]) -> Result<(), OutOfMemory> {
    reduce::<Any>(Level::current(), input, dtype, extents, output)
}

/// Writes whether no element is zero.
pub fn all(input: &[u8], dtype: DType, extents: Extents, output: &mut [Bool]) -> Result<(), OutOfMemory> {
    reduce::<All>(Level::current(), input, dtype, extents, output)
}

/// The type in which elements are compared. `f32` has the fastest loops, and holds short integers.
fn compared_as(dtype: DType) -> DType {
    if dtype.size() <= 2 { DType::Float32 } else { dtype.lane() }
}

macro_rules! with_ordered {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!(@match compared_as($dtype), $T, $body, Int64: i64, Float32: f32, Float64: f64)
    };
}

/// Writes the least or greatest elements as `dtype`, which is not complex.
pub fn extreme(
    end: End,
    input: &[u8],
    dtype: DType,
    extents: Extents,
    output: &mut [u8],
) -> Result<(), OutOfMemory> {
    let level = Level::current();
    let find = |found: &mut [u8]| {
        with_ordered!(dtype, T => match end {
            End::Min => reduce::<Extreme<T, false>>(level, input, dtype, extents, cast_slice_mut(found)),
            End::Max => reduce::<Extreme<T, true>>(level, input, dtype, extents, cast_slice_mut(found)),
        })
    };
    let lane = compared_as(dtype);
    if lane == dtype {
        return find(output);
    }
    let mut found = Scratch::new(extents.lines().saturating_mul(lane.size()))?;
    find(&mut found)?;
    convert(&found, lane, output, dtype);
    Ok(())
}

/// Writes where the least or greatest elements first occur and, if asked, the elements themselves.
/// `dtype` is not complex, and `len` is not zero.
pub fn arg_extreme(
    end: End,
    input: &[u8],
    dtype: DType,
    extents: Extents,
    values: Option<&mut [u8]>,
    indices: &mut [i64],
) -> Result<(), OutOfMemory> {
    let level = Level::current();
    let mut found = Scratch::new(extents.lines())?;
    with_ordered!(dtype, T => match end {
        End::Min => reduce::<Position<T, false>>(level, input, dtype, extents, &mut found),
        End::Max => reduce::<Position<T, true>>(level, input, dtype, extents, &mut found),
    })?;
    assert_eq!(indices.len(), found.len());
    pool::for_each_chunk(indices, 1 << 15, |start, indices| {
        indices.iter_mut().zip(&found[start..]).for_each(|(index, found)| *index = found.index as i64);
    });
    if let Some(values) = values {
        with_element!(dtype, T => {
            let values = cast_slice_mut::<_, T>(values).iter_mut().zip(found.iter());
            with_ordered!(T::DTYPE, L => values.for_each(|(value, found)| *value = found.value::<L>().cast()));
        });
    }
    Ok(())
}

/// The mean of some numbers, and the sum of their squared distances from it.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Moments {
    pub count: f64,
    pub mean: f64,
    pub squares: f64,
}

/// Computes in `f64`, whatever the type of the input, which is not complex.
pub fn moments(input: &[u8], dtype: DType, extents: Extents) -> Result<Scratch<Moments>, OutOfMemory> {
    let mut output = Scratch::new(extents.lines())?;
    match dtype.lane() {
        DType::Float32 => reduce::<Spread<f32>>(Level::current(), input, dtype, extents, &mut output),
        _ => reduce::<Spread<f64>>(Level::current(), input, dtype, extents, &mut output),
    }?;
    Ok(output)
}

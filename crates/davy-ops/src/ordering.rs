//! Signs, magnitudes, bounds and the larger or smaller of two.

use std::cmp::Ordering;

use davy_core::ops::pointwise::Function;
use davy_core::prelude::*;

use crate::LogicOps;

// Bounds that are numbers. An element that lies on one gets no gradient, and neither does a NaN.

static CLAMP_MIN: &Function = pointwise!(#[key = "clamp_min"] clamp(x, low) -> Promoted {
    common => if x < low || low.is_nan() { low } else { x },
    ints => x.max(low),
} backward(grad, result) {
    x: [x, low] => x.gt(low)?.choose(grad, 0),
});

static CLAMP_MAX: &Function = pointwise!(#[key = "clamp_max"] clamp(x, high) -> Promoted {
    common => if x > high || high.is_nan() { high } else { x },
    ints => x.min(high),
} backward(grad, result) {
    x: [x, high] => x.lt(high)?.choose(grad, 0),
});

static CLAMP: &Function = pointwise!(clamp(x, low, high) -> Promoted {
    common => {
        let raised = if x < low || low.is_nan() { low } else { x };
        if raised > high || high.is_nan() { high } else { raised }
    },
    ints => x.max(low).min(high),
} backward(grad, result) {
    x: [x, low, high] => x.gt(low)?.logical_and(&x.lt(high)?)?.choose(grad, 0),
});

// Bounds that are tensors. An element that lies on one shares its gradient with it.

static MAXIMUM: &Function = pointwise!(maximum(x, y) -> Promoted {
    real => if x < y || y.is_nan() { y } else { x },
    ints => x.max(y),
} backward(grad, result) {
    x: [x, y] => share(grad, &x.lt(y)?, &x.eq(y)?),
    y: [x, y] => share(grad, &x.gt(y)?, &x.eq(y)?),
});

static MINIMUM: &Function = pointwise!(minimum(x, y) -> Promoted {
    real => if x > y || y.is_nan() { y } else { x },
    ints => x.min(y),
} backward(grad, result) {
    x: [x, y] => share(grad, &x.gt(y)?, &x.eq(y)?),
    y: [x, y] => share(grad, &x.lt(y)?, &x.eq(y)?),
});

static CLAMP_BY_TENSORS: &Function = pointwise!(#[key = "clamp_by_tensors"] clamp(x, low, high) -> Promoted {
    real => {
        let raised = if x < low || low.is_nan() { low } else { x };
        if raised > high || high.is_nan() { high } else { raised }
    },
    int => x.max(low).min(high),
} backward(grad, result) {
    x: [x, low, high] => {
        let on_a_bound = x.eq(low)?.logical_or(&x.eq(high)?)?.logical_and(&low.lt(high)?)?;
        share(grad, &x.lt(low)?.logical_or(&x.gt(high)?)?, &on_a_bound)
    },
    low: [x, low, high] => {
        let tied = x.eq(low)?.logical_and(&low.lt(high)?)?;
        let won = x.lt(low)?.logical_and(&low.le(high)?)?;
        share(grad, &won.logical_or(&tied)?.logical_not()?, &tied)
    },
    high: [x, low, high] => {
        let tied = x.eq(high)?.logical_and(&low.lt(high)?)?;
        let won = x.gt(high)?.logical_and(&low.le(high)?)?.logical_or(&high.lt(low)?)?;
        share(grad, &won.logical_or(&tied)?.logical_not()?, &tied)
    },
});

/// The gradient of one operand: none where it `lost`, and half where it `tied`.
fn share(grad: &Tensor, lost: &Tensor, tied: &Tensor) -> Result<Tensor> {
    lost.choose(0, &tied.choose(&grad.div(2)?, grad)?)
}

/// The nearest number that the integers of `dtype` hold. Bounds for other types stay as they are.
pub(crate) fn saturate(bound: Scalar, dtype: DType) -> Scalar {
    let (low, high) = match dtype {
        DType::UInt8 => (0, 255),
        _ if dtype.is_integer() => (i64::MIN >> (64 - 8 * dtype.size()), i64::MAX >> (64 - 8 * dtype.size())),
        _ => return bound,
    };
    bound.to::<i64>().clamp(low, high).into()
}

/// A bound that `dtype` can hold. An integer may lie past the end of its range that is `outward`, where
/// it binds nothing.
fn fitted(bound: Operand<'_>, dtype: DType, outward: Ordering) -> Result<Operand<'_>> {
    let Some(number) = bound.scalar() else { return Ok(bound) };
    if !dtype.is_integer() {
        return number.check_fits(dtype).map(|()| bound);
    }
    let (given, nearest) = (number.to::<i64>(), saturate(number, dtype));
    let fits = given.cmp(&nearest.to()) != outward.reverse();
    ensure!(fits, Runtime, "the bound {given} is outside the range of {dtype}");
    Ok(nearest.into())
}

/// Signs, magnitudes, bounds and the larger or smaller of two.
#[ops]
impl OrderingOps for Tensor {
    /// The magnitude of each element.
    #[op(function, method, inplace_function, out, alias = "absolute")]
    fn abs(&self, dest: Dest) -> Result<Tensor> {
        ensure!(
            dest == Dest::New || !self.dtype().is_complex(),
            Runtime,
            "a complex tensor cannot hold its magnitudes"
        );
        pointwise!(abs(x) -> Magnitude {
            real => x.abs(),
            int => x.wrapping_abs(),
            complex => x.norm(),
        } backward(grad, result) {
            x: [x] => grad.mul(&x.sgn()?),
        })
        .apply(dest, [self.into()])
    }

    /// -1, 0 or 1, as each element is negative, zero or positive.
    #[op(function, method, inplace, exact_out)]
    fn sign(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(sign(x) -> Promoted {
            real => if x > 0.0 { 1.0 } else if x < 0.0 { -1.0 } else { 0.0 as T },
            int => x.signum(),
        } backward(grad, result) {})
        .apply(dest, [self.into()])
    }

    /// As `sign`, and for a complex number its direction.
    #[op(function, method, inplace, exact_out)]
    fn sgn(&self) -> Result<Tensor> {
        if !self.dtype().is_complex() {
            return self.sign();
        }
        let (magnitude, zero) = (self.abs()?, self.eq(0)?);
        zero.choose(0, &self.div(&zero.choose(1, &magnitude)?)?)
    }

    /// Whether each element's sign bit is set, as it is in -0.0.
    #[op(function, method, exact_out)]
    fn signbit(&self) -> Result<Tensor> {
        pointwise!(signbit(x) -> Predicate { real => x.is_sign_negative(), int => x < 0 }).call([self.into()])
    }

    /// These magnitudes with the signs of `other`.
    #[op(function, method, inplace, out)]
    fn copysign(&self, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(copysign(x, y) -> Floating { real => x.copysign(y) } backward(grad, result) {
            x: [x, result] => grad.mul(&x.sign()?.mul(&result.sign()?)?),
        })
        .apply(dest, [self.into(), other])
    }

    /// The tensor itself.
    #[op(function, method)]
    fn positive(&self) -> Result<Tensor> {
        ensure!(self.dtype() != DType::Bool, Runtime, "bools have no sign");
        Ok(self.clone())
    }

    /// Brings each element within `min` and `max`.
    #[op(function, method, inplace_function, exact_out, alias = "clip")]
    fn clamp(&self, min: Option<Operand>, max: Option<Operand>, dest: Dest) -> Result<Tensor> {
        let bounds = [min, max].into_iter().flatten();
        let by_numbers = bounds.clone().all(|bound| bound.scalar().is_some());
        let dtype = promotion::result_type(&bounds.chain([self.into()]).collect::<Vec<_>>());
        let min = min.map(|min| fitted(min, dtype, Ordering::Less)).transpose()?;
        let max = max.map(|max| fitted(max, dtype, Ordering::Greater)).transpose()?;
        let [both, lower, upper] =
            if by_numbers { [CLAMP, CLAMP_MIN, CLAMP_MAX] } else { [CLAMP_BY_TENSORS, MAXIMUM, MINIMUM] };
        match (min, max) {
            (Some(min), Some(max)) => both.apply(dest, [self.into(), min, max]),
            (Some(min), None) => lower.apply(dest, [self.into(), min]),
            (None, Some(max)) => upper.apply(dest, [self.into(), max]),
            (None, None) => bail!(Runtime, "at least one of min and max must be given"),
        }
    }

    /// Raises each element to at least `min`.
    #[op(function, method, inplace_function, out)]
    fn clamp_min(&self, min: Operand, dest: Dest) -> Result<Tensor> {
        self.run_clamp(Some(min), None, dest)
    }

    /// Lowers each element to at most `max`.
    #[op(function, method, inplace_function, out)]
    fn clamp_max(&self, max: Operand, dest: Dest) -> Result<Tensor> {
        self.run_clamp(None, Some(max), dest)
    }

    /// The larger of each pair, or NaN if one is.
    #[op(function, method, out)]
    fn maximum(&self, other: &Tensor) -> Result<Tensor> {
        MAXIMUM.call([self.into(), other.into()])
    }

    /// The smaller of each pair, or NaN if one is.
    #[op(function, method, out)]
    fn minimum(&self, other: &Tensor) -> Result<Tensor> {
        MINIMUM.call([self.into(), other.into()])
    }

    /// The larger of each pair, passing over a NaN.
    #[op(function, method, out)]
    fn fmax(&self, other: &Tensor) -> Result<Tensor> {
        other.isnan()?.choose(self, &self.isnan()?.choose(other, &self.maximum(other)?)?)
    }

    /// The smaller of each pair, passing over a NaN.
    #[op(function, method, out)]
    fn fmin(&self, other: &Tensor) -> Result<Tensor> {
        other.isnan()?.choose(self, &self.isnan()?.choose(other, &self.minimum(other)?)?)
    }
}

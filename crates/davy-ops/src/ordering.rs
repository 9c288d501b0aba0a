//! Signs, magnitudes, bounds and the larger or smaller of two.

use davy_core::ops::pointwise::Function;
use davy_core::prelude::*;

use crate::LogicOps;

static CLAMP_MIN: &Function = pointwise!(#[key = "clamp_min"] clamp(x, low) -> Promoted {
    real => if x < low || low.is_nan() { low } else { x },
    int => x.max(low),
} backward(grad, result) {
    x: [x, low] => x.ge(low)?.choose(grad, 0),
    low: [x, low] => x.lt(low)?.choose(grad, 0),
});

static CLAMP_MAX: &Function = pointwise!(#[key = "clamp_max"] clamp(x, high) -> Promoted {
    real => if x > high || high.is_nan() { high } else { x },
    int => x.min(high),
} backward(grad, result) {
    x: [x, high] => x.le(high)?.choose(grad, 0),
    high: [x, high] => x.gt(high)?.choose(grad, 0),
});

static CLAMP: &Function = pointwise!(clamp(x, low, high) -> Promoted {
    real => {
        let raised = if x < low || low.is_nan() { low } else { x };
        if raised > high || high.is_nan() { high } else { raised }
    },
    int => x.max(low).min(high),
} backward(grad, result) {
    x: [x, low, high] => x.ge(low)?.logical_and(&x.le(high)?)?.choose(grad, 0),
    low: [x, low, high] => x.lt(low)?.logical_and(&low.lt(high)?)?.choose(grad, 0),
    high: [x, low, high] => x.gt(high)?.logical_or(&high.lt(low)?)?.choose(grad, 0),
});

/// The gradient of one of two operands: none where it `lost`, and half where they tie.
fn share(grad: &Tensor, lost: &Tensor, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    lost.choose(0, &x.eq(y)?.choose(&grad.div(2)?, grad)?)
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
    #[op(function, method, inplace, out)]
    fn sign(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(sign(x) -> Promoted {
            real => if x > 0.0 { 1.0 } else if x < 0.0 { -1.0 } else { 0.0 as T },
            int => x.signum(),
        } backward(grad, result) {})
        .apply(dest, [self.into()])
    }

    /// As `sign`, and for a complex number its direction.
    #[op(function, method, inplace, out)]
    fn sgn(&self) -> Result<Tensor> {
        if !self.dtype().is_complex() {
            return self.sign();
        }
        let (magnitude, zero) = (self.abs()?, self.eq(0)?);
        zero.choose(0, &self.div(&zero.choose(1, &magnitude)?)?)
    }

    /// Whether each element's sign bit is set, as it is in -0.0.
    #[op(function, method, out)]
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
    #[op(function, method, inplace_function, out, alias = "clip")]
    fn clamp(&self, min: Option<Operand>, max: Option<Operand>, dest: Dest) -> Result<Tensor> {
        let bounds = [min, max].into_iter().flatten();
        let dtype = promotion::result_type(&bounds.clone().chain([self.into()]).collect::<Vec<_>>());
        bounds.filter_map(Operand::scalar).try_for_each(|bound| bound.check_fits(dtype))?;
        match (min, max) {
            (Some(min), Some(max)) => CLAMP.apply(dest, [self.into(), min, max]),
            (Some(min), None) => CLAMP_MIN.apply(dest, [self.into(), min]),
            (None, Some(max)) => CLAMP_MAX.apply(dest, [self.into(), max]),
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
        pointwise!(maximum(x, y) -> Promoted {
            real => if x < y || y.is_nan() { y } else { x },
            int => x.max(y),
        } backward(grad, result) {
            x: [x, y] => share(grad, &x.lt(y)?, x, y),
            y: [x, y] => share(grad, &x.gt(y)?, x, y),
        })
        .call([self.into(), other.into()])
    }

    /// The smaller of each pair, or NaN if one is.
    #[op(function, method, out)]
    fn minimum(&self, other: &Tensor) -> Result<Tensor> {
        pointwise!(minimum(x, y) -> Promoted {
            real => if x > y || y.is_nan() { y } else { x },
            int => x.min(y),
        } backward(grad, result) {
            x: [x, y] => share(grad, &x.gt(y)?, x, y),
            y: [x, y] => share(grad, &x.lt(y)?, x, y),
        })
        .call([self.into(), other.into()])
    }

    /// The larger of each pair, passing over a NaN.
    #[op(function, method, out)]
    fn fmax(&self, other: &Tensor) -> Result<Tensor> {
        self.ge(other)?.logical_or(&other.isnan()?)?.choose(self, other)
    }

    /// The smaller of each pair, passing over a NaN.
    #[op(function, method, out)]
    fn fmin(&self, other: &Tensor) -> Result<Tensor> {
        self.le(other)?.logical_or(&other.isnan()?)?.choose(self, other)
    }
}

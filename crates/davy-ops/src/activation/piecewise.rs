//! Activations made of straight or quadratic pieces.

use davy_core::ops::pointwise::Function;
use davy_core::prelude::*;
use davy_kernels::math::Real;

use super::{activate, activation};
use crate::ordering::saturate;

static LEAKY_RELU: &Function = activation!(leaky_relu(x, slope) { real => if x > 0.0 { x } else { x * slope } }
    backward(grad) => if x > 0.0 { grad } else { grad * slope },
);

static PRELU: &Function = pointwise!(prelu(x, slope) -> Numeric {
    real => if x > 0.0 { x } else { x * slope },
} backward(grad, result) {
    x: [x, slope] => x.gt(0)?.choose(grad, &grad.mul(slope)?),
    slope: [x] => x.gt(0)?.choose(0, &grad.mul(x)?),
});

static HARDTANH: &Function = activation!(hardtanh(x, low, high) {
        real => x.at_least(low).at_most(high),
        int => x.max(low).min(high),
    }
    backward(grad) => if (x > low) & (x < high) { grad } else { 0.0 },
);

static HARDSIGMOID: &Function = activation!(hardsigmoid(x) { real => (x + 3.0).at_least(0.0).at_most(6.0) / 6.0 }
    backward(grad) => if x.abs() < 3.0 { grad / 6.0 } else { 0.0 },
);

static HARDSWISH: &Function = activation!(hardswish(x) { real => x * (x + 3.0).at_least(0.0).at_most(6.0) / 6.0 }
    backward(grad) => if x <= -3.0 { 0.0 } else if x >= 3.0 { grad } else { grad * (x / 3.0 + 0.5) },
    curvature => x.gt(-3)?.mul(&x.lt(3)?)?.to_dtype(x.dtype())?.div(3),
);

static THRESHOLD: &Function = activation!(threshold(x, bound, value) { real | int => if x <= bound { value } else { x } }
    backward(grad) => if x <= bound { 0.0 } else { grad },
);

static HARDSHRINK: &Function = activation!(hardshrink(x, reach) { real => if x.abs() <= reach { 0.0 } else { x } }
    backward(grad) => if x.abs() > reach { grad } else { 0.0 },
);

static SOFTSHRINK: &Function = activation!(softshrink(x, reach) {
        real => if x.abs() <= reach { 0.0 } else { x - reach.copysign(x) },
    }
    backward(grad) => if x.abs() > reach { grad } else { 0.0 },
);

#[ops]
impl PiecewiseActivations for Tensor {
    /// `x` above zero, and `negative_slope * x` elsewhere.
    #[op(functional)]
    fn leaky_relu(
        &self,
        #[default(0.01)] negative_slope: f64,
        #[default(false)] inplace: bool,
    ) -> Result<Tensor> {
        activate(LEAKY_RELU, self, &[negative_slope.into()], inplace)
    }

    /// `leaky_relu` in place.
    #[op(functional)]
    fn leaky_relu_(&self, #[default(0.01)] negative_slope: f64) -> Result<Tensor> {
        self.leaky_relu_with(negative_slope, true)
    }

    /// `leaky_relu` with learnt slopes: one in all, or one for each channel, which is dimension 1.
    #[op(function, method, functional)]
    fn prelu(&self, weight: &Tensor) -> Result<Tensor> {
        let (dtype, slopes) = (self.dtype(), weight.numel());
        ensure!(
            weight.dtype() == dtype,
            Runtime,
            "the input is {dtype}, but the weight is {}",
            weight.dtype()
        );
        ensure!(
            weight.dim() <= 1,
            Runtime,
            "the weight must be a number or a vector, not of shape {:?}",
            weight.shape()
        );
        let mut shape: Shape = smallvec![Dim::from(1); self.dim()];
        if slopes != 1 {
            let fits = self.shape().get(1).is_some_and(|channels| channels.require_eq(&slopes));
            ensure!(
                fits,
                Runtime,
                "{slopes} slopes need as many channels, but the input has the shape {:?}",
                self.shape()
            );
            shape[1] = slopes;
        }
        PRELU.call([self.into(), (&weight.reshape(&shape)?).into()])
    }

    /// Limits each element to the range from `min_val` to `max_val`.
    #[op(functional)]
    fn hardtanh(
        &self,
        #[default(-1.0)] min_val: Scalar,
        #[default(1.0)] max_val: Scalar,
        #[default(false)] inplace: bool,
    ) -> Result<Tensor> {
        let crossed = min_val.to::<f64>() > max_val.to::<f64>();
        ensure!(!crossed, Value, "min_val is {min_val}, which is above the max_val of {max_val}");
        let bounds = [min_val, max_val].map(|bound| saturate(bound, self.dtype()));
        bounds.iter().try_for_each(|bound| bound.check_fits(self.dtype()))?;
        activate(HARDTANH, self, &bounds, inplace)
    }

    /// `hardtanh` in place.
    #[op(functional)]
    fn hardtanh_(&self, #[default(-1.0)] min_val: Scalar, #[default(1.0)] max_val: Scalar) -> Result<Tensor> {
        self.hardtanh_with(min_val, max_val, true)
    }

    /// Limits each element to the range from 0 to 6.
    #[op(functional)]
    fn relu6(&self, #[default(false)] inplace: bool) -> Result<Tensor> {
        self.hardtanh_with(0, 6, inplace)
    }

    /// `relu6(x + 3) / 6`.
    #[op(functional)]
    fn hardsigmoid(&self, #[default(false)] inplace: bool) -> Result<Tensor> {
        activate(HARDSIGMOID, self, &[], inplace)
    }

    /// `x * hardsigmoid(x)`.
    #[op(functional)]
    fn hardswish(&self, #[default(false)] inplace: bool) -> Result<Tensor> {
        activate(HARDSWISH, self, &[], inplace)
    }

    /// Puts `value` in place of the elements that are at most `threshold`.
    #[op(function, functional)]
    fn threshold(&self, threshold: Scalar, value: Scalar, #[default(false)] inplace: bool) -> Result<Tensor> {
        threshold.check_fits_widened(self.dtype())?;
        value.check_fits(self.dtype())?;
        activate(THRESHOLD, self, &[threshold, value], inplace)
    }

    /// `threshold` in place.
    #[op(function, functional)]
    fn threshold_(&self, threshold: Scalar, value: Scalar) -> Result<Tensor> {
        self.threshold_with(threshold, value, true)
    }

    /// Zeroes the elements within `lambd` of zero.
    #[op(function, method, functional, exact_out)]
    fn hardshrink(&self, #[default(0.5)] lambd: f64) -> Result<Tensor> {
        activate(HARDSHRINK, self, &[lambd.into()], false)
    }

    /// Moves each element towards zero by at most `lambd`.
    #[op(functional, exact_out)]
    fn softshrink(&self, #[default(0.5)] lambd: f64) -> Result<Tensor> {
        ensure!(lambd >= 0.0, Runtime, "lambd must be at least 0, not {lambd}");
        activate(SOFTSHRINK, self, &[lambd.into()], false)
    }
}

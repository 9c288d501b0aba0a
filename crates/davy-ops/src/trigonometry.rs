//! Angles, and the circular and hyperbolic functions.

use std::f64::consts::PI;

use davy_core::prelude::*;

use crate::ElementaryOps;

/// `grad * numerator / (x² + y²)`, and zero at the origin.
fn over_squares(grad: &Tensor, numerator: &Tensor, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let squares = x.square()?.add(&y.square()?)?;
    grad.mul(numerator)?.div(&squares.eq(0)?.choose(1, &squares)?)
}

/// Angles, and the circular and hyperbolic functions.
#[ops]
impl TrigonometryOps for Tensor {
    /// The sine.
    #[op(function, method, inplace_function, out)]
    fn sin(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(sin(x) -> Floating { long => math::sin(x), complex => x.sin() } backward(grad, result) {
            x: [x] => grad.mul(&x.cos()?.conj()?),
        })
        .apply(dest, [self.into()])
    }

    /// The cosine.
    #[op(function, method, inplace_function, out)]
    fn cos(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(cos(x) -> Floating { long => math::cos(x), complex => x.cos() } backward(grad, result) {
            x: [x] => grad.neg()?.mul(&x.sin()?.conj()?),
        })
        .apply(dest, [self.into()])
    }

    /// The tangent.
    #[op(function, method, inplace_function, out)]
    fn tan(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(tan(x) -> Floating { long => math::tan(x), complex => x.tan() } backward(grad, result) {
            x: [result] => grad.mul(&result.square()?.add(1)?.conj()?),
        })
        .apply(dest, [self.into()])
    }

    /// The inverse sine.
    #[op(function, method, inplace_function, out, alias = "arcsin")]
    fn asin(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(asin(x) -> Floating { real => math::asin(x), complex => x.asin() } backward(grad, result) {
            x: [x] => grad.mul(&x.square()?.rsub(1)?.rsqrt()?.conj()?),
        })
        .apply(dest, [self.into()])
    }

    /// The inverse cosine.
    #[op(function, method, inplace_function, out, alias = "arccos")]
    fn acos(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(acos(x) -> Floating { real => math::acos(x), complex => x.acos() } backward(grad, result) {
            x: [x] => grad.neg()?.mul(&x.square()?.rsub(1)?.rsqrt()?.conj()?),
        })
        .apply(dest, [self.into()])
    }

    /// The inverse tangent.
    #[op(function, method, inplace_function, out, alias = "arctan")]
    fn atan(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(atan(x) -> Floating { real => math::atan(x), complex => x.atan() } backward(grad, result) {
            x: [x] => grad.div(&x.square()?.add(1)?.conj()?),
        })
        .apply(dest, [self.into()])
    }

    /// The hyperbolic sine.
    #[op(function, method, inplace_function, out)]
    fn sinh(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(sinh(x) -> Floating { real | complex => x.sinh() } backward(grad, result) {
            x: [x] => grad.mul(&x.cosh()?.conj()?),
        })
        .apply(dest, [self.into()])
    }

    /// The hyperbolic cosine.
    #[op(function, method, inplace_function, out)]
    fn cosh(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(cosh(x) -> Floating { real | complex => x.cosh() } backward(grad, result) {
            x: [x] => grad.mul(&x.sinh()?.conj()?),
        })
        .apply(dest, [self.into()])
    }

    /// The inverse hyperbolic sine.
    #[op(function, method, inplace_function, out, alias = "arcsinh")]
    fn asinh(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(asinh(x) -> Floating { wide => libm::asinh(x), complex => x.asinh() } backward(grad, result) {
            x: [x] => grad.mul(&x.square()?.add(1)?.rsqrt()?.conj()?),
        })
        .apply(dest, [self.into()])
    }

    /// The inverse hyperbolic cosine.
    #[op(function, method, inplace_function, out, alias = "arccosh")]
    fn acosh(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(acosh(x) -> Floating { wide => if x < 1.0 { f64::NAN } else { libm::acosh(x) }, complex => x.acosh() } backward(grad, result) {
            x: [result] => grad.div(&result.sinh()?.conj()?),
        })
        .apply(dest, [self.into()])
    }

    /// The inverse hyperbolic tangent.
    #[op(function, method, inplace_function, out, alias = "arctanh")]
    fn atanh(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(atanh(x) -> Floating {
            real => (0.5 * math::ln_1p(2.0 * x.abs() / (1.0 - x.abs()))).copysign(x),
            complex => x.atanh(),
        } backward(grad, result) {
            x: [x] => grad.div(&x.square()?.rsub(1)?.conj()?),
        })
        .apply(dest, [self.into()])
    }

    /// The angle of the point (`other`, this tensor).
    #[op(function, method, inplace, out, alias = "arctan2")]
    fn atan2(&self, other: &Tensor, dest: Dest) -> Result<Tensor> {
        pointwise!(atan2(y, x) -> Floating { real => math::atan2(y, x) } backward(grad, result) {
            y: [y, x] => over_squares(grad, x, x, y),
            x: [y, x] => over_squares(grad, y, x, y)?.neg(),
        })
        .apply(dest, [self.into(), other.into()])
    }

    /// The length of each vector (this tensor, `other`).
    #[op(function, method, inplace, out)]
    fn hypot(&self, other: &Tensor, dest: Dest) -> Result<Tensor> {
        pointwise!(hypot(x, y) -> Promoted { real => x.hypot(y) } backward(grad, result) {
            x: [x, result] => grad.mul(&x.div(result)?),
            y: [y, result] => grad.mul(&y.div(result)?),
        })
        .apply(dest, [self.into(), other.into()])
    }

    /// Degrees as radians.
    #[op(function, method, inplace_function, out)]
    fn deg2rad(&self) -> Result<Tensor> {
        self.mul(PI / 180.0)
    }

    /// Radians as degrees.
    #[op(function, method, inplace_function, out)]
    fn rad2deg(&self) -> Result<Tensor> {
        self.mul(180.0 / PI)
    }
}

//! Bessel's functions and their kin.

use std::f64::consts::PI;

use davy_core::prelude::*;
use davy_kernels::special;

use crate::*;

/// A function of order 1 over its argument, which tends to a half at zero.
fn over_argument(value: &Tensor, x: &Tensor) -> Result<Tensor> {
    let zero = x.eq(0)?;
    zero.choose(0.5, &value.div(&zero.choose(1, x)?)?)
}

/// Bessel's functions and their kin.
#[ops]
impl BesselOps for Tensor {
    /// The modified Bessel function of the first kind and order 0.
    #[op(function, method, special, inplace_function, out)]
    fn i0(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(i0(x) -> Floating { wide => special::bessel_i(0.0, x) } backward(grad, result) {
            x: [x] => grad.mul(&x.i1()?),
        })
        .apply(dest, [self.into()])
    }

    /// The modified Bessel function of the first kind and order 1.
    #[op(special, out)]
    fn i1(&self) -> Result<Tensor> {
        pointwise!(i1(x) -> Floating { wide => special::bessel_i(1.0, x) } backward(grad, result) {
            x: [x, result] => grad.mul(&x.i0()?.sub(&over_argument(result, x)?)?),
        })
        .call([self.into()])
    }

    /// `exp(-abs(x)) * i0(x)`.
    #[op(special, out)]
    fn i0e(&self) -> Result<Tensor> {
        pointwise!(i0e(x) -> Floating { wide => special::scaled_bessel_i(0.0, x) } backward(grad, result) {
            x: [x, result] => grad.mul(&x.i1e()?.sub(&x.sign()?.mul(result)?)?),
        })
        .call([self.into()])
    }

    /// `exp(-abs(x)) * i1(x)`.
    #[op(special, out)]
    fn i1e(&self) -> Result<Tensor> {
        pointwise!(i1e(x) -> Floating { wide => special::scaled_bessel_i(1.0, x) } backward(grad, result) {
            x: [x, result] => grad.mul(&x.i0e()?.sub(&x.sign()?.mul(result)?)?.sub(&over_argument(result, x)?)?),
        })
        .call([self.into()])
    }

    /// The modified Bessel function of the first kind and order 0.
    #[op(special, out, hidden)]
    fn modified_bessel_i0(&self) -> Result<Tensor> {
        self.i0()
    }

    /// The modified Bessel function of the first kind and order 1.
    #[op(special, out, hidden)]
    fn modified_bessel_i1(&self) -> Result<Tensor> {
        self.i1()
    }

    /// The Bessel function of the first kind and order 0.
    #[op(special, out)]
    fn bessel_j0(&self) -> Result<Tensor> {
        pointwise!(bessel_j0(x) -> Floating { wide => libm::j0(x) } backward(grad, result) {
            x: [x] => grad.neg()?.mul(&x.bessel_j1()?),
        })
        .call([self.into()])
    }

    /// The Bessel function of the first kind and order 1.
    #[op(special, out)]
    fn bessel_j1(&self) -> Result<Tensor> {
        pointwise!(bessel_j1(x) -> Floating { wide => libm::j1(x) } backward(grad, result) {
            x: [x, result] => grad.mul(&x.bessel_j0()?.sub(&over_argument(result, x)?)?),
        })
        .call([self.into()])
    }

    /// The Bessel function of the second kind and order 0.
    #[op(special, out)]
    fn bessel_y0(&self) -> Result<Tensor> {
        pointwise!(bessel_y0(x) -> Floating { wide => libm::y0(x) } backward(grad, result) {
            x: [x] => grad.neg()?.mul(&x.bessel_y1()?),
        })
        .call([self.into()])
    }

    /// The Bessel function of the second kind and order 1.
    #[op(special, out)]
    fn bessel_y1(&self) -> Result<Tensor> {
        pointwise!(bessel_y1(x) -> Floating { wide => libm::y1(x) } backward(grad, result) {
            x: [x, result] => grad.mul(&x.eq(0)?.choose(f64::INFINITY, &x.bessel_y0()?.sub(&result.div(x)?)?)?),
        })
        .call([self.into()])
    }

    /// The modified Bessel function of the second kind and order 0.
    #[op(special, out)]
    fn modified_bessel_k0(&self) -> Result<Tensor> {
        pointwise!(modified_bessel_k0(x) -> Floating { wide => special::scaled_bessel_k(0.0, x) * (-x).exp() } backward(grad, result) {
            x: [x] => grad.neg()?.mul(&x.modified_bessel_k1()?),
        })
        .call([self.into()])
    }

    /// The modified Bessel function of the second kind and order 1.
    #[op(special, out)]
    fn modified_bessel_k1(&self) -> Result<Tensor> {
        pointwise!(modified_bessel_k1(x) -> Floating { wide => special::scaled_bessel_k(1.0, x) * (-x).exp() } backward(grad, result) {
            x: [x, result] => grad.neg()?.mul(&x.modified_bessel_k0()?.add(&result.div(x)?)?),
        })
        .call([self.into()])
    }

    /// `exp(x) * modified_bessel_k0(x)`. It has no gradient.
    #[op(special, out)]
    fn scaled_modified_bessel_k0(&self) -> Result<Tensor> {
        pointwise!(scaled_modified_bessel_k0(x) -> Floating { wide => special::scaled_bessel_k(0.0, x) })
            .call([(&self.detach()).into()])
    }

    /// `exp(x) * modified_bessel_k1(x)`. It has no gradient.
    #[op(special, out)]
    fn scaled_modified_bessel_k1(&self) -> Result<Tensor> {
        pointwise!(scaled_modified_bessel_k1(x) -> Floating { wide => special::scaled_bessel_k(1.0, x) })
            .call([(&self.detach()).into()])
    }

    /// `sin(x) / x`. It has no gradient.
    #[op(special, out)]
    fn spherical_bessel_j0(&self) -> Result<Tensor> {
        pointwise!(spherical_bessel_j0(x) -> Floating { wide => if x == 0.0 { 1.0 } else if x.is_infinite() { 0.0 } else { x.sin() / x } })
        .call([(&self.detach()).into()])
    }

    /// Airy's function of the first kind. It has no gradient.
    #[op(special, out)]
    fn airy_ai(&self) -> Result<Tensor> {
        pointwise!(airy_ai(x) -> Floating { wide => special::airy_ai(x) }).call([(&self.detach()).into()])
    }

    /// `sin(pi * x) / (pi * x)`, and one at zero.
    #[op(function, method, special, inplace_function, out)]
    fn sinc(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(sinc(x) -> Floating {
            real => if x == 0.0 { 1.0 } else { math::sin(PI as T * x) / (PI as T * x) },
            complex => if x == T::ZERO { T::ONE } else { (PI * x).sin() / (PI * x) },
        } backward(grad, result) {
            x: [x, result] => {
                let zero = x.eq(0)?;
                let slope = x.mul(PI)?.cos()?.sub(result)?.div(&zero.choose(1, x)?)?;
                grad.mul(&zero.choose(&x.mul(-PI * PI / 3.0)?, &slope)?.conj()?)
            },
        })
        .apply(dest, [self.into()])
    }
}

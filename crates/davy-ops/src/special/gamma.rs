//! The gamma function and its kin.

use std::f64::consts::PI;

use davy_core::ops::pointwise::Function;
use davy_core::prelude::*;
use davy_kernels::special;

use crate::*;

static POLYGAMMA: &Function = pointwise!(polygamma(x, n) -> Floating {
    wide => special::polygamma(n, x),
} backward(grad, result) {
    x: [x, n] => grad.mul(&POLYGAMMA.apply_in(x.dtype(), Dest::New, &[x.into(), (&n.add(1)?).into()])?),
});

fn gamma_density(a: &Tensor, x: &Tensor) -> Result<Tensor> {
    a.sub(1)?.xlogy(x)?.sub(x)?.sub(&a.lgamma()?)?.exp()
}

fn no_derivative(_grad: &Tensor, op: &str) -> Result<Tensor> {
    bail!(NotImplemented, "{op} has no derivative by its first argument")
}

/// The gamma function and its kin.
#[ops]
impl GammaOps for Tensor {
    /// The logarithm of the gamma function's magnitude.
    #[op(function, method, inplace, out)]
    fn lgamma(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(lgamma(x) -> Floating { wide => libm::lgamma(x) } backward(grad, result) {
            x: [x] => grad.mul(&x.digamma()?),
        })
        .apply(dest, [self.into()])
    }

    /// The logarithm of the gamma function's magnitude.
    #[op(special, out, hidden)]
    fn gammaln(&self) -> Result<Tensor> {
        self.lgamma()
    }

    /// The derivative of `lgamma`.
    #[op(function, method, special, inplace, out)]
    fn digamma(&self, dest: Dest) -> Result<Tensor> {
        POLYGAMMA.apply(dest, [self.into(), 0.into()])
    }

    /// The derivative of `gammaln`.
    #[op(special, out, hidden)]
    fn psi(&self) -> Result<Tensor> {
        self.digamma()
    }

    /// The `n`-th derivative of `digamma`.
    #[op(method, inplace)]
    fn polygamma(&self, n: i64, dest: Dest) -> Result<Tensor> {
        ensure!(n >= 0, Runtime, "n must be zero or more, not {n}");
        POLYGAMMA.apply(dest, [self.into(), n.into()])
    }

    /// The `n`-th derivative of `digamma`.
    #[op(function, special, out, hidden, name = "polygamma")]
    fn polygamma_of(n: i64, input: &Tensor) -> Result<Tensor> {
        input.polygamma(n)
    }

    /// The logarithm of the multivariate gamma function of dimension `p`.
    #[op(function, method, inplace, out)]
    fn mvlgamma(&self, p: i64) -> Result<Tensor> {
        ensure!(p >= 1, Runtime, "p must be at least 1, not {p}");
        ensure!(self.dtype() != DType::Bool, Runtime, "the input must hold numbers, not bools");
        let dtype = promotion::floating(self.dtype());
        let halves = Tensor::positions(p, self.device())?.to_dtype(dtype.lane())?.div(2)?;
        let terms = self.unsqueeze(-1)?.sub(&halves)?.lgamma()?.sum_with(Some(&[-1]), false, None)?;
        terms.add(p as f64 * (p - 1) as f64 / 4.0 * PI.ln())?.to_dtype(dtype)
    }

    /// The logarithm of the multivariate gamma function of dimension `p`.
    #[op(special, out, hidden)]
    fn multigammaln(&self, p: i64) -> Result<Tensor> {
        self.mvlgamma(p)
    }

    /// The chance that a gamma variable of this shape is below `other`.
    #[op(function, method, inplace, out)]
    fn igamma(&self, other: &Tensor, dest: Dest) -> Result<Tensor> {
        pointwise!(igamma(a, x) -> Promoted { wide => special::incomplete_gamma(a, x)[0] } backward(grad, result) {
            a: [] => no_derivative(grad, "igamma"),
            x: [a, x] => grad.mul(&gamma_density(a, x)?),
        })
        .apply(dest, [self.into(), other.into()])
    }

    /// The chance that a gamma variable of this shape is above `other`.
    #[op(function, method, inplace, out)]
    fn igammac(&self, other: &Tensor, dest: Dest) -> Result<Tensor> {
        pointwise!(igammac(a, x) -> Promoted { wide => special::incomplete_gamma(a, x)[1] } backward(grad, result) {
            a: [] => no_derivative(grad, "igammac"),
            x: [a, x] => grad.neg()?.mul(&gamma_density(a, x)?),
        })
        .apply(dest, [self.into(), other.into()])
    }

    /// The regularised lower incomplete gamma function.
    #[op(special, out, hidden)]
    fn gammainc(&self, other: &Tensor) -> Result<Tensor> {
        self.igamma(other)
    }

    /// The regularised upper incomplete gamma function.
    #[op(special, out, hidden)]
    fn gammaincc(&self, other: &Tensor) -> Result<Tensor> {
        self.igammac(other)
    }

    /// Hurwitz's zeta function: the sum of `(other + k) ** -input` over all whole `k` from zero.
    #[op(special, out)]
    fn zeta(input: Operand, other: Operand) -> Result<Tensor> {
        pointwise!(zeta(s, q) -> Floating { wide => special::zeta(s, q) } backward(grad, result) {
            s: [] => no_derivative(grad, "zeta"),
            q: [s, q] => grad.neg()?.mul(&s.mul(&s.add(1)?.zeta(q)?)?),
        })
        .apply_to_pair(Dest::New, input, other)
    }
}

//! Orthogonal polynomials.

use davy_core::ops::pointwise::Function;
use davy_core::prelude::*;
use davy_kernels::special::{chebyshev, hermite, laguerre, legendre};

fn evaluate(polynomial: &'static Function, x: Operand, degree: Operand) -> Result<Tensor> {
    modes::no_grad(|| polynomial.apply_to_pair(Dest::New, x, degree))
}

/// Orthogonal polynomials. They have no gradient.
#[ops]
impl PolynomialOps for Tensor {
    /// Chebyshev's polynomial of the first kind and degree `n`.
    #[op(special, out)]
    fn chebyshev_polynomial_t(input: Operand, n: Operand) -> Result<Tensor> {
        evaluate(
            pointwise!(chebyshev_polynomial_t(x, n) -> Floating { wide => chebyshev(x, n, x) }),
            input,
            n,
        )
    }

    /// `chebyshev_polynomial_t` of `2 * input - 1`.
    #[op(special, out)]
    fn shifted_chebyshev_polynomial_t(input: Operand, n: Operand) -> Result<Tensor> {
        evaluate(
            pointwise!(shifted_chebyshev_polynomial_t(x, n) -> Floating { wide => chebyshev(2.0 * x - 1.0, n, 2.0 * x - 1.0) }),
            input,
            n,
        )
    }

    /// Chebyshev's polynomial of the second kind and degree `n`.
    #[op(special, out)]
    fn chebyshev_polynomial_u(input: Operand, n: Operand) -> Result<Tensor> {
        evaluate(
            pointwise!(chebyshev_polynomial_u(x, n) -> Floating { wide => chebyshev(x, n, 2.0 * x) }),
            input,
            n,
        )
    }

    /// `chebyshev_polynomial_u` of `2 * input - 1`.
    #[op(special, out)]
    fn shifted_chebyshev_polynomial_u(input: Operand, n: Operand) -> Result<Tensor> {
        evaluate(
            pointwise!(shifted_chebyshev_polynomial_u(x, n) -> Floating { wide => chebyshev(2.0 * x - 1.0, n, 4.0 * x - 2.0) }),
            input,
            n,
        )
    }

    /// Chebyshev's polynomial of the third kind and degree `n`.
    #[op(special, out)]
    fn chebyshev_polynomial_v(input: Operand, n: Operand) -> Result<Tensor> {
        evaluate(
            pointwise!(chebyshev_polynomial_v(x, n) -> Floating { wide => chebyshev(x, n, 2.0 * x - 1.0) }),
            input,
            n,
        )
    }

    /// `chebyshev_polynomial_v` of `2 * input - 1`.
    #[op(special, out)]
    fn shifted_chebyshev_polynomial_v(input: Operand, n: Operand) -> Result<Tensor> {
        evaluate(
            pointwise!(shifted_chebyshev_polynomial_v(x, n) -> Floating { wide => chebyshev(2.0 * x - 1.0, n, 4.0 * x - 3.0) }),
            input,
            n,
        )
    }

    /// Chebyshev's polynomial of the fourth kind and degree `n`.
    #[op(special, out)]
    fn chebyshev_polynomial_w(input: Operand, n: Operand) -> Result<Tensor> {
        evaluate(
            pointwise!(chebyshev_polynomial_w(x, n) -> Floating { wide => chebyshev(x, n, 2.0 * x + 1.0) }),
            input,
            n,
        )
    }

    /// `chebyshev_polynomial_w` of `2 * input - 1`.
    #[op(special, out)]
    fn shifted_chebyshev_polynomial_w(input: Operand, n: Operand) -> Result<Tensor> {
        evaluate(
            pointwise!(shifted_chebyshev_polynomial_w(x, n) -> Floating { wide => chebyshev(2.0 * x - 1.0, n, 4.0 * x - 1.0) }),
            input,
            n,
        )
    }

    /// The physicists' Hermite polynomial of degree `n`.
    #[op(special, out)]
    fn hermite_polynomial_h(input: Operand, n: Operand) -> Result<Tensor> {
        evaluate(pointwise!(hermite_polynomial_h(x, n) -> Floating { wide => hermite(x, n, 2.0) }), input, n)
    }

    /// The probabilists' Hermite polynomial of degree `n`.
    #[op(special, out)]
    fn hermite_polynomial_he(input: Operand, n: Operand) -> Result<Tensor> {
        evaluate(pointwise!(hermite_polynomial_he(x, n) -> Floating { wide => hermite(x, n, 1.0) }), input, n)
    }

    /// Laguerre's polynomial of degree `n`.
    #[op(special, out)]
    fn laguerre_polynomial_l(input: Operand, n: Operand) -> Result<Tensor> {
        evaluate(pointwise!(laguerre_polynomial_l(x, n) -> Floating { wide => laguerre(x, n) }), input, n)
    }

    /// Legendre's polynomial of degree `n`.
    #[op(special, out)]
    fn legendre_polynomial_p(input: Operand, n: Operand) -> Result<Tensor> {
        evaluate(pointwise!(legendre_polynomial_p(x, n) -> Floating { wide => legendre(x, n) }), input, n)
    }
}

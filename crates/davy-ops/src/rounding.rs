//! Rounding and remainders.

use davy_core::prelude::*;

/// Rounding and remainders.
#[ops]
impl RoundingOps for Tensor {
    /// Rounds down.
    #[op(function, method, inplace_function, exact_out)]
    fn floor(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(floor(x) -> Numeric { real => x.floor(), int => x } backward(grad, result) {})
            .apply(dest, [self.into()])
    }

    /// Rounds up.
    #[op(function, method, inplace_function, exact_out)]
    fn ceil(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(ceil(x) -> Numeric { real => x.ceil(), int => x } backward(grad, result) {})
            .apply(dest, [self.into()])
    }

    /// Rounds towards zero.
    #[op(function, method, inplace_function, exact_out, alias = "fix")]
    fn trunc(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(trunc(x) -> Numeric { real => x.trunc(), int => x } backward(grad, result) {})
            .apply(dest, [self.into()])
    }

    /// Rounds to `decimals` places, and a half to the even neighbour.
    #[op(function, method, special, inplace_function, exact_out)]
    fn round(
        &self,
        #[keyword]
        #[default(0)]
        decimals: i64,
        dest: Dest,
    ) -> Result<Tensor> {
        if decimals == 0 {
            return pointwise!(round(x) -> Numeric { real => x.round_ties_even(), int => x } backward(grad, result) {})
                .apply(dest, [self.into()]);
        }
        // Only whole powers of ten are exact, so one of the two factors is always 1.
        let [up, down] =
            [decimals.max(0), decimals.min(0)].map(|places| 10f64.powf((places as f64).abs()).into());
        pointwise!(#[key = "round_decimals"] round(x, up, down) -> Numeric {
            real => (x * up / down).round_ties_even() * down / up,
        } backward(grad, result) {})
        .apply_in(self.dtype(), dest, &[self.into(), up, down])
    }

    /// What is left after rounding towards zero.
    #[op(function, method, inplace_function, exact_out)]
    fn frac(&self, dest: Dest) -> Result<Tensor> {
        pointwise!(frac(x) -> Numeric { real => x - x.trunc() } backward(grad, result) { x: [] => Ok(grad.clone()) })
            .apply(dest, [self.into()])
    }

    /// The remainder of a division, with the sign of `other`.
    #[op(function, method, inplace, out)]
    fn remainder(input: Operand, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(remainder(x, y) -> Numeric {
            real => if x % y != 0.0 && (x % y < 0.0) != (y < 0.0) { x % y + y } else { x % y },
            int => x.checked_rem(y).map_or(0, |rest| if rest != 0 && (rest < 0) != (y < 0) { rest + y } else { rest }),
        } refuses(y == 0, "ZeroDivisionError: an integer divisor is zero") backward(grad, result) {
            x: [] => Ok(grad.clone()),
            y: [x, y] => grad.neg()?.mul(&x.floor_divide(y)?),
        })
        .apply_to_pair(dest, input, other)
    }

    /// The remainder of a division, with the sign of this tensor.
    #[op(function, method, inplace, out)]
    fn fmod(&self, other: Operand, dest: Dest) -> Result<Tensor> {
        pointwise!(fmod(x, y) -> Numeric {
            real => x % y,
            int => x.checked_rem(y).unwrap_or(0),
        } refuses(y == 0, "ZeroDivisionError: an integer divisor is zero") backward(grad, result) {
            x: [] => Ok(grad.clone()),
            y: [x, y] => grad.neg()?.mul(&x.div_with(y, Some("trunc"))?),
        })
        .apply(dest, [self.into(), other])
    }
}

//! Divisors of integers, and the parts and neighbours of floats.

use davy_core::prelude::*;
use davy_kernels::dtype::{bf16, f16};

use crate::*;

fn common_divisor(a: i64, b: i64) -> i64 {
    let (mut a, mut b) = (a.unsigned_abs(), b.unsigned_abs());
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a as i64
}

/// The neighbour of `x` towards `y` among the floats of the type whose number is `dtype`.
fn neighbour(x: f64, y: f64, dtype: f64) -> f64 {
    let step = |bits: u16| match () {
        () if x == 0.0 => 1 | u16::from(y < 0.0) << 15,
        () if (y > x) == (x > 0.0) => bits.wrapping_add(1),
        () => bits.wrapping_sub(1),
    };
    match dtype as u8 {
        code if code == DType::Float32 as u8 => libm::nextafterf(x as f32, y as f32).into(),
        _ if x == y || x.is_nan() || y.is_nan() => libm::nextafter(x, y),
        code if code == DType::Float16 as u8 => f16::from_bits(step(f16::from_f64(x).to_bits())).into(),
        code if code == DType::BFloat16 as u8 => bf16::from_bits(step(bf16::from_f64(x).to_bits())).into(),
        _ => libm::nextafter(x, y),
    }
}

/// Divisors of integers, and the parts and neighbours of floats.
#[ops]
impl NumberOps for Tensor {
    /// The greatest common divisor.
    #[op(function, method, inplace_function, out)]
    fn gcd(&self, other: &Tensor, dest: Dest) -> Result<Tensor> {
        pointwise!(gcd(x, y) -> Numeric { int => common_divisor(x, y) })
            .apply(dest, [self.into(), other.into()])
    }

    /// The least common multiple.
    #[op(function, method, inplace_function, out)]
    fn lcm(&self, other: &Tensor, dest: Dest) -> Result<Tensor> {
        pointwise!(lcm(x, y) -> Numeric {
            int => x.checked_div(common_divisor(x, y)).unwrap_or(0).wrapping_mul(y).wrapping_abs(),
        })
        .apply(dest, [self.into(), other.into()])
    }

    /// One above zero, `values` at zero, and otherwise zero.
    #[op(function, method, inplace, exact_out)]
    fn heaviside(&self, values: &Tensor) -> Result<Tensor> {
        let (own, given) = (self.dtype(), values.dtype());
        ensure!(own == given, Runtime, "values must have the input's type, {own}, not {given}");
        self.eq(0)?.choose(values, &self.gt(0)?.to_dtype(own)?)
    }

    /// As `pow`, but computed and returned in double precision.
    #[op(function, method, inplace, exact_out)]
    fn float_power(input: Operand, exponent: Operand, dest: Dest) -> Result<Tensor> {
        let dtype = promotion::promote(promotion::promote(input.dtype(), exponent.dtype()), DType::Float64);
        let widen = |operand: Operand| operand.tensor().map(|tensor| tensor.to_dtype(dtype)).transpose();
        let (base, power) = (widen(input)?, widen(exponent)?);
        let exponent = power.as_ref().map_or(exponent, Operand::Tensor);
        match (base, input.scalar(), &power) {
            (Some(base), ..) if dest == Dest::InPlace => {
                ensure!(input.dtype() == dtype, Runtime, "the tensor must be {dtype}, not {}", input.dtype());
                base.pow_(exponent)
            }
            (Some(base), ..) => base.pow(exponent),
            (_, Some(number), Some(power)) => power.new_full(&[], number)?.pow(power),
            _ => bail!(Type, "at least one operand must be a tensor"),
        }
    }

    /// Multiplies by 2 to the power `other`.
    #[op(function, method, inplace_function, out)]
    fn ldexp(&self, other: &Tensor) -> Result<Tensor> {
        if self.dtype().is_complex() || other.dtype().is_float_or_complex() {
            return self.mul(&other.exp2()?);
        }
        pointwise!(ldexp(x, n) -> Floating { wide => libm::ldexp(x, n as i32) } backward(grad, result) {
            x: [n] => grad.ldexp(n),
        })
        .apply_in(self.dtype(), Dest::New, &[self.into(), other.into()])
    }

    /// Mantissas of a magnitude from a half to one, and the exponents that `ldexp` takes to undo this.
    #[op(function, method, exact_out, returns(mantissa, exponent))]
    fn frexp(&self) -> Result<(Tensor, Tensor)> {
        ensure!(self.dtype().is_float(), Runtime, "the input must hold floats, not {}", self.dtype());
        let exponent = pointwise!(#[key = "binary_exponent"] frexp(x) -> Promoted {
            wide => if x.is_finite() { libm::frexp(x).1.into() } else { 0.0 },
        });
        let exponent = exponent.call([(&self.detach()).into()])?.to_dtype(DType::Int32)?;
        Ok((self.ldexp(&exponent.neg()?)?, exponent))
    }

    /// The next float of this type in the direction of `other`.
    #[op(function, method, inplace, out)]
    fn nextafter(&self, other: &Tensor) -> Result<Tensor> {
        let dtype = promotion::result_type(&[self.into(), other.into()]);
        let (from, to) = (self.to_dtype(dtype)?, other.to_dtype(dtype)?);
        pointwise!(nextafter(x, y, dtype) -> Promoted { wide => neighbour(x, y, dtype) } backward(grad, result) {
            x: [x, y] => x.ne(y)?.choose(grad, 0),
        })
        .apply_in(dtype, Dest::New, &[(&from).into(), (&to).into(), (dtype as i64).into()])
    }
}

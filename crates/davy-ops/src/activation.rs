//! The elementwise functions between layers, each with a fused gradient.

mod piecewise;
mod smooth;
mod stochastic;

use davy_core::ops::pointwise::Function;
use davy_core::prelude::*;
pub use piecewise::PiecewiseActivations;
pub use smooth::SmoothActivations;
pub(crate) use smooth::{CUBIC, LINEAR, PEAK};
pub use stochastic::StochasticActivations;

/// Declares a function of a tensor and some numbers, and evaluates to a `&'static Function`.
///
/// `backward` is the loop body that gives the gradient of `x` from that of the result. `curvature` is
/// the second derivative as a formula over ops, and is left out where that is zero.
macro_rules! activation {
    (
        $(#[key = $key:literal])? $name:ident($x:ident $(, $number:ident)*) { $($($lane:ident)|+ => $value:expr),+ $(,)? }
        backward($grad:ident) => $backward:expr
        $(, curvature => $curvature:expr)? $(,)?
    ) => {
        activation!(@declare $name activation!(@key $name $($key)?), [$x $(, $number)*] $x $grad { $($($lane)|+ => $value),+ } $backward, [$($curvature)?])
    };
    (@key $name:ident) => { stringify!($name) };
    (@key $name:ident $key:literal) => { $key };
    (@declare $name:ident $key:expr, [$($operand:ident),+] $x:ident $grad:ident $value:tt $backward:expr, [$($curvature:expr)?]) => {{
        #[allow(unused_variables)]
        static BACKWARD: &Function = pointwise!(#[key = concat!($key, "_backward")] $name($grad, $($operand),+) -> Numeric {
            real => $backward,
        } backward(outer, result) {
            $grad: [$($operand),+] => BACKWARD.call([outer.into(), $($operand.into()),+]),
            $x: [$grad, $($operand),+] => activation!(@scale outer.mul($grad)?, $($curvature)?),
        });
        pointwise!(#[key = $key] $name($($operand),+) -> Numeric $value backward(outer, result) {
            $x: [$($operand),+] => BACKWARD.call([outer.into(), $($operand.into()),+]),
        })
    }};
    (@scale $grad:expr,) => { $grad.zeros_like() };
    (@scale $grad:expr, $curvature:expr) => { $grad.mul(&$curvature?) };
}
pub(crate) use activation;

/// Applies `function` in the type of `input`, whatever the types of `numbers`.
pub(crate) fn activate(
    function: &'static Function,
    input: &Tensor,
    numbers: &[Scalar],
    inplace: bool,
) -> Result<Tensor> {
    let mut operands = [Operand::Tensor(input); 4];
    operands[1..].iter_mut().zip(numbers).for_each(|(operand, &number)| *operand = number.into());
    function.apply_in(input.dtype(), inplace.into(), &operands[..=numbers.len()])
}

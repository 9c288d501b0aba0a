//! The ops that autograd and the other ops themselves need.

pub mod arithmetic;
mod copy;
mod factory;
pub mod join;
pub mod pointwise;
mod properties;
mod reshape;
mod resize;
mod slicing;
pub(crate) mod strided;
pub mod sum;

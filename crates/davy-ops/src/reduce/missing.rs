//! Ops of other families that some reductions need, and that do not exist yet.

use davy_core::prelude::*;

/// Takes `self` by reference to a reference, so that the real ops are preferred as they come.
pub(crate) trait Missing {
    fn abs(&self) -> Result<Tensor> {
        bail!(NotImplemented, "this needs abs")
    }
    fn isfinite(&self) -> Result<Tensor> {
        bail!(NotImplemented, "this needs isfinite")
    }
    fn maximum(&self, _: &Tensor) -> Result<Tensor> {
        bail!(NotImplemented, "this needs maximum")
    }
    fn minimum(&self, _: &Tensor) -> Result<Tensor> {
        bail!(NotImplemented, "this needs minimum")
    }
    fn isclose_with(&self, _: &Tensor, _: f64, _: f64, _: bool) -> Result<Tensor> {
        bail!(NotImplemented, "this needs isclose")
    }
    fn scatter_add_(&self, _: i64, _: &Tensor, _: &Tensor) -> Result<Tensor> {
        bail!(NotImplemented, "this needs scatter_add")
    }
}

impl Missing for &Tensor {}

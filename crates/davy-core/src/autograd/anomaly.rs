//! Anomaly mode: nodes remember where they were made, and a backward pass stops at the first NaN.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use davy_kernels::dtype::Complex64;

use super::{Grads, Node};
use crate::{Device, Error, Result, Tensor, capture, host};

static ENABLED: AtomicBool = AtomicBool::new(false);
static CHECKS_NAN: AtomicBool = AtomicBool::new(true);

/// For all threads.
pub fn set_anomaly_mode(enabled: bool, checks_nan: bool) {
    ENABLED.store(enabled, Relaxed);
    CHECKS_NAN.store(checks_nan, Relaxed);
}

/// Whether it is on, and whether it then looks for NaN.
pub fn anomaly_mode() -> (bool, bool) {
    (ENABLED.load(Relaxed), CHECKS_NAN.load(Relaxed))
}

/// The call that made a node.
pub(super) struct Birth {
    line: Arc<str>,
    stack: Arc<str>,
}

impl Birth {
    /// This runs the host's code.
    #[inline]
    pub fn now() -> Option<Box<Birth>> {
        let ask = || Some(Box::new(Birth { line: host::origin()?, stack: host::stack()? }));
        ENABLED.load(Relaxed).then(ask).flatten()
    }
}

fn has_nan(grad: &Tensor) -> Result<bool> {
    if grad.device() == Device::Meta || capture::is_tracing() {
        return Ok(false);
    }
    grad.read(|view| match view.dtype().is_complex() {
        true => Ok(view.dense::<Complex64>()?.iter().any(|x| x.re.is_nan() || x.im.is_nan())),
        false => Ok(view.dense::<f32>()?.iter().any(|x| x.is_nan())),
    })
}

#[inline]
pub(super) fn check(grads: &Grads, needs: &[bool]) -> Result<()> {
    if anomaly_mode() != (true, true) {
        return Ok(());
    }
    for (input, (grad, &needed)) in grads.iter().zip(needs).enumerate() {
        let spoilt = grad.as_ref().filter(|_| needed).map_or(Ok(false), has_nan)?;
        ensure!(!spoilt, Runtime, "the derivative returned nan values for input {input}");
    }
    Ok(())
}

/// Names the node that failed and, if it knows, the forward call that made it.
#[cold]
pub(super) fn blame(node: &Node, error: Error) -> Error {
    let name = node.name();
    let Some(birth) = &node.birth else { return error.in_op(&name) };
    // The error matters more than a warning that the user has made one too.
    let _ =
        host::warn(&format!("the backward pass failed in {name}, which this call made:\n{}", birth.stack));
    error.within(format_args!("the backward pass of the op at {}", birth.line)).in_op(&name)
}

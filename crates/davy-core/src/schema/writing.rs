//! The in-place and `out=` forms of ops that only make new tensors.

use crate::apply::{check_mode_allows_write, check_result_fits};
use crate::{Dim, Result, Tensor, modes};

/// The in-place form of an op that has no kernel for it.
pub fn update(target: &Tensor, op: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    // The derivative may read the old values, which are about to be lost.
    let result = if modes::is_grad_enabled() { op(&target.copy()?) } else { op(target) }?;
    check_result_fits(target, result.shape(), result.dtype())?;
    target.copy_(&result)
}

/// The `out=` form of any op: resizes each of `outs` as needed and copies a result into it.
pub fn write_out(results: &[Tensor], outs: &mut [Tensor], exact: bool) -> Result<()> {
    ensure!(results.len() == outs.len(), Type, "out must hold {} tensors, not {}", results.len(), outs.len());
    results.iter().zip(&*outs).try_for_each(|(result, out)| check_out(result, out, exact))?;
    for (result, out) in results.iter().zip(outs) {
        if out.shape() != result.shape() {
            out.resize_(result.shape())?;
        }
        out.copy_(result)?;
    }
    Ok(())
}

/// All that the resizing or the copy could refuse, so that no tensor changes unless all can.
fn check_out(result: &Tensor, out: &Tensor, exact: bool) -> Result<()> {
    let tracked = result.is_tracked() || out.is_tracked();
    ensure!(!tracked, Runtime, "gradients cannot flow through out=, but an argument requires them");
    ensure!(out.device() == result.device(), Runtime, "out is on {}, not {}", out.device(), result.device());
    let (wanted, given, storage) = (result.dtype(), out.dtype(), out.storage());
    ensure!(!exact || wanted == given, Runtime, "out must have type {wanted}, not {given}");
    let expanded = out.layout().is_ok_and(|layout| layout.is_expanded());
    ensure!(!expanded, Runtime, "several elements of out share one address");
    check_result_fits(out, out.shape(), wanted)?;
    check_mode_allows_write(out)?;
    let read_only = storage.is_exposed() && !storage.expose(0)?.1;
    ensure!(!read_only, Runtime, "the memory of out is read-only");
    if out.shape() == result.shape() {
        return out.check_within_storage();
    }
    ensure!(!out.requires_grad(), Runtime, "out requires gradients, and so cannot be resized");
    let needed = (result.numel() + &out.placement().offset) * given.size();
    let is_fixed = storage.is_exposed() && storage.nbytes() > 0;
    let fits = !is_fixed || result.numel() == 0 || !Dim::from(storage.nbytes()).surely_lt(needed);
    ensure!(fits, Runtime, "the storage of out cannot grow, since its address is in use outside davy");
    Ok(())
}

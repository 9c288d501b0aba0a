//! History through views. A write to a view is recorded on its base, and every view of a base whose
//! history has changed derives its own from it anew.

use super::{Edge, locked};
use crate::{DType, Result, Tensor, host, modes};

#[derive(Clone)]
pub(crate) struct ViewOf {
    pub base: Tensor,
    /// False if autograd did not see the view being made, as under `no_grad`.
    pub tracked: bool,
    /// The base's epoch when the view was made.
    pub epoch: u64,
}

impl ViewOf {
    /// For a view of `parent` with elements of `dtype`.
    #[inline]
    pub fn new(parent: &Tensor, dtype: DType) -> Option<ViewOf> {
        if parent.is_inference() || dtype.real() != parent.dtype().real() {
            return None;
        }
        let own = parent.0.view.as_ref();
        if !modes::is_grad_enabled() {
            return Some(ViewOf::untracked(parent));
        }
        // A view that was made a leaf starts a history of its own.
        let is_root = |view: &ViewOf| !view.base.requires_grad() && parent.requires_grad();
        let (base, tracked) = match own {
            Some(view) if !is_root(view) => (&view.base, view.tracked),
            _ => (parent, true),
        };
        Some(ViewOf { base: base.clone(), tracked, epoch: base.epoch() })
    }

    pub fn untracked(mut parent: &Tensor) -> ViewOf {
        while let Some(view) = &parent.0.view {
            parent = &view.base;
        }
        ViewOf { base: parent.clone(), tracked: false, epoch: 0 }
    }
}

#[doc(hidden)]
impl Tensor {
    #[inline]
    pub fn is_view(&self) -> bool {
        self.0.view.is_some()
    }

    /// The tensor of which this is a view, unless that has since been given other elements.
    pub fn live_base(&self) -> Option<Tensor> {
        Some(self.0.view.as_ref()?.base.newest()).filter(|base| base.storage().is(self.storage()))
    }

    #[inline]
    pub(super) fn refresh_view(&self) {
        if let Some(view) = &self.0.view
            && view.tracked
            && view.base.epoch() != view.epoch
        {
            self.derive_history(view.base.epoch());
        }
    }

    #[cold]
    fn derive_history(&self, epoch: u64) {
        if std::mem::replace(&mut locked(&self.identity().state).base_epoch, epoch) == epoch {
            return;
        }
        let Some(base) = self.live_base() else { return };
        let recording = modes::Modes { grad: true, inference: false, ..modes::get() };
        // This fails only if the storage has shrunk, and then the view cannot be read either.
        let derive = || modes::with(recording, || base.restrided(self.dtype(), self.geometry()));
        if let Ok(twin) = host::unstoppable(derive) {
            self.replace_producer(twin.producer());
        }
    }

    /// Refuses a write that autograd could not follow.
    pub(super) fn check_writable_under_grad(&self) -> Result<()> {
        let base = self.live_base();
        if base.is_some() && self.0.view.as_ref().is_some_and(|view| !view.tracked) {
            let error = error!(
                Runtime,
                "autograd did not see this view being made, so it cannot follow a write to it"
            );
            return Err(error.hint("it was made under no_grad(), or came out of a custom Function or a module with a backward hook; \
                 clone() it, or use an op that is not in place, such as ReLU(inplace=False)"));
        }
        let is_parameter = |tensor: &Tensor| tensor.requires_grad() && tensor.is_leaf();
        let what = match () {
            () if base.as_ref().is_some_and(is_parameter) => "a view of a leaf",
            () if is_parameter(self) => "a leaf",
            () => return Ok(()),
        };
        let error = error!(Runtime, "{what} that requires gradients cannot be changed in place");
        Err(error.hint("do it under no_grad(), or use the op's form without the underscore"))
    }

    /// Records that this tensor's elements now come from `edge`.
    pub(super) fn rewrite_history(&self, edge: Edge) -> Result<()> {
        let Some(base) = self.live_base() else {
            self.replace_producer(Some(edge));
            return Ok(());
        };
        let written = self.detach();
        written.set_producer(edge);
        base.replace_producer(Some(super::record::write_through_view(&base, &written)?));
        Ok(())
    }
}

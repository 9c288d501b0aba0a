//! What a tensor keeps when its handle is replaced: its history, its gradient and its hooks.

use std::mem::replace;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use super::hooks::Hooks;
use super::{Edge, Node, locked};
use crate::dropping::{Doomed, drop_in_turn};
use crate::tensor::{Data, Inner};
use crate::{Dim, Result, Tensor};

#[derive(Default)]
pub(crate) struct Identity {
    pub(super) requires_grad: AtomicBool,
    /// Counts the times that the history was rewritten, so that views notice.
    pub(super) epoch: AtomicU64,
    generation: AtomicU64,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// `None` for a leaf.
    pub producer: Option<Edge>,
    pub accumulator: Weak<Node>,
    pub grad: Option<Tensor>,
    /// For a view: the epoch of its base from which `producer` was made.
    pub base_epoch: u64,
    pub retains_grad: bool,
    pub hooks: Option<Box<Hooks>>,
    /// The data of the newest handle, if that is not the first.
    newest: Option<Box<Data>>,
}

impl Drop for Identity {
    fn drop(&mut self) {
        let grad = &mut self.state.get_mut().unwrap_or_else(PoisonError::into_inner).grad;
        if let Some(grad) = grad.take_if(|grad| grad.0.identity.get().is_some() || grad.is_view()) {
            drop_in_turn(std::iter::once(Doomed::Grad(grad)));
        }
    }
}

impl Tensor {
    #[inline]
    pub fn requires_grad(&self) -> bool {
        self.0.identity.get().is_some_and(|identity| identity.requires_grad.load(Relaxed))
            || self
                .0
                .view
                .as_ref()
                .is_some_and(|view| view.base.requires_grad() && self.live_base().is_some())
    }

    /// Says whether gradients are collected for this leaf, and returns it.
    pub fn requires_grad_(&self, wanted: bool) -> Result<Tensor> {
        if !wanted && !self.requires_grad() {
            return Ok(self.clone());
        }
        let set = || {
            let dtype = self.dtype();
            ensure!(
                dtype.is_float_or_complex(),
                Runtime,
                "only floats and complex numbers have gradients, not {dtype}"
            );
            let allowed = !wanted || !self.is_inference() || crate::modes::get().inference;
            ensure!(allowed, Runtime, "a tensor made in inference mode cannot require gradients outside it");
            if !wanted && !self.is_leaf() {
                return Err(error!(Runtime, "only a leaf can stop requiring gradients").hint("use detach()"));
            }
            self.identity().requires_grad.store(wanted, Relaxed);
            Ok(self.clone())
        };
        set().map_err(|error| error.in_op("requires_grad_"))
    }

    /// Whether no recorded op made this tensor.
    pub fn is_leaf(&self) -> bool {
        self.producer().is_none()
    }

    /// The gradient that `backward` has collected.
    pub fn grad(&self) -> Option<Tensor> {
        let grad = locked(&self.0.identity.get()?.state).grad.clone();
        grad.map(|grad| grad.newest())
    }

    pub fn set_grad(&self, grad: Option<Tensor>) -> Result<()> {
        if let Some(grad) = &grad {
            ensure!(!grad.is(self), Runtime, "grad: a tensor cannot be its own gradient");
            ensure!(
                Dim::require_all_eq(grad.shape(), self.shape())
                    && (grad.dtype(), grad.device()) == (self.dtype(), self.device()),
                Runtime,
                "grad: a gradient must have its tensor's shape, type and device, but got {grad:?} for {self:?}"
            );
        }
        let _old = replace(&mut locked(&self.identity().state).grad, grad);
        Ok(())
    }

    /// The same elements with no history.
    #[inline]
    pub fn detach(&self) -> Tensor {
        Tensor::new(self.0.data.clone(), None)
    }
}

#[doc(hidden)]
impl Tensor {
    #[inline]
    pub(crate) fn identity(&self) -> &Arc<Identity> {
        self.0.identity.get_or_init(Arc::default)
    }

    /// Whether both are handles of one tensor.
    #[inline]
    pub fn is(&self, other: &Tensor) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || self.0.identity.get().zip(other.0.identity.get()).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
    }

    /// The op that made this tensor, and which of its outputs this is.
    pub fn producer(&self) -> Option<Edge> {
        self.refresh_view();
        locked(&self.0.identity.get()?.state).producer.clone()
    }

    /// Where this tensor's gradient goes.
    pub fn edge(&self) -> Option<Edge> {
        self.refresh_view();
        let identity = self.0.identity.get().filter(|identity| identity.requires_grad.load(Relaxed))?;
        let mut state = locked(&identity.state);
        state.producer.clone().or_else(|| {
            let node = state.accumulator.upgrade().unwrap_or_else(|| Node::accumulator(self));
            state.accumulator = Arc::downgrade(&node);
            Some(Edge { node, output: 0 })
        })
    }

    /// Gives a tensor that has just been made its history.
    #[inline]
    pub(super) fn set_producer(&self, edge: Edge) {
        let base_epoch = self.0.view.as_ref().map_or(0, |view| view.base.epoch());
        let state = State { producer: Some(edge), base_epoch, ..State::default() };
        let identity = Identity {
            requires_grad: true.into(),
            epoch: 0.into(),
            generation: 0.into(),
            state: state.into(),
        };
        assert!(self.0.identity.set(identity.into()).is_ok(), "a new tensor has no identity");
    }

    /// Rewrites the history of a tensor in use.
    pub(super) fn replace_producer(&self, edge: Option<Edge>) {
        let identity = self.identity();
        identity.requires_grad.store(edge.is_some(), Relaxed);
        identity.epoch.fetch_add(1, Relaxed);
        let mut state = locked(&identity.state);
        let (old, retains_grad) = (replace(&mut state.producer, edge.clone()), state.retains_grad);
        drop(state);
        if retains_grad {
            old.iter().for_each(|old| old.node.release(identity));
            edge.iter().for_each(|new| new.node.retain(new.output, identity));
        }
    }

    pub(super) fn epoch(&self) -> u64 {
        self.0.identity.get().map_or(0, |identity| identity.epoch.load(Relaxed))
    }

    /// Counts a write that davy did not make.
    pub fn count_write(&self) {
        self.0.data.version().fetch_add(1, Relaxed);
    }

    /// Cuts this tensor off from its history.
    pub fn detach_(&self) -> Result<()> {
        ensure!(self.0.view.is_none(), Runtime, "detach_: a view cannot be detached in place; use detach()");
        self.replace_producer(None);
        Ok(())
    }

    /// The same elements with no history, and with writes that autograd does not see.
    pub fn data(&self) -> Tensor {
        Tensor::new(Data { own_version: Some(Arc::default()), ..self.0.data.clone() }, None)
    }

    /// Gives this tensor the elements, shape and type of `source`.
    pub fn set_data(&mut self, source: &Tensor) -> Result<()> {
        let allowed = source.dtype().is_float_or_complex() || !self.requires_grad();
        ensure!(
            allowed,
            Runtime,
            "data: a tensor that requires gradients cannot take the type {}",
            source.dtype()
        );
        let own_version =
            Some(self.0.data.own_version.clone().unwrap_or_else(|| Arc::new(self.version().into())));
        self.replace_handle(Data { own_version, ..source.0.data.clone() }, false);
        Ok(())
    }

    /// Turns this tensor into `view`, which was made from it, history included.
    pub(crate) fn become_view(&mut self, view: &Tensor) -> Result<Tensor> {
        if let Some(edge) = view.producer() {
            self.check_writable_under_grad()?;
            self.replace_producer(Some(edge));
        }
        self.replace_handle(view.0.data.clone(), true);
        self.0.data.version().fetch_add(1, Relaxed);
        Ok(self.clone())
    }

    pub(crate) fn replace_handle(&mut self, data: Data, keeps_base: bool) {
        let identity = self.identity().clone();
        let mut state = locked(&identity.state);
        let generation = identity.generation.fetch_add(1, Relaxed) + 1;
        let _old = state.newest.replace(data.clone().into());
        drop(state);
        let view = self.0.view.clone().filter(|_| keeps_base);
        *self = Tensor(Arc::new(Inner { data, identity: OnceLock::from(identity), generation, view }));
    }

    /// The handle that has replaced this one, or else this one.
    pub fn newest(&self) -> Tensor {
        match self.0.identity.get() {
            Some(identity) if identity.generation.load(Relaxed) != self.0.generation => {
                let state = locked(&identity.state);
                let data = Data::clone(state.newest.as_ref().expect("a later generation has data"));
                let view = self.0.view.clone().filter(|_| data.storage.is(self.storage()));
                let generation = identity.generation.load(Relaxed);
                Tensor(Arc::new(Inner { data, identity: identity.clone().into(), generation, view }))
            }
            _ => self.clone(),
        }
    }

    /// Whether nothing else can see these elements, so that they may be kept or overwritten.
    pub(crate) fn is_disposable(&self) -> bool {
        let alone = |tensor: &Tensor| Arc::strong_count(&tensor.0) == 1 && tensor.0.identity.get().is_none();
        let base = self.0.view.as_ref().map(|view| &view.base);
        alone(self)
            && base.is_none_or(alone)
            && self.storage().is_private_to(1 + usize::from(base.is_some()))
            && self.layout().is_ok_and(|layout| layout.is_dense())
            && !self.is_inference()
    }
}

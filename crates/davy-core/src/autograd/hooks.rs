//! The user's callbacks in a backward pass.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::held::{Callback, Walk};
use super::node::Rule;
use super::{Grads, Identity, Node, locked};
use crate::{Dim, Result, Tensor};

/// Sees a tensor's gradient, and may return one to use in its place.
pub type TensorHook = Arc<Callback<dyn Fn(&Tensor) -> Result<Option<Tensor>> + Send + Sync>>;
/// Sees the gradients that it may replace, then those of the node's outputs.
pub type NodeHook =
    Arc<Callback<dyn Fn(&[Option<Tensor>], &[Option<Tensor>]) -> Result<Option<Grads>> + Send + Sync>>;

#[derive(Clone)]
enum Hook {
    Tensor {
        output: usize,
        hook: TensorHook,
    },
    /// After a leaf's gradient has been updated.
    Accumulated(TensorHook),
    Before(NodeHook),
    After(NodeHook),
}

/// Those of a leaf are on its identity, and all others on a node.
#[derive(Clone, Default)]
pub(super) struct Hooks {
    list: Vec<(u64, Hook)>,
    /// The tensors that keep the gradient of an output.
    pub retained: Vec<(usize, Weak<Identity>)>,
}

enum Holder {
    Leaf(Weak<Identity>),
    Node(Weak<Node>),
}

impl Holder {
    fn edit<R>(&self, change: impl FnOnce(&mut Hooks) -> R) -> Option<R> {
        Some(match self {
            Holder::Leaf(leaf) => change(locked(&leaf.upgrade()?.state).hooks.get_or_insert_default()),
            Holder::Node(node) => change(locked(&node.upgrade()?.state).hooks.get_or_insert_default()),
        })
    }

    fn add(self, hook: Hook) -> HookHandle {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Relaxed);
        self.edit(|hooks| hooks.list.push((id, hook)));
        HookHandle { holder: self, id }
    }
}

pub struct HookHandle {
    holder: Holder,
    id: u64,
}

impl HookHandle {
    pub fn remove(&self) {
        let _removed = self.holder.edit(|hooks| {
            hooks.list.iter().position(|(id, _)| *id == self.id).map(|index| hooks.list.remove(index))
        });
    }
}

#[doc(hidden)]
impl Tensor {
    pub fn register_hook(&self, hook: TensorHook) -> Result<HookHandle> {
        ensure!(self.requires_grad(), Runtime, "register_hook: the tensor does not require gradients");
        Ok(match self.producer() {
            Some(edge) => {
                Holder::Node(Arc::downgrade(&edge.node)).add(Hook::Tensor { output: edge.output, hook })
            }
            None => Holder::Leaf(Arc::downgrade(self.identity())).add(Hook::Tensor { output: 0, hook }),
        })
    }

    pub fn register_accumulated_hook(&self, hook: TensorHook) -> Result<HookHandle> {
        let allowed = self.requires_grad() && self.is_leaf();
        ensure!(
            allowed,
            Runtime,
            "register_post_accumulate_grad_hook: the tensor must be a leaf that requires gradients"
        );
        Ok(Holder::Leaf(Arc::downgrade(self.identity())).add(Hook::Accumulated(hook)))
    }

    /// Makes `backward` fill `grad` although this is no leaf.
    pub fn retain_grad(&self) -> Result<()> {
        ensure!(self.requires_grad(), Runtime, "retain_grad: the tensor does not require gradients");
        if let Some(edge) = self.producer()
            && !std::mem::replace(&mut locked(&self.identity().state).retains_grad, true)
        {
            edge.node.retain(edge.output, self.identity());
        }
        Ok(())
    }

    pub fn retains_grad(&self) -> bool {
        self.0.identity.get().is_some_and(|identity| locked(&identity.state).retains_grad)
    }
}

impl Node {
    pub fn register_prehook(self: &Arc<Self>, hook: NodeHook) -> HookHandle {
        self.holder().add(Hook::Before(hook))
    }

    pub fn register_hook(self: &Arc<Self>, hook: NodeHook) -> HookHandle {
        self.holder().add(Hook::After(hook))
    }

    fn holder(self: &Arc<Self>) -> Holder {
        match &self.rule {
            Rule::Accumulate { leaf, .. } => Holder::Leaf(Arc::downgrade(leaf)),
            _ => Holder::Node(Arc::downgrade(self)),
        }
    }

    pub(super) fn retain(&self, output: usize, tensor: &Arc<Identity>) {
        locked(&self.state).hooks.get_or_insert_default().retained.push((output, Arc::downgrade(tensor)));
    }

    pub(super) fn release(&self, tensor: &Arc<Identity>) {
        if let Some(hooks) = &mut locked(&self.state).hooks {
            hooks.retained.retain(|(_, other)| other.as_ptr() != Arc::as_ptr(tensor));
        }
    }

    /// A copy, since a hook may add or remove hooks.
    #[inline]
    pub(super) fn hooks(&self) -> Option<Box<Hooks>> {
        match &self.rule {
            Rule::Accumulate { leaf, .. } => locked(&leaf.state).hooks.clone(),
            _ => locked(&self.state).hooks.clone(),
        }
    }
}

fn check_replacement(old: &Tensor, new: &Tensor) -> Result<()> {
    let same = Dim::require_all_eq(old.shape(), new.shape())
        && (old.dtype(), old.device()) == (new.dtype(), new.device());
    ensure!(
        same,
        Runtime,
        "a hook must keep a gradient's shape, type and device, but gave {new:?} for {old:?}"
    );
    Ok(())
}

fn replace_all(grads: &mut Grads, new: Option<Grads>) -> Result<()> {
    let Some(new) = new else { return Ok(()) };
    ensure!(
        new.len() == grads.len(),
        Runtime,
        "a hook must return {} gradients, not {}",
        grads.len(),
        new.len()
    );
    for (old, new) in grads.iter().zip(&new) {
        old.iter().zip(new).try_for_each(|(old, new)| check_replacement(old, new))?;
    }
    *grads = new;
    Ok(())
}

impl Hooks {
    pub fn walk(&self, walk: &mut Walk) {
        self.list.iter().for_each(|(_, hook)| match hook {
            Hook::Tensor { hook, .. } | Hook::Accumulated(hook) => walk.callback(hook),
            Hook::Before(hook) | Hook::After(hook) => walk.callback(hook),
        });
    }

    pub fn on_tensors(&self, grads: &mut Grads) -> Result<()> {
        for (_, hook) in &self.list {
            if let Hook::Tensor { output, hook } = hook
                && let Some(grad) = &mut grads[*output]
                && let Some(new) = (hook.run)(grad)?
            {
                check_replacement(grad, &new)?;
                *grad = new;
            }
        }
        Ok(())
    }

    pub fn before(&self, grads: &mut Grads) -> Result<()> {
        self.list.iter().try_for_each(|(_, hook)| match hook {
            Hook::Before(hook) => {
                let new = (hook.run)(grads, grads)?;
                replace_all(grads, new)
            }
            _ => Ok(()),
        })
    }

    pub fn after(&self, results: &mut Grads, grads: &Grads) -> Result<()> {
        self.list.iter().try_for_each(|(_, hook)| match (hook, grads.first()) {
            (Hook::Accumulated(hook), Some(Some(grad))) => (hook.run)(grad).map(drop),
            (Hook::After(hook), _) => {
                let new = (hook.run)(results, grads)?;
                replace_all(results, new)
            }
            _ => Ok(()),
        })
    }
}

//! Shows the host's garbage collector which of its objects a tensor keeps alive, through hooks, custom
//! functions and packed tensors.
//!
//! The collector takes each object that is shown for one reference. So a walk enters only what nothing else
//! holds, which it knows once it has met as many references as there are.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use super::node::Rule;
use super::{Identity, Node};
use crate::Tensor;

/// A walk goes no further back than this many nodes, since the collector may repeat it as a graph grows.
const REACH: u64 = 4096;

/// The user's code, with whatever of the host's it refers to.
pub struct Callback<F: ?Sized> {
    pub held: Arc<dyn Any + Send + Sync>,
    pub run: F,
}

enum Part {
    Tensor(Tensor),
    Identity(Arc<Identity>),
    Node(Arc<Node>),
}

pub(super) struct Walk<'a> {
    /// By address, the references met so far to what has several.
    met: HashMap<usize, usize>,
    entered: Vec<Part>,
    oldest: Option<u64>,
    show: &'a mut dyn FnMut(&dyn Any),
}

impl Walk<'_> {
    fn holds_all<T>(&mut self, shared: &Arc<T>) -> bool {
        let references = Arc::strong_count(shared);
        references == 1 || {
            let met = self.met.entry(Arc::as_ptr(shared).addr()).or_default();
            *met += 1;
            *met == references
        }
    }

    pub fn tensor(&mut self, tensor: &Tensor) {
        if (tensor.0.identity.get().is_some() || tensor.is_view()) && self.holds_all(&tensor.0) {
            self.entered.push(Part::Tensor(tensor.clone()));
        }
    }

    fn identity(&mut self, identity: &Arc<Identity>) {
        if self.holds_all(identity) {
            self.entered.push(Part::Identity(identity.clone()));
        }
    }

    pub fn node(&mut self, node: &Arc<Node>) {
        let oldest = *self.oldest.get_or_insert(node.sequence.saturating_sub(REACH));
        if node.sequence >= oldest && self.holds_all(node) {
            self.entered.push(Part::Node(node.clone()));
        }
    }

    pub fn callback<F: ?Sized>(&mut self, callback: &Arc<Callback<F>>) {
        if Arc::strong_count(callback) == 1 {
            (self.show)(&*callback.held);
        }
    }

    fn enter(&mut self, part: &Part) {
        match part {
            Part::Tensor(tensor) => {
                tensor.0.identity.get().into_iter().for_each(|identity| self.identity(identity));
                tensor.0.view.iter().for_each(|view| self.tensor(&view.base));
            }
            Part::Identity(identity) => {
                let Ok(state) = identity.state.try_lock() else { return };
                state.producer.iter().for_each(|edge| self.node(&edge.node));
                state.grad.iter().for_each(|grad| self.tensor(grad));
                state.hooks.iter().for_each(|hooks| hooks.walk(self));
            }
            Part::Node(node) => {
                node.next().flatten().for_each(|edge| self.node(&edge.node));
                match &node.rule {
                    Rule::Primitive(_) => {}
                    Rule::Function(function) => (self.show)(function.held()),
                    Rule::Accumulate { leaf, .. } => self.identity(leaf),
                }
                node.state.try_lock().iter().for_each(|state| state.walk(self));
            }
        }
    }
}

fn walk(start: impl FnOnce(&mut Walk), show: &mut dyn FnMut(&dyn Any)) {
    let mut walk = Walk { met: HashMap::new(), entered: Vec::new(), oldest: None, show };
    start(&mut walk);
    while let Some(part) = walk.entered.pop() {
        walk.enter(&part);
    }
}

#[doc(hidden)]
impl Tensor {
    /// Shows what only this one handle keeps alive, together with a handle of its `base` that it alone holds.
    pub fn show_held(&self, base: Option<&Tensor>, show: &mut dyn FnMut(&dyn Any)) {
        // The other handle's own walk then enters nothing, so nothing is shown twice.
        let is_base =
            |base: &&Tensor| self.0.view.as_ref().is_some_and(|view| Arc::ptr_eq(&view.base.0, &base.0));
        walk(
            |walk| base.filter(is_base).into_iter().chain([self]).for_each(|tensor| walk.tensor(tensor)),
            show,
        );
    }
}

impl Node {
    /// Shows what only this one reference keeps alive.
    pub fn show_held(self: &Arc<Self>, show: &mut dyn FnMut(&dyn Any)) {
        walk(|walk| walk.node(self), show);
    }
}

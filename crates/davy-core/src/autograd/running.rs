//! What hooks can learn about the backward pass that is calling them.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;

use super::Node;
use crate::Result;

pub type Callback = Box<dyn FnOnce() -> Result<()>>;

pub struct Running {
    /// No two passes have the same.
    pub id: u64,
    roots: SmallVec<[Arc<Node>; 1]>,
    /// The nodes to which the pass is limited, if it is.
    useful: Option<Rc<BTreeSet<u64>>>,
    reachable: OnceCell<BTreeSet<u64>>,
    callbacks: RefCell<Vec<Callback>>,
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<Running>>> = const { RefCell::new(None) };
}

impl Running {
    /// The innermost pass of this thread.
    pub fn current() -> Option<Rc<Running>> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Runs `body` as a pass from `roots`, and then the callbacks that it queued.
    pub(super) fn during(
        roots: SmallVec<[Arc<Node>; 1]>,
        useful: Option<Rc<BTreeSet<u64>>>,
        body: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        struct Restore(Option<Rc<Running>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                drop(CURRENT.replace(self.0.take()));
            }
        }
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (id, reachable, callbacks) = (NEXT.fetch_add(1, Relaxed), OnceCell::new(), RefCell::default());
        let pass = Rc::new(Running { id, roots, useful, reachable, callbacks });
        let _restore = Restore(CURRENT.replace(Some(pass.clone())));
        body()?;
        // A callback may queue another.
        while let Some(callbacks) = Some(pass.callbacks.take()).filter(|callbacks| !callbacks.is_empty()) {
            callbacks.into_iter().try_for_each(|callback| callback())?;
        }
        Ok(())
    }

    /// Whether only some tensors' gradients are wanted.
    pub fn is_limited(&self) -> bool {
        self.useful.is_some()
    }

    /// Whether a gradient may arrive at the node with this [number](Node::sequence).
    pub fn will_reach(&self, sequence: u64) -> bool {
        let walk = || {
            let (mut seen, mut frontier) = (BTreeSet::new(), Vec::from_iter(self.roots.iter()));
            while let Some(node) = frontier.pop() {
                if seen.insert(node.sequence) {
                    frontier.extend(node.next().flatten().map(|edge| &edge.node));
                }
            }
            seen
        };
        self.useful.as_ref().is_none_or(|useful| useful.contains(&sequence))
            && self.reachable.get_or_init(walk).contains(&sequence)
    }

    /// Calls `callback` once all gradients are there.
    pub fn queue(&self, callback: Callback) {
        self.callbacks.borrow_mut().push(callback);
    }
}

//! Reverse-mode differentiation.
//!
//! An op whose inputs require gradients leaves a [`Node`] behind. A tensor points to its node through
//! its [`Identity`], and a node to those of its inputs through [`Edge`]s. Nodes never point to the
//! identity of a result, so graphs have no cycles.

mod anomaly;
mod engine;
mod function;
mod held;
mod hooks;
mod identity;
mod node;
mod packing;
mod record;
mod running;
mod view;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use anomaly::{anomaly_mode, set_anomaly_mode};
pub use engine::{BackwardOptions, backward, grad};
pub use function::{Function, FunctionCall};
pub use held::Callback;
pub use hooks::{HookHandle, NodeHook, TensorHook};
pub(crate) use identity::Identity;
pub use node::{Backward, Edge, Grads, Node};
pub use packing::{Pack, Unpack, pop_packer, push_packer};
pub(crate) use record::Recording;
pub use running::Running;
pub(crate) use view::ViewOf;

/// Nothing that could run the user's code, such as dropping a tensor, may happen under these locks.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

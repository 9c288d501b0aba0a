//! Drops what may be linked to more of its kind in a loop, since recursion would overflow the stack on a long chain.

use std::cell::RefCell;
use std::sync::Arc;

use crate::Tensor;
use crate::autograd::Node;

#[expect(dead_code, reason = "the fields are there to be dropped")]
pub enum Doomed {
    Node(Arc<Node>),
    Grad(Tensor),
    /// What lends a storage its memory.
    Owner(Box<dyn std::any::Any + Send + Sync>),
}

thread_local! {
    /// What waits to be dropped, while a drop is going on further up the stack.
    static DOOMED: RefCell<Option<Vec<Doomed>>> = const { RefCell::new(None) };
}

pub fn drop_in_turn(mut parts: impl Iterator<Item = Doomed>) {
    let outermost = DOOMED.try_with(|doomed| {
        let mut doomed = doomed.borrow_mut();
        let outermost = doomed.is_none();
        doomed.get_or_insert_default().extend(&mut parts);
        outermost
    });
    match outermost {
        Ok(true) => {
            while let Some(part) = DOOMED.with_borrow_mut(|doomed| doomed.as_mut()?.pop()) {
                drop(part);
            }
            DOOMED.set(None);
        }
        Ok(false) => {}
        // The thread is ending and has no list left. Leaking is safer than recursing.
        Err(_) => parts.for_each(std::mem::forget),
    }
}

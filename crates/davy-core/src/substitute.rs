//! Giving values to the symbols in a primitive's arguments. It is written out with the values in
//! their places and read back, so no primitive needs code for this.

use std::cell::RefCell;
use std::sync::Arc;

pub use crate::dim::Bindings;
use crate::primitive::Primitive;
use crate::{Dim, Result};

thread_local! {
    static WRITING: RefCell<Bindings> = const { RefCell::new(Bindings::new()) };
}

/// What is written for a symbolic size.
pub(crate) fn while_writing(size: &Dim) -> Dim {
    WRITING.with_borrow(|bindings| if bindings.is_empty() { size.clone() } else { size.substitute(bindings) })
}

/// `op` with each symbol that `bindings` names replaced by its value.
pub fn substitute(op: &dyn Primitive, bindings: &Bindings) -> Result<Arc<dyn Primitive>> {
    let name = op.name();
    ensure!(!op.has_own_generator(), NotImplemented, "{name} draws from a generator that cannot be copied");
    WRITING.set(bindings.clone());
    let bytes = postcard::to_stdvec(op);
    WRITING.take();
    let copy = bytes.and_then(|bytes| postcard::from_bytes::<Box<dyn Primitive>>(&bytes));
    copy.map(Arc::from).map_err(|_| error!(Runtime, "{name} has a size that is invalid with {bindings:?}"))
}

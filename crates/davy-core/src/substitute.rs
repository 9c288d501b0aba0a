//! Giving values to the symbols in a primitive's arguments. It is written out with the values in
//! their places and read back, so no primitive needs code for this.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

pub use crate::dim::Bindings;
use crate::primitive::Primitive;
use crate::{Dim, Result};

#[derive(Default)]
struct Writing {
    bindings: Bindings,
    /// The symbols that were written as they are.
    unbound: BTreeSet<String>,
}

thread_local! {
    static WRITING: RefCell<Option<Writing>> = const { RefCell::new(None) };
}

/// What is written for a symbolic size.
pub(crate) fn while_writing(size: &Dim) -> Dim {
    WRITING.with_borrow_mut(|writing| {
        let Some(Writing { bindings, unbound }) = writing else { return size.clone() };
        let size = if bindings.is_empty() { size.clone() } else { size.substitute(bindings) };
        unbound.extend(size.symbols().into_iter().map(String::from));
        size
    })
}

fn write(op: &dyn Primitive, bindings: Bindings) -> (postcard::Result<Vec<u8>>, BTreeSet<String>) {
    WRITING.set(Some(Writing { bindings, unbound: BTreeSet::new() }));
    (postcard::to_stdvec(op), WRITING.take().unwrap_or_default().unbound)
}

/// The symbols in the arguments of `op`.
pub fn symbols_of(op: &dyn Primitive) -> BTreeSet<String> {
    write(op, Bindings::new()).1
}

/// `op` with each symbol that `bindings` names replaced by its value.
pub fn substitute(op: &dyn Primitive, bindings: &Bindings) -> Result<Arc<dyn Primitive>> {
    let name = op.name();
    ensure!(!op.has_own_generator(), NotImplemented, "{name} draws from a generator that cannot be copied");
    // A program may have thousands of symbols, so a first pass finds the few that this op mentions.
    let (plain, mentioned) = write(op, Bindings::new());
    let own: Bindings =
        mentioned.into_iter().filter_map(|name| bindings.get(&name).map(|&value| (name, value))).collect();
    let bytes = if own.is_empty() { plain } else { write(op, own).0 };
    let copy = bytes.and_then(|bytes| postcard::from_bytes::<Box<dyn Primitive>>(&bytes));
    copy.map(Arc::from).map_err(|_| error!(Runtime, "{name} has a size that is invalid with {bindings:?}"))
}

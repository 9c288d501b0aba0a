//! Lets a loop that works in the cache fetch what a later one will read.
//!
//! A fused chain reads memory in its first stage and then only computes, so the bus and the arithmetic
//! would take turns. The chain names its next tile here, and elementwise loops fetch it as they go.

use std::cell::RefCell;
use std::ops::Range;

const LINE: usize = 64;
/// About as many misses as a core can have in flight.
const LINES_AT_A_TIME: usize = 16;

thread_local! {
    /// What is left of each stretch.
    static WANTED: RefCell<Vec<Range<*const u8>>> = const { RefCell::new(Vec::new()) };
}

pub fn want(bytes: &[u8]) {
    let stretch = bytes.as_ptr_range();
    WANTED.with_borrow_mut(|wanted| {
        if wanted.iter().all(|known| known.end != stretch.end) {
            wanted.push(stretch);
        }
    });
}

pub fn forget() {
    WANTED.with_borrow_mut(Vec::clear);
}

/// Starts fetching a few lines. False if nothing was left.
#[inline]
pub(crate) fn advance() -> bool {
    WANTED.with_borrow_mut(|wanted| {
        let Some(stretch) = wanted.iter_mut().find(|stretch| stretch.start < stretch.end) else {
            return false;
        };
        for _ in 0..LINES_AT_A_TIME {
            crate::gemm::prefetch(stretch.start);
            stretch.start = stretch.start.wrapping_add(LINE);
        }
        true
    })
}

//! Memory kept back for the small allocations that Rust cannot report the failure of.
//!
//! When the system refuses one, a piece of the reserve is given back so that it succeeds. Ops then fail
//! with an error until the reserve is whole again.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::memory::{self, OutOfMemory};

/// Pieces come from the allocator itself, since it may keep what a program frees. They are never touched.
const PIECE: Layout = Layout::new::<[u8; 512 << 10]>();
/// A larger request is one whose caller is ready for a refusal.
const LARGEST: usize = 8 << 20;

static PIECES: [AtomicPtr<u8>; 64] = [const { AtomicPtr::new(null_mut()) }; 64];
static DRAWN_ON: AtomicBool = AtomicBool::new(false);

/// The system's allocator, with the reserve behind it once [`refill`] has been called.
pub struct Allocator;

#[inline(always)]
fn insisting(size: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let mut start = allocate();
    while start.is_null() && size <= LARGEST && give_back_piece() {
        start = allocate();
    }
    start
}

// SAFETY: every call is passed on to `System`, and repeated only after a failure, which changes nothing.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        insisting(layout.size(), || unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        insisting(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        insisting(size, || unsafe { System.realloc(start, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

/// Puts `new` in the place of a piece. Says whether there was one, which is then freed.
fn replace(piece: &AtomicPtr<u8>, new: *mut u8) -> bool {
    let old = piece.swap(new, SeqCst);
    if !old.is_null() {
        // SAFETY: `refill` allocated it so, and the swap took it from everyone else.
        unsafe { System.dealloc(old, PIECE) };
    }
    !old.is_null()
}

#[cold]
fn give_back_piece() -> bool {
    DRAWN_ON.store(true, SeqCst);
    PIECES.iter().any(|piece| replace(piece, null_mut()))
}

#[inline]
pub fn is_drawn_on() -> bool {
    DRAWN_ON.load(Relaxed)
}

/// Fails while memory is so short that the reserve cannot be made whole.
pub fn refill() -> Result<(), OutOfMemory> {
    memory::empty_cache();
    DRAWN_ON.store(false, SeqCst);
    for piece in PIECES.iter().filter(|piece| piece.load(SeqCst).is_null()) {
        // SAFETY: the size is not zero.
        let start = unsafe { System.alloc(PIECE) };
        if start.is_null() {
            DRAWN_ON.store(true, SeqCst);
            return Err(OutOfMemory(PIECE.size()));
        }
        replace(piece, start);
    }
    Ok(())
}

//! Memory kept back for the small allocations that Rust cannot report the failure of.
//!
//! When the system refuses one, a piece of the reserve is given back so that it succeeds. Ops then fail
//! with an error until the reserve is whole again.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::memory::{self, OutOfMemory};

/// More than the C library asks the system for at a time. Its pages are never touched.
const PIECE: usize = 2 << 20;

static PIECES: [AtomicPtr<libc::c_void>; 16] = [const { AtomicPtr::new(null_mut()) }; 16];
static DRAWN_ON: AtomicBool = AtomicBool::new(false);

/// The system's allocator, with the reserve behind it once [`refill`] has been called.
pub struct Allocator;

#[inline(always)]
fn insisting(size: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let mut start = allocate();
    // A larger request is one whose caller is ready for a refusal.
    while start.is_null() && size <= 4 * PIECE && give_back_piece() {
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

#[cold]
fn give_back_piece() -> bool {
    let piece = PIECES.iter().map(|piece| piece.swap(null_mut(), SeqCst)).find(|start| !start.is_null());
    let Some(start) = piece else { return false };
    DRAWN_ON.store(true, SeqCst);
    // SAFETY: `refill` mapped it, and the swap took it from everyone else.
    unsafe { libc::munmap(start, PIECE) };
    true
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
        let Some(start) = memory::map(PIECE) else {
            DRAWN_ON.store(true, SeqCst);
            return Err(OutOfMemory(PIECE));
        };
        let other = piece.swap(start.as_ptr().cast(), SeqCst);
        if !other.is_null() {
            // SAFETY: another thread's `refill` mapped it, and the swap took it from everyone else.
            unsafe { libc::munmap(other, PIECE) };
        }
    }
    Ok(())
}

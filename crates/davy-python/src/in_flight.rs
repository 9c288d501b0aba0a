//! Names the ops that are running when a fatal signal arrives, ahead of `faulthandler`'s Python stacks.

use std::cell::OnceCell;
use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::Relaxed};

use pyo3::prelude::*;

use crate::signals;

const FATAL: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];

type Slot = AtomicPtr<&'static str>;

/// Threads take these in turn. A signal handler cannot safely reach thread-local values.
static SLOTS: [Slot; 256] = [const { AtomicPtr::new(ptr::null_mut()) }; 256];
static EARLIER: OnceLock<[libc::sigaction; FATAL.len()]> = OnceLock::new();

thread_local! {
    static OWN: OnceCell<&'static Slot> = const { OnceCell::new() };
}

/// While it lives, this thread is in an op.
pub struct InFlight {
    slot: &'static Slot,
    outer: *mut &'static str,
}

impl InFlight {
    #[inline]
    pub fn enter(name: &'static &'static str) -> InFlight {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let slot = OWN.with(|own| *own.get_or_init(|| &SLOTS[NEXT.fetch_add(1, Relaxed) % SLOTS.len()]));
        let outer = slot.load(Relaxed);
        slot.store(ptr::from_ref(name).cast_mut(), Relaxed);
        InFlight { slot, outer }
    }
}

impl Drop for InFlight {
    #[inline]
    fn drop(&mut self) {
        self.slot.store(self.outer, Relaxed);
    }
}

/// Does nothing unless `faulthandler` is on, as it is under `davy run`.
pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    let is_wanted = module.py().import("faulthandler")?.call_method0("is_enabled")?.is_truthy()?;
    if is_wanted && EARLIER.set(FATAL.map(signals::action)).is_ok() {
        FATAL
            .into_iter()
            .for_each(|signal| signals::handle(signal, report, libc::SA_ONSTACK | libc::SA_NODEFER));
    }
    Ok(())
}

extern "C" fn report(signal: c_int) {
    static REPORTED: AtomicBool = AtomicBool::new(false);
    let slots = if REPORTED.swap(true, Relaxed) { &[][..] } else { &SLOTS };
    // SAFETY: a slot is null or holds a static reference.
    for name in slots.iter().filter_map(|slot| unsafe { slot.load(Relaxed).as_ref() }) {
        for text in ["davy: a fatal signal arrived while this op was running: ", name, "\n"] {
            // SAFETY: the bytes are those of `text`.
            unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
        }
    }
    for (_, earlier) in
        FATAL.into_iter().zip(EARLIER.get().into_iter().flatten()).filter(|&(own, _)| own == signal)
    {
        // SAFETY: the action was this signal's, and both calls are allowed in a handler.
        unsafe {
            libc::sigaction(signal, earlier, ptr::null_mut());
            libc::raise(signal);
        }
    }
}

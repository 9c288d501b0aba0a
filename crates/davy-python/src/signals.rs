//! The process's signal handlers.

use std::ffi::c_int;
use std::ptr;

pub fn action(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid action, and the call only overwrites them.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action);
        action
    }
}

pub fn handle(signal: c_int, handler: extern "C" fn(c_int), flags: c_int) {
    let new = libc::sigaction {
        sa_sigaction: handler as usize,
        sa_flags: flags & !libc::SA_SIGINFO,
        ..action(signal)
    };
    // SAFETY: the handler has the signature that these flags call for.
    unsafe { libc::sigaction(signal, &raw const new, ptr::null_mut()) };
}

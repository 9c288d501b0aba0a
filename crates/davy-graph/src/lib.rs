//! Internal to davy: passes, the executor and exported programs. Use the `davy` crate; nothing here is stable.

#![forbid(unsafe_code)]

//! Internal to davy: checkpoints, text readers and the queue of batches.
//! Use the `davy` crate; nothing here is stable.

#![forbid(unsafe_code)]

pub mod checkpoint;
pub mod queue;
pub mod text;

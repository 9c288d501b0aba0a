//! Internal to davy: CPU loops over plain slices. Use the `davy` crate; nothing here is stable.
//!
//! Every kernel keeps these rules:
//!
//! - Its public functions are safe. The op that calls one has checked the sizes, so a mismatch is
//!   a bug and panics.
//! - It overwrites all of its output, which arrives holding stale values.
//! - The order of each of its sums depends only on shapes and strides, so its bits are the same for any
//!   number of threads.
//! - Memory that grows with the input comes from [`memory::Scratch`] or [`list`], which can fail.
//! - A task that can take long calls [`interrupt::poll`] now and then; the pool does so between tasks.

pub mod attention;
pub mod bags;
pub mod conv;
mod convert;
pub mod copy;
pub mod ctc;
pub mod dtype;
pub mod elementwise;
pub mod floats;
pub mod fork;
pub mod gemm;
pub mod grid;
pub mod index;
pub mod interrupt;
pub mod layout;
pub mod list;
pub mod masks;
pub mod math;
pub mod memory;
pub mod norm;
pub mod optim;
pub mod padding;
pub mod patches;
pub mod pipeline;
pub mod pool;
pub mod pooling;
pub mod random;
pub mod recurrent;
pub mod reduce;
pub mod resample;
pub mod reserve;
mod rows;
pub mod scan;
pub mod search;
pub mod segments;
pub mod simd;
pub mod softmax;
pub mod sort;
pub mod special;
mod stream;
#[cfg(test)]
mod testing;
mod transpose;
pub mod triangle;
pub mod view;
mod walk;

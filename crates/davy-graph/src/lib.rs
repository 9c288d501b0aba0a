//! Internal to davy: passes, the executor and exported programs. Use the `davy` crate; nothing here is stable.

#![forbid(unsafe_code)]

mod cache;
mod fusion;
mod passes;
mod plan;
mod run;
mod schedule;

pub use cache::CachedPlans;
pub use plan::Plan;

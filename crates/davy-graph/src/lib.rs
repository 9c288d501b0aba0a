//! Internal to davy: passes, the executor and exported programs. Use the `davy` crate; nothing here is stable.

#![forbid(unsafe_code)]

mod cache;
pub mod device;
mod epilogue;
mod folding;
mod formulas;
mod fusion;
mod layer;
mod passes;
mod plan;
pub mod program;
mod run;
mod schedule;
pub mod stablehlo;

pub use cache::CachedPlans;
pub use plan::Plan;
pub use program::Program;

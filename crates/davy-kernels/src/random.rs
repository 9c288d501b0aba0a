//! PyTorch's CPU random numbers: the same seed gives the same stream.

mod engine;

pub use engine::Engine;

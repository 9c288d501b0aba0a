//! Ops that resize, warp and rearrange images.

mod grid;
mod patches;
mod resize;
mod shuffle;

pub use grid::GridOps;
pub use patches::PatchOps;
pub use resize::ResizeOps;
pub(crate) use resize::scaled_size;
pub use shuffle::ShuffleOps;

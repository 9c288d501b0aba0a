//! Discrete Fourier transforms.

mod frequencies;
mod primitive;
mod short_time;
mod transforms;

pub use frequencies::FrequencyOps;
pub use short_time::ShortTimeOps;
pub use transforms::FourierOps;

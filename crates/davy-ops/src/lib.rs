//! Internal to davy: the operator families, each an extension trait of `Tensor`. Use the `davy`
//! crate; nothing here is stable.

#![forbid(unsafe_code)]

mod conv;
pub use conv::*;

mod elementary;
pub use elementary::*;

mod indexing;
pub use indexing::*;

mod padding;
pub use padding::*;

mod pooling;
pub use pooling::*;
mod matmul;
pub use matmul::*;

mod activation;
pub use activation::*;

mod loss;
pub use loss::*;

mod norm;
pub use norm::*;

mod optim;
pub use optim::*;

mod softmax;
pub use softmax::*;

mod arrange;
pub use arrange::*;

mod blend;
pub use blend::*;

mod attention;
pub use attention::*;

mod complex;
pub use complex::*;

mod gather;
pub use gather::*;

mod logic;
pub use logic::*;

mod mask;
pub use mask::*;

mod ordering;
pub use ordering::*;

mod range;
pub use range::*;

mod rounding;
pub use rounding::*;

mod trigonometry;
pub use trigonometry::*;
mod random;
pub use random::*;

mod reduce;
pub use reduce::*;

mod scan;
pub use scan::*;

mod sort;
pub use sort::*;

mod statistics;
pub use statistics::*;

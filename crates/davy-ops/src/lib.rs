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

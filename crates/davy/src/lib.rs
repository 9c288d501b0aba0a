//! A deep-learning framework with PyTorch's semantics: tensors, autograd, layers and optimisers.
//!
//! ```
//! use davy::prelude::*;
//!
//! let x = Tensor::from_slice(&[1.0f32, 2.0, 3.0], shape![3])?.requires_grad_(true)?;
//! x.square()?.sum()?.backward()?;
//! assert_eq!(x.grad().unwrap().to_vec::<f32>()?, [2.0, 4.0, 6.0]);
//! # Ok::<(), davy::Error>(())
//! ```
//!
//! Ops have PyTorch's names, and return a [`Result`]. Where Python has default arguments there are two
//! methods: `x.sum()` takes what is required, and `x.sum_with(Some(&[0]), true, None)` takes everything.
//! A name that ends in `_` writes in place. Most ops belong to the traits in [`ops`], which the
//! [`prelude`] brings into scope.
//!
//! # What is stable
//!
//! What these pages show keeps working in later releases. Items that are hidden from them, the `davy-*`
//! crates and the serde forms of types are internal. Ops are promised as methods under the prelude, so the
//! traits that group them may change. Of the traits, only [`nn::Module`] and [`optim::Optimizer`] are for you
//! to implement.

#![forbid(unsafe_code)]

pub mod data;
pub mod nn;
pub mod optim;
mod program;
mod recurrent;
pub mod safetensors;

pub use davy_core::kernels::dtype::{Bool, Complex32, Complex64, bf16, f16};
pub use davy_core::modes::no_grad;
pub use davy_core::{
    DType, Device, Dim, Element, Error, ErrorKind, Generator, MemoryFormat, Operand, Options, Result, Scalar,
    Tensor, shape,
};
pub use davy_ops::{Index, Ragged, SequencePool};
pub use program::{Input, Program};

/// The families of ops, each a trait that [`Tensor`] implements. Import them all, and name none.
pub mod ops {
    pub use davy_ops::*;
}

/// Gradients of several outputs, or by chosen inputs.
pub mod autograd {
    pub use davy_core::autograd::{BackwardOptions, backward, grad};
}

/// `use davy::prelude::*` brings in the tensor, all its ops, and the traits of layers and optimisers.
pub mod prelude {
    pub use crate::nn::Module;
    pub use crate::ops::*;
    pub use crate::optim::Optimizer;
    pub use crate::{DType, Device, Dim, Tensor, shape};
}

/// Starts the global stream of random numbers anew. It then gives the numbers that PyTorch gives on a CPU.
pub fn manual_seed(seed: u64) {
    Generator::global().manual_seed(seed);
}

/// Sets the number of threads that share a large op, from 1 to 1024. Results do not depend on it.
pub fn set_num_threads(count: usize) {
    davy_core::kernels::pool::set_threads(count);
}

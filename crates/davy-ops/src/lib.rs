//! Internal to davy: the operator families, each an extension trait of `Tensor`. Use the `davy`
//! crate; nothing here is stable.

#![forbid(unsafe_code)]

mod activation;
pub use activation::*;

mod arrange;
pub use arrange::*;

mod attention;
pub use attention::*;

mod bags;
pub use bags::*;

mod blend;
pub use blend::*;

mod calculus;
pub use calculus::*;

mod complex;
pub use complex::*;

mod conv;
pub use conv::*;

mod distances;
pub use distances::*;

mod elementary;
pub use elementary::*;

mod embedding;
pub use embedding::*;
mod fft;
pub use fft::*;

mod forms;

mod gather;
pub use gather::*;

mod histogram;
pub use histogram::*;
mod image;
pub use image::*;

mod indexing;
pub use indexing::*;

mod linalg;
pub use linalg::*;

mod logic;
pub use logic::*;

mod loss;
pub use loss::*;

mod mask;
pub use mask::*;

mod matmul;
pub use matmul::*;

mod norm;
pub use norm::*;

mod numbers;
pub use numbers::*;

mod optim;
pub use optim::*;

mod ordering;
pub use ordering::*;

mod padding;
pub use padding::*;

mod patterns;
pub use patterns::*;

mod picking;
mod pieces;
pub use pieces::*;

mod pooling;
pub use pooling::*;

mod ragged;
pub use ragged::*;

mod random;
pub use random::*;

mod range;
pub use range::*;

mod recurrent;
pub use recurrent::*;

mod reduce;
pub use reduce::*;

mod require;
pub use require::*;

mod rounding;
pub use rounding::*;

mod scan;
pub use scan::*;

mod search;
pub use search::*;

mod softmax;
pub use softmax::*;

mod sort;
pub use sort::*;

mod special;
pub use special::*;

mod statistics;
pub use statistics::*;

mod trigonometry;
pub use trigonometry::*;

mod unique;
pub use unique::*;

mod windows;
pub use windows::*;

//! Internal to davy: tensors, autograd and the op table. Use the `davy` crate; nothing here is stable.

#![deny(unsafe_code)]

// The code that `#[ops]` writes names this crate, also in here.
extern crate self as davy_core;

#[macro_use]
mod error;

mod apply;
pub mod autograd;
pub mod capture;
mod channels_last;
mod device;
pub mod dim;
mod dropping;
mod generator;
mod geometry;
pub mod graph;
pub mod hlo;
pub mod host;
pub mod limits;
pub mod modes;
mod operands;
pub mod ops;
mod placement;
mod primitive;
pub mod profile;
pub mod promotion;
mod room;
mod scalar;
pub mod schema;
#[allow(unsafe_code)]
pub mod storage;
pub mod substitute;
mod tensor;

pub use davy_kernels as kernels;
pub use davy_kernels::dtype::{DType, Element};
pub use davy_macros::ops;

pub use apply::Dest;
pub use device::{Device, MemoryFormat, Options};
pub use dim::Dim;
pub use error::{Error, ErrorKind, Result};
pub use generator::Generator;
pub use geometry::{Geometry, MAX_RANK, Shape};
pub use placement::Placement;
pub use room::require_room;
pub use scalar::{Operand, Scalar};
pub use tensor::Tensor;

/// What a file of ops needs.
pub mod prelude {
    pub use davy_kernels::dtype::{Bool, Complex64};
    pub use davy_kernels::view::{Finish, View, ViewMut};
    pub use davy_kernels::{floats, math, pool, with_element, with_lane, with_real, with_width};
    pub use serde::{Deserialize, Serialize};
    pub use smallvec::smallvec;

    pub use crate::apply::{apply, apply_in_place, apply_many, apply_to};
    pub use crate::autograd::{Backward, Grads};
    pub use crate::geometry::{DimSet, broadcast_shapes, wrap_dim};
    pub use crate::hlo::{self, Array, Arrays, Fold, Lowering};
    pub use crate::operands::*;
    pub use crate::primitive::{ChannelMap, Needs, Primitive, Saves, Spec, Specs, Tiling};
    pub use crate::schema::Value;
    pub use crate::{
        DType, Dest, Device, Dim, Element, Error, ErrorKind, Generator, MemoryFormat, Operand, Options,
        Result, Scalar, Shape, Tensor, bail, ensure, error, limits, modes, names, ops, pointwise, promotion,
        shape,
    };
}

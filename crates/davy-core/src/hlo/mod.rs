//! StableHLO text, written through typed handles. A primitive's form is a formula over [`Array`]s.
//!
//! Forms trust the shape rule, as kernels do. Sizes may be symbolic throughout, and a form that needs a
//! number asks [`Dim::known`](crate::Dim::known), whose error then names the size.

mod arithmetic;
mod arrange;
mod builder;
mod checks;
mod control;
mod indexing;
mod products;
mod sizes;
mod strided;

pub use arithmetic::Like;
pub use builder::{Array, Builder, Liberties, quoted};
pub use checks::{Checks, STATUS_LEN};
pub use control::{Fold, Slide};
#[doc(hidden)]
pub use inventory::submit;
pub use products::Sweep;

use crate::{DType, Dim, Result, Shape};

pub type Arrays<'a> = Vec<Array<'a>>;

/// What a primitive's form works from.
pub struct Lowering<'a> {
    pub builder: &'a Builder,
    /// Each as its tensor's elements, whatever the strides.
    pub inputs: Arrays<'a>,
    /// The form's results are converted to these types, and reshaped or else broadcast to these shapes.
    pub outputs: Vec<(DType, Shape)>,
    /// What [`without_numbers`](crate::prelude::Primitive::without_numbers) took out, each 64 bits wide.
    pub numbers: Arrays<'a>,
    /// For a random op, two int64 that no other node has.
    pub seed: Arrays<'a>,
}

impl<'a> Lowering<'a> {
    /// An input in the type that it is computed in.
    pub fn wide(&self, input: usize) -> Array<'a> {
        self.inputs[input].wide()
    }

    pub fn dtype(&self) -> DType {
        self.outputs[0].0
    }

    pub fn shape(&self) -> &[Dim] {
        &self.outputs[0].1
    }
}

/// As [`DType::lane`], but a device has no reason to widen complex numbers.
pub fn wide(dtype: DType) -> DType {
    if dtype.is_complex() { dtype } else { dtype.lane() }
}

/// Gives the form of an elementwise function by its key, from its operands and the type of its result.
pub struct Functions(pub for<'a> fn(&str, &[Array<'a>], DType) -> Option<Array<'a>>);

inventory::collect!(Functions);

/// The error of an op that has no form.
pub fn inexpressible<T>() -> Result<T> {
    bail!(NotImplemented, "this op has no StableHLO form")
}

//! Arguments and results as the table carries them: one conversion for each type.

use smallvec::SmallVec;

use crate::{DType, Device, Dim, Generator, MemoryFormat, Operand, Result, Scalar, Shape, Tensor};

/// What a parameter accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tensor,
    Tensors,
    /// A `Tensor` or a `Scalar` value.
    Operand,
    Scalar,
    Bool,
    Int,
    Float,
    Dim,
    /// One integer or several.
    Ints,
    /// As `Ints`, but an item of a list may be `None`.
    OptionalInts,
    Floats,
    Dims,
    Str,
    DType,
    Device,
    /// Only the strided layout exists, so this has no value.
    Layout,
    MemoryFormat,
    Generator,
}

#[derive(Clone)]
pub enum Value {
    /// An argument that was left out.
    Missing,
    None,
    Tensor(Tensor),
    Tensors(Vec<Tensor>),
    Scalar(Scalar),
    Bool(bool),
    Int(i64),
    Float(f64),
    Dim(Dim),
    Ints(SmallVec<[i64; 4]>),
    OptionalInts(Vec<Option<i64>>),
    Floats(Vec<f64>),
    Dims(Vec<Dim>),
    /// Only a result: sizes that are no shape.
    Strides(Vec<Dim>),
    Str(String),
    DType(DType),
    Device(Device),
    MemoryFormat(MemoryFormat),
    Generator(Generator),
}

/// A type that an op's parameter can have.
pub trait Argument<'a>: Sized {
    const KIND: Kind;
    const TAKES_NONE: bool = false;

    /// Panics on a value of another kind, which the parser never passes.
    fn read(value: &'a Value) -> Self;
}

#[cold]
fn mismatch(kind: Kind) -> ! {
    unreachable!("an argument of kind {kind:?} was expected")
}

macro_rules! arguments {
    ($($kind:ident($value:ident): $type:ty = $read:expr;)*) => {$(
        impl<'a> Argument<'a> for $type {
            const KIND: Kind = Kind::$kind;

            #[inline]
            fn read(value: &'a Value) -> Self {
                if let Value::$kind($value) = value { $read } else { mismatch(Self::KIND) }
            }
        }
    )*};
}

arguments! {
    Tensor(x): &'a Tensor = x;
    Tensors(x): &'a [Tensor] = x;
    Scalar(x): Scalar = *x;
    Bool(x): bool = *x;
    Int(x): i64 = *x;
    Float(x): f64 = *x;
    Dim(x): Dim = x.clone();
    Ints(x): &'a [i64] = x;
    OptionalInts(x): &'a [Option<i64>] = x;
    Floats(x): &'a [f64] = x;
    Dims(x): &'a [Dim] = x;
    Str(x): &'a str = x;
    DType(x): DType = *x;
    Device(x): Device = *x;
    MemoryFormat(x): MemoryFormat = *x;
    Generator(x): &'a Generator = x;
}

impl<'a> Argument<'a> for Operand<'a> {
    const KIND: Kind = Kind::Operand;

    #[inline]
    fn read(value: &'a Value) -> Self {
        if let Value::Tensor(tensor) = value {
            Operand::Tensor(tensor)
        } else {
            Operand::Scalar(Argument::read(value))
        }
    }
}

impl<'a, T: Argument<'a>> Argument<'a> for Option<T> {
    const KIND: Kind = T::KIND;
    const TAKES_NONE: bool = true;

    #[inline]
    fn read(value: &'a Value) -> Self {
        (!matches!(value, Value::None | Value::Missing)).then(|| T::read(value))
    }
}

/// A type that an op can return.
pub trait Returned {
    const ANNOTATION: &'static str;
    fn into_value(self) -> Value;
}

pub trait ReturnedResult {
    const ANNOTATION: &'static str;
}

impl<T: Returned> ReturnedResult for Result<T> {
    const ANNOTATION: &'static str = T::ANNOTATION;
}

macro_rules! returned {
    ($($type:ty: $annotation:literal = |$result:pat_param| $value:expr;)*) => {$(
        impl Returned for $type {
            const ANNOTATION: &'static str = $annotation;

            #[inline]
            fn into_value(self) -> Value {
                let $result = self;
                $value
            }
        }
    )*};
}

returned! {
    (): "None" = |()| Value::None;
    Tensor: "Tensor" = |x| Value::Tensor(x);
    (Tensor, Tensor): "tuple[Tensor, Tensor]" = |(a, b)| Value::Tensors(vec![a, b]);
    (Tensor, Tensor, Tensor): "tuple[Tensor, Tensor, Tensor]" = |(a, b, c)| Value::Tensors(vec![a, b, c]);
    Vec<Tensor>: "tuple[Tensor, ...]" = |x| Value::Tensors(x);
    Scalar: "Any" = |x| Value::Scalar(x);
    bool: "builtins.bool" = |x| Value::Bool(x);
    i64: "builtins.int" = |x| Value::Int(x);
    f64: "builtins.float" = |x| Value::Float(x);
    Dim: "builtins.int" = |x| Value::Dim(x);
    Shape: "Size" = |x| Value::Dims(x.into_vec());
    DType: "_dtype" = |x| Value::DType(x);
    Value: "Any" = |x| x;
}

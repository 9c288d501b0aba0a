//! Python's operators on tensors, each a call of an op in the table.

#![allow(unsafe_op_in_unsafe_fn, reason = "PyO3 writes such calls for binary operators inside a macro")]

use std::sync::LazyLock;

use davy_core::schema::Place;
use pyo3::exceptions::PyNotImplementedError;
use pyo3::prelude::*;

use crate::errors::guarded;
use crate::overloads::{Call, Overloads};
use crate::registry::find;
use crate::tensor::PyTensor;

type Object<'py> = Bound<'py, PyAny>;

#[inline]
fn operate<'py>(op: Option<&Overloads>, operands: &[Object<'py>]) -> PyResult<Object<'py>> {
    let (py, call) = (operands[0].py(), Call { positional: operands, keywords: &[] });
    let op = op.ok_or_else(|| PyNotImplementedError::new_err("davy lacks this operator"))?;
    Ok(guarded(|| op.try_call(py, &call))?.unwrap_or_else(|| py.NotImplemented().into_bound(py)))
}

macro_rules! call {
    ($place:ident $name:expr, $($operand:expr),+) => {{
        static OP: LazyLock<Option<&Overloads>> = LazyLock::new(|| find(Place::$place, $name));
        operate(*OP, &[$($operand.into_any()),+])
    }};
}

macro_rules! operators {
    (
        binary { $($forward:ident $reflected:ident $binary:literal,)* }
        comparing { $($compare:ident $comparison:literal,)* }
        unary { $($prefix:ident $unary:literal,)* }
        augmented { $($augmented:ident $in_place:literal,)* }
    ) => {
        #[pymethods]
        impl PyTensor {
            $(fn $forward<'py>(this: Bound<'py, Self>, other: Object<'py>) -> PyResult<Object<'py>> {
                call!(FUNCTION $binary, this, other)
            }

            fn $reflected<'py>(this: Bound<'py, Self>, other: Object<'py>) -> PyResult<Object<'py>> {
                call!(FUNCTION $binary, other, this)
            })*

            $(fn $compare<'py>(this: Bound<'py, Self>, other: Object<'py>) -> PyResult<Object<'py>> {
                call!(FUNCTION $comparison, this, other)
            })*

            $(fn $prefix(this: Bound<'_, Self>) -> PyResult<Object<'_>> {
                call!(FUNCTION $unary, this)
            })*

            $(fn $augmented<'py>(this: Bound<'py, Self>, other: Operand<'py>) -> PyResult<()> {
                call!(METHOD $in_place, this, other.0).map(drop)
            })*

            fn __pow__<'py>(this: Bound<'py, Self>, other: Object<'py>, modulus: Option<Object<'py>>) -> PyResult<Object<'py>> {
                if modulus.is_some() { Ok(this.py().NotImplemented().into_bound(this.py())) } else { call!(FUNCTION "pow", this, other) }
            }

            fn __rpow__<'py>(this: Bound<'py, Self>, other: Object<'py>, modulus: Option<Object<'py>>) -> PyResult<Object<'py>> {
                if modulus.is_some() { Ok(this.py().NotImplemented().into_bound(this.py())) } else { call!(FUNCTION "pow", other, this) }
            }

            fn __ipow__<'py>(this: Bound<'py, Self>, other: Operand<'py>, _modulus: Option<Object<'py>>) -> PyResult<()> {
                call!(METHOD "pow_", this, other.0).map(drop)
            }

            fn __hash__(this: &Bound<Self>) -> usize {
                this.as_ptr().addr()
            }
        }
    };
}

/// A tensor or a number. Anything else makes an augmented assignment fall back to the plain operator.
struct Operand<'py>(Object<'py>);

impl<'a, 'py> FromPyObject<'a, 'py> for Operand<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        let fits = crate::parse::convert(davy_core::schema::Kind::Operand, &object)?.is_some()
            || crate::symbolic::is_symbolic(&object)?;
        fits.then(|| Operand(object.to_owned())).ok_or_else(|| PyNotImplementedError::new_err(()))
    }
}

operators! {
    binary {
        __add__ __radd__ "add",
        __sub__ __rsub__ "sub",
        __mul__ __rmul__ "mul",
        __truediv__ __rtruediv__ "true_divide",
        __floordiv__ __rfloordiv__ "floor_divide",
        __mod__ __rmod__ "remainder",
        __matmul__ __rmatmul__ "matmul",
        __and__ __rand__ "bitwise_and",
        __or__ __ror__ "bitwise_or",
        __xor__ __rxor__ "bitwise_xor",
        __lshift__ __rlshift__ "bitwise_left_shift",
        __rshift__ __rrshift__ "bitwise_right_shift",
    }
    comparing { __eq__ "eq", __ne__ "ne", __lt__ "lt", __le__ "le", __gt__ "gt", __ge__ "ge", }
    unary { __neg__ "neg", __pos__ "positive", __abs__ "abs", __invert__ "bitwise_not", }
    augmented {
        __iadd__ "add_",
        __isub__ "sub_",
        __imul__ "mul_",
        __itruediv__ "true_divide_",
        __ifloordiv__ "floor_divide_",
        __imod__ "remainder_",
        __iand__ "bitwise_and_",
        __ior__ "bitwise_or_",
        __ixor__ "bitwise_xor_",
        __ilshift__ "bitwise_left_shift_",
        __irshift__ "bitwise_right_shift_",
    }
}

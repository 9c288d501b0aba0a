//! Python's operators on tensors, each a call of an op in the table.

#![allow(unsafe_op_in_unsafe_fn, reason = "PyO3 writes such calls for binary operators inside a macro")]

use std::sync::LazyLock;

use davy_core::schema::Place;
use pyo3::exceptions::{PyNotImplementedError, PyTypeError};
use pyo3::prelude::*;

use crate::errors::guarded;
use crate::numpy;
use crate::overloads::{Call, Overloads};
use crate::overrides::{self, Object, Occasion, class_overrides, tensor_member};
use crate::registry::find;
use crate::sequences::from_any_width;
use crate::tensor::{PyTensor, wrap};
use crate::watch;

/// The method of `Tensor` as which `__torch_function__` is shown an operator, and whether the op takes
/// the tensor second.
#[derive(Clone, Copy)]
struct Shown(&'static str, bool);

#[inline(never)]
fn offer<'py>(shown: Shown, occasion: Occasion, operands: &[Object<'py>]) -> PyResult<Option<Object<'py>>> {
    let (py, Shown(method, reflected)) = (operands[0].py(), shown);
    // The method would raise for an operand that the operator leaves to the other object.
    for operand in operands.iter().filter(|_| occasion == Occasion::Watched) {
        if !is_operand(operand)? {
            return Ok(None);
        }
    }
    let swapped = reflected.then(|| [operands[1].clone(), operands[0].clone()]);
    let call = Call { positional: swapped.as_ref().map_or(operands, |pair| &pair[..]), keywords: &[] };
    overrides::offer(py, occasion, None, &|| tensor_member(py, method), &call)
}

#[inline]
fn operate<'py>(
    op: Option<&'static Overloads>,
    shown: Shown,
    operands: &[Object<'py>],
) -> PyResult<Object<'py>> {
    let (py, call) = (operands[0].py(), Call { positional: operands, keywords: &[] });
    let op = op.ok_or_else(|| PyNotImplementedError::new_err("davy lacks this operator"))?;
    let watched = watch::is_on();
    if watched && let Some(answer) = offer(shown, Occasion::Watched, operands)? {
        return Ok(answer);
    }
    if let Some(result) = guarded(|| op.try_call(py, &call, watched))? {
        return Ok(result);
    }
    // Of the operands that no op takes, only one with a `__torch_function__` of its own can help.
    for operand in operands.iter().filter(|operand| !operand.is_instance_of::<PyTensor>()) {
        if class_overrides(&operand.get_type())?
            && let Some(answer) = offer(shown, Occasion::Refused, operands)?
        {
            return Ok(answer);
        }
    }
    // NumPy answers for its arrays elsewhere. Here nobody would, and `==` would compare identities.
    match (shown.0, operands) {
        ("__eq__" | "ne", [own, array]) if numpy::holds_numbers(array)? => {
            operate(Some(op), shown, &[own.clone(), wrap(py, guarded(|| from_any_width(array))?)?])
        }
        ("__rtruediv__", [array, own]) if numpy::holds_numbers(array)? => {
            own.call_method0("reciprocal")?.mul(array)
        }
        _ => Ok(py.NotImplemented().into_bound(py)),
    }
}

macro_rules! call {
    ($place:ident $name:expr, $shown:expr, $($operand:expr),+) => {{
        static OP: LazyLock<Option<&Overloads>> = LazyLock::new(|| find(Place::$place, $name));
        operate(*OP, $shown, &[$($operand.into_any()),+])
    }};
}

macro_rules! operators {
    (
        binary { $($forward:ident $reflected:ident $binary:literal as $shown:literal $shown_reflected:literal,)* }
        comparing { $($compare:ident $comparison:literal as $shown_comparison:literal,)* }
        unary { $($prefix:ident $unary:literal as $shown_unary:literal,)* }
        augmented { $($augmented:ident $in_place:literal as $shown_in_place:literal,)* }
    ) => {
        #[pymethods]
        impl PyTensor {
            $(fn $forward<'py>(this: Bound<'py, Self>, other: Object<'py>) -> PyResult<Object<'py>> {
                call!(FUNCTION $binary, Shown($shown, false), this, other)
            }

            fn $reflected<'py>(this: Bound<'py, Self>, other: Object<'py>) -> PyResult<Object<'py>> {
                call!(FUNCTION $binary, Shown($shown_reflected, true), other, this)
            })*

            $(fn $compare<'py>(this: Bound<'py, Self>, other: Object<'py>) -> PyResult<Object<'py>> {
                call!(FUNCTION $comparison, Shown($shown_comparison, false), this, other)
            })*

            $(fn $prefix(this: Bound<'_, Self>) -> PyResult<Object<'_>> {
                call!(FUNCTION $unary, Shown($shown_unary, false), this)
            })*

            $(fn $augmented<'py>(this: Bound<'py, Self>, other: Operand<'py>) -> PyResult<()> {
                call!(METHOD $in_place, Shown($shown_in_place, false), this, other.0).and_then(|answer| check_done($in_place, &answer))
            })*

            fn __pow__<'py>(this: Bound<'py, Self>, other: Object<'py>, modulus: Option<Object<'py>>) -> PyResult<Object<'py>> {
                if modulus.is_some() { Ok(this.py().NotImplemented().into_bound(this.py())) } else { call!(FUNCTION "pow", Shown("__pow__", false), this, other) }
            }

            fn __rpow__<'py>(this: Bound<'py, Self>, other: Object<'py>, modulus: Option<Object<'py>>) -> PyResult<Object<'py>> {
                if modulus.is_some() { Ok(this.py().NotImplemented().into_bound(this.py())) } else { call!(FUNCTION "pow", Shown("__rpow__", true), other, this) }
            }

            fn __ipow__<'py>(this: Bound<'py, Self>, other: Operand<'py>, _modulus: Option<Object<'py>>) -> PyResult<()> {
                call!(METHOD "pow_", Shown("__ipow__", false), this, other.0).and_then(|answer| check_done("pow_", &answer))
            }

            fn __hash__(this: &Bound<Self>) -> usize {
                this.as_ptr().addr()
            }
        }
    };
}

/// An augmented assignment gives its target whatever the answer, so a refusal must raise.
#[inline]
fn check_done(name: &str, answer: &Object) -> PyResult<()> {
    let refuse = || PyTypeError::new_err(format!("{name}: no implementation takes these operands"));
    if answer.is(answer.py().NotImplemented()) { Err(refuse()) } else { Ok(()) }
}

#[inline]
fn is_operand(object: &Object) -> PyResult<bool> {
    Ok(crate::parse::convert(davy_core::schema::Kind::Operand, object)?.is_some()
        || crate::symbolic::is_symbolic(object)?)
}

/// A tensor or a number. Anything else makes an augmented assignment fall back to the plain operator.
struct Operand<'py>(Object<'py>);

impl<'a, 'py> FromPyObject<'a, 'py> for Operand<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        is_operand(&object)?
            .then(|| Operand(object.to_owned()))
            .ok_or_else(|| PyNotImplementedError::new_err(()))
    }
}

operators! {
    binary {
        __add__ __radd__ "add" as "add" "add",
        __sub__ __rsub__ "sub" as "sub" "__rsub__",
        __mul__ __rmul__ "mul" as "mul" "mul",
        __truediv__ __rtruediv__ "true_divide" as "div" "__rtruediv__",
        __floordiv__ __rfloordiv__ "floor_divide" as "__floordiv__" "__rfloordiv__",
        __mod__ __rmod__ "remainder" as "remainder" "__rmod__",
        __matmul__ __rmatmul__ "matmul" as "matmul" "__rmatmul__",
        __and__ __rand__ "bitwise_and" as "__and__" "__rand__",
        __or__ __ror__ "bitwise_or" as "__or__" "__ror__",
        __xor__ __rxor__ "bitwise_xor" as "__xor__" "__rxor__",
        __lshift__ __rlshift__ "bitwise_left_shift" as "__lshift__" "__rlshift__",
        __rshift__ __rrshift__ "bitwise_right_shift" as "__rshift__" "__rrshift__",
    }
    comparing {
        __eq__ "eq" as "__eq__",
        __ne__ "ne" as "ne",
        __lt__ "lt" as "lt",
        __le__ "le" as "le",
        __gt__ "gt" as "gt",
        __ge__ "ge" as "ge",
    }
    unary {
        __neg__ "neg" as "neg",
        __pos__ "positive" as "positive",
        __abs__ "abs" as "abs",
        __invert__ "bitwise_not" as "__invert__",
    }
    augmented {
        __iadd__ "add_" as "add_",
        __isub__ "sub_" as "sub_",
        __imul__ "mul_" as "mul_",
        __itruediv__ "true_divide_" as "div_",
        __ifloordiv__ "floor_divide_" as "floor_divide_",
        __imod__ "remainder_" as "remainder_",
        __iand__ "bitwise_and_" as "__iand__",
        __ior__ "bitwise_or_" as "__ior__",
        __ixor__ "bitwise_xor_" as "__ixor__",
        __ilshift__ "bitwise_left_shift_" as "__ilshift__",
        __irshift__ "bitwise_right_shift_" as "__irshift__",
    }
}

"""Top-level functions that only ask, check or pass on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from davy import _C, _creation, _ops, return_types
from davy._C import Tensor
from davy._symbolic import SymBool, _holds

__all__ = [
    "_assert",
    "_check_index",
    "_check_is_size",
    "_check_not_implemented",
    "_check_tensor_all",
    "_check_tensor_all_with",
    "_check_type",
    "_check_value",
    "_check_with",
    "detach",
    "detach_",
    "frobenius_norm",
    "get_device",
    "histogramdd",
    "is_conj",
    "is_distributed",
    "is_inference",
    "is_neg",
    "is_same_size",
    "is_signed",
    "set_default_tensor_type",
    "typename",
]

_Message = Callable[[], object] | None


def _of_method(name: str) -> Callable[..., Any]:
    def call(input: Tensor, *arguments: Any) -> Any:
        if not isinstance(input, Tensor):
            raise TypeError(f"{name}: the input must be a tensor, not {type(input).__name__}")
        return getattr(input, name)(*arguments)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"`Tensor.{name}`, as a function."
    return call


detach = _of_method("detach")
detach_ = _of_method("detach_")
get_device = _of_method("get_device")
is_conj = _of_method("is_conj")
is_distributed = _of_method("is_distributed")
is_inference = _of_method("is_inference")
is_neg = _of_method("is_neg")
is_same_size = _of_method("is_same_size")
is_signed = _of_method("is_signed")


def histogramdd(input: Tensor, bins: int | Sequence[int] | Sequence[Tensor], **options: Any) -> Any:
    """The counts of points, which lie along the last dimension, in a grid of bins, and the grid's edges.

    `bins` gives the number of bins or their edges for each coordinate. The options are `range`, `weight`
    and `density`, as in `histogram`.
    """
    if isinstance(bins, int):
        bins = [bins] * (input.size(-1) if input.dim() else 0)
    counts, *edges = _C.histogramdd(input, bins, **{k: v for k, v in options.items() if v is not None})
    return return_types._define("histogramdd", ("hist", "bin_edges"))((counts, tuple(edges)))


def frobenius_norm(
    input: Tensor, dim: int | Sequence[int], keepdim: bool = False, *, out: Any = None
) -> Tensor:
    """The Euclidean norm along `dim`."""
    return _ops.norm(input, 2, dim, keepdim, out=out)


def typename(obj: Any, /) -> str:
    """The dotted name of a tensor's type, of a class or a function, or else of the object's class."""
    if isinstance(obj, Tensor):
        return str(obj.type())
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    module = getattr(named, "__module__", None)
    return str(named.__qualname__) if module in (None, "builtins") else f"{module}.{named.__qualname__}"


def set_default_tensor_type(t: Any, /) -> None:
    """As `set_default_dtype`, for a class such as `DoubleTensor` or its name."""
    for dtype, typed in _creation._TypedTensor.by_dtype.items():
        if t is typed or t == f"torch.{typed.__name__}":
            return _C.set_default_dtype(dtype)
    raise TypeError(f"set_default_tensor_type: {t!r} is no type of tensor")


def _assert(condition: Any, message: str) -> None:
    """Raises `AssertionError` unless `condition` holds, also under `python -O`."""
    if not (_holds(condition) if isinstance(condition, SymBool) else condition):
        raise AssertionError(message)


def _check_with(error_type: type[Exception], cond: SymBool | bool, message: _Message = None) -> None:
    """As `_check`, but raises `error_type`."""
    if not isinstance(cond, bool | SymBool):
        raise TypeError(f"_check: the condition must be a bool, not {type(cond).__name__}")
    if not _holds(cond):
        raise error_type(f"_check: the condition is {cond}, but must hold" if message is None else message())


def _check_index(cond: SymBool | bool, message: _Message = None) -> None:
    """As `_check`, but raises `IndexError`."""
    _check_with(IndexError, cond, message)


def _check_not_implemented(cond: SymBool | bool, message: _Message = None) -> None:
    """As `_check`, but raises `NotImplementedError`."""
    _check_with(NotImplementedError, cond, message)


def _check_type(cond: SymBool | bool, message: _Message = None) -> None:
    """As `_check`, but raises `TypeError`."""
    _check_with(TypeError, cond, message)


def _check_value(cond: SymBool | bool, message: _Message = None) -> None:
    """As `_check`, but raises `ValueError`."""
    _check_with(ValueError, cond, message)


def _check_is_size(i: int, message: _Message = None, *, max: int | None = None) -> None:
    """Raises unless `i` is from zero to `max`."""
    _check_with(RuntimeError, i >= 0, message)
    _check_with(RuntimeError, max is None or i <= max, message)


def _check_tensor_all(cond: Tensor, message: _Message = None) -> None:
    """Raises unless all the elements are true."""
    _check_tensor_all_with(RuntimeError, cond, message)


def _check_tensor_all_with(error_type: type[Exception], cond: Tensor, message: _Message = None) -> None:
    """As `_check_tensor_all`, but raises `error_type`."""
    _check_with(error_type, bool(cond.all()), message)

"""Assertions that also take symbolic sizes, and then become conditions of the exported program."""

from __future__ import annotations

from collections.abc import Callable

from davy._C import Tensor
from davy._symbolic import SymBool, _holds

__all__ = [
    "_assert",
    "_check",
    "_check_index",
    "_check_is_size",
    "_check_not_implemented",
    "_check_tensor_all",
    "_check_tensor_all_with",
    "_check_type",
    "_check_value",
    "_check_with",
]

_Message = Callable[[], object] | None


def _assert(condition: object, message: str) -> None:
    """Raises `AssertionError` unless `condition` holds, also under `python -O`."""
    if not (_holds(condition) if isinstance(condition, SymBool) else condition):
        raise AssertionError(message)


def _check_with(error_type: type[Exception], cond: SymBool | bool, message: _Message = None) -> None:
    """As `_check`, but raises `error_type`."""
    if not isinstance(cond, bool | SymBool):
        raise TypeError(f"_check: the condition must be a bool, not {type(cond).__name__}")
    if not _holds(cond):
        raise error_type(f"_check: the condition is {cond}, but must hold" if message is None else message())


def _check(cond: SymBool | bool, message: _Message = None) -> None:
    """Raises unless `cond` holds. Of symbolic sizes, it is a condition that later branches can rely on."""
    _check_with(RuntimeError, cond, message)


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

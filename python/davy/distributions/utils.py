"""Helpers for writing distributions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, Generic, TypeVar

import davy
from davy import Tensor

__all__ = [
    "broadcast_all",
    "clamp_probs",
    "lazy_property",
    "logits_to_probs",
    "probs_to_logits",
    "tril_matrix_to_vec",
    "vec_to_tril_matrix",
]

euler_constant = 0.5772156649015329
_Owner = TypeVar("_Owner")
_Value = TypeVar("_Value")


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors and numbers as tensors of one shape. Numbers take the first tensor's dtype and device."""
    first = next((value for value in values if isinstance(value, Tensor)), None)
    dtype, device = (davy.get_default_dtype(), None) if first is None else (first.dtype, first.device)
    tensors = []
    for value in values:
        if isinstance(value, Tensor) or hasattr(value, "__torch_function__"):
            tensors.append(value)
        elif isinstance(value, Number):
            # An integer dtype would cut the number's fraction off.
            fits = dtype.is_floating_point or dtype.is_complex or isinstance(value, int)
            tensors.append(davy.tensor(value, dtype=dtype if fits else None, device=device))
        else:
            raise ValueError(f"broadcast_all: takes tensors and numbers, not {type(value).__name__}")
    return tuple(davy.broadcast_tensors(*tensors))


def _standard_normal(shape: Sequence[int], dtype: davy.dtype, device: davy.device) -> Tensor:
    return davy.randn(shape, dtype=dtype, device=device)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """Probabilities from log-odds if binary, and otherwise from scores along the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def clamp_probs(probs: Tensor) -> Tensor:
    """Keeps probabilities at least the dtype's epsilon away from 0 and 1."""
    eps = davy.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Finite log-odds if binary, and otherwise finite logarithms."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


class lazy_property(Generic[_Owner, _Value]):
    """An attribute that is computed on first use, with gradients enabled, and then kept."""

    def __init__(self, wrapped: Callable[[_Owner], _Value]) -> None:
        self.wrapped = wrapped
        functools.update_wrapper(self, wrapped)  # type: ignore[arg-type]

    def __get__(self, instance: _Owner | None, obj_type: type | None = None) -> Any:
        if instance is None:
            return self
        with davy.enable_grad():
            value = self.wrapped(instance)
        setattr(instance, self.wrapped.__name__, value)
        return value


def _triangle(size: int, diag: int, device: davy.device) -> Tensor:
    """Where a lower triangle's elements lie in the flattened matrix."""
    rows, columns = davy.tril_indices(size, size, diag, device=device)
    return rows * size + columns


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The elements on and below diagonal `diag`, row by row."""
    size = mat.shape[-1]
    if not -size <= diag < size:
        raise ValueError(f"tril_matrix_to_vec: a matrix of size {size} has no diagonal {diag}")
    return mat.flatten(-2).index_select(-1, _triangle(size, diag, mat.device))


def _triangle_size(count: int, diag: int) -> int:
    """The size of the matrix that has `count` elements on and below diagonal `diag`."""
    cut_off = max(diag, 0) * (diag + 1)
    side = (math.isqrt(8 * (count + cut_off) + 1) - 1) // 2
    if side * (side + 1) // 2 != count + cut_off:
        raise ValueError(f"{count} elements do not fill a square matrix up to diagonal {diag}")
    return side - diag


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The matrix that has these elements on and below diagonal `diag`, row by row, and zeros above."""
    size = _triangle_size(vec.shape[-1], diag)
    flat = vec.new_zeros((*vec.shape[:-1], size * size))
    return flat.index_add(-1, _triangle(size, diag, vec.device), vec).unflatten(-1, (size, size))

"""Reductions over the elements at which a bool mask is true. There is no `MaskedTensor`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import davy
from davy import Tensor

__all__ = ["amax", "amin", "log_softmax", "mean", "prod", "softmax", "std", "sum", "var"]

_Dims = int | Sequence[int] | None
_Type = davy.dtype | None


def _seen(input: Tensor, mask: Tensor | None) -> Tensor:
    return (input.new_ones((), dtype=davy.bool) if mask is None else mask.bool()).expand(input.shape)


def _filled(input: Tensor, mask: Tensor | None, neutral: float) -> Tensor:
    return input if mask is None else input.masked_fill(~_seen(input, mask), neutral)


def _end(input: Tensor, highest: bool) -> float:
    """The highest or lowest value of the input's type."""
    if input.is_floating_point():
        return math.inf if highest else -math.inf
    if input.dtype == davy.bool:
        return highest
    return davy.iinfo(input.dtype).max if highest else davy.iinfo(input.dtype).min


def sum(
    input: Tensor,
    dim: _Dims = None,
    *,
    keepdim: bool = False,
    dtype: _Type = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The sum of the chosen elements."""
    return _filled(input, mask, 0).sum(dim, bool(keepdim), dtype=dtype)


def prod(
    input: Tensor,
    dim: _Dims = None,
    *,
    keepdim: bool = False,
    dtype: _Type = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The product of the chosen elements."""
    result, shape = _filled(input, mask, 1), input.detach().sum(dim, bool(keepdim)).shape
    for one in [dim] if isinstance(dim, int) else dim or range(max(input.dim(), 1)):
        result = result.prod(one, True, dtype=dtype)
    return result.reshape(shape)


def amax(
    input: Tensor,
    dim: _Dims = None,
    *,
    keepdim: bool = False,
    dtype: _Type = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The largest of the chosen elements, or the type's lowest value if there is none."""
    result = _filled(input, mask, _end(input, False)).amax(() if dim is None else dim, bool(keepdim))
    return result.to(dtype or input.dtype)


def amin(
    input: Tensor,
    dim: _Dims = None,
    *,
    keepdim: bool = False,
    dtype: _Type = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The smallest of the chosen elements, or the type's highest value if there is none."""
    result = _filled(input, mask, _end(input, True)).amin(() if dim is None else dim, bool(keepdim))
    return result.to(dtype or input.dtype)


def mean(
    input: Tensor,
    dim: _Dims = None,
    *,
    keepdim: bool = False,
    dtype: _Type = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The mean of the chosen elements, or NaN if there is none."""
    if not ((kind := dtype or input.dtype).is_floating_point or kind.is_complex):
        raise ValueError(f"masked.mean: the type must be floating or complex, not {kind}")
    total = sum(input, dim, keepdim=keepdim, dtype=dtype, mask=mask)
    return total / _seen(input, mask).sum(dim, bool(keepdim))


def var(
    input: Tensor,
    dim: _Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: _Type = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The variance of the chosen elements. The divisor is their number less `correction`, by default 1."""
    if unbiased is not None and correction is not None:
        raise AssertionError("masked.var: unbiased and correction cannot both be given")
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    dtype = dtype or input.dtype
    if not (dtype.is_floating_point or dtype.is_complex):
        dtype = davy.float32
    wide = input.to(davy.promote_types(dtype, davy.float32))
    centred = _filled(wide - mean(wide, dim, keepdim=True, mask=mask), mask, 0)
    squares = (centred * centred.conj()).real.sum(dim, bool(keepdim))
    freedom = (_seen(input, mask).sum(dim, bool(keepdim)).to(squares.dtype) - correction).clamp(min=0)
    return (squares / freedom).to(dtype)


def std(
    input: Tensor,
    dim: _Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: _Type = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The root of `var`."""
    return var(input, dim, unbiased, correction=correction, keepdim=keepdim, dtype=dtype, mask=mask).sqrt()


def softmax(input: Tensor, dim: int, *, dtype: _Type = None, mask: Tensor | None = None) -> Tensor:
    """The softmax of the chosen elements, with zeros at the others."""
    return _filled(input, mask, _end(input, False)).softmax(dim, dtype=dtype)


def log_softmax(input: Tensor, dim: int, *, dtype: _Type = None, mask: Tensor | None = None) -> Tensor:
    """The logarithm of `softmax`."""
    return _filled(input, mask, _end(input, False)).log_softmax(dim, dtype=dtype)

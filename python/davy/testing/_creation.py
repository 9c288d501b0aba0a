"""Random tensors of any type."""

from __future__ import annotations

import math
from typing import Any

import davy
from davy import Tensor


def _bounds(dtype: davy.dtype, low: float | None, high: float | None) -> tuple[Any, Any]:
    """From where to just below where the values go, within what `dtype` holds."""
    inexact = dtype.is_floating_point or dtype.is_complex
    if inexact:
        least, beyond = davy.finfo(dtype).min, davy.finfo(dtype).max
    elif dtype == davy.bool:
        least, beyond = 0, 2
    else:
        least, beyond = davy.iinfo(dtype).min, min(davy.iinfo(dtype).max + 1, 2**63 - 1)
    low, high = -9 if low is None else low, (9 if inexact else 10) if high is None else high
    if not (low <= high if inexact else low < high):
        raise ValueError(f"make_tensor: low must be a number below high, but they are {low} and {high}")
    if high <= least or low >= beyond:
        raise ValueError(f"make_tensor: {dtype} has no value from {low} to below {high}")
    low, high = max(low, least), min(high, beyond)
    return (low, high) if inexact else (math.ceil(low), math.ceil(high))


def make_tensor(
    *shape: Any,
    dtype: davy.dtype,
    device: str | davy.device,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: davy.memory_format | None = None,
) -> Tensor:
    """A tensor of values drawn evenly from `low` to below `high`; by default, of one digit."""
    inexact = dtype.is_floating_point or dtype.is_complex
    if requires_grad and not inexact:
        raise ValueError(f"make_tensor: a tensor of {dtype} cannot require gradients")
    if noncontiguous and memory_format is not None:
        raise ValueError("make_tensor: noncontiguous and memory_format exclude each other")
    low, high = _bounds(dtype, low, high)
    sizes = list(shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape)
    gapped = noncontiguous and math.prod(sizes) > 1
    if gapped:
        sizes[-1] *= 2
    if inexact:
        result = davy.empty(sizes, dtype=dtype, device=device)
        parts = davy.view_as_real(result) if dtype.is_complex else result
        # The whole width of a type may overflow where half of it does not.
        scale = 2 if high - low > davy.finfo(dtype).max else 1
        parts.uniform_(low / scale, high / scale).mul_(scale)
    else:
        result = davy.randint(low, high, sizes, dtype=dtype, device=device)
    if gapped:
        result = result[..., 1::2].detach()
    if memory_format is not None:
        result = result.clone(memory_format=memory_format)
    if exclude_zero:
        result.masked_fill_(result == 0, davy.finfo(dtype).tiny if inexact else 1)
    return result.requires_grad_(requires_grad)

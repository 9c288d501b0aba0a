"""Windows for spectral analysis and the design of filters. With `sym=False` they are periodic."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from davy import _C, _ops
from davy._C import Tensor

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]

_Device = _C.device | str | None


def _options(
    name: str, length: int, dtype: _C.dtype | None, layout: _C.layout, device: _Device, requires_grad: bool
) -> dict[str, Any]:
    dtype = dtype or _C.get_default_dtype()
    if length < 0:
        raise ValueError(f"{name}: the length cannot be negative, but M is {length}")
    if dtype not in (_C.float32, _C.float64) or layout is not _C.strided:
        raise ValueError(f"{name}: a window is strided float32 or float64, not {layout} {dtype}")
    return {"dtype": dtype, "device": device, "requires_grad": requires_grad}


def bartlett(
    M: int,
    *,
    sym: bool = True,
    dtype: _C.dtype | None = None,
    layout: _C.layout = _C.strided,
    device: _Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """A triangle."""
    options = _options("bartlett", M, dtype, layout, device, requires_grad)
    return _ops.bartlett_window(M, not sym, **options)


def blackman(
    M: int,
    *,
    sym: bool = True,
    dtype: _C.dtype | None = None,
    layout: _C.layout = _C.strided,
    device: _Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Blackman's sum of three cosines."""
    options = _options("blackman", M, dtype, layout, device, requires_grad)
    return _ops.blackman_window(M, not sym, **options)


def cosine(
    M: int,
    *,
    sym: bool = True,
    dtype: _C.dtype | None = None,
    layout: _C.layout = _C.strided,
    device: _Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Half a cycle of a sine."""
    options = _options("cosine", M, dtype, layout, device, requires_grad)
    return _C.sine_window(M, not sym, **options)


def exponential(
    M: int,
    *,
    center: float | None = None,
    tau: float = 1.0,
    sym: bool = True,
    dtype: _C.dtype | None = None,
    layout: _C.layout = _C.strided,
    device: _Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Falls by a factor of e every `tau` samples from `center`, or else from the middle."""
    if not tau > 0:
        raise ValueError(f"exponential: tau must be positive, not {tau}")
    if sym and center is not None:
        raise ValueError(f"exponential: a symmetric window peaks in its middle, but center is {center}")
    options = _options("exponential", M, dtype, layout, device, requires_grad)
    return _C.decay_window(M, not sym, tau, 1, center, **options)


def gaussian(
    M: int,
    *,
    std: float = 1.0,
    sym: bool = True,
    dtype: _C.dtype | None = None,
    layout: _C.layout = _C.strided,
    device: _Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """A bell whose standard deviation is `std` samples."""
    if not std > 0:
        raise ValueError(f"gaussian: std must be positive, not {std}")
    options = _options("gaussian", M, dtype, layout, device, requires_grad)
    return _C.decay_window(M, not sym, std * math.sqrt(2), 2, **options)


def general_cosine(
    M: int,
    *,
    a: Iterable[float],
    sym: bool = True,
    dtype: _C.dtype | None = None,
    layout: _C.layout = _C.strided,
    device: _Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """A sum of cosines about the middle, of 0, 1, 2 and more cycles, with the weights `a`."""
    if not isinstance(a, Iterable):
        raise TypeError(f"general_cosine: a must be a sequence of weights, not {a!r}")
    if not (weights := list(a)):
        raise ValueError("general_cosine: a must hold at least one weight")
    options = _options("general_cosine", M, dtype, layout, device, requires_grad)
    return _C.cosine_sum_window(M, not sym, weights, **options)


def general_hamming(
    M: int,
    *,
    alpha: float = 0.54,
    sym: bool = True,
    dtype: _C.dtype | None = None,
    layout: _C.layout = _C.strided,
    device: _Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`alpha` less `1 - alpha` times one cycle of a cosine."""
    options = _options("general_hamming", M, dtype, layout, device, requires_grad)
    return _ops.hamming_window(M, not sym, alpha, 1 - alpha, **options)


def hamming(
    M: int,
    *,
    sym: bool = True,
    dtype: _C.dtype | None = None,
    layout: _C.layout = _C.strided,
    device: _Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Hamming's raised cosine, which stops short of zero."""
    options = _options("hamming", M, dtype, layout, device, requires_grad)
    return _ops.hamming_window(M, not sym, **options)


def hann(
    M: int,
    *,
    sym: bool = True,
    dtype: _C.dtype | None = None,
    layout: _C.layout = _C.strided,
    device: _Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """One raised cycle of a cosine."""
    options = _options("hann", M, dtype, layout, device, requires_grad)
    return _ops.hann_window(M, not sym, **options)


def kaiser(
    M: int,
    *,
    beta: float = 12.0,
    sym: bool = True,
    dtype: _C.dtype | None = None,
    layout: _C.layout = _C.strided,
    device: _Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Kaiser's window, which narrows as `beta` grows."""
    if not beta >= 0:
        raise ValueError(f"kaiser: beta must be zero or more, not {beta}")
    options = _options("kaiser", M, dtype, layout, device, requires_grad)
    return _ops.kaiser_window(M, not sym, beta, **options)


def nuttall(
    M: int,
    *,
    sym: bool = True,
    dtype: _C.dtype | None = None,
    layout: _C.layout = _C.strided,
    device: _Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Nuttall's sum of four cosines, with the lowest side lobes that four can have."""
    options = _options("nuttall", M, dtype, layout, device, requires_grad)
    return _C.cosine_sum_window(M, not sym, [0.3635819, 0.4891775, 0.1365995, 0.0106411], **options)

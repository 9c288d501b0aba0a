"""The limits of dtypes."""

from __future__ import annotations

import math

from davy import _C


class finfo:
    """The limits of a floating-point type."""

    def __init__(self, type: _C.dtype | None = None) -> None:
        dtype = _C.get_default_dtype() if type is None else type
        dtype = {float: _C.float64, _C.complex64: _C.float32, _C.complex128: _C.float64}.get(dtype, dtype)
        fraction_bits = {_C.float16: 10, _C.bfloat16: 7, _C.float32: 23, _C.float64: 52}.get(dtype)
        fraction_bits, least, greatest = getattr(dtype, "_range", (fraction_bits, None, None))
        if fraction_bits is None:
            raise TypeError(f"finfo: the type must be floating-point, not {dtype}; iinfo takes integers")
        self.dtype, self.bits = str(dtype).removeprefix("torch."), 8 * dtype.itemsize
        top_exponent = 2 ** (self.bits - fraction_bits - 2) - 1
        self.eps = 2.0**-fraction_bits
        self.max = greatest or (2 - self.eps) * 2.0**top_exponent
        self.tiny = self.smallest_normal = least or 2.0 ** (1 - top_exponent)
        self.min = -self.max if dtype.is_signed else self.tiny
        self.resolution = 10.0 ** -int(fraction_bits * math.log10(2))

    def __repr__(self) -> str:
        names = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")
        return f"finfo({', '.join(f'{name}={getattr(self, name):g}' for name in names)}, dtype={self.dtype})"


class iinfo:
    """The limits of an integer type."""

    def __init__(self, type: _C.dtype) -> None:
        dtype = {int: _C.int64}.get(type, type)  # type: ignore[call-overload]
        if not (isinstance(dtype, _C.dtype) and "int" in str(dtype)):
            raise TypeError(f"iinfo: the type must be an integer, not {dtype}; finfo takes floats")
        self.dtype, self.bits = str(dtype).removeprefix("torch."), 8 * dtype.itemsize
        self.min = -(2 ** (self.bits - 1)) if dtype.is_signed else 0
        self.max = self.min + 2**self.bits - 1

    def __repr__(self) -> str:
        return f"iinfo(min={self.min:g}, max={self.max:g}, dtype={self.dtype})"

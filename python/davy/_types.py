"""Small value types: shapes, version strings and the limits of dtypes."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex, overload

from davy import _C


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()
    __module__ = "davy"

    def __new__(cls, sizes: Iterable[SupportsIndex] = (), /) -> Size:
        checked = (size if isinstance(size, _C._Symbolic) else operator.index(size) for size in sizes)
        return tuple.__new__(cls, checked)

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        return math.prod(self)

    @overload
    def __getitem__(self, index: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> Size: ...
    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return unchecked_size(item) if type(index) is slice else item

    def __add__(self, other: Iterable[int]) -> Size:  # type: ignore[override]
        return unchecked_size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: Iterable[int]) -> Size:
        return unchecked_size((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, times: SupportsIndex) -> Size:
        return unchecked_size(tuple(self) * times)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


# For sizes that need no conversion, such as a tensor's own.
unchecked_size: Callable[[Iterable[int]], Size] = functools.partial(tuple.__new__, Size)


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape to which tensors of all these shapes broadcast."""
    common = Size()
    for shape in shapes:
        common = _C.broadcast_shapes(common, shape if isinstance(shape, Sequence) else (shape,))
    return common


def _release(version: object) -> tuple[int, ...]:
    text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
    numbers = re.match(r"(\d+(\.\d+)*?)(\.0)*(?![\d]|\.\d)", text)
    return tuple(map(int, numbers[1].split("."))) if numbers else ()


def _by_release(compare: Callable[[Any, Any], bool]) -> Any:
    return lambda self, other: compare(_release(self), _release(other))


class Version(str):
    """A string that compares as a version, with other strings and with tuples."""

    __slots__ = ()
    __eq__, __ne__ = _by_release(operator.eq), _by_release(operator.ne)
    __lt__, __le__ = _by_release(operator.lt), _by_release(operator.le)
    __gt__, __ge__ = _by_release(operator.gt), _by_release(operator.ge)
    __hash__ = str.__hash__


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

"""Small value types: shapes and version strings."""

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
        return unchecked_size((*self, *Size(other))) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: Iterable[int]) -> Size:
        return unchecked_size((*Size(other), *self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, times: SupportsIndex) -> Size:
        # An array multiplies the sizes, and answers by itself.
        return (
            NotImplemented
            if getattr(times, "ndim", 0)
            else unchecked_size(tuple(self) * operator.index(times))
        )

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

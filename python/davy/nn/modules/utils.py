"""Turns a size that is given once into one for each dimension."""

from collections.abc import Iterable
from functools import partial
from typing import Any


def _repeated(count: int, size: Any) -> tuple[Any, ...]:
    return tuple(size) if isinstance(size, Iterable) else (size,) * count


_single, _pair, _triple, _quadruple = (partial(_repeated, count) for count in (1, 2, 3, 4))

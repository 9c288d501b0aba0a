"""How users say which sizes of the inputs may vary."""

from __future__ import annotations

import enum
import itertools
from typing import Any

from davy import _C


class _Hint(enum.Enum):
    AUTO = enum.auto()
    DYNAMIC = enum.auto()
    STATIC = enum.auto()


class Dim:
    """A named size from `min` to `max`. `2 * n + 1` is a size that follows from `n`."""

    __module__ = "davy.export"
    AUTO, DYNAMIC, STATIC = _Hint

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        if not name.isidentifier():
            raise ValueError(f"Dim: the name must be an identifier, not {name!r}")
        self.__name__, self.min, self.max = name, min or 0, max
        if self.min < 0 or (max is not None and max < self.min):
            raise ValueError(f"Dim: {name} needs 0 <= min <= max, but got {min=} and {max=}")
        self._root, self._scale, self._shift = self, 1, 0

    def _derived(self, scale: object, shift: object) -> Dim:
        if not (isinstance(scale, int) and isinstance(shift, int) and scale > 0):
            raise NotImplementedError(f"Dim: only a * {self} + b, with whole numbers and a > 0, is supported")
        new = object.__new__(Dim)
        new._root, new._scale, new._shift = self._root, self._scale * scale, self._shift * scale + shift
        new.__name__ = f"{new._scale}*" * (new._scale != 1) + new._root.__name__
        new.__name__ += f" {'+-'[new._shift < 0]} {abs(new._shift)}" * (new._shift != 0)
        new.min, new.max = self.min * scale + shift, None if self.max is None else self.max * scale + shift
        return new

    def __add__(self, other: int) -> Dim:
        return self._derived(1, other)

    def __sub__(self, other: int) -> Dim:
        return self._derived(1, -other if isinstance(other, int) else other)

    def __mul__(self, other: int) -> Dim:
        return self._derived(other, 0)

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return self.__name__


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    """A `Dim` for each name."""
    return tuple(Dim(name, min=min, max=max) for name in names)


class Symbols:
    """Gives the inputs of one recording their shapes."""

    def __init__(self, recording: _C._Recording) -> None:
        self._recording = recording
        # By name: the range, the example value and the symbol.
        self._known: dict[str, tuple[tuple[int, int | None], int, Any]] = {}
        self._unnamed = (f"_s{number}" for number in itertools.count())

    def shape(self, name: str, example: _C.Tensor, spec: Any) -> list[Any]:
        rank = example.ndim
        if isinstance(spec, dict):
            if wrong := [dim for dim in spec if not (isinstance(dim, int) and -rank <= dim < rank)]:
                raise ValueError(f"dynamic_shapes: '{name}' has {rank} dimensions, and none is {wrong[0]!r}")
            spec = [spec.get(dim, spec.get(dim - rank)) for dim in range(rank)]
        if spec is None:
            return list(example.shape)
        if not isinstance(spec, tuple | list) or len(spec) != rank:
            raise ValueError(
                f"dynamic_shapes: '{name}' needs None, a dict by dimension or {rank} entries, not {spec!r}"
            )
        places = (f"dimension {dim} of '{name}'" for dim in range(rank))
        return list(map(self._size, places, example.shape, spec))

    def _size(self, place: str, size: int, spec: Any) -> Any:
        # A size of 1 may be there to be broadcast, which a symbolic one never is.
        if spec is None or spec is Dim.STATIC or spec == size or (spec is Dim.AUTO and size == 1):
            return size
        if isinstance(spec, _Hint):
            spec = Dim(next(self._unnamed))
        if not isinstance(spec, Dim):
            raise ValueError(f"dynamic_shapes: {place} needs a Dim, None or its size {size}, not {spec!r}")
        name, limits = spec._root.__name__, (spec._root.min, spec._root.max)
        value, rest = divmod(size - spec._shift, spec._scale)
        if rest:
            raise ValueError(f"dynamic_shapes: {place} has size {size}, which is not of the form {spec}")
        if name not in self._known:
            self._known[name] = limits, value, self._recording.symbol(name, *limits, value)
        known_limits, known_value, symbol = self._known[name]
        if limits != known_limits:
            raise ValueError(f"dynamic_shapes: {name} has two ranges, {known_limits} and {limits}")
        if value != known_value:
            raise ValueError(
                f"dynamic_shapes: {place} gives {name} = {value}, but another gives {known_value}"
            )
        return spec._scale * symbol + spec._shift

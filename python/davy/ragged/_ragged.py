"""The ragged tensor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Self

from davy import _C
from davy._C import Tensor


def _levels(name: str, given: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    levels = [given] if isinstance(given, Tensor) else given
    if not isinstance(levels, list | tuple) or not all(isinstance(level, Tensor) for level in levels):
        raise TypeError(f"Ragged: {name} must be a tensor, or a list with a tensor for each level")
    return levels


class Ragged:
    """A batch of sequences whose rows lie one after another in `values`.

    `offsets` is an int64 vector, or a list of them with the outermost level first. Sequence `i` of a level is
    the items `offsets[i]:offsets[i + 1]` of the level below, and the items of the last level are rows.
    """

    __module__ = "davy.ragged"
    __slots__ = ("_offsets", "_values")

    def __init__(self, values: Tensor, offsets: Tensor | Sequence[Tensor]) -> None:
        self._values, self._offsets = values, _C.ragged_offsets(values, _levels("offsets", offsets))

    @classmethod
    def from_lengths(cls, values: Tensor, lengths: Tensor | Sequence[Tensor]) -> Self:
        """Takes the lengths of the sequences in place of their offsets."""
        return cls(values, [_C.offsets_of_lengths(level) for level in _levels("lengths", lengths)])

    @classmethod
    def _of(cls, values: Tensor, *offsets: Tensor) -> Self:
        """From parts that are known to fit."""
        ragged = object.__new__(cls)
        ragged._values, ragged._offsets = values, offsets
        return ragged

    @property
    def values(self) -> Tensor:
        """The rows of all sequences, along the first dimension."""
        return self._values

    @property
    def offsets(self) -> tuple[Tensor, ...]:
        """One vector for each level, outermost first."""
        return self._offsets

    def lengths(self, level: int = -1) -> Tensor:
        """How many items each sequence of a level has; by default, the rows of each innermost one."""
        return self._offsets[level].diff()

    def with_values(self, values: Tensor) -> Self:
        """The same sequences with other rows, of which there must be as many."""
        rows = self._values.size(0)
        if values.ndim == 0 or values.size(0) != rows:
            raise RuntimeError(
                f"with_values: the values must have {rows} rows, but have shape {list(values.shape)}"
            )
        return self._of(values, *self._offsets)

    def __len__(self) -> int:
        return len(self._offsets[0]) - 1

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int | slice) -> Any:
        """One outermost sequence, or a batch of neighbouring ones. The rows are a view."""
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step != 1:
                raise NotImplementedError(f"Ragged: the step of a slice must be 1, not {step}")
            return self._of(*_C.ragged_narrow(self._values, self._offsets, start, max(stop - start, 0)))
        if not -len(self) <= index < len(self):
            raise IndexError(f"Ragged: index {index} is out of bounds for {len(self)} sequences")
        values, _, *inner = _C.ragged_narrow(self._values, self._offsets, index % len(self), 1)
        return self._of(values, *inner) if inner else values

    def tolist(self) -> list[Any]:
        """The sequences as nested lists of numbers."""
        items: list[Any] = self._values.tolist()
        for level in reversed(self._offsets):
            bounds = level.tolist()
            items = [items[start:stop] for start, stop in zip(bounds, bounds[1:], strict=False)]
        return items

    def __repr__(self) -> str:
        return f"Ragged({self._values!r}, offsets={list(self._offsets)!r})"

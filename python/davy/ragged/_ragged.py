"""The ragged tensor."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from davy import _C, _ops
from davy._C import Tensor
from davy.ragged._rowwise import BINARY_OPERATORS, COMPARISONS, ELEMENTWISE, UNARY_OPERATORS, check_rowwise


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
    # Otherwise NumPy would take this for a list, and answer `numpy_number * x` with an array.
    __array_ufunc__ = None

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

    @property
    def dtype(self) -> _C.dtype:
        """That of the values."""
        return self._values.dtype

    @property
    def device(self) -> _C.device:
        """That of the values and the offsets."""
        return self._values.device

    @property
    def requires_grad(self) -> bool:
        """That of the values."""
        return self._values.requires_grad

    def lengths(self, level: int = -1) -> Tensor:
        """How many items each sequence of a level has; by default, the rows of each innermost one."""
        if not -len(self._offsets) <= level < len(self._offsets):
            raise IndexError(f"lengths: there is no level {level} among {len(self._offsets)}")
        return self._offsets[level].diff()

    def with_values(self, values: Tensor) -> Self:
        """The same sequences with other rows, of which there must be as many."""
        if not isinstance(values, Tensor):
            raise TypeError(f"with_values: the values must be a tensor, not {type(values).__name__}")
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
        if not hasattr(index, "__index__"):
            raise TypeError(
                f"Ragged: an index must be an integer or a slice, not {type(index).__name__}\n"
                "hint: ragged.slice() and ragged.pool() select within the sequences"
            )
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"Ragged: index {index} is out of bounds for {len(self)} sequences")
        values, _, *inner = _C.ragged_narrow(self._values, self._offsets, index % len(self), 1)
        return self._of(values, *inner) if inner else values

    def tolist(self) -> list[Any]:
        """The sequences as nested lists of numbers."""
        items: list[Any] = self._values.tolist()
        for level in reversed(self._offsets):
            items = [items[start:stop] for start, stop in itertools.pairwise(level.tolist())]
        return items

    def __repr__(self) -> str:
        return f"Ragged({self._values!r}, offsets={list(self._offsets)!r})"

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Converts the values as `Tensor.to` does. The offsets follow them to another device."""
        values = self._values.to(*args, **kwargs)
        return self._of(values, *(level.to(values.device) for level in self._offsets))

    def __bool__(self) -> bool:
        raise RuntimeError("a Ragged is neither true nor false; ask len() or its values")

    def __matmul__(self, other: Tensor) -> Any:
        return _on_rows("matmul", operator.matmul, (self, other), {})

    def __getattr__(self, name: str) -> Any:
        """The elementwise methods of tensors."""
        if name.removesuffix("_") not in ELEMENTWISE or not hasattr(Tensor, name):
            raise AttributeError(f"a Ragged has no attribute '{name}'", name=name, obj=self)
        return lambda *args, **kwargs: _on_rows(name, getattr(Tensor, name), (self, *args), kwargs)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func.__name__ in ("cat", "concat", "concatenate"):
            return cat(*args, **kwargs or {})
        return _on_rows(func.__name__, func, args, kwargs or {})


def parts_of_all(op: str, operands: Sequence[Ragged]) -> tuple[list[Tensor], int]:
    """The values and offsets of each operand in turn, and their number of levels."""
    if not isinstance(operands, list | tuple) or not all(isinstance(each, Ragged) for each in operands):
        raise TypeError(f"{op}: expected a list in which every item is a Ragged")
    levels = [len(each.offsets) for each in operands]
    if len(set(levels)) != 1:
        raise RuntimeError(
            f"{op}: needs one or more operands with one number of levels, but they have {levels}"
        )
    return [part for each in operands for part in (each.values, *each.offsets)], levels[0]


def cat(tensors: Sequence[Ragged], dim: int = 0) -> Ragged:
    """What `davy.cat` does: joins batches, or with a negative `dim` the features of equal sequences."""
    parts = parts_of_all("cat", tensors)
    if dim == 0:
        return Ragged._of(*_C.ragged_cat(*parts))
    if not -tensors[0].values.ndim < dim < 0:
        raise IndexError(
            f"cat: dim must be 0 for the batch, or negative for a dimension of the rows, not {dim}\n"
            "hint: ragged.concat() joins sequences end to end"
        )
    return Ragged._of(_ops.cat([each.values for each in tensors], dim), *_common_offsets(tensors))


def _common_offsets(operands: Sequence[Ragged]) -> tuple[Tensor, ...]:
    return functools.reduce(_C.same_offsets, (each.offsets for each in operands))


def _on_rows(name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls `function` on the values of its ragged arguments."""
    given: dict[Any, Any] = dict(enumerate(args)) | dict(kwargs)
    operands = {key: given.pop(key) for key in list(given) if isinstance(given[key], Ragged)}
    packed = {key: each.values for key, each in operands.items()}
    check_rowwise(name.strip("_"), given, packed)
    offsets, given = _common_offsets(list(operands.values())), given | packed
    result = function(*(given[index] for index in range(len(args))), **{key: given[key] for key in kwargs})
    return result if result is NotImplemented else Ragged._of(result, *offsets)


def _add_operator(name: str, method: str) -> None:
    function = getattr(Tensor, method)
    setattr(Ragged, method, lambda *operands: _on_rows(name, function, operands, {}))


for _name in BINARY_OPERATORS:
    for _form in ("", "r", "i"):
        _add_operator(_name, f"__{_form}{_name}__")
for _name in COMPARISONS + UNARY_OPERATORS:
    _add_operator(_name, f"__{_name}__")

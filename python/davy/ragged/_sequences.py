"""The sequence ops. Each acts on the innermost sequences, and keeps the levels above them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from davy import _C
from davy._C import Tensor
from davy.ragged._ragged import Ragged, parts_of_all

_OPEN_END = 2**63 - 1


def _parts(op: str, x: Ragged) -> tuple[Tensor, tuple[Tensor, ...]]:
    if not isinstance(x, Ragged):
        raise TypeError(f"{op}: expected a Ragged, not {type(x).__name__}")
    return x.values, x.offsets


def _under_outer_levels(x: Ragged, rows: Tensor) -> Any:
    """`rows` has one for each innermost sequence of `x`, and takes their place."""
    return Ragged._of(rows, *x.offsets[:-1]) if len(x.offsets) > 1 else rows


def pool(
    x: Ragged, kind: Literal["sum", "mean", "sqrt", "max", "first", "last"], pad_value: float = 0
) -> Any:
    """One row for each sequence, with `pad_value` for an empty one. The result has one level fewer."""
    return _under_outer_levels(x, _C.sequence_pool(*_parts("pool", x), kind, pad_value))


def conv(x: Ragged, weight: Tensor, bias: Tensor | None = None, *, before: int | None = None) -> Ragged:
    """Convolves each sequence with a `Conv1d` weight. Windows start `before` rows early, or are centred."""
    return Ragged._of(_C.sequence_conv(*_parts("conv", x), weight, bias, before), *x.offsets)


def softmax(x: Ragged) -> Ragged:
    """Exponentiates, and scales each column of each sequence to add up to 1."""
    return Ragged._of(_C.sequence_softmax(*_parts("softmax", x)), *x.offsets)


def reverse(x: Ragged) -> Ragged:
    """Each sequence backwards."""
    return Ragged._of(_C.sequence_reverse(*_parts("reverse", x)), *x.offsets)


def slice(
    x: Ragged, start: Tensor | int = 0, stop: Tensor | int | None = None, *, rows: int | None = None
) -> Ragged:
    """`sequence[start:stop]` of each sequence. A bound is one number, or one for each sequence."""
    return Ragged._of(
        *_C.sequence_slice(*_parts("slice", x), start, _OPEN_END if stop is None else stop, rows)
    )


def concat(parts: Sequence[Ragged]) -> Ragged:
    """Joins the sequences that have the same place in each of `parts`, end to end."""
    return Ragged._of(*_C.sequence_concat(*parts_of_all("concat", parts)))


def expand(x: Tensor | Ragged, like: Ragged, level: int = -1, *, rows: int | None = None) -> Ragged:
    """Repeats row or sequence `i` of `x` for each item of sequence `i` at `level` of `like`."""
    source, offsets = (x.values, x.offsets) if isinstance(x, Ragged) else (x, None)
    return Ragged._of(*_C.sequence_expand(*_parts("expand", like), source, level, offsets, rows))


def pad(x: Ragged, value: float = 0, length: int | None = None) -> Any:
    """The sequences as `[sequences, length, ...]`, each followed by `value`. One level fewer is left."""
    return _under_outer_levels(x, _C.sequence_pad(*_parts("pad", x), value, length))


def unpad(padded: Tensor | Ragged, lengths: Tensor | Ragged, *, rows: int | None = None) -> Ragged:
    """Undoes `pad`. `lengths` has one for each sequence, or is a `Ragged` whose offsets to take."""
    block, outer = (padded.values, padded.offsets) if isinstance(padded, Ragged) else (padded, ())
    if not isinstance(lengths, Ragged):
        values, offsets = _C.sequence_unpad(block, lengths, rows)
        return Ragged._of(values, *outer, offsets)
    if outer:
        _C.same_offsets(outer, lengths.offsets[:-1])
    values, _ = _C.sequence_unpad(block, lengths.lengths(), lengths.values.size(0) if rows is None else rows)
    return Ragged._of(values, *lengths.offsets)


def mask(lengths: Tensor | Ragged, length: int | None = None) -> Any:
    """True where `pad` puts the rows of a `Ragged`, or of sequences with these lengths."""
    if isinstance(lengths, Ragged):
        return _under_outer_levels(lengths, _C.sequence_mask(lengths.lengths(), length))
    return _C.sequence_mask(lengths, length)

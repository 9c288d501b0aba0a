"""Batches of sequences of different lengths, padded or packed."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import davy
from davy import _C, Tensor

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """Rows in the order of their steps: `batch_sizes[t]` of them for step `t`, longest sequence first."""

    def __new__(
        cls,
        data: Any,
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None:
            if not isinstance(data, list | tuple) or len(data) != 2:
                raise AssertionError("PackedSequence needs batch_sizes, or a pair of the data and those")
            data, batch_sizes = data
        elif batch_sizes.device.type != "cpu":
            raise ValueError(f"PackedSequence: batch_sizes must be on the CPU, not on {batch_sizes.device}")
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return tuple.__new__(cls, (data, batch_sizes, sorted_indices, unsorted_indices))

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Converts the data as `Tensor.to` does. The indices follow it to its device."""
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        indices = [None if index is None else index.to(data.device) for index in self[2:]]
        return type(self)(data, self.batch_sizes, *indices)

    def cpu(self, *args: Any, **kwargs: Any) -> Self:
        return self.to("cpu", *args, **kwargs)

    def cuda(self, *args: Any, **kwargs: Any) -> Self:
        return self.to("cuda", *args, **kwargs)

    def double(self) -> Self:
        return self.to(davy.float64)

    def float(self) -> Self:
        return self.to(davy.float32)

    def half(self) -> Self:
        return self.to(davy.float16)

    def long(self) -> Self:
        return self.to(davy.int64)

    def int(self) -> Self:
        return self.to(davy.int32)

    def short(self) -> Self:
        return self.to(davy.int16)

    def char(self) -> Self:
        return self.to(davy.int8)

    def byte(self) -> Self:
        return self.to(davy.uint8)

    def pin_memory(self) -> Self:
        data: Any = self.data
        return self._replace(data=data.pin_memory())

    def is_pinned(self) -> bool:
        return self.data.is_pinned()

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda


def _below(counts: Tensor, limit: int) -> Tensor:
    """A row of `limit` truths for each count, of which that many leading ones hold."""
    return davy.arange(limit, device=counts.device) < counts.unsqueeze(1)


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The indices that undo `permutation`."""
    if permutation is None:
        return None
    positions = davy.arange(permutation.size(0), device=permutation.device)
    return davy.zeros_like(permutation).scatter_(0, permutation, positions)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Packs the first `lengths[i]` steps of each sequence of `[steps, batch, ...]`."""
    counts = davy.as_tensor(lengths, dtype=davy.int64, device="cpu")
    steps, batch = (input.size(1), input.size(0)) if batch_first else (input.size(0), input.size(1))
    if counts.dim() != 1 or counts.size(0) != batch:
        raise RuntimeError(
            f"pack_padded_sequence: {batch} sequences need as many lengths, not shape {list(counts.shape)}"
        )
    if input.numel() == 0:
        raise RuntimeError(f"pack_padded_sequence: the input, of shape {list(input.shape)}, is empty")
    order = _C.pack_order(counts, steps, bool(enforce_sorted))
    present = _below(counts[order], steps).t()
    (step, rank), sizes = present.nonzero(as_tuple=True), present.sum(1)
    data = input[order[rank], step] if batch_first else input[step, order[rank]]
    return PackedSequence(data, sizes[sizes > 0], None if enforce_sorted else order.to(input.device))


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undoes `pack_padded_sequence`: gives the padded batch and the lengths, in their first order."""
    data, sizes, _, unsorted = sequence
    steps = sizes.size(0) if total_length is None else total_length
    try:
        davy._check(steps >= sizes.size(0))
    except RuntimeError:
        raise ValueError(
            f"pad_packed_sequence: total_length is {steps}, but a sequence has {sizes.size(0)} steps"
        ) from None
    batch = sizes[0].item() if unsorted is None else unsorted.size(0)
    present = _below(sizes, batch)
    (step, column), lengths = present.nonzero(as_tuple=True), present.sum(0)
    davy._check(
        step.size(0) == data.size(0),
        lambda: f"pad_packed_sequence: batch_sizes counts {step.size(0)} rows, but there are {data.size(0)}",
    )
    if unsorted is not None:
        column, lengths = unsorted.argsort()[column], lengths[unsorted.cpu()]
    # PyTorch's result is contiguous in the order asked for only where it had to unsort.
    if batch_first and unsorted is not None:
        padded = data.new_full((batch, steps, *data.shape[1:]), padding_value)
        padded[column, step] = data
        return padded, lengths
    padded = data.new_full((steps, batch, *data.shape[1:]), padding_value)
    padded[step, column] = data
    return padded.transpose(0, 1) if batch_first else padded, lengths


def pad_sequence(
    sequences: Tensor | Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks tensors of the shape `[length, ...]` into `[longest, batch, ...]`, in the type of the first."""
    if not isinstance(sequences, Iterable):
        raise RuntimeError(f"pad_sequence takes tensors in an iterable, not {type(sequences).__name__}")
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: padding_side must be 'left' or 'right', not {padding_side!r}")
    parts = list(sequences)
    if not parts:
        raise RuntimeError("pad_sequence needs at least one sequence")
    for index, part in enumerate(parts):
        if not isinstance(part, Tensor):
            raise TypeError(f"pad_sequence: sequence {index} must be a tensor, not {type(part).__name__}")
        if part.dim() == 0:
            raise RuntimeError(f"pad_sequence: sequence {index} has no dimension to pad")
    lengths, trailing, dtype = [part.size(0) for part in parts], parts[0].shape[1:], parts[0].dtype
    data = davy.cat([_as_rows(part, trailing, dtype) for part in parts])
    present = _below(davy.tensor(lengths, device="cpu"), max(lengths))
    column, step = (present.flip(1) if padding_side == "left" else present).nonzero(as_tuple=True)
    leading = present.shape if batch_first else present.shape[::-1]
    padded = data.new_full((*leading, *trailing), padding_value)
    padded[(column, step) if batch_first else (step, column)] = data
    return padded


def _as_rows(part: Tensor, trailing: Sequence[int], dtype: davy.dtype) -> Tensor:
    fits = part.dtype == dtype and part.shape[1:] == trailing
    return part if fits else part.to(dtype).expand(part.size(0), *trailing)


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """The sequences of a padded batch, each cut to its length."""
    rows, counts = padded_sequences.unbind(0 if batch_first else 1), davy.as_tensor(lengths).tolist()
    if len(rows) != len(counts):
        raise ValueError(f"unpad_sequence: {len(rows)} sequences need as many lengths, not {len(counts)}")
    return [row[: max(count, 0)].clone() for row, count in zip(rows, counts, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs tensors of the shape `[length, ...]`."""
    lengths = [sequence.size(0) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undoes `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences, batch_first=True), batch_first=True)

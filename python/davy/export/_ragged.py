"""A ragged argument or result is several tensors of a program: its values, then each level of offsets."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from davy._C import Tensor
from davy.export._dims import Dim
from davy.ragged import Ragged


def named_parts(name: str, ragged: Ragged) -> list[tuple[str, Tensor]]:
    levels = ((f"{name}.offsets[{level}]", offsets) for level, offsets in enumerate(ragged.offsets))
    return [(f"{name}.values", ragged.values), *levels]


def ragged_among(names: Collection[str]) -> dict[str, list[str]]:
    """The names of the parts of each ragged tensor that has them among `names`."""
    found = {}
    for stem in (name.removesuffix(".offsets[0]") for name in names if name.endswith(".offsets[0]")):
        parts = [f"{stem}.values"]
        while (level := f"{stem}.offsets[{len(parts) - 1}]") in names:
            parts.append(level)
        if parts[0] in names:
            found[stem] = parts
    return found


def specs_of_parts(name: str, ragged: Ragged, spec: Any) -> list[Any]:
    """The parts' dynamic shapes. `spec` counts each level's sequences, the rows, then the features."""
    levels = len(ragged.offsets)
    rank = levels + ragged.values.ndim
    spec = {} if spec is None else spec
    if isinstance(spec, dict) and all(isinstance(dim, int) and -rank <= dim < rank for dim in spec):
        spec = [spec.get(dim, spec.get(dim - rank)) for dim in range(rank)]
    if not isinstance(spec, tuple | list) or len(spec) != rank:
        raise ValueError(
            f"dynamic_shapes: the Ragged '{name}' needs None, a dict by dimension or {rank} entries, "
            f"not {spec!r}"
        )
    sizes, stem = list(spec), re.sub(r"\W", "_", name)
    for dim, size in enumerate(spec[: levels + 1]):
        # Lengths vary unless the user says otherwise, and so does all that they add up to.
        if size is Dim.DYNAMIC or size is Dim.AUTO or (size is None and dim > 0):
            sizes[dim] = Dim(f"{stem}_rows" if dim == levels else f"{stem}_level{dim}")
    return [sizes[levels:], *([size + 1 if isinstance(size, Dim | int) else size] for size in sizes[:levels])]

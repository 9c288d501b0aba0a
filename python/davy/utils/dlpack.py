"""Exchange through DLPack capsules."""

from __future__ import annotations

from typing import Any

from davy import _C
from davy._creation import from_dlpack

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tensor: _C.Tensor) -> Any:
    """A capsule that shares the tensor's memory, to be consumed once."""
    return _C._to_dlpack(tensor, False)

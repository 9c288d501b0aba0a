"""Named tensors in safetensors files, which hold no code."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

from davy import _C
from davy._C import Tensor
from davy.serialization._files import FileLike, destination, opened

__all__ = ["load", "load_file", "load_metadata", "save", "save_file"]


def _check(op: str, role: str, table: Any, kind: type) -> None:
    if not isinstance(table, Mapping):
        raise ValueError(f"{op}: {role} must be a dict, not {type(table).__name__}")
    for name, value in table.items():
        if not (isinstance(name, str) and isinstance(value, kind)):
            raise ValueError(
                f"{op}: {role} must map str to {kind.__name__}, but maps {name!r} to {type(value).__name__}"
            )


def save_file(
    tensors: Mapping[str, Tensor], filename: FileLike, metadata: Mapping[str, str] | None = None
) -> None:
    """Writes tensors of any strides, and texts to keep with them. If that fails, a path keeps what it had."""
    _check("save_file", "tensors", tensors, Tensor)
    _check("save_file", "metadata", metadata or {}, str)
    on_host = [(name, each.cpu() if each.get_device() >= 0 else each) for name, each in tensors.items()]
    _C._write_safetensors(destination("save_file", filename), on_host, dict(metadata or {}))


def save(tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> bytes:
    """The contents of the file that `save_file` would write."""
    save_file(tensors, out := io.BytesIO(), metadata)
    return out.getvalue()


def load_file(filename: FileLike, device: str | _C.device = "cpu") -> dict[str, Tensor]:
    """Reads every tensor of a file, each into memory of its own."""
    with opened("load_file", filename) as (file, path):
        return {name: tensor.to(device) for name, tensor in _C._read_safetensors(file, path).items()}


def load(data: bytes) -> dict[str, Tensor]:
    """As `load_file`, for a file's contents."""
    return load_file(io.BytesIO(data))


def load_metadata(filename: FileLike) -> dict[str, str]:
    """Reads the texts of a file, and none of its tensors."""
    with opened("load_metadata", filename) as (file, path):
        return _C._read_safetensors_metadata(file, path)

"""Saves and loads checkpoints in PyTorch's formats. `docs/checkpoints.md` describes them."""

from __future__ import annotations

import os
import warnings
from typing import Any

from davy._utils import _get_layout as _get_layout
from davy.serialization._allowed import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals
from davy.serialization._files import FileLike, destination, opened
from davy.xla import _device

__all__ = [
    "add_safe_globals",
    "clear_safe_globals",
    "default_restore_location",
    "get_safe_globals",
    "get_unsafe_globals_in_checkpoint",
    "load",
    "safe_globals",
    "save",
]

DEFAULT_PROTOCOL = 2


def save(
    obj: object,
    f: FileLike,
    pickle_module: Any = None,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Writes `obj` to a path or a binary file. If saving to a path fails, the path keeps what it had."""
    from davy.serialization import _writing

    write = _writing.write_archive if _use_new_zipfile_serialization else _writing.write_legacy
    target = destination("save", f)
    if isinstance(target, str) and not os.path.isdir(folder := os.path.dirname(target) or "."):
        raise RuntimeError(f"save: the folder {folder!r} does not exist")
    write(obj, target, pickle_module, pickle_protocol)


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "y", "yes", "true")


def _settle_weights_only(asked: bool | None, pickle_module: Any) -> bool:
    always, never = "TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"
    if _is_set(always) and _is_set(never):
        raise RuntimeError(f"load: {always} and {never} are both set; unset one")
    if _is_set(never) and asked is None:
        warnings.warn(f"load: {never} is set, so this file may run any code", stacklevel=3)
        return False
    weights_only = _is_set(always) or (pickle_module is None if asked is None else bool(asked))
    if weights_only and pickle_module is not None:
        raise RuntimeError("load: weights_only=True cannot vouch for another pickle_module")
    return weights_only


def load(
    f: FileLike,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Reads what `save` wrote, here or in PyTorch. Only with `weights_only=False` can the file run code."""
    from davy.serialization import _reading

    weights_only = _settle_weights_only(weights_only, pickle_module)
    options = {"encoding": "utf-8", **pickle_load_args}
    with opened("load", f) as (file, path):
        if mmap and path is None:
            raise ValueError(f"load: mmap=True needs the path of a regular file, not this {type(f).__name__}")
        return _reading.load(file, path, map_location, bool(mmap), weights_only, pickle_module, options)


def get_unsafe_globals_in_checkpoint(f: FileLike) -> list[str]:
    """The classes and functions that a checkpoint names and `weights_only` would refuse. None is run."""
    from davy.serialization import _reading

    with opened("load", f) as (file, path):
        return _reading.unsafe_globals(file, path)


def default_restore_location(storage: Any, location: str) -> Any:
    """`storage` on the device called `location`."""
    kind, _, index = location.partition(":")
    if kind in ("cpu", "meta"):
        return storage.to(device=kind)
    is_present = (kind == "xla" and _device.is_installed()) or (kind == "cuda" and _device.has_cuda())
    if not is_present or index not in ("", *map(str, range(_device.gpu_count() or 1))):
        raise RuntimeError(
            f"load: a tensor belongs on {location!r}, and davy has no such device\n"
            "hint: pass map_location='cpu'"
        )
    return storage.to(device=location)

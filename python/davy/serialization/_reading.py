"""Unpickles a checkpoint, and puts each storage on its device."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Mapping
from typing import IO, Any

from davy import _C
from davy.serialization import _formats, _names, default_restore_location
from davy.serialization._restricted import Restricted
from davy.serialization._survey import Survey
from davy.storage import TypedStorage, UntypedStorage, _Storage, _typed
from davy.xla._device import as_own


class _Storages:
    """Reads each storage of a file once, when its pickle first refers to it."""

    def __init__(self, source: _formats.Zip | _formats.Legacy, map_location: Any) -> None:
        self.source, self.map_location = source, map_location
        self.read: dict[str, UntypedStorage] = {}
        self.made: dict[_formats.Reference, TypedStorage] = {}

    def resolve(self, fields: Any) -> Any:
        if not _formats.is_storage(fields):
            return fields[1]
        dtype, key, location, _, part = reference = _formats.Reference.parse(fields)
        if reference not in self.made:
            nbytes = reference.check(self.source.nbytes(key))
            if key not in self.read:
                self.read[key] = _placed(
                    lambda: self.source.read(key, dtype), nbytes, location, self.map_location
                )
            self.made[reference] = _typed(self.read[key], dtype)
            if part is not None:
                self.made[reference] = self.made[reference][part[0] : sum(part)]
                vars(self.made[reference].untyped())["_resolved"] = None
        return self.made[reference]


def _placed(read: Callable[[], UntypedStorage], nbytes: int, location: str, map_location: Any) -> Any:
    if callable(map_location):
        moved = map_location(storage := read(), location)
        if not isinstance(moved, _Storage | None):
            raise TypeError(f"load: map_location must return a storage or None, not {type(moved).__name__}")
        return default_restore_location(storage, as_own(location)) if moved is None else moved.untyped()
    wanted = map_location.get(location) if isinstance(map_location, Mapping) else map_location
    location = as_own(location) if wanted is None else str(wanted)
    if location == "meta":
        return UntypedStorage(nbytes, device="meta")
    return default_restore_location(read(), location)


def _unpickle_freely(pickled: bytes, resolve: Callable[[Any], Any], module: Any, options: Any) -> Any:
    base = (module or pickle).Unpickler

    def find_class(self: Any, module: str, name: str) -> Any:
        if not _names.is_in("torch", module):
            return base.find_class(self, module, name)
        if (found := _names.find(module, name)) is None:
            raise _names.missing(module, name)
        return found

    hooks = {"find_class": find_class, "persistent_load": lambda self, fields: resolve(fields)}
    return type("Unpickler", (base,), hooks)(io.BytesIO(pickled), **options).load()


def load(
    file: IO[bytes],
    path: str | None,
    map_location: Any,
    mmap: bool,
    weights_only: bool,
    pickle_module: Any,
    options: dict[str, Any],
) -> Any:
    if not (isinstance(map_location, str | _C.device | Mapping | None) or callable(map_location)):
        kind = type(map_location).__name__
        raise TypeError(f"load: map_location must be a device, a dict or a function, not {kind}")
    if _formats.is_safetensors(_formats.peek(file)):
        return _load_safetensors(file, path, map_location, mmap)
    storages = _Storages(source := _formats.recognise(file, path, mmap), map_location)
    try:
        if weights_only:
            return Restricted(
                io.BytesIO(source.pickled), len(source.pickled), storages.resolve, **options
            ).load()
        return _unpickle_freely(source.pickled, storages.resolve, pickle_module, options)
    finally:
        source.finish()
        # Unpicklers sit in reference cycles, which would keep the weights and the file until a collection.
        vars(storages).clear()


def _load_safetensors(file: IO[bytes], path: str | None, map_location: Any, mmap: bool) -> Any:
    if mmap:
        raise RuntimeError("load: mmap=True needs the zip format, and this file is safetensors")

    def place(tensor: _C.Tensor) -> _C.Tensor:
        storage = _placed(tensor.untyped_storage, tensor.nbytes, "cpu", map_location)
        return _C._over_storage(storage._owner, tensor.dtype, tensor.shape, None, 0, False)

    return {name: place(tensor) for name, tensor in _C._read_safetensors(file, path).items()}


def unsafe_globals(file: IO[bytes], path: str | None) -> list[str]:
    pickled = _formats.recognise(file, path, False).pickled
    survey = Survey(io.BytesIO(pickled), len(pickled))
    survey.load()
    return sorted(".".join(name) for name in survey.names if survey.allowed(*name) is None)

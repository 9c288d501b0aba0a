"""Pickles an object with its storages set aside, and hands both to the native writer."""

from __future__ import annotations

import io
import pickle
import struct
import sys
from typing import IO, Any

from davy import _C
from davy._C import Tensor
from davy.serialization import _names
from davy.storage import TypedStorage, _LegacyStorage, _Storage

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
LEGACY_VERSION = 1001


def _raw(data: bytes) -> Tensor:
    return _C._from_buffer(data, _C.uint8)


def _pickled(obj: object, module: Any, protocol: int, *tail: None) -> tuple[Tensor, list[_Storage]]:
    """The pickle, and the storages that it refers to by number. Each reference ends with `tail`."""
    numbered: dict[Any, tuple[str, _Storage]] = {}

    def persistent_id(self: Any, value: Any) -> Any:
        if not isinstance(value, _Storage):
            return None
        if value._owner.is_meta:
            raise RuntimeError("save: a storage on the meta device has no values to write")
        identity = (value._owner._storage_id(), None if value.nbytes() else value._dtype)
        key, first = numbered.setdefault(identity, (str(len(numbered)), value))
        if first._dtype is not value._dtype:
            raise RuntimeError(
                f"save: a storage can have one type, but one is both {first._dtype} and {value._dtype}\n"
                "hint: clone() one of the tensors"
            )
        kind = _LegacyStorage.by_dtype[value.dtype] if isinstance(value, TypedStorage) else type(value)
        return "storage", kind, key, str(value.device), value.size(), *tail

    out = io.BytesIO()
    pickler = type("Pickler", ((module or pickle).Pickler,), {"persistent_id": persistent_id})
    try:
        pickler(out, protocol=protocol).dump(obj)
        return _raw(_names.rewrite(out.getvalue())), [storage for _, storage in numbered.values()]
    finally:
        # A class is freed only by the garbage collector, and this one would hold the weights until then.
        numbered.clear()


def _contents(storage: _Storage) -> Tensor:
    nbytes = storage.size() * storage.element_size()
    return _C._over_storage(storage._owner, _C.uint8, (nbytes,), None, 0, False).cpu()


def write_archive(obj: object, target: str | IO[bytes], module: Any, protocol: int) -> None:
    pickled, storages = _pickled(obj, module, protocol)
    records = [("data.pkl", pickled), ("byteorder", _raw(sys.byteorder.encode()))]
    records += [(f"data/{key}", _contents(storage)) for key, storage in enumerate(storages)]
    _C._write_archive(target, [*records, ("version", _raw(b"3\n"))])
    _flush(target)


def write_legacy(obj: object, target: str | IO[bytes], module: Any, protocol: int) -> None:
    pickled, storages = _pickled(obj, module, protocol, None)
    sizes = {"short": 2, "int": 4, "long": 4}
    system = {"protocol_version": LEGACY_VERSION, "little_endian": True, "type_sizes": sizes}
    keys = [str(key) for key in range(len(storages))]
    parts = [_raw(pickle.dumps(value, protocol)) for value in (LEGACY_MAGIC, LEGACY_VERSION, system)]
    parts += [pickled, _raw(pickle.dumps(keys, protocol))]
    for storage in storages:
        parts += [_raw(struct.pack("<q", storage.size())), _contents(storage)]
    _C._write_joined(target, parts)
    _flush(target)


def _flush(target: Any) -> None:
    if hasattr(target, "flush"):
        target.flush()

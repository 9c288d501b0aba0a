"""Finds the pickle and the storages in each kind of checkpoint."""

from __future__ import annotations

import os
import sys
from pickle import UnpicklingError
from typing import IO, Any, NamedTuple

from davy import _C
from davy.serialization import _names
from davy.serialization._survey import Named, Survey
from davy.serialization._writing import LEGACY_MAGIC, LEGACY_VERSION
from davy.storage import UntypedStorage, _LegacyStorage

_NEWEST_VERSION = 10


def damaged(how: str) -> RuntimeError:
    return RuntimeError(f"load: the file is damaged or truncated: {how}")


class Reference(NamedTuple):
    """What a pickle says in place of a storage."""

    dtype: _C.dtype
    key: str
    location: str
    size: int
    # In the oldest files, the first element and the length of the part that is meant.
    part: tuple[int, int] | None

    @staticmethod
    def parse(fields: Any) -> Reference:
        match fields:
            case (
                "storage" | b"storage",
                kind,
                str() | bytes() as key,
                str() | bytes() as place,
                int(size),
                *rest,
            ):
                if isinstance(kind, Named) and (kind := _names.find(*(named := kind))) is None:
                    raise _names.missing(*named)
                dtype = (
                    _C.uint8 if kind is UntypedStorage else isinstance(kind, _LegacyStorage) and kind.dtype
                )
                match rest:
                    case [] | [None] if dtype and size >= 0:
                        return Reference(dtype, os.fsdecode(key), os.fsdecode(place), size, None)
                    case [(_, int(start), int(count))] if dtype and 0 <= start <= start + count <= size:
                        return Reference(dtype, os.fsdecode(key), os.fsdecode(place), size, (start, count))
        raise damaged("its pickle describes a storage wrongly")

    def check(self, nbytes: int | None) -> int:
        if nbytes is None or nbytes // self.dtype.itemsize != self.size:
            found = "is missing" if nbytes is None else f"has {nbytes} bytes"
            raise damaged(f"storage {self.key!r} should hold {self.size} of {self.dtype}, but {found}")
        return nbytes


class Zip:
    """The format since PyTorch 1.6."""

    def __init__(self, file: IO[bytes], path: str | None, mmap: bool) -> None:
        self.archive = _C._Archive(file, path)
        self.records = self.archive.records()
        if "constants.pkl" in self.records:
            raise RuntimeError(
                "load: the file is a TorchScript archive, which davy cannot run\n"
                "hint: in PyTorch, save torch.jit.load(path).state_dict(), and load that into the model"
            )
        if "data.pkl" not in self.records:
            kind = "a program from torch.export" if "archive_format" in self.records else "no checkpoint"
            raise RuntimeError(
                f"load: this zip archive has no data.pkl, so it is {kind}, or is damaged\n"
                "hint: if it holds a checkpoint among its files, unpack it first"
            )
        version = (self.text("version") or self.text(".data/version") or b"").strip()
        if not (version.isdigit() and len(version) < 9):
            raise damaged("it names no format version")
        if int(version) > _NEWEST_VERSION:
            raise RuntimeError(f"load: the file has format version {int(version)}, newer than davy knows")
        if (order := self.text("byteorder") or b"little") not in (b"little", b"big"):
            raise damaged("its byte order is neither little nor big")
        self.is_swapped = order.decode() != sys.byteorder
        self.pickled = self.text("data.pkl") or b""
        self.mapped = None
        if mmap:
            self.mapped = _C._map_file(file.fileno(), os.fstat(file.fileno()).st_size, False, None)

    def text(self, name: str) -> bytes | None:
        return _C._storage_contents(self.archive.read(name)) if name in self.records else None

    def nbytes(self, key: str) -> int | None:
        return self.records.get(f"data/{key}", (None, None))[1]

    def read(self, key: str, dtype: _C.dtype) -> UntypedStorage:
        start, nbytes = self.records[name := f"data/{key}"]
        # Packing the archive again with another tool may have misaligned the record.
        if self.mapped is not None and start % dtype.itemsize == 0:
            self.archive.verify(name)
            storage = UntypedStorage._of(_C._storage_part(self.mapped, start, start + nbytes))
        else:
            storage = UntypedStorage._of(self.archive.read(name))
        if self.is_swapped:
            storage.byteswap(dtype)
        return storage

    def finish(self) -> None:
        pass


class Legacy:
    """The format before that: five pickles, and then each storage's length and bytes."""

    def __init__(self, file: IO[bytes]) -> None:
        start = file.tell()
        file.seek(0, os.SEEK_END)
        self.file, end = file, file.tell()
        file.seek(start)

        def survey() -> Survey:
            return Survey(file, end - file.tell())

        magic, version, _system = (survey().load() for _ in range(3))
        if (type(magic), type(version)) != (int, int) or (magic, version) != (LEGACY_MAGIC, LEGACY_VERSION):
            raise damaged("it names no known format version")
        # Only the pickle has the types, and so the lengths. With them found first, no object sees blank data.
        start, main = file.tell(), survey()
        main.load()
        length = file.tell() - start
        file.seek(start)
        self.pickled, keys = file.read(length), survey().load()
        references = {r.key: r for r in map(Reference.parse, filter(is_storage, main.references))}
        if type(keys) is not list or not all(type(key) is str and key in references for key in keys):
            raise damaged("its list of storages does not match its pickle")
        self.places: dict[str, tuple[int, int]] = {}
        for key in keys:
            reference, size = references[key], int.from_bytes(file.read(8), "little")
            self.places[key] = start, nbytes = file.tell(), size * reference.dtype.itemsize
            if start + reference.check(nbytes) > end:
                raise damaged(f"it ends inside storage {key!r}")
            file.seek(start + nbytes)
        self.end = file.tell()

    def nbytes(self, key: str) -> int | None:
        return self.places.get(key, (None, None))[1]

    def read(self, key: str, dtype: _C.dtype) -> UntypedStorage:
        start, nbytes = self.places[key]
        self.file.seek(start)
        return UntypedStorage._of(_C._read_storage(self.file, nbytes))

    def finish(self) -> None:
        """Several checkpoints of this format may follow each other in one file."""
        self.file.seek(self.end)


def is_storage(fields: Any) -> bool:
    """The older format also has a reference for each class of module, with its source code."""
    return not (type(fields) is tuple and len(fields) == 4 and fields[0] in ("module", b"module"))


def peek(file: IO[bytes]) -> bytes:
    start = file.tell()
    head = file.read(512)
    file.seek(start)
    return head


def is_safetensors(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{" and not head.startswith(b"PK\3\4")


_OTHER_FILES = [
    (b"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"),
    (b"<", "a web page, perhaps from a download that failed"),
    (b"\x1f\x8b", "compressed with gzip; unpack it first"),
    (b"\x93NUMPY", "a NumPy array; read it with numpy.load"),
    (b"\x80", "a plain pickle, or a damaged checkpoint"),
]


def recognise(file: IO[bytes], path: str | None, mmap: bool) -> Zip | Legacy:
    head = peek(file)
    if head.startswith(b"PK\3\4"):
        return Zip(file, path, mmap)
    if LEGACY_MAGIC.to_bytes(10, "little") in head[:32] or head.startswith(b"L%d" % LEGACY_MAGIC):
        if mmap:
            raise RuntimeError("load: mmap=True needs the zip format, and this file is older; save it again")
        return Legacy(file)
    if not head and file.tell():
        kind = f"at its end, after {file.tell()} bytes\nhint: seek(0) between saving and loading"
    elif len(head) < 16:
        kind = f"truncated: it has only {len(head)} bytes" if head else "empty"
    elif head[257:262] == b"ustar":
        kind = "a tar archive. If PyTorch 0.1 wrote it, load it in PyTorch and save it again"
    else:
        unknown = f"damaged, or no checkpoint: it starts with {head[:12]!r}"
        kind = next((kind for start, kind in _OTHER_FILES if head.lstrip().startswith(start)), unknown)
    raise UnpicklingError(f"load: {path or 'the file'} is {kind}")

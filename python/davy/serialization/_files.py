"""Paths and binary files as the native readers and writers take them."""

from __future__ import annotations

import contextlib
import io
import os
import stat
from collections.abc import Iterator
from typing import IO, Any

FileLike = str | os.PathLike[str] | IO[bytes]


def _check_binary(op: str, f: Any, method: str) -> None:
    if not hasattr(f, method):
        raise AttributeError(
            f"{op}: expected a path or a binary file, but a {type(f).__name__} cannot {method}"
        )
    if isinstance(f, io.TextIOBase):
        raise TypeError(f"{op}: the file is open as text; open it with mode '{method[0]}b'")


def destination(op: str, f: FileLike) -> str | IO[bytes]:
    if isinstance(f, str | os.PathLike):
        if not (path := os.fsdecode(f)):
            raise RuntimeError(f"{op}: the path is empty")
        return path
    _check_binary(op, f, "write")
    return f


@contextlib.contextmanager
def opened(op: str, f: FileLike) -> Iterator[tuple[IO[bytes], str | None]]:
    """A file that can seek, and its path if it is a regular file that was opened here."""
    if isinstance(f, str | os.PathLike):
        with open(f, "rb") as file:
            is_regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            yield (file, os.fsdecode(f)) if is_regular else (_drained(op, file), None)
        return
    _check_binary(op, f, "read")
    can_seek = f.seekable() if hasattr(f, "seekable") else hasattr(f, "seek")
    yield f if can_seek else io.BytesIO(f.read()), None


def _drained(op: str, file: IO[bytes]) -> IO[bytes]:
    # A device such as /dev/zero never ends.
    if stat.S_ISCHR(os.fstat(file.fileno()).st_mode):
        raise RuntimeError(f"{op}: {file.name} is a device, not a file")
    return io.BytesIO(file.read())

"""Executables on disk. One is machine code, so only a whole file that no other user could write is loaded."""

from __future__ import annotations

import contextlib
import hashlib
import os
import platform
import stat
import tempfile
from pathlib import Path

_MAGIC = b"davy xla 1\n"
_SUFFIX = ".executable"
# The files that were used longest ago are removed past this many bytes.
_LIMIT = 2 << 30


def _folder() -> Path | None:
    chosen = os.environ.get("DAVY_XLA_CACHE")
    if chosen is None:
        return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "davy", "xla")
    return Path(chosen) if chosen else None


def _processor() -> str:
    """Code for the CPU may use any instruction of this one, and machines can share a home folder."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return platform.processor()


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


class DiskCache:
    """A file is `_MAGIC`, the SHA-256 of its name and its executable, and that executable."""

    def __init__(self, runtime: str) -> None:
        flags = os.environ.get("XLA_FLAGS", "")
        self._setting = repr((_MAGIC, runtime, platform.machine(), _processor(), flags)).encode()

    def _path(self, text: str) -> Path | None:
        name = hashlib.sha256(self._setting + text.encode()).hexdigest() + _SUFFIX
        return None if (folder := _folder()) is None else folder / name

    @staticmethod
    def _header(path: Path, executable: bytes) -> bytes:
        return _MAGIC + hashlib.sha256(path.name.encode() + executable).digest()

    def read(self, text: str) -> bytes | None:
        if (path := self._path(text)) is None:
            return None
        try:
            # Without O_NONBLOCK, opening a pipe would wait for a writer.
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
                status = os.fstat(file.fileno())
                if not (stat.S_ISREG(status.st_mode) and _is_private(status) and status.st_size <= _LIMIT):
                    return None
                header, executable = file.read(len(_MAGIC) + 32), file.read()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return executable if header == self._header(path, executable) else None

    def write(self, text: str, executable: bytes) -> None:
        """A folder that cannot be written only makes the next start slower."""
        if (path := self._path(text)) is None:
            return
        with contextlib.suppress(OSError):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(_SUFFIX, "draft-", path.parent)
            try:
                with open(descriptor, "wb") as file:
                    file.write(self._header(path, executable) + executable)
                os.replace(draft, path)
            finally:
                Path(draft).unlink(missing_ok=True)
            _trim(path.parent)


def _trim(folder: Path) -> None:
    files = [(entry.stat(), entry.path) for entry in os.scandir(folder) if entry.name.endswith(_SUFFIX)]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        if (total := total + status.st_size) > _LIMIT:
            os.unlink(path)

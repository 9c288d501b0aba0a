"""Files that have no name, and that a process can be started with."""

from __future__ import annotations

import io
import os
import tempfile
from multiprocessing.reduction import DupFd
from typing import Any

# Some systems refuse to move more than 2 GiB in one call.
_MOST_AT_ONCE = 1 << 30


def _received(ticket: Any) -> MemoryFile:
    os.set_inheritable(descriptor := ticket.detach(), False)
    return MemoryFile(descriptor)


class MemoryFile:
    """On Linux it is in memory, and does not count against the size of `/dev/shm`."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None and hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("davy")
        elif descriptor is None:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        self._file = io.FileIO(descriptor, "r+")

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (DupFd(self.fileno()),)

    def fileno(self) -> int:
        return self._file.fileno()

    def write(self, data: memoryview, at: int) -> None:
        while data.nbytes:
            count = os.pwrite(self.fileno(), data[:_MOST_AT_ONCE], at)
            data, at = data[count:], at + count

    def read_into(self, room: memoryview, at: int) -> None:
        while room.nbytes:
            if not (count := os.preadv(self.fileno(), [room[:_MOST_AT_ONCE]], at)):
                raise EOFError("the other process has discarded the file")
            room, at = room[count:], at + count

    def read(self) -> bytearray:
        self.read_into(memoryview(data := bytearray(os.fstat(self.fileno()).st_size)), 0)
        return data

    def close(self) -> None:
        self._file.close()

    def discard(self) -> None:
        """Frees the memory, even if forked processes still have the file open."""
        if not self._file.closed:
            self._file.truncate(0)
            self._file.close()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

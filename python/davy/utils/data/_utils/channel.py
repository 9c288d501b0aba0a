"""Messages between the loader and one worker.

The sender writes a whole message into a file in memory, and only then sends a short notice through a socket.
So nobody waits on half a message, and a sender never waits for a large one to be read. The files have
no names, so they go with the processes, and their space is reused. They are written and not mapped, so a lack
of memory is an error and not a signal.
"""

from __future__ import annotations

import collections
import os
import socket
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from davy.multiprocessing._files import MemoryFile

# Where a message starts, its number of parts, and how many messages the sender has finished with.
# With no parts, it could not be written, and the first field is the system's error number.
_NOTICE = struct.Struct("3Q")


class Channel:
    """One end. Its calls wait only if its socket is set to."""

    def __init__(self, link: socket.socket, outbox: MemoryFile, inbox: MemoryFile) -> None:
        self.link, self._outbox, self._inbox = link, outbox, inbox
        self._unsent, self._unread = bytearray(), bytearray()
        # The number, start and end of each message that the other side may still need.
        self._in_use: collections.deque[tuple[int, int, int]] = collections.deque()
        self._sent = self._received = 0
        self.has_ended = False

    @staticmethod
    def pair() -> tuple[Channel, Channel]:
        (near, far), there, back = socket.socketpair(), MemoryFile(), MemoryFile()
        return Channel(near, there, back), Channel(far, back, there)

    def close(self) -> None:
        self.link.close()
        self._outbox.discard()
        self._inbox.discard()

    def _room_for(self, size: int) -> int:
        place = 0
        for start, end in sorted(extent[1:] for extent in self._in_use):
            if place + size <= start:
                break
            place = end
        return place

    def send(self, parts: Sequence[memoryview]) -> None:
        """If there is no memory for the message, it is the receiver that gets the error."""
        sizes = [part.nbytes for part in parts]
        start = end = self._room_for(8 * len(sizes) + sum(sizes))
        try:
            for part in (memoryview(struct.pack(f"{len(sizes)}Q", *sizes)), *parts):
                self._outbox.write(part, end)
                end += part.nbytes
        except OSError as error:
            self._unsent += _NOTICE.pack(error.errno or 0, 0, self._received)
        else:
            self._in_use.append((self._sent, start, end))
            self._unsent += _NOTICE.pack(start, len(parts), self._received)
        self._sent += 1
        self.flush()

    def flush(self) -> None:
        try:
            while self._unsent:
                del self._unsent[: self.link.send(self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.has_ended = True

    def poll(self) -> bool:
        """Whether there is a message to receive."""
        while len(self._unread) < _NOTICE.size and not self.has_ended:
            try:
                news = self.link.recv(4096)
            except BlockingIOError:
                break
            except ConnectionError:
                news = b""
            self._unread += news
            self.has_ended = not news
        return len(self._unread) >= _NOTICE.size

    def skip(self) -> tuple[int, int]:
        """Passes over the message that `poll` found. It stays readable until the next `send`."""
        start, count, finished = _NOTICE.unpack_from(self._unread)
        del self._unread[: _NOTICE.size]
        self._received += 1
        while self._in_use and self._in_use[0][0] < finished:
            self._in_use.popleft()
        return start, count

    def receive(self) -> list[Any]:
        """The parts of the message that `poll` found, each in memory of its own."""
        start, count = self.skip()
        if count == 0:
            raise RuntimeError(
                f"DataLoader: there is no room in shared memory for a batch ({os.strerror(start)}); "
                "lower batch_size, num_workers or prefetch_factor"
            )
        parts: list[Any] = []
        self._inbox.read_into(memoryview(sizes := bytearray(8 * count)), start)
        start += len(sizes)
        for size in struct.unpack(f"{count}Q", sizes):
            parts.append(np.empty(size, np.uint8))
            self._inbox.read_into(parts[-1].data, start)
            start += size
        return parts

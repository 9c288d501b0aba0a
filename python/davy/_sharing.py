"""Storages that are files or shared memory, and how `multiprocessing` sends them to another process."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any

from davy import _C
from davy.storage import TypedStorage, UntypedStorage, _typed


def _reserve(descriptor: int, nbytes: int) -> None:
    """Takes the room now, since a write to a mapped page that has none would end the process."""
    if nbytes and hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, 0, nbytes)
    elif os.fstat(descriptor).st_size < nbytes:
        os.ftruncate(descriptor, nbytes)


def map_file(filename: str, shared: bool, nbytes: int) -> UntypedStorage:
    if not 0 <= nbytes < 2**63:
        raise RuntimeError(f"from_file: a storage cannot have {nbytes} bytes")
    try:
        # Without O_NONBLOCK, opening a pipe would wait for a writer.
        descriptor = os.open(filename, os.O_NONBLOCK | (os.O_RDWR | os.O_CREAT if shared else 0), 0o600)
        try:
            if shared:
                _reserve(descriptor, nbytes)
                _teach_multiprocessing()
            return UntypedStorage._of(_C._map_file(descriptor, nbytes, shared, filename))
        finally:
            os.close(descriptor)
    except OSError as error:
        raise RuntimeError(
            f"from_file: cannot map {nbytes} bytes of {filename!r}: {error.strerror}"
        ) from error


def share(storage: UntypedStorage) -> None:
    from davy.multiprocessing._files import MemoryFile

    try:
        with contextlib.closing(MemoryFile()) as file:
            # A storage off the CPU is refused below, and must take no room first.
            _reserve(file.fileno(), storage.nbytes() if storage._owner.is_cpu else 0)
            _C._storage_move_into(storage._owner, file.fileno())
    except OSError as error:
        raise RuntimeError(
            f"share_memory_: the system refused {storage.nbytes()} bytes of shared memory: {error.strerror}"
        ) from error
    _teach_multiprocessing()


@functools.cache
def _teach_multiprocessing() -> None:
    """Waits for the first shared storage, since the import takes long."""
    from multiprocessing.reduction import ForkingPickler

    ForkingPickler.register(UntypedStorage, _send)
    ForkingPickler.register(TypedStorage, lambda typed: (_typed, (typed.untyped(), typed.dtype)))


def _send(storage: UntypedStorage) -> Any:
    from multiprocessing.reduction import DupFd

    name, descriptor = _C._storage_sharing(storage._owner)
    if descriptor is not None:
        return _receive, (DupFd(descriptor), storage.nbytes())
    if name is not None:
        return _receive_named, (name, storage.nbytes())
    return storage.__reduce__()


def _receive(ticket: Any, nbytes: int) -> UntypedStorage:
    _teach_multiprocessing()
    descriptor = ticket.detach()
    try:
        return UntypedStorage._of(_C._map_file(descriptor, nbytes, True, None))
    finally:
        os.close(descriptor)


def _receive_named(name: str, nbytes: int) -> UntypedStorage:
    # Mapping would make a file that has gone anew, and so give zeros.
    if not os.path.isfile(name) or os.path.getsize(name) < nbytes:
        raise RuntimeError(
            f"a storage of {nbytes} bytes was sent as the file {name!r}, which no longer has them"
        )
    return map_file(name, True, nbytes)

"""Ends a child when its parent ends, in whatever way."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import threading
import weakref
from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any

THREAD_NAME = "davy-lifeline"

_kept_from_children: weakref.WeakSet[Any] = weakref.WeakSet()
# Collecting one would kill its child.
_uncut: set[Connection] = set()


def keep_from_children(end: Any) -> None:
    """Closes the end of a pipe in forked children, whose copies would hide this process's closing it."""
    _kept_from_children.add(end)


def _after_fork() -> None:
    for end in list(_kept_from_children):
        end.close()
    _uncut.clear()


os.register_at_fork(after_in_child=_after_fork)


class Lifeline:
    """A pipe that carries nothing, and whose writing end only the parent has.

    Linux's parent-death signal would not do: it follows the thread that forked, and a fork server.
    """

    def __init__(self) -> None:
        self._far, self._near = Pipe(duplex=False)
        keep_from_children(self._near)
        _uncut.add(self._near)

    def __getstate__(self) -> dict[str, Any]:
        return {"_far": self._far}

    @contextlib.contextmanager
    def handing_over(self) -> Iterator[None]:
        """Surrounds the start of the child."""
        try:
            yield
        except BaseException:
            self.cut()
            raise
        finally:
            self._far.close()

    def cut(self) -> None:
        self._near.close()
        _uncut.discard(self._near)

    def hold(self) -> None:
        """Called by the child."""
        descriptor = self._far.fileno()
        if hasattr(fcntl, "F_SETSIG"):
            # The kernel sends the signal itself, so this works on a child that is stopped or holds the GIL.
            with contextlib.suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(descriptor, fcntl.F_SETOWN, os.getpid())
                fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)
        threading.Thread(target=self._watch, name=THREAD_NAME, daemon=True).start()

    def _watch(self) -> None:
        # By this name a parent knows the one thread that does none of the child's work.
        with contextlib.suppress(OSError), open("/proc/thread-self/comm", "w") as name:
            name.write(THREAD_NAME)
        os.read(self._far.fileno(), 1)
        os._exit(1)

"""A call that is under way."""

from __future__ import annotations

import datetime
import time
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from davy.distributed._channel import Channel

# Yields MPI's requests, and is resumed when they are complete. See `_engine`.
Steps = Generator[list[Any], None, Any]


def seconds(timeout: datetime.timedelta, caller: str) -> float:
    if not isinstance(timeout, datetime.timedelta):
        raise TypeError(f"{caller}: the timeout must be a datetime.timedelta, not {type(timeout).__name__}")
    if timeout < datetime.timedelta():
        raise ValueError(f"{caller}: the timeout cannot be negative, but is {timeout.total_seconds():g} s")
    return timeout.total_seconds() or float("inf")


class Work:
    """What a call with `async_op=True`, `isend` or `irecv` returns. Leave its tensors alone until `wait`."""

    def __init__(self, channel: Channel, name: str, steps: Steps, timeout: float | None = None) -> None:
        self._channel, self._name, self._steps = channel, name, steps
        self._timeout = channel.timeout if timeout is None else timeout
        self._requests: list[Any] = []
        self._moved_at = time.monotonic()
        # A collective has a number in its group. Other calls have a peer, or None for any.
        self._number: int | None = None
        self._peer: int | None = None
        self._is_receiving = self._is_awaited = False
        # Once it has stalled: when the other ranks were asked where they are, and their answers.
        self._asked_at: float | None = None
        self._answers: dict[int, int] = {}
        self._is_done = False
        self._value: Any = None
        self._error: BaseException | None = None
        self._tensors: list[Any] = []
        self._uploads: list[Callable[[], None]] = []

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        """Returns True once the tensors hold the result, or raises the call's error."""
        if timeout is not None or self._number is None:
            self._moved_at = time.monotonic()
        if timeout is not None:
            self._timeout = seconds(timeout, "wait")
        self._is_awaited = True
        self._channel.engine.wait(self)
        while self._uploads:
            self._uploads.pop()()
        return True

    def is_completed(self) -> bool:
        """Whether `wait` would return, or raise, at once."""
        self._channel.engine.poll()
        return self._is_done and (self._error is not None or self.wait())

    def is_success(self) -> bool:
        """False once the call has failed."""
        return self._error is None

    def exception(self) -> BaseException | None:
        """The error that `wait` raises, if any."""
        return self._error

    def result(self) -> list[Any]:
        """Waits, and returns the tensors that were written."""
        self.wait()
        return self._tensors

    def source_rank(self) -> int:
        """Waits for an `irecv`, and returns the sender's rank in the group."""
        if not self._is_receiving:
            raise RuntimeError(f"source_rank: only irecv has a sender, and this is {self._name}")
        self.wait()
        return self._value

    _source_rank = source_rank

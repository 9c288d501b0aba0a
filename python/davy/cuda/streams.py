"""Streams and events. All work runs in program order, which meets any order that streams can ask for."""

from __future__ import annotations

import time
from typing import Any, Self

from davy import _C, xla
from davy.cuda._which import gpu

__all__ = ["Event", "Stream"]


class Event:
    """A point in the GPU's work. With `enable_timing`, recording it waits for all that comes before."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        gpu(None)
        self._is_timed, self._time = enable_timing, None

    _time: float | None

    def record(self, stream: Stream | None = None) -> None:
        """Puts it after the ops so far."""
        if self._is_timed:
            xla.sync()
            self._time = time.perf_counter()

    def wait(self, stream: Stream | None = None) -> None:
        """Has later ops wait for it, as they do anyway."""

    def synchronize(self) -> None:
        """Waits for the ops before it."""
        xla.sync()

    def query(self) -> bool:
        """Waits for the ops before it, and so is true."""
        xla.sync()
        return True

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to `end_event`."""
        if self._time is None or end_event._time is None:
            raise ValueError("elapsed_time: both events need enable_timing=True, and must have been recorded")
        return (end_event._time - self._time) * 1000


class Stream:
    """The GPU's one queue of work."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device, self.priority = _C.device("cuda", gpu(device)), priority

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream)

    def __hash__(self) -> int:
        return 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def record_event(self, event: Event | None = None) -> Event:
        """Records `event`, or a new one, and returns it."""
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Has later ops wait for `event`, as they do anyway."""

    def wait_stream(self, stream: Stream) -> None:
        """Has later ops wait for those of `stream`, as they do anyway."""

    def synchronize(self) -> None:
        """Waits for the ops so far."""
        xla.sync()

    def query(self) -> bool:
        """Waits for the ops so far, and so is true."""
        xla.sync()
        return True

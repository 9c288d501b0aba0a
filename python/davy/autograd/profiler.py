"""Times the ops of a block. `davy.profiler` adds schedules to it."""

from __future__ import annotations

import contextlib
import os
import threading
import warnings
from typing import Any, Self

from davy import _C
from davy.autograd.profiler_util import EventList, FunctionEvent, FunctionEventAvg, Interval

__all__ = ["EventList", "FunctionEvent", "profile", "record_function"]


class record_function(contextlib.ContextDecorator):
    """Shows a block or a function in profiles, under `name`."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name, self.args = name, args

    def _recreate_cm(self) -> record_function:
        return record_function(self.name, self.args)

    def __enter__(self) -> Self:
        self._range = _C._Range(self.name)
        return self

    def __exit__(self, *exception: object) -> None:
        self._range.end()


class profile:
    """Gathers an event for each op that this thread runs in the block, those of backward passes too.

    `profile_memory` counts the bytes of each op's results, `with_flops` the arithmetic of products and
    convolutions, and `with_stack` notes the calling line.
    """

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        record_shapes: bool = False,
        with_flops: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_modules: bool | None = None,
        use_kineto: bool = False,
        use_cpu: bool = True,
        experimental_config: None = None,
        acc_events: bool = False,
    ) -> None:
        if with_modules or experimental_config is not None:
            warnings.warn("profile: with_modules and experimental_config add nothing in davy", stacklevel=2)
        if use_cuda or use_device not in (None, "cpu"):
            warnings.warn("profile: davy profiles only the CPU", stacklevel=2)
        self.enabled, self.acc_events = enabled and use_cpu, acc_events
        self.record_shapes, self.with_flops = record_shapes, with_flops
        self.profile_memory, self.with_stack = profile_memory, with_stack
        self._rows: list[list[tuple[Any, ...]]] = []
        self._events: EventList | None = None

    def __enter__(self) -> Self:
        self._thread = threading.get_native_id()
        self._native = _C._Profile(bool(self.record_shapes), bool(self.with_stack)) if self.enabled else None
        return self

    def __exit__(self, *exception: object) -> None:
        rows = [] if self._native is None else self._native.stop()
        self._rows, self._events = [*self._rows, rows] if self.acc_events else [rows], None

    def _tree(self, rows: list[tuple[Any, ...]], offset: float) -> list[FunctionEvent]:
        events: list[FunctionEvent] = []
        for name, parent, start, end, shapes, size, flops, line in rows:
            times = Interval(offset + start, offset + end)
            event = FunctionEvent(
                len(events), name, times, self._thread, None if parent is None else events[parent]
            )
            event.input_shapes, event.stack = shapes, [line] if line else []
            event.cpu_memory_usage = event.self_cpu_memory_usage = size if self.profile_memory else 0
            event.flops = flops if self.with_flops else 0
            events.append(event)
        for event in reversed(events):
            if event.cpu_parent is not None:
                event.cpu_parent.cpu_memory_usage += event.cpu_memory_usage
        return events

    @property
    def function_events(self) -> EventList:
        """The events, in the order in which they began."""
        if not self._rows:
            raise RuntimeError("profile: there are no events until the profiled block has ended")
        if self._events is None:
            self._events = EventList(profile_memory=self.profile_memory)
            for rows in self._rows:
                self._events += self._tree(rows, max((x.time_range.end for x in self._events), default=0.0))
        return self._events

    @property
    def self_cpu_time_total(self) -> float:
        """The microseconds that all the events took."""
        return self.function_events.self_cpu_time_total

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> EventList:
        """One sum for each name and, if asked, for each list of shapes and each calling line."""
        return self.function_events.key_averages(group_by_input_shape, group_by_stack_n)

    def total_average(self) -> FunctionEventAvg:
        """The sum of all the events."""
        return self.function_events.total_average()

    def table(self, *args: Any, **kwargs: Any) -> str:
        """A row for each event; see `EventList.table`."""
        return self.function_events.table(*args, **kwargs)

    def export_stacks(self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total") -> None:
        """Writes each calling line with its microseconds, for flame graphs. It needs `with_stack`."""
        if metric != "self_cpu_time_total":
            raise ValueError(f"export_stacks: the only metric is 'self_cpu_time_total', not {metric!r}")
        if not self.with_stack:
            raise AssertionError("export_stacks: the profile was made without with_stack=True")
        with open(path, "w", encoding="utf-8") as file:
            for event in self.function_events:
                if event.stack:
                    line = event.stack[0].replace(" ", "_").replace(";", "_")
                    file.write(f"{line} {round(event.self_cpu_time_total)}\n")

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the events for Perfetto or `chrome://tracing`."""
        self.function_events.export_chrome_trace(path)

    def __str__(self) -> str:
        return self.table() if self._rows else "<a profile that has not ended>"

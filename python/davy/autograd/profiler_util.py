"""The events of a profile, their sums, and their forms as a table and as a trace. Times are microseconds."""

from __future__ import annotations

import enum
import os
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

__all__ = ["DeviceType", "EventList", "FunctionEvent", "FunctionEventAvg", "Interval"]

_TIME_UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0}
_BYTE_UNITS = {"GB": 2.0**30, "MB": 2.0**20, "KB": 2.0**10, "B": 1.0}
_FLOP_UNITS = {"TFLOPs": 1e12, "GFLOPs": 1e9, "MFLOPs": 1e6, "KFLOPs": 1e3, "FLOPs": 1.0}
_SUMMED = "count cpu_time_total self_cpu_time_total cpu_memory_usage self_cpu_memory_usage flops".split()


class DeviceType(enum.Enum):
    """Where an event ran."""

    CPU = 0
    CUDA = 1


class Interval(NamedTuple):
    """When an event began and ended."""

    start: float
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


def _unit(value: float, units: dict[str, float]) -> str:
    return next((name for name, size in units.items() if value >= size), list(units)[-1])


def _time(value: float, unit: str | None = None) -> str:
    unit = unit or _unit(value, _TIME_UNITS)
    return f"{value / _TIME_UNITS[unit]:.3f}{unit}"


def _bytes(value: int) -> str:
    unit = _unit(value, _BYTE_UNITS)
    return f"{value} B" if unit == "B" else f"{value / _BYTE_UNITS[unit]:.2f} {unit}"


class _Figures:
    """`self_` figures leave out the events inside. Those of an accelerator are zero."""

    key = ""
    count = cpu_memory_usage = self_cpu_memory_usage = flops = 0
    cpu_time_total = self_cpu_time_total = 0.0
    device_time = device_time_total = self_device_time_total = 0.0
    device_memory_usage = self_device_memory_usage = 0
    device_type = DeviceType.CPU
    input_shapes: list[Any]
    stack: list[str]

    @property
    def cpu_time(self) -> float:
        """The time of one call."""
        return self.cpu_time_total / max(self.count, 1)

    cpu_time_str = property(lambda self: _time(self.cpu_time))
    cpu_time_total_str = property(lambda self: _time(self.cpu_time_total))
    self_cpu_time_total_str = property(lambda self: _time(self.self_cpu_time_total))

    def __repr__(self) -> str:
        times = f"self_cpu_time={_time(self.self_cpu_time_total)} cpu_time={_time(self.cpu_time)}"
        return f"<{type(self).__name__} key={self.key} count={self.count} {times}>"


class FunctionEvent(_Figures):
    """One op, one node of a backward pass, or one block of `record_function`."""

    count = 1

    def __init__(self, id: int, name: str, time_range: Interval, thread: int, parent: Self | None) -> None:
        self.id, self.trace_name, self.time_range, self.thread = id, name, time_range, thread
        self.name = self.key = re.sub(r"^ProfilerStep#\d+$", "ProfilerStep*", name)
        self.cpu_time_total = self.self_cpu_time_total = time_range.elapsed_us()
        self.cpu_parent, self.cpu_children = parent, list[Self]()
        self.input_shapes, self.stack = [], []
        if parent is not None:
            parent.cpu_children.append(self)
            # A block of `record_function` may end before one that began inside it.
            parent.self_cpu_time_total -= min(time_range.end, parent.time_range.end) - time_range.start


class FunctionEventAvg(_Figures):
    """The sum of some events."""

    def __init__(self, key: str = "", input_shapes: Iterable[Any] = (), stack: Iterable[str] = ()) -> None:
        self.key, self.input_shapes, self.stack = key, list(input_shapes), list(stack)

    def add(self, other: _Figures) -> Self:
        """Counts `other` in."""
        vars(self).update({name: getattr(self, name) + getattr(other, name) for name in _SUMMED})
        return self


def _clipped(text: str, width: int | None) -> str:
    return text if width is None or len(text) <= width else text[: max(width - 3, 0)] + "..."


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
    rule = "  ".join("-" * width for width in widths)
    return [rule, lines[0], rule, *lines[1:], rule]


class EventList(list[Any]):
    """Events, or their sums."""

    def __init__(self, events: Iterable[Any] = (), *, profile_memory: bool = False) -> None:
        super().__init__(events)
        self._profile_memory = profile_memory

    def __str__(self) -> str:
        return self.table()

    @property
    def self_cpu_time_total(self) -> float:
        """The time that all the events took."""
        return float(sum(event.self_cpu_time_total for event in self))

    def total_average(self) -> FunctionEventAvg:
        """The sum of all the events."""
        total = FunctionEventAvg("Total")
        for event in self:
            total.add(event)
        return total

    def key_averages(self, group_by_input_shapes: bool = False, group_by_stack_n: int = 0) -> EventList:
        """One sum for each name and, if asked, for each list of shapes and each calling line."""
        sums: dict[str, FunctionEventAvg] = {}
        for event in self:
            group = (
                event.key,
                event.input_shapes * bool(group_by_input_shapes),
                event.stack[:group_by_stack_n],
            )
            sums.setdefault(repr(group), FunctionEventAvg(*group)).add(event)
        return EventList(sums.values(), profile_memory=self._profile_memory)

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int | None = 75,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
    ) -> str:
        """A row for each event, the largest `sort_by` first. A `row_limit` of -1 shows them all."""
        if time_unit not in (None, *_TIME_UNITS):
            raise ValueError(f"table: time_unit must be one of {list(_TIME_UNITS)}, not {time_unit!r}")
        if not self:
            return ""
        events = [
            event for event in self if not (top_level_events_only and getattr(event, "cpu_parent", None))
        ]
        if sort_by is not None:
            events.sort(key=lambda event: getattr(event, sort_by.replace("cuda", "device")), reverse=True)
        total = self.self_cpu_time_total
        columns: dict[str, Callable[[Any], str]] = {
            "Name": lambda event: _clipped(event.key, max_name_column_width),
            "Self CPU %": lambda event: f"{event.self_cpu_time_total / (total or 1):.2%}",
            "Self CPU": lambda event: _time(event.self_cpu_time_total, time_unit),
            "CPU total %": lambda event: f"{event.cpu_time_total / (total or 1):.2%}",
            "CPU total": lambda event: _time(event.cpu_time_total, time_unit),
            "CPU time avg": lambda event: _time(event.cpu_time, time_unit),
        }
        if self._profile_memory:
            columns["CPU Mem"] = lambda event: _bytes(event.cpu_memory_usage)
            columns["Self CPU Mem"] = lambda event: _bytes(event.self_cpu_memory_usage)
        columns["# of Calls"] = lambda event: str(event.count)
        if any(event.input_shapes for event in self):
            columns["Input Shapes"] = lambda event: _clipped(str(event.input_shapes), max_shapes_column_width)
        if any(event.stack for event in self):
            # The end of a path says the most.
            columns["Source Location"] = lambda event: _clipped(
                "".join(event.stack)[::-1], max_src_column_width
            )[::-1]
        if most := max(event.flops for event in self):
            unit = _unit(most, _FLOP_UNITS)
            columns[f"Total {unit}"] = lambda event: (
                f"{event.flops / _FLOP_UNITS[unit]:.3f}" if event.flops else "--"
            )
        shown = events if row_limit < 0 else events[:row_limit]
        lines = _aligned([list(columns), *([cell(event) for cell in columns.values()] for event in shown)])
        return "\n".join(
            [*filter(None, [header]), *lines, f"Self CPU time total: {_time(total, time_unit)}", ""]
        )

    def export_chrome_trace(
        self, path: str | os.PathLike[str], _metadata: dict[str, Any] | None = None
    ) -> None:
        """Writes the events for Perfetto or `chrome://tracing`, compressed if the name ends in `.gz`."""
        import gzip
        import json

        def entry(event: FunctionEvent) -> dict[str, Any]:
            is_op = event.name.startswith(("aten::", "autograd::", "davy::")) or "Backward" in event.name
            details = {"Input Dims": event.input_shapes, "Call stack": event.stack, "flops": event.flops}
            return {
                **{"ph": "X", "cat": "cpu_op" if is_op else "user_annotation", "name": event.trace_name},
                **{"pid": os.getpid(), "tid": event.thread},
                **{"ts": event.time_range.start, "dur": event.cpu_time_total},
                "args": {name: value for name, value in details.items() if value},
            }

        trace = {
            **(_metadata or {}),
            "displayTimeUnit": "ms",
            "traceEvents": [entry(event) for event in self],
        }
        text = json.dumps(trace).encode()
        with open(path, "wb") as file:
            file.write(gzip.compress(text) if os.fspath(path).endswith(".gz") else text)

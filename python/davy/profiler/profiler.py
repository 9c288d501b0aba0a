"""Profiles that follow a schedule of steps."""

from __future__ import annotations

import enum
import json
import os
import platform
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Self

from davy import _C
from davy.autograd import profiler
from davy.autograd.profiler_util import EventList

__all__ = [
    "ProfilerAction",
    "ProfilerActivity",
    "profile",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]


class ProfilerActivity(enum.Enum):
    """The kinds of device that a profile can be asked to cover."""

    CPU, XPU, MTIA, CUDA, HPU, PrivateUse1 = range(6)


class ProfilerAction(enum.Enum):
    """What a profile does during one step. There is nothing to warm up, so `WARMUP` is as `NONE`."""

    NONE, WARMUP, RECORD, RECORD_AND_SAVE = range(4)


_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


def supported_activities() -> set[ProfilerActivity]:
    """The kinds of device that can be profiled."""
    return {ProfilerActivity.CPU}


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    """After `skip_first` steps, cycles that wait, warm up and record: `repeat` of them, or with 0 no end."""
    if min(wait, warmup, active - 1, repeat, skip_first) < 0:
        raise AssertionError(
            f"schedule: active must be positive and no count negative, but got wait={wait}, warmup={warmup}, "
            f"active={active}, repeat={repeat} and skip_first={skip_first}"
        )
    length = wait + warmup + active

    def action(step: int) -> ProfilerAction:
        cycle, place = divmod(step - skip_first + (wait if skip_first_wait else 0), length)
        if step < skip_first or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD_AND_SAVE if place == length - 1 else ProfilerAction.RECORD

    return action


def tensorboard_trace_handler(
    dir_name: str, worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """An `on_trace_ready` that writes each cycle's trace to a new file in `dir_name`."""

    def write(finished: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        name = f"{worker_name or f'{platform.node()}_{os.getpid()}'}.{time.time_ns()}.pt.trace.json"
        finished.export_chrome_trace(os.path.join(dir_name, name + ".gz" * use_gzip))

    return write


class profile:
    """Gathers an event for each op that this thread runs in the block, those of backward passes too.

    With a `schedule`, call `step()` after each iteration; `on_trace_ready(profile)` gets each cycle.
    `profile_memory` counts the bytes of each op's results, `with_flops` the arithmetic of products and
    convolutions, and `with_stack` notes the calling line.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool | None = None,
        experimental_config: None = None,
        acc_events: bool = False,
    ) -> None:
        if with_modules or experimental_config is not None:
            warnings.warn("profile: with_modules and experimental_config add nothing in davy", stacklevel=2)
        self.activities = set(activities or supported_activities())
        if self.activities != supported_activities():
            warnings.warn("profile: davy profiles only the CPU", stacklevel=2)
        self.schedule, self.on_trace_ready = schedule, on_trace_ready
        self.step_num, self.current_action = 0, ProfilerAction.NONE
        self.profiler = profiler.profile(
            ProfilerActivity.CPU in self.activities,
            record_shapes=record_shapes,
            profile_memory=profile_memory,
            with_stack=with_stack,
            with_flops=with_flops,
            acc_events=acc_events,
        )
        self._metadata: dict[str, Any] = {}
        self._step_range: _C._Range | None = None
        self._started = False

    def _change(self, action: ProfilerAction) -> None:
        before, self.current_action = self.current_action, ProfilerAction.NONE
        if self._step_range is not None:
            self._step_range.end()
        goes_on = before is ProfilerAction.RECORD and action in _RECORDING
        if before in _RECORDING and not goes_on:
            self.profiler.__exit__()
            if self.on_trace_ready is not None:
                self.on_trace_ready(self)
        if action in _RECORDING and not goes_on:
            self.profiler.__enter__()
        if action in _RECORDING and self.schedule is not None:
            self._step_range = _C._Range(f"ProfilerStep#{self.step_num}")
        self.current_action = action

    def start(self) -> None:
        """Begins, as entering the block does."""
        self._change(ProfilerAction.RECORD if self.schedule is None else self.schedule(self.step_num))
        self._started = True

    def step(self) -> None:
        """Says that the next iteration begins."""
        self.step_num += 1
        if self._started:
            self.start()

    def stop(self) -> None:
        """Ends, as leaving the block does."""
        self._started = False
        self._change(ProfilerAction.NONE)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def add_metadata(self, key: str, value: str) -> None:
        """Puts a text into the traces that are exported."""
        self._metadata[key] = value

    def add_metadata_json(self, key: str, value: str) -> None:
        """Puts a value, written as JSON, into the traces that are exported."""
        self._metadata[key] = json.loads(value)

    def events(self) -> EventList:
        """The events of the last cycle that has ended or, with `acc_events`, of all."""
        if not self.profiler._rows:
            raise AssertionError("profile: there are no events until a recorded block or cycle has ended")
        return self.profiler.function_events

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> EventList:
        """One sum for each name and, if asked, for each list of shapes and each calling line."""
        return self.events().key_averages(group_by_input_shape, group_by_stack_n)

    def export_stacks(self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total") -> None:
        """Writes each calling line with its microseconds, for flame graphs. It needs `with_stack`."""
        self.profiler.export_stacks(path, metric)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the events for Perfetto or `chrome://tracing`, compressed if the name ends in `.gz`."""
        self.events().export_chrome_trace(path, self._metadata)

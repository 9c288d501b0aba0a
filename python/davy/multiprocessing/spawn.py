"""Runs one function in several processes, which succeed or fail together."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from davy.multiprocessing._rank import Rank

__all__ = [
    "ProcessContext",
    "ProcessException",
    "ProcessExitedException",
    "ProcessRaisedException",
    "spawn",
    "start_processes",
]


class ProcessException(Exception):
    """The process of number `error_index` failed."""

    def __init__(self, msg: str, error_index: int, error_pid: int) -> None:
        super().__init__(msg, error_index, error_pid)
        self.msg, self.error_index, self.error_pid = msg, error_index, error_pid

    def __str__(self) -> str:
        return self.msg


class ProcessRaisedException(ProcessException):
    """A process raised an exception, whose traceback is in the message."""


class ProcessExitedException(ProcessException):
    """A process was killed, or exited with a status other than 0."""

    def __init__(
        self, msg: str, error_index: int, error_pid: int, exit_code: int, signal_name: str | None = None
    ) -> None:
        super().__init__(msg, error_index, error_pid)
        self.exit_code, self.signal_name = exit_code, signal_name
        self.args += (exit_code, signal_name)


class ProcessContext:
    """The processes of one `spawn`."""

    def __init__(self) -> None:
        self.processes: list[Any] = []
        self._ranks: list[Rank] = []

    def pids(self) -> list[int]:
        """By the processes' numbers."""
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Waits until one more has ended, and says whether all have.

        If one failed, the others get `grace_period` seconds, are then stopped, and its failure is raised.
        """
        from multiprocessing.connection import wait

        running = [process for process in self.processes if process.exitcode is None]
        if running and not any(process.exitcode for process in self.processes):
            ended = wait([process.sentinel for process in running], timeout)
            _join([process for process in running if process.sentinel in ended], 5)
        for index, process in enumerate(self.processes):
            if process.exitcode:
                self._stop(grace_period or 0)
                raise self._failure(index)
        if done := all(process.exitcode == 0 for process in self.processes):
            self._stop(0)
        return done

    def _failure(self, index: int) -> ProcessException:
        from davy.multiprocessing._errors import describe_exit, signal_name

        pid, code = self.processes[index].pid, self.processes[index].exitcode
        if report := self._ranks[index].report.read().decode():
            return ProcessRaisedException(f"process {index} raised an exception:\n{report}", index, pid)
        name = signal_name(-code) if code < 0 else None
        return ProcessExitedException(f"process {index} {describe_exit(code)}", index, pid, code, name)

    def _stop(self, grace: float) -> None:
        _join(self.processes, grace)
        for process in self.processes:
            process.terminate()
        _join(self.processes, 5)
        for process in self.processes:
            process.kill()
        for rank in self._ranks:
            rank.lifeline.cut()
        _join(self.processes, 5)


def _join(processes: Sequence[Any], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))


def start_processes(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Calls `fn(i, *args)` in `nprocs` new processes, and waits for them unless `join` is false."""
    from davy.multiprocessing._rank import Rank

    context = ProcessContext()
    try:
        for index in range(nprocs):
            context._ranks.append(rank := Rank(index, fn, args, daemon, start_method))
            context.processes.append(rank.process)
        while join and not context.join():
            pass
    except BaseException as error:
        # A terminal's Ctrl-C has reached the children too, and they may be cleaning up.
        context._stop(5 if isinstance(error, KeyboardInterrupt) else 0)
        raise
    return None if join else context


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Calls `fn(i, *args)` in `nprocs` new processes. A failure stops the others, and is raised."""
    return start_processes(fn, args, nprocs, join, daemon, start_method)

"""Tells a worker that cannot go on from one that is only slow, where Linux's `/proc` shows the difference."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from davy.multiprocessing._lifeline import THREAD_NAME

_FUTEX = {"x86_64": "202", "aarch64": "98"}.get(os.uname().machine)
# FUTEX_WAIT and FUTEX_WAIT_BITSET on either clock, with the flag that keeps other processes from waking them.
_PRIVATE_WAITS = (0x80, 0x89, 0x180, 0x189)


class Standstill(NamedTuple):
    """Two of these are equal only if no thread has run between them."""

    cause: str
    run_times: list[str]


def _waits_for_own_process(thread: Path) -> bool:
    number, *arguments = (thread / "syscall").read_text().split()
    return number == _FUTEX and int(arguments[1], 16) in _PRIVATE_WAITS and arguments[3] == "0x0"


def standstill(pid: int) -> Standstill | None:
    """None if the process runs, sleeps, or waits for input or another process; or if it cannot be seen."""
    process = Path(f"/proc/{pid}")
    try:
        everyone = sorted((process / "task").iterdir())
        threads = [each for each in everyone if (each / "comm").read_bytes() != THREAD_NAME.encode() + b"\n"]
        if b"\nState:\tT" in (process / "status").read_bytes():
            cause = "a signal has stopped it"
        elif all(map(_waits_for_own_process, threads)):
            cause = (
                "it is deadlocked, as each of its threads waits for another. A fork copies locks that are "
                "held, but not the threads behind them; multiprocessing_context='spawn' avoids that"
            )
        else:
            return None
        return Standstill(cause, [(each / "schedstat").read_text() for each in threads])
    except OSError:
        return None

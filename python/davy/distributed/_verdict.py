"""Decides from the keepers' reports whether a job has failed, when to stop it, and whose error came first."""

from __future__ import annotations

import dataclasses
import enum
import math
import signal
import time
from typing import Any

from davy.distributed._ending import CLEAN_UP
from davy.distributed._errors import name_ranks
from davy.multiprocessing._errors import describe_exit

# How long a failure that others may have caused waits for a true cause to turn up, in seconds.
_DOUBT = 3.0


class _Blame(enum.IntEnum):
    """The lowest is reported, and of those the earliest."""

    OWN = 0
    ABORT = 1  # as MPI may do when a peer dies in the middle of a transfer
    COMPLAINT = 2


@dataclasses.dataclass
class _Rank:
    stage: str = "started"
    status: int | None = None


@dataclasses.dataclass
class _Failure:
    text: str
    blame: _Blame
    status: int = 1
    time: float = dataclasses.field(default_factory=time.monotonic)


class Verdict:
    def __init__(self, size: int) -> None:
        self._ranks = [_Rank() for _ in range(size)]
        # By rank, in the order of their arrival. None stands for the job as a whole.
        self._failures: dict[int | None, _Failure] = {}
        self._join_timeout, self._join_deadline = math.inf, math.inf
        # What follows from stopping the job is no failure.
        self.is_sealed = False

    def hear(self, number: int, facts: dict[str, Any]) -> None:
        kind, who = facts["kind"], f"rank {number} on {facts['host']}"
        if kind == "raised":
            blame = _Blame.COMPLAINT if facts["is_complaint"] else _Blame.OWN
            self._add(number, f"{who} raised an exception:\n{facts['text'].rstrip()}", blame)
        elif kind == "ended":
            self._hear_end(number, who, facts["status"], facts["tail"])
        else:
            self._ranks[number].stage = kind
            if kind == "joining" and self._join_deadline == math.inf:
                self._join_timeout = facts["timeout"]
                self._join_deadline = time.monotonic() + self._join_timeout

    def _hear_end(self, number: int, who: str, status: int, tail: str) -> None:
        self._ranks[number].status = status
        if status and not self.is_sealed:
            # What a rank wrote before a signal has been shown, and is seldom the cause.
            words = f". It last wrote:\n{tail}" if tail and status > 0 else ""
            blame = _Blame.ABORT if status == -signal.SIGABRT else _Blame.OWN
            self._add(number, f"{who} {describe_exit(status)}{words}", blame)
            self._failures[number].status = status if status > 0 else 128 - status
        elif self._ranks[number].stage in ("joining", "joined"):
            self._add(
                number, f"{who} exited without waiting for the others, as os._exit does", _Blame.COMPLAINT
            )

    def _add(self, rank: int | None, text: str, blame: _Blame = _Blame.OWN) -> None:
        if not self.is_sealed:
            self._failures.setdefault(rank, _Failure(text, blame))

    def _check_joining(self) -> None:
        if not any(rank.stage == "joining" and rank.status is None for rank in self._ranks):
            return
        absent = [number for number, rank in enumerate(self._ranks) if rank.stage == "started"]
        if gone := [number for number in absent if self._ranks[number].status == 0]:
            self._add(None, f"{name_ranks(gone)} ended without calling init_process_group")
        elif time.monotonic() > self._join_deadline:
            cause = f"waiting for {name_ranks(absent)}" if absent else "since MPI could not connect the ranks"
            self._add(None, f"init_process_group timed out after {self._join_timeout:g} s, {cause}")

    def _first(self) -> tuple[int | None, _Failure]:
        return min(self._failures.items(), key=lambda item: item[1].blame)

    def running(self) -> list[int]:
        return [number for number, rank in enumerate(self._ranks) if rank.status is None]

    def is_tidy(self) -> bool:
        """Whether the keepers of the ranks that have ended exit by themselves."""
        return all(not rank.status and rank.stage in ("started", "finished") for rank in self._ranks)

    def is_time_to_stop(self) -> bool:
        self._check_joining()
        if not self._failures:
            return False
        rank, first = self._first()
        waited = time.monotonic() - first.time
        if first.blame != _Blame.OWN:
            return waited > _DOUBT
        return rank is None or self._ranks[rank].status is not None or waited > CLEAN_UP

    def conclude(self, otherwise: str) -> tuple[int, str]:
        """The job's exit status and its last words, which end with the first error."""
        own = {rank: failure for rank, failure in self._failures.items() if failure.blame == _Blame.OWN}
        if not own and all(rank.status == 0 for rank in self._ranks):
            return 0, ""
        if not self._failures:
            return 1, f"davy run: {otherwise}"
        _, first = self._first()
        later = [rank for rank in own if own[rank] is not first and rank is not None][:8]
        lines = [f"also, rank {rank}: {own[rank].text.splitlines()[-1]}" for rank in later]
        return first.status, "\n".join(f"davy run: {line}" for line in [*lines, first.text])

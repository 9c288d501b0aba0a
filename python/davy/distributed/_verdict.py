"""Decides from the keepers' reports whether a job has failed, when to stop it, and whose error came first."""

from __future__ import annotations

import dataclasses
import math
import time
from typing import Any

from davy.distributed._ending import CLEAN_UP
from davy.distributed._errors import name_ranks
from davy.multiprocessing._errors import describe_exit

# How long a complaint about other ranks waits for a true cause to turn up, in seconds.
_DOUBT = 3.0


@dataclasses.dataclass
class _Rank:
    host: str = ""
    stage: str = "started"
    status: int | None = None


@dataclasses.dataclass
class _Failure:
    rank: int | None
    text: str
    is_complaint: bool
    status: int | None = None
    time: float = dataclasses.field(default_factory=time.monotonic)


class Verdict:
    def __init__(self, size: int) -> None:
        self._ranks = [_Rank() for _ in range(size)]
        self._failures: list[_Failure] = []
        self._join_timeout, self._join_deadline = math.inf, math.inf
        self.is_sealed = False

    def hear(self, number: int, facts: dict[str, Any]) -> None:
        rank = self._ranks[number]
        rank.host, kind = facts["host"], facts["kind"]
        who = f"rank {number} on {rank.host}"
        if kind == "raised":
            self._add(number, f"{who} raised an exception:\n{facts['text'].rstrip()}", facts["is_complaint"])
        elif kind == "ended":
            rank.status = facts["status"]
            if rank.status:
                tail, how = facts["tail"], f"{who} {describe_exit(rank.status)}"
                # After a signal, what it wrote last has been shown, and is seldom the cause.
                self._add(
                    number, f"{how}. It last wrote:\n{tail}" if tail and rank.status > 0 else how, False
                )
                for failure in self._failures:
                    if failure.rank == number and not self.is_sealed:
                        failure.status = rank.status
            elif rank.stage in ("joining", "joined"):
                self._add(number, f"{who} exited without waiting for the others, as os._exit does", True)
        else:
            rank.stage = kind
            if kind == "joining" and self._join_deadline == math.inf:
                self._join_timeout = facts["timeout"]
                self._join_deadline = time.monotonic() + self._join_timeout

    def _add(self, rank: int | None, text: str, is_complaint: bool) -> None:
        if not self.is_sealed and all(failure.rank != rank for failure in self._failures):
            self._failures.append(_Failure(rank, text, is_complaint))

    def _check_joining(self) -> None:
        absent = [number for number, rank in enumerate(self._ranks) if rank.stage == "started"]
        if not any(rank.stage == "joining" for rank in self._ranks):
            return
        if gone := [number for number in absent if self._ranks[number].status == 0]:
            self._add(None, f"{name_ranks(gone)} ended without calling init_process_group", False)
        elif time.monotonic() > self._join_deadline:
            cause = f"waiting for {name_ranks(absent)}" if absent else "since MPI could not connect the ranks"
            self._add(None, f"init_process_group timed out after {self._join_timeout:g} s, {cause}", False)

    def _first(self) -> _Failure | None:
        return min(self._failures, key=lambda failure: failure.is_complaint, default=None)

    def running(self) -> list[int]:
        return [number for number, rank in enumerate(self._ranks) if rank.status is None]

    def is_tidy(self) -> bool:
        """Whether the keepers of the ranks that have ended exit by themselves."""
        return all(not rank.status and rank.stage in ("started", "finished") for rank in self._ranks)

    def is_time_to_stop(self) -> bool:
        self._check_joining()
        if (first := self._first()) is None:
            return False
        waited = time.monotonic() - first.time
        if first.is_complaint:
            return waited > _DOUBT
        return first.rank is None or self._ranks[first.rank].status is not None or waited > CLEAN_UP

    def conclude(self, otherwise: str) -> tuple[int, str]:
        """The job's exit status and its last words, which end with the first error."""
        if all(rank.status == 0 for rank in self._ranks) and all(
            each.is_complaint for each in self._failures
        ):
            return 0, ""
        if (first := self._first()) is None:
            return 1, f"davy run: {otherwise}"
        others = [each for each in self._failures if each is not first and not each.is_complaint]
        lines = [
            f"also, rank {each.rank}: {each.text.splitlines()[-1]}"
            for each in others
            if each.rank is not None
        ]
        status = first.status
        words = "\n".join(f"davy run: {line}" for line in [*lines[:8], first.text])
        return 1 if not status else status if status > 0 else 128 - status, words

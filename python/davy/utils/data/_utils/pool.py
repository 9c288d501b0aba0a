"""The loader's side of its workers. It has no thread, and watches for their deaths whenever it waits."""

from __future__ import annotations

import collections
import contextlib
import math
import multiprocessing
import os
import re
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from multiprocessing.connection import wait
from multiprocessing.util import Finalize
from typing import Any

from davy.multiprocessing._errors import describe_exit
from davy.multiprocessing._files import MemoryFile
from davy.multiprocessing._lifeline import Lifeline, keep_from_children
from davy.multiprocessing._parcel import Parcel
from davy.utils.data._utils.channel import Channel
from davy.utils.data._utils.packing import pack, unpack
from davy.utils.data._utils.serve import BATCH, BROKEN, END, SHOW_STACK, serve
from davy.utils.data._utils.standstill import Standstill, standstill
from davy.utils.data._utils.worker import Job

# A worker that computes, sleeps or waits for input may only be slow, so a long wait is just pointed out.
WARN_AFTER = 60.0
# One that cannot go on by itself is an error. Looks are counted and not seconds, since the loader may have
# been stopped along with it.
STUCK_AFTER_LOOKS = 20
_BETWEEN_LOOKS = 0.25
# For a worker to finish its batch and clean up, before it is killed.
_GRACE = 1.0


def _above_the_loop(stack: str) -> str:
    """Leaves out the frames of the worker's own loop, and those that a fork inherited."""
    return re.split(r'  File "[^\n]*_utils/serve\.py"', stack)[0]


class _Worker:
    def __init__(self, number: int, job: Job, context: Any) -> None:
        self.number, self.log, self.lifeline = number, MemoryFile(), Lifeline()
        self.channel, far = Channel.pair()
        self.channel.link.setblocking(False)
        keep_from_children(self.channel.link)
        # Replies that are due in this epoch, and those before them that are left from earlier ones.
        self.due = self.stale = 0
        self.starts_epoch = True
        self._last_look: Standstill | None = None
        self._equal_looks = 0
        with far.link, self.lifeline.handing_over():
            parcel = Parcel(job, "a DataLoader's dataset, collate_fn and worker_init_fn")
            arguments = (number, parcel, far, self.lifeline, self.log)
            self.process = context.Process(target=serve, args=arguments, daemon=True)
            self.process.start()

    def request(self, keys: Any) -> None:
        self.channel.send(pack((self.starts_epoch, keys)))
        self.due, self.starts_epoch = self.due + 1, False

    def has_reply(self) -> bool:
        self.channel.flush()
        while self.stale and self.channel.poll():
            self.channel.skip()
            self.stale -= 1
        return not self.stale and self.channel.poll()

    def __str__(self) -> str:
        return f"DataLoader worker {self.number} (pid {self.process.pid})"

    def death(self) -> RuntimeError:
        self.process.join(_GRACE)
        message = f"{self} {describe_exit(self.process.exitcode)}"
        if self.process.exitcode == -signal.SIGKILL:
            message += "; the system does that when it is out of memory"
        _, fatal, rest = self.log.read().decode(errors="replace").partition("Fatal")
        return RuntimeError(f"{message}\n{fatal}{_above_the_loop(rest)}".strip())

    def why_stuck(self) -> str | None:
        before, self._last_look = self._last_look, standstill(self.process.pid)
        self._equal_looks = self._equal_looks + 1 if before and before == self._last_look else 0
        return before.cause if before and self._equal_looks >= STUCK_AFTER_LOOKS else None

    def whereabouts(self) -> str:
        known = len(self.log.read())
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.process.pid, SHOW_STACK)
        seen = bytearray()
        for _ in range(25):
            time.sleep(0.02)
            before, seen = seen, self.log.read()[known:]
            if seen and seen == before:
                break
        threads = seen.decode(errors="replace").split("\n\n")
        stacks = [_above_the_loop(each) for each in threads if "_lifeline" not in each]
        return "It is at:\n" + "\n".join(stacks).rstrip() if seen else "It is stopped, or still starting."


def _stop(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.channel.close()
    deadline = time.monotonic() + _GRACE
    try:
        for worker in workers:
            worker.process.join(max(deadline - time.monotonic(), 0))
    finally:
        for worker in workers:
            worker.process.kill()
            worker.lifeline.cut()
            worker.log.discard()
    for worker in workers:
        worker.process.join(_GRACE)
    workers.clear()


class Pool:
    """Deals the keys of an epoch to the workers in turn, and collects their batches in the same turn."""

    def __init__(self, job: Job, context: Any, timeout: float, in_order: bool) -> None:
        self._timeout, self._in_order, self._owner = timeout, in_order, os.getpid()
        self._keys: Iterator[Any] = iter(())
        self._turns: collections.deque[_Worker] = collections.deque()
        self._lock = threading.RLock()
        self._fault: str | None = None
        self._workers: list[_Worker] = []
        # It also runs when this object is collected, and at exit before `multiprocessing` waits.
        self._finalizer = Finalize(self, _stop, [self._workers], exitpriority=10)
        with self._stopping_on_failure():
            for number in range(job.workers):
                self._workers.append(_Worker(number, job, context or multiprocessing))

    def are_usable(self) -> bool:
        return bool(self._workers) and self._owner == os.getpid()

    def stop(self) -> None:
        self._turns.clear()
        self._finalizer()

    @contextlib.contextmanager
    def _stopping_on_failure(self) -> Iterator[None]:
        """For steps that would leave the counts of messages wrong if they were cut short."""
        try:
            yield
        except BaseException as error:
            self._fault = repr(error)
            self.stop()
            raise

    def start_epoch(self, keys: Iterator[Any], prefetch: int) -> None:
        with self._lock, self._stopping_on_failure():
            self._keys, self._turns = keys, collections.deque(self._workers)
            for worker in self._workers:
                worker.stale, worker.due, worker.starts_epoch = worker.stale + worker.due, 0, True
            for _ in range(prefetch):
                if not all(self._request(worker) for worker in self._workers):
                    break

    def _request(self, worker: _Worker) -> bool:
        for keys in self._keys:
            worker.request(keys)
            return True
        return False

    def next_batch(self, keep_workers: bool) -> Any:
        if self._owner != os.getpid():
            raise RuntimeError(f"DataLoader: this iterator belongs to process {self._owner}; start a new one")
        with self._lock:
            if self._fault is not None:
                raise RuntimeError(f"DataLoader: the workers were stopped after {self._fault}")
            while busy := [worker for worker in self._turns if worker.due]:
                kind, value = self._collect(self._await(busy[:1] if self._in_order else busy))
                if kind == BATCH:
                    return value
                if kind != END:
                    try:
                        raise value
                    finally:
                        # A cycle through this frame would keep the workers alive.
                        del value
            if not keep_workers:
                self.stop()
            raise StopIteration

    def _collect(self, worker: _Worker) -> tuple[int, Any]:
        with self._stopping_on_failure():
            worker.due -= 1
            self._turns.remove(worker)
            parts = worker.channel.receive()
            try:
                kind, value = unpack(parts)
            except Exception as error:
                error.add_note(f"This happened in unpickling a batch from {worker}")
                raise
            if kind == END:
                worker.stale, worker.due = worker.due, 0
                return kind, None
            if kind == BROKEN:
                raise value.rebuild()
            self._turns.append(worker)
            self._request(worker)
            return kind, value if kind == BATCH else value.rebuild()

    def _await(self, candidates: list[_Worker]) -> _Worker:
        start, warned = time.monotonic(), False
        while True:
            for worker in candidates:
                if worker.has_reply():
                    return worker
            for worker in self._workers:
                if worker.channel.has_ended or not worker.process.is_alive():
                    if worker in candidates and worker.has_reply():
                        return worker
                    with self._stopping_on_failure():
                        raise worker.death()
            waited, worker = time.monotonic() - start, candidates[0]
            if self._timeout and waited >= self._timeout:
                raise RuntimeError(
                    f"DataLoader timed out after {self._timeout} seconds, waiting for worker {worker.number} "
                    f"(pid {worker.process.pid}). {worker.whereabouts()}"
                )
            if waited >= _BETWEEN_LOOKS and not self._timeout:
                self._refuse_stuck(candidates)
            if waited >= WARN_AFTER and not (warned or self._timeout):
                warned = True
                message = f"{worker} has sent nothing for {waited:.0f} s; timeout= would make that an error."
                warnings.warn(f"{message} {worker.whereabouts()}", RuntimeWarning, stacklevel=5)
            # A worker's own children can keep its sentinel open, so the wait has a limit.
            watched = [each.channel.link for each in candidates] + [
                each.process.sentinel for each in self._workers
            ]
            wait(watched, min(_BETWEEN_LOOKS, (self._timeout or math.inf) - waited))

    def _refuse_stuck(self, candidates: list[_Worker]) -> None:
        for worker in candidates:
            if cause := worker.why_stuck():
                with self._stopping_on_failure():
                    raise RuntimeError(f"{worker} is stuck: {cause}. {worker.whereabouts()}")

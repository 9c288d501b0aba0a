"""Keeps the calls of this process moving, and finds out who is to blame when one does not.

MPI moves data only while it is being called. So every call is a generator of non-blocking requests, and
`poll` advances them all. A thread that waits for a result polls; when none does, the communication thread
does. No call blocks inside MPI, so timeouts and Ctrl-C work, and one group cannot hold up another.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from davy.distributed._errors import Disagreement, DistBackendError, name_ranks
from davy.distributed._work import Work

if TYPE_CHECKING:
    from davy.distributed._channel import Channel

# In seconds: how often notices are read, how long an answer may take, and how long a waiter spins.
_NOTICE_INTERVAL, _PATIENCE, _SPIN = 0.05, 1.0, 0.01


class Engine:
    def __init__(self, mpi: Any, find_loss: Callable[[], str | None]) -> None:
        self.mpi, self.lock = mpi, threading.RLock()
        self.channels: dict[int, Channel] = {}
        self.unseen_failures: list[Work] = []
        self._pid, self._find_loss = os.getpid(), find_loss
        self._active: list[Work] = []
        # MPI may still write to the buffers of these.
        self._abandoned: list[Work] = []
        self._waiters, self._has_work, self._is_closed = 0, threading.Event(), False
        self._notices = mpi.COMM_WORLD.Dup()
        self._notices.Set_errhandler(mpi.ERRORS_RETURN)
        self._sent: list[Any] = []
        self._read_at = 0.0
        self._departed: dict[int, tuple[float, dict[int, int], bool]] = {}
        self._loss: str | None = None
        self._has_failed_peer = False
        threading.Thread(target=self._serve, name="davy-communication", daemon=True).start()

    def submit(self, work: Work, is_collective: bool) -> Work:
        if os.getpid() != self._pid or self._is_closed:
            raise RuntimeError(
                f"{work._name}: a forked child, or a process that is ending, cannot communicate"
            )
        channel = work._channel
        with self.lock:
            if is_collective:
                if channel.failure is not None:
                    message = f"{work._name}: the group cannot be used after this error: {channel.failure!r}"
                    raise DistBackendError(message) from channel.failure
                channel.issued = work._number = channel.issued + 1
                channel.queue.append(work)
            if not is_collective or len(channel.queue) == 1:
                self._active.append(work)
                self._advance(work)
        return work

    def release(self, channel: Channel) -> None:
        """Gives back its communicator, of which MPI has only some thousands, unless calls still use it."""
        if os.getpid() == self._pid:
            with self.lock:
                if not self._is_closed and all(
                    work._channel is not channel for work in self._active + self._abandoned
                ):
                    channel.comm.Free()

    def run_in_background(self) -> None:
        self._has_work.set()

    def wait(self, work: Work) -> None:
        self._waiters += 1
        try:
            while not work._is_done:
                self.poll()
                if not work._is_done:
                    self._pause(_SPIN)
        finally:
            self._waiters -= 1
            if self._active:
                self._has_work.set()
        if work._error is not None:
            if work in self.unseen_failures:
                self.unseen_failures.remove(work)
            raise work._error

    def poll(self) -> None:
        with self.lock:
            if self._is_closed:
                return
            for work in self._active[:]:
                self._advance(work)
            if (now := time.monotonic()) > self._read_at + _NOTICE_INTERVAL:
                self._read_at = now
                try:
                    self._read_notices(now)
                except self.mpi.Exception as error:
                    self._loss = f"MPI reported an error: {error}"
                for work in self._active[:]:
                    if why := self._diagnose(work, now):
                        rank = work._channel.ranks[work._channel.rank]
                        self._end(work, DistBackendError(f"{work._name} failed on rank {rank}: {why}"))

    def _pause(self, spin: float) -> None:
        still = time.monotonic() - max((work._moved_at for work in self._active[:]), default=0)
        if still < spin:
            os.sched_yield()
        else:
            time.sleep(0.0001 if still < 1 else 0.001)

    def _serve(self) -> None:
        while not self._is_closed:
            if self._active and not self._waiters:
                self._pause(0)
            else:
                self._has_work.wait(2 * _NOTICE_INTERVAL)
                self._has_work.clear()
            if not self._waiters:
                self.poll()

    def _advance(self, work: Work) -> None:
        is_stepping = False
        try:
            while not work._is_done and self.mpi.Request.Testall(work._requests):
                is_stepping = True
                work._requests, work._moved_at, work._asked_at = next(work._steps), time.monotonic(), None
                is_stepping = False
        except StopIteration as stop:
            work._value = stop.value
            self._end(work, None)
        except self.mpi.Exception as error:
            self._end(work, DistBackendError(f"{work._name}: MPI reported an error: {error}"))
        except BaseException as error:
            # What a signal handler raises between two steps leaves the call whole.
            if is_stepping:
                self._end(work, error)
            if not (is_stepping and isinstance(error, Exception)):
                raise

    def _end(self, work: Work, error: BaseException | None) -> None:
        channel = work._channel
        self._active.remove(work)
        work._error, work._is_done = error, True
        is_sound = error is None or isinstance(error, Disagreement)
        if error is not None:
            self.unseen_failures.append(work)
        if not is_sound:
            self._abandon(work)
        if work._number is None:
            return
        channel.queue.popleft()
        if not is_sound:
            channel.failure = error
            while channel.queue:
                later = channel.queue.popleft()
                later._error, later._is_done = error, True
        elif channel.queue:
            channel.queue[0]._moved_at = time.monotonic()
            self._active.append(channel.queue[0])

    def _abandon(self, work: Work) -> None:
        self._abandoned.append(work)
        for request in work._requests if work._is_receiving else ():
            if request:
                request.Cancel()
                request.Test()

    def _diagnose(self, work: Work, now: float) -> str | None:
        """Why the call will never end, if that is known."""
        channel, still = work._channel, now - work._moved_at
        others = [at for at in range(channel.size) if at != channel.rank]

        def named(places: list[int]) -> str:
            return name_ranks([channel.ranks[at] for at in places])

        if self._loss is not None:
            return self._loss
        peers = others if work._peer is None else [work._peer]
        gone = [at for at in peers if self._has_left(work, channel.processes[at], now)]
        if gone and (work._number is not None or gone == peers):
            return f"{named(gone)} came to the end of the program without making the matching call"
        if still < work._timeout and work._asked_at is None:
            return None
        if work._number is None and not work._is_awaited:
            return None  # an `irecv` may stand open all through a run
        late = f"timed out after {work._timeout:g} s"
        if work._number is None:
            return f"it {late}, waiting for {'any rank' if work._peer is None else named(peers)}"
        if work._asked_at is None:
            work._asked_at = now
            self._tell([channel.processes[at] for at in others], "where", channel.key)
        if len(work._answers) < len(others) and now < work._asked_at + _PATIENCE:
            return None
        if stalled := [at for at in others if work._answers.get(channel.processes[at], 0) < work._number]:
            return f"it {late}, waiting for {named(stalled)}"
        return f"it {late}, although {named(others)} had made the call too"

    def _has_left(self, work: Work, process: int, now: float) -> bool:
        if process not in self._departed:
            return False
        since, issued, is_listening = self._departed[process]
        if work._number is not None:
            return issued.get(work._channel.key, 0) < work._number
        # A message that was sent may still be on its way.
        is_overdue = now > max(since, work._moved_at) + 3 * _PATIENCE
        return is_overdue and (work._channel.awaits_sender(work) if work._is_receiving else not is_listening)

    def _tell(self, processes: Any, *notice: Any) -> None:
        own = self._notices.rank
        self._sent += [self._notices.issend((own, *notice), to) for to in processes if to != own]

    def _read_notices(self, now: float) -> None:
        self._loss = self._loss or self._find_loss()
        self._sent = [request for request in self._sent if not request.Test()]
        # A probe may only fetch the message that the next one finds.
        while message := self._notices.improbe() or self._notices.improbe():
            match message.recv():
                case sender, "where", key:
                    channel = self.channels.get(key)
                    self._tell(
                        [sender], "here", key, channel.issued if channel and not channel.failure else 0
                    )
                case sender, "here", key, issued:
                    if (channel := self.channels[key]).queue:
                        channel.queue[0]._answers[sender] = issued
                case sender, "left", issued, is_listening:
                    self._departed[sender] = now, issued, is_listening
                case _, "failed":
                    self._has_failed_peer = True

    def leave(self) -> bool:
        """Waits until all ranks are ending, and says whether MPI can be finalised: not if one has failed."""
        began, has_told = time.monotonic(), False

        def until(is_done: Callable[[], bool]) -> bool:
            nonlocal has_told
            while not (self._has_failed_peer or self._loss):
                with self.lock:
                    if is_done():
                        return True
                    self.poll()
                    # Ranks mostly end together, and then need no message from each to each.
                    if not has_told and time.monotonic() > began + _PATIENCE / 2:
                        has_told = True
                        issued = {key: channel.issued for key, channel in self.channels.items()}
                        is_listening = any(work._is_receiving for work in self._active)
                        self._tell(range(self._notices.size), "left", issued, is_listening)
                time.sleep(0.01 if has_told else 0.001)
            return False

        def meet() -> bool:
            with self.lock:
                request = self._notices.Ibarrier()
            return until(request.Test)

        if not (until(lambda: all(work._number is None for work in self._active)) and meet()):
            return False
        has_told = True
        if not (until(lambda: not self._sent) and meet()):
            return False
        with self.lock:
            self._is_closed = True
            for work in self._active:
                self._abandon(work)
        return True

    def give_up(self) -> None:
        """Releases the ranks that wait in `leave`, whose exit status may be the true cause."""
        with self.lock:
            self._is_closed = True
            self._tell(self._departed, "failed")
            deadline = time.monotonic() + _PATIENCE
            while self._departed and not self.mpi.Request.Testall(self._sent) and time.monotonic() < deadline:
                time.sleep(0.001)

"""Makes the calls in forked processes, under a cap on memory and a watchdog, and gathers what they find."""

import functools
import json
import mmap
import os
import re
import resource
import signal
import tempfile
import time
import traceback
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import davy
from sweep import trial
from sweep.drawing import draw
from sweep.trial import Outcome

MEMORY_CAP = 1 << 30
# A deadlock uses no CPU time, so it shows as a worker that sleeps for this many seconds within one call.
ASLEEP_SECONDS = 10
POLL_SECONDS = 0.005
HARMLESS = (Outcome.SUCCEEDED, Outcome.REFUSED, Outcome.CUT_SHORT)
OUTCOMES = list(Outcome)


class Report:
    def __init__(self, targets, seed):
        self.targets, self.seed, self.seconds = targets, seed, 0.0
        # How often each target had each outcome.
        self.counts = np.zeros((len(targets), len(OUTCOMES)), "int64")
        self.faults = defaultdict(list)

    def add(self, number, outcome, detail):
        """Calls that fail at one line of Rust, or in one way in one op, count as one fault."""
        call = draw(self.targets, self.seed, number)
        place = re.search(r"panicked at (\S+):", detail)
        cause = place[1] if place else call.target.name.rpartition(".")[2]
        self.faults[outcome, cause].append((number, call, " ".join(detail.split())[:300]))

    def total(self, outcome):
        return int(self.counts[:, OUTCOMES.index(outcome)].sum())

    def _names(self, chosen):
        return Counter({self.targets.all[at].name: int(chosen[at]) for at in np.flatnonzero(chosen)})

    def text(self, verbose=False):
        lines, calls = [], int(self.counts.sum())
        for (outcome, cause), found in self.faults.items():
            number, call, detail = min(found, key=lambda each: len(str(each[1])))
            lines += [
                f"{outcome.value}: {cause}, {len(found)} times; --replay {number}",
                f"  {call}",
                f"  {detail}",
            ]
        if verbose:
            succeeded, refused, cut_short = self.counts[:, :3].T
            lines.append(f"cut short: {dict(self._names(cut_short).most_common(40))}")
            lines.append(f"always refused: {' '.join(self._names(refused * (succeeded == 0)))}")
        build = "debug" if davy._C._is_debug_build() else "release"
        shares = ", ".join(f"{self.total(each) / max(calls, 1):.1%} {each.value}" for each in HARMLESS)
        lines.append(
            f"{calls} calls of {len(self.targets)} targets on the {build} build with seed {self.seed}, "
            f"in {self.seconds:.0f} s of CPU time: {shares}, {len(self.faults)} faults"
        )
        return "\n".join(lines)


def _prepare():
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    davy._C._defer_everything(True)
    davy.set_num_threads(2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MEMORY_CAP,) * 2)


class Worker:
    """Makes the calls with the given numbers. After one that ends its process, a new one takes the rest."""

    def __init__(self, report, numbers):
        self.report, self.numbers = report, numbers
        self.rows = {target: row for row, target in enumerate(report.targets.all)}
        # The number of the call in flight, whether it is light, and then the counts.
        self.shared = memoryview(mmap.mmap(-1, 8 * (2 + report.counts.size))).cast("q")
        self.findings, self.errors = (tempfile.TemporaryFile("a+b", buffering=0) for _ in range(2))  # noqa: SIM115
        self._start()

    def _start(self):
        self.shared[0], self.asleep = self.numbers.start, (None, 0.0)
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.dup2(self.errors.fileno(), 2)
                _prepare()
                self._work()
            except BaseException:
                os.write(2, traceback.format_exc()[-300:].encode())
            finally:
                os._exit(0)

    def _counter(self, call, outcome):
        return 2 + self.rows[call.target] * len(OUTCOMES) + OUTCOMES.index(outcome)

    def _allow(self, call, seconds):
        self.shared[1] = seconds == trial.HANG_SECONDS
        # An op that is known to hang is not waited for in full again.
        return (
            min(seconds, trial.LARGE_SECONDS) if self.shared[self._counter(call, Outcome.HANG)] else seconds
        )

    def _work(self):
        for number in self.numbers:
            self.shared[0] = number
            call = draw(self.report.targets, self.report.seed, number)
            outcome, error = trial.attempt(call, functools.partial(self._allow, call))
            self._record(number, call, outcome, error)
        self.shared[0] = -1

    def _record(self, number, call, outcome, cause):
        self.shared[self._counter(call, outcome)] += 1
        if outcome not in HARMLESS:
            self.errors.seek(0)
            printed = self.errors.read().decode(errors="replace").partition("note: run with")[0]
            self.errors.truncate(0)
            self.findings.write(json.dumps([number, outcome.value, printed or repr(cause)]).encode() + b"\n")

    def _is_deadlocked(self):
        state = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[0]
        if state != "S" or self.asleep[0] != self.shared[0]:
            self.asleep = self.shared[0], time.monotonic()
        return time.monotonic() - self.asleep[1] > ASLEEP_SECONDS

    def poll(self, thoroughly):
        """Whether there are calls left."""
        if deadlocked := thoroughly and self._is_deadlocked():
            os.kill(self.pid, signal.SIGKILL)
        pid, status, usage = os.wait4(self.pid, 0 if deadlocked else os.WNOHANG)
        if pid == 0:
            return True
        self.pid = None
        self.report.seconds += usage.ru_utime + usage.ru_stime
        if (number := self.shared[0]) >= 0:
            code, outcome = os.waitstatus_to_exitcode(status), Outcome.CRASH
            if deadlocked or code == -signal.SIGPROF:
                outcome = Outcome.HANG if deadlocked or self.shared[1] else Outcome.CUT_SHORT
            call = draw(self.report.targets, self.report.seed, number)
            self._record(number, call, outcome, signal.Signals(-code) if code < 0 else f"exit status {code}")
            self.numbers = range(number + self.numbers.step, self.numbers.stop, self.numbers.step)
            self._start()
            return True
        self.report.counts += np.reshape(self.shared[2:], self.report.counts.shape)
        self.findings.seek(0)
        for number, outcome, detail in map(json.loads, self.findings.read().splitlines()):
            self.report.add(number, Outcome(outcome), detail)
        return False

    def close(self):
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
        self.findings.close()
        self.errors.close()


def sweep(targets, seed, calls, jobs=1):
    report = Report(targets, seed)
    busy = workers = [Worker(report, range(job, calls, jobs)) for job in range(jobs)]
    try:
        polls = 0
        while busy := [worker for worker in busy if worker.poll(thoroughly=polls % 50 == 0)]:
            polls += 1
            time.sleep(POLL_SECONDS)
    finally:
        for worker in workers:
            worker.close()
    return report


def replay(targets, seed, number):
    """Makes one call in this process, where a debugger can watch it."""
    call = draw(targets, seed, number)
    print(call, flush=True)
    _prepare()
    outcome, error = trial.attempt(call, lambda seconds: 0)
    if error is not None:
        traceback.print_exception(error)
    print(outcome.value)
    return outcome not in HARMLESS

"""`davy run --nproc`: starts a keeper for each rank through `mpiexec`, and has the last word on a failure."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import ipaddress
import math
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

from davy.distributed import _environment, _keeper, _library
from davy.distributed._errors import name_ranks
from davy.distributed._verdict import Verdict

# In seconds, from the signal that asks the ranks to stop to the one that kills them.
_AFTER_FAILURE, _AFTER_SIGNAL = 3.0, 30.0
_SET_PARENT_DEATH_SIGNAL = 1
# `mpiexec` hands a host's name to ssh and to a shell, so it can hold nothing that either would interpret.
_HOST = re.compile(r"(\w[\w.-]*)(?::([1-9][0-9]{0,5}))?", re.ASCII)


def share_out(nproc: int | None, hosts: str | None) -> dict[str, int]:
    """The number of ranks on each host."""
    if hosts is None:
        return {"localhost": nproc or 1}
    counts: dict[str, int] = {}
    for entry in hosts.split(","):
        if (match := _HOST.fullmatch(entry.strip())) is None:
            raise ValueError(f"--hosts takes names such as a,b or a:4,b:2, and {entry!r} is not one")
        if match[1] in counts:
            raise ValueError(f"--hosts names {match[1]} twice; {match[1]}:2 puts two ranks there")
        counts[match[1]] = int(match[2] or 0)
    open_hosts = [host for host, count in counts.items() if not count]
    left = len(open_hosts) if nproc is None else nproc - sum(counts.values())
    if left < len(open_hosts) or (left and not open_hosts):
        raise ValueError(f"--nproc counts the ranks of all hosts, and {nproc} does not fit --hosts {hosts}")
    for at, host in enumerate(open_hosts):
        counts[host] = left // len(open_hosts) + (at < left % len(open_hosts))
    return counts


def _own_address(hosts: Sequence[str]) -> str | None:
    """The address by which the hosts reach this machine, whose name they may not know."""
    for host in hosts:
        with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((host, 22))  # looks up a route, and sends nothing
            own, other = probe.getsockname()[0], probe.getpeername()[0]
            if own != other and not ipaddress.ip_address(own).is_loopback:
                return own
    return None


class _Mpiexec(NamedTuple):
    command: list[str]
    # The descriptor at which the ranks find the standard input: 0 if `mpiexec` has to carry it.
    stdin: int = 0


def _mpiexec(hosts: dict[str, int]) -> _Mpiexec:
    program = _library.launcher()
    about = subprocess.run([program, "--version"], capture_output=True, text=True, errors="replace").stdout
    command = [program, "-n", str(sum(hosts.values()))]
    listed = ",".join(f"{host}:{count}" for host, count in hosts.items())
    if "Open MPI" in about or "OpenRTE" in about:
        prefix = os.path.dirname(os.path.dirname(program))
        if os.path.exists(library := os.path.join(prefix, "lib", _library.OPEN_MPI_LIBRARY)):
            os.environ.setdefault("MPI4PY_LIBMPI", library)
        names = [name for name in os.environ if name.isidentifier() and not name.startswith("OMPI_")]
        passed = [word for name in names for word in ("-x", name)]
        return _Mpiexec([*command, "--host", listed, "--oversubscribe", "--bind-to", "none", *passed])
    if list(hosts) == ["localhost"]:
        # MPICH's reads ahead, and dies if the rank does not keep up. But it passes descriptors on.
        stdin = os.dup(0) if "HYDRA" in about and sys.stdin is not None else 0
        return _Mpiexec([*command, "-hosts", listed, "-launcher", "fork"], stdin)
    own = None if "HYDRA_IFACE" in os.environ else _own_address(list(hosts))
    return _Mpiexec([*command, "-hosts", listed, *(["-localhost", own] if own else [])])


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


class _Stream:
    """Takes the keepers' reports out of the standard error stream, and shows the rest."""

    def __init__(self, mark: str, verdict: Verdict) -> None:
        self._verdict, self._start = verdict, f"\0{mark} ".encode()
        self._report = re.compile(re.escape(self._start) + rb"(\d+) (\S+)\n")
        self._pieces: dict[int, bytes] = collections.defaultdict(bytes)
        self._held, self._is_mid_line = b"", False

    def take(self, data: bytes) -> None:
        text = self._report.sub(self._hear, self._held + data)
        cut = text.rfind(b"\0")
        is_unfinished = cut >= 0 and self._start.startswith(text[cut : cut + len(self._start)])
        shown, self._held = (
            (text[:cut], text[cut:]) if is_unfinished and b"\n" not in text[cut:] else (text, b"")
        )
        if shown:
            self._is_mid_line = not shown.endswith(b"\n")
            sys.stderr.buffer.write(shown)
            sys.stderr.buffer.flush()

    def _hear(self, match: re.Match[bytes]) -> bytes:
        self._pieces[rank := int(match[1])] += match[2]
        if match[2].endswith(b"."):
            self._verdict.hear(rank, _keeper.decode(self._pieces.pop(rank)[:-1]))
        return b""

    def end_line(self) -> None:
        if self._is_mid_line:
            print(file=sys.stderr)


def _attempt(mpiexec: _Mpiexec, command: list[str], size: int, signals: list[int]) -> tuple[int, str]:
    mark, verdict = os.urandom(8).hex(), Verdict(size)
    # Encoded, since `mpiexec` gives a meaning to some arguments, such as ":".
    job = _keeper.encode({"command": command, "folder": os.getcwd(), "mark": mark, "stdin": mpiexec.stdin})
    pieces = [job[start : start + 8000] for start in range(0, len(job), 8000)]
    keeper = [sys.executable, "-P", "-m", _keeper.__name__, *pieces]
    # In a session of its own, it gets a terminal's Ctrl-C once, from here.
    process = subprocess.Popen(
        [*mpiexec.command, *keeper],
        stdin=subprocess.DEVNULL if mpiexec.stdin else None,
        stderr=subprocess.PIPE,
        pass_fds=[mpiexec.stdin] if mpiexec.stdin else [],
        start_new_session=True,
        preexec_fn=_end_with_parent,
    )
    assert process.stderr is not None
    errors, stream, deadline, forwarded = process.stderr.fileno(), _Stream(mark, verdict), math.inf, 0
    try:
        while time.monotonic() < deadline:
            if select.select([errors], [], [], 0.05)[0]:
                if not (data := os.read(errors, 1 << 16)):
                    break
                stream.take(data)
            elif process.poll() is not None:
                break
            now = time.monotonic()
            if len(signals) > forwarded:
                process.send_signal(signal.SIGINT if signals[-1] == signal.SIGINT else signal.SIGTERM)
                deadline, forwarded = min(deadline, now + (0 if forwarded else _AFTER_SIGNAL)), len(signals)
            if not verdict.running():
                deadline = min(deadline, now + (_AFTER_FAILURE if verdict.is_tidy() else 0.1))
            elif not (signals or verdict.is_sealed) and verdict.is_time_to_stop():
                verdict.is_sealed, deadline = True, now + _AFTER_FAILURE
                process.terminate()
        else:
            process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_AFTER_FAILURE)
    finally:
        process.kill()
        process.wait()
        process.stderr.close()
    if silent := verdict.running():
        time.sleep(0.3)  # their keepers notice that mpiexec is gone, and kill them
    stream.end_line()
    fate = f"{name_ranks(silent)} did not report" if silent else "a rank failed"
    return verdict.conclude(f"mpiexec ended with status {process.returncode}, and {fate}")


def launch(command: list[str], hosts: dict[str, int], max_restarts: int) -> int:
    """Runs `command` once for each rank, and returns the job's exit status."""
    if (place := _environment.launched_place()) is not None and place.size > 1:
        raise RuntimeError(
            f"this is already one of {place.size} ranks of mpiexec or srun, so leave out --nproc"
        )
    _environment.forget_process_manager()
    first = next(iter(hosts))
    defaults = {"MASTER_ADDR": "127.0.0.1" if first == "localhost" else first, "MASTER_PORT": "29500"}
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    os.environ.update(
        TORCHELASTIC_RUN_ID=os.urandom(8).hex(),
        TORCHELASTIC_MAX_RESTARTS=str(max_restarts),
        TORCHELASTIC_RESTART_COUNT="0",
    )
    mpiexec = _mpiexec(hosts)
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: signals.append(number))
    for restart in range(max_restarts + 1):
        os.environ["TORCHELASTIC_RESTART_COUNT"] = str(restart)
        status, words = _attempt(mpiexec, command, sum(hosts.values()), signals)
        if words:
            print(words, file=sys.stderr, flush=True)
        if not status or signals or restart == max_restarts:
            break
        print(
            f"davy run: starting again, restart {restart + 1} of {max_restarts}", file=sys.stderr, flush=True
        )
    return 128 + signals[0] if status and signals else status

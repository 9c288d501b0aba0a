"""What `davy run --nproc` has `mpiexec` start for each rank. It runs the program and reports how that ends.

Reports travel inside the standard error stream, which `mpiexec` carries from every machine.
"""

from __future__ import annotations

import array
import base64
import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import subprocess
import sys
import termios
import time
from typing import Any

from davy.distributed import _ending, _environment, _shared_files

# A write to a pipe of up to 4,096 bytes is never torn.
_PIECE, _TAIL_BYTES, _TAIL_LINES = 3000, 1 << 14, 40


def encode(value: Any) -> str:
    return base64.b64encode(json.dumps(value).encode()).decode()


def decode(text: str | bytes) -> Any:
    return json.loads(base64.b64decode(text))


def _write(data: bytes) -> None:
    sys.stderr.buffer.write(data)
    sys.stderr.buffer.flush()


def _wait_until_read(descriptor: int) -> None:
    unread, deadline = array.array("i", [0]), time.monotonic() + 2
    with contextlib.suppress(OSError):
        while fcntl.ioctl(descriptor, termios.FIONREAD, unread) == 0 and unread[0]:
            if time.monotonic() > deadline:
                return
            time.sleep(0.002)


class _Keeper:
    def __init__(self, mark: str, rank: int) -> None:
        self.mark, self.rank, self.parent = mark, rank, os.getppid()
        self.stage, self.tail, self.unread = "started", b"", b""

    def report(self, facts: dict[str, Any]) -> None:
        """Writes into an empty pipe, so that `mpiexec` cannot cut a piece in two."""
        if facts["kind"] in ("joining", "joined", "finished"):
            self.stage = facts["kind"]
        text = encode(facts | {"host": socket.gethostname()}) + "."
        _wait_until_read(1)
        for start in range(0, len(text), _PIECE):
            _wait_until_read(2)
            _write(f"\0{self.mark} {self.rank} {text[start : start + _PIECE]}\n".encode())

    def end_if_orphaned(self) -> None:
        if os.getppid() != self.parent:
            os.killpg(0, signal.SIGKILL)

    def relay(self, errors: int, notes: int, open_ends: list[int], timeout: float) -> bool:
        ready = select.select(open_ends, [], [], timeout)[0]
        for end in ready:
            if not (data := os.read(end, 1 << 16)):
                open_ends.remove(end)
            elif end == errors:
                self.tail = (self.tail + data)[-_TAIL_BYTES:]
                _write(data)
            else:
                *lines, self.unread = (self.unread + data).split(b"\n")
                for line in lines:
                    self.report(json.loads(line))
        return bool(ready)

    def run(self, command: list[str], stdin: int) -> None:
        (errors, errors_end), (notes, notes_end) = os.pipe(), os.pipe()
        os.set_inheritable(notes_end, True)
        os.environ[_ending.KEEPER] = f"{os.getpid()}:{notes_end}"
        # The program inherits the launcher's connection, through which MPI starts.
        program = subprocess.Popen(command, stdin=stdin, stderr=errors_end, close_fds=False)
        os.close(errors_end)
        os.close(notes_end)
        open_ends, files = [errors, notes], set()
        while program.poll() is None:
            self.relay(errors, notes, open_ends, 0.1 if open_ends else 0.005)
            if self.stage == "joining":  # it may wait there for a rank that fails
                files |= _shared_files.mapped_by(program.pid)
            self.end_if_orphaned()
        _shared_files.remove(files)
        # Its children may keep the pipes open, and go on writing.
        for _ in range(8):
            self.relay(errors, notes, open_ends, 0)
        tail = "\n".join(self.tail.decode(errors="replace").rstrip().split("\n")[-_TAIL_LINES:])
        self.report({"kind": "ended", "status": program.returncode, "tail": tail})
        # At an untidy exit `mpiexec` would kill the other ranks and print its own account. That is the
        # launcher's to decide.
        while program.returncode or self.stage in ("joining", "joined"):
            time.sleep(0.1)
            self.end_if_orphaned()


def main() -> None:
    job, place = decode("".join(sys.argv[1:])), _environment.launched_place()
    if place is None:
        sys.exit("davy run: this mpiexec does not tell a process its rank as MPICH's and Open MPI's do")
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    # Signals reach the whole process group, so the program gets its own.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    os.chdir(job["folder"])
    _environment.export(place)
    # A terminal serves a debugger on any rank. What `mpiexec` gives the other ranks may never end.
    stdin = job["stdin"] if place.rank == 0 or os.isatty(job["stdin"]) else subprocess.DEVNULL
    try:
        _Keeper(job["mark"], place.rank).run(job["command"], stdin)
    except BrokenPipeError:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()

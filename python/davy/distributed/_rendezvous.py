"""Brings together processes that no MPI launcher has started, such as those of `spawn`.

Rank 0 starts `_registrar` at the master's address. It plays the launcher's part in MPI's start, and no more.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from davy.distributed._errors import DistNetworkError, DistStoreError, name_ranks

_LOOPBACK = "127.0.0.1"
_Address = tuple[str, int]


class Watch:
    """The connection on which the registrar says that a rank has died."""

    def __init__(self, connection: socket.socket, is_on_one_machine: bool) -> None:
        self._connection, self.is_on_one_machine = connection, is_on_one_machine
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)

    def leave_word(self, error: str) -> None:
        """Has the other ranks told why this one is about to die."""
        with contextlib.suppress(OSError):
            self._connection.sendall(" ".join(error.split())[:500].encode(errors="replace") + b"\n")

    def find_loss(self) -> str | None:
        if not self._poller.poll(0):
            return None
        with contextlib.suppress(OSError):
            if news := self._connection.recv(4096).decode(errors="replace").strip():
                return news
        return "the connection to the machine of rank 0 was lost"


def _master(method: str) -> _Address:
    url = urlsplit(method)
    is_named = url.scheme == "tcp"
    host, port = (url.hostname, url.port) if is_named else map(os.environ.get, ("MASTER_ADDR", "MASTER_PORT"))
    if not (host and str(port).isdecimal() and 0 < int(str(port)) < 65536):
        source = repr(method) if is_named else "MASTER_ADDR and MASTER_PORT"
        raise ValueError(
            f"init_process_group: {source} must give a host and a port, not {host!r} and {port!r}; "
            "or start the program with `davy run --nproc N`, mpiexec or `srun --mpi=pmi2`"
        )
    return _LOOPBACK if host == "localhost" else str(host), int(str(port))


def _listen(host: str, port: int, size: int, timeout: float) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # A machine often knows its own name by another address than the others do.
    own = host if host.startswith("127.") or host == "::1" else ""
    try:
        server = socket.create_server((own, port), family=family, backlog=2 * size)
    except OSError as error:
        raise DistNetworkError(f"init_process_group: rank 0 cannot listen on port {port}: {error}") from None
    with server:
        program = os.path.join(os.path.dirname(__file__), "_registrar.py")
        command = [sys.executable, "-I", "-S", program, str(server.fileno()), str(size), str(timeout)]
        quiet = subprocess.DEVNULL
        subprocess.run(command, pass_fds=[server.fileno()], stdin=quiet, stdout=quiet, check=True)
        return server.getsockname()[1]


def _posted(path: Path) -> _Address:
    try:
        host, port = json.loads(path.read_bytes())
    except ValueError:
        raise FileNotFoundError(f"{path} holds no address") from None
    if host != socket.gethostname():
        raise DistNetworkError(f"init_process_group: file:// serves one machine, but rank 0 is on {host}")
    return _LOOPBACK, port


def _connect(find: Callable[[], _Address], timeout: float) -> socket.socket:
    deadline = time.monotonic() + timeout
    while True:
        try:
            connection = socket.create_connection(find(), min(timeout, 10))
        except OSError as error:
            if time.monotonic() > deadline:
                message = f"init_process_group timed out after {timeout:g} s, waiting for rank 0: {error}"
                raise DistNetworkError(message) from None
            time.sleep(0.05)
        else:
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection


def meet(method: str, rank: int, size: int, timeout: float) -> Watch:
    """Waits for all ranks, and leaves in the environment what MPICH needs to start."""
    path = Path(method.removeprefix("file://").partition("?")[0]) if method.startswith("file:") else None
    address = (_LOOPBACK, 0) if path else _master(method)
    if rank == 0:
        port = _listen(*address, size, timeout)
        if path:
            path.write_text(json.dumps([socket.gethostname(), port]))
    connections = []
    for role in ("mpi", "watch"):
        connections.append(_connect(lambda: _posted(path) if path else address, timeout))
        greeting = {"role": role, "rank": rank, "size": size, "host": socket.gethostname()}
        connections[-1].sendall(json.dumps(greeting).encode() + b"\n")
    for_mpi, for_watch = connections
    try:
        for_watch.settimeout(min(timeout, 1e6) + 5)
        with for_watch.makefile("rb", buffering=0) as lines:
            answer = json.loads(lines.readline())
    except (OSError, ValueError) as error:
        raise DistNetworkError(f"init_process_group: rank 0's address gave no answer: {error}") from None
    if "missing" in answer:
        raise DistStoreError(f"init_process_group timed out, waiting for {name_ranks(answer['missing'])}")
    if "error" in answer:
        raise DistStoreError(f"init_process_group: {answer['error']}")
    if path and rank == 0:
        path.write_text("")
    os.environ.update(PMI_FD=str(for_mpi.detach()), PMI_RANK=str(rank), PMI_SIZE=str(size))
    return Watch(for_watch, answer["machines"] == 1)

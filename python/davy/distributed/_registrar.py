"""A program that answers MPICH's questions to a launcher (the PMI-1 protocol), and announces a rank's death.

It carries the addresses that the ranks publish, and none of their data. It is a process of its own, since MPI
starts with the GIL held, and it ends with the ranks. Arguments: a listening socket, the size, the timeout.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import selectors
import socket
import sys
import time

_LONGEST_LINE = 1 << 20
_FIXED_ANSWERS = {
    "init": "response_to_init pmi_version=1 pmi_subversion=1",
    "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
    "get_appnum": "appnum appnum=0",
    "get_my_kvsname": f"my_kvsname kvsname=davy_{os.urandom(8).hex()}",
}


def _say(connection: socket.socket, line: str) -> None:
    with contextlib.suppress(OSError):
        connection.sendall(line.encode() + b"\n")


class _Registrar:
    def __init__(self, server: socket.socket, size: int) -> None:
        self.server, self.size, self.selector = server, size, selectors.DefaultSelector()
        self.selector.register(server, selectors.EVENT_READ)
        self.members: dict[socket.socket, tuple[str, int]] = {}
        self.hosts: dict[int, str] = {}
        self.values: dict[str, str] = {}
        self.waiting: list[socket.socket] = []
        self.last_words: dict[int, str] = {}
        self.finished: set[int] = set()
        self.has_begun = False

    def announce(self, line: str) -> None:
        for connection, (role, _) in self.members.items():
            if role == "watch":
                _say(connection, line)

    def refuse(self, **why: object) -> None:
        self.announce(json.dumps(why))
        sys.exit()

    def run(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while len(self.finished) < self.size:
            for key, _ in self.selector.select(None if self.has_begun else 0.1):
                if key.fileobj is not self.server:
                    self.read(key.fileobj, key.data)  # type: ignore[arg-type]
                elif not self.has_begun:
                    self.selector.register(self.server.accept()[0], selectors.EVENT_READ, bytearray())
            if not self.has_begun and time.monotonic() > deadline:
                self.refuse(missing=[rank for rank in range(self.size) if rank not in self.hosts])

    def read(self, connection: socket.socket, unread: bytearray) -> None:
        try:
            data = connection.recv(1 << 16)
        except OSError:
            data = b""
        *lines, unread[:] = (unread + data).split(b"\n")
        if not data or len(unread) > _LONGEST_LINE:
            return self.drop(connection)
        for line in lines:
            (self.answer if connection in self.members else self.admit)(
                connection, line.decode(errors="replace")
            )
        return None

    def drop(self, connection: socket.socket) -> None:
        self.selector.unregister(connection)
        role, rank = self.members.pop(connection, ("", -1))
        connection.close()
        # Its other connection may close before its last words have been read.
        if role == "watch" and rank not in self.finished:
            if not self.has_begun:
                self.refuse(error=f"rank {rank} ended while it waited for the others")
            self.announce(f"rank {rank} has died{self.last_words.get(rank, '')}")
            sys.exit()

    def admit(self, connection: socket.socket, line: str) -> None:
        try:
            role, rank, size, host = (json.loads(line)[name] for name in ("role", "rank", "size", "host"))
        except (ValueError, KeyError, TypeError):
            return  # not a rank
        is_taken = (role, rank) in self.members.values()
        self.members[connection] = role, rank
        if role == "watch":
            self.hosts[rank] = host
            if size != self.size:
                self.refuse(error=f"the world_size is {self.size} on rank 0, but {size} on rank {rank}")
            if is_taken:
                self.refuse(error=f"two processes have the rank {rank}")
        if len(self.hosts) == self.size and len(self.members) == 2 * self.size:
            self.begin()

    def begin(self) -> None:
        machines = list(dict.fromkeys(self.hosts[rank] for rank in range(self.size)))
        runs = itertools.groupby(machines.index(self.hosts[rank]) for rank in range(self.size))
        blocks = ",".join(f"({machine},1,{len(list(ranks))})" for machine, ranks in runs)
        if len(blocks) < 1000:  # without it, MPICH compares the hosts' names
            self.values["PMI_process_mapping"] = f"(vector,{blocks})"
        self.has_begun = True
        self.selector.unregister(self.server)
        self.server.close()
        self.announce(json.dumps({"machines": len(machines)}))

    def answer(self, connection: socket.socket, line: str) -> None:
        role, rank = self.members[connection]
        if role == "watch":
            self.last_words[rank] = f" of {line}"
            return
        fields = {name: value for name, _, value in (field.partition("=") for field in line.split())}
        match command := fields.get("cmd", ""):
            case "put":
                self.values[fields["key"]] = fields["value"]
                _say(connection, "cmd=put_result rc=0")
            case "get" if fields["key"] in self.values:
                _say(connection, f"cmd=get_result rc=0 value={self.values[fields['key']]}")
            case "barrier_in":
                self.waiting.append(connection)
                if len(self.waiting) == self.size:
                    while self.waiting:
                        _say(self.waiting.pop(), "cmd=barrier_out rc=0")
            case "abort":
                self.announce(f"rank {rank} was aborted by MPI")
                sys.exit()
            case "get_universe_size":
                _say(connection, f"cmd=universe_size size={self.size} rc=0")
            case "finalize":
                self.finished.add(rank)
                _say(connection, "cmd=finalize_ack rc=0")
            case _ if command in _FIXED_ANSWERS:
                _say(connection, f"cmd={_FIXED_ANSWERS[command]} rc=0")
            case _:
                _say(connection, f"cmd={command}_result rc=1 msg=unknown")


if __name__ == "__main__" and os.fork() == 0:
    os.setsid()  # Ctrl-C is for the ranks
    _Registrar(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])).run(float(sys.argv[3]))

"""Starts MPI, once in a process's life, and finds this process's place among the others."""

from __future__ import annotations

import faulthandler
import os
import sys
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from davy.distributed import _ending, _environment, _library, _rendezvous, _shared_files
from davy.distributed._channel import Channel
from davy.distributed._engine import Engine
from davy.distributed._errors import Disagreement, DistError
from davy.distributed._work import Work

_LONGEST_WAIT = 1e8
_engine: Engine | None = None
_owner = 0
# Where ranks wait for each other, with a timeout, before MPI's blocking call that makes a communicator.
_lobbies: dict[int, Channel] = {}


def _number(given: int, query: dict[str, str], name: str) -> int | None:
    text = given if given not in (-1, None) else query.get(name, os.environ.get(name.upper()))
    try:
        return None if text is None else int(text)
    except ValueError:
        raise ValueError(f"init_process_group: {name.upper()} must be a whole number, not {text!r}") from None


def _initialize(mpi: Any, timeout: float | None) -> None:
    if timeout is None:
        return mpi.Init_thread(mpi.THREAD_MULTIPLE)
    # MPI waits for the others with the GIL held, so only a native watchdog can end the process.
    faulthandler.dump_traceback_later(min(timeout + 5, _LONGEST_WAIT), file=2, exit=True)
    try:
        mpi.Init_thread(mpi.THREAD_MULTIPLE)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _start(method: str, rank: int | None, size: int | None, timeout: float) -> Engine:
    place, watch, is_kept = _environment.launched_place(), None, False
    is_started = "mpi4py.MPI" in sys.modules and sys.modules["mpi4py.MPI"].Is_initialized()
    is_managed = place is not None and _environment.has_process_manager() and size in (None, place.size)
    if is_managed or is_started:
        mpi = _library.load(place is not None and place.local_size == place.size)
        is_kept = _ending.tell_keeper("joining", timeout=min(timeout, _LONGEST_WAIT))
    else:
        if place is not None and rank is None and size in (None, place.size):
            rank, size = place.rank, place.size
        if rank is None or size is None:
            raise ValueError(
                "init_process_group: give rank and world_size, or set RANK and WORLD_SIZE, "
                "or start the program with `davy run --nproc N`, mpiexec or srun"
            )
        _environment.forget_process_manager()
        if size > 1 and _library.is_available():
            watch = _rendezvous.meet(method, rank, size, timeout)
        mpi = _library.load(watch is None or watch.is_on_one_machine)
    if not mpi.Is_initialized():
        _initialize(mpi, None if is_kept else timeout)
    if mpi.Query_thread() < mpi.THREAD_SERIALIZED:
        raise DistError("init_process_group: this MPI cannot be called from a second thread")
    expected = place.size if place is not None and is_managed else size
    if not is_started and expected != mpi.COMM_WORLD.size:
        raise DistError(
            f"init_process_group: {expected} ranks were started, but {mpi.get_vendor()[0]} sees "
            f"{mpi.COMM_WORLD.size}. Use that MPI's own launcher, or name the launcher's library in "
            "MPI4PY_LIBMPI. With srun, MPICH needs --mpi=pmi2"
        )
    engine = Engine(mpi, watch.find_loss if watch else lambda: None)
    _ending.adopt(engine, watch, is_managed, finalizes=not is_started)
    return engine


def connect(method: str, given_rank: int, given_size: int, timeout: float) -> Channel:
    """A new channel among all ranks."""
    global _engine, _owner
    address = urlsplit(method)
    if address.scheme not in ("env", "tcp", "file"):
        raise RuntimeError(
            f"init_process_group: init_method must be env://, tcp:// or file://, not {method!r}"
        )
    query = dict(parse_qsl(address.query))
    rank, size = _number(given_rank, query, "rank"), _number(given_size, query, "world_size")
    if size is not None and not 0 <= (rank or 0) < size:
        raise ValueError(f"init_process_group: there is no rank {rank} in a world of {size}")
    if _engine is None:
        _engine, _owner = _start(method, rank, size, timeout), os.getpid()
    if _owner != os.getpid():
        raise RuntimeError("init_process_group: MPI does not survive fork; start this process with 'spawn'")
    with _engine.lock:
        comm: Any = _engine.mpi.COMM_SELF if size == 1 else _engine.mpi.COMM_WORLD
        if size not in (None, comm.size):
            raise ValueError(
                f"init_process_group: world_size is {size}, but MPI was started with {comm.size} ranks, "
                "and can be started only once in a process"
            )
        own = comm.rank if rank is None else rank
        if comm.size not in _lobbies:
            _lobbies[comm.size] = Channel(_engine, comm.Dup(), list(range(comm.size)), timeout)
    everyone = _lobbies[comm.size]
    steps = everyone.gather_bytes(str(own).encode(), None)
    (work := _engine.submit(Work(everyone, "init_process_group", steps, timeout), True)).wait()
    _shared_files.remove(_shared_files.mapped_by(os.getpid()))  # every rank has mapped them by now
    ranks = [int(part.tobytes()) for part in work._value]
    if sorted(ranks) != list(range(len(ranks))):
        raise Disagreement(f"init_process_group: each process needs its own rank, but they gave {ranks}")
    with _engine.lock:
        return Channel(_engine, comm.Split(0, own), sorted(ranks), timeout)

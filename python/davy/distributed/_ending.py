"""How a rank ends: together with the others if all is well, and alone and at once if it has failed."""

from __future__ import annotations

import atexit
import contextlib
import io
import os
import sys
import threading
import time
from types import TracebackType
from typing import TYPE_CHECKING, Any

from davy.distributed._errors import DistError
from davy.distributed._exit_status import on_failing_exit

if TYPE_CHECKING:
    from davy.distributed._engine import Engine
    from davy.distributed._rendezvous import Watch

# "pid:descriptor" of the process that watches this rank for `davy run --nproc`.
KEEPER = "_DAVY_KEEPER"
# The pid of a rank that MPICH's `mpiexec` has started through `davy run`. Its children are no ranks.
BARE_RANK = "_DAVY_BARE_RANK"
# How long a rank that has raised may take to clean up, in seconds.
CLEAN_UP = 2.0
_LONGEST_REPORT = 1 << 16

_engine: Engine | None = None
_watch: Watch | None = None
_aborts = os.environ.get(BARE_RANK) == str(os.getpid())
_owner, _finalizes, _has_failed, _status = os.getpid(), True, False, 1


def _keeper() -> int | None:
    pid, _, descriptor = os.environ.get(KEEPER, "").partition(":")
    return int(descriptor) if pid == str(os.getppid()) else None


def tell_keeper(kind: str, **facts: Any) -> bool:
    if (descriptor := _keeper()) is None:
        return False
    import json

    with contextlib.suppress(OSError), open(descriptor, "w", closefd=False) as pipe:
        pipe.write(json.dumps({"kind": kind, **facts}) + "\n")
        return True
    return False


def _first(error: BaseException) -> BaseException:
    """A collective in a `finally` fails, since the other ranks are elsewhere. What led there matters more."""
    first: BaseException | None = error
    while isinstance(first, DistError) and not first.__suppress_context__:
        first = first.__context__
    return first if isinstance(first, Exception) else error


def _report(error: BaseException) -> bool:
    from traceback import format_exception_only

    from davy.multiprocessing._errors import describe_error

    first = _first(error)
    text = describe_error(first)
    if _watch is not None and _owner == os.getpid():
        _watch.leave_word("".join(format_exception_only(first)))
    if first is not error:
        text = f"(While that was being handled, a later call failed too: {error})\n{text}"
    if len(text) > _LONGEST_REPORT:
        text = f"{text[: _LONGEST_REPORT // 2]}\n[...]\n{text[-_LONGEST_REPORT // 2 :]}"
    return tell_keeper("raised", text=text, is_complaint=isinstance(first, DistError))


def fail() -> None:
    """Says that this process is ending with an error, so that it will not wait for the other ranks."""
    global _has_failed
    _has_failed = True


def _abort() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    time.sleep(0.1)  # the launcher drops the output that it has not yet read
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI would print a line after the error
    if _engine is not None:
        _engine.mpi.COMM_WORLD.Abort(_status)
    elif "PMI_FD" in os.environ:
        # MPI has not started here, and `mpiexec` would leave the others waiting for that.
        with contextlib.suppress(OSError):
            os.write(int(os.environ["PMI_FD"]), b"cmd=abort exitcode=%d\n" % _status)


def _is_fatal(trace: TracebackType | None) -> bool:
    """Whether the exception has left the outermost frame. Programs also show errors and go on."""
    outermost = sys._getframe()
    while outermost.f_back is not None:
        outermost = outermost.f_back
    has_left = trace is not None and trace.tb_frame.f_back is None and trace.tb_frame is not outermost
    return has_left and not hasattr(sys, "ps1")


def _abort_soon() -> None:
    if _aborts and _owner == os.getpid():
        # Python waits for the program's other threads before it runs `_end`.
        timer = threading.Timer(CLEAN_UP, _abort)
        timer.daemon = True
        timer.start()


def _hear_exit(code: object) -> None:
    global _status
    _status = code % 256 if isinstance(code, int) else 1
    if _watch is not None and _owner == os.getpid():
        _watch.leave_word(f"SystemExit: {code}")
    fail()
    _abort_soon()


def _watch_exceptions() -> None:
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if not _is_fatal(trace):
            return previous(kind, error, trace)
        fail()
        if not _report(error) or previous is not sys.__excepthook__:
            previous(kind, error, trace)
        return _abort_soon()

    sys.excepthook = hook


def _unreported_error() -> BaseException | None:
    """The error that is ending the program, if it came past the hook: that may have been replaced."""
    if (error := sys.exception()) is not None:  # in a child of `multiprocessing`
        return None if isinstance(error, SystemExit) and not error.code else error
    return sys.last_value if _is_fatal(getattr(sys, "last_traceback", None)) else None


def _part(engine: Engine) -> None:
    # MPI's errors here mean that another rank has gone, and its launcher says why.
    with contextlib.suppress(engine.mpi.Exception):
        if _has_failed or not engine.leave():
            return engine.give_up()
        for work in engine.unseen_failures:
            print(f"davy: a call that was never waited for has failed: {work._error}", file=sys.stderr)
        if _finalizes:
            engine.mpi.Finalize()
        tell_keeper("finished")


def _end() -> None:
    global _owner
    if _owner != os.getpid():
        return
    if not _has_failed and (_engine or _aborts) and (error := _unreported_error()) is not None:
        fail()
        _report(error)
    _owner = 0
    if _engine is not None:
        _part(_engine)
    if _has_failed and _aborts:
        _abort()


def adopt(engine: Engine, watch: Watch | None, is_managed: bool, finalizes: bool) -> None:
    """From now on this process ends as a rank."""
    global _engine, _watch, _owner, _aborts, _finalizes
    _engine, _watch, _owner, _finalizes = engine, watch, os.getpid(), finalizes
    if not tell_keeper("joined"):
        if not _aborts:
            _watch_exceptions()
            if engine.mpi.COMM_WORLD.size > 1:
                on_failing_exit(_hear_exit)
        _aborts = is_managed
    if "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process() is not None:
        from multiprocessing import util

        util.Finalize(None, _end, exitpriority=-1000)  # a forked child skips `atexit`


# Registered at import, so that it runs after the program's own handlers, which may communicate.
atexit.register(_end)
if _aborts or _keeper() is not None:
    _watch_exceptions()
    on_failing_exit(_hear_exit)
    # Its output is a pipe. Whole lines come promptly, and do not mix with those of other ranks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)

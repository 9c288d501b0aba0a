"""The `davy` command."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import davy
from davy import _C
from davy._alias import export_shim
from davy.distributed import _ending, _environment

_RUN_USAGE = "davy run [--nproc N] [--hosts A,B] [--max-restarts N] (SCRIPT | -m MODULE | -c CODE) [ARGS ...]"
_JOB_OPTIONS = ("--nproc", "--hosts", "--max-restarts")


def _prepare_environment() -> None:
    export_shim()
    # A crash in any library's native code then shows the Python stack, and davy adds the op in flight.
    os.environ.setdefault("PYTHONFAULTHANDLER", "1")


def _run(arguments: list[str], python_options: Sequence[str]) -> NoReturn:
    """Becomes a fresh interpreter, so that argv, tracebacks, signals and the exit status are Python's own."""
    _prepare_environment()
    # Under `mpiexec` or `srun`. What a rank itself starts keeps the variables that it is given.
    if (place := _environment.launched_place()) is not None and "RANK" not in os.environ:
        _environment.export(place)
        if "MPI_LOCALRANKID" in os.environ:
            os.environ[_ending.BARE_RANK] = str(os.getpid())
    os.execv(sys.executable, [sys.executable, *python_options, *arguments])


def _run_job(options: argparse.Namespace, arguments: list[str], python_options: Sequence[str]) -> NoReturn:
    from davy.distributed import _launcher

    _prepare_environment()
    try:
        hosts = _launcher.share_out(options.nproc, options.hosts)
        status = _launcher.launch([sys.executable, *python_options, *arguments], hosts, options.max_restarts)
    except (RuntimeError, ValueError) as error:
        sys.exit(f"davy run: {error}")
    sys.exit(status)


def _at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not (text.isdecimal() and int(text) >= least):
            raise argparse.ArgumentTypeError(f"expected a whole number of {least} or more, not {text!r}")
        return int(text)

    return count


def _info() -> None:
    print(f"davy {_C._version}")
    print(f"PyTorch API: {davy.__version__}")
    print(f"Python: {platform.python_version()}")
    print(f"SIMD level: {_C._simd_level()}")
    print(f"threads: {davy.get_num_threads()}")


def interpreter_options() -> list[str]:
    """The options before `-m davy` on Python's command line."""
    *options, module = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    # The `-m` can be joined to other flags and to the name, as in `-um davy` and `-mdavy`.
    joined = re.fullmatch(r"(-[^m]*)m.*", module if module.startswith("-") else (options or [""]).pop())
    if joined is None:
        return []
    return options if joined[1] == "-" else [*options, joined[1]]


def main(python_options: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(prog="davy", description="Runs PyTorch programs on davy.")
    parser.add_argument("--version", action="version", version=f"davy {_C._version}")
    commands = parser.add_subparsers(dest="command", required=True)
    about_run = "run a Python program in which `import torch` gives davy"
    run = commands.add_parser("run", usage=_RUN_USAGE, help=about_run, description=about_run)
    run.add_argument("--nproc", type=_at_least(1), metavar="N", help="start N ranks in all, through MPI")
    run.add_argument("--hosts", metavar="A,B", help="the machines that share the ranks; A:4 puts four on A")
    about_restarts = "start a job that has failed again, up to N times"
    run.add_argument("--max-restarts", type=_at_least(0), default=0, metavar="N", help=about_restarts)
    commands.add_parser("info", help="show the version, SIMD level and thread count")

    # What follows `run` is the program's, and argparse would take options out of it.
    command, arguments = sys.argv[1:2], sys.argv[2:]
    if command != ["run"] or arguments[:1] in (["-h"], ["--help"]):
        parser.parse_args()
        return _info()
    own: list[str] = []
    while arguments and arguments[0].partition("=")[0] in _JOB_OPTIONS:
        length = 1 if "=" in arguments[0] else 2
        own, arguments = own + arguments[:length], arguments[length:]
    options = run.parse_args(own)
    if not arguments:
        run.error("name a script or a module to run")
    if re.match(r"-[^mc]", arguments[0]):
        run.error(f"unknown option {arguments[0]}; Python's own go first, as in `python -u -m davy run ...`")
    if python_options and sys.flags.ignore_environment:
        run.error("with -E or -I, Python ignores PYTHONPATH, through which torch comes to mean davy")
    if own:
        _run_job(options, arguments, python_options)
    _run(arguments, python_options)

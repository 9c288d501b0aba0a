"""The `davy` command."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

import davy
from davy import _C
from davy._alias import export_shim

_RUN_USAGE = "davy run (SCRIPT | -m MODULE | -c CODE) [ARGS ...]"


def _run(arguments: list[str], python_options: Sequence[str]) -> NoReturn:
    """Becomes a fresh interpreter, so that argv, tracebacks, signals and the exit status are Python's own."""
    export_shim()
    os.execv(sys.executable, [sys.executable, *python_options, *arguments])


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
    commands.add_parser("info", help="show the version, SIMD level and thread count")

    # What follows `run` is the program's, and argparse would take options out of it.
    command, arguments = sys.argv[1:2], sys.argv[2:]
    if command != ["run"] or arguments[:1] in (["-h"], ["--help"]):
        parser.parse_args()
        return _info()
    if not arguments:
        run.error("name a script or a module to run")
    if re.match(r"-[^mc]", arguments[0]):
        run.error(f"unknown option {arguments[0]}; Python's own go first, as in `python -u -m davy run ...`")
    if python_options and sys.flags.ignore_environment:
        run.error("with -E or -I, Python ignores PYTHONPATH, through which torch comes to mean davy")
    _run(arguments, python_options)

"""Finds the MPI library and its launcher."""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import Any

_ADVICE = "install it with `pip install 'davy[distributed]'`"


def is_available() -> bool:
    """Whether the `distributed` extra is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def _from_wheel(*names: str) -> str | None:
    """A file of MPICH's wheel, unless the user has chosen another MPI."""
    from importlib import metadata

    if "MPI4PY_LIBMPI" in os.environ:
        return None
    files = (file for wheel in metadata.distributions(name="mpich") for file in wheel.files or ())
    return next((os.path.normpath(str(file.locate())) for file in files if file.name in names), None)


def launcher() -> str:
    """The `mpiexec` that belongs to the library that the ranks will load."""
    import shutil

    if not is_available():
        raise RuntimeError(f"several processes need mpi4py; {_ADVICE}")
    if chosen := os.environ.get("DAVY_MPIEXEC"):
        if found := shutil.which(chosen):
            return found
        raise RuntimeError(f"DAVY_MPIEXEC is {chosen!r}, which is not a program")
    library = os.environ.get("MPI4PY_LIBMPI", "")
    folder = library if os.path.isdir(library) else os.path.dirname(library)
    beside = os.path.join(os.path.dirname(folder.rstrip(os.sep)) if folder else sys.prefix, "bin")
    if found := _from_wheel("mpiexec") or shutil.which("mpiexec", path=beside) or shutil.which("mpiexec"):
        return found
    raise RuntimeError(f"there is no mpiexec; {_ADVICE}, or name your own in DAVY_MPIEXEC")


def load(is_on_one_machine: bool) -> Any:
    """mpi4py's `MPI`, which has not been started unless the program did that itself."""
    if not is_available():
        raise RuntimeError(f"init_process_group: davy needs mpi4py for this; {_ADVICE}")
    if "mpi4py.MPI" not in sys.modules:
        import mpi4py

        # Finalising waits for every rank, which one that has failed must not do.
        mpi4py.rc(initialize=False, finalize=False)
        if "OMPI_COMM_WORLD_SIZE" in os.environ:
            # With MPICH's wheel installed, mpi4py would take that, which cannot talk to this launcher.
            prefixes = [os.environ.get("OPAL_PREFIX"), os.environ.get("PRTE_PREFIX")]
            folders = [os.path.join(prefix, "lib") for prefix in [*prefixes, sys.prefix] if prefix]
            names = [os.path.join(folder, "libmpi.so.40") for folder in [*folders, ""]]
            os.environ.setdefault("MPI4PY_LIBMPI", os.pathsep.join(names))
        elif library := _from_wheel("libmpi.so.12", "libmpi.12.dylib"):
            import ctypes

            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
            if is_on_one_machine:
                os.environ.setdefault("UCX_TLS", "self,sm")  # it then opens no port
        os.environ.setdefault("MPIR_CVAR_SUPPRESS_ABORT_MESSAGE", "1")
        os.environ.setdefault("UCX_LOG_LEVEL", "error")
        # UCX would take over the signals of a crash, and Python's fault handler with them.
        os.environ.setdefault("UCX_HANDLE_ERRORS", "none")
        os.environ.setdefault("UCX_DEBUG_SIGNO", "0")
    return importlib.import_module("mpi4py.MPI")

"""Finds the MPI library and its launcher."""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import Any

OPEN_MPI_LIBRARY = "libmpi.so.40"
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


def _default_library(is_on_one_machine: bool) -> str | None:
    """mpi4py by itself would take MPICH's wheel under any launcher, and miss it outside `sys.prefix`."""
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        parent = os.path.realpath(f"/proc/{os.getppid()}/exe")
        prefixes = [os.environ.get("OPAL_PREFIX"), os.path.dirname(os.path.dirname(parent)), sys.prefix]
        folders = [os.path.join(prefix, "lib") for prefix in prefixes if prefix]
        return os.pathsep.join(os.path.join(folder, OPEN_MPI_LIBRARY) for folder in [*folders, ""])
    if library := _from_wheel("libmpi.so.12", "libmpi.12.dylib"):
        # Its UCX would take over SIGHUP and the signals of a crash, and print warnings.
        settings = {"UCX_HANDLE_ERRORS": "none", "UCX_DEBUG_SIGNO": "0", "UCX_LOG_LEVEL": "error"}
        for name, value in (settings | ({"UCX_TLS": "self,sm"} if is_on_one_machine else {})).items():
            os.environ.setdefault(name, value)
    return library


def load(is_on_one_machine: bool) -> Any:
    """mpi4py's `MPI`, which has not been started unless the program did that itself."""
    if not is_available():
        raise RuntimeError(f"init_process_group: davy needs mpi4py for this; {_ADVICE}")
    if "mpi4py.MPI" in sys.modules:
        return sys.modules["mpi4py.MPI"]
    # Finalising waits for every rank, which one that has failed must not do.
    importlib.import_module("mpi4py").rc(initialize=False, finalize=False)
    if library := None if "MPI4PY_LIBMPI" in os.environ else _default_library(is_on_one_machine):
        os.environ["MPI4PY_LIBMPI"] = library
    try:
        return importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        error.add_note("hint: MPI4PY_LIBMPI names the MPI library to load")
        raise
    finally:
        if library:
            del os.environ["MPI4PY_LIBMPI"]

"""Starts the device's runtime when it is first needed, and gives the native half its executables."""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import importlib.util
import os
import threading
from typing import TYPE_CHECKING

from davy import _C, _preferences

if TYPE_CHECKING:
    from davy.xla._runtime import Executable, Runtime

counts: collections.Counter[str] = collections.Counter()
_starting = threading.RLock()
_runtime: Runtime | None = None
_is_chosen = False


class _Backend:
    """What `crates/davy-python/src/xla.rs` calls."""

    def __init__(self, runtime: Runtime) -> None:
        from davy.xla._cache import DiskCache

        # An executable holds the number of its device.
        device = f"{runtime.names[runtime.index]} {runtime.index}"
        self._runtime, self._cache = runtime, DiskCache(f"{runtime.version}, {device}")
        self.upload, self.download, self.wait = runtime.upload, runtime.download, runtime.wait
        host_memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        self.capacity = runtime.memory(runtime.index).get("bytes_limit", host_memory)

    def load(self, text: str) -> Executable:
        from davy.xla._runtime import settings

        runtime, compiled, key = self._runtime, None, f"{settings()}{text}"
        if (stored := self._cache.read(key)) is not None:
            with contextlib.suppress(RuntimeError):
                compiled = runtime.deserialize(stored)
                counts["disk_hits"] += 1
        if compiled is None:
            compiled = runtime.compile(text)
            counts["compilations"] += 1
            with contextlib.suppress(RuntimeError):
                self._cache.write(key, runtime.serialize(compiled))
        # A run that finds this out has already consumed the buffers that were donated to it.
        if (needed := runtime.bytes_needed(compiled)) > self.capacity:
            raise MemoryError(f"the ops need {needed} bytes, and the device has {self.capacity}")
        return runtime.entry(compiled)

    def liberties(self) -> tuple[bool, bool, bool]:
        """The fields of `hlo::Liberties`."""
        from davy.backends import cuda, cudnn
        from davy.xla._runtime import is_deterministic

        products = cuda.matmul.allow_tf32 or _preferences.get_float32_matmul_precision() != "highest"
        tf32 = (bool(products), bool(cudnn.allow_tf32)) if self._runtime.is_cuda else (False, False)
        return *tf32, not is_deterministic()


def is_installed() -> bool:
    return _runtime is not None or all(importlib.util.find_spec(name) for name in ("jax", "jaxlib"))


@functools.cache
def _has_cuda_plugin() -> bool:
    """Looks without importing jax, which takes seconds."""
    plugins = importlib.util.find_spec("jax_plugins")
    folders = (plugins and plugins.submodule_search_locations) or []
    names = (name for folder in folders if os.path.isdir(folder) for name in os.listdir(folder))
    return any(name.startswith("xla_cuda") for name in names) and is_installed()


def has_cuda() -> bool:
    if _runtime is None and not _has_cuda_plugin():
        return False
    return runtime().is_cuda


def gpu_count() -> int:
    return len(runtime().names) if has_cuda() else 0


def has_started() -> bool:
    return _runtime is not None


def as_own(location: str) -> str:
    """Where a stored tensor goes. Another process, such as rank 0, may have saved it from another GPU."""
    kind = location.partition(":")[0]
    return kind if _is_chosen and (kind == "xla" or (kind == "cuda" and has_cuda())) else location


def has_accelerator() -> bool:
    """Whether the program has a device to send data to."""
    return has_started() or has_cuda()


def _drain() -> None:
    """XLA's threads must not read the host's arrays while the interpreter frees them."""
    try:
        if _C._xla_is_running():
            _C._xla_drain()
    except Exception:
        _exit_with_failure()
        raise


def _exit_with_failure() -> None:
    """Python only prints an exit handler's error. This gives the status 1, once Python has cleaned up."""
    import ctypes

    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)


def runtime() -> Runtime:
    global _runtime
    if _runtime is not None:
        return _runtime
    with _starting:
        if _runtime is None:
            if not is_installed():
                raise RuntimeError(
                    "the xla device needs XLA's runtime, jaxlib, which is not installed\n"
                    "hint: pip install 'davy[xla]', or 'davy[cuda]' for an NVIDIA GPU"
                )
            from davy.xla._runtime import Runtime

            started = Runtime()
            os.register_at_fork(after_in_child=_C._xla_disown)
            atexit.register(_drain)
            _runtime = started
        return _runtime


def find(name: str, index: int | None) -> int:
    """The number of an "xla" or "cuda" device, which must exist. None is the current one."""
    if name == "cuda" and not has_cuda():
        if _has_cuda_plugin():
            raise RuntimeError("davy has no cuda device: XLA's CUDA plug-in is installed, but finds no GPU")
        raise RuntimeError("davy has no cuda device\nhint: for an NVIDIA GPU, pip install 'davy[cuda]'")
    current, count = runtime().index, gpu_count() or 1
    if index is not None and index >= count:
        raise RuntimeError(f"there is no device {name}:{index}: XLA finds {count}, numbered from 0")
    return current if index is None else index


def choose(name: str, index: int | None) -> int:
    """As `find`, for a device that is to be used. The first call settles which one the process drives."""
    global _is_chosen
    with _starting:
        index, started = find(name, index), runtime()
        if not _is_chosen:
            started.index = index
            backend = _Backend(started)
            _C._xla_attach(backend, backend.capacity)
            _is_chosen = True
    if index != started.index:
        raise RuntimeError(
            f"{name}:{index} cannot be used: a process drives one GPU, and this has {name}:{started.index}\n"
            "hint: start a process for each GPU, and call cuda.set_device(local_rank) before any other use"
        )
    return index

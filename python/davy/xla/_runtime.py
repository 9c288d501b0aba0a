"""All that davy asks of jaxlib. A GPU and the CPU take the same path through it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from typing import Any

from davy import _preferences
from davy.backends import cudnn

Executable = Callable[[list[Any]], list[Any]]


def is_deterministic() -> bool:
    return bool(_preferences.are_deterministic_algorithms_enabled() or cudnn.deterministic)


def settings() -> dict[str, Any]:
    """XLA's options for the next compilation."""
    return {
        # XLA would otherwise skip a rounding that the program asks for, as in `x.half().float()`.
        "xla_allow_excess_precision": False,
        "xla_gpu_deterministic_ops": is_deterministic(),
    }


def compile_options(device: int = 0) -> Any:
    import jax.extend.backend as backends
    import numpy

    return backends.get_compile_options(1, 1, numpy.array([[device]]), env_options_overrides=settings())


class Runtime:
    """XLA's CUDA devices or, without one, its CPU. All work goes to the one at `index`. Arrays are flat."""

    index = 0

    def __init__(self) -> None:
        # As in PyTorch, a GPU's memory is taken when it is needed, and nearly all of it may be.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:
            os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", "0.95")
        # A forked child, such as a loader's worker, is kept from the device, so it cannot hang there.
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called.*JAX is multithreaded", RuntimeWarning)
        import jax
        import jax.extend.backend as backends
        import jaxlib

        try:
            self._client, self.is_cuda = backends.get_backend("cuda"), True
        except RuntimeError:
            self._client, self.is_cuda = backends.get_backend("cpu"), False
        self._jax, self._devices = jax, self._client.local_devices()
        self.names = [str(device.device_kind) for device in self._devices]
        self.version = f"jaxlib {jaxlib.__version__} on {self._client.platform_version}"

    def capability(self, index: int) -> str:
        return str(self._devices[index].compute_capability)

    def memory(self, index: int) -> dict[str, int]:
        """The allocator's figures, of which the CPU has none."""
        return dict(self._devices[index].memory_stats() or {})

    def _target(self) -> tuple[list[Any], Any]:
        device = self._devices[self.index]
        return [device], compile_options(device.id)

    def compile(self, text: str) -> Any:
        return self._client.compile_and_load(text, *self._target())

    def serialize(self, compiled: Any) -> bytes:
        return bytes(self._client.serialize_executable(compiled))

    def deserialize(self, data: bytes) -> Any:
        return self._client.deserialize_executable(data, *self._target())

    def bytes_needed(self, compiled: Any) -> int:
        """The memory that a run takes beside its arguments."""
        sizes = compiled.get_compiled_memory_stats()
        return int(sizes.output_size_in_bytes + sizes.temp_size_in_bytes - sizes.alias_size_in_bytes)

    def entry(self, compiled: Any) -> Executable:
        execute: Executable = compiled.execute
        return execute

    def upload(self, raw: Any, dtype: str) -> Any:
        """`raw` is a NumPy array of bytes that never change."""
        array = raw != 0 if dtype == "bool" else raw.view(self._jax.numpy.dtype(dtype))
        # Without this, 64-bit numbers would be narrowed.
        with self._jax.enable_x64(True):
            return self._jax.device_put(array, self._devices[self.index])

    def download(self, array: Any) -> Any:
        import numpy

        return numpy.asarray(array).view(numpy.uint8)

    def wait(self, array: Any) -> None:
        array.block_until_ready()

"""The GPUs that XLA finds. A process drives one: the first that it uses or gives to `set_device`."""

from __future__ import annotations

import types
from typing import Any, Self

from davy import _C, _creation, xla
from davy._C import OutOfMemoryError
from davy.cuda import amp, memory
from davy.cuda._current_stream import StreamContext, current_stream, default_stream, set_stream, stream
from davy.cuda._which import gpu as _gpu
from davy.cuda.memory import *  # noqa: F403
from davy.cuda.memory import __all__ as _memory_names
from davy.cuda.random import *  # noqa: F403
from davy.cuda.random import __all__ as _random_names
from davy.cuda.streams import Event, Stream
from davy.xla import _device

__all__ = [
    "Event",
    "OutOfMemoryError",
    "Stream",
    "StreamContext",
    "amp",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "init",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "is_tf32_supported",
    "set_device",
    "set_stream",
    "stream",
    "synchronize",
]
_TYPED = [f"{name}Tensor" for name in "BFloat16 Bool Byte Char Double Float Half Int Long Short".split()]
globals().update({name: getattr(_creation, name)._on_cuda() for name in _TYPED})
__all__ += [*_memory_names, *_random_names, *_TYPED]


def is_available() -> bool:
    """Whether XLA has a CUDA device. Its runtime is started only if the CUDA plug-in is installed."""
    return _device.has_cuda()


def device_count() -> int:
    """The number of GPUs that the process can choose from."""
    return _device.gpu_count()


def init() -> None:
    """Starts the GPU's runtime now."""
    _gpu(None)


def is_initialized() -> bool:
    """Whether the GPU's runtime has been started."""
    return _device.has_started() and is_available()


def current_device() -> int:
    """The number of the process's GPU, or 0 until one has been chosen."""
    return _gpu(None)


def set_device(device: Any) -> None:
    """Chooses the process's GPU, which cannot be changed afterwards. A negative number chooses nothing."""
    if not (isinstance(device, int) and device < 0):
        with _C.device("cuda", _gpu(device)):
            pass


class device:
    """Calls `set_device` on entry, and that choice outlasts the block. None chooses nothing."""

    def __init__(self, device: Any) -> None:
        self._device = device

    def __enter__(self) -> Self:
        if self._device is not None:
            set_device(self._device)
        return self

    def __exit__(self, *exception: object) -> None:
        pass


def get_device_name(device: Any = None) -> str:
    """The GPU's model."""
    index = _gpu(device)
    return _device.runtime().names[index]


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """The GPU's compute capability, major and minor."""
    index = _gpu(device)
    major, _, minor = _device.runtime().capability(index).partition(".")
    return int(major), int(minor.rstrip("af") or 0)


def get_device_properties(device: Any = None) -> types.SimpleNamespace:
    """The GPU's `name`, `major`, `minor` and `total_memory`, which is what XLA may use of it."""
    (major, minor), total = get_device_capability(device), memory.mem_get_info(device)[1]
    return types.SimpleNamespace(name=get_device_name(device), major=major, minor=minor, total_memory=total)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether there is a GPU that computes in bfloat16, natively unless `including_emulation`."""
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))


def is_tf32_supported() -> bool:
    """Whether there is a GPU with TF32 products."""
    return is_available() and get_device_capability() >= (8, 0)


def is_current_stream_capturing() -> bool:
    """False, since davy has no CUDA graphs."""
    return False


def synchronize(device: Any = None) -> None:
    """Runs the device's pending ops and waits for them. If it has not been used, there are none."""
    if _C._xla_is_running():
        xla.sync()

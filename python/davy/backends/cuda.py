"""Flags for CUDA. Of these, only `matmul.allow_tf32` has an effect, on a GPU."""

import contextlib
from collections.abc import Callable, Iterator
from types import SimpleNamespace

from davy.xla import _device

__all__ = [
    "cudnn_sdp_enabled",
    "enable_cudnn_sdp",
    "enable_flash_sdp",
    "enable_math_sdp",
    "enable_mem_efficient_sdp",
    "flash_sdp_enabled",
    "is_built",
    "math_sdp_enabled",
    "matmul",
    "mem_efficient_sdp_enabled",
    "sdp_kernel",
]

matmul = SimpleNamespace(
    allow_tf32=False, allow_fp16_reduced_precision_reduction=True, allow_bf16_reduced_precision_reduction=True
)


def is_built() -> bool:
    """Whether XLA's CUDA plug-in is installed."""
    return _device._has_cuda_plugin()


# Which of PyTorch's attention kernels are enabled. davy has one kernel, whatever these say.
_attention = dict.fromkeys(["flash", "math", "mem_efficient", "cudnn"], True)


def _switch(kernel: str) -> tuple[Callable[[bool], None], Callable[[], bool]]:
    def enable(enabled: bool) -> None:
        """Records whether this attention kernel is enabled."""
        _attention[kernel] = enabled

    def is_enabled() -> bool:
        """Whether this attention kernel is recorded as enabled."""
        return _attention[kernel]

    return enable, is_enabled


enable_flash_sdp, flash_sdp_enabled = _switch("flash")
enable_math_sdp, math_sdp_enabled = _switch("math")
enable_mem_efficient_sdp, mem_efficient_sdp_enabled = _switch("mem_efficient")
enable_cudnn_sdp, cudnn_sdp_enabled = _switch("cudnn")


@contextlib.contextmanager
def sdp_kernel(
    enable_flash: bool = True,
    enable_math: bool = True,
    enable_mem_efficient: bool = True,
    enable_cudnn: bool = True,
) -> Iterator[None]:
    """Records which attention kernels are enabled within a block."""
    before = dict(_attention)
    _attention.update(
        flash=enable_flash, math=enable_math, mem_efficient=enable_mem_efficient, cudnn=enable_cudnn
    )
    try:
        yield
    finally:
        _attention.update(before)

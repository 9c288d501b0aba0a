"""Data parallelism over the accelerators of one process. It has one at most, so the module runs as it is."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from davy.nn.modules.module import Module

__all__ = ["DataParallel", "data_parallel"]

_M = TypeVar("_M", bound=Module)


class DataParallel(Module, Generic[_M]):
    """Holds `module` under that name, and calls it."""

    def __init__(
        self, module: _M, device_ids: Sequence[Any] | None = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module = module
        self.device_ids: list[int] = []

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Sequence[Any] | None = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    """Calls `module` on one input or a tuple of them."""
    arguments = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    return module(*arguments, **module_kwargs or {})

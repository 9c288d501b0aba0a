"""Mixed precision, as far as scripts need it in order to run without it.

For an accelerator it switches itself off, as there is none. On the CPU it is unsupported.
"""

import contextlib
import warnings
from typing import Any, Self, TypeVar

import davy
from davy.optim import Optimizer

__all__ = ["GradScaler", "autocast"]

_T = TypeVar("_T")


def _switch_off(name: str, device_type: str | None, enabled: bool) -> None:
    if enabled and str(device_type) == "cpu":
        raise NotImplementedError(f"{name} is unsupported on the CPU; pass enabled=False")
    if enabled:
        warnings.warn(f"{name} is disabled, since there is no {device_type or 'cuda'} device", stacklevel=3)


class autocast(contextlib.ContextDecorator):
    """A region in which ops keep their usual dtypes."""

    def __init__(
        self,
        device_type: str,
        dtype: davy.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        _switch_off("autocast", device_type, enabled and dtype != davy.float32)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        return None


class GradScaler:
    """A disabled loss scaler: the scale is 1, and `step` is the optimiser's own."""

    def __init__(
        self,
        device: str | None = None,
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        _switch_off("GradScaler", device, enabled)

    def is_enabled(self) -> bool:
        return False

    def get_scale(self) -> float:
        return 1.0

    def scale(self, outputs: _T) -> _T:
        return outputs

    def unscale_(self, optimizer: Optimizer) -> None:
        return None

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | None = None) -> None:
        return None

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        return None

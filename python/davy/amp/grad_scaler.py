"""Scales a loss up so that small `float16` gradients survive, and skips the steps where they overflow."""

from __future__ import annotations

import math
import struct
import warnings
from collections.abc import Iterable
from typing import Any

import davy
from davy import Tensor
from davy.amp._state import _is_present
from davy.optim import Optimizer

__all__ = ["GradScaler"]

_LARGEST_SCALE = 3.4028234e38
_STATE = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")


def _in_float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0]) if value < _LARGEST_SCALE else math.inf


class GradScaler:
    """Use it as `scale(loss).backward()`, `step(optimizer)`, `update()`.

    For a device that is absent it switches itself off: the scale is then 1.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = bool(enabled) and _is_present(str(device).partition(":")[0])
        if enabled and not self._enabled:
            warnings.warn(f"GradScaler is disabled, since there is no {device} device", stacklevel=2)
        if self._enabled and not backoff_factor < 1 < growth_factor:
            raise AssertionError(
                f"GradScaler: growth_factor must be above 1 and backoff_factor below, "
                f"but they are {growth_factor} and {backoff_factor}"
            )
        self._scale, self._growth_tracker, self._has_scaled = _in_float32(init_scale), 0, False
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        # Since the last update, by the optimiser's id: whether its gradients overflowed, and if it stepped.
        self._overflowed: dict[int, bool] = {}
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each one in a list or tuple, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            self._has_scaled = True
            return outputs * davy.full((), self._scale, dtype=davy.float32, device=outputs.device)
        if not isinstance(outputs, Iterable) or isinstance(outputs, str):
            raise ValueError(f"GradScaler.scale: expected tensors, not {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def _check_scaled(self, method: str) -> None:
        if not self._has_scaled:
            raise AssertionError(f"GradScaler.{method}: nothing has been scaled; call scale(loss) first")

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divides the optimiser's gradients by the scale, for code that reads them before `step`."""
        if not self._enabled:
            return
        self._check_scaled("unscale_")
        if id(optimizer) in self._overflowed:
            raise RuntimeError(
                "GradScaler.unscale_: these gradients have been unscaled since the last update()"
            )
        grads = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        if any(grad.dtype == davy.float16 for grad in grads):
            raise ValueError(
                "GradScaler: float16 gradients cannot be unscaled; keep the parameters in float32"
            )
        if not grads:
            return
        inverse = _in_float32(1 / self._scale) if self._scale else math.inf
        with davy.no_grad():
            # Only infinity and NaN times zero are not zero, and such a sum cannot overflow.
            probe = davy.stack([(grad * 0).sum().float() for grad in grads]).sum()
            self._overflowed[id(optimizer)] = bool(probe != 0)
            for grad in grads:
                grad.mul_(inverse)

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscales the gradients if that is still to do, and steps unless one is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("GradScaler.step: a closure would compute gradients that are not unscaled")
        self._check_scaled("step")
        if id(optimizer) in self._stepped:
            raise RuntimeError("GradScaler.step: this optimiser has stepped since the last update()")
        if id(optimizer) not in self._overflowed:
            self.unscale_(optimizer)
        if id(optimizer) not in self._overflowed:
            raise AssertionError("GradScaler.step: none of the optimiser's parameters has a gradient")
        self._stepped.add(id(optimizer))
        return None if self._overflowed[id(optimizer)] else optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Ends an iteration. The scale shrinks after an overflow, and grows after enough steps without."""
        if not self._enabled:
            return
        self._check_scaled("update")
        if new_scale is not None:
            self._scale = _in_float32(float(new_scale))
        elif not self._overflowed:
            raise AssertionError("GradScaler.update: no optimiser has stepped since the last update()")
        elif any(self._overflowed.values()):
            self._scale, self._growth_tracker = _in_float32(self._scale * self._backoff_factor), 0
        elif self._growth_tracker + 1 == self._growth_interval:
            grown = _in_float32(self._scale * self._growth_factor)
            self._scale, self._growth_tracker = grown if grown < math.inf else self._scale, 0
        else:
            self._growth_tracker += 1
        self._overflowed, self._stepped = {}, set()

    def is_enabled(self) -> bool:
        """Whether it scales at all."""
        return self._enabled

    def get_scale(self) -> float:
        """The factor that `scale` applies now."""
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """The factor by which the scale grows."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Sets the factor by which the scale grows."""
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """The factor by which the scale shrinks."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Sets the factor by which the scale shrinks."""
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """The number of steps without overflow after which the scale grows."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Sets the number of steps without overflow after which the scale grows."""
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """The scale, its settings and the steps since it last changed; nothing if it is disabled."""
        return {key: getattr(self, "_" + key.lstrip("_")) for key in _STATE if self._enabled}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes what `state_dict` gave."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError(
                "GradScaler.load_state_dict: the state is empty, as that of a disabled scaler is"
            )
        vars(self).update({"_" + key.lstrip("_"): state_dict[key] for key in _STATE})

"""Regions in which products run in a narrow type, and ops that need precision in `float32`."""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

from davy import _C
from davy._C import Tensor
from davy.amp import _state

__all__ = ["autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_autocast_available(device_type: str) -> bool:
    """Whether `autocast` knows that kind of device."""
    return device_type.partition(":")[0] in _state.DEFAULT_DTYPES


class autocast:
    """A block or function in which each op converts its floating arguments to the type that suits it.

    For a device that is absent it switches itself off.
    """

    def __init__(
        self,
        device_type: str,
        dtype: _C.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: device_type must be a str, not {type(device_type).__name__}")
        self.device = _state._kind(device_type)
        self.fast_dtype = _state.get_autocast_dtype(self.device) if dtype is None else dtype
        if enabled and not _state._is_present(self.device):
            warnings.warn(f"autocast is disabled, since there is no {self.device} device", stacklevel=2)
            enabled = False
        if enabled and self.fast_dtype not in (_C.bfloat16, _C.float16):
            warnings.warn(
                f"autocast is disabled: it lowers to bfloat16 or float16, not {dtype}", stacklevel=2
            )
            enabled = False
        self._enabled = bool(enabled)
        self._cache_enabled = _state.is_autocast_cache_enabled() if cache_enabled is None else cache_enabled
        self._outer: tuple[tuple[bool, _C.dtype, bool], ...] = ()

    def _swap(self, enabled: bool, dtype: _C.dtype, caches: bool) -> tuple[bool, _C.dtype, bool]:
        device = self.device
        old = _state.is_autocast_enabled(device), _state.get_autocast_dtype(device)
        old_caches = _state.is_autocast_cache_enabled()
        _state.set_autocast_dtype(device, dtype)
        _state.set_autocast_enabled(device, enabled)
        _state.set_autocast_cache_enabled(caches)
        return *old, old_caches

    def __enter__(self) -> Self:
        self._outer += (self._swap(self._enabled, self.fast_dtype, self._cache_enabled),)
        _state.autocast_increment_nesting()
        return self

    def __exit__(self, *exception: object) -> None:
        if _state.autocast_decrement_nesting() == 0:
            _state.clear_autocast_cache()
        self._swap(*self._outer[-1])
        self._outer = self._outer[:-1]

    def __call__(self, func: _Function) -> _Function:
        @functools.wraps(func)
        def call(*args: Any, **kwargs: Any) -> Any:
            # A copy for each call, since threads may share the function.
            with copy.copy(self):
                return func(*args, **kwargs)

        return cast(_Function, call)


def _present_region(device_type: str = "cpu") -> autocast:
    """A region with the settings that hold now, to be entered later."""
    region = autocast(device_type, enabled=False)
    region._enabled = _state.is_autocast_enabled(device_type)
    return region


def _cast(value: Any, device_type: str, dtype: _C.dtype) -> Any:
    from davy.utils._pytree import tree_map_only

    def cast_one(x: Tensor) -> Tensor:
        suits = x.is_floating_point() and x.dtype != _C.float64 and x.device.type == device_type
        return x.to(dtype) if suits else x

    return tree_map_only(Tensor, cast_one, value)


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: _C.dtype | None = None
) -> Any:
    """Decorates a `Function.forward`. In a region, `cast_inputs` converts its inputs and ends autocast."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        if cast_inputs is None or not _state.is_autocast_enabled(device_type):
            ctx._autocast_region = _present_region(device_type)
            return fwd(ctx, *args, **kwargs)
        ctx._autocast_region = autocast(device_type, enabled=False)
        with ctx._autocast_region:
            args, kwargs = _cast((args, kwargs), device_type, cast_inputs)
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorates a `Function.backward`, so that it runs with the autocast settings of its `custom_fwd`."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with ctx._autocast_region:
            return bwd(ctx, *grads)

    return backward

"""`compile`: the Python runs on every call, and its ops wait so that they can be planned together."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from davy import _C
from davy.nn import Module

__all__ = ["compile", "disable", "is_compiling", "is_exporting", "reset"]

_PACKAGE = os.path.dirname(__file__) + os.sep
_BACKENDS = ("inductor", "aot_eager", "eager")
_MODES = (None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def _users_line() -> str | None:
    """The innermost line outside davy that is running."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return None if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


class _Compiled(Module):
    """Stands for a module: it has the same attributes, and the same parameters under `_orig_mod`."""

    _orig_mod: Module

    def __init__(self, module: Module) -> None:
        super().__init__()
        del self.training
        self._orig_mod = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return _C._call_deferred(self._modules["_orig_mod"], args, kwargs)

    def __len__(self) -> int:
        return len(self._wrapped())

    def __bool__(self) -> bool:
        return bool(self._wrapped())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._wrapped())

    def __getitem__(self, key: Any) -> Any:
        return self._wrapped()[key]

    def _wrapped(self) -> Any:
        return self._modules["_orig_mod"]

    def __delattr__(self, name: str) -> None:
        if name in self.__dict__ or name in self._modules:
            super().__delattr__(name)
        else:
            delattr(self._wrapped(), name)

    def __getattr__(self, name: str) -> Any:
        if "_orig_mod" not in self.__dict__.get("_modules", ()):
            raise AttributeError(name)
        module = self._modules["_orig_mod"]
        for own in (self._parameters, self._buffers, self._modules):
            if name in own:
                return own[name]
        return getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if (
            name == "_orig_mod"
            or name in self.__dict__
            or "_orig_mod" not in self.__dict__.get("_modules", ())
        ):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)


class _CompiledForward:
    """What `Module.compile` puts in the place of one module's `forward`."""

    def __init__(self, module: Module, settings: dict[str, Any]) -> None:
        self.own = vars(module).get("forward")
        self.__wrapped__ = module.forward
        self._call = compile(module.forward, **settings)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)


def _through(call: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return call(function, args, kwargs)

    return wrapper


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str | Callable[..., Any] = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
) -> Any:
    """A function or module that gives the same results, with its ops fused and its memory planned.

    Every call runs the Python, so nothing goes stale and there are no graph breaks for `fullgraph` to
    forbid. Any size may change, whatever `dynamic` says, and all of PyTorch's modes mean the one planner.
    """
    if backend not in _BACKENDS or options:
        raise NotImplementedError(
            f"compile: davy has one backend and no options, but got {backend!r} and {options}"
        )
    if mode not in _MODES:
        raise RuntimeError(f"compile: the mode must be one of {', '.join(_MODES[1:])}, not {mode!r}")
    if model is None:
        return functools.partial(compile, backend=backend, disable=disable)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, not {type(model).__name__}")
    if disable or backend == "eager":
        return model
    return _Compiled(model) if isinstance(model, Module) else _through(_C._call_deferred, model)


def disable(
    fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None
) -> Any:
    """Makes a function's ops, and those of all that it calls, run at once inside a compiled call.

    `recursive=False` only permits planning in what it calls, and davy does not take that up.
    """
    return disable if fn is None else _through(_C._call_at_once, fn)


def is_compiling() -> bool:
    """Whether ops are being kept as a program. Under `compile` it is False, since any Python works there."""
    return _C._is_tracing()


def is_exporting() -> bool:
    """Whether `export` is running on this thread."""
    return _C._is_tracing()


def reset() -> None:
    """Forgets all cached plans."""
    _C._forget_plans()

"""Switches for recording gradients. Each is a context manager and a decorator, and holds for one thread."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar, cast

from davy._C import _swap_grad_mode, _swap_inference_mode

__all__ = ["enable_grad", "inference_mode", "no_grad", "set_grad_enabled", "set_multithreading_enabled"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Mode:
    def __new__(cls, mode: Any = None, /, **settings: Any) -> Any:
        # Used as a decorator without parentheses, it is called with the function.
        return cls()(mode) if callable(mode) else object.__new__(cls)

    def __enter__(self) -> None:
        raise NotImplementedError

    def __exit__(self, *exception: object) -> None:
        raise NotImplementedError

    def clone(self) -> Self:
        """A switch with the same setting, for a block of its own."""
        return copy.copy(self)

    def __call__(self, function: _Function) -> _Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self.clone():
                return function(*args, **kwargs)

        @functools.wraps(function)
        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The mode holds while the generator runs, and not while its consumer does.
            generator = function(*args, **kwargs)
            resume, argument = generator.send, None
            while True:
                try:
                    with self.clone():
                        value = resume(argument)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, argument = generator.send, (yield value)
                except BaseException as error:
                    resume, argument = generator.throw, error

        return cast(_Function, generate if inspect.isgeneratorfunction(function) else call)


class _GradMode(_Mode):
    _records: bool

    def __enter__(self) -> None:
        self.prev = _swap_grad_mode(self._records)

    def __exit__(self, *exception: object) -> None:
        _swap_grad_mode(self.prev)


class no_grad(_GradMode):
    """Ops record nothing for gradients."""

    _records = False


class enable_grad(_GradMode):
    """Ops record what gradients need, also inside `no_grad`."""

    _records = True


class set_grad_enabled(_GradMode):
    """Turns recording on or off at once; as a context manager, until the block ends."""

    def __init__(self, mode: bool) -> None:
        self.mode = self._records = mode
        self.prev, self._applied = _swap_grad_mode(mode), True

    def _undo(self) -> None:
        if self._applied:
            self._applied = False
            _swap_grad_mode(self.prev)

    def __enter__(self) -> None:
        self._undo()
        super().__enter__()

    def __call__(self, function: _Function) -> _Function:
        self._undo()
        return super().__call__(function)


class inference_mode(_Mode):
    """As `no_grad`, and the tensors made here can never take part in autograd."""

    def __init__(self, mode: bool = True) -> None:
        self.mode = mode

    def __enter__(self) -> None:
        self._outer = _swap_inference_mode(self.mode, not self.mode)

    def __exit__(self, *exception: object) -> None:
        _swap_inference_mode(*self._outer)


class set_multithreading_enabled(_Mode):
    """Whether backward passes may use a thread for each device. With one device, it changes nothing."""

    def __init__(self, mode: bool) -> None:
        self.mode = mode

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass

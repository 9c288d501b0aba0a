"""Learns the status that `sys.exit` is ending the process with, which Python hides from `atexit`."""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Callable
from typing import Any

_listeners: list[Callable[[Any], None]] = []


def _is_failure(code: object) -> bool:
    return code % 256 != 0 if isinstance(code, int) else code is not None


class _FailingExit(SystemExit):
    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        # Only the interpreter reads it from no frame, and only if nothing has caught it.
        if name == "code" and _is_failure(value) and sys._getframe().f_back is None:
            for listener in _listeners:
                listener(value)
        return value


def _watched(leave: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(leave)
    def exit(*args: Any, **kwargs: Any) -> Any:
        try:
            return leave(*args, **kwargs)
        except SystemExit as request:
            if not _is_failure(request.code):
                raise
            code = request.code
        raise _FailingExit(code)

    return exit


def on_failing_exit(listener: Callable[[Any], None]) -> None:
    """Has `listener` called with the code, before the process begins to end. It misses `raise SystemExit`."""
    if not _listeners:
        for module, name in ((sys, "exit"), (builtins, "exit"), (builtins, "quit")):
            if hasattr(module, name):
                setattr(module, name, _watched(getattr(module, name)))
    _listeners.append(listener)

"""Learns the status that a `SystemExit` is ending the process with, which Python hides from `atexit`.

The interpreter reads the `code` of one that nothing has caught, and is alone in doing so from no frame.
"""

from __future__ import annotations

import functools
import gc
import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

_listeners: list[Callable[[Any], None]] = []
_code = vars(SystemExit)["code"]
_exit = sys.exit


def _read_code(request: SystemExit) -> Any:
    code = _code.__get__(request)
    is_failure = code % 256 != 0 if isinstance(code, int) else code is not None
    if is_failure and sys._getframe().f_back is None:
        for listener in _listeners:
            listener(code)
    return code


@functools.wraps(_exit)
def _exit_by_instance(status: Any = None, /) -> NoReturn:
    # Python 3.11 makes no instance, and so reads no `code`, unless a handler sees the exception.
    try:
        _exit(status)
    except SystemExit:
        raise


def on_failing_exit(listener: Callable[[Any], None]) -> None:
    """Has `listener` called with the code, before the process begins to end."""
    if not _listeners:
        sys.exit = _exit_by_instance
        # A built-in class refuses `setattr`, and programs raise this very class.
        (members,) = gc.get_referents(vars(SystemExit))
        members["code"] = property(_read_code, _code.__set__, _code.__delete__)
        with warnings.catch_warnings(action="ignore"):
            sys._clear_type_cache()
    _listeners.append(listener)

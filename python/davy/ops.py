"""`ops.library.name` is an operator that `davy.library` has defined. Compiled ones cannot be loaded."""

from __future__ import annotations

import os
import sys
from typing import Any

from davy import _aten
from davy.library import _operators

__all__ = ["load_library"]

_WHY = "it is built on PyTorch's native library, which davy does not have"
_refused: list[str] = []


def load_library(path: str | os.PathLike[str]) -> None:
    """Raises `OSError`, without opening the file."""
    if not _refused:
        report = sys.excepthook
        sys.excepthook = lambda kind, error, trace: report(kind, _explained(error), trace)
    _refused.append(os.path.abspath(path))
    raise OSError(f"load_library: {os.fspath(path)} cannot be loaded: {_WHY}")


def _explained(error: BaseException) -> BaseException:
    """Packages go on without an extension, and later guess at the cause. This adds the true one."""
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    source = trace.tb_frame.f_code.co_filename if trace else ""
    if near := [path for path in _refused if source.startswith(os.path.dirname(path) + os.sep)]:
        error.add_note(f"note: this package runs without its extension {os.path.basename(near[0])}: {_WHY}")
    return error


class _Library:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if vars(self).get("_name") == "aten" and (built_in := _aten.find(name)):
            return built_in
        operator = _operators.get(f"{vars(self).get('_name')}::{name}")
        if operator is None or operator._body is None:
            raise AttributeError(
                f"davy has no operator {vars(self).get('_name')}::{name}: it has only those that "
                "custom_op has defined, since compiled ones are built on PyTorch's native library"
            )
        return operator


def __getattr__(name: str) -> _Library:
    if name.startswith("__"):
        raise AttributeError(name)
    return _Library(name)

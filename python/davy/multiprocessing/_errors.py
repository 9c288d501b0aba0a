"""Brings the cause of a child's failure to its parent."""

from __future__ import annotations

import contextlib
import pickle
import signal
import traceback
from typing import Any

from davy.ops import _explained


def describe_exit(code: int | None) -> str:
    if code is None:
        return "closed its connection"
    if code >= 0:
        return f"exited unexpectedly with status {code}"
    return f"was killed by signal {signal_name(-code)} ({signal.strsignal(-code)})"


def describe_error(error: BaseException) -> str:
    return "".join(traceback.format_exception(_explained(error)))


def signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), str(number))


def _pickled(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None


def _unpickled(data: bytes | None, otherwise: Any) -> Any:
    try:
        return otherwise if data is None else pickle.loads(data)
    except Exception:
        return otherwise


def _says(error: BaseException) -> str | None:
    try:
        return str(error)
    except Exception:
        return None


def _identity(kind: type) -> tuple[int, str, str]:
    return id(kind), kind.__module__, kind.__qualname__


def _inherited(identity: tuple[int, str, str]) -> type[BaseException] | None:
    """Pickle cannot name a class that was defined in a function, but a fork keeps it at the same address."""
    kinds = [BaseException]
    for kind in kinds:
        if _identity(kind) == identity:
            return kind
        kinds += type.__subclasses__(kind)
    return None


class SentError:
    """An exception in a form that can be pickled, whatever its constructor takes and whatever it holds."""

    def __init__(self, error: BaseException, place: str) -> None:
        self._whole, self._message = _pickled(error), _says(error)
        self._kinds = [
            (_pickled(kind), _identity(kind))
            for kind in type(error).__mro__
            if issubclass(kind, BaseException)
        ]
        self._arguments = _pickled(error.args)
        self._attributes = {name: _pickled(value) for name, value in vars(error).items()}
        self._note = f"Raised in {place}:\n{describe_error(error).rstrip()}"

    def rebuild(self) -> BaseException:
        """In its own class or, if this process lacks that, the nearest base. The traceback is a note."""
        found = (_unpickled(pickled, None) or _inherited(identity) for pickled, identity in self._kinds)
        kind = next(kind for kind in found if kind is not None)
        # Unpickling calls the constructor with `args`, which may fail or word the message twice.
        error: BaseException = _unpickled(self._whole, None)
        if type(error) is not kind or _says(error) != self._message:
            error = self._without_constructor(kind)
        error.add_note(self._note)
        return error

    def _without_constructor(self, kind: type[BaseException]) -> BaseException:
        arguments = _unpickled(self._arguments, (self._message,))
        for base in kind.__mro__:
            with contextlib.suppress(Exception):
                error: BaseException = base.__new__(kind, *arguments)
                break
        else:
            return RuntimeError(self._message)
        error.args = arguments
        vars(error).update({name: _unpickled(value, None) for name, value in self._attributes.items()})
        return error

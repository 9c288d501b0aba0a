"""The classes and functions that the user has vouched for, beyond those that `weights_only` always takes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

# Each is an object, or a pair of an object and the full name under which a file has it.
_ENTRIES: list[Any] = []


def _checked(op: str, entries: Iterable[Any]) -> list[Any]:
    entries = list(entries)
    for entry in entries:
        is_pair = isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], str)
        if not (is_pair or (hasattr(entry, "__module__") and hasattr(entry, "__qualname__"))):
            raise ValueError(f"{op}: expected a class, a function or (object, 'module.name'), not {entry!r}")
    return entries


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Lets `load` build these classes and call these functions under `weights_only`."""
    _ENTRIES.extend(_checked("add_safe_globals", safe_globals))


def get_safe_globals() -> list[Any]:
    """What `add_safe_globals` and `safe_globals` have allowed."""
    return [entry for place, entry in enumerate(_ENTRIES) if entry not in _ENTRIES[:place]]


def clear_safe_globals() -> None:
    """Forgets all that `add_safe_globals` has allowed."""
    _ENTRIES.clear()


class safe_globals:
    """As `add_safe_globals`, until the `with` block ends."""

    def __init__(self, safe_globals: Iterable[Any]) -> None:
        self.safe_globals = _checked("safe_globals", safe_globals)

    def __enter__(self) -> None:
        _ENTRIES.extend(self.safe_globals)

    def __exit__(self, *exception: object) -> None:
        for entry in self.safe_globals:
            if entry in _ENTRIES:
                _ENTRIES.remove(entry)


def by_name() -> dict[str, Any]:
    named = (e if isinstance(e, tuple) else (e, f"{e.__module__}.{e.__qualname__}") for e in _ENTRIES[:])
    return {name: target for target, name in named}

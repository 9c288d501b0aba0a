"""The handle that registering a hook returns."""

import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Self

__all__ = ["RemovableHandle"]

_Table = OrderedDict[int, Any]


class RemovableHandle:
    """Owns one key in some tables of hooks, and deletes it on `remove()` or at the end of a `with`."""

    next_id = 0

    def __init__(self, hooks_dict: _Table, *, extra_dict: _Table | list[_Table] | None = None) -> None:
        extras = [extra_dict] if isinstance(extra_dict, dict) else extra_dict or []
        self.__setstate__((hooks_dict, RemovableHandle.next_id, extras))

    def remove(self) -> None:
        for table in self._live_tables():
            table.pop(self.id, None)

    def _live_tables(self) -> list[_Table]:
        return [table for reference in self._tables if (table := reference()) is not None]

    def __getstate__(self) -> tuple[_Table, int, tuple[_Table, ...]]:
        """PyTorch's form: the table, the key, and the other tables."""
        first, *others = self._live_tables() or [OrderedDict()]
        return first, self.id, tuple(others)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.id = state[1]
        self._tables = [weakref.ref(table) for table in (state[0], *(state[2] if len(state) > 2 else ()))]
        RemovableHandle.next_id = max(RemovableHandle.next_id, self.id + 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def _add_hook(
    table: _Table, hook: Callable[..., Any], prepend: bool = False, *marks: _Table
) -> RemovableHandle:
    """Enters `hook` in `table`, and its key in each of `marks`."""
    if not callable(hook):
        raise TypeError(f"a hook must be callable, but got {type(hook).__name__}")
    # An unpickled table brings keys from another process.
    RemovableHandle.next_id = max(RemovableHandle.next_id, max(table, default=-1) + 1)
    handle = RemovableHandle(table, extra_dict=list(marks))
    table[handle.id] = hook
    table.move_to_end(handle.id, last=not prepend)
    for marked in marks:
        marked[handle.id] = True
    return handle

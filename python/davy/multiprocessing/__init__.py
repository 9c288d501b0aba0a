"""Python's `multiprocessing`, and `spawn`. Tensors cross as copies, unless they are in shared memory."""

from typing import Any as _Any

from davy.multiprocessing.spawn import (  # noqa: F401
    ProcessContext,
    ProcessExitedException,
    ProcessRaisedException,
    spawn,
    start_processes,
)

_OWN = [
    "ProcessContext",
    "ProcessExitedException",
    "ProcessRaisedException",
    "get_all_sharing_strategies",
    "get_sharing_strategy",
    "set_sharing_strategy",
    "spawn",
    "start_processes",
]
_strategy = "file_descriptor"


def __getattr__(name: str) -> _Any:
    """Python's module is slow to import, so that waits until one of its names is wanted."""
    if name == "__all__" or not name.startswith("_"):
        import multiprocessing

        if name == "__all__":
            return [*_OWN, *multiprocessing.__all__]
        if hasattr(multiprocessing, name):
            return getattr(multiprocessing, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def get_all_sharing_strategies() -> set[str]:
    """The names that `set_sharing_strategy` takes."""
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    """The name that was last set."""
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Only keeps the name. Programs set it to spare open files, and here batches hold none."""
    global _strategy
    if new_strategy not in (known := sorted(get_all_sharing_strategies())):
        raise AssertionError(f"set_sharing_strategy: the strategies are {known}, not {new_strategy!r}")
    _strategy = new_strategy

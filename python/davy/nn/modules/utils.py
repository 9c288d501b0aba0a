"""Small helpers that libraries borrow: sizes for each dimension, and state dicts without a prefix."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

__all__ = ["consume_prefix_in_state_dict_if_present"]


def _repeated(count: int, size: Any) -> tuple[Any, ...]:
    return tuple(size) if isinstance(size, Iterable) else (size,) * count


_single, _pair, _triple, _quadruple = (partial(_repeated, count) for count in (1, 2, 3, 4))


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    return partial(_repeated, n)


def _reverse_repeat_tuple(t: Iterable[Any], n: int) -> tuple[Any, ...]:
    return tuple(item for item in reversed(list(t)) for _ in range(n))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Takes `prefix`, such as the "module." of a `DataParallel`, off the keys that have it, in place."""
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)
    metadata = getattr(state_dict, "_metadata", {})
    for key in [key for key in metadata if key and f"{key}.".startswith(prefix)]:
        metadata[key[len(prefix) :]] = metadata.pop(key)

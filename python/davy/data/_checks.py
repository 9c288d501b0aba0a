"""Checks of arguments that name what is wrong."""

from __future__ import annotations

from typing import Any


def whole(owner: str, name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{owner}: {name} must be an integer, not {value!r}")
    number: int = value.__index__()
    if not least <= number < 2**64:
        raise ValueError(f"{owner}: {name} must be at least {least} and fit 64 bits, not {number}")
    return number


def optional_whole(owner: str, name: str, value: Any, least: int = 1) -> int | None:
    return None if value is None else whole(owner, name, value, least)

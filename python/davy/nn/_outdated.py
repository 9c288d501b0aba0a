"""The names that in-place functions had before they got their final underscore."""

import functools
import warnings
from collections.abc import Callable
from typing import Any


def without_underscore(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` under its former name, with a warning."""
    name = function.__name__.removesuffix("_")

    @functools.wraps(function)
    def outdated(*args: Any, **kwargs: Any) -> Any:
        warnings.warn(f"{name} is outdated; use {name}_", FutureWarning, stacklevel=2)
        return function(*args, **kwargs)

    outdated.__name__ = outdated.__qualname__ = name
    outdated.__doc__ = f"The former name of `{name}_`."
    return outdated

"""Custom recurrent layers that were written for PyTorch call its top-level functions through this name."""

from typing import Any

import davy


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(davy, name)

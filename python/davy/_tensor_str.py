"""Where libraries look for a way to change how tensors print, for a while."""

import contextlib
from collections.abc import Iterator
from typing import Any

from davy import _printing


@contextlib.contextmanager
def printoptions(**options: Any) -> Iterator[None]:
    """As `set_printoptions`, until the block ends."""
    before = _printing._options
    _printing.set_printoptions(**options)
    try:
        yield
    finally:
        _printing._options = before

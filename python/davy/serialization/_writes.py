"""What a file means when its `write` does not answer with the length that it was given."""

import io
import os
from typing import Any


def _descriptor(file: Any) -> int | None:
    try:
        return int(file.fileno())
    except (AttributeError, OSError):
        return None


def taken(file: Any, answer: Any, given: int) -> int:
    """Only an unbuffered file takes a part. What a wrapper answers may count other bytes, or nothing."""
    # The classes of `tempfile` keep the real file under these names.
    inner = getattr(file, "file", None) or getattr(file, "_file", None)
    is_temporary = type(file).__module__ == "tempfile"
    if not isinstance(inner if is_temporary else file, io.RawIOBase):
        return given
    if answer is None and (descriptor := _descriptor(file)) is not None and not os.get_blocking(descriptor):
        raise BlockingIOError("save: the file is not blocking, and takes no more bytes")
    return given if answer is None else int(answer)

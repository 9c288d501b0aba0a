"""Finds the forward call behind a backward pass that fails or makes NaN."""

import os
import sys
import warnings
from types import FrameType

from davy import _C

__all__ = ["detect_anomaly", "set_detect_anomaly"]


def _users_stack() -> str:
    """The traceback of the op that is running, which the engine keeps with its node."""
    import traceback

    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frame: FrameType = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
    return "".join(traceback.format_stack(frame))


class set_detect_anomaly:
    """Turns anomaly mode on or off at once, for all threads; as a context manager, until the block ends."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = _C.is_anomaly_enabled(), _C.is_anomaly_check_nan_enabled()
        _C.set_anomaly_enabled(mode, check_nan)

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        _C.set_anomaly_enabled(*self._before)


class detect_anomaly:
    """A block in which ops remember their line, and a derivative that gives NaN raises and names it."""

    def __init__(self, check_nan: bool = True) -> None:
        warnings.warn("anomaly mode makes every op slow; use it only to find a fault", stacklevel=2)
        self.check_nan = check_nan

    def __enter__(self) -> None:
        self._switch = set_detect_anomaly(True, self.check_nan)

    def __exit__(self, *exception: object) -> None:
        self._switch.__exit__()

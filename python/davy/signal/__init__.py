"""Signal processing."""

from davy.signal import windows

__all__ = ["windows"]

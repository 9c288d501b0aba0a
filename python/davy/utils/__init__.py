"""Helpers that belong to no one layer. The other submodules are imported on first use."""

from davy.utils import dlpack, hooks

__all__ = ["dlpack", "hooks"]

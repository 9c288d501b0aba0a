"""Helpers that belong to no one layer."""

from davy.utils import dlpack, hooks

__all__ = ["dlpack", "hooks"]

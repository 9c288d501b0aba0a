"""Helpers that belong to no one layer."""

from davy.utils import hooks

__all__ = ["hooks"]

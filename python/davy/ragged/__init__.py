"""Sequences of different lengths, packed with no padding."""

from davy.ragged._ragged import Ragged

__all__ = ["Ragged"]

"""Helpers for tests of programs that use tensors."""

from davy.testing._comparison import assert_allclose, assert_close
from davy.testing._creation import make_tensor

__all__ = ["assert_allclose", "assert_close", "make_tensor"]

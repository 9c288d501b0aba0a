"""Helpers that belong to no one layer. The other submodules are imported on first use."""

from davy.utils import dlpack, hooks
from davy.utils._swap import swap_tensors

__all__ = ["dlpack", "hooks", "swap_tensors"]

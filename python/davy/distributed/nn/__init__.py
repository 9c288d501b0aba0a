"""Collectives through which gradients flow."""

from davy.distributed.nn import functional
from davy.distributed.nn.functional import all_gather, all_reduce, broadcast

__all__ = ["all_gather", "all_reduce", "broadcast", "functional"]

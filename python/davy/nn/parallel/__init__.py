"""Wrappers that spread a module over devices and processes."""

from davy.nn.parallel.data_parallel import DataParallel, data_parallel
from davy.nn.parallel.distributed import DistributedDataParallel

__all__ = ["DataParallel", "DistributedDataParallel", "data_parallel"]

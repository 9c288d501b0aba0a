"""The parts of the loader. Programs import `collate` and `worker` from here by PyTorch's paths."""

from davy.utils.data._utils import collate, fetch, worker

__all__ = ["collate", "fetch", "worker"]

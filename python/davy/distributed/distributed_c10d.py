"""The module in which PyTorch defines these names, and from which some programs import them."""

from davy.distributed import *  # noqa: F403
from davy.distributed._groups import _get_default_group as _get_default_group

_ELSEWHERE = "DistBackendError DistError DistNetworkError algorithms is_available nn run".split()
__all__ = [name for name in dir() if not name.startswith("_") and name not in _ELSEWHERE]

"""The module in which PyTorch defines these names, and from which some programs import them."""

from davy.distributed import *  # noqa: F403
from davy.distributed._groups import _get_default_group as _get_default_group

_SOURCES = [f"davy.distributed._{name}" for name in "collectives groups objects pairs reduce_op work".split()]
_FROM = {name: getattr(value, "__module__", None) for name, value in dict(globals()).items()}
__all__ = [name for name, source in _FROM.items() if source in _SOURCES and not name.startswith("_")]

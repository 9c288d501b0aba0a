"""The module in which PyTorch defines these names, and from which some programs import them."""

from davy.distributed import *  # noqa: F403
from davy.distributed._groups import _get_default_group as _get_default_group

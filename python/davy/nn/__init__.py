"""Layers, losses and the `Module` class that holds them together."""

from davy.nn import attention as attention
from davy.nn import common_types as common_types
from davy.nn import functional as functional
from davy.nn import grad as grad
from davy.nn import init as init
from davy.nn import parallel as parallel
from davy.nn import utils as utils
from davy.nn.modules import *  # noqa: F403
from davy.nn.parallel import DataParallel as DataParallel
from davy.nn.parameter import Buffer as Buffer
from davy.nn.parameter import Parameter as Parameter
from davy.nn.parameter import UninitializedBuffer as UninitializedBuffer
from davy.nn.parameter import UninitializedParameter as UninitializedParameter


def factory_kwargs(kwargs: dict | None) -> dict:
    """Merges `device`, `dtype` and `memory_format` with the entries under `factory_kwargs`."""
    outer = dict(kwargs or {})
    inner = dict(outer.pop("factory_kwargs", {}))
    if refused := [key for key in outer if key in inner or key not in ("device", "dtype", "memory_format")]:
        raise TypeError(f"factory_kwargs: {refused} are unknown or given twice")
    return inner | outer

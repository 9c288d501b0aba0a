"""The older form of weight norm, in which a hook recomputes the weight before each call."""

import warnings
from typing import Any, TypeVar

import davy
from davy import Tensor
from davy.nn.modules.module import Module
from davy.nn.parameter import Parameter
from davy.nn.utils._norms import find_hook, weight_of, with_lengths

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]

_M = TypeVar("_M", bound=Module)


class WeightNorm:
    """The hook that sets `name` from its lengths `name_g` and its directions `name_v`."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    @staticmethod
    def apply(module: Module, name: str, dim: int | None) -> "WeightNorm":
        """Splits the parameter, and installs a new hook."""
        if _key(module, name) is not None:
            raise RuntimeError(f"weight_norm: {name!r} already has one")
        hook, weight = WeightNorm(name, dim), weight_of("weight_norm", module, name).detach()
        lengths = davy.norm_except_dim(weight, 2, hook.dim)
        del module._parameters[name]
        module.register_parameter(f"{name}_g", Parameter(lengths))
        module.register_parameter(f"{name}_v", Parameter(weight))
        hook(module, ())
        module.register_forward_pre_hook(hook)
        return hook

    def compute_weight(self, module: Module) -> Tensor:
        """The weight as it is now."""
        return with_lengths(getattr(module, f"{self.name}_v"), getattr(module, f"{self.name}_g"), self.dim)

    def remove(self, module: Module) -> None:
        """Joins the two parameters again."""
        setattr(module, self.name, Parameter(self.compute_weight(module)))
        for part in "gv":
            delattr(module, f"{self.name}_{part}")

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))


def _key(module: Module, name: str) -> int | None:
    return find_hook(
        module._forward_pre_hooks, lambda hook: isinstance(hook, WeightNorm) and hook.name == name
    )


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Trains the length and the direction of each slice along `dim` apart; with `None`, of the whole."""
    warnings.warn(
        "this weight_norm is outdated; use the one in nn.utils.parametrizations", FutureWarning, stacklevel=2
    )
    WeightNorm.apply(module, name, dim)
    return module


def remove_weight_norm(module: _M, name: str = "weight") -> _M:
    """Undoes `weight_norm`, and keeps the weight's value."""
    if (key := _key(module, name)) is None:
        raise ValueError(f"remove_weight_norm: {type(module).__name__}.{name} has none")
    hook: Any = module._forward_pre_hooks.pop(key)
    hook.remove(module)
    return module

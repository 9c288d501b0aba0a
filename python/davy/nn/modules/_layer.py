"""What the built-in layers share."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import davy
from davy import Tensor
from davy.nn import init
from davy.nn.modules.module import Module
from davy.nn.parameter import Parameter, UninitializedParameter, is_lazy

Device: TypeAlias = davy.device | str | None
DType: TypeAlias = davy.dtype | None
Sizes: TypeAlias = int | Sequence[int]


class _Settings:
    """A layer's attributes by name, with `bias` as whether there is one."""

    def __init__(self, layer: Module) -> None:
        self.layer = layer

    def __getitem__(self, name: str) -> Any:
        value = getattr(self.layer, name)
        return value is not None if name == "bias" else value


class Layer(Module):
    """A module whose `repr` comes from two class attributes."""

    # A format string over the attributes.
    _shown = ""
    # Attributes to show as well, where they differ from these values.
    _shown_unless: tuple[tuple[str, Any], ...] = ()

    def extra_repr(self) -> str:
        values = _Settings(self)
        unusual = [f"{name}={values[name]}" for name, usual in self._shown_unless if values[name] != usual]
        return ", ".join(filter(None, [self._shown.format_map(values), *unusual]))


def add_parameters(layer: Module, device: Device, dtype: DType, **shapes: Sequence[int] | None) -> None:
    """Registers a parameter of each shape, to be initialised later; None registers an absent one."""
    for name, shape in shapes.items():
        if shape is None:
            layer.register_parameter(name, None)
        else:
            setattr(layer, name, Parameter(davy.empty(tuple(shape), device=device, dtype=dtype)))


def reset_by_fan_in(weight: Tensor, bias: Tensor | None) -> None:
    """Draws both uniformly within 1 / sqrt(fan in)."""
    init.kaiming_uniform_(weight, a=math.sqrt(5))
    if bias is not None:
        fan_in = math.prod(weight.shape[1:])
        limit = 1 / math.sqrt(fan_in) if fan_in else 0.0
        init.uniform_(bias, -limit, limit)


def reset_to_identity(weight: Tensor | None, bias: Tensor | None = None) -> None:
    if weight is not None:
        init.ones_(weight)
    if bias is not None:
        init.zeros_(bias)


def defer_parameters(layer: Module, device: Device, dtype: DType, **present: bool) -> None:
    """Replaces each parameter that is to be present by one with no shape yet."""
    for name, wanted in present.items():
        if wanted:
            setattr(layer, name, UninitializedParameter(device=device, dtype=dtype))


def materialize(layer: Module, **shapes: Sequence[int]) -> None:
    """Gives those members that have no shape theirs and, if there were any, initialises the layer."""
    waiting = [name for name in shapes if is_lazy(getattr(layer, name))]
    for name in waiting:
        getattr(layer, name).materialize(shapes[name])
    if waiting:
        layer.reset_parameters()

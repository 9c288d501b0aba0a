"""What the built-in families share."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, ClassVar

import davy
from davy import Size, Tensor
from davy.distributions import constraints
from davy.distributions.distribution import Distribution
from davy.distributions.utils import broadcast_all, lazy_property, logits_to_probs, probs_to_logits

Value = Tensor | float
Shape = Sequence[int]


def same_as(path: str) -> Any:
    """A property that reads another attribute, which may be an attribute's attribute."""
    return property(operator.attrgetter(path), doc=f"The same as `{path}`.")


def filled(like: str, value: float) -> Any:
    """A property that is constant, in the shape of attribute `like`."""
    return property(lambda self: davy.full_like(getattr(self, like), value), doc=f"Always {value}.")


def hold(owner: Distribution, **parameters: Value) -> Size:
    """Broadcasts the parameters, makes them attributes, and returns their shape."""
    tensors = broadcast_all(*parameters.values())
    for name, tensor in zip(parameters, tensors, strict=True):
        setattr(owner, name, tensor)
    return tensors[0].shape


def only_one(owner: Distribution, **options: Any) -> tuple[str, Any]:
    """The name and value of the option that was given."""
    given = [name for name, value in options.items() if value is not None]
    if len(given) != 1:
        raise ValueError(
            f"{type(owner).__name__}: needs exactly one of {', '.join(options)}, "
            f"but got {' and '.join(given) or 'none'}"
        )
    return given[0], options[given[0]]


def need_dims(owner: Distribution, name: str, tensor: Tensor, least: int) -> None:
    """Refuses a parameter that has too few dimensions for one event."""
    if tensor.dim() < least:
        raise ValueError(
            f"{type(owner).__name__}: {name} needs {least} or more dimensions, "
            f"but has shape {list(tensor.shape)}"
        )


def uniform(shape: Shape, like: Tensor) -> Tensor:
    """Noise in [0, 1)."""
    return davy.rand(shape, dtype=like.dtype, device=like.device)


def gaussian(shape: Shape, like: Tensor) -> Tensor:
    """Standard normal noise."""
    return davy.randn(shape, dtype=like.dtype, device=like.device)


def above_zero(draws: Tensor) -> Tensor:
    """Lifts fresh draws that underflowed, and leaves their gradient as it is."""
    draws.detach().clamp_(min=davy.finfo(draws.dtype).tiny)
    return draws


def weigh(weight: Tensor, logarithm: Tensor) -> Tensor:
    """The product, in which zero times infinity is zero."""
    return weight * davy.where((weight == 0) & logarithm.isinf(), 0, logarithm)


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    """The logarithm of the beta function."""
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


def listed(values: Tensor, owner: Distribution, expand: bool) -> Tensor:
    """A list of events, with the batch dimensions put in after the first."""
    count, event = values.shape[0], values.shape[1:]
    values = values.reshape((count, *(1 for _ in owner.batch_shape), *event))
    return values.expand((count, *owner.batch_shape, *event)) if expand else values


class Chances(Distribution):
    """A family that takes either `probs` or `logits`, and derives the other on first use."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    _batched: ClassVar[tuple[str, ...]] = ("_param",)
    _is_binary = True
    _param: Tensor

    def _hold_chances(self, probs: Value | None, logits: Value | None, **others: Value) -> Size:
        name, value = only_one(self, probs=probs, logits=logits)
        shape = hold(self, **{name: value}, **others)
        self._param = getattr(self, name)
        return shape

    def _new(self, *args: Any, **kwargs: Any) -> Tensor:
        return self._param.new(*args, **kwargs)

    @lazy_property
    def logits(self) -> Tensor:
        """The log-odds, or for several classes the logarithms of their probabilities."""
        return probs_to_logits(self.probs, self._is_binary)

    @lazy_property
    def probs(self) -> Tensor:
        """The probabilities."""
        return logits_to_probs(self.logits, self._is_binary)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and of `logits`."""
        return self._param.shape

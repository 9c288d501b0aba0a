"""The base class of distributions."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import davy
from davy import Size, Tensor
from davy.distributions import constraints
from davy.distributions.utils import lazy_property

__all__ = ["Distribution"]


def _holds(valid: Tensor) -> bool:
    """Whether a check passed everywhere. Values that do not exist yet cannot fail."""
    return valid.is_meta or davy.compiler.is_exporting() or bool(valid.all())


class Distribution:
    """A batch of distributions. A sample's shape is `sample_shape + batch_shape + event_shape`."""

    has_rsample: Any = False
    has_enumerate_support: Any = False
    _validate_args = __debug__
    # What `expand` carries over, besides the parameters that `arg_constraints` names: tensors and
    # distributions whose shapes start with the batch shape, and attributes that stay as they are.
    _batched: ClassVar[tuple[str, ...]] = ()
    _unbatched: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        batch_shape: Sequence[int] = Size(),
        event_shape: Sequence[int] = Size(),
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._validate_parameters()
        super().__init__()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Sets whether distributions check parameters and samples, unless told otherwise."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: takes True or False, not {value!r}")
        Distribution._validate_args = value

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {name}")

    @property
    def batch_shape(self) -> Size:
        """The shape over which the parameters vary."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one distribution."""
        return self._event_shape

    @property
    def arg_constraints(self) -> Any:
        """The constraint on each parameter, by name."""
        raise self._lacks("arg_constraints")

    @property
    def support(self) -> Any:
        """The constraint that samples meet."""
        raise self._lacks("support")

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The likeliest value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation of each element."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws that carry no gradient."""
        with davy.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws that are differentiable in the parameters."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        """An older way to write `sample((n,))`."""
        warnings.warn("sample_n(n) is deprecated: write sample((n,))", FutureWarning, stacklevel=2)
        return self.sample(Size((n,)))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or mass at `value`."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw that is at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The quantile at probability `value`."""
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension. Without `expand`, batch sizes are 1."""
        raise self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        """The distribution over a larger batch, sharing its parameters' memory.

        A subclass with its own `__init__` overrides this, and passes its new object as `_instance`.
        """
        family: Any = next(cls for cls in type(self).__mro__ if cls.__module__.startswith(f"{__package__}."))
        if family.__init__ is Distribution.__init__:
            raise self._lacks("expand")
        new, batch_shape = self._get_checked_instance(family, _instance), Size(batch_shape)
        parameters = family.arg_constraints if isinstance(family.arg_constraints, dict) else ()
        for name in (*parameters, *family._batched):
            if (part := vars(self).get(name)) is not None:
                shape = part.batch_shape if isinstance(part, Distribution) else part.shape
                setattr(new, name, part.expand(batch_shape + shape[len(self.batch_shape) :]))
        for name in family._unbatched:
            setattr(new, name, getattr(self, name))
        Distribution.__init__(new, batch_shape, self.event_shape, validate_args=False)
        new._validate_args = self._validate_args
        return new

    def _get_checked_instance(self, cls: Any, _instance: Any = None) -> Self:
        if _instance is not None:
            return _instance
        if type(self).__init__ is not cls.__init__:
            raise NotImplementedError(
                f"{type(self).__name__} has its own __init__, so it needs its own expand too"
            )
        return self.__new__(type(self))

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _declared(self, name: str) -> Any:
        try:
            return getattr(self, name)
        except NotImplementedError:
            message = f"{type(self).__name__} cannot be validated: define {name}, or pass validate_args=False"
            warnings.warn(message, stacklevel=4)
            return None

    def _require(self, what: str, value: Tensor, constraint: constraints.Constraint) -> None:
        if not _holds(valid := davy.as_tensor(constraint.check(value))):
            offending = value
            if isinstance(value, Tensor) and value.shape[: valid.dim()] == valid.shape:
                offending = value.detach()[valid == 0]
            raise ValueError(
                f"{type(self).__name__}: {what} must satisfy {constraint}, "
                f"but has invalid values: {offending}"
            )

    def _validate_parameters(self) -> None:
        for name, constraint in (self._declared("arg_constraints") or {}).items():
            derived = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
            if not derived and not constraints.is_dependent(constraint):
                self._require(f"parameter {name}", getattr(self, name), constraint)

    def _validate_sample(self, value: Tensor) -> None:
        name = type(self).__name__
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: the value must be a tensor, not {type(value).__name__}")
        event, whole = self._event_shape, self._extended_shape()
        sizes = zip(reversed(value.shape), reversed(whole), strict=False)
        if value.shape[value.dim() - len(event) :] != event or not all(
            a == b or a == 1 or b == 1 for a, b in sizes
        ):
            raise ValueError(
                f"{name}: a value of shape {list(value.shape)} does not fit "
                f"batch shape {list(self._batch_shape)} and event shape {list(event)}"
            )
        if (support := self._declared("support")) is not None:
            self._require("the value", value, support)

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def __repr__(self) -> str:
        try:
            held = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        except NotImplementedError:
            held = {}
        shown = (
            f"{name}: {value.shape if isinstance(value, Tensor) and value.numel() != 1 else value}"
            for name, value in held.items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"

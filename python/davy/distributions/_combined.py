"""Distributions that are made of other distributions."""

from __future__ import annotations

import math
from typing import Any, Generic, Self, TypeVar

import davy
from davy import Size, Tensor
from davy.distributions import constraints
from davy.distributions._classes import Categorical
from davy.distributions._common import Shape, same_as
from davy.distributions._transform import ComposeTransform, Transform, widened
from davy.distributions.distribution import Distribution
from davy.distributions.utils import _sum_rightmost

Base = TypeVar("Base", bound=Distribution)


class Independent(Distribution, Generic[Base]):
    """Takes the last batch dimensions of a distribution as part of its events."""

    arg_constraints: Any = {}
    _batched, _unbatched = ("base_dist",), ("reinterpreted_batch_ndims",)
    mean, mode, variance = same_as("base_dist.mean"), same_as("base_dist.mode"), same_as("base_dist.variance")
    has_rsample = same_as("base_dist.has_rsample")

    def __init__(
        self, base_distribution: Base, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        batch = Size(base_distribution.batch_shape)
        if not 0 <= reinterpreted_batch_ndims <= len(batch):
            raise ValueError(
                f"Independent: cannot take {reinterpreted_batch_ndims} dimensions of batch {list(batch)}"
            )
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        kept = len(batch) - reinterpreted_batch_ndims
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)

    @property
    def has_enumerate_support(self) -> bool:
        """Whether `enumerate_support` works."""
        return self.reinterpreted_batch_ndims == 0 and self.base_dist.has_enumerate_support

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        each = self.base_dist.support
        return widened(each, each.event_dim + self.reinterpreted_batch_ndims)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(Size(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(Size(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise NotImplementedError("Independent: cannot list every combination of its parts' values")
        return self.base_dist.enumerate_support(expand=expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class TransformedDistribution(Distribution):
    """The distribution of another's draws after they have gone through `transforms`."""

    arg_constraints: Any = {}
    has_rsample = same_as("base_dist.has_rsample")
    _unbatched = ("transforms",)
    base_dist: Any

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:
        name, base = type(self).__name__, base_distribution
        self.transforms = [transforms] if isinstance(transforms, Transform) else transforms
        if not isinstance(self.transforms, list) or not all(
            isinstance(t, Transform) for t in self.transforms
        ):
            raise ValueError(f"{name}: takes a Transform or a list of them, not {transforms!r}")
        chain, base_shape = ComposeTransform(self.transforms), base.batch_shape + base.event_shape
        takes, gives = chain.domain.event_dim, chain.codomain.event_dim
        if len(base_shape) < takes:
            raise ValueError(
                f"{name}: the transforms take {takes} dimensions, but draws have shape {list(base_shape)}"
            )
        shape = chain.forward_shape(base_shape)
        if (needed := chain.inverse_shape(shape)) != base_shape:
            base = base.expand(needed[: len(needed) - len(base.event_shape)])
        if takes > len(base.event_shape):
            base = Independent(base, takes - len(base.event_shape))
        self.base_dist = base
        kept = len(shape) - (len(base.event_shape) + gives - takes)
        super().__init__(shape[:kept], shape[kept:], validate_args)

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        new = super().expand(batch_shape, _instance)
        needed = ComposeTransform(self.transforms).inverse_shape(new.batch_shape + self.event_shape)
        new.base_dist = self.base_dist.expand(needed[: len(needed) - len(self.base_dist.event_shape)])
        return new

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        return widened(self.transforms[-1].codomain, len(self.event_shape))

    def _forward(self, value: Tensor) -> Tensor:
        for transform in self.transforms:
            value = transform(value)
        return value

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with davy.no_grad():
            return self._forward(self.base_dist.sample(Size(sample_shape)))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._forward(self.base_dist.rsample(Size(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        after, dims = self._checked(value), len(self.event_shape)
        stretch: Any = 0
        for transform in reversed(self.transforms):
            before, spare = transform.inv(after), dims - transform.codomain.event_dim
            stretch = stretch + _sum_rightmost(transform.log_abs_det_jacobian(before, after), spare)
            after, dims = before, spare + transform.domain.event_dim
        return (
            _sum_rightmost(self.base_dist.log_prob(after), dims - len(self.base_dist.event_shape)) - stretch
        )

    def _monotonize_cdf(self, value: Tensor) -> Tensor:
        """Counts a probability from the other end where the transforms turn the line around."""
        sign: Any = math.prod(transform.sign for transform in self.transforms)
        return value * sign + (1 - sign) / 2

    def cdf(self, value: Tensor) -> Tensor:
        for transform in reversed(self.transforms):
            value = transform.inv(value)
        if self._validate_args:
            self.base_dist._validate_sample(value)
        return self._monotonize_cdf(self.base_dist.cdf(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self._forward(self.base_dist.icdf(self._monotonize_cdf(value)))


class MixtureSameFamily(Distribution):
    """A categorical choice among the distributions along the components' last batch dimension."""

    arg_constraints: Any = {}
    _batched = ("_mixture_distribution", "_component_distribution")
    mixture_distribution = same_as("_mixture_distribution")
    component_distribution = same_as("_component_distribution")

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        choice, parts = mixture_distribution, component_distribution
        if not isinstance(choice, Categorical) or not isinstance(parts, Distribution):
            raise ValueError(
                "MixtureSameFamily: takes a Categorical and a Distribution, "
                f"not {type(choice).__name__} and {type(parts).__name__}"
            )
        weights, offered = choice.param_shape, Size(parts.batch_shape)
        sizes = zip(reversed(weights), reversed(offered), strict=False)
        if weights[-1:] != offered[-1:] or not all(a == b or a == 1 or b == 1 for a, b in sizes):
            raise ValueError(
                f"MixtureSameFamily: weights of shape {list(weights)} "
                f"do not fit components of batch shape {list(offered)}"
            )
        shape = davy.broadcast_shapes(weights, offered)
        self._mixture_distribution = choice
        self._component_distribution = parts if offered == shape else parts.expand(shape)
        super().__init__(shape[:-1], parts.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.MixtureSameFamilyConstraint(self.component_distribution.support)

    @property
    def _axis(self) -> int:
        return -1 - len(self.event_shape)

    def _over_events(self, tensor: Tensor) -> Tensor:
        return tensor.reshape(tensor.shape + (1,) * len(self.event_shape))

    def _average(self, each: Tensor) -> Tensor:
        return (self._over_events(self.mixture_distribution.probs) * each).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._average(parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)).square())

    def cdf(self, x: Tensor) -> Tensor:
        each = self.component_distribution.cdf(x.unsqueeze(self._axis))
        return (self.mixture_distribution.probs * each).sum(-1)

    def log_prob(self, x: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(self._checked(x).unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        choice = self.mixture_distribution
        if choice.batch_shape != self.batch_shape:
            choice = choice.expand(self.batch_shape)
        chosen = choice.sample(Size(sample_shape))[..., None]
        index = self._over_events(chosen).expand(chosen.shape + self.event_shape)
        draws = self.component_distribution.sample(Size(sample_shape))
        return draws.gather(self._axis, index).squeeze(self._axis)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(\n  {self.mixture_distribution},\n  {self.component_distribution})"

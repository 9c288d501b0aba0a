"""Families that are transforms of simpler ones."""

from __future__ import annotations

import math
from typing import Any

import davy
from davy import Tensor
from davy.distributions import constraints
from davy.distributions._bounded import Uniform
from davy.distributions._combined import TransformedDistribution
from davy.distributions._common import Value, filled, hold, log_beta, same_as
from davy.distributions._positive import Exponential, Gamma, over
from davy.distributions._real import Cauchy, Normal
from davy.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    ExpTransform,
    PowerTransform,
    StickBreakingTransform,
)
from davy.distributions.utils import euler_constant


class LogNormal(TransformedDistribution):
    """The exponential of a normal number."""

    arg_constraints = Normal.arg_constraints
    support, has_rsample = constraints.positive, True
    loc, scale = same_as("base_dist.loc"), same_as("base_dist.scale")

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, False), ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.mean.square() * self.scale.square().expm1()

    def entropy(self) -> Tensor:
        return self.loc + self.base_dist.entropy()


class LogisticNormal(TransformedDistribution):
    """`n + 1` probabilities, from `n` normal numbers by `StickBreakingTransform`."""

    arg_constraints = Normal.arg_constraints
    support, has_rsample = constraints.simplex, True
    loc, scale = same_as("base_dist.base_dist.loc"), same_as("base_dist.base_dist.scale")

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        base = Normal(loc, scale, False)
        super().__init__(base.expand(base.batch_shape or (1,)), StickBreakingTransform(), validate_args)


class _Folded(TransformedDistribution):
    """The size of a number that is symmetric about 0."""

    arg_constraints = {"scale": constraints.positive}
    support, has_rsample = constraints.nonnegative, True
    scale, mode = same_as("base_dist.scale"), filled("scale", 0)
    _unfolded: Any

    def __init__(self, scale: Value, validate_args: bool | None = None) -> None:
        super().__init__(self._unfolded(0, scale, False), AbsTransform(), validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        value = davy.as_tensor(self._checked(value))
        return davy.where(value >= 0, self.base_dist.log_prob(value) + math.log(2), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, prob: Tensor) -> Tensor:
        return self.base_dist.icdf((1 + prob) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    """The size of a normal number with mean 0."""

    _unfolded = Normal

    @property
    def mean(self) -> Tensor:
        return math.sqrt(2 / math.pi) * self.scale

    @property
    def variance(self) -> Tensor:
        return (1 - 2 / math.pi) * self.scale.square()


class HalfCauchy(_Folded):
    """The size of a Cauchy number with median 0."""

    _unfolded = Cauchy
    mean = variance = filled("scale", math.inf)


class InverseGamma(TransformedDistribution):
    """The reciprocal of a gamma number."""

    arg_constraints = Gamma.arg_constraints
    support, has_rsample = constraints.positive, True
    concentration, rate = same_as("base_dist.concentration"), same_as("base_dist.rate")

    def __init__(self, concentration: Value, rate: Value, validate_args: bool | None = None) -> None:
        base = Gamma(concentration, rate, False)
        super().__init__(base, PowerTransform(base.rate.new_full((), -1)), validate_args)

    @property
    def mean(self) -> Tensor:
        return over(self.rate, self.concentration - 1, math.inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        return over(
            self.rate.square(), (self.concentration - 1).square() * (self.concentration - 2), math.inf
        )

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + 2 * (self.rate.log() - self.concentration.digamma())


class Gumbel(TransformedDistribution):
    """The limit of maxima, whose `cdf` is `exp(-exp((loc - x) / scale))`."""

    arg_constraints = Normal.arg_constraints
    support = constraints.real
    loc: Tensor
    scale: Tensor
    mode = same_as("loc")

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        hold(self, loc=loc, scale=scale)
        limits, log = davy.finfo(self.loc.dtype), ExpTransform().inv
        base = Uniform(davy.full_like(self.loc, limits.tiny), 1 - limits.eps, False)
        steps = [log, AffineTransform(0, -1), log, AffineTransform(self.loc, -self.scale)]
        super().__init__(base, steps, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc + euler_constant * self.scale

    @property
    def variance(self) -> Tensor:
        return (math.pi * self.scale).square() / 6

    def log_prob(self, value: Tensor) -> Tensor:
        below = (self.loc - self._checked(value)) / self.scale
        return below - below.exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-((self.loc - self._checked(value)) / self.scale).exp()).exp()

    def entropy(self) -> Tensor:
        return self.scale.log() + (euler_constant + 1)


class Kumaraswamy(TransformedDistribution):
    """Numbers in [0, 1] whose `cdf` is `1 - (1 - x ** concentration1) ** concentration0`."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support, has_rsample = constraints.unit_interval, True
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self, concentration1: Value, concentration0: Value, validate_args: bool | None = None
    ) -> None:
        hold(self, concentration1=concentration1, concentration0=concentration0)
        a, b = self.concentration1, self.concentration0
        steps = [PowerTransform(1 / b), AffineTransform(1.0, -1.0), PowerTransform(1 / a)]
        super().__init__(Uniform(davy.zeros_like(b), 1, False), steps, validate_args)

    def _moment(self, n: int) -> Tensor:
        return self.concentration0 * log_beta(1 + n / self.concentration1, self.concentration0).exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return davy.where((a >= 1) & (b >= 1), ((a - 1) / (a * b - 1)) ** (1 / a), math.nan)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self.mean.square()

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (
            (a * b).log() + davy.xlogy(a - 1, self._checked(value)) + davy.special.xlog1py(b - 1, -(value**a))
        )

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        harmonic = (b + 1).digamma() + euler_constant
        return 1 - 1 / b + (1 - 1 / a) * harmonic - (a * b).log()


class Pareto(TransformedDistribution):
    """Numbers from `scale` on, that exceed `x` with probability `(scale / x) ** alpha`."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}
    scale: Tensor
    alpha: Tensor
    mode = same_as("scale")

    def __init__(self, scale: Value, alpha: Value, validate_args: bool | None = None) -> None:
        hold(self, scale=scale, alpha=alpha)
        steps = [ExpTransform(), AffineTransform(0, self.scale)]
        super().__init__(Exponential(self.alpha, False), steps, validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        return over(self.alpha * self.scale, self.alpha - 1, math.inf)

    @property
    def variance(self) -> Tensor:
        return over(self.alpha * self.scale.square(), (self.alpha - 1).square() * (self.alpha - 2), math.inf)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 / self.alpha + 1


class Weibull(TransformedDistribution):
    """Positive numbers that exceed `x` with probability `exp(-(x / scale) ** concentration)`."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support, _batched = constraints.positive, ("concentration_reciprocal",)
    scale: Tensor
    concentration: Tensor

    def __init__(self, scale: Value, concentration: Value, validate_args: bool | None = None) -> None:
        hold(self, scale=scale, concentration=concentration)
        self.concentration_reciprocal = 1 / self.concentration
        steps = [PowerTransform(self.concentration_reciprocal), AffineTransform(0, self.scale)]
        super().__init__(Exponential(davy.ones_like(self.scale), False), steps, validate_args)

    def _moment(self, n: int) -> Tensor:
        return self.scale**n * (1 + n / self.concentration).lgamma().exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - self.concentration_reciprocal).clamp(min=0) ** self.concentration_reciprocal

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self.mean.square()

    def log_prob(self, value: Tensor) -> Tensor:
        k, z = self.concentration, self._checked(value) / self.scale
        return (k / self.scale).log() + davy.xlogy(k - 1, z) - z**k

    def entropy(self) -> Tensor:
        k = self.concentration
        return euler_constant * (1 - 1 / k) + (self.scale / k).log() + 1

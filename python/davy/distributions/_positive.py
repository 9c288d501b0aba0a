"""Families over a half-line."""

from __future__ import annotations

import math
from collections.abc import Callable

import davy
from davy import Tensor
from davy.distributions import constraints
from davy.distributions._common import (
    Shape,
    Value,
    above_zero,
    filled,
    hold,
    log_beta,
    same_as,
    uniform,
    weigh,
)
from davy.distributions.distribution import Distribution
from davy.distributions.exp_family import ExponentialFamily


def over(numerator: Tensor, denominator: Tensor, otherwise: float) -> Tensor:
    """A moment that is this quotient where the denominator is positive."""
    exists = denominator > 0
    return davy.where(exists, numerator / davy.where(exists, denominator, 1), otherwise)


class Exponential(ExponentialFamily):
    """The wait for an event that comes at `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support, has_rsample, _mean_carrier_measure = constraints.nonnegative, True, 0
    rate: Tensor
    mode, stddev = filled("rate", 0), same_as("mean")

    def __init__(self, rate: Value, validate_args: bool | None = None) -> None:
        super().__init__(hold(self, rate=rate), validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self._checked(value) * self.rate

    def cdf(self, value: Tensor) -> Tensor:
        return -(self._checked(value) * -self.rate).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return (-value).log1p() / -self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (-self.rate,)

    def _log_normalizer(self, x: Tensor) -> Tensor:
        return -(-x).log()


class Gamma(ExponentialFamily):
    """The density proportional to `x ** (concentration - 1) * exp(-rate * x)`."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support, has_rsample, _mean_carrier_measure = constraints.nonnegative, True, 0
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Value, rate: Value, validate_args: bool | None = None) -> None:
        super().__init__(hold(self, concentration=concentration, rate=rate), validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return (self.concentration - 1).clamp(min=0) / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def sample(self, sample_shape: Shape = (), *, generator: davy.Generator | None = None) -> Tensor:
        with davy.no_grad():
            return self.rsample(sample_shape, **({} if generator is None else {"generator": generator}))

    def rsample(self, sample_shape: Shape = (), *, generator: davy.Generator | None = None) -> Tensor:
        concentration = self.concentration.expand(self._extended_shape(sample_shape))
        return above_zero(davy._standard_gamma(concentration, generator=generator) / self.rate)

    def log_prob(self, value: Tensor) -> Tensor:
        a, rate = self.concentration, self.rate
        value = self._checked(davy.as_tensor(value, dtype=rate.dtype, device=rate.device))
        return davy.xlogy(a - 1, value) - rate * value + (davy.xlogy(a, rate) - a.lgamma())

    def cdf(self, value: Tensor) -> Tensor:
        return davy.igamma(self.concentration, self._checked(value) * self.rate)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a.lgamma() + (1 - a) * a.digamma() + a - self.rate.log()

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.concentration - 1, -self.rate

    def _log_normalizer(self, x: Tensor, y: Tensor) -> Tensor:
        return (x + 1).lgamma() - (x + 1) * (-y).log()


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal numbers."""

    arg_constraints = {"df": constraints.positive}
    _batched = ("concentration", "rate")

    def __init__(self, df: Value, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return 2 * self.concentration


class FisherSnedecor(Distribution):
    """The F distribution: the ratio of two chi-squared numbers, each over its degrees of freedom."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support, has_rsample = constraints.positive, True
    df1: Tensor
    df2: Tensor

    def __init__(self, df1: Value, df2: Value, validate_args: bool | None = None) -> None:
        super().__init__(hold(self, df1=df1, df2=df2), validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return over(self.df2, self.df2 - 2, math.nan)

    @property
    def mode(self) -> Tensor:
        return davy.where(self.df1 > 2, (1 - 2 / self.df1) / (1 + 2 / self.df2), math.nan)

    @property
    def variance(self) -> Tensor:
        m, n = self.df1, self.df2
        return over(2 * n.square() * (m + n - 2), m * (n - 2).square() * (n - 4), math.nan)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        top, bottom = (Gamma(df / 2, df, False).rsample(sample_shape) for df in (self.df1, self.df2))
        return above_zero(top / bottom)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.df1 / 2, self.df2 / 2
        odds = self._checked(value) * (a / b)
        return a * odds.log() - (a + b) * odds.log1p() - value.log() - log_beta(a, b)


class GeneralizedPareto(Distribution):
    """Excesses over `loc`, with a heavy tail for a positive `concentration` and an end for a negative one."""

    arg_constraints = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "concentration": constraints.real,
    }
    has_rsample = True
    loc: Tensor
    scale: Tensor
    concentration: Tensor

    def __init__(
        self, loc: Value, scale: Value, concentration: Value, validate_args: bool | None = None
    ) -> None:
        shape = hold(self, loc=loc, scale=scale, concentration=concentration)
        super().__init__(shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.loc, self.loc + over(self.scale, -self.concentration, math.inf))

    @property
    def mean(self) -> Tensor:
        return self.loc + over(self.scale, 1 - self.concentration, math.nan)

    @property
    def mode(self) -> Tensor:
        return davy.where(self.concentration < -1, self.support.upper_bound, self.loc)

    @property
    def variance(self) -> Tensor:
        xi = self.concentration
        return over(self.scale.square(), (1 - xi).square() * (1 - 2 * xi), math.nan)

    def _bent(self, bend: Callable[[Tensor], Tensor], curvature: int, z: Tensor) -> Tensor:
        """`bend(ξ z) / ξ`, continued through ξ = 0 by its series."""
        xi = self.concentration
        flat = xi == 0
        near, far = davy.where(flat & z.isfinite(), z, 0), davy.where(flat, 0, z)
        return davy.where(
            flat, z + curvature / 2 * xi * near * near, bend(xi * far) / xi.masked_fill(flat, 1)
        )

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(uniform(self._extended_shape(sample_shape), self.loc))

    def log_survival_function(self, value: Tensor) -> Tensor:
        """The logarithm of the probability of a draw above `value`."""
        return -self._bent(davy.log1p, -1, (self._checked(value) - self.loc) / self.scale)

    def log_prob(self, value: Tensor) -> Tensor:
        return weigh(1 + self.concentration, self.log_survival_function(value)) - self.scale.log()

    def log_cdf(self, value: Tensor) -> Tensor:
        """The logarithm of `cdf`."""
        return self.cdf(value).log()

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._bent(davy.expm1, 1, -(-value).log1p())

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1

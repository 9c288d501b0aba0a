"""Families over whole numbers."""

from __future__ import annotations

import math

import davy
from davy import Size, Tensor
from davy.distributions import constraints
from davy.distributions._common import Chances, Shape, Value, filled, hold, listed, same_as, weigh
from davy.distributions._positive import Gamma
from davy.distributions.exp_family import ExponentialFamily
from davy.distributions.utils import broadcast_all
from davy.nn.functional import binary_cross_entropy_with_logits, logsigmoid, softplus


def _log_trials(logits: Tensor, successes: Tensor, failures: Tensor) -> Tensor:
    """The log-probability of one sequence of trials."""
    return weigh(successes, logsigmoid(logits)) + weigh(failures, logsigmoid(-logits))


class Bernoulli(Chances, ExponentialFamily):
    """1 with probability `probs`, and otherwise 0."""

    support, has_enumerate_support, _mean_carrier_measure = constraints.boolean, True, 0
    mean = same_as("probs")

    def __init__(
        self, probs: Value | None = None, logits: Value | None = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(self._hold_chances(probs, logits), validate_args=validate_args)

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return davy.bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        logits, value = broadcast_all(self.logits, self._checked(value))
        return -binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return -_log_trials(self.logits, self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return listed(davy.arange(2, dtype=self._param.dtype, device=self._param.device), self, expand)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.logits,)

    def _log_normalizer(self, x: Tensor) -> Tensor:
        return softplus(x)


class Geometric(Chances):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer
    mode = filled("probs", 0)

    def __init__(
        self, probs: Value | None = None, logits: Value | None = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(self._hold_chances(probs, logits), validate_args=validate_args)
        if self._validate_args and probs is not None:
            self._require("parameter probs", self.probs, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        probs = self.probs.detach()
        noise = probs.new_empty(self._extended_shape(sample_shape)).uniform_(davy.finfo(probs.dtype).tiny, 1)
        return (noise.log() / (-probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        at_once = (self._checked(value) == 0) & (self.probs == 1)
        return value * davy.where(at_once, 0, -self.probs).log1p() + self.probs.log()

    def entropy(self) -> Tensor:
        return -_log_trials(self.logits, self.probs, 1 - self.probs) / self.probs


class _Trials(Chances):
    """A family with a count beside its chances."""

    total_count: Tensor

    def _hold_trials(self, total_count: Value, probs: Value | None, logits: Value | None) -> Size:
        shape = self._hold_chances(probs, logits, total_count=total_count)
        self.total_count = self.total_count.to(self._param.dtype)
        return shape


class Binomial(_Trials):
    """The number of successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Chances.arg_constraints}
    has_enumerate_support = True

    def __init__(
        self,
        total_count: Value = 1,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(self._hold_trials(total_count, probs, logits), validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().clamp(max=self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return davy.binomial(self.total_count.detach().expand(shape), self.probs.detach().expand(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - self._checked(value)
        orders = (self.total_count + 1).lgamma() - (value.to(failures.dtype) + 1).lgamma()
        return orders - (failures + 1).lgamma() + _log_trials(self.logits, value, failures)

    def entropy(self) -> Tensor:
        log_probs = self.log_prob(self.enumerate_support(False))
        return -weigh(log_probs.exp(), log_probs).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        least, most = int(self.total_count.detach().min()), int(self.total_count.detach().max())
        if least != most:
            raise NotImplementedError(
                f"Binomial: listing the values needs one total_count, but they go from {least} to {most}"
            )
        return listed(davy.arange(most + 1, dtype=self._param.dtype, device=self._param.device), self, expand)


class NegativeBinomial(_Trials):
    """The number of successes before `total_count` failures."""

    arg_constraints = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    def __init__(
        self,
        total_count: Value,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(self._hold_trials(total_count, probs, logits), validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 + self.logits.exp())

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return davy.poisson(Gamma(self.total_count, (-self.logits).exp(), False).sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        # With no failure to wait for there is one way to have no success, not inf - inf.
        count = davy.where(self.total_count + self._checked(value) == 0, 1, self.total_count)
        orders = (count + value).lgamma() - count.lgamma() - (value.to(count.dtype) + 1).lgamma()
        return orders + _log_trials(self.logits, value, self.total_count)


class Poisson(ExponentialFamily):
    """The number of independent events, of which `rate` are expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor
    mean = variance = same_as("rate")

    def __init__(self, rate: Value, validate_args: bool | None = None) -> None:
        super().__init__(hold(self, rate=rate), validate_args=validate_args)

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return davy.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        rate, value = broadcast_all(self.rate, self._checked(value))
        return davy.xlogy(value, rate) - rate - (value.to(davy.result_type(value, rate)) + 1).lgamma()

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.rate.log(),)

    def _log_normalizer(self, x: Tensor) -> Tensor:
        return x.exp()

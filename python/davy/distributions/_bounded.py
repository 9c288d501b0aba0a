"""Families over an interval or a simplex."""

from __future__ import annotations

import math
from typing import Any

import davy
from davy import Tensor
from davy.autograd.function import Function, once_differentiable
from davy.distributions import constraints
from davy.distributions._common import Chances, Shape, Value, filled, hold, log_beta, need_dims, uniform
from davy.distributions.distribution import Distribution
from davy.distributions.exp_family import ExponentialFamily
from davy.distributions.utils import broadcast_all, clamp_probs, lazy_property


class Uniform(Distribution):
    """Every number from `low` up to, but without, `high` is as likely."""

    has_rsample, _batched = True, ("low", "high")
    low: Tensor
    high: Tensor
    mode = filled("high", math.nan)

    def __init__(self, low: Value, high: Value, validate_args: bool | None = None) -> None:
        super().__init__(hold(self, low=low, high=high), validate_args=validate_args)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(uniform(self._extended_shape(sample_shape), self.low))

    def log_prob(self, value: Tensor) -> Tensor:
        inside = (self.low <= self._checked(value)) & (self.high > value)
        return inside.to(self.low.dtype).log() - self.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class _DirichletDraw(Function):
    """Raising a concentration moves a draw straight towards that corner of the simplex."""

    @staticmethod
    def forward(ctx: Any, concentration: Tensor) -> Tensor:
        draw = davy._sample_dirichlet(concentration)
        ctx.save_for_backward(draw, concentration)
        return draw

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        draw, concentration = ctx.saved_tensors
        speed = davy._dirichlet_grad(draw, concentration, concentration.sum(-1, True).expand_as(draw))
        return speed * (grad - (grad * draw).sum(-1, True))


class Dirichlet(ExponentialFamily):
    """Vectors of probabilities, with a density proportional to the product of `x ** (concentration - 1)`."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support, has_rsample = constraints.simplex, True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        need_dims(self, "concentration", concentration, 1)
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        # Where every corner is a peak, the first stands for them.
        first = davy.arange(excess.shape[-1], device=excess.device) == 0
        excess = davy.where((self.concentration < 1).all(-1, True), first.to(excess.dtype), excess)
        return excess / excess.sum(-1, True)

    @property
    def variance(self) -> Tensor:
        total = self.concentration.sum(-1, True)
        return self.mean * (total - self.concentration) / (total * (total + 1))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return _DirichletDraw.apply(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        powers = davy.xlogy(self.concentration - 1, self._checked(value))
        return powers.sum(-1) - self._log_normalizer(self.concentration)

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def entropy(self) -> Tensor:
        return self._log_normalizer(self.concentration) - ((self.concentration - 1) * self._mean_log()).sum(
            -1
        )

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.concentration,)

    def _log_normalizer(self, x: Tensor) -> Tensor:
        return x.lgamma().sum(-1) - x.sum(-1).lgamma()


def _of_pair(path: str, index: int = 0) -> Any:
    return property(lambda self: getattr(self._dirichlet, path)[..., index])


class Beta(ExponentialFamily):
    """The density proportional to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support, has_rsample, _batched = constraints.unit_interval, True, ("_dirichlet",)
    concentration1, concentration0 = _of_pair("concentration"), _of_pair("concentration", 1)
    mean, mode, variance = _of_pair("mean"), _of_pair("mode"), _of_pair("variance")

    def __init__(
        self, concentration1: Value, concentration0: Value, validate_args: bool | None = None
    ) -> None:
        self._dirichlet = Dirichlet(davy.stack(broadcast_all(concentration1, concentration0), -1), False)
        super().__init__(self._dirichlet.batch_shape, validate_args=validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(davy.stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.concentration1, self.concentration0

    def _log_normalizer(self, x: Tensor, y: Tensor) -> Tensor:
        return log_beta(x, y)


# The series of log(sinh(x / 2) / (x / 2)), by power of x.
_SERIES = {2: 1 / 24, 4: -1 / 2880, 6: 1 / 181440, 8: -1 / 9676800, 10: 1 / 479001600}


def _cumulant(logits: Tensor, order: int) -> Tensor:
    """A derivative of `log((exp(x) - 1) / x)`. Near 0 the closed forms cancel, so a series takes over."""
    small = logits.abs() < 0.5
    near, far = davy.where(small, logits, 0), davy.where(small, 1, logits)
    series = sum(c * math.perm(n, order) * near ** (n - order) for n, c in _SERIES.items())
    size = far.abs()
    rise = -(-size).expm1()
    if order == 0:
        return davy.where(small, near / 2 + series, far.clamp(min=0) + (rise / size).log())
    if order == 1:
        return davy.where(
            small, 0.5 + series, (far > 0).to(far.dtype) + far.sign() * ((-size).exp() / rise - 1 / size)
        )
    return davy.where(small, series, 1 / size.square() - (-size).exp() / rise.square())


class ContinuousBernoulli(Chances, ExponentialFamily):
    """The density on [0, 1] proportional to `probs ** x * (1 - probs) ** (1 - x)`.

    For `probs` within `lims`, draws, `cdf` and `icdf` are the uniform distribution's.
    """

    support, has_rsample, _mean_carrier_measure = constraints.unit_interval, True, 0
    _unbatched = ("_lims",)

    def __init__(
        self,
        probs: Value | None = None,
        logits: Value | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._lims = lims
        super().__init__(self._hold_chances(probs, logits), validate_args=validate_args)
        if probs is not None:
            self.probs = self._param = clamp_probs(self._param)

    @lazy_property
    def probs(self) -> Tensor:
        """The parameter, kept away from 0 and 1."""
        return clamp_probs(self.logits.sigmoid())

    @property
    def mean(self) -> Tensor:
        return _cumulant(self.logits, 1)

    @property
    def variance(self) -> Tensor:
        return _cumulant(self.logits, 2)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(uniform(self._extended_shape(sample_shape), self._param))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._checked(value) * self.logits - _cumulant(self.logits, 0)

    def _slope(self) -> tuple[Tensor, Tensor]:
        """Where the density counts as flat, and logits that are safe to divide by."""
        flat = ((self.probs > self._lims[0]) & (self.probs <= self._lims[1])) | (self.logits == 0)
        return flat, self.logits.masked_fill(flat, 1)

    def cdf(self, value: Tensor) -> Tensor:
        flat, slope = self._slope()
        x, fall = self._checked(value).clamp(0, 1), -slope.abs()
        return davy.where(flat, x, (fall * x).expm1() / fall.expm1() * (slope.clamp(min=0) * (x - 1)).exp())

    def icdf(self, value: Tensor) -> Tensor:
        flat, slope = self._slope()
        # Before exp(slope) overflows, the 1 beside it has stopped mattering.
        steep = slope > math.log(davy.finfo(slope.dtype).max) - 1
        gentle = (value * slope.masked_fill(steep, 1).expm1()).log1p() / slope
        sharp = (1 + davy.where(steep, value, 1).log() / slope).clamp(min=0)
        return davy.where(flat, value, davy.where(steep, sharp, gentle))

    def entropy(self) -> Tensor:
        return _cumulant(self.logits, 0) - self.logits * self.mean

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.logits,)

    def _log_normalizer(self, x: Tensor) -> Tensor:
        return _cumulant(x, 0)

"""Families over all real numbers, and over angles."""

from __future__ import annotations

import math

import davy
from davy import Tensor
from davy.distributions import constraints
from davy.distributions._common import Shape, Value, filled, gaussian, hold, log_beta, same_as, uniform
from davy.distributions._positive import Chi2
from davy.distributions.distribution import Distribution
from davy.distributions.exp_family import ExponentialFamily
from davy.distributions.utils import broadcast_all

LOG_TAU = math.log(math.tau)


class _LocationScale(Distribution):
    """A standard shape, symmetric about 0, stretched by `scale` and moved to `loc`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support, has_rsample = constraints.real, True
    loc: Tensor
    scale: Tensor
    mean = mode = same_as("loc")

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        super().__init__(hold(self, loc=loc, scale=scale), validate_args=validate_args)

    def _standardised(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale


class Normal(_LocationScale, ExponentialFamily):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    stddev = same_as("scale")
    _mean_carrier_measure = 0

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return davy.normal(self.loc.detach().expand(shape), self.scale.detach().expand(shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + gaussian(self._extended_shape(sample_shape), self.loc) * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * self._standardised(value).square() - (self.scale.log() + LOG_TAU / 2)

    def cdf(self, value: Tensor) -> Tensor:
        return (self._standardised(value) * -math.sqrt(0.5)).erfc() / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * davy.special.ndtri(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + LOG_TAU) / 2

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.loc / self.variance, -0.5 / self.variance

    def _log_normalizer(self, x: Tensor, y: Tensor) -> Tensor:
        return (-math.pi / y).log() / 2 - x.square() / (4 * y)


class Cauchy(_LocationScale):
    """The Cauchy distribution with median `loc` and half-width `scale`."""

    mean, variance = filled("loc", math.nan), filled("loc", math.inf)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + self.loc.new_empty(self._extended_shape(sample_shape)).cauchy_() * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardised(value).square().log1p() - (math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return 0.5 + self._standardised(value).atan() / math.pi

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * ((value - 0.5) * math.pi).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()


class Laplace(_LocationScale):
    """The density that falls as `exp(-|x - loc| / scale)`."""

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    @property
    def stddev(self) -> Tensor:
        return math.sqrt(2) * self.scale

    def _from_signed_mass(self, mass: Tensor) -> Tensor:
        return self.loc - self.scale * mass.sign() * (-mass.abs()).log1p()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape))
        return self._from_signed_mass(noise.uniform_(davy.finfo(noise.dtype).eps - 1, 1))

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardised(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardised(value)
        tail = davy.where(z < 0, z, -z).exp() / 2
        return davy.where(z < 0, tail, 1 - tail)

    def icdf(self, value: Tensor) -> Tensor:
        return self._from_signed_mass(2 * value - 1)

    def entropy(self) -> Tensor:
        return (2 * self.scale).log() + 1


class StudentT(_LocationScale):
    """Student's t with `df` degrees of freedom."""

    arg_constraints = {"df": constraints.positive, **_LocationScale.arg_constraints}
    df: Tensor

    def __init__(
        self, df: Value, loc: Value = 0.0, scale: Value = 1.0, validate_args: bool | None = None
    ) -> None:
        self.df, loc, scale = broadcast_all(df, loc, scale)
        super().__init__(loc, scale, validate_args)

    @property
    def mean(self) -> Tensor:
        return davy.where(self.df > 1, self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / davy.where(self.df > 2, self.df - 2, 1)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = gaussian(self._extended_shape(sample_shape), self.df)
        spread = Chi2(self.df, validate_args=False).rsample(sample_shape) / self.df
        return self.loc + self.scale * (noise * spread.rsqrt())

    def _log_norm(self) -> Tensor:
        return self.scale.log() + self.df.log() / 2 + log_beta(self.df / 2, self.scale.new_full((), 0.5))

    def log_prob(self, value: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (self._standardised(value).square() / self.df).log1p() - self._log_norm()

    def entropy(self) -> Tensor:
        power = (self.df + 1) / 2
        return self._log_norm() + power * (power.digamma() - (self.df / 2).digamma())


class VonMises(Distribution):
    """Angles with a density proportional to `exp(concentration * cos(x - loc))`. The variance is circular."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    loc: Tensor
    concentration: Tensor
    mean = mode = same_as("loc")

    def __init__(self, loc: Value, concentration: Value, validate_args: bool | None = None) -> None:
        super().__init__(hold(self, loc=loc, concentration=concentration), validate_args=validate_args)

    @property
    def variance(self) -> Tensor:
        return 1 - davy.special.i1e(self.concentration) / davy.special.i0e(self.concentration)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        # Best and Fisher's rejection from a wrapped Cauchy, in terms that are stable for any concentration.
        shape, kappa = self._extended_shape(sample_shape), self.concentration.detach().double()
        pull = kappa / (0.5 + (0.25 + kappa.square()).sqrt()).clamp(max=kappa.abs() + 1)
        angles, waiting = kappa.new_zeros(shape), kappa.new_ones(shape, dtype=davy.bool)
        while not kappa.is_meta and waiting.any():
            turn, level, side = uniform((3, *shape), kappa)
            cosine = (math.pi * turn).cos()
            ratio = 1 / (1 + pull * cosine)
            # NaN is not refused, so the loop ends whatever the parameters are.
            refused = (ratio / level).log() + 1 < ratio
            proposed = (side - 0.5).sign() * ((pull + cosine) * ratio).clamp(-1, 1).acos()
            angles, waiting = davy.where(refused, angles, proposed), waiting & refused
        return ((angles + math.pi + self.loc.detach().double()) % math.tau - math.pi).to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        fall = 2 * ((self._checked(value) - self.loc) / 2).sin().square()
        return -self.concentration * fall - davy.special.i0e(self.concentration).log() - LOG_TAU

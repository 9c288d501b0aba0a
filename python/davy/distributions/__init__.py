"""Probability distributions, transforms between their supports, and divergences."""

# ruff: noqa: F401, F403

from davy.distributions import _divergences, _paths, constraint_registry, constraints, kl, transforms, utils
from davy.distributions._bounded import Beta, ContinuousBernoulli, Dirichlet, Uniform
from davy.distributions._classes import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from davy.distributions._combined import Independent, MixtureSameFamily, TransformedDistribution
from davy.distributions._counts import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from davy.distributions._derived import (
    Gumbel,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Kumaraswamy,
    LogisticNormal,
    LogNormal,
    Pareto,
    Weibull,
)
from davy.distributions._gaussian import LowRankMultivariateNormal, MultivariateNormal
from davy.distributions._matrices import LKJCholesky, Wishart
from davy.distributions._positive import Chi2, Exponential, FisherSnedecor, Gamma, GeneralizedPareto
from davy.distributions._real import Cauchy, Laplace, Normal, StudentT, VonMises
from davy.distributions._relaxed import RelaxedBernoulli, RelaxedOneHotCategorical
from davy.distributions.constraint_registry import biject_to, transform_to
from davy.distributions.distribution import Distribution
from davy.distributions.exp_family import ExponentialFamily
from davy.distributions.kl import kl_divergence, register_kl
from davy.distributions.transforms import *

__all__ = [name for name, value in dict(globals()).items() if callable(value)]
globals().update(_paths.public_modules())

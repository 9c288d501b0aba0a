"""Every family, against PyTorch: draws from the same seed, values, gradients and refusals."""

import copy
import importlib
import inspect
import math
import pickle
import pkgutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from families import FAMILIES, attempt, build, parameters
from oracle import assert_same, check, check_raises, values

import davy
import davy.distributions as D

pytestmark = pytest.mark.filterwarnings("ignore:Singular sample")

# PyTorch approximates Bessel functions, and the gradients of gamma and Dirichlet draws.
TOLERANCE = {"VonMises": 1e-5}
THROUGH_GAMMA = "Beta Chi2 Dirichlet FisherSnedecor Gamma InverseGamma StudentT Wishart".split()
WRONG_MODE = ["Kumaraswamy", "Weibull"]


def test_every_public_name_is_there():
    for module in ["", *(f".{found.name}" for found in pkgutil.iter_modules(torch.distributions.__path__))]:
        ours, theirs = (importlib.import_module(f"{t}.distributions{module}") for t in ("davy", "torch"))
        assert set(theirs.__all__) <= set(ours.__all__)
        for name in theirs.__all__:
            a, b = getattr(ours, name), getattr(theirs, name)
            assert a.__doc__, name
            if inspect.isclass(b):
                assert {member for member in dir(b) if member[0] != "_"} <= set(dir(a)), name
                assert {base.__name__ for base in b.__mro__} <= {base.__name__ for base in a.__mro__}
            if inspect.isclass(b) or inspect.isfunction(b):
                assert list(inspect.signature(a).parameters) == list(inspect.signature(b).parameters), name
    assert {name for name in dir(torch.distributions) if name[0] != "_"} <= set(dir(D))
    tested = {name.partition(" ")[0] for name in FAMILIES} | {"Distribution", "ExponentialFamily"}
    classes = {name for name, value in vars(D).items() if inspect.isclass(value)}
    assert {name for name in classes if issubclass(getattr(D, name), D.Distribution)} <= tested


def test_is_imported_on_demand_and_under_pytorchs_paths():
    program = """
import sys, davy
assert "davy.distributions" not in sys.modules
davy.alias_torch()
from torch.distributions.normal import Normal
import torch.distributions.categorical, torch.distributions.kl
assert Normal is davy.distributions.Normal is torch.distributions.normal.Normal
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FAMILIES)
def test_draws(name, dtype):
    def program(t, *x):
        d = build(t, name, *x)
        draws = [d.sample(), d.sample((3, 5)), d.expand((2, *d.batch_shape)).sample([1])]
        assert not any(draw.requires_grad for draw in draws)
        return *draws, t.rand(2)

    check(program, *parameters(dtype), tolerance=2e-4 if dtype == "float32" else 1e-9)


@pytest.mark.parametrize("name", FAMILIES)
def test_reparameterised_draws(name):
    tolerance = 1e-2 if any(family in FAMILIES[name] for family in THROUGH_GAMMA) else 1e-9
    # PyTorch cannot differentiate a Wishart draw that it has tried again.
    arguments = ((5,), 0) if "Wishart" in name else ((5,),)
    check(lambda t, *x: attempt(build(t, name, *x).rsample, *arguments), *parameters(), tolerance=tolerance)


def test_a_wishart_draw_is_linear_in_the_covariance():
    scale = davy.tensor(2.0, dtype=davy.float64, requires_grad=True)
    total = D.Wishart(4, scale * davy.eye(3, dtype=davy.float64)).rsample((5,)).sum()
    assert_same(davy.autograd.grad(total, scale)[0], total / scale)


@pytest.fixture
def doubles():
    """PyTorch's GeneralizedPareto only takes the default dtype."""
    for t in (davy, torch):
        t.set_default_dtype(t.float64)
    yield
    for t in (davy, torch):
        t.set_default_dtype(t.float32)


@pytest.mark.parametrize("expanded", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_functions_and_their_gradients(name, expanded, doubles):
    def program(t, *x):
        d = build(t, name, *x)
        d = d.expand((2, *d.batch_shape)) if expanded else d
        draws = d.sample((3,))
        return [
            d.log_prob(draws),
            d.log_prob(draws[0]),
            attempt(lambda: d.cdf(draws).detach() if name in THROUGH_GAMMA else d.cdf(draws)),
            attempt(lambda: d.icdf(t.rand(draws.shape))),
            attempt(d.entropy),
        ]

    check(program, *parameters(), order=1 if expanded else 2, tolerance=TOLERANCE.get(name, 1e-8))


@pytest.mark.parametrize("name", FAMILIES)
def test_attributes(name):
    names = "mean variance stddev batch_shape event_shape has_rsample has_enumerate_support".split()
    names += ["mode"] * (name not in WRONG_MODE)

    def program(t, *x):
        seen = []
        for d in (first := build(t, name, *x), first.expand((2, *first.batch_shape))):
            seen += [attempt(getattr, d, attribute) for attribute in (*names, *d.arg_constraints)]
            seen += [attempt(d.enumerate_support, expand) for expand in (False, True)]
            seen += [type(d).__name__, type(d.support).__name__, d.support.event_dim, d.support.is_discrete]
        # PyTorch's one-hot mode is in the default dtype.
        return [item.double() if t.is_tensor(item) and item.is_floating_point() else item for item in seen]

    check(program, *parameters(), order=0, tolerance=TOLERANCE.get(name))


@pytest.mark.parametrize("name", FAMILIES)
def test_copies_and_meta(name):
    d = build(davy, name, *map(davy.from_numpy, parameters()))
    draws = d.sample((2,))
    for clone in (pickle.loads(pickle.dumps(d)), copy.deepcopy(d)):
        assert_same(clone.log_prob(draws), d.log_prob(draws))
    meta = build(davy, name, *(davy.from_numpy(x).to("meta") for x in parameters()))
    assert meta.log_prob(meta.sample((2,))).shape == (2, *d.batch_shape)


@pytest.mark.parametrize(
    "expression",
    """Normal(0, 1).log_prob(T([0.5, math.inf])); Normal(T([1.0, 2.0]), 3).sample((9,))
    Gamma(T([0.5, 2.0]), 2).cdf(T(1.5)); Gamma(1, 2).log_prob(0); Gamma(1e-4, 1).sample((5,)) > 0
    Bernoulli(T([0.0, 0.5, 1.0])).mode; Bernoulli(T([0.0, 1.0])).log_prob(T(1.0)); Bernoulli(0.3).sample((9,))
    Beta(T([0.5, 0.5, 2, 1, 1]), T([0.5, 2, 0.5, 1, 2])).mode; Beta(1, 2).log_prob(T([0.0, 1.0]))
    Binomial(5, T([1, 0.5, 0])).mode; Binomial(T([2, 30]), 0.5 * T([1, 1])).sample((4,))
    Binomial(0, 0.5).entropy(); Binomial(4, logits=T(50.0)).log_prob(T([0, 4]))
    Categorical(logits=T([0, -math.inf, 1])).entropy(); Categorical(T([0.0, 1, 3])).log_prob(T([[0], [2]]))
    Categorical(T([1, 3])).probs; Multinomial(3, logits=T([0, -math.inf])).log_prob(T([3.0, 0]))
    FisherSnedecor(T([1.0, 2, 3, 5]), T([1.0, 2, 4, 5])).variance; StudentT(T([0.5, 1.5, 3])).variance
    Pareto(1, T([0.5, 1.5, 3])).variance; InverseGamma(T([0.5, 1.5, 3]), 1).mean; StudentT(T([1, 3.0])).mean
    Geometric(T(1.0)).log_prob(T([0.0, 1])); NegativeBinomial(0, 0.4).log_prob(T([0.0, 1]))
    Poisson(T([0.0, 2])).log_prob(T(0)); Uniform(0, 1).log_prob(T([0.0, 1])); LogisticNormal(0, 1).sample()
    Uniform(0, 1, False).cdf(T([-1.0, 2])); HalfNormal(1, False).log_prob(T([-1.0, 1]))
    GeneralizedPareto(1, 2, T([0.0, 0.7, 1.5])).sample((3,)); GeneralizedPareto(1, 2, 0).log_prob(T(3.0))
    ContinuousBernoulli(T([0.0, 0.4995, 0.5, 1])).sample((3,)); ContinuousBernoulli(0.5).variance
    ContinuousBernoulli(0.45, lims=(0.4, 0.6)).cdf(T(0.3)); VonMises(0, T([1e-7, 1.0, 500])).sample((20,))
    RelaxedBernoulli(0.5, T([0.0, 0.3, 1])).sample(); LKJCholesky(2).sample((3,)); Normal(0, 2).perplexity()
    Normal(0, 1).sample((0, 2)); repr(Normal(0, T([1.0, 2]))); repr(Independent(Poisson(T([2.0])), 1))
    repr(constraints.real_vector); repr(constraints.unit_interval); repr(Categorical(T([1.0, 2])))""".replace(
        "\n", ";"
    ).split(";"),
)
def test_edges(expression):
    check(lambda t: eval(expression.strip(), {**vars(t.distributions), "T": t.tensor, "math": math}))


@pytest.mark.parametrize(
    "expression",
    """Normal(0, 0); Normal(math.nan, 1); Normal([0.0], 1); Normal(0, 1).log_prob(1.0); Uniform(1, 0)
    Normal(t.zeros(2), 1).log_prob(t.zeros(3)); Normal(t.zeros(2), t.ones(3))
    Normal(t.zeros(2), 1).expand([3])
    Bernoulli(); Bernoulli(0.5, 0.5); Bernoulli(1.5); Bernoulli(0.5).log_prob(T(0.5)); Geometric(0.0)
    Categorical(T(1.0)); Categorical(T([-1.0, 2])); Categorical(logits=T([math.nan, 0])); Beta(0, 1); Chi2(-1)
    Categorical(t.ones(2)).log_prob(T(2)); Categorical(t.ones(2)).rsample(); OneHotCategorical(t.zeros(2))
    Dirichlet(T(1.0)); Dirichlet(t.ones(2)).log_prob(t.ones(2)); Dirichlet(t.ones(2)).log_prob(t.ones(3) / 3)
    Multinomial(T(3), t.ones(2)); Multinomial(3, t.ones(2)).log_prob(T([4.0, 0])); Binomial(1.5, 0.5)
    Binomial(T([2.0, 3]), 0.5).enumerate_support(); NegativeBinomial(2, 1.0); LogNormal(0, -1); HalfNormal(0)
    MultivariateNormal(t.zeros(2)); MultivariateNormal(t.zeros(2), -t.eye(2))
    MultivariateNormal(T(0.0), t.eye(2))
    MultivariateNormal(t.zeros(2), scale_tril=t.ones(2, 2)); MultivariateNormal(t.zeros(2), t.ones(2))
    Weibull(1, 0)
    LowRankMultivariateNormal(t.zeros(2), t.ones(3, 1), t.ones(2)); Wishart(1.5, t.eye(3)); Wishart(4)
    LowRankMultivariateNormal(t.zeros(4, 2), t.ones(3, 2, 1), t.ones(2)); LKJCholesky(1)
    Pareto(2, 1).cdf(T(1.0))
    Independent(Normal(0, 1), 1); Independent(Bernoulli(t.ones(2)), 1).enumerate_support(); Gumbel(0, -1)
    MixtureSameFamily(Categorical(t.ones(2)), Normal(t.zeros(3), 1))
    MixtureSameFamily(Normal(0, 1), Normal(0, 1))
    TransformedDistribution(Normal(0, 1), 3); TransformedDistribution(Normal(0, 1), StickBreakingTransform())
    RelaxedBernoulli(1, 2.0); Distribution.set_default_validate_args(2)
    Distribution(validate_args=False).expand([2])
    """.strip()
    .replace("\n", ";")
    .split(";"),
)
def test_refusals(expression):
    names = {"math": math}
    check_raises(
        lambda t: eval(expression.strip(), {**vars(t.distributions), **names, "T": t.tensor, "t": t})
    )


def test_a_refusal_names_the_offending_values():
    with pytest.raises(ValueError, match=r"Normal: parameter scale .*GreaterThan.*tensor\(\[-7\.\]\)"):
        D.Normal(0, davy.tensor([1.0] * 2000 + [-7.0] + [1.0] * 2000))


def test_validation_can_be_turned_off(monkeypatch):
    monkeypatch.setattr(D.Distribution, "_validate_args", True)
    D.Distribution.set_default_validate_args(False)
    assert D.Normal(0, -1).expand([2]).log_prob(davy.zeros(())).isnan().all()
    assert D.VonMises(0, davy.tensor([math.nan, math.inf, 1e300, -1, 0], dtype=davy.float64)).sample().shape
    with pytest.raises(ValueError, match="scale"):
        D.Normal(0, -1, validate_args=True)


@pytest.mark.parametrize(
    "d", [D.Kumaraswamy(2, 3), D.Weibull(0.5, 2), D.Weibull(1, 0.5), D.GeneralizedPareto(0, 2, -2)]
)
def test_the_mode_is_the_peak(d):
    grid = davy.linspace(0, 1, 1001)[1:-1]
    assert d.mode.item() == pytest.approx(grid[d.log_prob(grid).argmax()].item(), abs=2e-3)


def test_continuous_bernoulli_keeps_its_precision():
    logits = davy.tensor([-200, -9, -0.51, -0.49, -1e-2, 0, 1e-2, 0.49, 0.51, 9, 200])
    single, double = (D.ContinuousBernoulli(logits=x) for x in (logits, logits.double()))
    np.testing.assert_allclose(single.variance, double.variance, rtol=1e-4)
    np.testing.assert_allclose(single.cdf(single.icdf(davy.tensor(0.3))), 0.3, rtol=1e-4)
    grid = (davy.arange(20000, dtype=davy.float64)[:, None] + 0.5) / 20000
    np.testing.assert_allclose((double.log_prob(grid).exp() * grid).mean(0), double.mean, rtol=1e-4)


def test_subclasses(doubles):
    def program(t, loc, scale):
        d = t.distributions

        class Squashed(d.TransformedDistribution):
            def __init__(self, loc, scale):
                self.loc = loc
                super().__init__(d.Normal(loc, scale), [d.TanhTransform(cache_size=1)])

            def expand(self, batch_shape, _instance=None):
                new = self._get_checked_instance(Squashed, _instance)
                new.loc = self.loc.expand(batch_shape)
                return super().expand(batch_shape, _instance=new)

        class Shifted(d.Normal):
            def __init__(self, loc):
                super().__init__(loc + 1, 1.0)

        class Triangle(d.Distribution):
            arg_constraints = {"top": d.constraints.positive, "half": d.constraints.positive}
            support = d.constraints.dependent_property(lambda self: d.constraints.interval(0, self.top))

            def __init__(self, top):
                (self.top,) = d.utils.broadcast_all(top)
                super().__init__(self.top.shape)

            @d.utils.lazy_property
            def half(self):
                return self.top / 2

            def rsample(self, sample_shape=()):
                return self.top * t.rand(self._extended_shape(sample_shape)).sqrt()

        squashed, triangle = Squashed(30 * loc, scale).expand((2, 3)), Triangle(scale)
        with t.no_grad():
            half = triangle.half
        triangle._validate_sample(triangle.sample((2,)))
        refused = attempt(Shifted(loc).expand, (2, 3)), attempt(triangle.expand, (2, 3))
        generic = d.ExponentialFamily.entropy(d.Gamma(scale.detach(), 2.0)).detach()
        return squashed.log_prob(squashed.rsample()), half, generic, *refused, triangle.sample()

    check(program, values(3), values(3, low=0.5, high=2))


def test_the_generic_entropy_has_the_right_gradient():
    a = davy.tensor([0.5, 3.0], dtype=davy.float64, requires_grad=True)
    entropies = D.ExponentialFamily.entropy(D.Gamma(a, a)), D.Gamma(a, a).entropy()
    assert_same(*([y, *davy.autograd.grad(y.sum(), a)] for y in entropies))


def test_under_compile_and_export():
    class Policy(davy.nn.Module):
        def forward(self, x):
            return D.Normal(x, x.exp()).log_prob(x * 2) + D.Categorical(logits=x).entropy()[:, None]

    x = davy.from_numpy(values(4, 3))
    assert_same(davy.compile(Policy())(x), Policy()(x))
    assert_same(davy.export.export(Policy(), (x,)).module()(x), Policy()(x))


def test_pickles_name_public_modules():
    assert b"davy.distributions.normal" in pickle.dumps(D.Normal(0, 1))
    assert torch.distributions.Normal.__module__.replace("torch", "davy") == D.Normal.__module__


def test_gamma_draws_from_a_given_generator():
    def program(lib, x):
        family = lib.distributions.Gamma(x, 2.0)
        return family.sample((2,), generator=lib.Generator().manual_seed(3)), family.sample()

    check(program, values(3, low=1, high=2), order=0)

"""`kl_divergence`, for every pair that PyTorch has."""

import numpy as np
import pytest
import torch
from families import FAMILIES, build, parameters
from oracle import assert_same, check, check_raises

import davy
import davy.distributions as D

PAIRS = [
    (p.__name__, q.__name__)
    for p, q in torch.distributions.kl._KL_REGISTRY
    if p.__name__ in FAMILIES and p.__name__ != "TransformedDistribution"
] + [("LogNormal", "LogNormal"), ("Chi2", "Gamma"), ("InverseGamma", "InverseGamma")]
PAIRS += [
    ("MultivariateNormal 3", "LowRankMultivariateNormal 1"),
    ("MultivariateNormal 1", "MultivariateNormal 2"),
]


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_pairs(first, second):
    def program(t, *x):
        p, q = build(t, first, *x[:5]), build(t, second, *x[5:])
        if first == "Uniform":  # Some members lie inside each support.
            far = (x[0] > 0) & (second != "Beta")  # There PyTorch's gradients are NaN.
            p = t.distributions.Uniform(x[3] / 2 + far * 3, x[3] + far * 4)
        if first == "Pareto":
            p = t.distributions.Pareto(x[1], x[2] + 2)
        if second == "Uniform":
            q = t.distributions.Uniform(x[5], x[5] + 2 * x[6])
        divergence = t.distributions.kl_divergence(p, q)
        return divergence.detach(), divergence[divergence.isfinite()]

    check(program, *parameters(), *parameters(seed=7), tolerance=1e-8)


@pytest.mark.parametrize(
    "pair",
    [
        lambda d, x: (d.Bernoulli(x([0, 1, 0.5, 0])), d.Bernoulli(x([0.0, 0, 1, 1]))),
        lambda d, x: (d.Categorical(x([0.0, 1])), d.Categorical(x([[0.0, 1], [1, 0]]))),
        lambda d, x: (d.Binomial(4, 0.3), d.Binomial(x([3.0, 4]), 0.5)),
        lambda d, x: (d.Pareto(1, x([0.5, 1.5, 3])), d.Normal(0, 1)),
        lambda d, x: (d.Pareto(1, x([0.5, 1.5])), d.Gamma(2, 1)),
        lambda d, x: (d.Uniform(x([-1.0, 0.5, 2]), 3), d.Beta(2, 3)),
        lambda d, x: (d.Uniform(x([-1.0, 0]), 1), d.Exponential(2)),
        lambda d, x: (d.Normal(x([[0.0], [1]]), 1), d.Beta(2, 1)),
    ],
)
def test_infinities(pair):
    check(lambda t: t.distributions.kl_divergence(*pair(t.distributions, t.tensor)))


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (D.Wishart(5.0, davy.eye(2) + 0.5), D.Wishart(3.0, 2 * davy.eye(2))),
        (D.Uniform(0, 1), D.Beta(2, 3)),
        (D.Uniform(0, 1), D.ContinuousBernoulli(0.9)),
        (D.ContinuousBernoulli(0.9), D.Uniform(0, 1)),
    ],
)
def test_against_an_average_over_draws(p, q):
    davy.manual_seed(0)
    draws = p.sample((4000,))
    ratios = p.log_prob(draws) - q.log_prob(draws)
    np.testing.assert_allclose(D.kl_divergence(p, q), ratios.mean(), atol=4 * ratios.std().item() / 4000**0.5)


@pytest.mark.parametrize(
    "pair",
    [
        lambda d, t: (d.Normal(0, 1), d.Cauchy(0, 1)),
        lambda d, t: (d.Normal(0, 1), d.Poisson(1)),
        lambda d, t: (d.Binomial(2, 0.5), d.Binomial(3, 0.5)),
        lambda d, t: (d.Weibull(1, 2), d.Weibull(1, 3)),
        lambda d, t: [d.MultivariateNormal(t.zeros(n), t.eye(n)) for n in (2, 3)],
        lambda d, t: [d.Independent(d.Normal(t.zeros(2), 1), n) for n in (0, 1)],
    ],
)
def test_refusals(pair):
    check_raises(lambda t: t.distributions.kl_divergence(*pair(t.distributions, t)))


def test_the_most_specific_rule_wins():
    class Mine(D.Normal):
        pass

    mine, plain = Mine(1, 2), D.Normal(0, 1)
    assert_same(D.kl_divergence(mine, plain), D.kl_divergence(D.Normal(1, 2), plain))
    D.register_kl(Mine, D.Normal)(lambda p, q: "left")
    D.register_kl(D.Normal, Mine)(lambda p, q: "right")
    assert (D.kl_divergence(mine, plain), D.kl_divergence(plain, mine)) == ("left", "right")
    with pytest.warns(RuntimeWarning, match=r"register_kl\(Mine, Mine\)"):
        assert D.kl_divergence(mine, mine) == "left"

"""The samplers behind `distributions` draw PyTorch's numbers, and leave the stream where it does."""

import math

import numpy as np
import pytest
import torch
from oracle import check, check_raises, values

import davy

SCALES = np.exp(values(20, 30, low=-3, high=7))
CHANCES = values(20, 30, low=-0.05, high=1.05)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "draw",
    [
        lambda t, x, p: t.poisson(x),
        lambda t, x, p: t.poisson(x.t()[::2]),
        lambda t, x, p: t.poisson(x, t.Generator().manual_seed(5)),
        lambda t, x, p: t.binomial(x.round(), p),
        lambda t, x, p: t._standard_gamma(x).log(),
        lambda t, x, p: t._sample_dirichlet(x).log(),
        lambda t, x, p: x.cauchy_(1, 2).atan(),
        lambda t, x, p: x.t().log_normal_(0.5, 0.7),
        lambda t, x, p: x.geometric_(0.2),
        lambda t, x, p: x.long().geometric_(0.01),
    ],
)
def test_the_stream_is_pytorchs(draw, dtype):
    arrays = SCALES.astype(dtype), CHANCES.astype(dtype)
    check(lambda t, x, p: (draw(t, x, p), t.rand(3)), *arrays, order=0)


def test_gamma_gradient_is_the_slope_of_the_quantile():
    a = np.array([0.01, 0.5, 1, 3, 40, 5e3, 9e4, 3e5])[:, None]
    x = np.abs(a + np.sqrt(a) * np.array([-2, -0.5, 0, 0.7, 3]))
    a, x = (davy.from_numpy(np.array(array)) for array in np.broadcast_arrays(a, x))
    step = 1e-4 * a.minimum(a.sqrt())
    density = ((a - 1) * x.log() - x - a.lgamma()).exp()
    slope = (davy.igamma(a - step, x) - davy.igamma(a + step, x)) / (2 * step * density)
    np.testing.assert_allclose(davy._standard_gamma_grad(a, x), slope, rtol=1e-6)
    # PyTorch's is an approximation.
    check(lambda t, a: t._standard_gamma(a), values(50, low=0.2, high=20), tolerance=2e-3)


def test_dirichlet_gradient():
    x, a = values(40, low=0.01, high=0.99), np.exp(values(40, low=-2, high=4))
    # With a second concentration of 1, the distribution function is `x ** a`.
    ours = davy._dirichlet_grad(*map(davy.from_numpy, (x, a, a + 1)))
    np.testing.assert_allclose(ours, -x * np.log(x) / a / (1 - x), rtol=1e-9)
    a, b = np.exp(values(2, 200, low=-1, high=16))
    x = np.random.default_rng(0).beta(a, b)
    ours, theirs = (t._dirichlet_grad(*map(t.from_numpy, (x, a, a + b))).numpy() for t in (davy, torch))
    np.testing.assert_allclose(ours[a + b < 100], theirs[a + b < 100], rtol=2e-2)
    large = np.minimum(a, b) > 1e4
    np.testing.assert_allclose(ours[large], (1 / (a + b))[large], rtol=3e-2)


def test_no_parameter_makes_a_sampler_hang():
    odd = davy.tensor([0, 1e-320, 0.5, 1e19, 1e308, math.inf, math.nan, -1], dtype=davy.float64)
    assert davy.binomial(odd[:, None], odd).isnan()[6, 2]
    assert davy._standard_gamma(odd).isnan().tolist() == [False] * 6 + [True] * 2
    assert davy.poisson(odd[:6])[3].item() == pytest.approx(1e19)
    assert davy._dirichlet_grad(odd[:, None, None], odd[:, None], odd).shape == (8, 8, 8)


@pytest.mark.parametrize(
    "program",
    [
        lambda t, x: t.poisson(-x),
        lambda t, x: t.poisson(x.long()),
        lambda t, x: t.binomial(x.long(), x),
        lambda t, x: t.binomial(x.float(), x),
        lambda t, x: x.cauchy_(0, 0),
        lambda t, x: x.log_normal_(0, 0),
        lambda t, x: x.geometric_(1),
    ],
)
def test_refusals(program):
    check_raises(program, values(3, low=0.1, high=0.9))

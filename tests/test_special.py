"""Special functions, against PyTorch and against the identities that define them."""

import math

import numpy as np
import pytest
import torch
from oracle import assert_same, check, check_raises, values

import davy

WIDE = np.concatenate([values(40, low=-30, high=30), values(40, low=-3, high=3), [1e-12, 150.5, -150.5]])
POSITIVE = np.concatenate([np.abs(WIDE), [1e-200, 600.0]])
UNIT = np.concatenate([values(60, low=0, high=1), [1e-300, 1e-20, 1 - 1e-12, 0.25, 0.5, 0.75]])
EDGES = np.array([-math.inf, -2, -1.5, -1, -0.0, 0, 1, math.inf, math.nan])

DOMAINS = {
    **dict.fromkeys("gammaln digamma psi i0 i0e i1 i1e log_ndtr sinc airy_ai expit erfcx".split(), WIDE),
    **dict.fromkeys("modified_bessel_i0 modified_bessel_i1 spherical_bessel_j0".split(), WIDE),
    **dict.fromkeys("entr modified_bessel_k0 modified_bessel_k1".split(), POSITIVE),
    **dict.fromkeys("scaled_modified_bessel_k0 scaled_modified_bessel_k1".split(), POSITIVE),
    **dict.fromkeys(["ndtri", "logit"], UNIT),
    "erfinv": np.concatenate([UNIT, -UNIT]),
}
BESSELS = ["bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1"]


def both(program, *arrays):
    return [program(t, *(t.from_numpy(np.array(a)) for a in arrays)).numpy() for t in (davy, torch)]


@pytest.mark.parametrize("name", DOMAINS)
def test_each_value_is_accurate(name):
    ours, theirs = both(lambda t, x: getattr(t.special, name)(x), np.concatenate([DOMAINS[name], EDGES]))
    np.testing.assert_allclose(ours, theirs, rtol=1e-9 if name == "airy_ai" else 2e-12, atol=1e-300)


@pytest.mark.parametrize("name", [*DOMAINS, *BESSELS, "ndtr"])
def test_types_and_derivatives(name):
    x = values(3, 4, low=0.1, high=0.9)
    check(lambda t, x: getattr(t.special, name)(x.t()), x, order=2, tolerance=1e-8)
    for array in (x.astype("float32"), x[:0], x[0, 0], values(5, dtype="int32", low=1), x > 0.5):
        check(lambda t, x: getattr(t.special, name)(x) + 1, array, order=0)


def test_bessel_functions_keep_their_wronskian():
    x = davy.from_numpy(np.abs(WIDE))
    j0, j1, y0, y1 = (getattr(davy.special, name)(x) for name in BESSELS)
    np.testing.assert_allclose((j1 * y0 - j0 * y1) * x, 2 / math.pi, rtol=1e-13)


@pytest.mark.parametrize("name", ["i1", "i1e", "i0e", "sinc", "bessel_j1", "bessel_y1"])
def test_derivative_at_zero(name):
    check(lambda t, x: getattr(t.special, name)(x), np.zeros(1))


@pytest.mark.parametrize("n", range(6))
def test_polygamma(n):
    np.testing.assert_allclose(*both(lambda t, x: t.polygamma(n, x), WIDE), rtol=2e-8, atol=1e-12)
    check(lambda t, x: x.clone().polygamma_(n), values(5, low=0.5, high=9), order=2, tolerance=1e-8)


def test_zeta():
    s, q = np.array([0, 1, 1.001, 2, 2.5, 3, 40])[:, None], np.array([-2.5, -1, 0, 1e-3, 1, 7.7, 1e3])
    np.testing.assert_allclose(*both(lambda t, s, q: t.special.zeta(s, q), s, q), rtol=1e-11)
    check(lambda t, q: t.special.zeta(2.5, q), values(4, low=1, high=4), order=2)


@pytest.mark.parametrize("name", ["igamma", "igammac"])
def test_incomplete_gamma(name):
    a = np.array([1e-3, 0.3, 1, 4.5, 19, 150, 3e3, 9e4, 2e5])[:, None]
    x = np.abs(a + np.sqrt(a) * np.array([-6, -2, -0.3, 0, 0.1, 1, 3, 9]))
    np.testing.assert_allclose(*both(lambda t, a, x: getattr(t, name)(a, x), a, x), rtol=1e-7, atol=1e-13)
    edges = np.array([-1, 0, 1, math.inf, math.nan])
    check(lambda t, a, x: getattr(t, name)(a, x), edges[:, None], edges, order=0)
    check(lambda t, a, x: getattr(t, name)(a.detach(), x), *values(2, 5, low=0.5, high=5), order=2)


@pytest.mark.parametrize("name", [name for name in torch.special.__all__ if "polynomial" in name])
def test_polynomials(name):
    x, n = np.array([-2, -1, -0.4, 0, 0.3, 1, 1.5])[:, None], np.array([-1, 0, 1, 2.7, 5, 12, math.nan])
    check(lambda t, x, n: getattr(t.special, name)(x, n), x, n)
    assert math.isnan(getattr(davy.special, name)(davy.tensor(0.5), 1e18))


@pytest.mark.parametrize(
    "program",
    [
        lambda t, x, y: t.xlogy(x, y) + t.xlogy(2, y) + x.xlogy(3),
        lambda t, x, y: t.special.xlog1py(x, y),
        lambda t, x, y: t.logaddexp(x * 9, y) + t.logaddexp2(x, y),
        lambda t, x, y: t.logaddexp(t.complex(x, y), t.complex(y, -x)),
        lambda t, x, y: t.sinc(t.complex(x, y)),
        lambda t, x, y: t.mvlgamma(x + 2, 3) + t.logit(y, 0.3),
    ],
)
def test_functions_of_two(program):
    check(program, *values(2, 3, 4, low=0.1, high=0.9), order=2, tolerance=1e-8)


@pytest.mark.parametrize("name", ["xlogy", "xlog1py"])
def test_zero_times_a_logarithm(name):
    check(lambda t, x, y: getattr(t.special, name)(x, y), np.zeros(len(EDGES)), EDGES)


def test_narrow_floats_and_refusals():
    for dtype in ("float16", "bfloat16"):
        assert_same(*(t.tensor([0.3, 2.5]).to(getattr(t, dtype)).lgamma().digamma() for t in (davy, torch)))
    check_raises(lambda t, x: t.polygamma(-1, x), values(2), match="zero or more")
    check_raises(lambda t, x: x.mvlgamma(0), values(2), match="at least 1")
    check_raises(lambda t, x: t.igamma(x.requires_grad_(), x).sum().backward(), values(2), match="derivative")

"""Variances, norms and logsumexp."""

import numpy as np
import pytest
from oracle import COMPLEX, FLOATS, TOLERANCES, check, check_meta, check_raises, values

import davy

SPREADS = ["var", "std", "var_mean", "std_mean"]
ORDERS = [0.5, 1, 1.5, 2, 3, -1, -2.5, np.inf, -np.inf]


@pytest.mark.parametrize("name", SPREADS)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((), {}),
        ((False,), {}),
        ((0,), {}),
        ((1, False, True), {}),
        (((0, 2),), {"correction": 0.5}),
        ((), {"dim": -1, "correction": -2, "keepdim": True}),
        ((None,), {"unbiased": True}),
    ],
)
def test_variances(name, dtype, args, kwargs):
    program = lambda torch, x: getattr(torch, name)(x.transpose(0, 1), *args, **kwargs)  # noqa: E731
    check(program, values(3, 4, 5, dtype=dtype), order=2)
    check_meta(program, values(3, 4, 5, dtype=dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_types_and_long_lines(dtype):
    def program(torch, x):
        x = x.to(getattr(torch, dtype))
        return [x.std(), *torch.var_mean(x, 0), x.norm(), x.norm(3, 1), x.norm(dim=0), x.logsumexp(1)]

    check(program, values(200, 700), order=0)
    check(program, values(20, 7), tolerance=TOLERANCES.get(dtype))


def test_a_large_mean_costs_no_accuracy():
    def program(torch, x):
        # PyTorch's own error in float32 depends on its thread count.
        x = x if torch is davy else x.double()
        return [result.float() for result in (x.var(0), x.var(1), x.std())]

    check(program, values(5000, 9, dtype="float32") + 1e5, order=0)
    check(lambda torch, x: x.std(), values(50, dtype="float32") * 1e30, order=0)


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_degenerate_variances():
    check(lambda torch, x: [x.std(), x.std(0), x.var(1)], np.full((3, 50), 0.125))
    constant = davy.full((300, 50), 0.1, dtype=davy.float64)
    assert not constant.std() and not constant.var(0).any()
    check(lambda torch, x: [x.var(correction=9), x[0].std(), *torch.var_mean(x[:0])], values(4), order=0)


def test_counting_norm():
    x = np.array([[0, 2, np.nan], [0, 0, -1e-300]])
    check(lambda torch, x: [x.norm(0), x.norm(0, 1), (x * 1j).norm(0, 0)], x, order=0)
    check(lambda torch, x: x.norm(0) + x.sum(), x[1])


@pytest.mark.parametrize("p", ORDERS)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_vector_norms(p, dtype):
    x = values(3, 4, 5, dtype=dtype)
    check(lambda torch, x: [x.norm(p), torch.norm(x, p, 1, True)], x, order=2)
    check(lambda torch, x: torch.linalg.vector_norm(x, p, (0, 2)), x)
    check(lambda torch, x: [torch.dist(x, x[0] * 2, p), torch.linalg.norm(x, p, -1)], x)
    check_meta(lambda torch, x: x.norm(p, 0), x)
    x[0], x[1, 1, 1] = 0, 0
    check(lambda torch, x: x.norm(p, -1), x)


@pytest.mark.parametrize("order", [None, "fro", 1, -1, np.inf, -np.inf])
def test_matrix_norms(order):
    norms = lambda norm, x: [norm(x[0], order), norm(x, order, (2, 0)), norm(x, order, (0, 1), True)]  # noqa: E731
    check(lambda torch, x: norms(torch.linalg.norm, x), values(3, 4, 5))


def test_other_norms():
    check(lambda torch, x: [x.norm(), x.norm(dim=0)], (values(3, 4) * 1e-5).astype("float16"))
    x = values(3, 4, 5, dtype="float32")
    check(lambda torch, x: [x.norm("fro"), x.norm("fro", (1, 2)), x.norm(dtype=torch.float64)], x)
    check(lambda torch, x: [x[:0].norm(), x[:0].norm(np.inf, 1), (x[0, 0, 0] * 1e30).norm()], x)


@pytest.mark.parametrize("dtype", ["float64", "int32", *COMPLEX])
@pytest.mark.parametrize("dim", [0, -1, (0, 2)])
def test_logsumexp(dtype, dim):
    x = values(3, 4, 5, dtype=dtype)
    check(lambda torch, x: [x.logsumexp(dim), torch.special.logsumexp(x + 1000, dim, True)], x, order=2)
    check(lambda torch, x: x[:0].logsumexp(dim), x, order=0)
    check_meta(lambda torch, x: x.logsumexp(dim), x)


def test_logsumexp_of_infinities():
    x = np.array([[-np.inf, -np.inf], [np.inf, 1], [-np.inf, 2], [np.nan, 0]])
    check(lambda torch, x: x.logsumexp(1), x, order=0)
    check(lambda torch, x: x.logsumexp(0), x[2])


@pytest.mark.parametrize(
    "program",
    [
        lambda torch, x: x.long().var(),
        lambda torch, x: x.std((0, 0)),
        lambda torch, x: x.var(0, True, correction=1),
        lambda torch, x: x.long().norm(),
        lambda torch, x: x.norm("frobenius"),
        lambda torch, x: x.norm(dtype=torch.float32),
        lambda torch, x: x.norm(dtype=torch.complex128),
        lambda torch, x: x[:0].norm(np.inf),
        lambda torch, x: x[:0].norm(-1, 0),
        lambda torch, x: torch.linalg.vector_norm(x, 1j),
        lambda torch, x: torch.linalg.norm(x, 3),
        lambda torch, x: torch.linalg.norm(x[None], 1),
        lambda torch, x: torch.linalg.norm(x[0], "fro"),
        lambda torch, x: x.logsumexp(2),
    ],
)
def test_bad_arguments(program):
    check_raises(program, values(3, 4))

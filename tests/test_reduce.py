"""Extremes, products, counts and tests of truth."""

import numpy as np
import pytest
import torch
from oracle import COMPLEX, DTYPES, assert_same, check, check_meta, check_raises, values

import davy

REAL = [dtype for dtype in DTYPES if dtype not in COMPLEX]
VIEWS = [
    lambda x: x,
    lambda x: x.permute(0, 2, 1),
    lambda x: x.permute(2, 0, 1),
    lambda x: x[:, ::2, 1:],
    lambda x: x[:, :1].expand(-1, 3, -1),
]
ALONG_ONE = ["max", "min", "argmax", "argmin", "prod"]
ALONG_MANY = ["amax", "amin", "any", "all", "nansum", "nanmean"]


def with_ties(*shape):
    return values(*shape, dtype="int8").astype("float64") // 4


@pytest.mark.parametrize("name", ALONG_ONE + ALONG_MANY)
@pytest.mark.parametrize("view", VIEWS)
def test_along_dimensions(name, view):
    dims = [0, 1, -1] + [(0, 2), (1, 2), ()] * (name in ALONG_MANY)
    for dim in dims:
        for keepdim, order in [(False, 1), (True, 2)]:
            program = lambda torch, x: getattr(torch, name)(view(x), dim, keepdim)  # noqa: B023, E731
            check(program, with_ties(3, 4, 5), order=order)
    check(lambda torch, x: getattr(view(x), name)(), with_ties(3, 4, 5), order=2)


@pytest.mark.parametrize("name", ALONG_ONE + ALONG_MANY)
def test_without_dimensions_and_on_meta(name):
    check(lambda torch, x: getattr(x, name)(-1), values(), order=2)
    check(lambda torch, x: getattr(x, name)(), values())
    check(lambda torch, x: getattr(x, name)(0), values(2, 0))
    check_meta(lambda torch, x: getattr(x, name)(1, True), values(2, 3))


@pytest.mark.parametrize("dtype", REAL)
@pytest.mark.parametrize("shape", [(3, 70), (2, 40_000), (300, 600)])
def test_types_and_long_lines(dtype, shape):
    def program(torch, x):
        x = x.to(getattr(torch, dtype))
        results = [x.max(), x.min(), x.any(), x.all(), x.count_nonzero(), x[:, :4].prod(1)]
        for dim in (0, 1):
            results += [*x.max(dim), *x.min(dim), *x.aminmax(dim=dim), x.any(dim), x.all(dim)]
        return results

    check(program, values(*shape, dtype="int64", low=0, high=4))


def test_large_integers_keep_every_bit():
    x = np.array([2**62, 2**62 + 1, -(2**63), 2**63 - 1, 2**63 - 2])
    check(lambda torch, x: [*x.max(0), *x[:2].max(0), x.amin(), x.prod(), x.int().argmax()], x)


@pytest.mark.parametrize("name", ["max", "min", "amax", "amin", "argmax", "argmin", "nansum", "nanmean"])
def test_nan_and_infinity(name):
    x = values(6, 40, dtype="float32")
    x[0, [3, 35]], x[1], x[2], x[3, 39], x[4] = np.nan, -np.inf, np.inf, np.nan, np.nan
    for dim in (0, 1):
        check(lambda torch, x, dim=dim: getattr(x, name)(dim), x, order=int(name != "nanmean"))
    check(lambda torch, x: getattr(x, name)(), x)


def test_other_forms():
    x, y = values(3, 4), values(4, seed=1)
    check(lambda torch, x, y: [torch.max(x, y), x.min(other=y)], x, y)
    check(lambda torch, x: [x.max(1).values, x.min(dim=0).indices, x.aminmax().max], x)
    check(lambda torch, x: [x.argmax(keepdim=True), x.count_nonzero(0), x.any(keepdim=True)], x)
    check(lambda torch, x: [x.prod(dtype=torch.float32), x.nansum(0, dtype=torch.float32)], x)
    check(
        lambda torch, x: [x.prod(1), x.any(0), x.count_nonzero()], values(3, 4, dtype="complex128"), order=2
    )
    check(lambda torch, x, y: torch.max(x, 0, out=(y, y.long())), x, y, order=0)


def test_equal_and_allclose():
    def program(torch, x):
        nan = x / 0 * 0
        same = [torch.equal(x, y) for y in (x.clone(), x[0], x + 1, x.float().double(), nan)]
        close = [x.allclose(x * (1 + 1e-6)), x.allclose(x + 0.1), x.allclose(x + 0.1, atol=0.2)]
        return [*same, *close, nan.equal(nan), nan.allclose(nan), nan.allclose(nan, equal_nan=True)]

    check(program, values(3, 4), order=0)


def test_results_do_not_depend_on_the_thread_count():
    x, threads = davy.from_numpy(values(700, 900, dtype="float32")), davy.get_num_threads()
    results = []
    for count in (1, 3):
        davy.set_num_threads(count)
        results.append([y.tolist() for y in (x.sum(), x.sum(0), x.var(0), x.norm(), x.flatten().argsort())])
    davy.set_num_threads(threads)
    assert results[0] == results[1]


@pytest.mark.parametrize(
    "program",
    [
        lambda torch, x: x[:0].max(),
        lambda torch, x: x[:0].min(0),
        lambda torch, x: x[:0].amax(),
        lambda torch, x: x[:0].amin((0, 1)),
        lambda torch, x: x[:0].argmax(),
        lambda torch, x: x[:0].aminmax(),
        lambda torch, x: x[:0].aminmax(dim=0),
        lambda torch, x: x.amax((0, -2)),
        lambda torch, x: x.max(2),
        lambda torch, x: torch.amax(x.float(), 0, out=x[0]),
        lambda torch, x: torch.max(x, 0, out=(x[0] * 1, x[0].int())),
        lambda torch, x: x.any(-3),
        lambda torch, x: x.prod((0, 1)),
        lambda torch, x: (x > 0).argmax(),
        lambda torch, x: (x * 1j).max(),
        lambda torch, x: (x * 1j).max(0),
        lambda torch, x: (x * 1j).aminmax(),
        lambda torch, x: (x * 1j).nansum(),
        lambda torch, x: x.long().nanmean(),
        lambda torch, x: x.allclose(x.float()),
        lambda torch, x: x.allclose(x, -1),
    ],
)
def test_bad_arguments(program):
    check_raises(program, values(3, 4))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int16", "bool", "complex64"])
@pytest.mark.parametrize("dims", [(0, 2, 3), (0, 4), (0, 2, 4), (1, 3, 4)])
def test_sums_that_keep_a_dimension_between_summed_ones(dims, dtype):
    def program(torch):
        x = torch.from_numpy(values(3, 5, 4, 17, 1) * 3).to(getattr(torch, dtype))
        return x.sum(dims), x.squeeze(4).expand(2, -1, -1, -1, -1).contiguous().sum(dims, keepdim=True)

    assert_same(program(davy), program(torch))

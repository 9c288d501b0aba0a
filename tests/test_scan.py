"""Running totals and extremes, and differences."""

import numpy as np
import pytest
from oracle import COMPLEX, DTYPES, check, check_meta, check_raises, values

import davy

SCANS = ["cumsum", "cumprod", "cummax", "cummin"]


@pytest.mark.parametrize("name", SCANS)
@pytest.mark.parametrize(
    ("shape", "dim"), [((3, 4, 5), 0), ((3, 4, 5), 1), ((3, 4, 5), -1), ((), 0), ((2, 0), 1), ((1, 3), 0)]
)
def test_scans_with_ties_and_zeros(name, shape, dim):
    x = values(*shape, dtype="int8").astype("float64") // 4
    check(lambda torch, x: getattr(x.transpose(0, -1), name)(dim), x, order=2)
    check_meta(lambda torch, x: getattr(x, name)(dim), x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_types(dtype):
    def program(torch, x):
        x = x.to(getattr(torch, dtype))
        extremes = [] if dtype in COMPLEX else [*x.cummax(0), *x.cummin(1)]
        return [x.cumsum(0), x.cumsum(1), x[:4].cumprod(0), x.diff(), *extremes]

    check(program, values(150, 200, dtype="int64", low=0, high=4))


def test_complex_derivatives():
    check(lambda torch, x: [x.cumprod(0), x.cumsum(1)], values(4, 3, dtype="complex128"), order=2)


def test_long_sums_are_carried_in_double_precision():
    check(lambda torch, x: x.cumsum(0), values(300_000, dtype="float32", low=0, high=1), tolerance=1e-7)


def test_other_forms():
    check(lambda torch, x: [(x * 1).cumsum_(0), (x * 1).cumprod_(1)], values(3, 4))
    check(lambda torch, x: [x.cumsum(0, dtype=torch.int32), x.int().cumsum_(1)], values(3, 4) * 5, order=0)
    check(lambda torch, x: [*x.cummax(0), *x.cummin(0)], np.array([1, np.nan, 3, np.nan, 0]))


@pytest.mark.parametrize("n", [0, 1, 2, 9, 2**62])
@pytest.mark.parametrize("dim", [0, -1])
def test_diff(n, dim):
    program = lambda torch, x: [x.diff(n, dim), torch.diff(x, n, dim, x * x, append=x.float())]  # noqa: E731
    check(program, values(3, 4))


@pytest.mark.parametrize(
    "program",
    [
        lambda torch, x: x.cumsum(2),
        lambda torch, x: x[0, 0].cummax(1),
        lambda torch, x: x.cumsum(0, dtype=torch.bool),
        lambda torch, x: (x * 1j).cummin(0),
        lambda torch, x: x[0, 0].diff(),
        lambda torch, x: x.diff(-1),
        lambda torch, x: x.diff(prepend=x[0]),
        lambda torch, x: x.diff(append=x[:1]),
    ],
)
def test_bad_arguments(program):
    check_raises(program, values(3, 4))


def test_differences_of_nothing_take_no_time():
    assert davy.zeros(0, 2**61).diff(2**60).shape == (0, 2**60)


@pytest.mark.parametrize("length", [16, 50, 70_000])
def test_many_long_lines(length):
    check(lambda torch, x: (x.cumsum(-1), (x / 1e3 + 1).cumprod(-1)), values(9, length))

"""Sorting, and choosing elements by rank."""

import numpy as np
import pytest
from oracle import COMPLEX, DTYPES, check, check_meta, check_raises, values

PROGRAMS = [
    lambda x, dim: x.sort(dim),
    lambda x, dim: x.sort(dim, True),
    lambda x, dim: x.argsort(dim, descending=True),
    lambda x, dim: x.msort(),
    lambda x, dim: x.topk(1, dim),
    lambda x, dim: x.topk(1, dim, False).values,
    lambda x, dim: x.kthvalue(1, dim),
    lambda x, dim: x.median(dim),
    lambda x, dim: x.nanmedian(dim, True),
    lambda x, dim: x.median(),
]


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(
    ("shape", "dim"), [((3, 4, 5), 0), ((3, 4, 5), 1), ((3, 4, 5), -1), ((), 0), ((2, 0), 1)]
)
def test_along_a_dimension(program, shape, dim):
    check(lambda torch, x: program(x.transpose(0, -1), dim), values(*shape), order=2 * (0 not in shape))
    check_meta(lambda torch, x: program(x.transpose(0, -1), dim), values(*shape))


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype not in COMPLEX])
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable(dtype, descending):
    def program(torch, x):
        x = x.to(getattr(torch, dtype))
        return [x.sort(dim=dim, descending=descending, stable=True) for dim in (0, 1)]

    check(program, values(2, 40_000, dtype="int64"))


@pytest.mark.parametrize("k", [0, 5, 300, 5000])
@pytest.mark.parametrize("largest", [False, True])
def test_topk_of_long_lines(k, largest):
    x = values(3, 5000)
    x[1].sort()
    check(lambda torch, x: [*x.topk(k, 1, largest), *x.t().kthvalue(max(k, 1), 0, largest)], x)


def test_special_values():
    x = np.array([[0.0, np.nan, -0.0, np.inf, -np.inf, 1, -np.nan, 2], [np.nan] * 8, list(range(8))])
    check(lambda torch, x: [*x.sort(stable=True), *x.sort(stable=True, descending=True)], x)
    check(lambda torch, x: [*x.median(1), x.nanmedian(1).values, x.topk(3).values], x, order=0)
    check(lambda torch, x: [x.median(), x.nanmedian(), (x[2] - x[2].detach()).median()], x)
    for integers in ([2**62 + 1, 2**62, -(2**63), 2**63 - 1], [2**32 - 5, 0, -4], [2**32 - 4, 0, -4]):
        check(lambda torch, x: [*x.sort(), *x.topk(2)], np.array(integers))


@pytest.mark.parametrize(
    "program",
    [
        lambda torch, x: x.sort(2),
        lambda torch, x: (x * 1j).sort(),
        lambda torch, x: x.topk(5),
        lambda torch, x: x.topk(-1),
        lambda torch, x: x[0, 0].topk(2),
        lambda torch, x: (x > 0).topk(1),
        lambda torch, x: x.kthvalue(0),
        lambda torch, x: x.kthvalue(4, 0),
        lambda torch, x: x[:0].kthvalue(1, 0),
        lambda torch, x: x[:0].median(0),
        lambda torch, x: (x * 1j).median(),
    ],
)
def test_bad_arguments(program):
    check_raises(program, values(3, 4))

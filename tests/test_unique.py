import numpy as np
import pytest
from oracle import check, check_raises, values

NAMES = ["unique", "unique_consecutive"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float64"])
@pytest.mark.parametrize("shape", [(), (0,), (1,), (40,), (3, 0), (4, 5)])
def test_elements(name, dtype, shape):
    def program(torch, x):
        op = getattr(torch, name)
        return op(x), op(x, return_counts=True), getattr(x, name)(return_inverse=True, return_counts=True)

    check(program, values(*shape, dtype="int64", low=0, high=3).astype(dtype), order=0)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("shape", "dim"), [((9,), 0), ((30, 2), 0), ((3, 30), -1), ((2, 40, 2), 1), ((0, 2), 0)]
)
def test_slices(name, shape, dim):
    check(
        lambda torch, x: getattr(torch, name)(x, return_inverse=True, return_counts=True, dim=dim),
        values(*shape, dtype="int64", low=-1, high=1),
    )


def test_nans_differ():
    check(lambda torch, x: x.unique(return_counts=True), np.array([1, np.nan, 1, np.nan, -np.inf]), order=0)


def test_a_missing_dimension():
    check_raises(lambda torch, x: x.unique(dim=2), values(2, 2), match="dimension 2")

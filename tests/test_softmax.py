import numpy as np
import pytest
from oracle import check, check_meta, check_raises, values

NAMES = ["softmax", "log_softmax", "softmin"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("shape", "dim"),
    [((), 0), ((5,), -1), ((3, 70), 1), ((2, 3, 4), 1), ((4, 300), 0), ((0, 3), 1), ((3, 0), 1)],
)
def test_values_and_derivatives(name, shape, dim):
    def program(torch, x):
        return getattr(torch.nn.functional, name)(x, dim)

    check(program, values(*shape), order=2)
    for dtype in ["float64", "float32", "float16"]:
        check(program, values(*shape, dtype=dtype))
    check_meta(program, values(*shape))


@pytest.mark.parametrize("dim", [0, 1])
def test_masks_and_huge_scores(dim):
    x = np.float32([[1e30, 0, -np.inf], [-np.inf, -np.inf, -np.inf], [3, np.nan, 1], [1e4, 1e4 + 1, -np.inf]])
    check(lambda torch, x: (x.softmax(dim), torch.log_softmax(x.t(), dim).exp()), x, order=0)


@pytest.mark.filterwarnings("ignore:Implicit dimension")
@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 3, 4), (2, 3, 4, 5)])
def test_dim_and_dtype_of_the_functional_form(shape):
    check(lambda torch, x: torch.nn.functional.softmax(x, dtype=torch.float32), values(*shape, dtype="int64"))


def test_refusals():
    check_raises(lambda torch, x: x.softmax(2), values(2, 3))
    check_raises(lambda torch, x: x.long().softmax(0), values(2, 3), match="int64")

"""The same seed gives PyTorch's numbers, and leaves the stream in the same place."""

import numpy as np
import pytest
from oracle import COMPLEX, DTYPES, FLOATS, INTEGERS, check, check_meta, check_raises, values

import davy

LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.t(),
    "gaps": lambda x: x[:, ::2],
    "transposed with gaps": lambda x: x.t()[::2],
}
FILLS = {
    "uniform": lambda torch, x: x.uniform_(-0.3, 0.7),
    "normal": lambda torch, x: x.normal_(0.3, 1.7),
    "exponential": lambda torch, x: x.exponential_(2.5),
    "bernoulli": lambda torch, x: x.bernoulli_(0.3),
    "bernoulli each": lambda torch, x: x.bernoulli_(torch.rand(x.shape[-1])),
    "bernoulli each double": lambda torch, x: x.bernoulli_(torch.rand(x.shape, dtype=torch.float64)),
    "random": lambda torch, x: x.random_(),
    "random below": lambda torch, x: x.random_(100),
    "random from": lambda torch, x: x.random_(-3, None),
}


def check_stream(program, *arrays, **options):
    """Also compares the generator's whole state afterwards."""

    def with_state(torch, *inputs):
        result = program(torch, *inputs)
        # The spare normal number comes from the system's sine, and is compared by drawing it.
        return result, torch.randn(2, dtype=torch.float64).float(), torch.get_rng_state()[:5016]

    check(with_state, *arrays, **{"order": 0, **options})


def zeros(torch, dtype, *shape):
    return torch.zeros(shape, dtype=getattr(torch, dtype))


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", [0, 1, 15, 16, 37, 1500])
def test_fills_follow_the_stream(fill, dtype, size):
    inexact = {"float32": 1e-6, "float64": 1e-15}.get(dtype) if fill in ("normal", "exponential") else 0
    check_stream(lambda torch: FILLS[fill](torch, zeros(torch, dtype, size)), tolerance=inexact)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_fills_go_in_memory_order_and_leave_gaps_alone(fill, layout):
    def program(torch, x):
        FILLS[fill](torch, LAYOUTS[layout](x))
        return x

    check_stream(program, values(7, 10, dtype="float32"))


@pytest.mark.parametrize("fill", ["uniform", "normal"])
@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_complex_fills(fill, dtype, layout):
    check_stream(lambda torch: FILLS[fill](torch, LAYOUTS[layout](zeros(torch, dtype, 3, 5))))


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS])
def test_integer_fills(dtype):
    for fill in (lambda x: x.random_(), lambda x: x.random_(1, None), lambda x: x.bernoulli_()):
        check_stream(lambda torch, fill=fill: fill(zeros(torch, dtype, 700)))


def test_narrow_floats_never_reach_the_upper_bound():
    for dtype in ("float16", "bfloat16"):
        check_stream(lambda torch, dtype=dtype: zeros(torch, dtype, 50_000).uniform_(), tolerance=0)


@pytest.mark.filterwarnings("ignore:.*out of bounds")
@pytest.mark.parametrize("dtype", ["int64", "float64", "float32", "bfloat16"])
@pytest.mark.parametrize(
    "bounds",
    [(0, 1000), (-1001, 5), (0, 2**28 - 1), (0, 2**28), (-(2**40) - 1, 2**50 + 3), (-(2**63), None)],
)
def test_integer_ranges(dtype, bounds):
    check_stream(lambda torch: zeros(torch, dtype, 300).random_(*bounds), tolerance=0)


@pytest.mark.parametrize(
    "program",
    [
        lambda torch, x: torch.rand(2, 3),
        lambda torch, x: torch.randn((20, 3), dtype=torch.float64),
        lambda torch, x: [torch.randn(size) for size in (3, 20, 1, 2, 5)],
        lambda torch, x: torch.randint(7, (2, 3)),
        lambda torch, x: torch.randint(-(2**63), 2**63 - 1, (9,)),
        lambda torch, x: torch.randint(low=-2, high=9, size=(5,), dtype=torch.int8),
        lambda torch, x: [torch.randperm(n) for n in (0, 1, 2, 70_000)],
        lambda torch, x: torch.randperm(256, dtype=torch.uint8),
        lambda torch, x: [torch.rand_like(x.t()), torch.randn_like(x.t(), dtype=torch.float32)],
        lambda torch, x: torch.randn_like(x.t(), memory_format=torch.contiguous_format),
        lambda torch, x: [torch.randint_like(x, 5), torch.randint_like(x, 2, 5, dtype=torch.int32)],
        lambda torch, x: [torch.normal(x), torch.normal(x.t(), 2.0), torch.normal(1.0, x)],
        lambda torch, x: [torch.normal(x[0], x), torch.normal(1, 2, (30,))],
        lambda torch, x: [torch.bernoulli(x.t()), x.t().bernoulli(0.3)],
        lambda torch, x: torch.rand(4, generator=torch.Generator().manual_seed(2**40 + 1)),
        lambda torch, x: torch.randn(20, out=x),
        lambda torch, x: torch.rand(2, requires_grad=True).requires_grad,
    ],
)
def test_factories(program):
    check_stream(program, values(4, 6, low=0, high=1), tolerance=2e-6)


def test_random_numbers_have_a_gradient_of_zero():
    x = values(3, 2, low=0, high=1)
    check(lambda torch, x: [x.bernoulli(), torch.normal(x, x), (x * 2).uniform_()], x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("samples", [1, 2, 30])
@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial(dtype, samples, replacement):
    weights = values(40, 50, dtype=dtype).clip(-1) + 1
    for choose in (lambda x: x, lambda x: x[0], lambda x: x.t()[:3], lambda x: x[:0]):
        check_stream(lambda torch, x, f=choose: f(x + 0).multinomial(samples, replacement), weights + 1e-9)
    check_stream(lambda torch, x: x.multinomial(min(samples, 5), replacement), weights)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("dropout", (5, 300)),
        ("dropout", ()),
        ("dropout", (0, 3)),
        ("dropout1d", (9, 4)),
        ("dropout1d", (3, 5, 4)),
        ("dropout2d", (3, 5, 2, 2)),
        ("dropout3d", (9, 2, 2, 2)),
        ("dropout3d", (3, 5, 2, 2, 2)),
        ("alpha_dropout", (5, 7)),
        ("feature_alpha_dropout", (3, 5, 4)),
    ],
)
@pytest.mark.parametrize("p", [0, 0.3, 1])
@pytest.mark.parametrize("inplace", [False, True])
def test_dropout_drops_the_same_units(name, shape, p, inplace):
    def program(torch, x):
        x = x * 1
        y = getattr(torch.nn.functional, name)(x, p, True, inplace)
        return y, x, getattr(torch.nn.functional, name)(x, p, False), torch.rand(2)

    check(program, values(*shape))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_dropout_is_exact(dtype, layout):
    check_stream(
        lambda torch, x: torch.dropout(LAYOUTS[layout](x.to(getattr(torch, dtype))), 0.1, True),
        values(20, 30),
        tolerance=0,
    )


def test_the_meta_device_draws_nothing():
    def program(torch, x):
        fills = [fill(torch, x.clone()) for name, fill in FILLS.items() if "each" not in name]
        drawn = [x.bernoulli(), x.multinomial(2), x.multinomial(9, True), torch.dropout(x, 0.5, True)]
        return [*fills, *drawn, torch.normal(x, x), torch.randperm(5, device=x.device)]

    check_meta(program, values(3, 4, low=0, high=1))
    before = davy.get_rng_state()
    program(davy, davy.zeros(3, 4, device="meta"))
    assert davy.equal(davy.get_rng_state(), before)


@pytest.mark.parametrize(
    "program",
    [
        lambda torch, x: x.uniform_(1, 0),
        lambda torch, x: x.uniform_(0, np.inf),
        lambda torch, x: x.uniform_(-3e38, 3e38),
        lambda torch, x: x.uniform_(np.nan, 1),
        lambda torch, x: x.long().uniform_(),
        lambda torch, x: x[:1].expand(3, 4).uniform_(),
        lambda torch, x: x.normal_(0, -1),
        lambda torch, x: x.normal_(0, np.nan),
        lambda torch, x: x.long().normal_(),
        lambda torch, x: torch.normal(x, x),
        lambda torch, x: torch.normal(x, -1.0),
        lambda torch, x: x.exponential_(0),
        lambda torch, x: x.long().exponential_(),
        lambda torch, x: x.bernoulli_(1.5),
        lambda torch, x: x.bernoulli(),
        lambda torch, x: x.bernoulli_(torch.ones(5)),
        lambda torch, x: x.long().bernoulli(),
        lambda torch, x: x.random_(5, 5),
        lambda torch, x: x.to(torch.int8).random_(129),
        lambda torch, x: x.to(torch.uint8).random_(-1, 5),
        lambda torch, x: x.half().random_(70_000),
        lambda torch, x: torch.randint(0, (0,)),
        lambda torch, x: torch.randperm(-1),
        lambda torch, x: torch.randperm(257, dtype=torch.uint8),
        lambda torch, x: torch.randperm(2050, dtype=torch.float16),
        lambda torch, x: x.multinomial(1),
        lambda torch, x: x.multinomial(2, True),
        lambda torch, x: (x * 0).multinomial(1),
        lambda torch, x: (x * x / 0).multinomial(1),
        lambda torch, x: (x * x).multinomial(5),
        lambda torch, x: (x * x).multinomial(0),
        lambda torch, x: x[:, :0].multinomial(2, True),
        lambda torch, x: x[None].multinomial(1),
        lambda torch, x: torch.dropout(x, 2, False),
        lambda torch, x: torch.dropout(x.long(), 0.5, True),
        lambda torch, x: torch.nn.functional.dropout(x, -0.1),
        lambda torch, x: torch.nn.functional.dropout1d(x[0]),
    ],
)
def test_bad_arguments(program):
    check_raises(program, values(3, 4, dtype="float32"))


def test_a_refused_draw_changes_nothing():
    target, before = davy.ones(3), davy.get_rng_state()
    with pytest.raises(RuntimeError, match=r"from 0 to 1, not 1\.5"):
        target.bernoulli_(davy.tensor([0, 0, 1.5]))
    assert target.tolist() == [1, 1, 1]
    assert davy.equal(davy.get_rng_state(), before)


@pytest.mark.parametrize("dtype", DTYPES)
def test_extreme_bounds_raise_or_hold(dtype):
    edges = [-(2**63), -(2**63) + 1, -1, 0, 1, 2**24 + 1, 2**63 - 2, 2**63 - 1]
    for low in edges:
        for high in [*edges, None]:
            try:
                drawn = zeros(davy, dtype, 20).random_(low, high).tolist()
            except RuntimeError as error:
                assert not isinstance(error, davy.InternalError)
            else:
                assert all(low <= x and (high is None or x < high) for x in drawn), (low, high)

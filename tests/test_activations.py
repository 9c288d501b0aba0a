import numpy as np
import pytest
from oracle import check, check_meta, check_raises, values

IN_PLACE = [
    *[(name, {}) for name in ["silu", "mish", "selu", "relu6", "hardsigmoid", "hardswish", "hardtanh"]],
    ("elu", {"alpha": 0.7}),
    ("celu", {"alpha": 2.0}),
    ("leaky_relu", {"negative_slope": 0.2}),
    ("hardtanh", {"min_val": -0.5, "max_val": 3}),
    ("threshold", {"threshold": 0.5, "value": -2}),
]
CASES = [
    *IN_PLACE,
    *[(name, {}) for name in ["gelu", "softplus", "logsigmoid", "softsign", "tanhshrink", "hardshrink"]],
    ("gelu", {"approximate": "tanh"}),
    ("softplus", {"beta": 2, "threshold": 3}),
    ("softshrink", {"lambd": 1}),
    ("glu", {"dim": 0}),
]


def activation(name, options):
    return lambda torch, x: getattr(torch.nn.functional, name)(x, **options)


@pytest.mark.parametrize(("name", "options"), CASES)
def test_values_and_derivatives(name, options):
    program, x = activation(name, options), values(6, 11, low=-7, high=7)
    # PyTorch keeps this one's slope in float32, and has no second derivative for it.
    check(program, x, **({"tolerance": 1e-7} if name == "hardsigmoid" else {"order": 2}))
    check(program, x.astype("float32"))
    check(lambda torch, x: program(torch, x.t().contiguous().t()), x.astype("float16"))
    check_meta(program, x)


@pytest.mark.parametrize(("name", "options"), CASES)
def test_kinks_and_extremes(name, options):
    program = activation(name, options)
    check(program, np.float32([0, 0.5, -0.5, 1, -1, 3, -3, 6, 30, -30, 200, -200]))
    check(program, np.float32([np.nan, -np.inf, 1, 1] * 16), order=0)


@pytest.mark.parametrize(("name", "options"), IN_PLACE)
def test_in_place(name, options):
    def program(torch, x):
        hidden = x * 2
        assert activation(name, options | {"inplace": True})(torch, hidden) is hidden
        return hidden

    check(program, values(20, dtype="float32"))


@pytest.mark.parametrize(("shape", "slopes"), [((), ()), ((5,), (1,)), ((4, 3), (3,)), ((2, 3, 4), (3,))])
def test_prelu(shape, slopes):
    check(lambda torch, x, w: torch.prelu(x, w), values(*shape), values(*slopes, seed=1), order=2)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64"])
def test_clamps_keep_integers(dtype):
    def program(torch, x):
        F = torch.nn.functional
        return F.relu6(x), F.hardtanh(x, -2.5, 3.5), F.threshold(x, 2, 7)

    check(program, values(20, dtype=dtype))


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x: F.gelu(x, approximate="fast"),
        lambda F, x: F.gelu(x.long()),
        lambda F, x: F.elu(x.long()),
        lambda F, x: F.celu(x, 0.0),
        lambda F, x: F.hardtanh(x, 1, -1),
        lambda F, x: F.softshrink(x, -1),
        lambda F, x: F.glu(x),
        lambda F, x: F.prelu(x, x[:, 0]),
        lambda F, x: F.prelu(x, x[0].float()),
        lambda F, x: F.silu(x.requires_grad_(), inplace=True),
    ],
)
def test_refusals(call):
    check_raises(lambda torch, x: call(torch.nn.functional, x), values(2, 3))

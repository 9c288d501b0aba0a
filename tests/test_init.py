"""`nn.init` and `nn.utils` give PyTorch's numbers."""

import math

import pytest
from oracle import check, check_raises

import davy

FILLS = [
    ("uniform_", (4, 5), -1, 3),
    ("normal_", (4, 5), 1, 3),
    ("constant_", (2,), 0.5),
    ("ones_", (2,)),
    ("zeros_", (2,)),
    ("eye_", (3, 5)),
    ("dirac_", (4, 3, 4), 2),
    ("dirac_", (5, 2, 3, 2)),
    ("sparse_", (7, 3), 0.3, 0.5),
    ("xavier_uniform_", (4, 3, 2), 2.0),
    ("xavier_normal_", (4, 3, 2)),
    ("kaiming_uniform_", (4, 3, 2), 0.2),
    ("kaiming_normal_", (4, 3, 2), 0, "fan_out", "tanh"),
    ("trunc_normal_", (8, 5)),
    ("trunc_normal_", (8, 5), 1, 2, 0, math.inf),
    ("trunc_normal_", (8, 5), 0, 1, 1, 1.5),
    # These lie on either side of the switch between the two ways to draw.
    ("trunc_normal_", (8, 5), 0, 1, 0, 0.841),
    ("trunc_normal_", (8, 5), 0, 1, 0, 0.842),
]


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("fill", FILLS, ids=str)
def test_fill(fill, device):
    name, shape, *arguments = fill

    def program(lib):
        parameter = lib.nn.Parameter(lib.full(shape, 9.0, device=device))
        assert getattr(lib.nn.init, name)(parameter, *arguments) is parameter
        return parameter, lib.rand(1) if name != "sparse_" or device == "cpu" else None

    check(program)


@pytest.mark.parametrize("name", ["normal_", "trunc_normal_", "kaiming_uniform_", "xavier_normal_"])
def test_a_fill_draws_from_the_given_generator(name):
    def program(lib):
        return getattr(lib.nn.init, name)(
            lib.empty(3, 4), generator=lib.Generator().manual_seed(5)
        ), lib.rand(1)

    check(program)


@pytest.mark.parametrize(
    "name", ["linear", "conv_transpose2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"]
)
def test_gain(name):
    check(lambda lib: lib.nn.init.calculate_gain(name), tolerance=1e-15)


def test_bad_fills():
    check_raises(lambda lib: lib.nn.init.calculate_gain("gelu"), match="gelu")
    check_raises(lambda lib: lib.nn.init.xavier_normal_(lib.empty(3)), match=r"\[3\]")
    check_raises(lambda lib: lib.nn.init.kaiming_normal_(lib.empty(3, 3), mode="fan"), match="'fan'")
    check_raises(lambda lib: lib.nn.init.eye_(lib.empty(3)), match=r"\[3\]")
    check_raises(lambda lib: lib.nn.init.dirac_(lib.empty(3, 1, 1), 2), match="2")


@pytest.mark.filterwarnings("ignore:trunc_normal_")
def test_a_truncation_that_would_never_finish_is_refused():
    with pytest.raises(ValueError, match=r"\[1, 2\]"):
        davy.nn.init.trunc_normal_(davy.empty(3), 0, 1e-3, 1, 2)


def with_gradients(lib):
    layer = lib.nn.Linear(3, 4)
    (layer(lib.randn(5, 3)) ** 2).sum().backward()
    return [*layer.parameters(), lib.nn.Parameter(lib.ones(1))]


@pytest.mark.parametrize(("limit", "order"), [(1, 2), (1000, 2), (0.5, 1), (0.5, "inf")])
def test_clipping_by_norm(limit, order):
    def program(lib):
        parameters = with_gradients(lib)
        return lib.nn.utils.clip_grad_norm_(iter(parameters), limit, order), [p.grad for p in parameters]

    check(program)


def test_clipping_refuses_a_norm_that_is_not_finite_if_asked():
    def program(lib):
        weight = with_gradients(lib)[0]
        weight.grad[0, 0] = math.nan
        lib.nn.utils.clip_grad_norm_(weight, 1, error_if_nonfinite=True)

    check_raises(program, match="nan")


def test_clipping_by_value():
    def program(lib):
        lib.nn.utils.clip_grad_value_(parameters := with_gradients(lib), 0.7)
        return [p.grad for p in parameters]

    check(program)


def test_parameters_as_a_vector():
    def program(lib):
        vector = lib.nn.utils.parameters_to_vector(parameters := with_gradients(lib))
        lib.nn.utils.vector_to_parameters(vector * 2, parameters)
        return vector, parameters

    check(program)


def test_truncating_to_an_interval_that_the_type_cannot_reach_does_not_hang():
    with pytest.raises(ValueError, match="bfloat16"):
        davy.nn.init.trunc_normal_(davy.empty(4, dtype=davy.bfloat16), 0.1003, 1e-7, 0.1003, 0.10030001)

import os
import random
import subprocess
import sys

import numpy as np
import pytest
from oracle import COMPLEX, FLOATS, check, check_meta, check_raises, values

import davy

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def call(name, **options):
    return lambda torch, *tensors: getattr(torch.nn.functional, name)(*tensors, **options)


def random_layer(seed, transposed):
    rng = random.Random(seed)
    rank, groups = 1 + seed % 3, rng.choice([1, 1, 2, 5])

    def each(*choices):
        return [rng.choice(choices) for _ in range(rank)]

    options = {
        "stride": each(1, 1, 2, 3),
        "padding": each(0, 1, 2),
        "dilation": each(1, 1, 2),
        "groups": groups,
    }
    inputs, outputs, kernel = rng.randint(1, 3), rng.choice([1, 2, 9]), each(1, 2, 3)
    weight = (groups * outputs, inputs, *kernel)
    if transposed:
        weight = (groups * inputs, outputs, *kernel)
        options["output_padding"] = [rng.randrange(step) for step in options["stride"]]
    shapes = [(*rng.choice([(), (1,), (3,)]), groups * inputs, *each(5, 6, 9)), weight, (groups * outputs,)]
    name = f"conv_transpose{rank}d" if transposed else f"conv{rank}d"
    return call(name, **options), shapes[: rng.choice([2, 3])]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("seed", range(30))
def test_random_layers_and_their_derivatives(seed, transposed):
    program, shapes = random_layer(seed, transposed)
    check(program, *(values(*shape) for shape in shapes), order=2)
    check(program, *(values(*shape, dtype="float32") for shape in shapes))
    check_meta(program, *(values(*shape) for shape in shapes))


@pytest.mark.parametrize("dtype", [*FLOATS, *COMPLEX, "int64"])
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_types(name, dtype):
    def program(torch, *tensors):
        tensors = (x.to(getattr(torch, dtype)) for x in tensors)
        return call(name, stride=(2, 1), padding=1, groups=2)(torch, *tensors)

    stored = "float32" if dtype in FLOATS else dtype
    arrays = [values(*shape, dtype=stored) for shape in [(2, 4, 5, 6), (4, 2, 3, 2), (4,)]]
    check(program, *arrays, tolerance=3e-2 if dtype.endswith("float16") else 2e-5)


def test_integers_are_exact():
    check(call("conv1d"), values(2, 3, 5, dtype="int64") * 2**55 + 1, values(2, 3, 2, dtype="int64"))


@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ((4, 16, 32, 32), (16, 16, 3, 3), {"padding": 1}),
        ((1, 256, 7, 7), (200, 256, 3, 3), {"padding": 1}),
        ((3, 48, 15, 18), (64, 24, 3, 3), {"groups": 2}),
        ((8, 64, 50), (48, 64, 3), {"padding": 1}),
        ((1, 3, 65, 64), (24, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((2, 20, 28, 28), (20, 1, 3, 3), {"groups": 20, "stride": 2, "padding": 1}),
        ((2, 40, 14, 14), (24, 40, 1, 1), {}),
        ((1, 3, 64, 64), (32, 3, 16, 16), {"stride": 16}),
    ],
)
def test_layers_of_real_networks(image, weight, options):
    arrays = [values(*shape, dtype="float32") for shape in (image, weight, weight[:1])]
    check(call(f"conv{len(image) - 2}d", **options), *arrays)


def test_values_that_are_not_finite_stay_in_their_windows():
    image = values(2, 32, 16, 16, dtype="float32")
    image[0, 3, 5, 5], image[1, 0, 9, 2] = np.inf, np.nan
    check(call("conv2d", padding=1), image, values(32, 32, 3, 3, dtype="float32"), order=0)


def test_without_winograd_whole_numbers_are_exact():
    code = (
        "import davy; x = davy.ones(4, 32, 16, 16); w = davy.ones(32, 32, 3, 3) * 3\n"
        "assert (davy.conv2d(x, w) != 3 * 32 * 9).sum().item() == 0"
    )
    subprocess.run([sys.executable, "-c", code], env={**os.environ, "DAVY_WINOGRAD": "0"}, check=True)


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("kernel", [(3, 3), (2, 4), (1, 5)])
def test_named_padding(padding, kernel):
    check(
        call("conv2d", padding=padding, dilation=(3, 1)), values(2, 3, 8, 7), values(4, 3, *kernel), order=2
    )


def test_operands_with_any_strides():
    def program(torch, x, w, b):
        return torch.conv1d(x.transpose(1, 2), w.expand(4, 3, 2), b[::2], 2)

    check(program, values(2, 9, 3), values(4, 1, 2), values(8), order=2)


def test_an_empty_batch_gives_zero_gradients():
    check(call("conv2d"), values(0, 2, 4, 4), values(3, 2, 3, 3), values(3))


def test_no_input_channels_leave_the_bias():
    result = davy.conv1d(davy.ones(1, 0, 3), davy.ones(2, 0, 2), davy.tensor([1.0, 2.0]))
    assert result.tolist() == [[[1.0, 1.0], [2.0, 2.0]]]


@pytest.mark.parametrize(
    ("name", "shapes", "options", "message"),
    [
        ("conv2d", [(4, 4), (1, 1, 3, 3)], {}, "3 dimensions, or 4"),
        ("conv2d", [(1, 1, 4, 4), (1, 1, 3)], {}, "weight must have 4"),
        ("conv2d", [(1, 2, 4, 4), (1, 3, 3, 3)], {}, "takes 3 channels, but the input has 2"),
        ("conv2d", [(1, 2, 4, 4), (3, 1, 3, 3)], {"groups": 2}, "multiple of groups=2"),
        ("conv2d", [(1, 2, 4, 4), (2, 2, 3, 3), (3,)], {}, "bias"),
        ("conv2d", [(1, 2, 4, 2), (2, 2, 3, 3)], {}, "does not fit"),
        ("conv2d", [(1, 2, 0, 4), (2, 2, 1, 1)], {"padding": 1}, "empty"),
        ("conv2d", [(1, 2, 4, 4), (2, 2, 0, 1)], {}, "empty"),
        ("conv1d", [(1, 1, 4), (1, 1, 3)], {"stride": 0}, "stride"),
        ("conv1d", [(1, 1, 4), (1, 1, 3)], {"stride": (1, 1)}, "stride"),
        ("conv1d", [(1, 1, 4), (1, 1, 3)], {"padding": -1}, "padding"),
        ("conv1d", [(1, 1, 4), (1, 1, 3)], {"groups": 0}, "groups"),
        ("conv1d", [(1, 1, 4), (1, 1, 3)], {"padding": "full"}, "'full'"),
        ("conv1d", [(1, 1, 4), (1, 1, 3)], {"padding": "same", "stride": 2}, "stride of 1"),
        ("conv_transpose1d", [(1, 1, 4), (1, 1, 3)], {"output_padding": 1}, "output_padding"),
        ("conv_transpose1d", [(1, 1, 4), (1, 1, 1)], {"padding": 3}, "leaves an output"),
    ],
)
def test_refusals(name, shapes, options, message):
    check_raises(call(name, **options), *(values(*shape) for shape in shapes), match=f"{name}: .*{message}")


def test_refused_types():
    check_raises(call("conv1d"), values(1, 1, 4), values(1, 1, 3, dtype="float32"), match="one type")
    check_raises(call("conv1d"), values(1, 1, 4, dtype="bool"), values(1, 1, 3, dtype="bool"), match="bool")


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_vast_arguments_work_or_raise(name):
    sizes = [1, 2**40, 2**62 - 4, 2**63 - 1]
    x, w = davy.ones(1, 1, 3, 3).requires_grad_(), davy.ones(1, 1, 2, 2).requires_grad_()
    worked = 0
    for stride, padding, dilation in ((s, p, d) for s in sizes for p in [0, *sizes] for d in sizes):
        try:
            y = call(name, stride=stride, padding=padding, dilation=dilation)(davy, x, w)
        except RuntimeError as error:
            assert not isinstance(error, davy.InternalError)
        else:
            # The result is linear in each operand.
            assert all(grad.sum().item() == y.sum().item() for grad in davy.autograd.grad(y.sum(), [x, w]))
            worked += 1
    assert worked

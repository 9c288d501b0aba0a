import pytest
from oracle import DTYPES, check, check_meta, check_raises, values

import davy

MODES = ["constant", "reflect", "replicate", "circular"]


def pad(*args, **options):
    return lambda torch, x: torch.nn.functional.pad(x, *args, **options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "amounts"),
    [
        ((2, 5), (2, 4)),
        ((2, 3, 5), (-2, 3)),
        ((3, 4, 5), (0, 0, 3, 1)),
        ((2, 3, 4, 5), (1, -2, -1, 2)),
        ((2, 2, 3, 4, 5), (1, 2, 0, 3, 2, 1)),
        ((0, 2, 5), (1, 1)),
        ((3, 4, 70, 90), (5, 6, 7, 8)),
    ],
)
def test_modes_and_their_derivatives(mode, shape, amounts):
    def squared(torch, x):
        y = pad(amounts, mode)(torch, x)
        return y * y

    check(squared, values(*shape), order=2)
    check_meta(squared, values(*shape))


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize("amounts", [(-2, 4), (4, -2), (-5, 2), (-6, 3), (2, -5)])
def test_padding_may_come_from_what_is_cropped(mode, amounts):
    check(pad(amounts, mode), values(2, 5))


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "bfloat16"])
def test_types(dtype):
    check(pad((1, 2, 0, 1), value=1), values(2, 3, dtype=dtype))
    check(pad((1, 2), "circular"), values(2, 3, dtype=dtype))


@pytest.mark.parametrize(
    ("shape", "amounts"),
    [
        ((), ()),
        ((2, 0), (1, 2)),
        ((2, 3), (-1, -2)),
        ((2, 3, 4), (0, 0, 0, 0, 1, -1)),
        ((0, 3), (0, 0, 1, 1)),
    ],
)
def test_constants_fill_any_dimensions(shape, amounts):
    check(lambda torch, x: torch.constant_pad_nd(x, amounts, 2.5), values(*shape))


def test_strided_input_and_a_fresh_result():
    check(lambda torch, x: pad((1, 1), "reflect")(torch, x.t()[::2]), values(4, 5))
    check(lambda torch, x: (pad((0, 0))(torch, x).zero_(), x), values(3), order=0)


@pytest.mark.parametrize(
    ("program", "shape", "message"),
    [
        (pad((1,)), (2, 3), "pairs"),
        (pad((1,) * 6), (2, 3), "2 dimensions"),
        (pad((-4, 3)), (2, 3), "crop more"),
        (pad((1, 1), "wrap"), (2, 3), "'wrap'"),
        (pad((1, 1), "reflect", 1.0), (2, 3), "takes a value"),
        (pad((1, 1), "reflect"), (3,), "only the constant mode"),
        (pad((3, 1), "reflect"), (2, 3), "below the size 3"),
        (pad((-2, -1), "replicate"), (2, 3), "leave nothing"),
        (pad((1, 1), "replicate"), (2, 0), "empty"),
        (pad((4, 1), "circular"), (2, 3), "more than once"),
    ],
)
def test_refusals(program, shape, message):
    check_raises(program, values(*shape), match=message)


def test_values_and_sizes_that_do_not_fit():
    check_raises(pad((1, 1), value=300), values(3, dtype="uint8"))
    for amounts in [(2**62, 2**62), (2**63 - 1, 0), (-(2**63), 2**63 - 1)]:
        with pytest.raises(RuntimeError) as error:
            pad(amounts)(davy, davy.ones(3))
        assert not isinstance(error.value, davy.InternalError)

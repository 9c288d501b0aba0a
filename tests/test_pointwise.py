import itertools
import operator

import numpy as np
import pytest
from oracle import COMPLEX, DTYPES, FLOATS, INTEGERS, check, check_meta, check_raises, values

SMOOTH = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal square tanh sigmoid neg sin cos tan".split()
)
SMOOTH += "asin acos atan sinh cosh asinh atanh abs sgn conj_physical angle".split()
REAL = "relu erf erfc sign floor ceil trunc round frac deg2rad rad2deg nan_to_num".split()
TESTS = "isnan isinf isfinite isposinf isneginf signbit logical_not".split()
BINARY = "add sub mul div pow maximum minimum fmax fmin atan2 hypot copysign remainder fmod".split()
OPERATORS = "add mul truediv eq ne".split()
SPECIAL = np.array([0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -1e-20, 80.0, -120.0, np.inf, -np.inf, np.nan])


def converted(torch, x, dtype):
    return x.to(getattr(torch, dtype))


@pytest.mark.parametrize("name", SMOOTH + REAL)
def test_unary_values_and_two_derivatives(name):
    x = values(3, 5, low=0.1, high=0.9) if name in SMOOTH else values(3, 5) * 3
    check(lambda torch, x: getattr(torch, name)(x.t()), x, order=2)
    check_meta(lambda torch, x: getattr(torch, name)(x), x)
    for dtype in FLOATS:
        check(lambda torch, x, dtype=dtype: getattr(torch, name)(converted(torch, x, dtype)), x, order=0)


@pytest.mark.parametrize("name", [*SMOOTH, "acosh"])
def test_unary_on_complex_numbers(name):
    check(lambda torch, z: getattr(torch, name)(z), values(7, dtype="complex128"), order=2)


@pytest.mark.parametrize("name", [*SMOOTH, *REAL, *TESTS, "acosh"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_unary_on_special_values(name, dtype):
    for value in SPECIAL.astype(dtype):
        check(lambda torch, x: getattr(torch, name)(x), np.array([value]), order=0)


@pytest.mark.parametrize("name", sorted(set(SMOOTH + REAL) - {"conj_physical", "angle", "asinh", "atanh"}))
def test_unary_in_place_and_out(name):
    def program(torch, x):
        y, out = x * 1, torch.zeros(0, dtype=x.dtype)
        column = y[:, 1]
        assert getattr(column, name + "_")() is column
        if name != "relu":
            assert getattr(torch, name)(x.detach(), out=out) is out
        return y, out

    check(program, values(4, 3, low=0.1, high=0.9))


@pytest.mark.parametrize("name", BINARY)
def test_binary_broadcasts_with_two_derivatives(name):
    x, y = values(2, 1, 4, low=0.5, high=3), values(3, 1, low=-2, high=2)
    check(lambda torch, x, y: getattr(torch, name)(x, y), x, y, order=2)
    check_meta(lambda torch, x, y: getattr(torch, name)(x, y), x, y)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "pow"])
def test_binary_on_complex_and_real(name):
    z, x = values(3, 2, dtype="complex128"), values(2, low=0.5, high=2)
    check(lambda torch, z, x: (getattr(torch, name)(z, x), getattr(torch, name)(x, z)), z, x, order=2)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(DTYPES, DTYPES)))
def test_promotion(left, right):
    def program(torch, x):
        a, b = converted(torch, x, left), converted(torch, x.flip(0), right)
        pairs = [(a, b), (a[0], b[1]), (a, 3), (2.5, a), (a, True)]
        if (
            left not in ("float16", "bfloat16") or right not in COMPLEX
        ):  # PyTorch's result would be a half-width complex type
            pairs.append((a, b[0]))
        return [getattr(operator, name)(*pair) for name in OPERATORS for pair in pairs]

    check(program, np.array([1, 2, 3, 7]), tolerance=1e-2)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators_wrap_and_round_as_pytorch(dtype):
    names = "add sub mul floordiv mod and_ or_ xor lshift rshift lt le gt ge".split()

    def program(torch, x, y):
        big = torch.full_like(x, torch.iinfo(x.dtype).max)
        extra = [~x, -x, abs(x), x**3, x**y, big + x, big * big, x.div(y, rounding_mode="trunc"), x.fmod(y)]
        return [getattr(operator, name)(x, y) for name in names] + extra

    check(program, values(40, dtype=dtype), values(40, dtype=dtype, seed=1) % 6 + 1)


def test_the_one_quotient_that_overflows_wraps():
    import davy

    smallest = davy.tensor([-(2**63)])
    assert [(smallest // -1).item(), (smallest % -1).item()] == [-(2**63), 0]


def test_a_number_is_compared_in_the_tensors_type():
    check(lambda torch, x: [x.half() == 0.1, x.bfloat16() <= 0.1, x.float() == 0.1], np.array([0.1, 0.2]))


def test_any_byte_but_zero_is_true():
    import davy

    flags = davy.tensor([190, 0, 1, 2], dtype=davy.uint8).view(davy.bool)
    clean = davy.tensor([True, False, True, True])
    for use in (lambda x: x.sum(), lambda x: ~x, lambda x: x & clean, lambda x: x.float(), davy.nonzero):
        assert use(flags).tolist() == use(clean).tolist()


@pytest.mark.parametrize("seed", range(30))
def test_random_layouts(seed):
    """Sizes on both sides of the planner's tiles and tasks, in any order, with gaps and broadcasting."""
    rng = np.random.default_rng(seed)
    shape = [
        int(size)
        for size in rng.permutation([rng.choice([1, 3, 70]), rng.choice([2, 9]), rng.choice([5, 600, 2100])])
    ]
    plans = [(rng.permutation(3), int(rng.integers(1, 3)), int(rng.integers(5))) for _ in range(3)]
    dtypes = rng.choice(["float32", "float64", "float16", "int32"], 2)

    def program(torch, pool):
        def operand(order, step, repeated, dtype):
            sizes = [1 if dim == repeated else shape[dim] for dim in order]
            flat = converted(torch, pool[: np.prod(sizes) * step], dtype).clone()[::step]
            return flat.view(*map(int, sizes)).permute(*np.argsort(order).tolist())

        x, y = (operand(*plan, dtype) for plan, dtype in zip(plans, dtypes, strict=False))
        target = operand(plans[2][0], plans[2][1], None, "float32")
        return (
            x * y,
            x.contiguous(),
            target.clone().copy_(x),
            target.sub_(y),
            [x.sum(d) for d in (0, 1, (0, 2))],
        )

    check(program, values(70 * 9 * 2100 * 2, dtype="float32", low=0, high=4), order=0)


def test_the_result_keeps_the_order_of_its_operands():
    def program(torch, x):
        y = x.permute(2, 0, 1)
        return [
            z.stride()
            for z in (y + 1, y * y[0], y.exp(), y.clone(), y.float(), torch.zeros_like(y), y[::2] + 1)
        ]

    check(program, values(2, 3, 4), order=0)


def test_overlapping_operands_are_read_before_the_write():
    import davy

    x = values(5, 5)
    ours = davy.tensor(x)
    ours[1:].add_(ours[:-1])
    ours.mul_(ours.t())
    x[1:] += x[:-1].copy()
    np.testing.assert_array_equal(ours.numpy(), x * x.T)
    davy.from_numpy(x[1:]).copy_(davy.from_numpy(x[:-1]))
    np.testing.assert_array_equal(x[0], x[1])


@pytest.mark.parametrize(
    "program",
    [
        lambda torch, x, y: torch.where(x > 0, x, y),
        lambda torch, x, y: torch.where(x > 0, 2.0, y),
        lambda torch, x, y: x.where(y > 0, 0),
        lambda torch, x, y: (x.clamp(-0.5, 0.5), x.clamp(min=y), x.clamp(y, y + 1), x.clone().clamp_(max=0)),
        lambda torch, x, y: (x.add(y, alpha=2.5), x.sub(y, alpha=3), torch.rsub(x, y, alpha=2)),
        lambda torch, x, y: (
            x.addcmul(x, y, value=2),
            x.addcdiv(x, y, value=-1),
            x.lerp(y, 0.3),
            x.lerp(y, x),
        ),
        lambda torch, x, y: (x**2, x**3, x**0, x.abs() ** 0.5, x.abs() ** -0.5, x**-1, 2**x, x.abs() ** 1.7),
        lambda torch, x, y: (x.masked_fill(y > 0, y[0]), x.round(decimals=1), x.isclose(y, atol=1)),
        lambda torch, x, y: (torch.complex(x, y).real, torch.polar(x.abs(), y).imag),
        lambda torch, x, y: (
            x.mean(),
            x.mean(0, True),
            x.sum((0, 1)),
            x.float().sum(dtype=torch.float64).float(),
        ),
    ],
)
def test_ops_with_options(program):
    check(program, values(3, 4), values(4), order=2)


@pytest.mark.parametrize(
    ("program", "match"),
    [
        (lambda torch, x: x + x[:2], r"add: shapes \[3\] and \[2\]"),
        (lambda torch, x: x.long().add_(x), "float64 cannot be written to a tensor of type int64"),
        (lambda torch, x: x[:1].add_(x), r"shape \[3\] cannot be written"),
        (lambda torch, x: x[:1].expand(3).mul_(x), "share one address"),
        (lambda torch, x: x.long() // 0, "zero"),
        (lambda torch, x: x.long() % x.long().zero_(), "zero"),
        (lambda torch, x: x.long() ** -1, "-1"),
        (lambda torch, x: x.bool() - x.bool(), "bool"),
        (lambda torch, x: x.long().add(1, alpha=0.5), "0.5"),
        (lambda torch, x: x.div(x, rounding_mode="up"), "'up'"),
        (lambda torch, x: x.long().mean(), "int64"),
        (lambda torch, x: x.clamp(), "min"),
        (lambda torch, x: x & x, "float64"),
        (lambda torch, x: x + "1", "str"),
        (lambda torch, x: torch.add(x), "other"),
        (lambda torch, x: torch.exp(x, dim=1), "dim"),
        (lambda torch, x: torch.exp([1.0]), "must be Tensor, not list"),
        (lambda torch, x: x + x.to("meta"), "device"),
    ],
)
def test_refusals(program, match):
    check_raises(program, values(3), match=match)


@pytest.mark.parametrize(("low", "high"), [(1.0, 3.0), (2.0, 2.0), (3.0, 1.0), (np.nan, 3.0), (1.0, np.nan)])
def test_gradients_of_bounds_at_ties_and_nans(low, high):
    def clamps(torch, x, low, high):
        return x.clamp(low, high), x.clamp(min=low), x.clamp_max(high), x.clone().clamp_(low, high)

    x = np.array([0, 1, 2, 3, 4, np.nan])
    check(lambda torch, x: clamps(torch, x, low, high), x)
    check(clamps, x, np.full(6, low), np.full(6, high))
    check(lambda torch, x, y: (x.fmax(y), x.fmin(y)), x, np.full(6, low))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_clamp_with_bounds_beyond_the_integers(dtype):
    x = values(9, dtype=dtype)
    check(lambda torch, x: (x.clamp(min=-1), x.clamp(-(2**40), 2**40), x.clamp_max_(2**40)), x)
    check_raises(lambda torch, x: x.clamp(min=2**40), x, match="range")
    check_raises(lambda torch, x: x.clamp(max=-1 if dtype == "uint8" else -(2**40)), x, match="range")


def test_a_number_that_overflows_does_so_in_the_gradient_too():
    check(lambda torch, x: (x * 1e300, x / 1e300), values(3, dtype="float32"))

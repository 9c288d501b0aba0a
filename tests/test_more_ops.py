"""Splits, patterns, searches, histograms, quantiles and their kin, on every kind of input."""

import itertools
import math

import numpy as np
import pytest
import torch
from oracle import DTYPES, assert_same, check, check_raises, values

import davy

pytestmark = pytest.mark.filterwarnings("ignore")


def index(t, *items):
    return t.tensor(items)


def spread(t, x):
    """An index of the shape of `x`, with repeats, along its first dimension."""
    return t.arange(x.numel()).view(x.shape) // 3 % 2


# Each takes two tensors of shape [4, 6].
CASES = {
    "tensor_split": lambda t, x, y: (
        *x.tensor_split(4, 1),
        *x.tensor_split([1, -1, 9]),
        *x.tensor_split(index(t, 2)),
        *x.tensor_split(t.tensor(3)),
    ),
    "hsplit": lambda t, x, y: (*x.hsplit(2), *x.vsplit([1]), *t.dsplit(x[None], 3), *x.unsafe_chunk(2)),
    "narrow": lambda t, x, y: (x.narrow(1, t.tensor(-3), 2), x.narrow_copy(1, 1, 2)),
    "copies": lambda t, x, y: (
        t.t_copy(x),
        t.slice_copy(x, 1, 1, None, 2),
        t.expand_copy(x, (2, -1, -1)),
        t.alias_copy(x),
        *t.unbind_copy(x, 1),
    ),
    "select_scatter": lambda t, x, y: x.select_scatter(y[:, 0], 1, -2),
    "slice_scatter": lambda t, x, y: x.slice_scatter(y[:, :3], 1, None, None, 2),
    "diagonal_scatter": lambda t, x, y: x.diagonal_scatter(y.diagonal(1), 1),
    "as_strided_scatter": lambda t, x, y: (
        x.detach().contiguous().as_strided_scatter(y[:2, :2], (2, 2), (1, 7), 3)
    ),
    "fill_diagonal": lambda t, x, y: (x.clone().fill_diagonal_(1), y.t().clone().fill_diagonal_(1, True)),
    "mirrors": lambda t, x, y: (x.fliplr(), x.flipud(), *(x.rot90(k, (1, 0)) for k in range(-1, 3))),
    "blocks": lambda t, x, y: (
        t.block_diag(x, y[0], y[0, 0]),
        t.column_stack([x, y[:, 0]]),
        x[0].diagflat(1),
    ),
    "products": lambda t, x, y: (t.cartesian_prod(x[0], y[:, 0]), t.vander(x.detach()[0])),
    "combinations": lambda t, x, y: [
        t.combinations(x[0], r, w) for r in (1, 3, 7) for w in (False, True)[: 8 - r]
    ],
    "divisors": lambda t, x, y: (x.gcd(y), x.lcm(y)),
    "heaviside": lambda t, x, y: x.detach().heaviside(y.detach()),
    "float_power": lambda t, x, y: (
        x.float_power(2),
        t.float_power(2, y),
        (x * (x != 0) + (x == 0)).float_power(y),
    ),
    "ldexp": lambda t, x, y: (x.ldexp(y), x.ldexp(index(t, 2, 3, 0, 1, 4, 5))),
    "frexp": lambda t, x, y: x.frexp(),
    "nextafter": lambda t, x, y: (x.nextafter(y) - x) / t.finfo(x.dtype).eps,
    **{
        f"scatter_{how}_{own}": lambda t, x, y, how=how, own=own: x.scatter_reduce(
            0, spread(t, x)[:3], y[:3], how, include_self=own
        )
        for how in ("sum", "prod", "mean", "amax", "amin")
        for own in (True, False)
    },
    **{
        f"index_{how}_{own}": lambda t, x, y, how=how, own=own: x.index_reduce(
            1, index(t, 0, 2, 2, 5, 0, 0), y, how, include_self=own
        )
        for how in ("prod", "mean", "amax", "amin")
        for own in (True, False)
    },
    "put": lambda t, x, y: (x.put(index(t, 3, -1), y[0, :2]), x.clone().put_(index(t, 3, 3), y[0, :2], True)),
    "masked_scatter": lambda t, x, y: x.masked_scatter(index(t, 1, 0, 0, 1, 1, 0).bool(), y),
    "searchsorted": lambda t, x, y: (
        t.searchsorted(x.sort().values, y),
        t.searchsorted(x, x, side="right", sorter=x.argsort(), out_int32=True),
        t.bucketize(y, x[0].sort().values, right=True),
        t.bucketize(0.5, x[0].sort().values),
    ),
    "isin": lambda t, x, y: (t.isin(x, x[1]), t.isin(x, y, invert=True), t.isin(2, x), t.isin(x, 2)),
    "nonzero_static": lambda t, x, y: [(x * spread(t, x)).nonzero_static(size=n) for n in (0, 3, 30)],
    "bincount": lambda t, x, y: (x[0].abs().bincount(), x[0].abs().bincount(y[0], 12)),
    "histc": lambda t, x, y: (x.detach().round().histc(4), x.detach().histc(4, -1, 1)),
    "histogram": lambda t, x, y: (
        *x.detach().histogram(5, weight=y.detach()),
        *x.detach().histogram(4, range=(-1, 1), density=True),
        *x.detach().histogram(y.detach()[0].sort().values),
    ),
    "histogramdd": lambda t, x, y: t.histogramdd(x.detach().t()[:, :2], [2, 3], density=True),
    "quantile": lambda t, x, y: [
        x.quantile(t.tensor([0.1, 0.5, 1], dtype=x.dtype), 1, True, interpolation=how)
        for how in ("linear", "lower", "higher", "midpoint", "nearest")
    ],
    "quantile_by_q": lambda t, x, y: x.quantile(y[0].sigmoid()),
    "nanquantile": lambda t, x, y: x.where(y > 0, math.nan).detach().nanquantile(0.3, 0),
    "mode": lambda t, x, y: (*x.mode(0), *x.mode(keepdim=True)),
    "cov": lambda t, x, y: (x.cov(), x.cov(correction=0, fweights=index(t, 1, 2, 3, 1, 1, 4)), x.corrcoef()),
    "weighted_cov": lambda t, x, y: x.cov(aweights=y[0].abs()),
    "renorm": lambda t, x, y: x.renorm(2, 1, 1.7),
    "gradient": lambda t, x, y: (
        *t.gradient(x),
        *t.gradient(x, spacing=[2, 0.5], edge_order=2),
        *t.gradient(x, spacing=[(y[0].abs() + 1).cumsum(0)], dim=[1], edge_order=2),
    ),
    "trapezoid": lambda t, x, y: (
        t.trapezoid(x, y),
        t.trapz(x, dx=2, dim=0),
        t.cumulative_trapezoid(x, y[0]),
    ),
    "logcumsumexp": lambda t, x, y: (x.logcumsumexp(0).exp(), x.logcumsumexp(1).exp()),
    "norm_1": lambda t, x, y: (x.norm(1), x.norm(1, 0, True), t.frobenius_norm(x, 1)),
    "cdist": lambda t, x, y: [t.cdist(x, y[None], p) for p in (0, 1, 2, 3, math.inf)],
    "cdist_by_product": lambda t, x, y: t.cdist(x, y, compute_mode="use_mm_for_euclid_dist"),
    "conjugates": lambda t, x, y: (x.adjoint(), t.conj_physical(x), x.clone().conj_physical_()),
}
ONCE_DIFFERENTIABLE = ("cdist",)


def attempt(program, framework, dtype, *arrays):
    return program(framework, *(framework.from_numpy(x.copy()).to(getattr(framework, dtype)) for x in arrays))


@pytest.mark.parametrize("name", CASES)
def test_every_type_that_pytorch_takes(name):
    compared = 0
    for dtype in DTYPES:
        x, y = values(2, 4, 6, dtype=dtype.replace("bfloat16", "float32"))
        try:
            expected = attempt(CASES[name], torch, dtype, x, y)
        except (RuntimeError, TypeError):
            continue
        ours = attempt(CASES[name], davy, dtype, x, y)
        assert_same(ours, expected, 6e-2 if "float16" in dtype else None)
        compared += 1
    assert compared


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", [name for name in CASES if name not in ("divisors", "bincount")])
def test_derivatives_on_strided_inputs(name, dtype):
    x, y = values(2, 6, 4, dtype=dtype)

    def program(t, x, y):
        return CASES[name](t, x.t(), y.t())

    try:
        program(torch, *(torch.from_numpy(a).requires_grad_() for a in (x, y)))
    except (RuntimeError, TypeError):
        assert dtype == "complex128"
        return
    check(program, x, y, order=1 if name in ONCE_DIFFERENTIABLE else 2, tolerance=1e-8)


@pytest.mark.parametrize("shape", [(), (0,), (1,), (0, 3), (3, 0)])
def test_empty_and_0d_inputs(shape):
    programs = [
        *("x.tensor_split(2)", "x.flipud()", "x.rot90()", "x.diagflat()", "t.block_diag(x, x)", "x.frexp()"),
        *("t.combinations(x)", "t.vander(x)", "x.nextafter(x)", "x.masked_scatter(x > 0, x)", "x.mode()"),
        *(
            "x.scatter_reduce(0, (x * 0).long(), x, 'amax')",
            "x.put((x * 0).long(), x)",
            "t.searchsorted(x, x)",
        ),
        *("t.isin(x, x)", "x.nonzero_static(size=2)", "x.long().abs().bincount()", "x.histc(3)", "x.cov()"),
        *("x.histogram(2)", "x.quantile(0.5)", "x.quantile(0.5, 0, True)", "x.renorm(2, 0, 1)", "x.tril()"),
        *("t.trapezoid(x)", "t.cumulative_trapezoid(x)", "x.logcumsumexp(0)", "t.cdist(x, x)", "x.cumsum(0)"),
        *("t.cdist(x, x, math.inf)", "x.norm(1)", "t.gradient(x)", "x.mvlgamma(2)", "t.poisson(x.abs())"),
    ]
    for text in programs:
        program = eval(f"lambda t, x: {text}")
        try:
            expected = attempt(program, torch, "float64", values(*shape))
        except (RuntimeError, IndexError) as error:
            with pytest.raises(type(error)) as ours:
                attempt(program, davy, "float64", values(*shape))
            assert not isinstance(ours.value, davy.InternalError), text
        else:
            assert_same(attempt(program, davy, "float64", values(*shape)), expected)


def test_as_strided_scatter_passes_on_the_gradient_of_what_it_keeps():
    def program(t, x, y):
        return x.as_strided_scatter(y, (2,), (2,), 1) if t is davy else x.slice_scatter(y, 0, 1, 4, 2)

    check(program, values(6), values(2))


def test_a_product_with_zeros_has_both_derivatives():
    x, y = values(2, 5)
    y[:3] = 0

    def program(t, x, y):
        if t is davy:
            return x[:2].scatter_reduce(0, index(t, 0, 0, 1, 1, 0), y, "prod")
        return t.stack([x[0] * y[0] * y[1] * y[4], x[1] * y[2] * y[3]])

    check(program, x, y, order=2)


@pytest.mark.parametrize("how", ["sum", "prod", "mean", "max", "min"])
def test_segment_reduce(how):
    x = values(2, 5, 3)
    check(lambda t, x: t.segment_reduce(x[0], how, lengths=index(t, 2, 0, 3)), x)
    check(
        lambda t, x: t.segment_reduce(x, how, offsets=index(t, [0, 2, 4], [1, 1, 5]), axis=1, initial=0.5), x
    )


@pytest.mark.parametrize("name", ["tril_indices", "triu_indices"])
def test_triangle_indices(name):
    sizes = [(r, c, k) for r in (0, 1, 4) for c in (0, 3, 6) for k in (-9, -2, 0, 1, 9)]
    check(lambda t: [getattr(t, name)(*size) for size in sizes])


def test_factories_and_positions():
    check(lambda t: t.unravel_index(index(t, [7, 23], [0, -1]), (2, 3, 4)))
    check(lambda t: t.empty_permuted((2, 3, 4), (1, 2, 0)).stride())
    check(lambda t: t.empty_permuted((2, 3, 4), (1, 2, 0)).dim_order())
    check(lambda t: (t.range(1, 4, 0.5), t.range(3, 1, -1), t.repeat_interleave(index(t, 2, 0, 1))))
    check(lambda t: t.arange(1, 4, dtype=t.complex64))
    assert davy.empty(0, 2**31, 2**31).tril().shape == (0, 2**31, 2**31)


@pytest.mark.parametrize("length", [0, 1, 2, 9, 10])
@pytest.mark.parametrize("flag", [True, False])
def test_windows(length, flag):
    for name in ("hann", "hamming", "blackman", "bartlett", "kaiser"):
        check(lambda t, name=name: getattr(t, f"{name}_window")(length, flag, dtype=t.float64) + 1)
    for name in torch.signal.windows.__all__:
        extra = {"a": [0.5, 0.3, 0.2]} if name == "general_cosine" else {}
        if length != 1 or flag or name not in ("cosine", "exponential", "gaussian"):
            check(lambda t, n=name, e=extra: getattr(t.signal.windows, n)(length, sym=flag, **e) + 1)


def test_foreach():
    def program(t, x, y):
        xs, ys = list(x.clone()), list(y)
        t._foreach_add_(xs, ys, alpha=2)
        t._foreach_mul_(xs, [1, 2, 3])
        t._foreach_addcdiv_(xs, ys, ys, t.tensor([0.5, 1, 2]))
        t._foreach_addcmul_(xs, ys, ys, value=3)
        t._foreach_lerp_(xs, ys, 0.25)
        t._foreach_maximum_(xs, 0.1)
        return t._foreach_sqrt(xs), t._foreach_norm(xs, 1), t._foreach_pow(2, xs), t._foreach_div(xs, y[0, 0])

    check(program, *values(2, 3, 4), order=0)
    check_raises(lambda t, x: t._foreach_add(list(x), list(x[1:])), values(3, 2), match="one length")


def test_small_functions():
    def program(t, x):
        with t.random.fork_rng(devices=[]):
            inside = t.rand(2)
        mapped = x.clone().apply_(lambda v: v * v).map_(x[0], max)
        asked = x.is_same_size(x), x.is_set_to(x[:]), x.is_set_to(x.t()), t.is_signed(x), t.typename(x)
        return inside, t.rand(2), mapped, asked, x.__rdiv__(2), t.cos_(x.clone()), x.clone().swapaxes_(0, 1)

    check(program, values(2, 3), order=0)


@pytest.mark.parametrize(
    ("program", "match"),
    [
        (lambda t, x: x.hsplit(4), "equal sections"),
        (lambda t, x: x.select_scatter(x, 0, 0), "src must have shape"),
        (lambda t, x: x.masked_scatter(x == x, x[0]), "not 24"),
        (lambda t, x: x.quantile(1.5), "from 0 to 1, not 1.5"),
        (lambda t, x: t.tensor([1, -2]).bincount(), "not -2"),
        (lambda t, x: (x / 0).histc(), "finite"),
        (lambda t, x: x.scatter_reduce(0, x.long() + 9, x, "amax"), "out of bounds"),
        (lambda t, x: x.cov(fweights=-t.ones(6).long()), "zero or more"),
        (lambda t, x: t.searchsorted(x, x[1:]), "last size"),
        (lambda t, x: t.linspace(x[0], x[1], 3), "no dimensions"),
        (lambda t, x: t.neg(x, out=x[0].clone().expand(4, 6)), "one address"),
        (lambda t, x: t._assert_async(x[0, 0] * 0), "zero"),
        (lambda t, x: t._check_value(False), "must hold"),
    ],
)
def test_refusals(program, match):
    check_raises(program, values(4, 6), match=match)


def test_long_scans():
    for shape in [(7, 900), (4099, 5), (3, 1100, 2)]:
        check(lambda t, x: [x.cumsum(dim) for dim in range(x.dim())], np.abs(values(*shape)))


@pytest.mark.parametrize(("length", "r", "repeats"), [(3, 64, True), (66, 64, False), (9, 5, True)])
def test_long_combinations(length, r, repeats):
    # PyTorch lays out all `length**r` tuples first.
    choose = itertools.combinations_with_replacement if repeats else itertools.combinations
    got = davy.combinations(davy.arange(length) * 3, r, repeats)
    assert got.is_contiguous() and list(map(tuple, got.tolist())) == list(choose(range(0, 3 * length, 3), r))


@pytest.mark.parametrize("length", [16, 1000])
def test_too_many_combinations_are_refused(length):
    with pytest.raises(RuntimeError, match="combinations") as refusal:
        davy.combinations(davy.ones(length), 64, with_replacement=True)
    assert not isinstance(refusal.value, davy.InternalError)

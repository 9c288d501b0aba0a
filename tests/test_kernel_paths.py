"""Sizes at which kernels use several tiles, tasks and methods, where the other tests use one."""

import operator
import random

import numpy as np
import pytest
import torch
from oracle import assert_same, check, check_raises, values

import davy

UNARY = sorted(
    name
    for name in dir(davy)
    if hasattr(torch, name) and hasattr(torch, f"_foreach_{name}") | hasattr(torch.special, name)
)


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (TypeError, RuntimeError):
        return None


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64", "int32", "uint8", "bool"])
def test_a_function_of_many_tiles_equals_that_of_few(dtype):
    x, tried = davy.from_numpy(values(9001, low=0, high=3)).to(getattr(davy, dtype)), 0
    for name in UNARY:
        function = getattr(davy, name)
        first = outcome(function, x[:7])
        if getattr(first, "shape", None) == (7,):
            assert_same(function(x), davy.cat([function(part) for part in x.split(700)]), 0)
            tried += 1
    assert tried > 30


@pytest.mark.parametrize("name", "tan asin acos atan exp2 log2 log10 erfinv erfc asinh atanh logit".split())
def test_float32_functions_element_by_element(name):
    x = np.concatenate([values(5000, low=-1, high=1), values(3000) * 30, [1 - 2**-24, 1e-30, 1e-42]])
    ours = getattr(davy, name)(davy.from_numpy(x).float())
    exact = getattr(torch, name)(torch.from_numpy(x).float().double()).float()
    np.testing.assert_allclose(ours, exact, rtol=5e-7, atol=2e-7 if name == "logit" else 3e-45)


def test_whole_powers_are_exact():
    def program(lib):
        twos, tens = lib.arange(-149, 128.0), lib.tensor([10.0**power for power in range(11)])
        return twos.exp2(), twos.double().exp2().float().log2(), tens.log10()

    check(program, tolerance=0)


def test_atan2_in_every_quadrant_and_on_its_borders():
    edges = [0.0, 1e-40, 1.0, 1e30, np.inf, np.nan, *values(40, low=0, high=3)]
    x = np.array(edges + [-edge for edge in edges], dtype="float32")
    ours, theirs = (lib.atan2(lib.from_numpy(x)[:, None], lib.from_numpy(x)).numpy() for lib in (davy, torch))
    np.testing.assert_allclose(ours, theirs, rtol=4e-7, atol=3e-45)
    assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(theirs)].all()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32"])
@pytest.mark.parametrize("name", "and_ or_ xor eq ne lt ge add mul".split())
def test_narrow_integers(name, dtype):
    def program(lib, x, y):
        x, y = x.to(getattr(lib, dtype)), y.to(getattr(lib, dtype))
        function = getattr(operator, name)
        return function(x, y), function(x, y[0]), function(x.T, y[:, :1].T), lib.where(x > y, x, y)

    x, y = (values(70, 601, dtype="int64", seed=seed, low=-(2**31), high=2**31) for seed in (0, 1))
    check(program, x * (x % 3 > 0), np.where(y % 4 == 0, x, y * (y % 3 > 0)))


@pytest.mark.parametrize(
    "update",
    [
        lambda x, y: x.add_(y, alpha=0.3).sub_(y[0]).mul_(y[:, :1]).div_(2),
        lambda x, y: x.addcmul_(x, y).addcdiv_(y, y.abs() + 1).lerp_(y, 0.25),
        lambda x, y: x.clamp_(-1, 1).relu_().masked_fill_(y > 0, 7).mul_(x),
        lambda x, y: x.T.add_(y.T.double())[1:].mul_(3)._base,
    ],
)
def test_updates_in_place(update):
    x, y = (values(71, 613, dtype="float32", seed=seed) for seed in (0, 1))
    check(lambda lib, x, y: update(x.clone(), y), x, y, order=0)


@pytest.mark.parametrize("seed", range(18))
def test_gather_and_scatter(seed):
    rng, dim = random.Random(seed), seed % 3
    shape = rng.choice([(40, 33, 50), (1, 900, 70), (700, 1, 41), (3, 2, 9000)])
    picked = [rng.randint((size + 1) // 2, size) if d != dim else size + 2 for d, size in enumerate(shape)]
    form = rng.choice(
        [lambda i: i, lambda i: i.mT.contiguous().mT, lambda i: i[..., :1].expand_as(i), lambda i: i.int()]
    )

    def program(lib, x, source, index):
        x, index = x.mT.contiguous().mT if seed % 2 else x, form(index)
        reduced = x.scatter_reduce(dim, index.long(), source, "amax", include_self=False)
        return x.gather(dim, index), x.scatter_add(dim, index, source), reduced

    check(program, values(*shape), values(*picked), values(*picked, dtype="int64", low=0, high=shape[dim]))


def test_a_bad_index_far_into_a_scatter_changes_nothing():
    x, index = davy.zeros(300, 400), davy.zeros(300, 400, dtype=davy.int64)
    index[299, 398], index[299, 399] = 400, -1
    with pytest.raises(RuntimeError, match="index 400 is out of bounds"):
        x.scatter_(1, index, 1.0)
    assert not x.any()
    assert x.scatter_(1, index[:, :398], 1.0).sum() == 300
    check_raises(lambda lib, i: lib.zeros(300, 400).gather(1, i), index.numpy())


@pytest.mark.parametrize("shape", [(), (0, 3), (150_001,), (211, 330), (30_000, 3), (9, 1, 7, 1500)])
def test_positions_in_a_mask(shape):
    for share in (0, 0.02, 0.5, 1):
        x = values(*shape, low=0, high=1)
        check(lambda lib, x, share=share: ((x < share).nonzero(), x[x < share]), x, order=0)


@pytest.mark.parametrize("diagonal", [-(2**62), -3, 0, 2, 500])
def test_triangles(diagonal):
    def program(lib, x):
        return x.tril(diagonal), x.mT.triu(diagonal), (x > 0).triu(diagonal), (x * 1)[1:].tril_(diagonal)

    check(program, values(3, 101, 131))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("k", [1, 5, 32, 33])
def test_a_few_leaders_of_long_lines(k, largest):
    x = np.stack([values(999), np.arange(999.0), -np.arange(999.0), values(999, seed=1).round()])
    x[0, [3, 500, 998]], x[3, 1:] = np.nan, np.where(x[3, 1:] > 2, np.inf, x[3, 1:])
    expected = torch.from_numpy(x).sort(stable=True, descending=largest)
    assert_same(davy.from_numpy(x).topk(k, largest=largest), [part[:, :k] for part in expected], 0)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(2, 3, 170, 301), (1, 70, 131, 67), (5, 9, 2, 4000)])
def test_copies_in_another_order(shape, dtype):
    def program(lib, x):
        turned = x.permute(0, 2, 3, 1).contiguous(), x.permute(3, 1, 0, 2).contiguous()
        return *turned, x[..., 1:4].contiguous(), x.flip(3), lib.stack([x, x], -1)

    check(program, values(*shape, dtype=dtype), order=0, tolerance=0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrowing_rounds_ties_to_even(dtype):
    bits = np.arange(0, 2**32, 2**12, dtype=np.uint32)
    x = np.concatenate([bits[::8], bits[::8] + 1, bits[1::14]]).view(np.float32)
    check(lambda lib, x: x.to(getattr(lib, dtype)).float(), x, order=0, tolerance=0)


@pytest.mark.parametrize("width", [65, 301, 1030])
def test_wide_rows_with_repeated_indices(width):
    def program(lib, x, rows, ids):
        added = x.index_add(1, ids, rows)
        return added, x[..., 1:].index_add(1, ids, rows[..., 1:]), lib.nn.functional.embedding(ids, x[0])

    check(program, values(2, 9, width), values(2, 300, width), values(300, dtype="int64", low=0, high=9))


@pytest.mark.parametrize("width", [63, 200, 2100])
def test_layer_norm_of_many_rows(width):
    def program(lib, x, weight, bias):
        return lib.nn.functional.layer_norm(x, (width,), weight, bias)

    check(program, values(70, width), values(width), values(width, seed=1))

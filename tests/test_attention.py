"""Scaled dot-product attention."""

import numpy as np
import pytest
from oracle import FLOATS, TOLERANCES, assert_same, check, check_meta, check_raises, values

import davy


def attend(torch, *args, **kwargs):
    return torch.nn.functional.scaled_dot_product_attention(*args, **kwargs)


def operands(*shapes, dtype="float32"):
    return [values(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


SHAPES = [
    [(2, 3, 70, 16), (2, 3, 150, 16), (2, 3, 150, 16)],
    [(2, 3, 40, 5), (2, 3, 9, 5), (2, 3, 9, 7)],
    [(1, 4, 2, 64), (1, 4, 130, 64), (1, 4, 130, 64)],
    [(3, 4), (5, 4), (5, 2)],
    [(2, 3, 4), (2, 5, 4), (2, 5, 2)],
    [(2, 3, 9, 4), (3, 5, 4), (5, 2)],
    [(1, 1, 9, 4), (2, 3, 5, 4), (2, 1, 5, 2)],
    [(2, 3, 9, 4), (2, 1, 5, 4), (1, 1, 5, 2)],
    [(2, 3, 2, 9, 4), (3, 2, 5, 4), (2, 1, 2, 5, 4)],
    [(2, 3, 0, 4), (2, 3, 5, 4), (2, 3, 5, 4)],
    [(3, 9, 4), (3, 0, 4), (3, 0, 2)],
    [(0, 9, 4), (0, 5, 4), (0, 5, 2)],
]


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_shapes(shapes, causal, dtype):
    arrays = operands(*shapes, dtype=dtype)
    check(lambda torch, *xs: attend(torch, *xs, is_causal=causal), *arrays)
    check_meta(lambda torch, *xs: attend(torch, *xs, is_causal=causal), *arrays)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", [1, 20])
def test_heads_as_views_of_one_projection(dtype, length):
    def program(torch, packed):
        parts = packed.to(getattr(torch, dtype)).split(24, dim=2)
        heads = [part.view(2, length, 3, 8).transpose(1, 2) for part in parts]
        return attend(torch, *heads, is_causal=True, scale=0.2).transpose(1, 2).view(2, length, 24)

    check(program, values(2, length, 72), tolerance=TOLERANCES.get(dtype))


@pytest.mark.parametrize("shape", [(9, 11), (2, 1, 1, 11), (3, 9, 11), (2, 3, 9, 11)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_masks_that_hide_whole_rows(shape, dtype):
    arrays = operands((2, 3, 9, 4), (2, 3, 11, 4), (2, 3, 11, 4), dtype=dtype)
    seen = values(*shape, dtype="bool")
    seen[0] = False
    additive = np.where(seen, values(*shape), -np.inf).astype(dtype)
    check(attend, *arrays, seen)
    check(attend, *arrays, additive)
    check(lambda torch, q, k, v, mask: attend(torch, q, k, v, mask.detach()), *arrays, additive)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_result_lies_as_pytorchs_does(dtype):
    def program(torch, x):
        x, mask = x.permute(1, 2, 0, 3), x[:, :1, 0, 0].expand(5, 5).contiguous()
        cases = [
            (x, x, x),
            (x[0], x[0], x[0]),
            (x, x, x[..., :2]),
            (x, x[:1], x[:1]),
            (x, x[:, :1], x[:, :1]),
        ]
        cases += [(x, x, x, mask), (x, x, x, mask[None]), (x.transpose(2, 3),) * 3]
        results = [attend(torch, *case) for case in cases]
        return [*results, *(result.stride() for result in results)]

    check(program, values(5, 2, 3, 4, dtype=dtype), order=0)
    check(lambda torch, x: attend(torch, *[x.permute(1, 2, 0, 3)] * 3), values(9, 2, 3, 4, dtype=dtype))


@pytest.mark.parametrize("strides", [(1, 1, 1, 1), (0, 1, 4, 1), (1, 2, 6, 54), (40, 0, 4, 0), (4, 8, 24, 1)])
def test_operands_with_any_strides(strides):
    x = davy.from_numpy(values(216, dtype="float32")).as_strided((2, 3, 9, 4), strides)
    results = []
    for operand in (x.detach().requires_grad_(), x.contiguous().requires_grad_()):
        out = attend(davy, operand, operand, operand)
        results.append([out, *davy.autograd.grad(out.sum(), operand)])
    assert_same(*results)


def test_keys_and_values_must_pair_up():
    x = davy.ones(2, 3, 4)
    with pytest.raises(RuntimeError, match="must have shapes"):
        attend(davy, x, x, x[:, :2])


def test_a_mask_over_five_dimensions():
    arrays = operands((2, 3, 2, 9, 4), (2, 3, 2, 5, 4), (2, 3, 2, 5, 4))
    for shape in [(5,), (2, 1, 5), (3, 1, 9, 5), (2, 1, 2, 9, 1)]:
        check(attend, *arrays, values(*shape, dtype="bool"))


def test_a_row_of_huge_finite_mask_values_has_the_gradient_of_an_even_mean():
    def value_grad(mask):
        value = davy.ones(1, 1, 8, 4, requires_grad=True)
        out = attend(davy, davy.zeros(1, 1, 9, 4), davy.zeros(1, 1, 8, 4), value, mask)
        return davy.autograd.grad(out.sum(), value)

    assert_same(value_grad(davy.full((9, 8), davy.finfo(davy.float32).min)), value_grad(None))


@pytest.mark.parametrize("queries", [1, 3, 20])
@pytest.mark.parametrize("heads", [(2, 2), (1, 1), (6, 6), (2, 3)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_grouped_heads(queries, heads, dtype):
    arrays = operands((2, 6, queries, 8), (2, heads[0], 7, 8), (2, heads[1], 7, 8), dtype=dtype)
    mask = values(6, queries, 7, dtype="bool")
    check(lambda torch, *xs: attend(torch, *xs, enable_gqa=True), *arrays, mask)


@pytest.mark.parametrize("causal", [False, True])
def test_second_derivatives(causal):
    # With another width for the values, PyTorch takes the form that has second derivatives.
    arrays = operands((2, 4, 9, 4), (2, 2, 7, 4), (2, 2, 7, 3))
    check(lambda torch, *xs: attend(torch, *xs, is_causal=causal, enable_gqa=True), *arrays, order=2)


@pytest.mark.parametrize("p", [0.3, 1.0])
def test_dropout_drops_what_pytorch_drops(p):
    check(lambda torch, *xs: attend(torch, *xs, dropout_p=p, is_causal=True), *operands(*SHAPES[1]))


def test_nan_stays_in_its_row():
    query, key, value = operands((2, 20, 4), (2, 9, 4), (2, 9, 4))
    query[0, 3, 1] = np.nan
    check(attend, query, key, value, order=0)
    check(attend, query[:, 2:4], key, value, order=0)


@pytest.mark.parametrize(
    ("program", "match"),
    [
        (lambda torch, x: attend(torch, x[0, 0], x, x), "two dimensions"),
        (lambda torch, x: attend(torch, x, x.float(), x), "float32"),
        (lambda torch, x: attend(torch, x.long(), x.long(), x.long()), "int64"),
        (lambda torch, x: attend(torch, x, x[..., :2], x), "must have shapes"),
        (lambda torch, x: attend(torch, x, x[:2], x[:2]), "broadcast"),
        (lambda torch, x: attend(torch, x, x[:3], x[:3], enable_gqa=True), "3 heads"),
        (lambda torch, x: attend(torch, x[0], x[0], x[0], enable_gqa=True), "enable_gqa"),
        (lambda torch, x: attend(torch, x, x, x, x), "mask's shape"),
        (lambda torch, x: attend(torch, x, x, x, x[..., :3].long()), "int64"),
        (lambda torch, x: attend(torch, x, x, x, x[..., :3], is_causal=True), "is_causal"),
        (lambda torch, x: attend(torch, x, x, x, dropout_p=1.5), "1.5"),
    ],
)
def test_refusals(program, match):
    check_raises(program, values(4, 3, 5), match=match)

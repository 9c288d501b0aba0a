"""Products of vectors, matrices and tensors."""

import itertools

import numpy as np
import pytest
from oracle import COMPLEX, FLOATS, INTEGERS, check, check_meta, check_raises, values

import davy

LEFT = [(4,), (1, 4), (3, 4), (0, 4), (2, 3, 4), (1, 3, 4), (5, 1, 3, 4)]
RIGHT = [(4,), (4, 1), (4, 5), (2, 4, 5), (1, 4, 5), (5, 2, 4, 0)]


def operands(*shapes, dtype="float64"):
    return [values(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(("left", "right"), list(itertools.product(LEFT, RIGHT)))
def test_matmul_of_every_rank(left, right):
    check(lambda torch, a, b: (a @ b) ** 2, *operands(left, right), order=2)
    check(lambda torch, a, b: a @ b, *operands(left, right, dtype="complex128"))
    check_meta(lambda torch, a, b: a @ b, *operands(left, right))


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS, *COMPLEX])
@pytest.mark.parametrize("rows", [1, 7, 40])
def test_every_type(dtype, rows):
    def program(torch, x, weight, bias):
        x, weight, bias = (operand.to(getattr(torch, dtype)) for operand in (x, weight, bias))
        layer = torch.nn.functional.linear
        return layer(x, weight, bias), layer(x[None], weight), x[:, ::2] @ weight.t()[::2]

    stored = "float32" if dtype == "bfloat16" else dtype
    check(
        program,
        *operands((rows, 50), (37, 50), (37,), dtype=stored),
        tolerance={"float16": 4e-3, "bfloat16": 3e-2}.get(dtype),
    )


LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.transpose(-2, -1).contiguous().transpose(-2, -1),
    "batch inside": lambda x: x.transpose(0, -2).contiguous().transpose(0, -2),
    "gaps": lambda x: x.unsqueeze(-1).expand(*x.shape, 2).contiguous()[..., 1],
    "expanded": lambda x: x[..., :1].expand(x.shape),
}


@pytest.mark.parametrize(("left", "right"), list(itertools.product(LAYOUTS, LAYOUTS)))
def test_any_strides(left, right):
    for shapes in [
        ((70, 130), (130, 90)),
        ((3, 9, 40), (40, 33)),
        ((9, 40), (3, 40, 33)),
        ((1, 300), (300, 200)),
    ]:
        check(lambda torch, a, b: LAYOUTS[left](a) @ LAYOUTS[right](b), *operands(*shapes, dtype="float32"))


def test_complex_products_on_the_real_kernels():
    def program(torch, c, a, b):
        return a @ b, b.t() @ a.t(), c.addmm(a, b, beta=2j, alpha=1 - 1j)

    check(program, *operands((21,), (30, 301), (301, 21), dtype="complex128"))


def test_an_alpha_of_zero_drops_nan_except_in_addr():
    addend, nans = values(2, 2), np.full((2, 2), np.nan)
    check(lambda torch, c, a: (c.addmm(a, a, alpha=0), c.addr(a[0], a[1], alpha=0)), addend, nans, order=0)


def test_no_depth_gives_the_addend():
    check(lambda torch, c, a, b: (a @ b, torch.addmm(c, a, b, beta=2)), *operands((3,), (2, 0), (0, 3)))


@pytest.mark.parametrize("input", [(4,), (3, 4), (2, 3, 4), (0, 4)])
@pytest.mark.parametrize("bias", [(5,), (1,), ()])
def test_linear(input, bias):
    arrays = operands(input, (5, 4), bias)
    check(lambda torch, x, w, b: torch.nn.functional.linear(x, w, b) ** 2, *arrays, order=2)
    check(lambda torch, x, w, b: torch.nn.functional.linear(x, w[0]), *arrays)


def test_linear_takes_a_bias_for_each_row():
    for bias in [(3, 5), (2, 1, 5)]:
        check(lambda torch, x, w, b: torch.nn.functional.linear(x, w, b), *operands((2, 3, 4), (5, 4), bias))


def test_a_gradient_lies_as_its_matrix_does():
    x, weight = davy.ones(2, 3, 4), davy.ones(5, 4, requires_grad=True)
    for result in [davy.nn.functional.linear(x, weight), x @ weight.t(), weight.t() @ davy.ones(5, 2)]:
        assert davy.autograd.grad(result.sum(), weight)[0].is_contiguous()


ADDING = {
    "addmm": [(3, 1), (3, 4), (4, 5)],
    "addmv": [(3,), (3, 4), (4,)],
    "addr": [(5,), (3,), (5,)],
    "baddbmm": [(2, 1, 5), (2, 3, 4), (2, 4, 5)],
    "addbmm": [(3, 5), (2, 3, 4), (2, 4, 5)],
}


@pytest.mark.parametrize("name", ADDING)
def test_products_with_an_addend(name):
    for dtype, beta, alpha in [("float64", 0.5, -2), ("complex128", 1j, 2 - 1j), ("int64", 3, 2)]:
        arrays = operands(*ADDING[name], dtype=dtype)
        check(lambda torch, *xs: getattr(torch, name)(*xs, beta=beta, alpha=alpha), *arrays, order=2)  # noqa: B023
    addend, *factors = operands(*ADDING[name])
    check(lambda torch, *xs: getattr(torch, name)(*xs, beta=0), addend * np.nan, *factors)
    check(lambda torch, *xs: getattr(getattr(torch, name)(*xs), name + "_")(*xs[1:]), addend, *factors)


@pytest.mark.parametrize(
    ("name", "left", "right"),
    [
        ("mm", (3, 4), (4, 5)),
        ("bmm", (2, 3, 4), (2, 4, 5)),
        ("mv", (3, 4), (4,)),
        ("dot", (4,), (4,)),
        ("vdot", (4,), (4,)),
        ("inner", (2, 3, 4), (5, 4)),
        ("inner", (), (5, 4)),
        ("outer", (3,), (4,)),
        ("ger", (3,), (4,)),
        ("kron", (2, 3), (2, 4, 5)),
        ("kron", (), ()),
    ],
)
@pytest.mark.parametrize("dtype", ["float64", "complex128", "int64"])
def test_named_products(name, left, right, dtype):
    check(lambda torch, a, b: getattr(torch, name)(a, b), *operands(left, right, dtype=dtype), order=2)


@pytest.mark.parametrize("dims", [0, 1, ([1, 0], [2, 1]), ([-1], [0]), ([], [])])
def test_tensordot(dims):
    check(lambda torch, a, b: torch.tensordot(a, b, dims), *operands((2, 1, 4), (4, 2, 3)), order=2)


@pytest.mark.parametrize("batch", [(), (3,), (2, 0)])
def test_bilinear(batch):
    arrays = operands((*batch, 3), (*batch, 4), (5, 3, 4), (5,))
    check(lambda torch, *xs: torch.nn.functional.bilinear(*xs), *arrays, order=2)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 1, 6, 5)]),
        ("ii", [(3, 3)]),
        ("ijiji->ji", [(2, 3, 2, 3, 2)]),
        ("aB", [(2, 3)]),
        ("i,j->ji", [(2,), (3,)]),
        ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...j,j->i", [(2, 3, 4, 5), (5,)]),
        ("bi,oij,bj->bo", [(6, 2), (3, 2, 4), (6, 4)]),
        ("ij,j,kj,->k", [(2, 3), (1,), (4, 3), ()]),
        ("ij,jk->", [(2, 0), (1, 3)]),
        (",".join("i" * 14), [(2,)] * 14),
    ],
)
def test_einsum(equation, shapes):
    check(lambda torch, *xs: torch.einsum(equation, *xs), *operands(*shapes), order=2)
    check(lambda torch, *xs: torch.einsum(equation, xs), *operands(*shapes, dtype="int64"))
    check_meta(lambda torch, *xs: torch.einsum(equation, *xs), *operands(*shapes))


def test_einsum_agrees_on_random_equations():
    rng = np.random.default_rng(0)
    for _ in range(150):
        sizes = dict(zip("abcDE", rng.integers(1, 4, 5), strict=True))
        inputs = ["".join(rng.choice(list(sizes), rng.integers(4))) for _ in range(rng.integers(1, 5))]
        used = rng.permutation(sorted(set("".join(inputs))))
        equation = ",".join(inputs) + "->" + "".join(used[: rng.integers(4)])
        arrays = operands(*([sizes[letter] for letter in text] for text in inputs))
        check(lambda torch, *xs: torch.einsum(equation, *xs), *arrays)  # noqa: B023


def test_einsum_refuses_what_is_past_its_limits():
    one = davy.ones(1)
    assert davy.einsum(",".join("i" * 1024).ljust(65536), [one] * 1024) == 1
    with pytest.raises(RuntimeError, match="1025 operands, but the limit is 1024"):
        davy.einsum(",".join("i" * 1025), [one] * 1025)
    with pytest.raises(RuntimeError, match="65537 bytes, but the limit is 65536"):
        davy.einsum("i".ljust(65537), one)


def test_einsum_takes_sublists():
    arrays = operands((2, 3, 4), (4, 5))
    check(lambda torch, a, b: torch.einsum(a, [..., 27], b, [27, 0]), *arrays)
    check(lambda torch, a, b: torch.einsum(a, [..., 27], b, [27, 0], [0, ...]), *arrays)


@pytest.mark.parametrize(
    ("program", "match"),
    [
        (lambda torch, x: x @ x, r"\[2, 3\] and \[2, 3\]"),
        (lambda torch, x: x @ x[0, 0], "need a dimension"),
        (lambda torch, x: x @ x.t().float(), "float64 and some float32"),
        (lambda torch, x: x.bool() @ x.t().bool(), "bool"),
        (lambda torch, x: x.expand(2, 2, 3) @ x.t().expand(3, 3, 2), "broadcast"),
        (lambda torch, x: torch.mm(x[0], x.t()), "2 and 2 dimensions"),
        (lambda torch, x: torch.bmm(x[None], x.t().expand(2, 3, 2)), "batch sizes"),
        (lambda torch, x: torch.addmm(x, x, x.t()), "does not broadcast"),
        (lambda torch, x: torch.addmm(x[0, 0], x, x.t(), alpha=1j), "does not fit"),
        (lambda torch, x: torch.addr(x.long(), x[:, 0].long(), x[0].long(), alpha=0.5), "0.5"),
        (lambda torch, x: torch.nn.functional.linear(x, x.t()), "linear"),
        (lambda torch, x: torch.nn.functional.bilinear(x, x[:1], x.expand(4, 2, 3)), "shapes"),
        (lambda torch, x: torch.inner(x, x[:, :1]), "last sizes"),
        (lambda torch, x: torch.tensordot(x, x, 1), "^tensordot"),
        (lambda torch, x: torch.tensordot(x, x, 3), "from 0 to 2"),
        (lambda torch, x: torch.tensordot(x, x, ([2], [0])), "2"),
        (lambda torch, x: torch.einsum("ij,ij", x, x.t()), "^einsum: the subscript 'i'"),
        (lambda torch, x: torch.einsum("ii", x), "repeated"),
        (lambda torch, x: torch.einsum("ij->ii", x), "repeated"),
        (lambda torch, x: torch.einsum("ij->k", x), "no operand"),
        (lambda torch, x: torch.einsum("i", x), "do not suit"),
        (lambda torch, x: torch.einsum("i.j", x), "'.'"),
        (lambda torch, x: torch.einsum("ij,jk", x), "2 operands"),
        (lambda torch, x: torch.einsum(x, [0, 52]), "52"),
    ],
)
def test_refusals(program, match):
    check_raises(program, values(2, 3), match=match)


def test_einsum_takes_the_order_with_the_fewest_multiplications():
    # `a @ b` is the smaller product, and leads to 25 times the work. The backward pass shows the order.
    a, b, c = (davy.ones(size, requires_grad=True) for size in [(100, 2), (2, 100), (100, 10_000)])
    kept = []
    with davy.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.shape[-2:]) or x, lambda x: x):
        result = davy.einsum("ij,jk,kl->il", a, b, c)
    assert (2, 10_000) in kept
    assert (100, 100) not in kept
    assert result.eq(200).all()

import numpy as np
import pytest
from oracle import check, check_meta, check_raises, values

import davy

ALL = slice(None)
SUBSCRIPTS = [
    lambda t: 1,
    lambda t: (ALL, slice(-(2**70), 2**70, 2)),
    lambda t: [2, 0, -1],
    lambda t: [],
    lambda t: np.array([[0, 1], [2, -3]]).T[:1],
    lambda t: (ALL, [0, 3], [1, 2]),
    lambda t: ([0, 2], ALL, t.tensor([[1], [4]])),
    lambda t: (1, ALL, [0, 4]),
    lambda t: (..., None, t.tensor([3, 1], dtype=t.int32)),
    lambda t: (range(3), t.arange(3)),
    lambda t: t.tensor([True, False, True]),
    lambda t: (ALL, t.arange(20).view(4, 5) % 3 == 0),
    lambda t: ([True, False, True], slice(1, 3), [0, 4]),
    lambda t: True,
    lambda t: (0, False),
    lambda t: (),
]


@pytest.mark.parametrize("subscript", SUBSCRIPTS)
def test_reading(subscript):
    check(lambda torch, x: x.transpose(1, 2)[subscript(torch)] ** 2, values(3, 5, 4), order=2)


@pytest.mark.parametrize("subscript", SUBSCRIPTS)
@pytest.mark.parametrize("value", ["number", "scalar", "tensor"])
def test_writing(subscript, value):
    def program(torch, x, w):
        y = x * 2
        y[subscript(torch)] = {"number": 5, "scalar": w.sum(), "tensor": x[subscript(torch)] * w[0]}[value]
        return y * y

    check(program, values(3, 4, 5), values(2), order=2)


def test_augmented_assignment():
    def program(torch, x):
        y = x.clone()
        y[0] += x[1]
        y[y > 0] *= 2
        y[[0, 0, 1], [1, 1, 2]] -= 1
        return y

    check(program, values(2, 3))


BY_INDEX = [
    lambda torch, x, i: x.gather(1, i),
    lambda torch, x, i: x.t().take_along_dim(i[:1], 0),
    lambda torch, x, i: x.scatter(1, i[:, :2], x[:2, :2] * 3),
    lambda torch, x, i: x.scatter(1, i, 2.0),
    lambda torch, x, i: x.clone().scatter_add_(1, i, x[:2, :3] ** 2),
    lambda torch, x, i: x.index_select(1, i[0]),
    lambda torch, x, i: x.index_add(1, i[0], x[:, :3] ** 2, alpha=2),
    lambda torch, x, i: x.index_copy(1, i[0, :2], x[:, :2] ** 2),
    lambda torch, x, i: x.index_fill(1, i[0], x[0, 0]),
    lambda torch, x, i: x.index_put((i[0] % 3, i[1]), x[0, :3], accumulate=True),
    lambda torch, x, i: x.take(i),
    lambda torch, x, i: torch.nn.functional.embedding(i % 3, x),
    lambda torch, x, i: torch.nn.functional.embedding(i % 3, x, padding_idx=-3, scale_grad_by_freq=True),
    lambda torch, x, i: torch.nn.functional.one_hot(i, 5) * x.sum(),
]
INDEX = np.array([[3, 0, 3], [1, 2, 2]])


@pytest.mark.parametrize("program", BY_INDEX)
def test_ops_by_index(program):
    check(program, values(3, 4), INDEX)
    check(program, values(3, 4, dtype="float32"), INDEX)
    check_meta(program, values(3, 4), INDEX)


@pytest.mark.parametrize(
    "program",
    [
        lambda torch, x: (x > 0).nonzero(),
        lambda torch, x: torch.where(x.t() > 0),
        lambda torch, x: x[0, 0].nonzero(as_tuple=True),
        lambda torch, x: x.masked_select(x[0] > 0),
        lambda torch, x: x.repeat_interleave(torch.tensor([2, 0, 1]), 0),
        lambda torch, x: torch.nn.functional.one_hot(torch.tensor([2, 0])),
    ],
)
def test_sizes_that_come_from_values(program):
    check(program, values(3, 4))


def test_embedding_rescales_long_rows_in_the_table():
    def program(torch, table):
        return torch.nn.functional.embedding(torch.tensor([2, 0, 2]), table, max_norm=1.0, norm_type=1), table

    check(program, values(4, 3), order=0)


def test_many_rows_on_several_threads():
    rows = values(3000, dtype="int64", low=-500, high=500)
    check(lambda torch, x, i: (x[i], x.t()[:, i]), values(500, 40, dtype="float32"), rows)


@pytest.mark.parametrize(
    ("program", "match"),
    [
        (lambda torch, x: x[2], "index 2 is out of bounds for dimension 0 with size 2"),
        (lambda torch, x: x[:, [0, -4]], "index -4 is out of bounds for dimension 1 with size 3"),
        (lambda torch, x: x[0, 0, 0], "too many"),
        (lambda torch, x: x[::-1], "-1"),
        (lambda torch, x: x[1.5], "float"),
        (lambda torch, x: x[x], "float64"),
        (lambda torch, x: x[x[0] > 0], r"\[3\]"),
        (lambda torch, x: x[[0, 1], [0, 1, 2]], "broadcast"),
        (lambda torch, x: x.__setitem__([0, 1], x.t()), "broadcast"),
        (lambda torch, x: x.gather(1, torch.tensor([[7771]])), "7771"),
        (lambda torch, x: x.index_select(0, torch.tensor([-1])), "-1"),
        (lambda torch, x: torch.nn.functional.embedding(torch.tensor([2]), x), "embedding: index 2"),
        (lambda torch, x: x.masked_fill(x, 0), "bool"),
    ],
)
def test_refusals(program, match):
    check_raises(program, values(2, 3), match=match)


def test_a_bad_index_leaves_the_tensor_as_it_was():
    x = davy.zeros(3)
    with pytest.raises(IndexError):
        x[[0, 1, 3]] = 1
    assert (x.tolist(), x._version) == ([0, 0, 0], 0)


@pytest.mark.filterwarnings("ignore:The reduce argument")
@pytest.mark.parametrize("reduce", ["add", "multiply"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "complex64"])
def test_scatter_reduces_repeated_positions(reduce, dtype):
    def program(torch, x, source, index):
        return x.scatter(1, index, source, reduce=reduce), x.scatter_(1, index, 3, reduce=reduce)

    arrays = values(2, 3, dtype=dtype), values(2, 4, dtype=dtype), np.array([[0, 0, 1], [2, 2, 2]])
    check(program, *arrays, order=0)
    check_raises(lambda torch, x, y, index: x.scatter(1, index, y, reduce="max"), *arrays, match="max")


def test_scatter_by_product_has_no_derivative():
    def program(torch, x):
        x.requires_grad_().scatter(0, torch.tensor([0]), 2.0, reduce="multiply").sum().backward()

    check_raises(program, values(3), match="derivative")

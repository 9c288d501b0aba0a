"""Dense tensors past 2^31 and 2^32 elements. A test takes up to 15 GB; set DAVY_TEST_LARGE=1 to run them."""

import fcntl
import gc
import math
import os

import pytest
from oracle import assert_same
from vast import PROGRAMS, blank, filled

import davy
import davy.ragged
import davy.safetensors

pytestmark = pytest.mark.skipif(not os.environ.get("DAVY_TEST_LARGE"), reason="set DAVY_TEST_LARGE=1")

functional = davy.nn.functional
LENGTH = 2**32 + 1000


@pytest.fixture(autouse=True)
def one_at_a_time():
    """Also when the tests run in several processes."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        gc.collect()


def marked(dtype, length, marks):
    line = blank(dtype, length)
    for place, value in marks.items():
        line[place] = value
    return line


@pytest.mark.parametrize("name", PROGRAMS)
def test_rows_on_both_sides_of_each_limit(name):
    case = PROGRAMS[name]
    size = case.size or math.prod(case.row)
    rows = 2**case.power // size + 40
    limits = [2**power // size for power in range(29, case.power + 1)]
    chosen = davy.tensor([0, *(limit + step for limit in limits for step in (-1, 0, 1)), rows - 1])

    def mostly_blank(row, seed):
        given = filled(davy, case.dtype, len(chosen), *row, seed=seed)
        return blank(case.dtype, rows, *row).index_copy_(0, chosen, given)

    with_rows, others = case.run(davy, mostly_blank(case.row, 0), lambda y: mostly_blank(y.shape[1:], 2))
    assert all(len(result) == rows for result in with_rows)
    assert_same(([result[chosen] for result in with_rows], others), case.expected(len(chosen)))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_reductions_of_one_line(dtype):
    x = marked(dtype, LENGTH, {3: 1, 2**31 + 1: -5, 2**32 + 2: 9, -1: 9})
    assert [x.sum().item(), x.argmin().item(), x.argmax().item()] == [14, 2**31 + 1, 2**32 + 2]


def test_reductions_of_long_columns():
    x = marked("float32", 2 * (2**31 + 9), {-3: 2, -2: 5}).view(-1, 2)
    assert [part.tolist() for part in x.max(0)] == [[5, 2], [2**31 + 8, 2**31 + 7]]


def test_counts():
    flags = davy.ones(LENGTH, dtype=davy.bool)
    flags[-2] = False
    assert [flags.sum().item(), flags.all().item(), flags[:-2].all().item()] == [LENGTH - 1, False, True]


def test_moments():
    x = marked("float32", LENGTH, {-1: LENGTH})
    assert [x.mean().item(), x.var().item()] == pytest.approx([1, LENGTH])


def test_batch_statistics():
    x = marked("float32", 2**31 + 2048, {-1: 2**20}).view(-1, 2, 1024)
    mean, variance, count = davy.ones(2), davy.ones(2), x.numel() / 2
    last = functional.batch_norm(x, mean, variance, training=True, momentum=1.0)[-1, -1, -1].item()
    expected = [0, 2**20 / count, 0, 2**40 / count, math.sqrt(count)]
    assert [*mean.tolist(), *variance.tolist(), last] == pytest.approx(expected, rel=1e-5)


def test_scan_of_one_line():
    x = marked("float32", 2**31 + 9, {0: 1, 2**31 - 1: 2, -2: 4})
    assert x.cumsum(0)[[2**31 - 2, 2**31, -3, -1]].tolist() == [1, 3, 3, 7]


@pytest.mark.parametrize("length", [2**32 - 1, LENGTH])
def test_topk_of_one_line(length):
    x = marked("float32", length, {7: 1, 2**31 + 1: 2, -3: 3, -1: 3})
    assert x.topk(4).indices.tolist() == [length - 3, length - 1, 2**31 + 1, 7]


def test_masks():
    places = [3, 2**31 + 1, 2**32 + 2, LENGTH - 1]
    mask = marked("bool", LENGTH, dict.fromkeys(places, True))
    assert mask.nonzero().flatten().tolist() == places
    assert marked("int16", LENGTH, {-1: 300})[mask].tolist() == [0, 0, 0, 300]


def test_embedding():
    table = filled(davy, "bfloat16", 3, 1000)
    indices = marked("int64", LENGTH // 1000 + 2, {-2: 1, -1: 2})
    assert functional.embedding(indices, table)[-3:].equal(table)


def test_long_dot_product():
    x = marked("float32", LENGTH, {1: 1, 2**31 + 1: 2, -1: 3})
    assert x.dot(x).item() == 14


def test_product_with_narrow_weights():
    weight = blank("bfloat16", 2**22 + 3, 1024)
    weight[-3:] = filled(davy, "bfloat16", 3, 1024)
    x = filled(davy, "bfloat16", 1, 1024)
    assert_same(functional.linear(x, weight)[:, -3:], functional.linear(x, weight[-3:]))


def test_windows_along_one_line():
    x = marked("float32", 2**31 + 1024, {-3: 2, -2: 5}).view(1, 1, -1)
    largest, places = functional.max_pool1d(x, 64, return_indices=True)
    assert (largest[0, 0, -1].item(), places[0, 0, -1].item()) == (5, x.numel() - 2)
    assert functional.conv1d(x, davy.arange(64.0).view(1, 1, -1), stride=64)[0, 0, -1].item() == 432


def test_attention_to_more_keys_than_a_float_can_count():
    keys = blank("float32", 1, 1, 3 * 2**27, 1)
    value = marked("float32", keys.numel(), {-1: keys.numel()}).view_as(keys)
    assert functional.scaled_dot_product_attention(keys[:, :, :1], keys, value).item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("draw", "dtype", "power"), [(davy.Tensor.random_, davy.uint8, 32), (davy.Tensor.normal_, davy.half, 31)]
)
def test_random_numbers_continue_their_stream(draw, dtype, power):
    davy.manual_seed(0)
    last = draw(davy.empty(2**power + 2**20, dtype=dtype))[-(2**20) :].clone()
    davy.manual_seed(0)
    piece = davy.empty_like(last)
    for _ in range(2**power // len(piece) + 1):
        draw(piece)
    assert last.equal(piece)


def test_sgd():
    parameter = blank("float32", 2**31 + 9).requires_grad_()
    parameter.grad = marked("float32", len(parameter), {2**31: 2, -1: 4})
    davy.optim.SGD([parameter], lr=0.5).step()
    assert parameter[[0, 2**31, -2, -1]].tolist() == [0, -1, 0, -2]


def test_adagrad():
    """It passes over what has no gradient, so untouched pages stay so."""
    parameter, squares = blank("float32", LENGTH), blank("float32", LENGTH)
    grad = marked("float32", LENGTH, {2**31: -2, -1: 4})
    davy._C._adagrad_step(parameter, grad, squares, davy.zeros(()), 0.5, 0, 0, 1e-10, False)
    assert [x[[0, 2**31, -1]].tolist() for x in (parameter, squares)] == [[0, 0.5, -0.5], [0, 4, 16]]


def test_segments():
    rows = marked("float32", 2**32 + 1024, {2**31: 2, -513: 3, -1: 4}).view(-1, 256)
    x = davy.ragged.Ragged(rows, davy.tensor([0, 2**23, 2**24, len(rows)]))
    assert davy.ragged.pool(x, "sum")[:, [0, -1]].tolist() == [[0, 0], [2, 0], [0, 7]]
    # This one copies the rows.
    half = davy.ragged.Ragged(rows[2**23 :], davy.tensor([0, 2**23, 2**23 + 4]))
    assert davy.ragged.pool(half, "max")[:, [0, -1]].tolist() == [[2, 0], [0, 4]]
    table = filled(davy, "uint8", 3, 256)
    assert davy.ragged.expand(table, x).values[[2**23 - 1, 2**23, -1]].equal(table)


def test_safetensors(tmp_path):
    """`test_checkpoints.py` does the same for `save` and `load`."""
    path = tmp_path / "vast.safetensors"
    davy.safetensors.save_file({"a": marked("uint8", LENGTH, {-1: 7}), "b": davy.ones(2).byte()}, path)
    try:
        loaded = davy.safetensors.load_file(path)
        assert (len(loaded["a"]), loaded["a"][-2:].tolist(), loaded["b"].tolist()) == (LENGTH, [0, 7], [1, 1])
    finally:
        path.unlink()

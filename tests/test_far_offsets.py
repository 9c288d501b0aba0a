"""Views whose offsets and indices pass 2^31 and 2^32. `test_vast_tensors.py` has the dense ones."""

import math

import pytest
import torch
from oracle import assert_same
from vast import PROGRAMS, blank, filled

import davy

PLACES = [5, 2**31 - 1, 2**31 + 6, 2**32 - 1, 2**32 + 7]


@pytest.mark.parametrize("name", PROGRAMS)
def test_rows_far_apart(name):
    case, rows = PROGRAMS[name], 5
    x = blank(case.dtype, rows, 2**30 + 99, scanned=False)[:, -math.prod(case.row) :].unflatten(1, case.row)
    x.copy_(filled(davy, case.dtype, rows, *case.row))
    got = case.run(davy, x, lambda y: filled(davy, case.dtype, *y.shape, seed=2))
    assert_same(got, case.expected(rows))


@pytest.fixture
def line():
    return blank("float32", 2**32 + 8, scanned=False)


@pytest.mark.parametrize(
    "read",
    [
        lambda x, at: x[at],
        lambda x, at: x[at - len(x)],
        lambda x, at: x.take(at),
        lambda x, at: x.gather(0, at),
        lambda x, at: x.index_select(0, at),
        lambda x, at: x.view(-1, 8)[at // 8, at % 8],
        lambda x, at: x.expand(2**20, -1)[-1, at],
        lambda x, at: davy.nn.functional.embedding(at, x[:, None])[:, 0],
        lambda x, at: davy.nn.functional.embedding_bag(at[:, None], x[:, None], mode="sum")[:, 0],
        lambda x, at: davy.nn.functional.embedding_bag(at[:, None], x[:, None], mode="max")[:, 0],
    ],
)
def test_far_indices_are_read(line, read):
    line.numpy()[PLACES] = [1, 2, 3, 4, 5]
    assert read(line, davy.tensor(PLACES)).tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "write",
    [
        lambda x, at, new: x.index_put_((at,), new),
        lambda x, at, new: x.index_put_((at,), new, accumulate=True),
        lambda x, at, new: x.scatter_(0, at, new),
        lambda x, at, new: x.scatter_add_(0, at, new),
        lambda x, at, new: x.index_add_(0, at, new),
        lambda x, at, new: x.index_copy_(0, at, new),
    ],
)
def test_far_indices_are_written(line, write):
    write(line, davy.tensor(PLACES), davy.arange(1.0, 6.0))
    assert line.numpy()[PLACES].tolist() == [1, 2, 3, 4, 5]


def test_an_index_is_not_cut_to_32_bits():
    with pytest.raises(IndexError, match=str(2**32 + 1)):
        davy.ones(3)[davy.tensor([2**32 + 1])]
    with pytest.raises(RuntimeError, match=str(2**32 + 1)):
        davy.ones(3).gather(0, davy.tensor([2**32 + 1]))


def test_search_finds_far_places(line):
    line[-3:] = davy.tensor([1.0, 2.0, 3.0])
    assert davy.searchsorted(line, davy.tensor([0.0, 1.5, 9.0])).tolist() == [0, len(line) - 2, len(line)]


def test_sparse_windows_reach_the_far_end(line):
    line[2**32 : 2**32 + 2] = davy.tensor([3.0, 4.0])
    image, functional = line.view(1, 1, -1), davy.nn.functional
    pooled = functional.max_pool1d(image, 2, 2**31, return_indices=True)
    assert [part.flatten().tolist() for part in pooled] == [[0, 0, 4], [0, 2**31, 2**32 + 1]]
    assert functional.avg_pool1d(image, 2, 2**31).flatten().tolist() == [0, 0, 3.5]
    assert functional.conv1d(image, davy.ones(1, 1, 2), stride=2**31).flatten().tolist() == [0, 0, 7]
    assert functional.conv1d(image, davy.ones(1, 1, 3), dilation=2**31)[0, 0, :3].tolist() == [3, 4, 0]


def test_expanded_operands_keep_their_sizes():
    def program(lib):
        x = lib.arange(6.0).view(2, 1, 3).expand(2, 2**32 + 1, 3)
        last = lib.tensor([2**32])
        return x.numel(), x[:, -2:] + 1, x[:, :: 2**31].sum(1), x[:, last], x.mT[..., last]

    assert_same(program(davy), program(torch))


@pytest.mark.parametrize(
    ("call", "error", "rule"),
    [
        (lambda x: davy.searchsorted(x, x[:1], out_int32=True), RuntimeError, "at most 2147483647 elements"),
        (lambda x: davy.bucketize(x[:1], x, out_int32=True), RuntimeError, "at most 2147483647 elements"),
        (lambda x: davy.linalg.lu_factor(x[:, None]), RuntimeError, "at most 2147483647 rows"),
        (lambda x: davy.fft.rfft(x), NotImplementedError, "at most 2147483648 points"),
    ],
)
def test_what_32_bits_cannot_hold_is_refused(line, call, error, rule):
    with pytest.raises(error, match=f"{rule}, not {len(line)}"):
        call(line)

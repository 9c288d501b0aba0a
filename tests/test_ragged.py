"""The sequence ops, each against a loop over the sequences in PyTorch."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import torch
from oracle import assert_same, check, values

import davy
import davy.nn.functional as F
from davy import nn, ragged
from davy.ragged import Ragged

LENGTHS = {
    "plain": [[3, 1, 5, 2]],
    "with empty": [[0, 4, 0, 0, 1, 2, 0]],
    "all empty": [[0, 0]],
    "no sequences": [[]],
    "two levels": [[2, 0, 3, 1], [4, 0, 1, 3, 0, 2]],
    "three levels": [[0, 2, 1], [1, 2, 0], [2, 0, 3]],
}
each_batch = pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
KINDS = ["sum", "mean", "sqrt", "max", "first", "last"]


def ints(items, framework=davy):
    return framework.tensor(items, dtype=framework.int64)


def pack(rows, lengths):
    return Ragged.from_lengths(rows, [ints(level) for level in lengths])


def parts(x):
    return [x.values, *x.offsets] if isinstance(x, Ragged) else [x]


def offsets(lengths):
    return [ints([0, *itertools.accumulate(level)], torch) for level in lengths]


def sequences(rows, lengths):
    return [rows[start:stop] for start, stop in itertools.pairwise(offsets(lengths)[-1])]


def joined(pieces, like, outer):
    """What `parts` should give for these innermost sequences. `like` has their type and features."""
    return [torch.cat([like[:0], *pieces]), *offsets([*outer, [len(piece) for piece in pieces]])]


def stacked(rows, like, lengths):
    """As `joined`, for one row of each sequence."""
    return [torch.cat([like[:0], *(row[None] for row in rows)]), *offsets(lengths[:-1])]


def against_loop(ours, theirs, *arrays, order=2):
    check(lambda f, *tensors: parts(ours(*tensors)) if f is davy else theirs(*tensors), *arrays, order=order)


def rows_for(lengths, *features, **options):
    return values(sum(lengths[-1]), *features, **options)


def pooled(sequence, kind, pad_value):
    if not len(sequence):
        return sequence.sum(0) + pad_value
    return {
        "sum": lambda: sequence.sum(0),
        "mean": lambda: sequence.mean(0),
        "sqrt": lambda: sequence.sum(0) / len(sequence) ** 0.5,
        "max": lambda: sequence.max(0).values,
        "first": lambda: sequence[0],
        "last": lambda: sequence[-1],
    }[kind]()


def check_pool(rows, lengths, kind, pad_value=0, order=2):
    against_loop(
        lambda x: ragged.pool(pack(x, lengths), kind, pad_value),
        lambda x: stacked([pooled(each, kind, pad_value) for each in sequences(x, lengths)], x, lengths),
        rows,
        order=order,
    )


@each_batch
@pytest.mark.parametrize("kind", KINDS)
def test_pool(lengths, kind):
    check_pool(rows_for(lengths), lengths, kind)
    check_pool(rows_for(lengths, 2, 3), lengths, kind, pad_value=-1.5)
    check_pool(rows_for(lengths, 0), lengths, kind)


@pytest.mark.parametrize("kind", KINDS)
def test_pool_of_wide_long_and_strided_rows(kind):
    lengths = [[3, 700, 0, *[2] * 40]]
    check_pool(rows_for(lengths, 300, dtype="float32"), lengths, kind, order=1)
    rows = davy.from_numpy(rows_for(lengths, 4)).t().contiguous().t()
    assert_same(ragged.pool(pack(rows, lengths), kind), ragged.pool(pack(rows.contiguous(), lengths), kind))


def test_pool_of_other_types():
    lengths = LENGTHS["with empty"]
    for kind in ("sum", "max", "first", "last"):
        check_pool(rows_for(lengths, 3, dtype="int64"), lengths, kind, pad_value=7)
    for kind in ("sum", "mean", "last"):
        check_pool(rows_for(lengths, 3, dtype="complex128"), lengths, kind)
    flags = pack(davy.tensor([True, True, False]), [[2, 1]])
    assert_same([ragged.pool(flags, "sum"), ragged.pool(flags, "max")], [ints([2, 0]), flags.values[1:]])


def test_max_takes_the_first_of_equals_and_keeps_nan():
    rows = np.array([[1, 2, -np.inf], [1, np.nan, -np.inf], [0, 5, -np.inf], [np.nan, 3, 4], [9, 3, 4]])
    check_pool(rows, [[3, 2]], "max", order=1)


@pytest.mark.parametrize("dtype", [davy.float16, davy.bfloat16, davy.float32])
def test_long_sequences_keep_their_precision(dtype):
    rows = davy.full((100_000,), 1.1, dtype=dtype)
    assert_same(ragged.pool(pack(rows, [[100_000]]), "mean"), rows[:1])


@each_batch
def test_softmax(lengths):
    for rows in (rows_for(lengths), rows_for(lengths, 3) + 5000):
        against_loop(
            lambda x: ragged.softmax(pack(x, lengths)),
            lambda x: joined([each.softmax(0) for each in sequences(x, lengths)], x, lengths[:-1]),
            rows,
        )


@each_batch
@pytest.mark.parametrize(("width", "before"), [(1, None), (3, None), (4, None), (3, 2), (7, 0)])
def test_conv(lengths, width, before):
    def loop(x, weight, bias):
        left = (width - 1) // 2 if before is None else before
        # One more zero, whose result is dropped, since conv1d refuses to make no rows.
        padded = [torch.nn.functional.pad(each.t(), [left, width - left]) for each in sequences(x, lengths)]
        pieces = [torch.conv1d(each, weight, bias).t()[:-1] for each in padded]
        return joined(pieces, x @ weight[..., 0].t() + bias, lengths[:-1])

    against_loop(
        lambda x, weight, bias: ragged.conv(pack(x, lengths), weight, bias, before=before),
        loop,
        *(rows_for(lengths, 3), values(2, 3, width), values(2)),
    )


@each_batch
def test_reverse(lengths):
    against_loop(
        lambda x: ragged.reverse(pack(x, lengths)),
        lambda x: joined([each.flip(0) for each in sequences(x, lengths)], x, lengths[:-1]),
        rows_for(lengths, 2),
    )


@each_batch
@pytest.mark.parametrize("bounds", [(0, 2), (1, None), (-2, None), (0, -1), (3, 1), (-9, 9), "each"])
def test_slice(lengths, bounds):
    count = len(lengths[-1])
    drawn = values(2, count, dtype="int64", low=-4, high=5)
    given = [davy.from_numpy(each) for each in drawn] if bounds == "each" else bounds
    slices = [slice(*pair) for pair in (drawn.T if bounds == "each" else [bounds] * count)]
    against_loop(
        lambda x: ragged.slice(pack(x, lengths), *given),
        lambda x: joined(
            [s[at] for s, at in zip(sequences(x, lengths), slices, strict=True)], x, lengths[:-1]
        ),
        rows_for(lengths, 2),
    )


@each_batch
def test_concat(lengths):
    other = [*lengths[:-1], [index % 3 for index in range(len(lengths[-1]))]]

    def loop(x, y):
        pairs = zip(sequences(x, lengths), sequences(y, other), strict=True)
        return joined([torch.cat([a, b, a]) for a, b in pairs], x, lengths[:-1])

    against_loop(
        lambda x, y: ragged.concat([pack(x, lengths), pack(y, other), pack(x, lengths)]),
        loop,
        *(rows_for(lengths, 2), rows_for(other, 2, seed=1)),
    )


@each_batch
def test_expand(lengths):
    like = pack(davy.zeros(sum(lengths[-1])), lengths)
    for level, counts in enumerate(lengths):
        own = [[(index + 1) % 3 for index in range(len(counts))]]

        def of_rows(x, counts=counts, level=level):
            return joined([row.expand(n, 2) for row, n in zip(x, counts, strict=True)], x, lengths[:level])

        def of_sequences(x, counts=counts, level=level, own=own):
            pieces = [each for each, n in zip(sequences(x, own), counts, strict=True) for _ in range(n)]
            return joined(pieces, x, lengths[: level + 1])

        against_loop(lambda x, level=level: ragged.expand(x, like, level), of_rows, values(len(counts), 2))
        against_loop(
            lambda x, level=level, own=own: ragged.expand(pack(x, own), like, level - len(lengths)),
            of_sequences,
            rows_for(own, 2),
        )


@each_batch
@pytest.mark.parametrize("length", [None, 6])
def test_pad_and_mask(lengths, length):
    width = max(lengths[-1], default=0) if length is None else length

    def loop(x):
        pieces = [torch.cat([each, x.new_full((width - len(each), 2), 9)]) for each in sequences(x, lengths)]
        return stacked(pieces, x[:0, None].expand(0, width, 2), lengths)

    against_loop(lambda x: ragged.pad(pack(x, lengths), 9, length), loop, rows_for(lengths, 2))
    flags = [torch.arange(width) < n for n in lengths[-1]]
    expected = stacked(flags, torch.zeros(0, width, dtype=torch.bool), lengths)
    assert_same(parts(ragged.mask(pack(davy.zeros(sum(lengths[-1])), lengths), length)), expected)
    assert_same(ragged.mask(ints(lengths[-1]).int(), length), expected[0])


@each_batch
def test_unpad(lengths):
    like = pack(davy.zeros(sum(lengths[-1])), lengths)

    def loop(x):
        x = x.transpose(0, 1)
        return joined(
            [each[:n] for each, n in zip(x, lengths[-1], strict=True)], x.flatten(0, 1), lengths[:-1]
        )

    def under_outer_levels(x):
        return pack(x.transpose(0, 1), lengths[:-1]) if len(lengths) > 1 else x.transpose(0, 1)

    padded = values(6, len(lengths[-1]), 2)
    against_loop(lambda x: ragged.unpad(under_outer_levels(x), ints(lengths[-1])), loop, padded)
    against_loop(lambda x: ragged.unpad(under_outer_levels(x), like), loop, padded)
    against_loop(lambda x: ragged.unpad(x.transpose(0, 1), like), loop, padded)


def test_padding_twice_makes_two_levels_dense():
    x = pack(davy.arange(1, 5), [[2, 1], [1, 2, 1]])
    assert ragged.pad(ragged.pad(x)).tolist() == [[[1, 0], [2, 3]], [[4, 0], [0, 0]]]


@each_batch
def test_layers_apply_directly(lengths):
    def network(f, ids):
        f.manual_seed(0)
        layers = f.nn.Sequential(
            f.nn.Embedding(9, 4), f.nn.Linear(4, 6), f.nn.GELU(), f.nn.Dropout(0.25), f.nn.LayerNorm(6)
        )
        x = layers(pack(ids, lengths) if f is davy else ids)
        x = f.cat([2 - x.tanh() * x, f.ones(6) / (1 + f.exp(-x)), f.where(x > 0, x, 0.5)], -1) @ f.ones(18, 2)
        rows = x.values if f is davy else x
        grads = f.autograd.grad(rows.square().sum(), list(layers.parameters()))
        return [rows, *(x.offsets if f is davy else offsets(lengths)), *grads]

    check(network, rows_for(lengths, dtype="int64", low=0, high=9), tolerance=2e-4)


@each_batch
def test_batches_index_as_nested_lists(lengths):
    x = pack(davy.arange(sum(lengths[-1])), lengths)
    nested = list(range(sum(lengths[-1])))
    for level in reversed(lengths):
        items = iter(nested)
        nested = [list(itertools.islice(items, n)) for n in level]
    assert x.tolist() == [each.tolist() for each in x] == nested
    assert [x.lengths(level).tolist() for level in range(len(lengths))] == lengths
    assert [x[index - len(x)].tolist() for index in range(len(x))] == nested
    for at in (slice(1, 3), slice(-1, None), slice(2, 1), slice(9, None)):
        assert x[at].tolist() == nested[at]
        assert davy.cat([x[at], x]).tolist() == nested[at] + nested
    assert pickle.loads(pickle.dumps(x)).tolist() == copy.deepcopy(x).tolist() == nested


def test_offsets_are_copied_and_later_damage_is_noticed():
    given = ints([0, 2, 3])
    x = Ragged(davy.ones(3, 1), given)
    given[1] = 99
    assert x.lengths().tolist() == [2, 1]
    x.offsets[0][1] = 99
    for op in (ragged.softmax, ragged.reverse, ragged.pad, lambda x: ragged.pool(x, "sum")):
        with pytest.raises(ValueError, match=r"never fall|negative"):
            op(x)


X, TWO = pack(davy.ones(3, 2), [[2, 1]]), pack(davy.ones(3, 2), [[1, 1], [2, 1]])
OTHER = pack(davy.ones(3, 2), [[1, 2]])
REFUSED = [
    (lambda: Ragged(X.values, ints([1, 3])), ValueError, "start at 0, not 1"),
    (lambda: Ragged(X.values, ints([0, 2, 1, 3])), ValueError, "from 2 to 1 at position 2"),
    (lambda: Ragged(X.values, ints([0, 4])), ValueError, "end at 3, the number of rows, not 4"),
    (lambda: Ragged(X.values, [ints([0, 2]), ints([0, 3])]), ValueError, "one level down, not 2.*level 0"),
    (lambda: Ragged(X.values, ints([])), RuntimeError, "at least one element"),
    (lambda: Ragged(X.values, ints([0, 3]).int()), RuntimeError, "int64, not int32"),
    (lambda: Ragged(X.values, []), ValueError, "at least one level"),
    (lambda: Ragged(X.values, [0, 3]), TypeError, "must be a tensor"),
    (lambda: Ragged(davy.ones(()), ints([0])), RuntimeError, "dimension of rows"),
    (lambda: Ragged(X.values.to("meta"), ints([0, 3])), RuntimeError, "same device"),
    (lambda: pack(X.values, [[4, -1]]), ValueError, "sequence 1 is -1"),
    (lambda: pack(X.values, [[2**63 - 1, 2**63 - 1, 5]]), ValueError, "overflows"),
    (lambda: X.with_values(davy.ones(4)), RuntimeError, r"3 rows.*\[4\]"),
    (lambda: X[2], IndexError, "index 2"),
    (lambda: X[::2], NotImplementedError, "step"),
    (lambda: bool(X == X), RuntimeError, "neither"),
    (lambda: ragged.pool(X, "median"), ValueError, "not 'median'"),
    (lambda: ragged.pool(X.long(), "mean"), RuntimeError, "floats"),
    (lambda: ragged.pool(X.to(davy.complex64), "max"), RuntimeError, "no order"),
    (lambda: ragged.pool(X.values, "sum"), TypeError, "not Tensor"),
    (lambda: ragged.softmax(X.long()), NotImplementedError, "floats"),
    (lambda: ragged.conv(X, davy.ones(4, 3, 3)), RuntimeError, "3 features, not 2"),
    (lambda: ragged.conv(X, davy.ones(4, 2, 3), davy.ones(1)), RuntimeError, "bias"),
    (lambda: ragged.conv(X, davy.ones(4, 2, 3), before=3), ValueError, "3 rows early"),
    (lambda: ragged.conv(X, davy.ones(4, 2, 0)), ValueError, "window of 0"),
    (lambda: ragged.slice(X, 0.5), TypeError, "integers"),
    (lambda: ragged.slice(X, ints([0])), RuntimeError, r"\[2\], not \[1\]"),
    (lambda: ragged.slice(X, 1, rows=2), ValueError, "end at 2"),
    (lambda: ragged.concat([]), RuntimeError, "one or more"),
    (lambda: ragged.concat([X, X[:1]]), RuntimeError, "2 sequences, but another has 1"),
    (lambda: ragged.concat([X, TWO]), RuntimeError, "levels"),
    (lambda: ragged.concat([TWO, pack(X.values, [[2, 0], [2, 1]])]), ValueError, "equal offsets"),
    (lambda: ragged.expand(X.values, X), RuntimeError, "2 sequences need as many items, not 3"),
    (lambda: ragged.expand(davy.ones(2), X, 1), IndexError, "no level 1"),
    (lambda: ragged.expand(davy.ones(2), X, rows=4), RuntimeError, "rows must be 3"),
    (lambda: ragged.pad(X, length=1), ValueError, "sequence 0 has length 2"),
    (lambda: ragged.unpad(davy.ones(2, 1), X), ValueError, "does not fit in 1"),
    (lambda: ragged.unpad(davy.ones(3, 2), X), RuntimeError, "as many lengths"),
    (lambda: ragged.mask(ints([1]), -1), ValueError, "negative"),
    (lambda: X + OTHER, ValueError, "equal offsets"),
    (lambda: X + TWO, RuntimeError, "levels"),
    (lambda: X * X.with_values(davy.ones(3)), RuntimeError, "one rank"),
    (lambda: X + davy.ones(3, 2), RuntimeError, "expand"),
    (lambda: X.values + X, RuntimeError, "expand"),
    (lambda: nn.Linear(3, 3)(X.with_values(davy.ones(3))), RuntimeError, "mix the rows"),
    (lambda: F.layer_norm(X, [3, 2]), RuntimeError, "mix the rows"),
    (lambda: F.linear(davy.ones(2), X), TypeError, "with_values"),
    (lambda: davy.cumsum(X, 0), TypeError, "with_values"),
    (lambda: davy.stack([X, X]), TypeError, "with_values"),
    (lambda: davy.cat([X, X], 1), IndexError, "concat"),
]


@pytest.mark.parametrize(("call", "kind", "message"), REFUSED, ids=[row[2] for row in REFUSED])
def test_refusals(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_what_a_user_of_tensors_would_try():
    x = Ragged(davy.ones(4, 2), ints([0, 2, 4]))
    assert x.requires_grad is False and x.clone().requires_grad_().requires_grad is True
    for scaled in (np.float32(2) * x, np.sqrt(4.0) * x, x * np.int64(2)):
        assert isinstance(scaled, Ragged) and scaled.tolist() == (x + x).tolist()
    for index in ([0, 1], (slice(None), 0), 1.0):
        with pytest.raises(TypeError, match="an integer or a slice"):
            x[index]
    with pytest.raises(TypeError, match="must be a tensor, not Ragged"):
        x.with_values(x)
    with pytest.raises(IndexError, match="no level 1 among 1"):
        x.lengths(1)

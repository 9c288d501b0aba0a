"""Ragged tensors on the meta device, compiled, exported and through the executor."""

import copy
import io

import pytest
from oracle import assert_same, values

import davy
import davy.nn.functional as F
from davy import nn, ragged
from davy.export import Dim, export
from davy.ragged import Ragged

BATCHES = [
    [[2, 1], [3, 0, 2]],
    [[0, 3, 1, 0, 2], [1, 4, 0, 2, 5, 1]],
    [[1], [1]],
    [[2, 0], [0, 0]],
    [[], []],
]


def pack(rows, lengths):
    return Ragged.from_lengths(rows, [davy.tensor(level, dtype=davy.int64) for level in lengths])


def batch(lengths):
    return pack(davy.from_numpy(values(sum(lengths[-1]), 2)), lengths)


def flat(results):
    return [[x.values, *x.offsets] if isinstance(x, Ragged) else x for x in results]


class EveryOp(nn.Module):
    """With `sized`, no size is left to come from values."""

    def __init__(self, sized=False):
        super().__init__()
        self.sized, self.conv = sized, nn.Conv1d(2, 2, 3).double()

    def forward(self, x):
        x = x.detach().requires_grad_()
        length, rows = (5, x.values.size(0)) if self.sized else (None, None)
        results = [ragged.pool(x, kind, 1) for kind in ("sum", "mean", "sqrt", "max", "first", "last")]
        results += [
            ragged.conv(x, self.conv.weight, self.conv.bias),
            ragged.softmax(x) * x,
            ragged.concat([x, ragged.reverse(x)]),
            ragged.slice(x, 0, 5 if self.sized else -1, rows=rows),
            ragged.expand(results[0].values, x),
            ragged.unpad(ragged.pad(x, 1, length), x.lengths(), rows=rows),
            ragged.unpad(ragged.pad(x, 1, length), x),
            davy.cat([x, x]),
        ]
        if not self.sized:
            results.append(ragged.expand(results[0], x, 0))
        loss = sum(each.values.sin().sum() for each in results)
        grads = davy.autograd.grad(loss, [x.values, self.conv.weight])
        return [*(each.detach() for each in results), ragged.mask(x, length), *grads]


def test_meta():
    model, x = EveryOp(sized=True), batch(BATCHES[0])
    expected = flat(each.to("meta") for each in model(x))
    assert_same(flat(model.to("meta")(x.to("meta"))), expected)
    with pytest.raises(NotImplementedError, match="pass rows="):
        ragged.slice(x.to("meta"), 1)


def test_compile():
    model = EveryOp()
    compiled = davy.compile(model)
    before = davy._C._defer_everything(True)
    try:
        # The same sizes with other offsets meet a cached plan.
        for lengths in [*BATCHES, [[1, 2], [0, 4, 1]]]:
            assert_same(flat(compiled(batch(lengths))), flat(model(batch(lengths))))
    finally:
        davy._C._defer_everything(before)


@pytest.mark.parametrize("sized", [False, True])
def test_export_serves_every_batch(sized):
    model, file = EveryOp(sized), io.BytesIO()
    davy.export.save(export(model, (batch(BATCHES[0]),), dynamic_shapes={"x": {0: Dim("batch")}}), file)
    program = davy.export.load(io.BytesIO(file.getvalue()))
    assert program._program.input_names() == ["x.values", "x.offsets[0]", "x.offsets[1]"]
    for lengths in BATCHES:
        assert_same(flat(program.module()(batch(lengths))), flat(model(batch(lengths))))


class Doubles(nn.Module):
    def forward(self, x):
        return x.values * 2


def test_a_program_checks_offsets_that_it_does_not_use():
    program = export(Doubles(), (batch([[1, 2]]),), dynamic_shapes=({0: Dim("n")},))
    for replicas in (1, 2):
        with pytest.raises(ValueError, match="from 3 to 1"):
            davy.Executor(program, replicas=replicas).run((values(3, 2), [0, 3, 1, 3]), ["output"])
    with pytest.raises(TypeError, match="Ragged of 1 levels, not one of 2"):
        program.module()(batch(BATCHES[0]))
    with pytest.raises(TypeError, match="not Tensor"):
        program.module()(davy.ones(3, 2))


def test_dynamic_shapes_count_sequences_and_then_rows():
    fixed = export(Doubles(), (batch([[1, 2]]),)).module()
    assert fixed(batch([[7, 0]])).shape == (7, 2)
    with pytest.raises(RuntimeError, match=r"x.offsets\[0\]"):
        fixed(batch([[1, 1, 1]]))
    bounded = export(
        Doubles(), (batch([[1, 2]]),), dynamic_shapes=([Dim.AUTO, Dim("n", max=4), None],)
    ).module()
    assert bounded(batch([[1, 1, 2]])).shape == (4, 2)
    with pytest.raises(RuntimeError, match="n"):
        bounded(batch([[5]]))
    with pytest.raises(ValueError, match="3 entries"):
        export(Doubles(), (batch([[1, 2]]),), dynamic_shapes=({3: Dim("n")},))


class Documents(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Linear(2, 4), nn.Linear(4, 3)

    def forward(self, x, weights, labels):
        sentences = ragged.pool(self.words(x).tanh() * weights, "max")
        scores = self.head(ragged.pool(sentences, "mean"))
        return {"loss": F.cross_entropy(scores, labels), "scores": scores, "sentences": sentences}


def feed(lengths):
    x = batch(lengths)
    return {"x": x, "weights": pack(x.values[:, :1], lengths), "labels": davy.arange(len(x)) % 3}


@pytest.mark.parametrize("replicas", [1, 2, 3])
def test_replicas_share_out_sequences(replicas):
    model = Documents().double()
    eager = copy.deepcopy(model)
    optimizers = [davy.optim.SGD(each.parameters(), 0.5) for each in (model, eager)]
    executor = davy.Executor(model, feed(BATCHES[0]), replicas=replicas, optimizer=optimizers[0])
    for step, inputs in enumerate(map(feed, BATCHES[:-1])):
        results, words = eager(**inputs), eager.words(inputs["x"])
        names = [*results, "words", "words.values", "x"]
        fetched = executor.run(tuple(inputs.values()) if step % 2 else inputs, names)
        assert_same(flat(fetched), flat([*results.values(), words, words.values, inputs["x"]]))
        optimizers[1].zero_grad()
        results["loss"].backward()
        optimizers[1].step()
    assert_same(model.state_dict(), eager.state_dict())


def test_each_replica_gets_whole_sequences():
    inputs = feed(BATCHES[1])
    executor = davy.Executor(Documents().double(), inputs, replicas=2)
    (shares,) = executor.run(inputs, ["x"], return_merged=False)
    assert [share.tolist() for share in shares] == [inputs["x"].tolist()[:3], inputs["x"].tolist()[3:]]
    with pytest.raises(ValueError, match="cannot be merged"):
        executor.run(inputs, ["x.offsets[1]"])
    with pytest.raises(ValueError, match="equal offsets"):
        executor.run(
            inputs | {"weights": pack(inputs["weights"].values, [[0, 3, 1, 0, 2], [4, 1, 0, 2, 5, 1]])}
        )

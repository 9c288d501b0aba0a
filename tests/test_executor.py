import copy
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import davy
from davy import EndOfData, Executor, nn


def classifier(torch):
    class Classifier(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.hidden, self.head = torch.nn.Linear(4, 8), torch.nn.Linear(8, 3)
            self.unused = torch.nn.Parameter(torch.ones(2))

        def forward(self, x, y):
            scores = self.head(self.hidden(x).tanh())
            loss = torch.nn.functional.cross_entropy(scores, y)
            return {
                "loss": loss,
                "scores": scores,
                "across": scores.t(),
                "right": (scores.argmax(1) == y).sum(),
            }

    torch.manual_seed(0)
    return Classifier()


def batch(rows, seed=0):
    rng = np.random.default_rng(seed)
    return {"x": rng.standard_normal((rows, 4), dtype=np.float32), "y": rng.integers(0, 3, rows)}


def close(got, wanted):
    np.testing.assert_allclose(got.detach().numpy(), wanted.detach().numpy(), atol=2e-6, strict=True)


@pytest.mark.parametrize(("replicas", "rows"), [(1, 10), (3, 10), (4, 2), (2, 1)])
def test_replicas_train_as_pytorch_does_on_the_whole_batch(replicas, rows):
    model, oracle = classifier(davy), classifier(torch)
    optimizer, wanted = davy.optim.Adam(model.parameters(), 0.01), torch.optim.Adam(oracle.parameters(), 0.01)
    executor = Executor(model, batch(5), replicas=replicas, optimizer=optimizer)
    for step in range(3):
        feed = batch(rows, step)
        got = executor.run(feed, ["loss", "scores", "across", "hidden", "head.weight.grad", "head.bias"])
        x, y = map(torch.from_numpy, feed.values())
        wanted.zero_grad()
        (result := oracle(x, y))["loss"].backward()
        values = [*list(result.values())[:3], oracle.hidden(x), oracle.head.weight.grad, oracle.head.bias]
        for pair in zip(got, values, strict=True):
            close(*pair)
        wanted.step()
    for ours, theirs in zip(model.parameters(), oracle.parameters(), strict=True):
        close(ours, theirs)
        assert ours.grad is None


def test_fetches_come_per_replica_where_they_cannot_be_merged():
    executor = Executor(classifier(davy), batch(5), replicas=3)
    x, right = executor.run(batch(10), ["x", "right"], return_merged=False)
    assert [len(part) for part in x] == [4, 3, 3] and len(right) == 3
    assert davy.cat(x).tolist() == batch(10)["x"].tolist()
    assert len(executor.run(batch(2), ["x"], return_merged=False)[0]) == 2
    assert executor.run(batch(0), ["scores"])[0].shape == (0, 3)
    with pytest.raises(ValueError, match=r"right' cannot be merged.*\n.*return_merged=False"):
        executor.run(batch(10), ["right"])


def test_every_listed_name_can_be_fetched_and_others_get_near_ones():
    executor = Executor(classifier(davy), batch(5))
    names = executor.names()
    assert any(name.startswith("tanh_") for name in names) and len(executor.run(batch(3), names)) == len(
        names
    )
    for feed, fetch, cause in [
        (batch(3), ["score"], "no value is called 'score'; the nearest are \\['scores'"),
        ({"xs": 1}, [], "no input is called 'xs'; the nearest are \\['x'"),
        ({"x": 1}, [], "lacks \\['y'\\]"),
        (None, [], "neither a feed nor any data"),
    ]:
        with pytest.raises(ValueError, match=cause):
            executor.run(feed, fetch)
    with pytest.raises(RuntimeError, match="dimension 0 of input 'y'"):
        Executor(classifier(davy), batch(5), replicas=2).run({**batch(4), "y": batch(3)["y"]})


def test_what_cannot_be_trained_is_refused():
    model = classifier(davy)
    optimizer = davy.optim.SGD(model.parameters())
    for options, cause in [
        ({"optimizer": optimizer, "loss": "cost"}, "one of the results"),
        ({"optimizer": optimizer, "loss": "scores"}, "one number"),
        ({"optimizer": davy.optim.SGD(classifier(davy).parameters())}, "was not training"),
        ({"optimizer": davy.optim.SGD([model.unused])}, "depends on none"),
        ({"replicas": 0}, "from 1 to 1024"),
        ({"replicas": 2, "dynamic_shapes": {"x": None, "y": None}}, "first dimension is dynamic"),
    ]:
        with pytest.raises(ValueError, match=cause):
            Executor(model, batch(5), **options)
    executor = Executor(model, batch(5))
    model.double()
    with pytest.raises(RuntimeError, match="make a new executor"):
        executor.run(batch(5))


def test_a_loaded_program_runs_on_replicas_with_sizes_from_data():
    class Above(nn.Module):
        def forward(self, x, limit):
            return x[x > limit]

    x, limit = davy.randn(10, 4), davy.zeros(4)
    program = davy.export.export(Above(), (x, limit), dynamic_shapes=({0: davy.export.Dim("n")}, None))
    davy.export.save(program, file := io.BytesIO())
    executor = Executor(davy.export.load(io.BytesIO(file.getvalue())), replicas=3)
    assert executor.run((x, limit), ["output"])[0].equal(x[x > limit])


def test_replicas_have_separate_streams_that_follow_the_seed():
    feed = {"input": davy.ones(3, 2000)}

    def masks(replicas, seed):
        executor = Executor(nn.Dropout(), feed, replicas=replicas)
        davy.manual_seed(seed)
        return [executor.run(feed, ["output"])[0] for _ in range(2)]

    rows = [tuple(row) for mask in masks(3, 1) for row in mask.tolist()]
    assert len(set(rows)) == 6
    assert davy.stack(masks(3, 1)).equal(davy.stack(masks(3, 1))) and not masks(3, 1)[0].equal(masks(3, 2)[0])
    davy.manual_seed(1)
    assert nn.Dropout()(feed["input"]).equal(masks(1, 1)[0])


def test_batch_norm_buffers_come_from_the_first_replica():
    x, norm, oracle = batch(10)["x"], nn.BatchNorm1d(4), torch.nn.BatchNorm1d(4)
    Executor(norm, {"input": x}, replicas=3).run([x])
    oracle(torch.from_numpy(x[:4]))
    for ours, theirs in zip(norm.buffers(), oracle.buffers(), strict=True):
        close(ours, theirs)


class Branches(nn.Module):
    """Each column of `ids` goes to a branch of its own, which fails on an index of 5 or more."""

    def __init__(self):
        super().__init__()
        self.norm, self.tables = nn.BatchNorm1d(4), nn.ModuleList(nn.Embedding(5, 4) for _ in range(3))

    def forward(self, x, ids):
        found = [table(ids[:, column]) for column, table in enumerate(self.tables)]
        return {"loss": (self.norm(x) * sum(found)).square().mean()}


def branches_feed(*faults):
    ids = davy.ones(9, 3, dtype=davy.int64)
    for row, column, index in faults:
        ids[row, column] = index
    return {"x": batch(9)["x"], "ids": ids}


def everything(model, optimizer):
    def plain(value):
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return value.tolist() if isinstance(value, davy.Tensor) else copy.deepcopy(value)

    return plain({"model": model.state_dict(), "optimizer": optimizer.state_dict()})


def trainer(replicas=3, **options):
    davy.manual_seed(0)
    model = Branches()
    optimizer = davy.optim.Adam(model.parameters())
    return (
        model,
        optimizer,
        Executor(model, branches_feed(), replicas=replicas, optimizer=optimizer, **options),
    )


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_fault_in_any_branch_of_any_replica_changes_nothing(replicas):
    (model, optimizer, executor), (*clean, reference) = trainer(replicas), trainer(replicas)
    for row, column in np.ndindex(3, 3):
        before = everything(model, optimizer)
        with pytest.raises(IndexError, match=r"77.*test_executor.py:\d+"):
            executor.run(branches_feed((3 * row, column, 77)))
        assert everything(model, optimizer) == before
        executor.run(branches_feed())
        reference.run(branches_feed())
    assert everything(model, optimizer) == everything(*clean)


def test_the_error_is_the_first_in_program_order_whichever_replica_meets_it():
    executor = trainer()[2]
    for _ in range(20):
        with pytest.raises(IndexError, match=r"55.*replica 2, on rows 6 to 8") as raised:
            executor.run(branches_feed((0, 2, 77), (4, 1, 66), (8, 0, 55)))
        notes = "\n".join(raised.value.__notes__)
        assert 0 < notes.index("index 66") < notes.index("index 77")


@pytest.mark.parametrize("steps_before", [0, 1])
@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
def test_a_step_that_fails_after_it_has_written_is_undone(steps_before, kind):
    def fail(optimizer, *_):
        optimizer.param_groups[0]["lr"] = 5.0
        raise kind

    model, optimizer, executor = trainer()
    for _ in range(steps_before):
        executor.run(branches_feed())
    before = everything(model, optimizer)
    with optimizer.register_step_post_hook(fail), pytest.raises(kind):
        executor.run(branches_feed())
    assert everything(model, optimizer) == before
    executor.run(branches_feed())
    assert everything(model, optimizer) != before


class Data:
    """Its items are batches, or exceptions to raise."""

    def __init__(self, *items):
        self.items, self.closed = items, 0

    def __iter__(self):
        try:
            for item in self.items:
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            self.closed += 1


class BadlyClosing:
    def __init__(self, *items, error=OSError):
        self.items, self.error, self.closed = iter(items), error, 0

    def __iter__(self):
        return self

    def __next__(self):
        return next(self.items)

    def close(self):
        self.closed += 1
        raise self.error("cannot close")


def drain(executor, fetch=()):
    while True:
        yield executor.run(fetch=fetch)


def test_data_ends_until_it_is_reset():
    data = Data(batch(3), tuple(batch(2).values()))
    executor = Executor(classifier(davy), batch(5), replicas=2, data=data)
    for epoch in (1, 2):
        assert [len(executor.run(fetch=["scores"])[0]) for _ in range(2)] == [3, 2]
        for _ in range(2):
            with pytest.raises(EndOfData):
                executor.run()
        assert data.closed == epoch
        executor.reset()
    with executor:
        executor.run()
    assert data.closed == 3
    executor.reset(iter([batch(4)]))
    assert len(executor.run(fetch=["x"])[0]) == 4
    with pytest.raises(ValueError, match="cannot start again"):
        executor.reset()


def test_an_error_in_the_data_keeps_its_class():
    executor = trainer(data=Data(branches_feed(), KeyError("row 7")))[2]
    for _ in range(2):
        with pytest.raises(KeyError, match="row 7"):
            list(drain(executor))
        executor.reset()


@pytest.mark.parametrize("closing", [OSError, EndOfData])
def test_clean_up_runs_and_cannot_replace_the_error(closing):
    data = BadlyClosing(branches_feed((0, 0, 77)), error=closing)
    with pytest.raises(IndexError, match="77") as raised, trainer(data=data)[2] as executor:
        list(drain(executor))
    assert data.closed == 1
    assert ("cannot close" in str(getattr(raised.value, "__notes__", ""))) == (closing is OSError)
    assert executor.run(branches_feed(), ["loss"])[0] > 0


def test_a_failed_clean_up_displaces_the_end_of_data():
    data = BadlyClosing(branches_feed())
    with pytest.raises(OSError, match="cannot close"), trainer(data=data)[2] as executor:
        list(drain(executor))
    assert data.closed == 1
    with pytest.raises(EndOfData):
        executor.run()


def test_threads_share_the_data_and_lose_no_step():
    model, optimizer, executor = trainer(data=(branches_feed() for _ in range(40)))

    def work(_):
        losses = []
        with pytest.raises(EndOfData):
            losses.extend(loss.item() for (loss,) in drain(executor, ["loss"]))
        return losses

    with ThreadPoolExecutor(4) as threads:
        losses = [loss for part in threads.map(work, range(4)) for loss in part]
    *clean, reference = trainer()
    assert sorted(losses) == sorted(reference.run(branches_feed(), ["loss"])[0].item() for _ in range(40))
    assert everything(model, optimizer) == everything(*clean)


def test_threads_get_their_own_results():
    model = classifier(davy)
    executor = Executor(model, batch(5), replicas=2)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda rows: executor.run(batch(rows), ["scores"])[0], range(1, 40)))
    for rows, scores in enumerate(results, 1):
        close(scores, model(*map(davy.from_numpy, batch(rows).values()))["scores"])


class LookUp(nn.Module):
    def forward(self, keys, x):
        return (x @ keys.T).softmax(-1) @ keys


def test_replicas_share_out_the_batch_and_no_other_size():
    feed, Dim = {"keys": davy.randn(6, 3), "x": davy.randn(4, 3)}, davy.export.Dim
    executor = Executor(LookUp(), feed, replicas=2, dynamic_shapes={"keys": {0: Dim("keys")}})
    close(executor.run(feed, ["output"])[0], LookUp()(**feed))
    for shapes in (
        {"keys": {0: Dim("keys")}, "x": {0: Dim("rows")}},
        {"keys": {1: Dim("batch")}, "x": {0: Dim("rows"), 1: Dim("batch")}},
    ):
        with pytest.raises(ValueError, match="is the batch"):
            Executor(LookUp(), feed, replicas=2, dynamic_shapes=shapes)

"""Vocabularies, the native reader and the queue of batches."""

import copy
import json
import pickle
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import davy
from davy.data import BatchQueue, Step, TextFile, TextReader, Vocabulary

ROWS = [(" ".join([f"w{row}"] + ["the"] * (row % 4)), ("no", "yes")[row % 3 == 0]) for row in range(50)]


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "train.tsv").write_text("text\tlabel\n" + "".join(f"{t}\t{c}\n" for t, c in ROWS))
    return path


def rows_in(batches):
    rows = []
    for tokens, labels in batches:
        ids, offsets = tokens.values.tolist(), tokens.offsets[0].tolist()
        rows += [(ids[offsets[row] : offsets[row + 1]], label) for row, label in enumerate(labels.tolist())]
    return rows


def test_a_vocabulary_ranks_words_and_survives_saving(path, tmp_path):
    vocabulary = Vocabulary.build(path, max_size=4, lowercase=True, split_punctuation=True)
    assert vocabulary.words() == ["<unk>", "the", "w0", "w1"]
    assert Vocabulary.build(TextFile(path), min_count=2).words() == ["<unk>", "the"]
    assert (
        vocabulary.tokenize("Don't (re-use) 'THE'\u0085w1...") == "don't ( re-use ) ' the ' w1 . . .".split()
    )
    assert vocabulary.encode("The w1, w2") == [1, 3, 0, 0] and "the" in vocabulary and "w2" not in vocabulary
    batch = vocabulary.encode_batch(["the w0 w1", "", "x"], max_length=2)
    assert (batch.values.tolist(), batch.offsets[0].tolist()) == ([1, 2, 0], [0, 2, 2, 3])
    vocabulary.save(tmp_path / "words.json")
    assert Vocabulary.load(tmp_path / "words.json") == pickle.loads(pickle.dumps(vocabulary)) == vocabulary
    assert vocabulary != Vocabulary(vocabulary.words())
    (tmp_path / "words.json").chmod(0o600)
    vocabulary.save(tmp_path / "words.json")
    assert (tmp_path / "words.json").stat().st_mode & 0o777 == 0o600


def test_the_first_format_of_vocabularies_opens_and_damage_is_refused(tmp_path):
    fixture = Path(__file__).parent / "fixtures/vocabulary-v1.json"
    assert Vocabulary.load(fixture).encode("Good CAFÉ! no") == [1, 3, 2, 0]
    text = fixture.read_text("utf-8")
    (tmp_path / "words.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert Vocabulary.load(tmp_path / "words.json") == Vocabulary.load(fixture)
    for damaged in (text[:-9], text.replace(": 1", ": 2"), text.replace('"!"', '"good"'), "[]", "[" * 10**5):
        (tmp_path / "words.json").write_text(damaged, "utf-8")
        with pytest.raises(ValueError, match=r"words\.json is no saved vocabulary"):
            Vocabulary.load(tmp_path / "words.json")


def test_batches_hold_the_rows_in_order(path):
    vocabulary = Vocabulary.build(path)
    reader = TextReader(path, vocabulary, 8)
    expected = [(vocabulary.encode(text), reader.classes.index(label)) for text, label in ROWS]
    assert rows_in(reader) == rows_in(reader) == expected
    assert [len(batch.labels) for batch in reader] == [8] * 6 + [2] and len(reader) == 7
    cut = TextReader(path, vocabulary, 8, classes=["Yes", "No"], drop_last=True, max_length=2)
    assert rows_in(cut) == [(ids[:2], 1 - label) for ids, label in expected[:48]] and len(cut) == 6


@pytest.mark.parametrize("buffer", [7, 1000])
def test_a_shuffle_depends_only_on_seed_and_epoch_and_resumes(path, buffer):
    def reader(seed, **options):
        return TextReader(
            path, Vocabulary.build(path), 4, shuffle=True, seed=seed, shuffle_buffer=buffer, **options
        )

    first = reader(1)
    epochs = [rows_in(first), rows_in(first), rows_in(reader(2)), rows_in(reader(1 + 2**32))]
    assert len({repr(rows) for rows in epochs}) == 4
    assert all(sorted(rows) == sorted(rows_in(TextReader(path, Vocabulary.build(path)))) for rows in epochs)
    assert rows_in(reader(1, prefetch=1).batches(1, skip=5)) == epochs[1][20:]
    steps = list(reader(1, lanes=3).batches(1, skip=1))
    assert [len(step) for step in steps] == [3, 3, 3, 1] and len(reader(1, lanes=3)) == 5
    assert rows_in(batch for step in steps for batch in step) == epochs[1][12:]
    queue = first.batches(0)
    queue.pop()
    queue.reset()
    assert rows_in(queue) == epochs[1]


def test_a_bad_row_is_raised_after_the_batches_before_it(path):
    vocabulary = Vocabulary.build(path)
    path.write_text(path.read_text() + "w0\tmaybe\n")
    queue = TextReader(path, vocabulary, 10, classes=["no", "yes"]).batches()
    assert len([queue.pop() for _ in range(5)]) == 5
    for _ in range(2):
        with pytest.raises(
            ValueError, match=r'train\.tsv, line 52: the label "maybe" is none of .*"no", "yes"'
        ):
            queue.pop()
    path.unlink()
    for attempt in (queue.reset, queue.pop):
        with pytest.raises(FileNotFoundError):
            attempt()


@pytest.mark.parametrize("option", ["batch_size", "prefetch", "lanes", "shuffle_buffer", "max_length"])
def test_counts_must_be_positive(path, option):
    with pytest.raises(ValueError, match=f"{option} must be at least 1.* not -1"):
        TextReader(path, Vocabulary(), **{option: -1})


def test_a_queue_is_bounded_and_drains_after_a_close():
    queue = BatchQueue(3, lanes=2)
    assert all(queue.push(batch) for batch in "abcd") and queue.waiting() == 4
    with pytest.raises(TimeoutError, match="no room"):
        queue.push("e", timeout=0.01)
    assert queue.pop(0) == "a" and queue.push("e")
    queue.close()
    assert not queue.push("f") and list(queue) == [("b",), ("c", "d"), ("e",)]
    with pytest.raises(davy.EndOfData):
        queue.pop(1)
    with pytest.raises(IndexError, match="lane 2"):
        queue.pop(2)
    queue.reset()
    with pytest.raises(TimeoutError, match="no batch"):
        queue.pop(timeout=0)


def test_a_producers_own_error_wakes_every_consumer():
    queue, error = BatchQueue(2, lanes=2), KeyError("mine")
    with ThreadPoolExecutor() as threads:
        waiting = [threads.submit(queue.pop, lane) for lane in (0, 1, None)]
        with pytest.raises(KeyError), queue.producer():
            raise error
        assert all(each.exception(10) is error for each in waiting)
    with pytest.raises(KeyError):
        queue.push(0)


def test_a_producer_of_an_old_epoch_cannot_touch_the_new_one():
    queue = BatchQueue(2)
    with queue.producer() as push:
        assert push("old")
        queue.reset()
        assert not push("late")
    assert queue.push("new") and queue.pop() == "new"


class Regression(davy.nn.Linear):
    def forward(self, x, y):
        return {"loss": (super().forward(x).squeeze(1) - y).square().mean(), "rows": y + 0}


def test_each_lane_feeds_one_replica_of_an_executor():
    davy.manual_seed(0)
    model, batches = Regression(3, 1), [(davy.randn(n, 3), davy.randn(n)) for n in (5, 2, 0, 3, 4)]
    twin, queue = copy.deepcopy(model), BatchQueue(2, lanes=2)
    optimizer, twins = (davy.optim.SGD(each.parameters(), 0.1) for each in (model, twin))

    def produce(producer):
        with producer as push:
            return all(map(push, batches))

    example = dict(zip("xy", batches[0], strict=True))
    with (
        ThreadPoolExecutor() as threads,
        davy.Executor(model, example, replicas=2, optimizer=optimizer, data=queue) as executor,
    ):
        for _ in range(2):
            threads.submit(produce, queue.producer())
            for step in (batches[:2], batches[2:4], batches[4:]):
                (shares,) = executor.run(fetch=["rows"], return_merged=False)
                lanes = [y for _, y in step if len(y)] if len(step) > 1 else step[0][1].chunk(2)
                assert [share.tolist() for share in shares] == [y.tolist() for y in lanes]
                twins.zero_grad()
                twin(*map(davy.cat, zip(*step, strict=True)))["loss"].backward()
                twins.step()
            with pytest.raises(davy.EndOfData):
                executor.run()
            executor.reset()
        assert davy.allclose(model.weight, twin.weight, atol=1e-6)
        with pytest.raises(ValueError, match="3 batches cannot be dealt to 2 replicas"):
            executor.run(Step(batches[:3]))
        waiting = threads.submit(executor.run)
    assert isinstance(waiting.exception(10), davy.EndOfData)


def test_waits_answer_ctrl_c_and_spoil_neither_fork_nor_exit(path):
    program = f"""
        import os, signal, threading
        from davy.data import *

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        queue = BatchQueue(1)
        for wait in (queue.pop, lambda: queue.push(0) and queue.push(1)):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                wait()
            except KeyboardInterrupt:
                print("interrupted", flush=True)

        reader = TextReader({str(path)!r}, Vocabulary(), 1, prefetch=1)
        unfinished = reader.batches()
        threading.Thread(target=BatchQueue(1).pop, daemon=True).start()
        if os.fork() == 0:
            try:
                unfinished.pop()
            except RuntimeError as error:
                del unfinished
                print("forked child" in str(error), len(list(reader)))
        else:
            print(os.wait()[1], len(list(reader)))
    """
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(program)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == ["interrupted", "interrupted", "True 50", "0 50"]


@pytest.mark.parametrize(("lanes", "as_queue"), [(1, False), (1, True), (2, False), (2, True)])
def test_a_reader_feeds_an_executor_epoch_after_epoch(path, lanes, as_queue):
    class Totals(davy.nn.Module):
        def forward(self, tokens, labels):
            return {"total": davy.ragged.pool(tokens, "sum") * 2 + labels}

    def epoch_of(executor):
        totals = []
        with pytest.raises(davy.EndOfData):
            while True:
                totals += executor.run(fetch=["total"])[0].tolist()
        return totals

    vocabulary = Vocabulary.build(path)
    plain, reader = (TextReader(path, vocabulary, 8, shuffle=True, lanes=count) for count in (1, lanes))
    example = plain.batches().pop()._asdict()
    with davy.Executor(
        Totals(), example, replicas=2, data=reader.batches() if as_queue else reader
    ) as executor:
        for _ in range(2):
            assert epoch_of(executor) == [2 * sum(ids) + label for ids, label in rows_in(plain)]
            executor.reset()
        executor.close()
        assert epoch_of(executor) == []
        path.write_text(path.read_text() + "w1\tmaybe\n")
        executor.reset()
        with pytest.raises(ValueError, match=r"line 52: .*maybe"):
            epoch_of(executor)


@pytest.mark.parametrize("buffer", [7, 1000])
def test_a_shuffle_keeps_its_order_since_checkpoints_hold_only_a_position_in_it(path, buffer):
    stored = json.loads((Path(__file__).parent / "fixtures/shuffles-v1.json").read_text())
    vocabulary = Vocabulary([f"w{row}" for row in range(len(ROWS))])
    for seed, epoch in [(0, 0), (0, 1), (2**40 + 1, 3)]:
        reader = TextReader(path, vocabulary, 4, shuffle=True, seed=seed, shuffle_buffer=buffer)
        assert [ids[0] for ids, _ in rows_in(reader.batches(epoch))] == stored[f"{buffer} {seed} {epoch}"]

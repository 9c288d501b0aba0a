"""examples/sentiment.py, from text files that the tests write to a program that Rust runs."""

import random
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from builds import given_by_make

import davy

SCRIPT = str(Path(__file__).parents[1] / "examples" / "sentiment.py")
NETS = ["bow", "cnn", "lstm", "bilstm", "gru"]
CUES = {"bad": ["awful", "dull", "poor"], "good": ["great", "fine", "lovely"]}
FILLERS = "the film plot was very acting and music quite".split()
LINES = [
    "Great, lovely!",
    "",
    "the plot was AWFUL and dull",
    "unheard-of words",
    "the film " * 300 + "dull poor",
]


def write_texts(path, count, seed):
    rng, rows = random.Random(seed), ["text_a\tlabel"]
    for label in rng.choices(list(CUES), k=count):
        words = [*rng.choices(FILLERS, k=rng.randrange(8)), *rng.choices(CUES[label], k=2)]
        rows.append(f"{' '.join(rng.sample(words, len(words)))}\t{label}")
    path.write_text("\n".join(rows) + "\n")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    # The last step of an epoch is short, and with two replicas leaves one idle.
    for seed, (name, count) in enumerate({"train": 163, "dev": 40, "test": 40}.items()):
        write_texts(folder / f"{name}.tsv", count, seed)
    (folder / "lines.txt").write_text("\n".join(LINES) + "\n")
    return folder


@pytest.fixture
def sentiment(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [SCRIPT, *map(str, arguments)])
        runpy.run_path(SCRIPT, run_name="__main__")
        return capsys.readouterr().out

    return run


def training(data, out, net, *more):
    small = "--width 16 --batch-size 8 --lr 0.01 --epochs 3 --log-every 1".split()
    return list(map(str, ["train", "--net", net, "--data", data, "--out", out, *small, *more]))


def losses(output):
    return [float(loss) for loss in re.findall(r"loss (\S+)", output)]


def probabilities(output):
    return [float(p) for line in output.splitlines() for p in line.split("\t")[1:]]


@pytest.mark.parametrize("net", NETS)
def test_from_text_to_a_program(sentiment, data, tmp_path, net):
    assert len(losses(sentiment(*training(data, tmp_path, net)))) == 3 * 21
    last = sentiment("eval", "--model", tmp_path, "--data", data / "test.tsv").splitlines()[-1]
    assert re.fullmatch(r"accuracy \d\.\d{3}", last) and float(last.split()[1]) >= 0.95

    answers = sentiment("infer", "--model", tmp_path, "--data", data / "lines.txt")
    classes = [line.split("\t")[0] for line in answers.splitlines()]
    assert (len(classes), classes[0], classes[2]) == (len(LINES), "good", "bad")

    sentiment("export", "--model", tmp_path)
    program = davy.export.load(tmp_path / "program.davy").module()
    encode = davy.data.Vocabulary.load(tmp_path / "vocabulary.json").encode_batch
    for results in (program(encode(LINES)), davy.cat([program(encode([line])) for line in LINES])):
        assert results.flatten().tolist() == pytest.approx(probabilities(answers), abs=1e-4)


def test_rust_runs_the_program(sentiment, data, tmp_path):
    examples, program = given_by_make("DAVY_RUST_EXAMPLES"), tmp_path / "other.davy"
    sentiment(*training(data, tmp_path, "bilstm", "--epochs", 1))
    sentiment("export", "--model", tmp_path, "--out", program)
    commands = [
        [examples / "classify", program, tmp_path / "vocabulary.json"],
        [sys.executable, SCRIPT, "infer", "--model", tmp_path],
    ]
    rust, python = (subprocess.check_output(each, input="\n".join(LINES), text=True) for each in commands)
    assert len(rust.splitlines()) == len(LINES)
    assert probabilities(rust) == pytest.approx(probabilities(python), abs=2e-4)
    assert "output float32[3, 2]" in subprocess.check_output(
        [examples / "run_program", program, "3"], text=True
    )


@pytest.mark.parametrize("net", NETS)
def test_two_replicas_match_one(sentiment, data, tmp_path, monkeypatch, net):
    runs, run = [], davy.Executor.run
    monkeypatch.setattr(
        davy.Executor, "run", lambda *args, **kwargs: runs.append(args) or run(*args, **kwargs)
    )
    one, two = (
        losses(sentiment(*training(data, tmp_path / n, net, "--replicas", n, "--dropout", 0, "--epochs", 1)))
        for n in "12"
    )
    assert len(runs) >= len(one) == 21
    assert two == pytest.approx(one, abs=1e-3)


@pytest.mark.parametrize(("net", "replicas"), [("gru", 1), ("cnn", 2)])
def test_a_killed_run_resumes_to_the_same_weights(sentiment, data, tmp_path, net, replicas):
    def arguments(out, epochs):
        return training(
            data, tmp_path / out, net, "--replicas", replicas, "--save-every", 4, "--epochs", epochs
        )

    # Far more epochs than can pass before the kill.
    with subprocess.Popen(
        [sys.executable, SCRIPT, *arguments("killed", 9999)], stdout=subprocess.PIPE
    ) as child:
        try:
            assert any(line.startswith(b"epoch 2/9999 step 6/") for line in child.stdout)
        finally:
            child.kill()
    done, steps, _ = davy.load(tmp_path / "killed" / "checkpoint.pt")["position"]
    assert done >= 1
    assert len(losses(sentiment(*arguments("killed", done + 2)))) == 2 * 21 - steps
    sentiment(*arguments("calm", done + 2))
    for file in ("checkpoint.pt", "model.pt"):
        killed, calm = (davy.load(tmp_path / out / file)["weights"] for out in ("killed", "calm"))
        assert all(davy.equal(killed[name], calm[name]) for name in calm)


def test_mistakes_get_a_message_and_lose_nothing(sentiment, data, tmp_path):
    out, other = tmp_path / "model", tmp_path / "data"
    sentiment(*training(data, out, "bow", "--epochs", 1))
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    shutil.copytree(data, other)
    write_texts(other / "train.tsv", 50, seed=7)
    (other / "test.tsv").write_text("text_a\tlabel\nfine\tgood\nso so\tmixed\n")
    for arguments, message in [
        (training(data, out, "cnn"), "net bow, not cnn"),
        (training(other, out, "bow"), "train.tsv"),
        (training(data, out, "bow", "--replicas", 3), "multiple of"),
        (training(tmp_path, out, "bow"), "train.tsv"),
        (["eval", "--model", out, "--data", other / "test.tsv"], "mixed"),
        (["infer", "--model", tmp_path], "no model.pt"),
    ]:
        with pytest.raises(SystemExit, match=message):
            sentiment(*arguments)
    assert before == {path.name: path.read_bytes() for path in out.iterdir()}


TRAIN_EVERY_NET = """
import ast, runpy, sys, davy
print(davy._C._is_debug_build())
script, *runs = map(ast.literal_eval, sys.argv[1:])
for arguments in runs:
    sys.argv = [script, *arguments]
    runpy.run_path(script, run_name="__main__")
"""


def test_debug_and_release_builds_agree(data, tmp_path):
    other, own = given_by_make("DAVY_OTHER_BUILD"), Path(davy.__file__).parent
    shutil.copytree(own, tmp_path / "davy", ignore=shutil.ignore_patterns("*.so"))
    (tmp_path / "davy" / Path(davy._C.__file__).name).symlink_to(other)

    by_build = {}
    for name, packages in {"own": own.parent, "other": tmp_path}.items():
        runs = [
            training(data, tmp_path / f"{name}-{net}-{replicas}", net, "--epochs", 1, "--replicas", replicas)
            for net in NETS
            for replicas in (1, 2)
        ]
        command = [sys.executable, "-c", TRAIN_EVERY_NET, *map(repr, [SCRIPT, *runs])]
        output = subprocess.check_output(command, cwd=packages, text=True)
        by_build[{"True": "debug", "False": "release"}[output.splitlines()[0]]] = losses(output)
    assert sorted(by_build) == ["debug", "release"], "both extensions are the same kind of build"
    assert len(by_build["debug"]) == len(NETS) * 2 * 21
    assert by_build["debug"] == pytest.approx(by_build["release"], abs=2e-5)


def test_wrong_paths_and_foreign_files_are_named(sentiment, data, tmp_path):
    out, foreign, cut, mixed = (tmp_path / name for name in ("model", "foreign", "cut", "mixed"))
    sentiment(*training(data, out, "bow", "--epochs", 1))
    weights = (out / "model.pt").read_bytes()
    for folder in (foreign, cut, mixed):
        shutil.copytree(out, folder)
    for name in ("model.pt", "checkpoint.pt"):
        davy.save({"weight": davy.ones(1)}, foreign / name)
        (cut / name).write_bytes(weights[:200])
    davy.data.Vocabulary(["other"]).save(mixed / "vocabulary.json")
    for name in ("train.tsv", "dev.tsv"):
        (tmp_path / name).write_text("text\tlabel\n\t0\n\t1\n")
    (tmp_path / "latin.txt").write_bytes("café\n".encode("cp1252"))
    for arguments, message in [
        (training(data / "train.tsv", out, "bow"), "--data must be a folder"),
        (training(data, out / "model.pt", "bow"), "--out must be a folder"),
        (training(tmp_path, tmp_path / "new", "bow"), "every text in .* is empty"),
        (training(data, foreign, "bow"), "checkpoint.pt was not written by train"),
        (training(data, cut, "bow"), "checkpoint.pt is damaged"),
        (training(data, out, "bow", "--encoding", "cp1252"), "encoding utf-8, not cp1252"),
        (["eval", "--model", out, "--data", data], "is a folder; name one file"),
        (["infer", "--model", out / "model.pt"], "model.pt is a file"),
        (["infer", "--model", tmp_path / "absent"], "does not exist"),
        (["infer", "--model", foreign], "model.pt was not written by train"),
        (["infer", "--model", cut], "model.pt is damaged"),
        (["infer", "--model", mixed], "has 2 words"),
        (["infer", "--model", out, "--data", tmp_path / "latin.txt"], "latin.txt .* --encoding utf-8"),
        (["infer", "--model", out, "--data", data / "lines.txt", "--encoding", "morse"], "unknown encoding"),
        (["export", "--model", out, "--out", out / "model.pt"], "would overwrite"),
    ]:
        with pytest.raises(SystemExit, match=message):
            sentiment(*arguments)
    assert (out / "model.pt").read_bytes() == weights
    sentiment("export", "--model", out, "--out", tmp_path)
    assert (tmp_path / "program.davy").exists()


def test_the_flag_that_a_hint_names_settles_the_layout(sentiment, data, tmp_path):
    def train(*more):
        return sentiment(*training(tmp_path, tmp_path / "model", "bow", "--epochs", 1, *more))

    for name in ("train.tsv", "dev.tsv"):
        rows = (data / name).read_text().splitlines()[1:]
        lines = ["words\tverdict\tsite", *(f"{row}\t{'éa'[at % 2]}" for at, row in enumerate(rows))]
        (tmp_path / name).write_text("\n".join(lines), "cp1252")
    flags = []
    for hint, flag in [
        ('--encoding "cp1252"', ["--encoding", "cp1252"]),
        ("pass --label with", ["--label", "1"]),
        ("pass --header or --no-header", ["--header"]),
    ]:
        with pytest.raises(SystemExit, match=hint):
            train(*flags)
        flags += flag
    assert train(*flags).startswith("163 texts, 16 words, classes bad, good")


def test_a_folder_of_version_1_infers_and_resumes(sentiment, data, tmp_path):
    """The fixture is what `train` left after its first epoch."""
    stored, new = tmp_path / "stored", tmp_path / "new"
    shutil.copytree(Path(__file__).parent / "fixtures/sentiment-v1", stored)
    for epochs in (1, 2):
        runs = [sentiment(*training(data, out, "bow", "--epochs", epochs)) for out in (stored, new)]
        found, wanted = (
            sentiment("infer", "--model", out, "--data", data / "lines.txt") for out in (stored, new)
        )
        assert probabilities(found) == pytest.approx(probabilities(wanted), abs=1e-3)
    assert losses(runs[0]) == pytest.approx(losses(runs[1]), abs=1e-3) and len(losses(runs[0])) == 21

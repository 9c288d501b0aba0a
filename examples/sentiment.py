"""Classifies texts by sentiment: from labelled text files to a saved model. See docs/sentiment.md."""

import argparse
import contextlib
import hashlib
import itertools
import math
import os
import pickle
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import davy
import davy.nn.functional as F
from davy import Tensor, nn, ragged
from davy.data import BatchQueue, TextFile, TextReader, Vocabulary
from davy.ragged import Ragged

NETS = ["bow", "cnn", "lstm", "bilstm", "gru"]
LAYOUT = ["encoding", "text", "label", "header", "separator", "quoting"]
# A run can only be resumed with the values of these that it began with.
SETTINGS = ["net", "width", "dropout", "batch_size", "lr", "seed", "replicas", *LAYOUT]
CHECKPOINT, MODEL, VOCABULARY, PROGRAM = "checkpoint.pt", "model.pt", "vocabulary.json", "program.davy"
# Of the checkpoint and the model.
VERSION = 1


class Classifier(nn.Module):
    """Word ids to one score for each class."""

    def __init__(self, net: str, words: int, classes: int, width: int, dropout: float) -> None:
        super().__init__()
        self.net, self.dropout = net, nn.Dropout(dropout)
        self.embedding = nn.Embedding(words, width)
        nn.init.uniform_(self.embedding.weight, -0.02, 0.02)
        if net == "cnn":
            self.conv = nn.Conv1d(width, width, 3)
        elif net == "gru":
            self.rnn = nn.GRU(width, width)
        elif net != "bow":
            self.rnn = nn.LSTM(width, width, bidirectional=net == "bilstm")
        self.head = nn.Linear(2 * width if net == "bilstm" else width, classes)

    def forward(self, tokens: Ragged) -> Tensor:
        words = self.dropout(self.embedding(tokens))
        if self.net == "bow":
            features = ragged.pool(words, "sum").tanh()
        elif self.net == "cnn":
            features = ragged.pool(ragged.conv(words, self.conv.weight, self.conv.bias), "max").tanh()
        else:
            features = ragged.pool(self.rnn(words)[0], "max")
        return self.head(self.dropout(features))


class WithLoss(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Ragged, labels: Tensor) -> dict[str, Tensor]:
        return {"loss": F.cross_entropy(self.model(tokens), labels)}


class Probabilities(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Ragged) -> Tensor:
        return self.model(tokens).softmax(1)


def accuracy(model: Classifier, reader: TextReader) -> float:
    model.eval()
    correct = total = 0
    with davy.no_grad():
        for tokens, labels in reader:
            correct += (model(tokens).argmax(1) == labels).sum().item()
            total += len(labels)
    return correct / total


def labelled_file(path: Path, args: argparse.Namespace) -> TextFile:
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name one file of texts and labels, such as {path / 'dev.tsv'}")
    file = TextFile(path, **{name: getattr(args, name) for name in LAYOUT})
    if len(file) == 0:
        raise ValueError(f"{path} has no rows")
    return file


def trainer(
    model: Classifier, optimizer: davy.optim.Optimizer, vocabulary: Vocabulary, replicas: int
) -> Callable[[BatchQueue], Iterator[Tensor]]:
    """A function that takes a step on each batch of a queue, and yields the losses."""
    objective = WithLoss(model).train()

    def eagerly(batches: BatchQueue) -> Iterator[Tensor]:
        objective.train()
        for batch in batches:
            optimizer.zero_grad()
            loss = objective(*batch)["loss"]
            loss.backward()
            optimizer.step()
            yield loss

    if replicas == 1:
        return eagerly
    example = {"tokens": vocabulary.encode_batch(["any two", "texts"]), "labels": davy.tensor([0, 0])}
    executor = davy.Executor(objective, example, replicas=replicas, optimizer=optimizer)

    def on_replicas(batches: BatchQueue) -> Iterator[Tensor]:
        executor.reset(batches)
        with contextlib.suppress(davy.EndOfData):
            while True:
                yield executor.run(fetch=["loss"])[0]

    return on_replicas


def load_own(path: Path, key: str) -> dict[str, Any]:
    """What `train` saved. Other programs use the same file names, but not `key`."""
    try:
        saved = davy.load(path)
    except (RuntimeError, pickle.UnpicklingError) as error:
        raise ValueError(f"{path} is damaged, or was not written by train: {error}".split("\n")[0]) from error
    if not (isinstance(saved, dict) and key in saved and "weights" in saved):
        raise ValueError(f"{path} was not written by train")
    if saved.get("version") != VERSION:
        raise ValueError(f"{path} has version {saved.get('version')}, but this program reads {VERSION}")
    return saved


def earlier_run(out: Path, settings: dict[str, Any]) -> dict[str, Any] | None:
    """The checkpoint in `out`, if there is one. It must come from the same settings and data."""
    if not (out / CHECKPOINT).exists():
        return None
    saved = load_own(out / CHECKPOINT, "position")
    if changed := [name for name, value in settings.items() if saved["settings"][name] != value]:
        differences = "; ".join(f"{name} {saved['settings'][name]}, not {settings[name]}" for name in changed)
        raise ValueError(f"{out} holds a run with {differences}. Repeat its command, or choose another --out")
    return saved


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def train(args: argparse.Namespace) -> None:
    if args.batch_size % args.replicas:
        raise ValueError(f"--batch-size {args.batch_size} must be a multiple of --replicas {args.replicas}")
    for name, folder in [("--data", args.data), ("--out", args.out)]:
        if folder.is_file():
            raise ValueError(f"{name} must be a folder, but {folder} is a file")
    paths = [args.data / "train.tsv", args.data / "dev.tsv"]
    train_file, dev_file = (labelled_file(path, args) for path in paths)
    settings = {name: getattr(args, name) for name in SETTINGS} | {path.name: digest(path) for path in paths}
    saved = earlier_run(args.out, settings)

    vocabulary = Vocabulary.build(train_file, lowercase=True, split_punctuation=True)
    if len(vocabulary) == 1:
        raise ValueError(f"every text in {paths[0]} is empty; --text chooses their column")
    share = args.batch_size // args.replicas
    # All rows are shuffled together, since large files are often sorted by label.
    order: dict[str, Any] = {"shuffle": True, "seed": args.seed, "shuffle_buffer": len(train_file)}
    reader = TextReader(train_file, vocabulary, share, lanes=args.replicas, **order)
    if len(reader.classes) < 2:
        raise ValueError(f"{paths[0]} needs at least two labels, but has only {reader.classes}")
    dev = TextReader(dev_file, vocabulary, 256, classes=reader.classes)
    # A bad row should show now, and not after the first epoch.
    for _ in dev:
        pass
    print(f"{len(train_file)} texts, {len(vocabulary)} words, classes {', '.join(reader.classes)}")

    davy.manual_seed(args.seed)
    shape = {"net": args.net, "words": len(vocabulary), "classes": len(reader.classes), "width": args.width}
    model = Classifier(**shape, dropout=args.dropout)
    optimizer = davy.optim.Adam(model.parameters(), args.lr)
    steps_on = trainer(model, optimizer, vocabulary, args.replicas)
    first_epoch, step, best = 0, 0, -1.0
    if saved is not None:
        model.load_state_dict(saved["weights"])
        optimizer.load_state_dict(saved["optimizer"])
        davy.set_rng_state(saved["random"])
        first_epoch, step, best = saved["position"]
        print(f"resuming after {first_epoch} epochs and {step} steps")

    def checkpoint(epochs_done: int, steps_done: int) -> None:
        state = {"weights": model.state_dict(), "optimizer": optimizer.state_dict()}
        state |= {"random": davy.get_rng_state(), "position": (epochs_done, steps_done, best)}
        davy.save(state | {"settings": settings, "version": VERSION}, args.out / CHECKPOINT)

    if saved is None:
        if (args.out / MODEL).exists():
            raise ValueError(f"{args.out} holds a model, but no checkpoint to resume. Choose another --out")
        args.out.mkdir(parents=True, exist_ok=True)
        vocabulary.save(args.out / VOCABULARY)
        checkpoint(0, 0)

    started = time.monotonic()
    for epoch in range(first_epoch, args.epochs):
        heading, recent = f"epoch {epoch + 1}/{args.epochs}", []
        with reader.batches(epoch, skip=step) as batches:
            for loss in steps_on(batches):
                step += 1
                recent.append(loss.item())
                if not math.isfinite(recent[-1]):
                    raise ValueError(
                        f"the loss is {recent[-1]} at step {step}; try a smaller --lr, with another --out"
                    )
                if step % args.save_every == 0:
                    checkpoint(epoch, step)
                if step % args.log_every == 0 or step == len(reader):
                    mean, seconds = sum(recent) / len(recent), time.monotonic() - started
                    print(
                        f"{heading} step {step}/{len(reader)} loss {mean:.5f} ({seconds:.0f} s)", flush=True
                    )
                    recent.clear()
        score = accuracy(model, dev)
        print(f"{heading} dev accuracy {score:.3f}", flush=True)
        # The model goes first: after a kill between the two saves, the same epoch ends again.
        if score > best:
            best = score
            kept = {"shape": shape, "classes": reader.classes, "weights": model.state_dict()}
            davy.save(kept | {"version": VERSION}, args.out / MODEL)
        step = 0
        checkpoint(epoch + 1, step)
    print(f"best dev accuracy {best:.3f}, in {args.out / MODEL}")


def load_model(folder: Path) -> tuple[Classifier, Vocabulary, list[str]]:
    if not folder.is_dir():
        found = "is a file" if folder.exists() else "does not exist"
        raise ValueError(f"--model must be the folder that train wrote, but {folder} {found}")
    if not (folder / MODEL).exists():
        raise ValueError(f"{folder} has no {MODEL}; train writes one at the end of its first epoch")
    saved, vocabulary = load_own(folder / MODEL, "shape"), Vocabulary.load(folder / VOCABULARY)
    if len(vocabulary) != (words := saved["shape"]["words"]):
        raise ValueError(f"{folder / VOCABULARY} has {len(vocabulary)} words, but the model knows {words}")
    model = Classifier(**saved["shape"], dropout=0.0)
    model.load_state_dict(saved["weights"])
    return model.eval(), vocabulary, saved["classes"]


def evaluate(args: argparse.Namespace) -> None:
    model, vocabulary, classes = load_model(args.model)
    file = labelled_file(args.data, args)
    score = accuracy(model, TextReader(file, vocabulary, 256, classes=classes))
    print(f"{len(file)} texts\naccuracy {score:.3f}")


def groups_of_lines(path: Path | None, encoding: str) -> Iterator[list[str]]:
    try:
        with open(path or sys.stdin.fileno(), encoding=encoding) as file:
            # A pipe or a person may wait for each answer before giving the next line.
            while lines := list(itertools.islice(file, 256 if file.seekable() and not file.isatty() else 1)):
                yield lines
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path or 'the input'} cannot be read with --encoding {encoding}: {error}"
        ) from error


def infer(args: argparse.Namespace) -> None:
    model, vocabulary, classes = load_model(args.model)
    with davy.no_grad():
        for lines in groups_of_lines(args.data, args.encoding):
            tokens = vocabulary.encode_batch(line.removeprefix("\ufeff") for line in lines)
            for row in model(tokens).softmax(1).tolist():
                print(classes[row.index(max(row))], *(f"{p:.4f}" for p in row), sep="\t")
            sys.stdout.flush()


def export(args: argparse.Namespace) -> None:
    model, vocabulary, _ = load_model(args.model)
    example, shapes = vocabulary.encode_batch(["any two", "texts"]), {"tokens": {0: davy.export.Dim("batch")}}
    path = args.out or args.model
    path = path / PROGRAM if path.is_dir() else path
    if path.exists() and path.resolve().name in (CHECKPOINT, MODEL, VOCABULARY):
        raise ValueError(f"the program would overwrite {path}; choose another --out")
    davy.export.save(davy.export.export(Probabilities(model).eval(), (example,), dynamic_shapes=shapes), path)
    print(f"wrote {path}")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def rate(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
    return float(text)


def fraction(text: str) -> float:
    if not 0 <= float(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 0 and below 1, not {text}")
    return float(text)


def column(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def add_layout_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument_group(
        "layout of the files", "Found from each file unless given."
    ).add_argument
    option("--text", type=column, help="the column of the texts, by name or by number from 0")
    option("--label", type=column, help="the column of the labels")
    option("--separator", type=lambda text: text.replace("\\t", "\t"), help="the character between columns")
    option("--header", action=argparse.BooleanOptionalAction, help="whether a row names the columns")
    option(
        "--quoting", action=argparse.BooleanOptionalAction, help="whether quotes enclose fields, as in CSV"
    )


def with_flags(message: str) -> str:
    """The reader's hints name its keyword arguments, which are flags here."""
    cause, _, hint = message.partition("\nhint: ")
    if not hint or "classes=" in hint:
        return cause
    hint = re.sub(r"(\w+)=False", r"--no-\1", hint)
    hint = re.sub(r"(\w+)=(?:True)?", r"--\1", hint.replace('="', '= "'))
    return f"{cause}\nhint: {hint}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, run: Callable[[argparse.Namespace], None], summary: str) -> Callable[..., Any]:
        own = commands.add_parser(name, help=summary, description=summary)
        own.set_defaults(run=run)
        if run is not train:
            own.add_argument("--model", type=Path, required=True, help="the folder that train wrote")
        if run is not export:
            own.add_argument("--encoding", default="utf-8", help="of the text (default: %(default)s)")
        if run in (train, evaluate):
            add_layout_options(own)
        return own.add_argument

    option = command("train", train, "Train a net, or resume the run in --out.")
    option("--net", choices=NETS, default="bilstm", help="(default: %(default)s)")
    option("--data", type=Path, required=True, help="a folder with train.tsv and dev.tsv")
    option("--out", type=Path, required=True, help="the folder for the model and its checkpoint")
    for name, kind, default, meaning in [
        ("--epochs", positive, 5, "passes over the data"),
        ("--batch-size", positive, 32, "texts in a step, over all replicas"),
        ("--lr", rate, 1e-3, "Adam's learning rate"),
        ("--width", positive, 128, "of the embeddings and the hidden layer"),
        ("--dropout", fraction, 0.5, "on the embeddings and the pooled features"),
        ("--seed", int, 0, "for the weights, the order and dropout"),
        ("--replicas", positive, 1, "more than 1 share each step through davy.Executor"),
        ("--log-every", positive, 50, "steps between lines of progress"),
        ("--save-every", positive, 100, "steps between checkpoints"),
    ]:
        option(name, type=kind, default=default, help=f"{meaning} (default: {default})")
    option = command("eval", evaluate, "Print the accuracy on a labelled file.")
    option("--data", type=Path, required=True, help="a file of texts and labels")
    option = command("infer", infer, "Print the class and the probabilities for each line of text.")
    option("--data", type=Path, help="a file with one text on each line (default: standard input)")
    option = command("export", export, "Write a program that takes any batch of texts of any length.")
    option("--out", type=Path, help=f"the file or folder to write to (default: {PROGRAM} beside the model)")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    try:
        args.run(args)
    except BrokenPipeError:
        # As after `| head`. Python's last flush would complain once more.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {with_flags(str(error))}")
    except KeyboardInterrupt:
        sys.exit("interrupted" + "; the same command resumes" * (args.run is train))


if __name__ == "__main__":
    main()

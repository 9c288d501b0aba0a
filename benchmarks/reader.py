"""Times the native reader on a file and on one ten times larger, and the loader's workers on large batches.

Each figure comes from a new process, so that its peak memory is its own.
"""

from __future__ import annotations

import argparse
import importlib
import itertools
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def write(path: Path, rows: int) -> None:
    """Sentences of 5 to 35 words, drawn from 20,000 by Zipf's law."""
    draw, words = random.Random(0), [f"w{rank}" for rank in range(20_000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    sentences = (draw.choices(words, cum_weights=weights, k=draw.randint(5, 35)) for _ in range(10_000))
    lines = [f"{' '.join(sentence)}\t{draw.randrange(2)}\n" for sentence in sentences]
    with path.open("w") as file:
        file.writelines(itertools.islice(itertools.cycle(lines), rows))


def stream(path: str, buffer: str) -> None:
    from davy.data import TextFile, TextReader, Vocabulary

    start = time.perf_counter()
    file = TextFile(path)
    reader = TextReader(file, Vocabulary.build(file), 256, shuffle=True, shuffle_buffer=int(buffer))
    prepared = time.perf_counter()
    rows = sum(len(batch.labels) for batch in reader)
    epoch = time.perf_counter() - prepared
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )
    print(
        f"{rows:>9,} rows, {Path(path).stat().st_size / 1e6:5.1f} MB: "
        f"vocabulary and classes {prepared - start:.2f} s, "
        f"shuffled epoch {epoch:.2f} s, peak memory {peak:.1f} MB"
    )


def load(library: str) -> None:
    torch, data = importlib.import_module(library), importlib.import_module(f"{library}.utils.data")
    for shape, size, batches in (((3, 224, 224), 32, 40), ((784,), 32, 1000)):
        samples = [torch.rand(shape)] * size * batches
        loader = data.DataLoader(samples, size, num_workers=1, persistent_workers=True)
        times = []
        for _ in range(3):
            start = time.perf_counter()
            for batch in loader:
                batch.sum()
            times.append((time.perf_counter() - start) / batches)
        print(f"{library}: batches of {[size, *shape]} from one worker, {min(times) * 1e3:.2f} ms each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["stream", "davy", "torch"], help="stream, davy or torch")
    parser.add_argument(
        "--rows", type=int, default=200_000, help="of the smaller file; half are held to shuffle"
    )
    parser.add_argument("--one", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        return stream(*args.one) if len(args.one) == 2 else load(*args.one)
    for part in args.parts:
        if part != "stream":
            subprocess.run([sys.executable, __file__, "--one", part], check=True)
            continue
        with tempfile.TemporaryDirectory() as folder:
            for rows in (args.rows, 10 * args.rows):
                write(path := Path(folder, "rows.tsv"), rows)
                subprocess.run(
                    [sys.executable, __file__, "--one", str(path), str(args.rows // 2)], check=True
                )


if __name__ == "__main__":
    main()

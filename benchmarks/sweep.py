"""Times many small cases on davy and on PyTorch, and prints a Markdown table with the worst first.

A script hands `main` its cases by name. A case takes the framework and returns a step: a function of no
arguments that gives a tensor or several. Each framework has a process of its own, seeded alike before each
case, and they take turns. A case counts only if both compute the same numbers.
"""

from __future__ import annotations

import argparse
import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sides import Process

Step = Callable[[], Any]
Case = Callable[[Any], Step]

ROUNDS, ROUND_SECONDS = 5, 0.015
# A turn times this many cases, so that they share the wait before it.
GROUP = 8
# Steps are timed in runs of about this length, so that reading the clock does not count.
RUN_SECONDS = 2e-4
SAMPLES, TOLERANCE, NARROW_TOLERANCE = 251, 2e-3, 4e-2


def summary(result: Any) -> list[dict[str, Any]]:
    """The shape, the type and evenly spaced elements of each tensor in a step's result."""
    if isinstance(result, (tuple, list)):
        return [entry for part in result for entry in summary(part)]
    flat = result.detach().reshape(-1)
    values = flat[:: flat.numel() // SAMPLES | 1].double().tolist()
    return [{"shape": list(result.shape), "dtype": str(result.dtype).split(".")[-1], "values": values}]


def agree(ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> bool:
    def same(a: dict[str, Any], b: dict[str, Any]) -> bool:
        if (a["shape"], a["dtype"]) != (b["shape"], b["dtype"]):
            return False
        share = NARROW_TOLERANCE if b["dtype"].endswith("float16") else TOLERANCE * ("float" in b["dtype"])
        expected = np.array(b["values"])
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        return np.allclose(a["values"], expected, rtol=0, atol=share * largest, equal_nan=True)

    return len(ours) == len(theirs) and all(map(same, ours, theirs))


def seconds_per_step(step: Step) -> float:
    def run(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        return (time.perf_counter() - start) / count

    step()  # wakes the threads and fills the caches
    end = time.perf_counter() + ROUND_SECONDS
    times = [run(1)]
    count = max(1, int(RUN_SECONDS / times[0]))
    while time.perf_counter() < end or len(times) < 2:
        times.append(run(count))
    return statistics.median_low(times)


def serve(cases: Mapping[str, Case], framework: str) -> None:
    """Answers one request a line: names load those cases, and no names time the loaded ones."""
    torch = importlib.import_module(framework)
    steps: list[Step] = []
    for names in map(json.loads, sys.stdin):
        reply: list[Any] = []
        if names:
            steps.clear()
            for name in names:
                torch.manual_seed(0)
                steps.append(cases[name](torch))
                reply.append(summary(steps[-1]()))
        else:
            reply = [seconds_per_step(step) for step in steps]
        print(json.dumps(reply), flush=True)


def measure(names: list[str]) -> Iterator[tuple[str, bool, float, float]]:
    """Each case's name, whether the results agree, and PyTorch's and davy's milliseconds."""
    sides = [Process([sys.argv[0], "--serve", framework]) for framework in ("torch", "davy")]
    for start in range(0, len(names), GROUP):
        group = names[start : start + GROUP]
        for side in sides:
            side.send(group)
        theirs, ours = (side.receive() for side in sides)
        rounds = 1e3 * np.array([[side.ask() for side in sides] for _ in range(ROUNDS)])
        # The machine's speed drifts, so both times come from the round with the median ratio.
        middle = np.argsort(rounds[:, 0] / rounds[:, 1], axis=0)[ROUNDS // 2]
        for i, name in enumerate(group):
            yield name, agree(ours[i], theirs[i]), *rounds[middle[i], :, i].tolist()


def main(cases: Mapping[str, Case], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("filters", nargs="*", help="time only the cases whose names contain one of these")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the times to this file")
    parser.add_argument("--serve", choices=["torch", "davy"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(cases, arguments.serve)

    names = [name for name in cases if any(part in name for part in arguments.filters or [""])]
    if not names:
        parser.error(f"no case's name contains {' or '.join(arguments.filters)}")
    measured = list(measure(names))
    rows = [(theirs / ours, name, theirs, ours) for name, right, theirs, ours in measured if right]
    rows.sort()
    print("| Case | PyTorch, ms | davy, ms | Speed-up |\n|---|--:|--:|--:|")
    for ratio, name, theirs, ours in rows:
        print(f"| {name} | {theirs:.3g} | {ours:.3g} | {ratio:.2f}x |")
    if rows:
        print(f"| Geometric mean of {len(rows)} | | | {statistics.geometric_mean(r[0] for r in rows):.2f}x |")
    if arguments.json:
        records = [{"name": name, "torch_ms": theirs, "davy_ms": ours} for _, name, theirs, ours in rows]
        arguments.json.write_text(json.dumps(records, indent=1) + "\n")
    if wrong := [name for name, right, *_ in measured if not right]:
        sys.exit(f"the results differ from PyTorch's in: {', '.join(wrong)}")

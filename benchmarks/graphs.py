"""Measures the executor: independent branches on two threads, memory along a chain, and huge graphs."""

from __future__ import annotations

import multiprocessing
import resource
import time
import timeit
from collections.abc import Callable
from typing import Any

import davy
from davy import Tensor, nn


class Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


def exported(function: Callable[..., Tensor], *inputs: Tensor) -> Any:
    return davy.export.export(Function(function), inputs).module()


def chain(x: Tensor, length: int) -> Tensor:
    """Running sums down the columns cannot be fused, so each link is a kernel and a buffer."""
    for _ in range(length):
        x = x.cumsum(0)
    return x


def branches() -> None:
    def branch(x: Tensor) -> Tensor:
        for _ in range(100):
            x = x.softmax(1).tanh()
        return x

    def seconds(threads: int, run: Callable[[], object]) -> float:
        davy.set_num_threads(threads)
        return min(timeit.repeat(run, number=5, repeat=60)) / 5

    x, y = davy.randn(2, 64, 128)
    one, two = exported(branch, x), exported(lambda x, y: branch(x) + branch(y), x, y)
    for name, run in [("one branch", lambda: one(x)), ("two branches", lambda: two(x, y))]:
        alone, together = seconds(1, run), seconds(2, run)
        print(f"{name}: {1e3 * alone:.2f} ms on 1 thread, {1e3 * together:.2f} on 2: {alone / together:.2f}x")


def peak_megabytes(length: int) -> float:
    x = davy.zeros(2, 2**20)
    exported(lambda x: chain(x, length), x)(x)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def memory() -> None:
    for length in (10, 100, 1000):
        with multiprocessing.get_context("spawn").Pool(1) as process:
            print(f"{length} links of 8 MiB: peak {process.apply(peak_megabytes, [length]):.0f} MiB")


def scaling() -> None:
    x = davy.zeros(4)
    for nodes in (10_000, 100_000, 1_000_000):
        marks = [time.perf_counter()]
        program = exported(lambda x, nodes=nodes: chain(x, nodes), x)
        for _ in range(2):
            marks.append(time.perf_counter())
            program(x)
        marks.append(time.perf_counter())
        del program
        marks.append(time.perf_counter())
        stages = zip(["record", "first run", "run", "drop"], marks, marks[1:], strict=False)
        costs = ", ".join(f"{stage} {1e6 * (end - start) / nodes:.2f}" for stage, start, end in stages)
        print(f"{nodes} nodes, in microseconds per node: {costs}")


if __name__ == "__main__":
    memory()
    branches()
    scaling()

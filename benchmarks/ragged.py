"""Measures what one sequence of 10,000 tokens costs among 1,000 of 10, forward and backward.

The batch then has twice the tokens. Padded, it would have a thousand times as many.
"""

from __future__ import annotations

import time
from collections.abc import Callable

import davy
from davy import Tensor, nn, ragged
from davy.ragged import Ragged

WIDTH = 128
SHORT, EVEN, SKEWED = [10] * 1000, [20] * 1000, [10] * 500 + [10_000] + [10] * 500


def seconds(op: Callable[[Ragged], Tensor | Ragged], batches: list[list[int]]) -> list[float]:
    """The best of three calls for each batch. They take turns, so that noise falls on all alike."""
    inputs = [
        Ragged.from_lengths(davy.randn(sum(lengths), WIDTH, requires_grad=True), davy.tensor(lengths))
        for lengths in batches
    ]

    def once(x: Ragged) -> float:
        start = time.perf_counter()
        result = op(x)
        rows = result.values if isinstance(result, Ragged) else result
        davy.autograd.grad(rows, x.values, rows.detach())
        return time.perf_counter() - start

    return [min(times) for times in zip(*([once(x) for x in inputs] for _ in range(3)), strict=True)]


def main() -> None:
    conv, lstm = nn.Conv1d(WIDTH, WIDTH, 3), nn.LSTM(WIDTH, WIDTH)
    ops: dict[str, Callable[[Ragged], Tensor | Ragged]] = {
        "pool mean": lambda x: ragged.pool(x, "mean"),
        "pool max": lambda x: ragged.pool(x, "max"),
        "softmax": ragged.softmax,
        "conv": lambda x: ragged.conv(x, conv.weight, conv.bias),
        "expand": lambda x: ragged.expand(ragged.pool(x, "last"), x),
        "concat": lambda x: ragged.concat([x, x]),
        "slice": lambda x: ragged.slice(x, 1),
        "reverse": ragged.reverse,
        "LSTM": lambda x: lstm(x)[0],
    }
    print(f"{'ms':10} {'1,000 x 10':>11} {'1,000 x 20':>11} {'+ 10,000':>11} {'/ 1,000 x 20':>13}")
    for name, op in ops.items():
        short, even, skewed = (1000 * each for each in seconds(op, [SHORT, EVEN, SKEWED]))
        print(f"{name:10} {short:11.1f} {even:11.1f} {skewed:11.1f} {skewed / even:13.2f}")


if __name__ == "__main__":
    main()

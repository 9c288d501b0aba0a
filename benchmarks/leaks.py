"""The resident memory of a process along 100,000 training steps, eager and compiled."""

from __future__ import annotations

import gc
import resource
from typing import Any

import davy
from davy import nn

STEPS = 100_000


class Doubled(davy.autograd.Function):
    """It keeps its own result, which makes a cycle."""

    @staticmethod
    def forward(ctx: Any, x: davy.Tensor) -> davy.Tensor:
        result = ctx.result = x * 2
        return result

    @staticmethod
    def backward(ctx: Any, grad: davy.Tensor) -> davy.Tensor:
        return grad * 2


def resident_mebibytes() -> float:
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * resource.getpagesize() / 2**20


def step(model: Any, optimizer: davy.optim.Optimizer, rows: int) -> None:
    scores = model(davy.randint(50, (rows, 8)))
    loss = nn.functional.cross_entropy(Doubled.apply(scores), davy.randint(4, (rows,)))
    loss.register_hook(lambda grad: grad * davy.ones_like(loss))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def main() -> None:
    for compiled in (False, True):
        layers = [
            nn.Embedding(50, 8),
            nn.Conv1d(8, 8, 3),
            nn.BatchNorm1d(8),
            nn.GELU(),
            nn.Dropout(),
            nn.Flatten(),
        ]
        model = nn.Sequential(*layers, nn.Linear(48, 4))
        optimizer, sizes = davy.optim.AdamW(model.parameters()), []
        wrapped = davy.compile(model) if compiled else model
        for number in range(1, STEPS + 1):
            # The size of the batch varies, and one in fifty is large enough for `compile` to plan it.
            step(wrapped, optimizer, 2 + number % 31 if number % 50 else 600 + number % 211)
            if number % (STEPS // 5) == 0:
                # Python leaves the cycles that it has once found in use to its rare full collections.
                gc.collect()
                sizes.append(f"{resident_mebibytes():.1f}")
        print(f"{'compiled' if compiled else 'eager'}, MiB after each fifth:", *sizes)


if __name__ == "__main__":
    main()

"""Runs one workload in several processes that take turns, each with its own framework and mode."""

from __future__ import annotations

import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

ROUNDS, ROUND_SECONDS, TOLERANCE = 7, 0.2, 2e-3
# With glibc's defaults, PyTorch spends much of some workloads faulting in blocks that it has just freed.
PATIENT_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33)}


class Process:
    """A Python process that answers one line of JSON with another."""

    def __init__(self, arguments: Sequence[str], settings: dict[str, str] = PATIENT_MALLOC) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        self.arguments, pipe = arguments, subprocess.PIPE
        self.process = subprocess.Popen(
            [sys.executable, *arguments], stdin=pipe, stdout=pipe, text=True, env=environment | settings
        )

    def send(self, request: Any) -> None:
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def receive(self) -> Any:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline() or sys.exit(f"failed: {' '.join(self.arguments)}"))

    def ask(self, *request: Any) -> Any:
        time.sleep(0.05)  # lets the other side's spinning threads park
        self.send(request)
        return self.receive()

    def close(self) -> None:
        self.process.communicate()


def start(framework: str, mode: str = "eager", settings: dict[str, str] = PATIENT_MALLOC) -> Process:
    launcher = [] if framework == "torch" else ["-m", "davy", "run"]
    return Process([*launcher, __file__, mode], settings)


def race(
    module: str, name: str, sides: Sequence[Process], rounds: int = ROUNDS, tolerance: float = TOLERANCE
) -> dict[str, list[float]]:
    """Each side's milliseconds, and its speed-up over the first, whose numbers all must compute."""
    for side in sides:
        side.send(["load", module, name])
    theirs, *ours = (np.array(side.receive()) for side in sides)
    if not np.abs(np.array(ours) - theirs).max() <= tolerance * np.abs(theirs).max():
        sys.exit(f"{name}: the results differ")
    times = 1e3 * np.array([[side.ask("time") for side in sides] for _ in range(rounds)])
    result = {"ms": np.median(times, axis=0), "speed_up": np.median(times[:, :1] / times, axis=0)}
    print(
        name, *(f"{ms:.3g} ms ({ratio:.2f}x)" for ms, ratio in zip(*result.values(), strict=True)), flush=True
    )
    return {key: values.tolist() for key, values in result.items()}


def _build(module: str, name: str, mode: str) -> Callable[[], Any]:
    import torch

    step = importlib.import_module(module).WORKLOADS[name](
        torch.compile if mode == "compiled" else lambda x: x
    )
    if mode in ("exported", "onnx"):
        return getattr(importlib.import_module("serving"), mode)(step.model, step.inputs)
    return step


def _serve(mode: str) -> None:
    """Answers with whichever framework `torch` names in this process."""
    import torch

    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # exporters and compilers print
    for request, *arguments in map(json.loads, sys.stdin):
        reply: Any
        if request == "load":
            step = _build(*arguments, mode)
            reply = [step().flatten()[:256].tolist() for _ in range(3)]
        elif request == "peak":
            # PyTorch imports much more with its first optimiser, which is no cost of the workload.
            torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
            # Unlike `ru_maxrss`, this does not start at the parent's peak.
            reply = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
        else:
            times: list[float] = []
            end = time.perf_counter() + ROUND_SECONDS
            while (begun := time.perf_counter()) < end or (len(times) < 3 and sum(times) < 1):
                step()
                times.append(time.perf_counter() - begun)
            reply = statistics.median(times)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])

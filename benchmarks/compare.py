"""Times the workloads on davy, eager and compiled, and on eager PyTorch, and prints a Markdown table.

Each of the three has a process of its own, and they take turns. A workload counts only if all compute
the same numbers.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from typing import Any

import numpy as np

ROUNDS, ROUND_SECONDS, TOLERANCE = 7, 0.2, 2e-3
# With glibc's defaults, PyTorch spends much of some workloads faulting in blocks that it has just freed.
PATIENT_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33)}


def serve(compiled: bool) -> None:
    """Answers one request a line, with whichever framework `torch` names in this process."""
    import torch
    from workloads import WORKLOADS

    for request in map(str.strip, sys.stdin):
        reply: Any
        if request == "list":
            reply = list(WORKLOADS)
        elif request in WORKLOADS:
            step = WORKLOADS[request](torch.compile if compiled else lambda model: model)
            reply = [step().detach().flatten()[:256].tolist() for _ in range(3)]
        else:
            times: list[float] = []
            end = time.perf_counter() + ROUND_SECONDS
            while (start := time.perf_counter()) < end or len(times) < 3:
                step()
                times.append(time.perf_counter() - start)
            reply = statistics.median(times)
        print(json.dumps(reply), flush=True)


class Side:
    def __init__(self, launcher: list[str], mode: str) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        command = [sys.executable, *launcher, __file__, "--serve", mode]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, env=environment | PATIENT_MALLOC
        )

    def ask(self, request: str) -> Any:
        assert self.process.stdin and self.process.stdout
        time.sleep(0.05)  # lets the other side's spinning threads park
        print(request, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads; all by default")
    parser.add_argument("--serve", choices=["eager", "compiled"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(arguments.serve == "compiled")

    under_davy, speed_ups = ["-m", "davy", "run"], []
    sides = Side([], "eager"), Side(under_davy, "eager"), Side(under_davy, "compiled")
    print("| Workload | PyTorch, ms | davy, ms | Speed-up | Compiled, ms | Speed-up |")
    print("|---|--:|--:|--:|--:|--:|")
    known = sides[0].ask("list")
    for name in arguments.names or known:
        if name not in known:
            parser.error(f"the workloads are {', '.join(known)}, not {name}")
        theirs, *ours = (np.array(side.ask(name)) for side in sides)
        if not np.abs(np.array(ours) - theirs).max() <= TOLERANCE * np.abs(theirs).max():
            sys.exit(f"{name}: the results differ from PyTorch's")
        rounds = np.array([[side.ask("time") for side in sides] for _ in range(ROUNDS)])
        ms, (eager, compiled) = (
            1e3 * np.median(rounds, axis=0),
            np.median(rounds[:, :1] / rounds[:, 1:], axis=0),
        )
        speed_ups.append([eager, compiled])
        print(
            f"| {name} | {ms[0]:.3g} | {ms[1]:.3g} | {eager:.2f}x | {ms[2]:.3g} | {compiled:.2f}x |",
            flush=True,
        )
    eager, compiled = np.exp(np.log(speed_ups).mean(axis=0))
    print(f"| Geometric mean | | | {eager:.2f}x | | {compiled:.2f}x |")


if __name__ == "__main__":
    main()

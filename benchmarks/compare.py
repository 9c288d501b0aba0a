"""Times the workloads on davy and on PyTorch, in alternating rounds, and prints a Markdown table.

Each framework has a process of its own. A workload counts only if both compute the same numbers.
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


def serve() -> None:
    """Answers one request a line, with whichever framework `torch` names in this process."""
    from workloads import WORKLOADS

    for request in map(str.strip, sys.stdin):
        reply: Any
        if request == "list":
            reply = list(WORKLOADS)
        elif request in WORKLOADS:
            step = WORKLOADS[request]()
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
    def __init__(self, *launcher: str) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        command = [sys.executable, *launcher, __file__, "--serve"]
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
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve()

    sides, speed_ups = (Side("-m", "davy", "run"), Side()), []
    print("| Workload | davy, ms | PyTorch, ms | Speed-up | Range |\n|---|--:|--:|--:|--:|")
    known = sides[0].ask("list")
    for name in arguments.names or known:
        if name not in known:
            parser.error(f"the workloads are {', '.join(known)}, not {name}")
        ours, theirs = (np.array(side.ask(name)) for side in sides)
        if not np.abs(ours - theirs).max() <= TOLERANCE * np.abs(theirs).max():
            sys.exit(f"{name}: the results differ from PyTorch's")
        rounds = np.array([[side.ask("time") for side in sides] for _ in range(ROUNDS)])
        (our_ms, their_ms), ratios = 1e3 * np.median(rounds, axis=0), rounds[:, 1] / rounds[:, 0]
        speed_ups.append(float(np.median(ratios)))
        spread = f"{ratios.min():.2f}-{ratios.max():.2f}"
        print(f"| {name} | {our_ms:.3g} | {their_ms:.3g} | {speed_ups[-1]:.2f}x | {spread} |", flush=True)
    print(f"| Geometric mean | | | {statistics.geometric_mean(speed_ups):.2f}x | |")


if __name__ == "__main__":
    main()

"""Checks and times ResNet-50 and GPT-2 training steps on davy's device, PyTorch and `torch.compile`.

Each side has a process of its own, and they run one after another, so each has all of the GPU's memory.
Without a GPU, PyTorch uses the CPU and davy uses XLA's CPU client; pass --small there.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import time
from typing import Any

CASES = [f"{model}/{dtype}" for model in ("resnet50", "gpt2") for dtype in ("float32", "bfloat16")]
CHECKED_STEPS, ROUNDS, ROUND_STEPS = 4, 5, 10
# Of the largest loss, and of its fall over the checked steps, which tests the gradients and the update.
TOLERANCES = {"float32": (2e-3, 0.05), "bfloat16": (2e-2, 0.25)}


def measure(side: str, case: str, small: bool) -> dict[str, Any]:
    """Runs with whichever framework `torch` names in this process."""
    import torch
    from gpu_models import step_of

    device = "cuda" if torch.cuda.is_available() else "xla" if side == "davy" else "cpu"
    step = step_of(case, device, small, torch.compile if side == "compiled" else lambda model: model)
    start = time.perf_counter()
    losses = [step().item() for _ in range(CHECKED_STEPS)]
    times, warm_up = [], time.perf_counter() - start
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for _ in range(ROUND_STEPS):
            loss = step()
        loss.item(), torch.cuda.synchronize() if device == "cuda" else None
        times.append((time.perf_counter() - start) / ROUND_STEPS)
    return {
        "device": torch.cuda.get_device_name() if device == "cuda" else "the CPU",
        "losses": losses,
        "ms": 1e3 * statistics.median(times),
        "warm_up": warm_up,
        "on_host": torch.xla.metrics()["host_ops"] if side == "davy" else {},
    }


def launch(side: str, case: str, small: bool) -> subprocess.CompletedProcess[str]:
    launcher = ["-m", "davy", "run"] if side in ("davy", "h100") else []
    command = [sys.executable, *launcher, __file__, "--side", side, case, *["--small"] * small]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        sys.exit(f"{case}: the side {side} ended with status {result.returncode}")
    return result


def ask(side: str, case: str, small: bool) -> Any:
    return json.loads(launch(side, case, small).stdout.splitlines()[-1])


def check(case: str, ours: Any, theirs: Any) -> None:
    if ours["device"] != theirs["device"]:
        sys.exit(f"davy runs on {ours['device']}, but PyTorch on {theirs['device']}")
    if ours["on_host"]:
        sys.exit(f"{case}: these ops ran on the host: {ours['on_host']}")
    (of_loss, of_fall), got, wanted = TOLERANCES[case.split("/")[1]], ours["losses"], theirs["losses"]
    fall, wanted_fall = got[0] - got[-1], wanted[0] - wanted[-1]
    close = all(abs(a - b) <= of_loss * max(wanted) for a, b in zip(got, wanted, strict=True))
    if not (close and abs(fall - wanted_fall) <= of_fall * abs(wanted_fall)):
        sys.exit(f"{case}: the losses are {got}, but PyTorch's are {wanted}")


def compare(cases: list[str], small: bool, with_compile: bool) -> None:
    print("| Step | PyTorch, ms | Compiled, ms | davy, ms | Over eager | Over compiled | davy's start, s |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for case in cases:
        eager, ours = ask("eager", case, small), ask("davy", case, small)
        check(case, ours, eager)
        compiled = ask("compiled", case, small)["ms"] if with_compile else float("nan")
        cells = [f"{ms:.3g}" for ms in (eager["ms"], compiled, ours["ms"])]
        cells += [f"{ms / ours['ms']:.2f}x" for ms in (eager["ms"], compiled)] + [f"{ours['warm_up']:.1f}"]
        print(f"| {case} | {' | '.join('' if 'nan' in cell else cell for cell in cells)} |", flush=True)
    print(f"\nOn {ours['device']}. The start is the first {CHECKED_STEPS} steps, with their compilations.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; all by default")
    parser.add_argument("--small", action="store_true", help="tiny models, to try the benchmark on a CPU")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument(
        "--h100", action="store_true", help="only compile for an H100; needs davy[cuda] but no GPU"
    )
    parser.add_argument("--side", choices=["eager", "compiled", "davy", "h100"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"the cases are {', '.join(CASES)}, not {unknown.pop()}")
    cases = arguments.cases or CASES
    if arguments.side == "h100":
        from h100 import compile_step

        print(compile_step(cases[0], arguments.small))
    elif arguments.side:
        print(json.dumps(measure(arguments.side, cases[0], arguments.small)))
    elif arguments.h100:
        print("| Step | StableHLO, lines | Compiling, CPU s | Memory, GiB | Library calls |")
        print("|---|--:|--:|--:|---|")
        for case in cases:
            print(launch("h100", case, arguments.small).stdout, end="", flush=True)
    else:
        compare(cases, arguments.small, not arguments.no_compile)


if __name__ == "__main__":
    main()

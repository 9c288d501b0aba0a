"""Times data-parallel training on two single-threaded ranks, against PyTorch's DDP on Gloo.

`--estimates` also times all-reduces, and works out where scaling ends. The tables are docs/distributed.md's.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from sides import PATIENT_MALLOC

ROUNDS, ROUND_SECONDS = 7, 0.25
OVER_TCP = {
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "MPIR_CVAR_NOLOCAL": "1",
}
# Bytes a second, and seconds for one message. Both are assumed.
NETWORKS = {"1 Gbit/s": (1e9 / 8, 1e-4), "10 Gbit/s": (1e10 / 8, 5e-5), "100 Gbit/s": (1e11 / 8, 1e-5)}
MACHINES = (8, 64, 512)


def mean_seconds(step: Callable[[], Any], count: int) -> float:
    step()
    begun = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - begun) / count


def time_steps(name: str) -> dict[str, Any]:
    """Takes turns: rank 0 alone, both ranks without communication, and both with it."""
    import torch
    import torch.distributed as dist
    from workloads import WORKLOADS

    models = []

    def share(model: Any) -> Any:
        models.append(model)
        return torch.nn.parallel.DistributedDataParallel(model)

    plain, shared = WORKLOADS[name](lambda model: model), WORKLOADS[name](share)
    losses = [shared().item() for _ in range(3)]
    dist.broadcast(guess := torch.tensor(mean_seconds(plain, 3)), 0)
    count = math.ceil(ROUND_SECONDS / guess.item())
    times: dict[str, list[float]] = {"one": [], "apart": [], "two": []}
    for _ in range(ROUNDS):
        for kind, samples in times.items():
            dist.barrier()
            if kind == "one" and dist.get_rank():
                time.sleep((count + 1) * guess.item())
                seconds = 0.0
            else:
                seconds = mean_seconds(shared if kind == "two" else plain, count)
            dist.all_reduce(slowest := torch.tensor(seconds), dist.ReduceOp.MAX)
            samples.append(slowest.item())
    size = sum(parameter.nbytes for parameter in models[0].parameters())
    return {"times": times, "losses": losses, "bytes": size}


def time_all_reduces() -> list[float]:
    """Of 4 bytes and of 32 MiB."""
    import torch
    import torch.distributed as dist

    tensors = {200: torch.zeros(1), 3: torch.zeros(8 << 20)}
    return [
        statistics.median(mean_seconds(lambda x=x: dist.all_reduce(x), count) for _ in range(5))
        for count, x in tensors.items()
    ]


def be_rank(task: str) -> None:
    import torch.distributed as dist

    place = {"rank": int(os.environ["RANK"]), "world_size": 2}
    dist.init_process_group("gloo", f"file://{os.environ['STORE']}", **place)
    result = time_all_reduces() if task == "all_reduce" else time_steps(task)
    if dist.get_rank() == 0:
        print(json.dumps(result))
    dist.destroy_process_group()


def on_two_ranks(framework: str, task: str, settings: dict[str, str] | None = None) -> Any:
    program = [__file__, "--rank", task]
    commands = [[sys.executable, *program]] * 2
    if framework == "davy":
        commands = [[sys.executable, "-m", "davy", "run", "--nproc", "2", *program]]
    with tempfile.TemporaryDirectory() as folder:
        threads = dict.fromkeys(["OMP_NUM_THREADS", "DAVY_NUM_THREADS"], "1")
        meeting = {"STORE": f"{folder}/store", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
        environment = os.environ | PATIENT_MALLOC | threads | meeting | (settings or {})
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        processes = [
            subprocess.Popen(command, env=environment | {"RANK": str(rank)}, **pipes)
            for rank, command in enumerate(commands)
        ]
        outputs = [process.communicate()[0] for process in processes]
    if any(process.returncode for process in processes):
        sys.exit(f"{task} failed on {framework}")
    return json.loads(outputs[0])


def compare(name: str) -> dict[str, Any]:
    results = {framework: on_two_ranks(framework, name) for framework in ("torch", "davy")}
    if not all(
        math.isclose(*pair, rel_tol=2e-3)
        for pair in zip(*(r["losses"] for r in results.values()), strict=True)
    ):
        sys.exit(f"{name}: the losses differ")
    for framework, result in results.items():
        times = result["times"]
        gains = (
            statistics.median(2 * one / both for one, both in zip(times["one"], times[kind], strict=True))
            for kind in ("two", "apart")
        )
        cells = [f"{1e3 * statistics.median(times[kind]):.1f}" for kind in ("one", "two")]
        print(
            f"| `{name}` | {framework} | {' | '.join([*cells, *(f'{gain:.2f}x' for gain in gains)])} |",
            flush=True,
        )
    return results["davy"]


def estimate(results: dict[str, dict[str, Any]]) -> None:
    sides = {"davy, shared memory": ("davy", {}), "davy, TCP": ("davy", OVER_TCP), "Gloo, TCP": ("torch", {})}
    measured = {
        title: on_two_ranks(framework, "all_reduce", settings)
        for title, (framework, settings) in sides.items()
    }
    print("\n| All-reduce | 4 bytes, µs | 32 MiB, ms |\n|---|--:|--:|")
    for title, (small, large) in measured.items():
        print(f"| {title} | {1e6 * small:.0f} | {1e3 * large:.1f} |")
    call, large = measured["davy, TCP"]
    print(
        f"\n| Workload | Network | {' | '.join(f'{n} machines' for n in MACHINES)} |\n|---|---|--:|--:|--:|"
    )
    for name, result in results.items():
        step, size = statistics.median(result["times"]["one"]), result["bytes"]
        # docs/distributed.md explains the terms.
        buckets = 1 + math.ceil(max(size - 2**20, 0) / (25 << 20))
        for network, (rate, latency) in NETWORKS.items():
            cells = []
            for count in MACHINES:
                waits = buckets * (call + 3 * math.log2(count) * latency)
                exchange = waits + 2 * (count - 1) / count * size / min(rate, (32 << 20) / large)
                cells.append(f"{count * step / (step + exchange):.3g}x, {1e3 * exchange:.2g} ms")
            print(f"| `{name}`, {size / 1e6:.1f} MB | {network} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=["gpt_train"], help="training workloads of workloads.py"
    )
    parser.add_argument("--estimates", action="store_true")
    parser.add_argument("--rank", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.rank:
        return be_rank(arguments.rank)
    print("| Workload | | One rank, ms | Two, ms | Samples a second | With no communication |")
    print("|---|---|--:|--:|--:|--:|")
    results = {name: compare(name) for name in arguments.workloads}
    if arguments.estimates:
        estimate(results)
    return None


if __name__ == "__main__":
    main()

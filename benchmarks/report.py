"""Measures davy, and rewrites the figures of docs/performance.md and its chart.

Each part's measurements are kept in target/benchmarks, so that one part can be measured again alone.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import platform
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import chart
import compare
import sides

HERE = Path(__file__).resolve().parent
PAGE, STORE = HERE.parent / "docs" / "performance.md", HERE.parent / "target" / "benchmarks"
# A step that moves fewer bytes than this can keep them in a cache.
CACHED_BYTES = 32 << 20
# From here a ratio prints as 1.00x.
LEVEL = 0.995


def machine() -> dict[str, Any]:
    limits = subprocess.check_output(["cargo", "run", "--quiet", "--release", "-p", "limits"], cwd=HERE)
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    cpu = f"{fields.get('model name', platform.machine())}, family {fields.get('cpu family', 'unknown')}"
    versions = {name: version(name) for name in ("torch", "onnxruntime", "transformers")}
    cores = len(os.sched_getaffinity(0))
    return json.loads(limits) | versions | {"cpu": cpu, "cores": cores, "python": platform.python_version()}


def sweep(script: str) -> Any:
    file = STORE / f"{script}.json"
    subprocess.run([sys.executable, HERE / f"{script}.py", "--json", file], check=True)
    return json.loads(file.read_text())


def memory() -> dict[str, list[float]]:
    """Each framework's peak in three steps, less its peak before. The allocators keep their defaults."""
    peaks = {}
    for name in compare.TRAINING:
        started = [sides.start(framework, settings={}) for framework in ("torch", "davy")]
        before = ask_all(started, "peak")
        ask_all(started, "load", "workloads", name)
        peaks[name] = [peak - base for peak, base in zip(ask_all(started, "peak"), before, strict=True)]
        for side in started:
            side.close()
    return peaks


def ask_all(processes: Sequence[sides.Process], *request: Any) -> list[Any]:
    for process in processes:
        process.send(request)
    return [process.receive() for process in processes]


def threads() -> dict[str, Any]:
    cores = len(os.sched_getaffinity(0))
    counts = [cores, 1, 2 * cores, 8 * cores]
    started = [sides.start("davy", settings={"DAVY_NUM_THREADS": str(count)}) for count in counts]
    names = ["actor_train", "gpt_train", "resnet_train", "gpt_decode"]
    results = {name: sides.race("workloads", name, started, rounds=3, tolerance=0) for name in names}
    for side in started:
        side.close()
    return {"counts": counts, "results": results}


PARTS: dict[str, Callable[[], Any]] = {
    "machine": machine,
    "demands": lambda: importlib.import_module("demands").measure(),
    **{name: partial(compare.measure, contest) for name, contest in compare.CONTESTS.items()},
    **{script: partial(sweep, script) for script in ("shapes", "ops", "rare_ops")},
    "memory": memory,
    "threads": threads,
}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def eager_rows(data: dict[str, Any]) -> Iterator[list[str]]:
    for name, result in data["eager"].items():
        (theirs, eager, compiled), (_, *ratios) = result["ms"], result["speed_up"]
        demand, limits = data["demands"][name], data["machine"]
        moved = demand["bytes"] if demand["bytes"] > CACHED_BYTES else 0
        least = 1e3 * max(demand["operations"] / limits["operations"], moved / limits["bytes"])
        share = f"{least / min(eager, compiled):.0%}" if name not in compare.SMALL else ""
        yield [
            name,
            figure(theirs),
            figure(eager),
            f"{ratios[0]:.2f}x",
            figure(compiled),
            f"{ratios[1]:.2f}x",
            share,
        ]
    means = [
        statistics.geometric_mean(r["speed_up"][side] for r in data["eager"].values()) for side in (1, 2)
    ]
    yield ["Geometric mean", "", "", f"{means[0]:.2f}x", "", f"{means[1]:.2f}x", ""]


def pairs(peer: str, results: dict[str, Any]) -> str:
    rows = ([name, *map(figure, r["ms"]), f"{r['speed_up'][1]:.2f}x"] for name, r in results.items())
    return table(["Workload", f"{peer}, ms", "davy, ms", "Speed-up"], rows)


def sweep_row(title: str, cases: list[dict[str, Any]]) -> list[str]:
    ratios = [case["torch_ms"] / case["davy_ms"] for case in cases]
    spread = min(ratios), statistics.geometric_mean(ratios), max(ratios)
    return [title, str(len(cases)), *(f"{ratio:.2f}x" for ratio in spread)]


def losses(data: dict[str, Any]) -> Iterator[tuple[float, str, str]]:
    peers = {
        "eager": "PyTorch",
        "compiled": "`torch.compile`",
        "onnx": "ONNX Runtime",
        "transformers": "PyTorch",
    }
    for contest, peer in peers.items():
        yield from ((min(result["speed_up"][1:]), name, peer) for name, result in data[contest].items())
    for case in data["shapes"]:
        yield case["torch_ms"] / case["davy_ms"], case["name"], "PyTorch"


def op_losses(cases: list[dict[str, Any]]) -> str:
    ratios: dict[str, dict[str, float]] = {}
    for case in cases:
        expression, _, size = case["name"].rpartition(", ")
        ratios.setdefault(expression, {})[size] = case["torch_ms"] / case["davy_ms"]
    worst_first = sorted(ratios.items(), key=lambda item: min(item[1].values()))
    rows = (
        [f"`{expression}`", *(f"{by_size[size]:.2f}x" for size in ("small", "medium", "large"))]
        for expression, by_size in worst_first
        if min(by_size.values()) < LEVEL
    )
    return table(["Expression", "Small", "Medium", "Large"], rows)


def sections(data: dict[str, Any]) -> dict[str, str]:
    about, shapes, counts = data["machine"], data["shapes"], data["threads"]["counts"]
    sweeps = {
        "Matrix products": [case for case in shapes if case["name"].startswith("gemm/")],
        "Convolutions": [case for case in shapes if case["name"].startswith("conv/")],
        "Common ops": data["ops"],
        "Rarer ops and types": data["rare_ops"],
    }
    header = [
        "Workload",
        "PyTorch, ms",
        "davy, ms",
        "Speed-up",
        "Compiled, ms",
        "Speed-up",
        "Share of the limit",
    ]
    return {
        "machine": (
            f"{about['cores']} cores ({about['cpu']}), which reach {about['operations'] / 1e9:.0f} GFLOP/s "
            f"and read {about['bytes'] / 1e9:.0f} GB/s.\n"
            f"Python {about['python']}, PyTorch {about['torch']}, "
            f"ONNX Runtime {about['onnxruntime']} and transformers {about['transformers']}."
        ),
        "eager": table(header, eager_rows(data)),
        "compiled": pairs("`torch.compile`", data["compiled"]),
        "onnx": pairs("ONNX Runtime", data["onnx"]),
        "transformers": pairs("PyTorch", data["transformers"]),
        "sweeps": table(
            ["Sweep", "Cases", "Worst", "Geometric mean", "Best"], map(sweep_row, sweeps, sweeps.values())
        ),
        "losses": table(
            ["Case", "Against", "Speed"],
            ([name, peer, f"{ratio:.2f}x"] for ratio, name, peer in sorted(losses(data)) if ratio < LEVEL),
        ),
        "common_losses": op_losses(data["ops"]),
        "rare_losses": op_losses(data["rare_ops"]),
        "memory": table(
            ["Workload", "PyTorch, MiB", "davy, MiB"],
            ([name, *(f"{peak:.0f}" for peak in peaks)] for name, peaks in data["memory"].items()),
        ),
        "threads": table(
            ["Workload", *(f"On {count}, ms" for count in counts)],
            ([name, *map(figure, result["ms"])] for name, result in data["threads"]["results"].items()),
        ),
    }


def write(data: dict[str, Any]) -> None:
    texts = sections(data)
    marked = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    PAGE.write_text(marked.sub(lambda m: f"<!-- {m[1]} -->\n{texts[m[1]]}\n<!-- end -->", PAGE.read_text()))
    speed_ups = {name: result["speed_up"][1:] for name, result in data["eager"].items()}
    PAGE.with_name("speed.svg").write_text(chart.draw(speed_ups, ["davy", "davy, compiled"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; all by default")
    names = parser.parse_args().parts or list(PARTS)
    if unknown := set(names) - set(PARTS):
        parser.error(f"there is no part called {', '.join(unknown)}")
    STORE.mkdir(parents=True, exist_ok=True)
    files = {name: STORE / f"{name}.json" for name in PARTS}
    for name in names:
        files[name].write_text(json.dumps(PARTS[name]()))
    if missing := [name for name, file in files.items() if not file.exists()]:
        sys.exit(f"the page is written once these are measured too: {', '.join(missing)}")
    write({name: json.loads(file.read_text()) for name, file in files.items()})


if __name__ == "__main__":
    main()

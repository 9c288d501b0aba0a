"""Times workloads side by side. `report.py` makes docs/performance.md from these same runs."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, NamedTuple

import sides

SMALL = ["tiny_ops", "tiny_autograd"]
INFERENCE = ["actor_infer", "resnet18_infer", "encoder_infer", "gpt_decode"]
TRAINING = ["actor_train", "text_cnn_train", "bilstm_train", "gpt_train", "resnet_train"]
KERNELS = ["matmul_1024", "pointwise_chain", "cat_and_transpose"]


class Contest(NamedTuple):
    module: str
    names: list[str]
    # Each a framework and a mode. Speed-ups are over the first.
    sides: list[tuple[str, str]]
    rounds: int = sides.ROUNDS


CONTESTS = {
    "eager": Contest(
        "workloads",
        SMALL + INFERENCE + TRAINING + KERNELS,
        [("torch", "eager"), ("davy", "eager"), ("davy", "compiled")],
    ),
    "compiled": Contest(
        "workloads", [*INFERENCE, *TRAINING, "pointwise_chain"], [("torch", "compiled"), ("davy", "compiled")]
    ),
    "onnx": Contest("workloads", INFERENCE, [("torch", "onnx"), ("davy", "exported")], 11),
    "transformers": Contest(
        "language",
        ["distilgpt2", "smollm2", "smollm2_bfloat16", "distilbert_8x32", "distilbert_8x64"],
        [("torch", "eager"), ("davy", "eager")],
        5,
    ),
}


def measure(contest: Contest, names: Sequence[str] = ()) -> dict[str, Any]:
    started = [sides.start(*side) for side in contest.sides]
    results = {
        name: sides.race(contest.module, name, started, contest.rounds) for name in names or contest.names
    }
    for side in started:
        side.close()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads; all by default")
    parser.add_argument("--against", choices=CONTESTS, default="eager", help="what davy is compared with")
    arguments = parser.parse_args()
    contest = CONTESTS[arguments.against]
    if unknown := set(arguments.names) - set(contest.names):
        parser.error(f"the workloads are {', '.join(contest.names)}, not {', '.join(unknown)}")
    print("workload", *(" ".join(side) for side in contest.sides), sep=", ")
    measure(contest, arguments.names)


if __name__ == "__main__":
    main()

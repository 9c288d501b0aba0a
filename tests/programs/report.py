"""Runs a program's cases, and prints what each returns, or how it failed, as one line of JSON."""

import json
import sys
import traceback

import torch

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def thinned(value):
    if not isinstance(value, torch.Tensor):
        return value.tolist()
    flat = value.detach().flatten()
    return {"form": [str(value.dtype), *value.shape], "some": flat[:: max(1, len(flat) // 100)].tolist()}


def main():
    results, out, sys.stdout = {"framework": torch.__name__}, sys.stdout, sys.stderr
    for name in sys.argv[1:] or CASES:
        torch.manual_seed(0)
        try:
            results[name] = CASES[name]()
        except Exception:
            results[name] = {"failure": traceback.format_exc()}
    print(json.dumps(results, default=thinned), file=out)

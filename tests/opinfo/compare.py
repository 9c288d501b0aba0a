"""Compares davy with PyTorch on PyTorch's operator database, and prints each difference."""

import argparse
import faulthandler
import gc
import os
import random
import warnings

import numpy as np
import torch
from calls import leaves
from differences import is_explained
from trials import FACTORED, UNSET, trials

import davy

SAMPLE_SIZE = 200
OUT_OF_SCOPE = (
    "torch.",
    "jiterator",
    "sparse.",
    "to_sparse",
    "chalf",
    "hash_tensor",
    "max_pool2d_with_indices_backward",
    "grid_sampler",
    "native_dropout_backward",
)
# Among equal elements, any index is right.
TIED = ("sort", "argsort", "topk", "kthvalue", "median", "nanmedian", "mode")
TOLERANCES = {"float16": 1e-2, "bfloat16": 4e-2, "float32": 2e-4, "complex64": 2e-4}
WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}


def entries():
    # The import makes a great many objects, none of which is garbage.
    gc.disable()
    from torch.testing._internal.common_methods_invocations import op_db

    gc.freeze()
    gc.enable()
    for entry in op_db:
        place, _, name = entry.name.rpartition(".")
        is_private = entry.name.startswith("_") and not entry.name.startswith("__")
        if not (
            is_private
            or entry.name.startswith(OUT_OF_SCOPE)
            or (place == "masked" and name not in davy.masked.__all__)
        ):
            yield entry


def outcome(lib, program, call):
    """The names of the results' types, and the results as arrays."""

    def described(value):
        if not isinstance(value, lib.Tensor):
            return type(value).__name__, np.asarray(0 if value is None else value)
        array = (value.float() if value.dtype == lib.bfloat16 else value).numpy(force=True)
        return str(value.dtype).removeprefix("torch."), array

    pairs = [described(value) for value in leaves(program(lib, call))]
    return [kind for kind, _ in pairs], [array for _, array in pairs]


def _product(name, factors):
    """What the factors multiply out to, and their values in a fixed order."""
    if name.endswith("svd"):
        u, s, v = factors
        rows = v if name == "linalg.svd" else v.swapaxes(-1, -2).conj()
        return [s, (u[..., : s.shape[-1]] * s[..., None, :]) @ rows[..., : s.shape[-1], :]]
    w, *vectors = factors
    return [np.sort(w.real), np.sort(w.imag), *((v * w[..., None, :]) @ np.linalg.pinv(v) for v in vectors)]


def _determined(entry, call, arrays):
    """The part of the results that has only one right value."""
    if arrays and arrays[0].dtype.kind == "U":
        return arrays
    if (
        any(word in entry.name for word in UNSET)
        or call.kwargs.get("dropout_p")
        or call.kwargs.get("sorted") is False
    ):
        return []
    if entry.name in FACTORED:
        return _product(entry.name, arrays)
    if (
        entry.name in TIED
        and not call.kwargs.get("stable")
        and call.args[0].unique().numel() < call.args[0].numel()
    ):
        return arrays[: entry.name != "argsort"]
    return arrays


def _wrong_value(entry, call, kinds, ours, theirs):
    # A gradient is no more precise than the result from which it flows.
    tolerance = max((TOLERANCES.get(kind, 1e-7) for kind in kinds), default=0)
    tolerance *= 10 if "linalg" in entry.name or entry.name in FACTORED else 1
    for index, (a, b) in enumerate(
        zip(_determined(entry, call, ours), _determined(entry, call, theirs), strict=True)
    ):
        if b.dtype.kind in "fc":
            scale = float(np.abs(b[np.isfinite(b)]).max(initial=1e-3))
            wrong = ~np.isclose(a, b, tolerance, tolerance * scale / 10, equal_nan=True)
        else:
            wrong = a != b
        if wrong.any():
            return f"result {index} has {a[wrong][0]} for {b[wrong][0]}"
    return None


def difference(entry, program, call, expected):
    kinds, arrays = outcome(davy, program, call)
    ours, theirs = (
        [(kind, array.shape) for kind, array in zip(*side, strict=True)]
        for side in ((kinds, arrays), expected)
    )
    if ours != theirs:
        return f"{ours} for {theirs}"
    fault = _wrong_value(entry, call, kinds, arrays, expected[1])
    if fault and any(tensor.dtype in WIDER for tensor in call.tensors()):
        # PyTorch may be the one that rounds badly. Then it agrees when it computes in 64 bits.
        _, exact = outcome(torch, program, call.changed(lambda x: x.to(WIDER.get(x.dtype, x.dtype))))
        return _wrong_value(entry, call, kinds, arrays, exact) and fault
    return fault


def check(entry, strict):
    """How many trials were compared, and the first difference in each kind of trial."""
    count, found = 0, {}
    for name, program, call in trials(entry):
        if name in found or (is_explained(entry, name) and not strict):
            continue
        try:
            expected = outcome(torch, program, call)
        except Exception:
            expected = None
        try:
            if expected is None:
                program(davy, call)
            else:
                count += 1
                if fault := difference(entry, program, call, expected):
                    found[name] = f"{fault} in {call}"
        except Exception as error:
            # What PyTorch refuses, davy may refuse or compute, but it must not panic.
            if expected is not None or isinstance(error, davy.InternalError):
                found[name] = f"{error!r} in {call}"
    return count, found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"the entries; by default a sample of {SAMPLE_SIZE}")
    parser.add_argument("--all", action="store_true", help="every entry")
    parser.add_argument("--seed", type=int, default=0, help="chooses the sample")
    parser.add_argument(
        "--strict", action="store_true", help="also make the trials that differences.py explains"
    )
    options = parser.parse_args()
    chosen = [entry for entry in entries() if not options.names or entry.name in options.names]
    if not (options.all or options.names):
        chosen = random.Random(options.seed).sample(chosen, SAMPLE_SIZE)
    faulthandler.enable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    compared = failed = 0
    for entry in chosen:
        count, found = check(entry, options.strict)
        compared, failed = compared + count, failed + bool(found)
        for name, fault in found.items():
            print(f"{entry.full_name}, {name}: {fault}", flush=True)
    print(f"{len(chosen) - failed} of {len(chosen)} entries agree, in {compared} trials", flush=True)
    return int(failed > 0 or compared < len(chosen))


if __name__ == "__main__":
    # Taking the database apart would cost seconds.
    os._exit(main())

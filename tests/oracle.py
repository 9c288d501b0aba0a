"""Runs one piece of code on davy and on PyTorch, and compares what comes out."""

import numpy as np
import pytest
import torch
from arrays import COMPLEX as COMPLEX
from arrays import DTYPES as DTYPES
from arrays import FLOATS as FLOATS
from arrays import INTEGERS as INTEGERS
from arrays import values

import davy

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "complex64": 2e-5}


def plain(value):
    """Tensors of either framework as (dtype name, array) pairs, inside the same containers."""
    if isinstance(value, (torch.Tensor, davy.Tensor)):
        dtype = str(value.dtype).removeprefix("torch.")
        if value.is_meta:
            return ["meta", dtype, *value.shape]
        return _Array(dtype, (value.detach().float() if dtype == "bfloat16" else value).numpy(force=True))
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return str(value) if isinstance(value, (torch.dtype, davy.dtype, torch.device, davy.device)) else value


class _Array:
    def __init__(self, dtype, array):
        self.dtype, self.array = dtype, array


def assert_same(ours, theirs, tolerance=None):
    _compare(plain(ours), plain(theirs), tolerance)


def _compare(ours, theirs, tolerance):
    assert type(ours) is type(theirs)
    if isinstance(theirs, _Array):
        assert (ours.dtype, ours.array.shape) == (theirs.dtype, theirs.array.shape)
        if theirs.array.dtype.kind not in "fc":
            return np.testing.assert_array_equal(ours.array, theirs.array)
        tolerance = TOLERANCES.get(theirs.dtype, 1e-10) if tolerance is None else tolerance
        finite = theirs.array[np.isfinite(theirs.array)]
        # The modulus of a complex number could overflow, and then anything would pass.
        scale = float(np.minimum(np.abs(finite), np.finfo(finite.dtype).max).max(initial=1e-3))
        np.testing.assert_allclose(ours.array, theirs.array, rtol=tolerance, atol=tolerance * scale)
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        _compare(list(ours.values()), list(theirs.values()), tolerance)
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs)
        for a, b in zip(ours, theirs, strict=True):
            _compare(a, b, tolerance)
    else:
        assert ours == (
            pytest.approx(theirs, rel=tolerance, nan_ok=True) if type(theirs) is float else theirs
        )


def _run(framework, program, arrays, order):
    framework.manual_seed(0)
    inputs = [framework.from_numpy(np.array(array)) for array in arrays]
    leaves = [x.requires_grad_() for x in inputs if order and (x.is_floating_point() or x.is_complex())]
    result = program(framework, *inputs)
    seen, outputs = [result], list(result) if isinstance(result, (tuple, list)) else [result]
    for _ in range(order):
        outputs = [y for y in outputs if isinstance(y, framework.Tensor) and y.requires_grad]
        kinds = ["complex128" if y.is_complex() else "float64" for y in outputs]
        seeds = [
            framework.from_numpy(values(*y.shape, dtype=k, seed=9)).to(y.dtype)
            for y, k in zip(outputs, kinds, strict=True)
        ]
        if outputs:
            outputs = framework.autograd.grad(
                outputs, leaves, seeds, True, len(seen) < order, materialize_grads=True
            )
        seen.append(outputs or [framework.zeros_like(leaf) for leaf in leaves])
    return seen


def check(program, *arrays, order=1, tolerance=None):
    """`program(framework, *tensors)` gives PyTorch's results, and its derivatives up to `order`."""
    order *= any(np.asarray(array).dtype.kind in "fc" for array in arrays)
    assert_same(_run(davy, program, arrays, order), _run(torch, program, arrays, order), tolerance)


def check_raises(program, *arrays, match=None):
    """`program` raises the class that it raises on PyTorch, with `match` in the message."""
    with pytest.raises(Exception) as theirs:  # noqa: B017, RUF100
        _run(torch, program, arrays, 0)
    with pytest.raises(theirs.type, match=match) as ours:
        _run(davy, program, arrays, 0)
    assert not isinstance(ours.value, davy.InternalError)


def check_meta(program, *arrays):
    """On the meta device, `program` gives the shapes and types that it gives on the CPU."""

    def forms(device):
        result = program(davy, *(davy.from_numpy(np.array(array)).to(device) for array in arrays))
        outputs = result if isinstance(result, (tuple, list)) else [result]
        assert all(y.device.type == device for y in outputs)
        return [(y.shape, y.dtype) for y in outputs]

    assert forms("meta") == forms("cpu")

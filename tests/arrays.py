"""Seeded arrays, apart from the oracle so that a program without PyTorch can use them."""

import numpy as np

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["uint8", "int8", "int16", "int32", "int64"]
COMPLEX = ["complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOATS, *COMPLEX]


def values(*shape, dtype="float64", seed=0, low=None, high=None):
    """A seeded array: normal unless there are bounds, and small whole numbers for integer types."""
    rng = np.random.default_rng([seed, *shape])
    if dtype == "bool" or dtype in INTEGERS:
        low = 0 if dtype in ("bool", "uint8") else -9 if low is None else low
        return np.asarray(rng.integers(low, high or (2 if dtype == "bool" else 10), shape)).astype(dtype)
    parts = rng.standard_normal((2, *shape)) if low is None else rng.uniform(low, high, (2, *shape))
    return np.asarray(parts[0] + 1j * parts[1] if dtype in COMPLEX else parts[0]).astype(dtype)

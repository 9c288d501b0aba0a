"""Sequences of different lengths, packed with no padding, and the ops along them."""

from davy.ragged._ragged import Ragged
from davy.ragged._sequences import concat, conv, expand, mask, pad, pool, reverse, slice, softmax, unpad

__all__ = [
    "Ragged",
    "concat",
    "conv",
    "expand",
    "mask",
    "pad",
    "pool",
    "reverse",
    "slice",
    "softmax",
    "unpad",
]

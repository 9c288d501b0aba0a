"""Causal masks for `scaled_dot_product_attention`."""

from enum import IntEnum
from typing import Self

import davy
from davy import _C, Tensor

__all__ = ["CausalBias", "CausalVariant", "causal_lower_right", "causal_upper_left"]


class CausalVariant(IntEnum):
    """The corner of the scores through which a causal mask's diagonal runs."""

    UPPER_LEFT = 1
    LOWER_RIGHT = 2


class CausalBias(Tensor):
    """A bool mask of `seq_len_q` queries by `seq_len_kv` keys, which remembers how it was made."""

    __torch_function__ = _C._disabled_torch_function_impl
    variant: CausalVariant
    seq_len_q: int
    seq_len_kv: int

    def __new__(cls, variant: CausalVariant, seq_len_q: int, seq_len_kv: int) -> Self:
        if not isinstance(variant, CausalVariant):
            raise AssertionError(f"CausalBias: the variant must be a CausalVariant, not {variant!r}")
        diagonal = seq_len_kv - seq_len_q if variant == CausalVariant.LOWER_RIGHT else 0
        mask = Tensor._make_subclass(cls, davy.ones(seq_len_q, seq_len_kv, dtype=davy.bool).tril(diagonal))
        mask.variant, mask.seq_len_q, mask.seq_len_kv = variant, seq_len_q, seq_len_kv
        return mask


def causal_upper_left(queries: int, keys: int, /) -> CausalBias:
    """The mask under which the first query sees only the first key."""
    return CausalBias(CausalVariant.UPPER_LEFT, queries, keys)


def causal_lower_right(queries: int, keys: int, /) -> CausalBias:
    """The mask under which the last query is the first to see every key."""
    return CausalBias(CausalVariant.LOWER_RIGHT, queries, keys)

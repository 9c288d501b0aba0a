"""Causal masks for `scaled_dot_product_attention`, as plain bool tensors."""

import davy
from davy import Tensor

__all__ = ["causal_lower_right", "causal_upper_left"]


def causal_upper_left(queries: int, keys: int, /) -> Tensor:
    """The mask under which the first query sees only the first key."""
    return davy.ones(queries, keys, dtype=davy.bool).tril()


def causal_lower_right(queries: int, keys: int, /) -> Tensor:
    """The mask under which the last query is the first to see every key."""
    return davy.ones(queries, keys, dtype=davy.bool).tril(keys - queries)

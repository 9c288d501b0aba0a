"""Multi-head attention as a function."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import davy
from davy import Tensor
from davy.nn._ops import dropout, linear, pad, scaled_dot_product_attention
from davy.nn._overridable import overridable

_NAME = "multi-head attention"


def _additive(name: str, mask: Tensor, dtype: davy.dtype) -> Tensor:
    if mask.dtype == davy.bool:
        return davy.zeros_like(mask, dtype=dtype).masked_fill_(mask, -math.inf)
    if not mask.is_floating_point():
        raise AssertionError(f"{_NAME}: {name} must be bool or floating, but is {mask.dtype}")
    return mask


class Heads(NamedTuple):
    """The weights and settings of multi-head attention."""

    num_heads: int
    # One packed matrix, or one each for queries, keys and values.
    in_weights: Sequence[Tensor]
    in_bias: Tensor | None
    out_weight: Tensor
    out_bias: Tensor | None
    bias_k: Tensor | None
    bias_v: Tensor | None
    add_zero_attn: bool
    dropout: float
    batch_first: bool

    def attend(
        self,
        inputs: tuple[Tensor, Tensor, Tensor],
        key_padding_mask: Tensor | None,
        need_weights: bool,
        attn_mask: Tensor | None,
        average_attn_weights: bool,
        is_causal: bool,
        static: tuple[Tensor | None, Tensor | None] = (None, None),
    ) -> tuple[Tensor, Tensor | None]:
        """`static` may hold keys and values that are already projected and split into heads."""
        self._check_inputs(*inputs)
        if is_causal and attn_mask is None:
            raise RuntimeError(f"{_NAME}: is_causal describes attn_mask, which must be given too")
        batched = inputs[0].dim() == 3
        q, k, v = (self._split(part) for part in self._project(*inputs))
        k, v = self._replaced(k, static[0]), self._replaced(v, static[1])
        mask = self._joined_mask(attn_mask, key_padding_mask, q, k.shape[2], batched)
        if appended := (self.bias_k is not None) + self.add_zero_attn:
            k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
            mask = None if mask is None else pad(mask, (0, appended))

        weights = None
        if need_weights:
            scores = (q * (q.shape[3] or 1) ** -0.5) @ k.transpose(2, 3)
            weights = dropout(
                (scores if mask is None else scores + mask.to(scores.dtype)).softmax(-1), self.dropout
            )
            heads = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        elif is_causal and key_padding_mask is None and not appended:
            heads = scaled_dot_product_attention(q, k, v, None, self.dropout, True)
        else:
            heads = scaled_dot_product_attention(q, k, v, mask, self.dropout)

        # Positions lead in memory even with batch_first: a dropout that follows draws in that order.
        output = linear(heads.permute(2, 0, 1, 3).flatten(2), self.out_weight, self.out_bias)
        if not batched:
            return output.squeeze(1), None if weights is None else weights.squeeze(0)
        return output.transpose(0, 1) if self.batch_first else output, weights

    def _check_inputs(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        batch_dim = 0 if self.batch_first else 1
        widths = ([weight.size(1) for weight in self.in_weights] * 3)[:3]
        if query.dim() not in (2, 3) or not query.dim() == key.dim() == value.dim():
            rule = "must all have 2 or all have 3 dimensions"
        elif widths != [query.size(-1), key.size(-1), value.size(-1)]:
            rule = f"must have the widths {widths}"
        elif key.shape[:-1] != value.shape[:-1]:
            rule = "must hold one value for each key"
        elif query.dim() == 3 and query.size(batch_dim) != key.size(batch_dim):
            rule = "must have one batch size"
        else:
            return
        shapes = [list(tensor.shape) for tensor in (query, key, value)]
        raise AssertionError(f"{_NAME}: query, key and value {rule}, but have shapes {shapes}")

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> Sequence[Tensor]:
        weights, bias = self.in_weights, self.in_bias
        if len(weights) == 1:
            if query is key is value:
                return linear(query, weights[0], bias).chunk(3, -1)
            weights = weights[0].chunk(3)
        biases = (None,) * 3 if bias is None else bias.chunk(3)
        return [linear(*operands) for operands in zip((query, key, value), weights, biases, strict=True)]

    def _split(self, sequence: Tensor) -> Tensor:
        """Gives (batch, heads, positions, width)."""
        heads = sequence.unflatten(-1, (self.num_heads, sequence.size(-1) // self.num_heads))
        if heads.dim() == 3:
            return heads.transpose(0, 1).unsqueeze(0)
        return heads.transpose(1, 2) if self.batch_first else heads.permute(1, 2, 0, 3)

    def _replaced(self, heads: Tensor, static: Tensor | None) -> Tensor:
        if static is None:
            return heads
        batch, count, _, width = heads.shape
        if (
            self.bias_k is not None
            or static.dim() != 3
            or (static.size(0), static.size(2)) != (batch * count, width)
        ):
            wanted = f"[{batch * count}, positions, {width}] and go without bias_k"
            raise AssertionError(
                f"{_NAME}: static keys and values must be {wanted}, but are {list(static.shape)}"
            )
        return static.unflatten(0, (batch, count))

    def _extended(self, heads: Tensor, learned: Tensor | None) -> Tensor:
        """`heads` followed by the learned position and the position of zeros, where there are such."""
        if learned is not None:
            heads = davy.cat(
                [heads, learned.reshape(1, self.num_heads, 1, -1).expand(heads.shape[0], -1, -1, -1)], 2
            )
        return pad(heads, (0, 0, 0, 1)) if self.add_zero_attn else heads

    def _joined_mask(
        self, by_pair: Tensor | None, by_key: Tensor | None, q: Tensor, keys: int, batched: bool
    ) -> Tensor | None:
        """Both masks as one term that broadcasts to (batch, heads, queries, keys)."""
        batch, _, queries, _ = q.shape
        mask = None
        if by_pair is not None:
            shared, per_head = (queries, keys), (batch * self.num_heads, queries, keys)
            if by_pair.shape != (shared if by_pair.dim() == 2 else per_head):
                got = tuple(by_pair.shape)
                raise RuntimeError(f"{_NAME}: attn_mask must be {shared} or {per_head}, but is {got}")
            mask = _additive("attn_mask", by_pair, q.dtype)
            mask = mask if mask.dim() == 2 else mask.unflatten(0, (batch, self.num_heads))
        if by_key is not None:
            if by_key.shape != (wanted := (batch, keys) if batched else (keys,)):
                got = tuple(by_key.shape)
                raise AssertionError(f"{_NAME}: key_padding_mask must be {wanted}, but is {got}")
            padding = _additive("key_padding_mask", by_key, q.dtype).reshape(batch, 1, 1, keys)
            mask = padding if mask is None else mask + padding
        return mask


@overridable
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes, with positions first and every weight as an argument."""
    given = [q_proj_weight, k_proj_weight, v_proj_weight] if use_separate_proj_weight else [in_proj_weight]
    weights = [weight for weight in given if weight is not None]
    if len(weights) < len(given):
        raise AssertionError(f"{_NAME}: a projection's weight is None, with {use_separate_proj_weight=}")
    if (bias_k is None) != (bias_v is None):
        raise AssertionError(f"{_NAME}: bias_k and bias_v must be given together")
    if query.shape[-1:] != (embed_dim_to_check,) or num_heads <= 0 or embed_dim_to_check % num_heads:
        wanted = f"{embed_dim_to_check} wide and split into {num_heads} equal heads"
        raise AssertionError(f"{_NAME}: the queries must be {wanted}, but have the shape {list(query.shape)}")
    chance = dropout_p if training else 0.0
    heads = Heads(
        num_heads,
        weights,
        in_proj_bias,
        out_proj_weight,
        out_proj_bias,
        bias_k,
        bias_v,
        add_zero_attn,
        chance,
        False,
    )
    inputs, static = (query, key, value), (static_k, static_v)
    return heads.attend(
        inputs, key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal, static
    )

"""Multi-head attention."""

import math

import davy
from davy import Tensor
from davy.nn import functional as F
from davy.nn import init
from davy.nn.modules._layer import Device, DType, add_parameters
from davy.nn.modules.linear import NonDynamicallyQuantizableLinear
from davy.nn.modules.module import Module


def _additive(name: str, mask: Tensor, dtype: davy.dtype) -> Tensor:
    if mask.dtype == davy.bool:
        return davy.zeros_like(mask, dtype=dtype).masked_fill_(mask, -math.inf)
    if not mask.is_floating_point():
        raise AssertionError(f"MultiheadAttention: {name} must be bool or floating, but is {mask.dtype}")
    return mask


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends with each head, and projects the joined heads."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        sizes = f"embed_dim {embed_dim} and num_heads {num_heads}"
        if min(embed_dim, num_heads) <= 0:
            raise ValueError(f"MultiheadAttention: {sizes} must both be positive")
        if embed_dim % num_heads:
            raise AssertionError(f"MultiheadAttention: the heads must be equally wide, but got {sizes}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if width is None else width for width in (kdim, vdim))
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn
        self._qkv_same_embed_dim = packed = self.kdim == self.vdim == embed_dim
        add_parameters(
            self,
            device,
            dtype,
            in_proj_weight=[3 * embed_dim, embed_dim] if packed else None,
            q_proj_weight=None if packed else [embed_dim, embed_dim],
            k_proj_weight=None if packed else [embed_dim, self.kdim],
            v_proj_weight=None if packed else [embed_dim, self.vdim],
            in_proj_bias=[3 * embed_dim] if bias else None,
            bias_k=[1, 1, embed_dim] if add_bias_kv else None,
            bias_v=[1, 1, embed_dim] if add_bias_kv else None,
        )
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for fill, tensors in [
            (
                init.xavier_uniform_,
                [self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight],
            ),
            (lambda tensor: init.constant_(tensor, 0.0), [self.in_proj_bias, self.out_proj.bias]),
            (init.xavier_normal_, [self.bias_k, self.bias_v]),
        ]:
            for tensor in tensors:
                if tensor is not None:
                    fill(tensor)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the output and, if needed, the attention weights.

        A bool mask is True where attention is barred; a floating one is added to the scores.
        `is_causal` only promises that `attn_mask` is the causal mask.
        """
        self._check_inputs(query, key, value)
        if is_causal and attn_mask is None:
            raise RuntimeError("MultiheadAttention: is_causal describes attn_mask, which must be given too")
        batched = query.dim() == 3
        q, k, v = (self._batch_in_front(part) for part in self._project(query, key, value))
        mask = self._joined_mask(attn_mask, key_padding_mask, q, k.shape[1], batched)
        if appended := (self.bias_k is not None) + self.add_zero_attn:
            k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
            mask = None if mask is None else F.pad(mask, (0, appended))
        q, k, v = (part.unflatten(2, (self.num_heads, self.head_dim)).transpose(1, 2) for part in (q, k, v))

        dropout, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            scores = (q * self.head_dim**-0.5) @ k.transpose(2, 3)
            weights = F.dropout(F.softmax(scores if mask is None else scores + mask, -1), dropout)
            heads = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        elif is_causal and key_padding_mask is None and not appended:
            heads = F.scaled_dot_product_attention(q, k, v, None, dropout, True)
        else:
            heads = F.scaled_dot_product_attention(q, k, v, mask, dropout)

        # Positions lead in memory even with batch_first: a dropout that follows draws in that order.
        output = F.linear(heads.permute(2, 0, 1, 3).flatten(2), self.out_proj.weight, self.out_proj.bias)
        if not batched:
            return output.squeeze(1), None if weights is None else weights.squeeze(0)
        return output.transpose(0, 1) if self.batch_first else output, weights

    def _check_inputs(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        batch_dim = 0 if self.batch_first else 1
        if query.dim() not in (2, 3) or not query.dim() == key.dim() == value.dim():
            rule = "must all have 2 or all have 3 dimensions"
        elif (widths := (self.embed_dim, self.kdim, self.vdim)) != (
            query.size(-1),
            key.size(-1),
            value.size(-1),
        ):
            rule = f"must have the widths {widths}"
        elif key.shape[:-1] != value.shape[:-1]:
            rule = "must hold one value for each key"
        elif query.dim() == 3 and query.size(batch_dim) != key.size(batch_dim):
            rule = "must have one batch size"
        else:
            return
        shapes = [list(tensor.shape) for tensor in (query, key, value)]
        raise AssertionError(f"MultiheadAttention: query, key and value {rule}, but have shapes {shapes}")

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and query is key is value:
            return list(F.linear(query, packed, bias).chunk(3, -1))
        weights = (
            (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
            if packed is None
            else packed.chunk(3)
        )
        biases = (None,) * 3 if bias is None else bias.chunk(3)
        return [F.linear(*operands) for operands in zip((query, key, value), weights, biases, strict=True)]

    def _batch_in_front(self, tensor: Tensor) -> Tensor:
        if tensor.dim() == 2:
            return tensor.unsqueeze(0)
        return tensor if self.batch_first else tensor.transpose(0, 1)

    def _extended(self, sequence: Tensor, learned: Tensor | None) -> Tensor:
        """`sequence` followed by the learned position and the position of zeros, where there are such."""
        if learned is not None:
            sequence = davy.cat([sequence, learned.expand(sequence.shape[0], 1, -1)], 1)
        return F.pad(sequence, (0, 0, 0, 1)) if self.add_zero_attn else sequence

    def _joined_mask(
        self, by_pair: Tensor | None, by_key: Tensor | None, q: Tensor, keys: int, batched: bool
    ) -> Tensor | None:
        """Both masks as one term that broadcasts to (batch, heads, queries, keys)."""
        batch, queries, _ = q.shape
        mask = None
        if by_pair is not None:
            shared, per_head = (queries, keys), (batch * self.num_heads, queries, keys)
            if by_pair.shape not in (shared, per_head):
                got = tuple(by_pair.shape)
                raise RuntimeError(
                    f"MultiheadAttention: attn_mask must be {shared} or {per_head}, but is {got}"
                )
            mask = _additive("attn_mask", by_pair, q.dtype)
            mask = mask if mask.dim() == 2 else mask.unflatten(0, (batch, self.num_heads))
        if by_key is not None:
            if by_key.shape != (wanted := (batch, keys) if batched else (keys,)):
                got = tuple(by_key.shape)
                raise AssertionError(f"MultiheadAttention: key_padding_mask must be {wanted}, but is {got}")
            padding = _additive("key_padding_mask", by_key, q.dtype).reshape(batch, 1, 1, keys)
            mask = padding if mask is None else mask + padding
        return mask

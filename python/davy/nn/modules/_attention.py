"""Multi-head attention."""

from davy import Tensor
from davy.nn import init
from davy.nn._attention import Heads
from davy.nn.modules._layer import Device, DType, add_parameters
from davy.nn.modules.linear import NonDynamicallyQuantizableLinear
from davy.nn.modules.module import Module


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
        packed, out = self.in_proj_weight, self.out_proj
        heads = Heads(
            self.num_heads,
            (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight) if packed is None else (packed,),
            self.in_proj_bias,
            out.weight,
            out.bias,
            self.bias_k,
            self.bias_v,
            self.add_zero_attn,
            self.dropout if self.training else 0.0,
            self.batch_first,
        )
        inputs = query, key, value
        return heads.attend(
            inputs, key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
        )

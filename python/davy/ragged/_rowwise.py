"""Which functions of tensors treat each row alone, and so apply to the values of a ragged tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from davy._C import Tensor

BINARY_OPERATORS = "add sub mul truediv floordiv mod pow and or xor".split()
COMPARISONS = "eq ne lt le gt ge".split()
UNARY_OPERATORS = "neg pos abs invert".split()

ELEMENTWISE = frozenset(
    """
    absolute acos acosh addcdiv addcmul asin asinh atan atan2 atanh ceil clamp clamp_max clamp_min clip
    copysign cos cosh div divide erf erfc exp exp2 expm1 floor floor_divide fmax fmin fmod frac hypot isclose
    isfinite isinf isnan lerp log log10 log1p log2 logit masked_fill maximum minimum multiply nan_to_num
    negative positive reciprocal remainder round rsqrt rsub sgn sign sin sinh sqrt square subtract tan
    true_divide trunc bitwise_and bitwise_not bitwise_or bitwise_xor logical_and logical_not logical_or
    logical_xor where celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid
    logsigmoid mish relu relu6 selu sigmoid silu softplus softshrink softsign tanh tanhshrink threshold
    alpha_dropout dropout clone contiguous detach requires_grad full_like ones_like rand_like randn_like
    zeros_like bfloat16 bool double float half int long
    """.split()
    + BINARY_OPERATORS
    + COMPARISONS
    + UNARY_OPERATORS
)

# These act on the last dimensions of their first argument, or add one.
_LAYERS = frozenset(["embedding", "one_hot", "linear", "matmul", "layer_norm", "rms_norm"])


def check_rowwise(name: str, arguments: Mapping[int | str, Any], packed: Mapping[int | str, Tensor]) -> None:
    """Refuses a call that could mix rows. By position or keyword, `packed` has the values of its ragged
    arguments, and `arguments` has the others."""
    shapes = [list(values.shape) for values in packed.values()]
    if name in ELEMENTWISE and packed and (name != "where" or len(arguments) + len(packed) > 1):
        if any(len(shape) != len(shapes[0]) for shape in shapes):
            raise RuntimeError(
                f"{name}: the values of ragged operands must have one rank, not shapes {shapes}"
            )
        for operand in arguments.values():
            if isinstance(operand, Tensor) and operand.ndim >= len(shapes[0]):
                raise RuntimeError(
                    f"{name}: a tensor of shape {list(operand.shape)} has more dimensions than one row of "
                    f"values {shapes[0]}\nhint: ragged.expand() gives each sequence a row of its own"
                )
    elif name in _LAYERS and list(packed) in ([0], ["input"]):
        second = arguments.get(1, arguments.get("normalized_shape", arguments.get("other")))
        used = len(second) if isinstance(second, Sequence) else int(name not in ("embedding", "one_hot"))
        if used >= len(shapes[0]) or (name == "matmul" and getattr(second, "ndim", 0) > 2):
            raise RuntimeError(
                f"{name}: this would mix the rows of a Ragged with values of shape {shapes[0]}"
            )
    else:
        raise TypeError(
            f"{name}: a Ragged cannot be this function's argument\n"
            "hint: use the ops of davy.ragged, or x.with_values(f(x.values)) if f treats each row alone"
        )

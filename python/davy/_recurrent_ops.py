"""Stacked recurrent layers as functions of their weights."""

from collections.abc import Sequence
from typing import Any

from davy import _C
from davy._C import Tensor

__all__ = ["gru", "lstm", "rnn_relu", "rnn_tanh"]

_SHARED = ("hx", "params", "has_biases", "num_layers", "dropout", "train", "bidirectional")
_DENSE, _PACKED = ("input", *_SHARED, "batch_first"), ("data", "batch_sizes", *_SHARED)


def _run(op: str, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Tensor, ...]:
    # The fourth argument is a flag in one form, and the weights in the other.
    is_packed = isinstance(args[3], list | tuple) if len(args) > 3 else "batch_first" not in kwargs
    names = _PACKED if is_packed else _DENSE
    if len(args) > len(names) or set(kwargs) != set(names[len(args) :]):
        raise TypeError(f"{op}: the arguments must be ({', '.join(_DENSE)}) or ({', '.join(_PACKED)})")
    given = dict(zip(names, args, strict=False)) | kwargs
    input, hx, batch_first = given[names[0]], given["hx"], given.get("batch_first", False)
    if op == "lstm" and not (isinstance(hx, list | tuple) and len(hx) == 2):
        raise (TypeError if isinstance(hx, Tensor) else RuntimeError)("lstm: hx must be a pair of tensors")
    output, *last = _C.recurrent(
        input.transpose(0, 1) if batch_first else input,
        hx if op == "lstm" else [hx],
        given["params"],
        op.upper(),
        given["has_biases"],
        given["num_layers"],
        given["dropout"] if given["train"] else 0.0,
        given["bidirectional"],
        given.get("batch_sizes"),
        None,
    )
    return output.transpose(0, 1) if batch_first else output, *last


def lstm(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`nn.LSTM` as a function: gives the output, the hidden state and the memory.

    It takes `(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)`. For a
    packed batch, `data, batch_sizes` take the place of `input`, and there is no `batch_first`.
    """
    return _run("lstm", args, kwargs)


def gru(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`nn.GRU` as a function, with the arguments of `lstm`: gives the output and the last state."""
    return _run("gru", args, kwargs)


def rnn_tanh(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """As `gru`, for `nn.RNN` with tanh."""
    return _run("rnn_tanh", args, kwargs)


def rnn_relu(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """As `gru`, for `nn.RNN` with ReLU."""
    return _run("rnn_relu", args, kwargs)

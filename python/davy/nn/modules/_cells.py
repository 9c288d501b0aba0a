"""Single steps of recurrent networks."""

import math
from typing import Any

import davy
from davy import Tensor
from davy.nn import init
from davy.nn.modules._layer import Device, DType, Layer, add_parameters


def reset_by_hidden_size(layer: Layer) -> None:
    """Draws all parameters uniformly within 1 / sqrt(hidden size)."""
    limit = 1 / math.sqrt(layer.hidden_size) if layer.hidden_size else 0.0
    for parameter in layer.parameters():
        init.uniform_(parameter, -limit, limit)


class RNNCellBase(Layer):
    """The parameters of a cell with `num_chunks` gates."""

    __module__ = "davy.nn.modules.rnn"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        gates = num_chunks * hidden_size
        add_parameters(self, device, dtype, weight_ih=[gates, input_size], weight_hh=[gates, hidden_size])
        add_parameters(
            self, device, dtype, **dict.fromkeys(["bias_ih", "bias_hh"], [gates] if bias else None)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_by_hidden_size(self)

    def extra_repr(self) -> str:
        usual = {"bias": True, "nonlinearity": "tanh"}
        unusual = [
            f"{name}={own}" for name in usual if (own := vars(self).get(name, usual[name])) != usual[name]
        ]
        return ", ".join([str(self.input_size), str(self.hidden_size), *unusual])

    def _batched(self, input: Tensor, *states: Tensor | None) -> list[Tensor]:
        """The input and the states with a batch dimension, and zeros for states that are not given."""
        for tensor in (input, *states):
            if tensor is not None and tensor.dim() not in (1, 2):
                raise ValueError(
                    f"{self._get_name()}: the input and the states must have 1 or 2 dimensions, "
                    f"not shape {list(tensor.shape)}"
                )
        if input.dim() == 1:
            input, states = input.unsqueeze(0), tuple(x if x is None else x.unsqueeze(0) for x in states)
        return [
            input,
            *(input.new_zeros(input.size(0), self.hidden_size) if x is None else x for x in states),
        ]

    def _step(self, function: Any, input: Tensor, hx: Tensor | None) -> Tensor:
        state = function(
            *self._batched(input, hx), self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        )
        return state.squeeze(0) if input.dim() == 1 else state


class RNNCell(RNNCellBase):
    """One step of an Elman network, with tanh or ReLU."""

    __module__ = "davy.nn.modules.rnn"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if self.nonlinearity not in ("tanh", "relu"):
            raise RuntimeError(f"RNNCell: nonlinearity must be 'tanh' or 'relu', not {self.nonlinearity!r}")
        return self._step(
            davy.rnn_tanh_cell if self.nonlinearity == "tanh" else davy.rnn_relu_cell, input, hx
        )


class GRUCell(RNNCellBase):
    """One step of a gated recurrent unit."""

    __module__ = "davy.nn.modules.rnn"

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(davy.gru_cell, input, hx)


class LSTMCell(RNNCellBase):
    """One step of an LSTM. Its state is a pair: the hidden state and the memory."""

    __module__ = "davy.nn.modules.rnn"

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        rows, *states = self._batched(input, *((None, None) if hx is None else hx))
        hidden, memory = davy.lstm_cell(
            rows, states, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        )
        return (hidden.squeeze(0), memory.squeeze(0)) if input.dim() == 1 else (hidden, memory)

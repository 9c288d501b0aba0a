"""Recurrent layers, over dense, packed or ragged batches of sequences."""

import numbers
import warnings
from collections.abc import Sequence
from typing import Any

import davy
from davy import _C, Tensor
from davy.nn.modules._cells import GRUCell, LSTMCell, RNNCell, RNNCellBase, reset_by_hidden_size
from davy.nn.modules._layer import Device, DType, Layer, add_parameters
from davy.nn.utils.rnn import PackedSequence

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def _permuted(states: Sequence[Tensor], permutation: Tensor | None) -> Sequence[Tensor]:
    return states if permutation is None else [state.index_select(1, permutation) for state in states]


class RNNBase(Layer):
    """The parameters and the calling rules that `RNN`, `LSTM` and `GRU` share."""

    _shown = "{input_size}, {hidden_size}"

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size, self.num_layers = (
            mode,
            input_size,
            hidden_size,
            num_layers,
        )
        self.bias, self.batch_first, self.dropout = bias, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        self._check_settings(dropout)

        self._all_weights: list[list[str]] = []
        gates, width = _GATES[mode] * hidden_size, proj_size or hidden_size
        suffixes = ["", "_reverse"] if bidirectional else [""]
        for layer in range(num_layers):
            shapes = {
                "weight_ih": [gates, width * len(suffixes) if layer else input_size],
                "weight_hh": [gates, width],
            }
            shapes |= {"bias_ih": [gates], "bias_hh": [gates]} if bias else {}
            shapes |= {"weight_hr": [proj_size, hidden_size]} if proj_size else {}
            for suffix in suffixes:
                named = {f"{name}_l{layer}{suffix}": shape for name, shape in shapes.items()}
                add_parameters(self, device, dtype, **named)
                self._all_weights.append(list(named))
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self.reset_parameters()

    def _check_settings(self, dropout: Any) -> None:
        layer = self._get_name()
        if isinstance(dropout, bool) or not isinstance(dropout, numbers.Number) or not 0 <= self.dropout <= 1:
            raise ValueError(f"{layer}: dropout must be a probability, not {dropout!r}")
        if self.dropout and self.num_layers == 1:
            warnings.warn(
                f"{layer}: dropout={dropout} acts between layers, and there is only one", stacklevel=4
            )
        for name, kind in [("bias", bool), ("batch_first", bool), ("input_size", int), ("hidden_size", int)]:
            if not isinstance(value := getattr(self, name), kind):
                raise TypeError(
                    f"{layer}: {name} must be of type {kind.__name__}, not {type(value).__name__}"
                )
        for name in ("input_size", "hidden_size", "num_layers"):
            if (value := getattr(self, name)) <= 0:
                raise ValueError(f"{layer}: {name} must be positive, not {value}")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(
                f"{layer}: proj_size must be from 0 to {self.hidden_size - 1}, not {self.proj_size}"
            )
        if self.mode not in _GATES:
            raise ValueError(f"{layer}: the mode must be one of {', '.join(_GATES)}, not {self.mode!r}")

    def __getstate__(self) -> dict[str, Any]:
        # PyTorch keeps this list in the instance, and reads it from a pickle.
        stored = [self._parameters.get(name) for name in self._flat_weights_names]
        return super().__getstate__() | {"_flat_weights": stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(
            {"proj_size": 0} | {key: own for key, own in state.items() if key != "_flat_weights"}
        )

    @property
    def _flat_weights(self) -> list[Tensor]:
        """Looked up anew each time, so that whatever replaces a weight is seen."""
        return [getattr(self, name) for name in self._flat_weights_names]

    @_flat_weights.setter
    def _flat_weights(self, weights: Sequence[Tensor | None]) -> None:
        for name, weight in zip(self._flat_weights_names, weights, strict=True):
            if weight is not getattr(self, name, None):
                raise NotImplementedError(f"{self._get_name()}: replace {name} itself, not _flat_weights")

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The weights of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """Does nothing, since the kernel reads each weight where it lies."""

    def reset_parameters(self) -> None:
        reset_by_hidden_size(self)

    def extra_repr(self) -> str:
        usual = dict(proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False)
        unusual = [f"{name}={own}" for name, value in usual.items() if (own := getattr(self, name)) != value]
        return ", ".join([super().extra_repr(), *unusual])

    def check_input(self, input: Tensor, batch_sizes: Tensor | None) -> None:
        """Raises unless a batch, or the data of a packed one, suits the layer."""
        self._check_input(input, 3 if batch_sizes is None else 2, getattr(self, self._flat_weights_names[0]))

    def _check_input(self, input: Tensor, rank: int, weight: Tensor) -> None:
        if input.dtype != weight.dtype and not davy.is_autocast_enabled(input.device.type):
            raise ValueError(
                f"{self._get_name()}: the input is {input.dtype}, but the weights are {weight.dtype}"
            )
        if input.dim() != rank or input.size(-1) != self.input_size:
            raise RuntimeError(
                f"{self._get_name()}: the input needs {rank} dimensions, the last of {self.input_size}, "
                f"not shape {list(input.shape)}"
            )

    def get_expected_hidden_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
        """The shape of the hidden state for this input."""
        batch = input.size(0 if self.batch_first else 1) if batch_sizes is None else int(batch_sizes[0])
        return len(self._all_weights), batch, self.proj_size or self.hidden_size

    def check_hidden_size(
        self, hx: Tensor, expected_hidden_size: Sequence[int], msg: str = "a state must have shape {}, not {}"
    ) -> None:
        """Raises unless `hx` has this shape."""
        if tuple(hx.shape) != tuple(expected_hidden_size):
            raise RuntimeError(msg.format(expected_hidden_size, list(hx.shape)))

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        """Raises unless the input and the state suit the layer and each other."""
        self.check_input(input, batch_sizes)
        self.check_hidden_size(hidden, self.get_expected_hidden_size(input, batch_sizes))

    def permute_hidden(self, hx: Any, permutation: Tensor | None) -> Any:
        """Reorders the sequences of a state."""
        return _permuted([hx], permutation)[0]

    def _stack(
        self,
        input: Tensor,
        states: Sequence[Tensor],
        sizes: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        weights, dropout = self._flat_weights, self.dropout if self.training else 0.0
        self._check_input(input, 3 if sizes is None and offsets is None else 2, weights[0])
        settings = self.mode, bool(self.bias), self.num_layers, dropout, bool(self.bidirectional)
        return _C.recurrent(input, states, weights, *settings, sizes, offsets)

    def _run(self, input: Any, states: Sequence[Tensor]) -> tuple[Any, Sequence[Tensor]]:
        """The output, of the input's kind, and the final states. No `states` stand for zeros."""
        if isinstance(input, Tensor):
            return self._run_dense(input, states)
        if isinstance(input, PackedSequence):
            data, sizes, order, inverse = input
            self._check_states(states, 3, None if order is None else order.size(0))
            output, *last = self._stack(data, _permuted(states, order), sizes)
            return PackedSequence(output, sizes, order, inverse), _permuted(last, inverse)
        if isinstance(input, davy.ragged.Ragged):
            output, *last = self._stack(input.values, states, offsets=input.offsets[-1])
            return input.with_values(output), last
        raise TypeError(
            f"{self._get_name()} takes a Tensor, PackedSequence or Ragged, not {type(input).__name__}"
        )

    def _run_dense(self, input: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        if (rank := input.dim()) not in (2, 3):
            raise ValueError(
                f"{self._get_name()}: the input must have 2 or 3 dimensions, not {list(input.shape)}"
            )
        self._check_states(states, rank, None)
        if rank == 2:
            results = self._stack(input.unsqueeze(1), [state.unsqueeze(1) for state in states])
            output, *last = (result.squeeze(1) for result in results)
            return output, last
        output, *last = self._stack(input.transpose(0, 1) if self.batch_first else input, states)
        return output.transpose(0, 1) if self.batch_first else output, last

    def _check_states(self, states: Sequence[Tensor], rank: int, batch: int | None) -> None:
        for state in states:
            if state.dim() != rank or (batch is not None and state.size(1) != batch):
                wanted = f"{rank} dimensions" if batch is None else f"the shape [layers, {batch}, features]"
                raise RuntimeError(
                    f"{self._get_name()}: for this input a state needs {wanted}, not {list(state.shape)}"
                )


def _refuse_projection(name: str, settings: dict[str, Any]) -> None:
    if "proj_size" in settings:
        raise ValueError(f"{name} has no proj_size; only LSTM has")


class RNN(RNNBase):
    """Stacked Elman layers: `RNN(input_size, hidden_size, num_layers, nonlinearity, bias, ...)`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _refuse_projection("RNN", kwargs)
        nonlinearity = args[3] if len(args) > 3 else kwargs.pop("nonlinearity", "tanh")
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"RNN: nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
        self.nonlinearity = nonlinearity
        super().__init__(f"RNN_{nonlinearity.upper()}", *args[:3], *args[4:], **kwargs)

    def forward(self, input: Any, hx: Tensor | None = None) -> tuple[Any, Tensor]:
        output, (last,) = self._run(input, () if hx is None else (hx,))
        return output, last


class GRU(RNNBase):
    """Stacked gated recurrent units. It takes the arguments of `RNNBase` after the mode."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _refuse_projection("GRU", kwargs)
        super().__init__("GRU", *args, **kwargs)

    def forward(self, input: Any, hx: Tensor | None = None) -> tuple[Any, Tensor]:
        output, (last,) = self._run(input, () if hx is None else (hx,))
        return output, last


class LSTM(RNNBase):
    """Stacked long short-term memories. It takes the arguments of `RNNBase` after the mode."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)

    def get_expected_cell_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
        """The shape of the memory for this input."""
        return *self.get_expected_hidden_size(input, batch_sizes)[:2], self.hidden_size

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        super().check_forward_args(input, hidden[0], batch_sizes)
        self.check_hidden_size(hidden[1], self.get_expected_cell_size(input, batch_sizes))

    def permute_hidden(self, hx: Any, permutation: Tensor | None) -> Any:
        return tuple(_permuted(hx, permutation))

    def forward(
        self, input: Any, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Any, tuple[Tensor, Tensor]]:
        if hx is not None and (isinstance(hx, Tensor) or len(hx) != 2):
            raise TypeError("LSTM: hx must be a pair of tensors, the hidden state and the memory")
        output, (hidden, memory) = self._run(input, hx or ())
        return output, (hidden, memory)

"""Recurrent layers and cells against PyTorch."""

import copy
import io
import itertools
import pickle

import numpy as np
import pytest
import torch
from oracle import assert_same, check, check_raises, values

import davy

KINDS = {
    "tanh": ("RNN", {}),
    "relu": ("RNN", {"nonlinearity": "relu"}),
    "gru": ("GRU", {}),
    "lstm": ("LSTM", {}),
    "projected": ("LSTM", {"proj_size": 3}),
}
DEEP = {"num_layers": 2, "bidirectional": True}
each_kind = pytest.mark.parametrize("kind", KINDS)


def make(torch, kind, inputs=4, hidden=5, dtype="float64", **settings):
    name, own = KINDS[kind]
    return getattr(torch.nn, name)(inputs, hidden, **own, **settings, dtype=getattr(torch, dtype))


def arrays_of(kind, batch, dtype="float64", **settings):
    """The initial states, and then the weights."""
    layer = make(davy, kind, **settings)
    widths = [layer.proj_size or layer.hidden_size, layer.hidden_size][: 1 + (layer.mode == "LSTM")]
    shapes = [(len(layer.all_weights), *batch, width) for width in widths]
    shapes += [parameter.shape for parameter in layer.parameters()]
    bound = layer.hidden_size**-0.5
    return [
        values(*shape, dtype=dtype, seed=seed, low=-bound, high=bound) for seed, shape in enumerate(shapes)
    ]


def bind(torch, kind, tensors, **settings):
    """A layer whose weights are the last tensors, as a function; and the other tensors, its states."""
    layer = make(torch, kind, **settings)
    names = [name for name, _ in layer.named_parameters()]
    for name, weight in zip(names, tensors[-len(names) :], strict=True):
        delattr(layer, name)
        setattr(layer, name, weight)

    def run(input, states):
        output, last = layer(input, states[0] if len(states) == 1 else tuple(states) or None)
        return output, *(last if isinstance(last, tuple) else [last])

    return run, tensors[: -len(names)]


@each_kind
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    ("settings", "shape", "batch"),
    [
        ({}, (1, 2), (2,)),
        ({"bias": False, "batch_first": True}, (7, 5), (7,)),
        ({**DEEP, "dropout": 0.4, "batch_first": True}, (9, 4), (9,)),
        (DEEP, (6,), ()),
    ],
)
def test_dense(kind, order, settings, shape, batch):
    def program(torch, x, *tensors):
        run, states = bind(torch, kind, tensors, **settings)
        return run(x, states)

    check(program, values(*shape, 4), *arrays_of(kind, batch, **settings), order=order)


@each_kind
@pytest.mark.parametrize("order", [1, 2])
def test_packed_with_dropout_and_equal_lengths(kind, order):
    settings = {**DEEP, "dropout": 0.3}

    def program(torch, x, *tensors):
        run, states = bind(torch, kind, tensors, **settings)
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, [1, 3, 2, 3] * 5 + [5], enforce_sorted=False)
        output, *last = run(packed, states)
        return *torch.nn.utils.rnn.pad_packed_sequence(output), *last

    check(program, values(6, 21, 4), *arrays_of(kind, (21,), **settings), order=order)


def ragged_or_loop(kind, lengths, **settings):
    """PyTorch runs each sequence alone, and leaves the state of an empty one as it is."""
    offsets = [0, *itertools.accumulate(lengths)]

    def program(torch, x, *tensors):
        run, states = bind(torch, kind, tensors, **settings)
        if torch is davy:
            output, *last = run(davy.ragged.Ragged(x, davy.tensor(offsets)), states)
            return output.values, *last
        width = states[0].size(2) * (1 + settings.get("bidirectional", False))
        results = []
        for index, rows in enumerate(x.split(lengths)):
            own = [state[:, index] for state in states]
            results.append(run(rows, own) if len(rows) else (x.new_zeros(0, width), *own))
        outputs, *last = zip(*results, strict=True)
        return torch.cat(outputs), *(torch.stack(state, 1) for state in last)

    return program


@each_kind
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("lengths", [[0, 3, 12, 0, 3, 1, 7, 0], [0, 0], [2]])
def test_ragged_matches_a_loop(kind, order, lengths):
    arrays = arrays_of(kind, (len(lengths),), **DEEP)
    check(ragged_or_loop(kind, lengths, **DEEP), values(sum(lengths), 4), *arrays, order=order)


def test_two_levels_give_a_state_for_each_innermost_sequence():
    layer, rows = davy.nn.GRU(4, 3), davy.randn(6, 4)
    outer, inner = davy.tensor([0, 1, 3]), davy.tensor([0, 2, 2, 6])
    (output, last), (flat, expected) = (
        layer(davy.ragged.Ragged(rows, own)) for own in ([outer, inner], inner)
    )
    assert_same([output.values, output.offsets, last], [flat.values, [outer, inner], expected])


@each_kind
@pytest.mark.parametrize(("hidden", "batch"), [(67, 13), (40, 1), (420, 5)])
def test_sizes_that_reach_the_vector_kernels(kind, hidden, batch):
    settings = {"inputs": 19, "hidden": hidden, "bidirectional": hidden < 100}

    def program(torch, x, *tensors):
        run, states = bind(torch, kind, tensors, **settings)
        return run(x, states)

    check(program, values(6, batch, 19, dtype="float32"), *arrays_of(kind, (batch,), "float32", **settings))


@each_kind
@pytest.mark.parametrize(("hidden", "bidirectional"), [(70, True), (70, False), (400, False)])
def test_bits_do_not_depend_on_threads(kind, hidden, bidirectional):
    lengths = davy.tensor([9, 0, 30, *range(20 if hidden < 100 else 4)])
    layer = make(davy, kind, 33, hidden, "float32", bidirectional=bidirectional)
    rows, before, seen = davy.randn(int(lengths.sum()), 33, requires_grad=True), davy.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            davy.set_num_threads(threads)
            output = layer(davy.ragged.Ragged.from_lengths(rows, lengths))[0].values
            seen.append([output, *davy.autograd.grad(output, [rows, *layer.parameters()], output)])
    finally:
        davy.set_num_threads(before)
    assert all(a.equal(b) for other in seen[1:] for a, b in zip(seen[0], other, strict=True))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kind", ["gru", "projected"])
def test_narrow_floats_are_computed_in_float32(kind, dtype):
    narrow = make(davy, kind, dtype=dtype)
    wide, x = copy.deepcopy(narrow).float(), davy.randn(20, 3, 4).to(getattr(davy, dtype))
    outputs = narrow(x)[0], wide(x.float())[0]
    for output in outputs:
        output.sum().backward()
    assert_same(outputs[0], outputs[1].to(x.dtype), tolerance=0)
    assert_same(narrow.weight_hh_l0.grad, wide.weight_hh_l0.grad.to(x.dtype), tolerance=0)


@pytest.mark.parametrize("name", ["RNN", "GRU", "RNNCell", "GRUCell", "LSTMCell"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_autocast(name, dtype):
    def program(torch, x):
        with torch.autocast("cpu", torch.bfloat16):
            return getattr(torch.nn, name)(4, 5)(x.to(getattr(torch, dtype)))

    check(program, values(3, 4, dtype="float32"), tolerance=3e-2)


def test_float64_gates_are_accurate_everywhere():
    sizes = np.concatenate([np.geomspace(1e-300, 700, 2000), np.linspace(0, 45, 4000), [800, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes])[:, None]
    rows, one = davy.from_numpy(x), davy.ones(1, 1, dtype=davy.float64)
    zeros = davy.zeros_like(rows)
    tanh = davy.rnn_tanh_cell(rows, zeros, one, one)
    # With a memory of one and no candidate, the next memory is the forget gate.
    weights = one.new_tensor([[0], [1], [0], [0]])
    sigmoid = davy.lstm_cell(rows.clamp(-900, 900), (zeros, zeros + 1), weights, weights)[1]
    np.testing.assert_allclose(tanh.numpy(), torch.from_numpy(x).tanh(), rtol=1e-15)
    np.testing.assert_allclose(sigmoid.numpy(), torch.from_numpy(x).sigmoid(), rtol=1e-15)


def test_complex_numbers():
    check(lambda torch, x: make(torch, "gru", dtype="complex128")(x), values(3, 2, 4, dtype="complex128"))


@each_kind
def test_initial_weights_names_and_repr(kind):
    def program(torch):
        layer = make(torch, kind, **DEEP, dropout=0.5, batch_first=True).eval()
        layer.flatten_parameters()
        output, last = layer(torch.ones(2, 3, 4, dtype=torch.float64))
        return layer.state_dict(), layer.all_weights, repr(layer), output, list(output.stride()), last

    check(program)


def test_some_outputs_and_some_gradients():
    def program(torch, x):
        layer = make(torch, "lstm").requires_grad_(False)
        return layer(x)[1][1], layer(x)[0].relu_(), layer(x[:, :0])[0]

    check(program, values(3, 2, 4), order=2)


def test_a_replaced_weight_is_seen():
    def program(torch, x):
        layer = make(torch, "gru")
        first = layer(x)[0]
        layer.weight_hh_l0 = torch.nn.Parameter(layer.weight_hh_l0.detach() * 2)
        second = layer(x)[0]
        raw = layer._parameters.pop("weight_ih_l0")
        layer.__class__ = type("Scaled", (type(layer),), {"weight_ih_l0": property(lambda _: raw * 3)})
        return first, second, layer(x)[0]

    check(program, values(3, 2, 4))


@pytest.mark.parametrize("name", ["RNN", "LSTM", "GRU", "RNNCell", "LSTMCell", "GRUCell"])
def test_pickled_state_is_pytorchs(name):
    theirs, ours = getattr(torch.nn, name)(4, 5), getattr(davy.nn, name)(4, 5)
    assert set(ours.__getstate__()) == set(theirs.__getstate__())

    class Translating(pickle.Pickler):
        def persistent_id(self, value):
            return value.tolist() if isinstance(value, torch.Tensor) else None

    class Loading(pickle.Unpickler):
        def persistent_load(self, value):
            return davy.nn.Parameter(davy.tensor(value))

        def find_class(self, module, name):
            return super().find_class(module.replace("torch", "davy"), name)

    Translating(file := io.BytesIO()).dump(theirs)
    loaded = copy.deepcopy(Loading(io.BytesIO(file.getvalue())).load())
    assert_same(loaded(davy.ones(3, 4)), theirs(torch.ones(3, 4)))


@pytest.mark.parametrize("name", ["RNNCell", "GRUCell", "LSTMCell"])
@pytest.mark.parametrize("batch", [(), (3,), (0,)])
@pytest.mark.parametrize("bias", [True, False])
def test_cells(name, batch, bias):
    def program(torch, x):
        cell = getattr(torch.nn, name)(4, 5, bias, dtype=torch.float64)
        state = cell(x.cos(), cell(x))
        return *(state if isinstance(state, tuple) else [state]), repr(cell), cell.state_dict()

    check(program, values(*batch, 4), order=2)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(("name", "gates"), [("rnn_tanh", 1), ("rnn_relu", 1), ("gru", 3), ("lstm", 4)])
def test_cell_functions_with_either_bias(name, gates, order):
    def program(torch, x, h, w_ih, w_hh, bias):
        function, state = getattr(torch, f"{name}_cell"), (h, h.sin()) if name == "lstm" else h
        return function(x, function(x, state, w_ih, w_hh, bias), w_ih, w_hh, None, bias)

    rows = 5 * gates
    check(program, values(3, 4), values(3, 5), values(rows, 4), values(rows, 5), values(rows), order=order)


class Tagger(davy.nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form, self.layer = form, davy.nn.LSTM(4, 5, **DEEP, batch_first=True)

    def forward(self, x, structure):
        if self.form == "ragged":
            output, last = self.layer(davy.ragged.Ragged(x, structure))
            return output.values, last
        if self.form == "packed":
            output, last = self.layer(davy.nn.utils.rnn.pack_padded_sequence(x, structure, True, False))
            return davy.nn.utils.rnn.pad_packed_sequence(output, True), last
        return self.layer(x)


@pytest.mark.parametrize("form", ["dense", "packed", "ragged"])
def test_export_is_one_node_a_layer_for_any_batch_and_length(form):
    def inputs(lengths):
        if form == "ragged":
            return davy.randn(sum(lengths), 4), davy.tensor([0, *itertools.accumulate(lengths)])
        return davy.randn(len(lengths), max(lengths) + 1, 4), davy.tensor(lengths)

    model, batch, length, file = (
        Tagger(form),
        davy.export.Dim("batch"),
        davy.export.Dim("length"),
        io.BytesIO(),
    )
    shapes = ({0: length} if form == "ragged" else {0: batch, 1: length}, {0: batch})
    davy.export.save(davy.export.export(model, inputs([3, 2, 4]), dynamic_shapes=shapes), file)
    assert file.getvalue().count(b'recurrent\\":') == 2
    program = davy.export.load(io.BytesIO(file.getvalue())).module()
    for lengths in ([1], [2, 9, 1, 9, 4]):
        given = inputs(lengths)
        assert_same(program(*given), model(*given))


@pytest.mark.parametrize(
    ("offsets", "cause"), [([1, 4], "start at 0"), ([0, 3, 2, 4], "from 3 to 2"), ([0, 9], "not at 9")]
)
def test_the_kernel_checks_offsets(offsets, cause):
    batch = davy.ragged.Ragged(davy.ones(4, 2), davy.tensor([0] * (len(offsets) - 1) + [4]))
    batch.offsets[0].copy_(davy.tensor(offsets))
    with pytest.raises(ValueError, match=cause):
        davy.nn.GRU(2, 3)(batch)


@pytest.mark.parametrize(
    ("sizes", "cause"), [([1, 3], "never rise"), ([4, 0], "positive"), ([2, 1], "adds up")]
)
def test_the_kernel_checks_batch_sizes(sizes, cause):
    with pytest.raises(RuntimeError, match=cause):
        davy.nn.GRU(2, 3)(davy.nn.utils.rnn.PackedSequence(davy.ones(4, 2), davy.tensor(sizes)))


@pytest.mark.parametrize(
    "call",
    [
        lambda nn, z: nn.RNN(2, 3, nonlinearity="gelu"),
        lambda nn, z: nn.GRU(2, 3, proj_size=1),
        lambda nn, z: nn.LSTM(2, 0),
        lambda nn, z: nn.LSTM(2.0, 3),
        lambda nn, z: nn.LSTM(2, 3, 0),
        lambda nn, z: nn.LSTM(2, 3, bias=1),
        lambda nn, z: nn.LSTM(2, 3, dropout=True),
        lambda nn, z: nn.LSTM(2, 3, dropout=2),
        lambda nn, z: nn.LSTM(2, 3, proj_size=3),
        lambda nn, z: nn.RNNBase("other", 2, 3),
        lambda nn, z: nn.LSTM(2, 3)(z(2)),
        lambda nn, z: nn.LSTM(2, 3)(z(0, 1, 2)),
        lambda nn, z: nn.LSTM(2, 3)(z(2, 1, 3)),
        lambda nn, z: nn.LSTM(2, 3)(z(2, 1, 2).double()),
        lambda nn, z: nn.LSTM(2, 3)(z(2, 1, 2), z(2, 1, 1, 3)),
        lambda nn, z: nn.LSTM(2, 3)(z(2, 1, 2), (z(1, 1, 3), z(1, 2, 3))),
        lambda nn, z: nn.LSTM(2, 3)(z(2, 2), (z(1, 1, 3), z(1, 1, 3))),
        lambda nn, z: nn.GRU(2, 3)(z(2, 1, 2), z(1, 3)),
        lambda nn, z: nn.GRU(2, 3)(z(2, 1, 2), z(2, 1, 3)),
        lambda nn, z: nn.GRU(2, 3)(z(2, 1, 2), z(1, 1, 3).double()),
        lambda nn, z: nn.GRU(2, 3)(nn.utils.rnn.pack_sequence([z(2, 2)]), z(1, 2, 3)),
        lambda nn, z: nn.LSTMCell(2, 3)(z(1, 1, 2)),
        lambda nn, z: nn.LSTMCell(2, 3)(z(1, 3)),
        lambda nn, z: nn.LSTMCell(2, 3)(z(1, 2), (z(2, 3), z(2, 3))),
        lambda nn, z: nn.LSTMCell(2, 3)(z(2), (z(1, 3), z(1, 3))),
        lambda nn, z: nn.GRUCell(2, 3)(z(1, 2).double()),
        lambda nn, z: nn.RNNCell(2, 3, nonlinearity="gelu")(z(2)),
    ],
)
def test_errors(call):
    check_raises(lambda torch: call(torch.nn, torch.zeros))


def test_dropout_of_one_layer_warns():
    with pytest.warns(UserWarning, match="between layers"):
        davy.nn.GRU(2, 3, dropout=np.float32(0.5))


@each_kind
@pytest.mark.parametrize("form", ["steps first", "batch first", "packed"])
def test_the_layers_as_functions(kind, form):
    def program(torch, x, *tensors):
        count = 2 if KINDS[kind][0] == "LSTM" else 1
        hx, params = tensors[:2] if count == 2 else tensors[0], list(tensors[count:])
        name = {"tanh": "rnn_tanh", "relu": "rnn_relu", "projected": "lstm"}.get(kind, kind)
        torch.manual_seed(0)
        if form == "packed":
            data, sizes = x.flatten(0, 1)[:7], torch.tensor([3, 3, 1])
            return getattr(torch._VF, name)(data, sizes, hx, params, True, 2, 0.5, True, True)
        first = form == "batch first"
        return getattr(torch, name)(x, hx, params, True, 2, 0.5, first, bidirectional=True, batch_first=first)

    check(program, values(3, 3, 4, dtype="float64"), *arrays_of(kind, [3], **DEEP))
    check_raises(lambda torch, x: torch.gru(x, x, []), values(1, 1, 1), match="arguments must be")

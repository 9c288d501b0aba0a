"""Calls whose valid form no schema or signature tells. The defaults of each function are that form."""

import copy
import operator
import pickle

import numpy as np
from samples import MASK, ROWS, Definite, N, T, offsets_of, whole

import davy
import davy.nn.functional as F
from davy import ragged
from davy.nn.utils import rnn
from sweep.operands import Source

# These start a device, take their arguments from Python's own protocols, or are called below.
LEFT_OUT = {"cuda", "pin_memory", "__new__", "__deepcopy__", "__dict__", "multi_head_attention_forward"}

DATA, BYTES, WHOLE = Source("[[1, 2], [3, 4]]"), Source("bytearray(16)"), whole(N, 4)
INDEX, CUBE, STEPS, FLOAT = (slice(1, None), 0), T(N, 4, 2), T(5, N, 4), davy.float32
PAIR, TWO, SIZE, STRIDE = [ROWS, ROWS], [2], [2, 2], [2, 1]
SCALAR, VECTOR, SQUARE, STATE = T(), T(4), T(4, 4), T(5056, dtype="uint8", low=0, high=256)
LENGTHS, HIDDEN, KERNEL = whole(N, low=1), T(1, N, 2), T(3, 4, 2)
LSTM, GRU, RNN = ([T(2 * gates, 4), T(2 * gates, 2), T(2 * gates), T(2 * gates)] for gates in (4, 3, 1))
TWO_HIDDEN, LAYERS, UPPER = T(1, 2, 2), T(2, N, 2), [T(2, 2), *RNN[1:]]
PROJECTED = [T(12, 4), T(12, 2), T(12), T(12), T(2, 3)]
CELLS, PACKED, BATCH_SIZES, PROJECTION = T(1, N, 3), T(6, 4), whole(3, low=2, high=3), T(12, 4)


def _ragged(x, offsets):
    return ragged.Ragged(x, offsets)


def _nested(x, offsets):
    return ragged.Ragged(x, [davy.tensor([0, 1, len(offsets) - 1]), offsets])


IMAGES, ONES, ZEROS = T(N, 2, 4, 4), [1, 1], [0, 0]

# For the Python functions, where `samples` has no valid argument.
VALID = {
    "__(r?i?[lr]shift|[ri]?(and|x?or)|invert)__": {"self": WHOLE, "value": WHOLE},
    "__(bool|nonzero|float|complex|int|long|format)__|item|backward": {"self": SCALAR, "spec": ".3f"},
    "__index__": {"self": whole()},
    "affine_grid_generator": {"theta": T(2, 2, 3), "size": [2, 1, 3, 4]},
    "conv_tbc": {"input": STEPS, "weight": T(2, 4, 2), "bias": T(2)},
    "convolution|conv2d_(input|weight)": {
        **{"input": IMAGES, "weight": T(2, 2, 3, 3), "bias": T(2), "grad_output": T(N, 2, 2, 2)},
        **{"stride": ONES, "padding": ZEROS, "dilation": ONES, "output_padding": ZEROS},
        **{"input_size": lambda n: [n, 2, 4, 4], "weight_size": [2, 2, 3, 3]},
    },
    "embedding_bag": {"indices": whole(4), "offsets": whole(2, high=1)},
    "grid_sampler.*": {"input": IMAGES, "grid": T(N, 3, 3, 2)},
    "instance_norm|native_.*_norm": {
        **{"input": T(N, 4, 4), "weight": VECTOR, "bias": VECTOR},
        **{"N": lambda n: n, "C": 4, "HxW": 4, "group": 2},
    },
    "lobpcg": {"A": Definite(6, 6, learns=False), "niter": 2},
    "linear_cross_entropy": {"linear_weight": SQUARE, "target": whole(N)},
    "grouped_mm": {"mat_a": T(2, N, 4), "mat_b": T(2, 4, 4)},
    "fractional_max_pool2d.*|upsample.*": {"input": IMAGES, "output_size": 2, "size": 3},
    "fractional_max_pool3d.*": {"input": T(N, 2, 4, 4, 4), "output_size": 2},
    "pack_padded_sequence": {"input": STEPS, "lengths": whole(N, low=2, high=3)},
}

CALLS = {
    "get": lambda x=ROWS, index=INDEX: x[index],
    "get_of_cube": lambda x=CUBE, index=INDEX: x[index],
    "set_number": lambda x=ROWS, index=INDEX, value=1.0: operator.setitem(x, index, value),
    "set_tensor": lambda x=CUBE, index=INDEX, value=SCALAR: operator.setitem(x, index, value),
    "set_by_mask": lambda x=ROWS, mask=MASK, value=SCALAR: operator.setitem(x, mask, value),
    "set_rows": lambda x=ROWS, index=LENGTHS, value=ROWS: operator.setitem(x, index, value),
    "tensor": lambda data=DATA: davy.tensor(data),
    "tensor_of_type": lambda data=DATA, dtype=FLOAT: davy.tensor(data, dtype=dtype),
    "as_tensor": lambda data=DATA: davy.as_tensor(data).sum(),
    "asarray": lambda data=DATA, dtype=FLOAT, copy=True: davy.asarray(data, dtype=dtype, copy=copy),
    "legacy_constructor": lambda data=DATA: davy.Tensor(data),
    "from_numpy": lambda data=DATA: davy.from_numpy(data).clone(),
    "frombuffer": lambda data=BYTES, dtype=FLOAT, count=-1, offset=0: davy.frombuffer(
        data, dtype=dtype, count=count, offset=offset
    ).clone(),
    "storage_of": lambda data=DATA: davy.UntypedStorage(data),
    "through_numpy": lambda x=ROWS: davy.from_numpy(x.numpy()),
    "through_dlpack": lambda x=ROWS: davy.from_dlpack(np.from_dlpack(x)),
    "through_pickle": lambda x=ROWS: pickle.loads(pickle.dumps(x)),
    "deepcopy": lambda x=ROWS: copy.deepcopy(x),
    "set_to_storage": lambda x=ROWS, y=ROWS, offset=1, size=SIZE, stride=STRIDE: x.set_(
        y.untyped_storage(), offset, size, stride
    ),
    "storage_item": lambda x=ROWS, index=(0,): x.storage()[
        index[0] if type(index) is tuple and index else index
    ],
    "storage_copy": lambda x=ROWS, y=ROWS: x.untyped_storage().copy_(y.untyped_storage()),
    "storage_byteswap": lambda x=ROWS, dtype=FLOAT: x.untyped_storage().byteswap(dtype),
    "assign_data": lambda x=ROWS, y=ROWS: setattr(x, "data", y),
    "assign_grad": lambda x=ROWS, y=ROWS: setattr(x, "grad", y),
    "generator_state": lambda state=STATE: davy.Generator().set_state(state),
    "generator_seed": lambda seed=1: davy.rand(2, generator=davy.Generator().manual_seed(seed)),
    "size": lambda sizes=SIZE: davy.Size(sizes).numel(),
    "broadcast_shapes": lambda a=SIZE, b=TWO: davy.broadcast_shapes(a, b),
    "einsum_of_lists": lambda x=ROWS, a=[0, 1], y=ROWS, b=[2, 1], c=[0, 2]: davy.einsum(x, a, y, b, c),
    "tensordot_of_lists": lambda x=ROWS, y=ROWS, a=[1], b=[1]: davy.tensordot(x, y, (a, b)),
    "view_copies": lambda x=ROWS, size=SIZE, stride=STRIDE: davy.as_strided_copy(x, size, stride),
    "foreach": lambda xs=PAIR, ys=PAIR, alpha=2.0: davy._foreach_add(xs, ys, alpha=alpha),
    "grad": lambda x=ROWS, seed=ROWS: davy.autograd.grad(x.sin(), x, seed),
    "lstm": lambda x=STEPS, h=HIDDEN, c=HIDDEN, params=LSTM, biases=True, layers=1, dropout=0.0, train=True: (
        davy.lstm(x, (h, c), params, biases, layers, dropout, train, False, False)
    ),
    "lstm_projected": lambda x=STEPS, h=HIDDEN, c=CELLS, params=PROJECTED: davy.lstm(
        x, (h, c), params, True, 1, 0.0, True, False, False
    ),
    "gru": lambda x=STEPS, h=HIDDEN, params=GRU, layers=1: davy.gru(
        x, h, params, True, layers, 0.0, True, False, False
    ),
    "gru_packed": lambda x=PACKED, sizes=BATCH_SIZES, h=TWO_HIDDEN, params=GRU: davy.gru(
        x, sizes, h, params, True, 1, 0.0, True, False
    ),
    "rnn_of_two_layers": lambda x=STEPS, h=LAYERS, first=RNN, second=UPPER, dropout=0.5: davy.rnn_relu(
        x, h, [*first, *second], True, 2, dropout, True, False, False
    ),
    "pack_and_pad": lambda x=STEPS, lengths=LENGTHS, total=6: rnn.pad_packed_sequence(
        rnn.pack_padded_sequence(x, lengths, enforce_sorted=False), total_length=total
    ),
    "attention_of_heads": lambda x=STEPS, heads=2, weight=PROJECTION, out=SQUARE, weights=True: (
        F.multi_head_attention_forward(
            x, x, x, x.size(-1), heads, weight, None, None, None, False, 0.0, out, None, need_weights=weights
        )
    ),
    "ragged.from_lengths": lambda x=PACKED, lengths=BATCH_SIZES: (
        ragged.Ragged.from_lengths(x, lengths).values
    ),
    "ragged.get": lambda x=ROWS, at=offsets_of, start=0, stop=1: _nested(x, at)[start:stop].values,
    "ragged.pool": lambda x=ROWS, at=offsets_of, kind="max", pad=0.0: ragged.pool(_ragged(x, at), kind, pad),
    "ragged.conv": lambda x=ROWS, at=offsets_of, weight=KERNEL, before=1: (
        ragged.conv(_nested(x, at), weight, before=before).values
    ),
    "ragged.slice": lambda x=ROWS, at=offsets_of, start=LENGTHS, stop=2: (
        ragged.slice(_ragged(x, at), start, stop).values
    ),
    "ragged.expand": lambda x=ROWS, at=offsets_of, y=ROWS, level=-1: (
        ragged.expand(_ragged(y, at), _nested(x, at), level).values
    ),
    "ragged.concat": lambda x=ROWS, y=ROWS, at=offsets_of: (
        ragged.concat([_nested(x, at), _nested(y, at)]).values
    ),
    "ragged.cat": lambda x=ROWS, y=ROWS, at=offsets_of, dim=0: (
        davy.cat([_nested(x, at), _nested(y, at)], dim).values
    ),
    "ragged.pad": lambda x=ROWS, at=offsets_of, length=6: (
        ragged.unpad(ragged.pad(_ragged(x, at), 0, length), at.diff()).values
    ),
}

SERIES = {
    "add_at": lambda x=ROWS, index=INDEX, value=SCALAR: operator.setitem(x, index, x[index].add_(value)),
    "write_to_view": lambda x=ROWS, size=SIZE, stride=STRIDE, offset=1: (
        x.as_strided(size, stride, offset).mul_(2),
        x * 2,
    ),
    "after_resizing_storage": lambda x=ROWS, size=8: (x.untyped_storage().resize_(size), x + 1),
    "after_resizing": lambda x=ROWS, size=SIZE: (y := x[1:], x.resize_(size), x.cos(), y.cos()),
    "backward_after_new_data": lambda x=ROWS, y=ROWS: (
        z := x.requires_grad_() * x,
        setattr(x, "data", y),
        z.sum().backward(),
    ),
    "foreach_in_place": lambda xs=PAIR, ys=PAIR: davy._foreach_mul_(xs, ys),
    "changed_generator_state": lambda at=8, byte=255, count=4: (
        state := davy.Generator().get_state(),
        state[at : at + count].fill_(byte),
        davy.randn(700, generator=davy.Generator().set_state(state)),
    ),
}

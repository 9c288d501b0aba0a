"""Making tensors, their Python protocols, and exchange with other libraries."""

import copy
import gc
import inspect
import pickle
import weakref

import numpy as np
import pytest
import torch as pytorch
from oracle import DTYPES, FLOATS, INTEGERS, assert_same, check, check_raises, values

import davy

NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype != "bfloat16"]


@pytest.mark.parametrize(
    "program",
    [
        lambda t: [
            t.tensor(data) for data in (1, 2.5, True, 1j, [], [[], []], [1, 2.0], [[True], [3]], range(3))
        ],
        lambda t: [
            t.tensor(data)
            for data in (np.float64(2), [np.float32(1), 2], [np.ones(2)] * 2, np.arange(4)[::2])
        ],
        lambda t: [
            t.tensor([t.tensor(1), t.tensor([2.5])]),
            t.tensor([1.7, -1.7], dtype=t.int8),
            t.tensor([2], dtype=float),
        ],
        lambda t: [
            t.zeros(2, 3),
            t.ones((2,), dtype=t.int16),
            t.full([1], 3),
            t.full((), 2.0),
            t.empty(0, 2),
            t.eye(2, 3),
        ],
        lambda t: [
            t.arange(5),
            t.arange(1, 2, 0.3),
            t.arange(5, 0, -2),
            t.arange(3, dtype=t.float64),
            t.arange(0),
        ],
        lambda t: [
            t.linspace(-1, 1, 7),
            t.linspace(0, 9, 4, dtype=t.long),
            t.linspace(2, 3, 1),
            t.logspace(0, 2, 3),
        ],
        lambda t: [
            t.Tensor([1, 2]),
            t.Tensor(),
            t.Tensor(2, 3).shape,
            t.LongTensor([[1.5]]),
            t.ones(1).new([2]),
        ],
        lambda t: [t.ones(1).type(), t.ones(1).type(t.LongTensor), t.ones(1).type("torch.DoubleTensor")],
        lambda t: [isinstance(t.ones(1), cls) for cls in (t.FloatTensor, t.LongTensor, t.autograd.Variable)],
        lambda t: [
            int(t.tensor(2.7)),
            float(t.tensor([2])),
            [0, 1][t.tensor(1)],
            bool(t.zeros(1)),
            f"{t.tensor(0.5):.2f}",
        ],
        lambda t: [
            len(t.ones(3, 2)),
            list(t.eye(2)),
            1 in t.eye(2),
            reversed(t.arange(3)),
            t.ones(2) == None,  # noqa: E711
        ],
        lambda t: [repr(t.ones(2, 3).shape[1:] + (4,)), t.Size([2, 3]).numel(), t.ones(2, 3).size(-1)],  # noqa: RUF005
        lambda t: [
            repr(t.device("cuda:1")),
            str(t.device("cpu", 0)),
            t.ones(1).device == t.device("cpu"),
            repr(t.half),
        ],
        lambda t: [t.__version__ >= "2.9", t.__version__ >= (2, 9), t.__version__ < "2.100.1"],
        lambda t: [t.ones(2) + np.ones(2), np.float32(2) * t.ones(2), t.ones(2).sum(axis=0, keepdims=True)],
    ],
)
def test_as_in_pytorch(program):
    check(program)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_limits(dtype):
    check(lambda torch: repr((torch.finfo if dtype in FLOATS else torch.iinfo)(getattr(torch, dtype))))


@pytest.mark.parametrize(
    ("program", "match"),
    [
        (lambda t: t.tensor([[1, 2], [3]]), "2 and 1"),
        (lambda t: t.tensor([1, [2]]), "numbers and sequences"),
        (lambda t: t.tensor("12"), "str"),
        (lambda t: t.tensor([300], dtype=t.int8), "300"),
        (lambda t: t.empty(-9223372036769472112, 3), "-9223372036769472112"),
        (lambda t: t.ones([2**16] * 4, dtype=t.uint8), "overflow"),
        (lambda t: t.ones(2**46), "281474976710656 bytes"),
        (lambda t: t.zeros(2, 1.5), "float"),
        (lambda t: t.full((2,), 1e10, dtype=t.half), "float16"),
        (lambda t: t.arange(0, 5, -1), "-1"),
        (lambda t: t.device("gpu"), "'gpu'"),
        (lambda t: bool(t.ones(2)), "ambiguous"),
        (lambda t: float(t.ones(2)), r"\[2\]"),
        (lambda t: t.ones(2).item(), r"\[2\]"),
        (lambda t: len(t.tensor(1)), "no dimensions"),
        (lambda t: t.ones(1, requires_grad=True).numpy(), "detach"),
        (lambda t: t.ones(1).bfloat16().numpy(), "bfloat16"),
        (lambda t: t.from_numpy(np.arange(3)[::-1]), "negative"),
        (lambda t: t.from_numpy(np.array(["a"])), "U1"),
        (lambda t: t.from_numpy(np.ones(2, ">f4")), ">f4"),
        (lambda t: t.ones(1, device="meta").item(), "meta"),
        (lambda t: t.ones(1, device="meta").cpu(), "meta"),
    ],
)
def test_refusals(program, match):
    check_raises(program, match=match)


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="64"):
        davy.tensor(endless)


def test_defaults_for_type_and_device():
    def program(torch):
        torch.set_default_dtype(torch.float64)
        try:
            wide = [torch.ones(1), torch.tensor(1.5), torch.arange(2) / 2, torch.tensor(1j)]
        finally:
            torch.set_default_dtype(torch.float32)
        with torch.device("meta"):
            huge = torch.ones(2**20, 2**20).add_(1) * torch.tensor(2.0, device="cpu")
        return wide, huge.device, huge.shape, huge.data_ptr(), torch.ones(1).device

    check(program)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_numpy_shares_memory_both_ways(dtype):
    array = values(4, 6, dtype=dtype)[1:, ::2].T
    tensor = davy.from_numpy(array)
    assert_same(tensor, pytorch.from_numpy(array))
    back = tensor.numpy()
    assert (back.ctypes.data, back.strides, back.dtype) == (array.ctypes.data, array.strides, array.dtype)
    assert not np.shares_memory(davy.tensor(array).numpy(), array)
    assert np.shares_memory(np.asarray(davy.as_tensor(array)), array)


def test_shared_memory_lives_as_long_as_its_last_user():
    array = np.arange(5.0)
    alive = weakref.ref(array)
    last = davy.from_numpy(array)[2:].numpy()
    del array
    gc.collect()
    assert last.tolist() == [2, 3, 4] and alive() is not None
    del last
    assert alive() is None


def test_misaligned_memory_is_copied():
    array = np.frombuffer(bytearray(33), np.float64, offset=1)
    array[:] = values(4)
    assert (davy.from_numpy(array) * 1).tolist() == array.tolist()
    with pytest.raises(RuntimeError, match="aligned"):
        davy.from_numpy(np.zeros(17, np.uint8)[1:]).view(davy.float32)


def test_read_only_memory_stays_so():
    array = np.zeros(3)
    array.flags.writeable = False
    for tensor in (davy.from_numpy(array), davy.from_dlpack(array)):
        with pytest.raises(RuntimeError, match="read-only"):
            tensor[0] = 1
        assert not tensor.numpy().flags.writeable and not np.from_dlpack(tensor).flags.writeable


def test_a_storage_whose_address_is_out_cannot_grow():
    for tensor in (davy.from_numpy(np.zeros(4)), davy.zeros(4)):
        tensor.data_ptr()
        with pytest.raises(RuntimeError, match="cannot grow"):
            tensor.resize_(5, 5)
        assert tensor.shape == (4,)


@pytest.mark.parametrize("dtype", DTYPES)
def test_dlpack_shares_memory_both_ways(dtype):
    theirs = pytorch.arange(12).to(getattr(pytorch, dtype)).view(3, 4)[1:].t()
    for ours in (davy.from_dlpack(theirs), davy.from_dlpack(pytorch.utils.dlpack.to_dlpack(theirs))):
        assert_same(ours, theirs)
        for back in (pytorch.from_dlpack(ours), pytorch.from_dlpack(davy.utils.dlpack.to_dlpack(ours))):
            assert (back.data_ptr(), back.stride(), back.dtype) == (
                theirs.data_ptr(),
                theirs.stride(),
                theirs.dtype,
            )


def test_a_capsule_is_used_once_and_an_unused_one_lets_go():
    array = np.arange(3.0)
    alive = weakref.ref(array)
    used, unused = (davy.from_numpy(array).__dlpack__() for _ in range(2))
    davy.from_dlpack(used)
    with pytest.raises(RuntimeError, match="used"):
        davy.from_dlpack(used)
    del array, unused
    assert alive() is None


def test_deepcopy_keeps_sharing_classes_and_attributes():
    def program(torch, x):
        weight = torch.nn.Parameter(x.clone())
        x.note = "kept"
        base, view, twin = copy.deepcopy([x, x[1:].t(), weight])
        view.zero_()
        return x, base, base.note, twin, twin.requires_grad, type(twin).__name__

    check(program, values(3, 2), order=0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_pickle(dtype):
    x = davy.arange(6).to(getattr(davy, dtype)).view(2, 3)
    things = [x.t(), x[0, 0], x[:0], x.dtype, x.device, x.shape]
    assert_same(pickle.loads(pickle.dumps(things)), things)


def test_ops_describe_themselves():
    assert str(inspect.signature(davy.cat)) == "(tensors, dim=0, *, out=None)"
    assert "Joins tensors" in davy.cat.__doc__
    assert pickle.loads(pickle.dumps(davy.nn.functional.relu)) is davy.nn.functional.relu


def test_sizes_hold_plain_integers():
    check(lambda t: [repr(t.Size(sizes)) for sizes in (t.arange(3), np.arange(2), [True])])
    check_raises(lambda t: t.Size([1.5]))


def test_broadcast_shapes():
    check(
        lambda t: [repr(t.broadcast_shapes(*s)) for s in ([], [(2, 1), 3], [[0], (4, 1), t.Size([1, 1, 1])])]
    )
    check_raises(lambda t: t.broadcast_shapes((2,), (3,)), match="broadcast_shapes")
    check_raises(lambda t: t.broadcast_shapes((-1,)), match="negative")


def test_questions_that_scripts_ask():
    check(lambda t: [(x.get_device(), x.is_pinned(), x.is_signed()) for x in (t.ones(1), t.ones(1).byte())])
    check(lambda t: (t.version.hip, t.version.debug, t.__version__ == t.version.__version__))


def test_preferences_are_recorded():
    def program(t):
        seen = []
        for mode, precision in (True, "high"), (False, "highest"):
            t.use_deterministic_algorithms(mode, warn_only=mode)
            t.set_float32_matmul_precision(precision)
            seen += [t.are_deterministic_algorithms_enabled(), t.get_float32_matmul_precision()]
            seen.append(t.is_deterministic_algorithms_warn_only_enabled())
        return seen

    check(program)


def test_lists_that_cannot_fit_are_refused_at_once():
    with pytest.raises(davy.OutOfMemoryError):
        davy.zeros(2**50, 0).tolist()
    for data in range(2**50), [[[0] * 2**17] * 2**17] * 2**17:
        with pytest.raises(davy.OutOfMemoryError):
            davy.tensor(data)

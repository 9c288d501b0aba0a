"""Tensors and indices from the containers and numbers that Python programs really have."""

import collections
import decimal
import fractions
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
import torch.utils._pytree
from children import printed
from oracle import assert_same

import davy


class Labelled:
    """As a pandas Series after a shuffle: subscripts are labels, and iteration goes by position."""

    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, label):
        return self.items[-1 - label]

    def __iter__(self):
        return iter(self.items.tolist())


class LabelledArray(Labelled):
    def __array__(self, dtype=None, copy=None):
        return self.items


class Table(LabelledArray):
    """As a DataFrame, whose iteration gives the labels of its columns."""

    def __iter__(self):
        return iter(range(self.items.shape[1]))


FRAMES = [np.arange(24, dtype=np.uint8).reshape(2, 12) + start for start in (0, 100)]


@pytest.mark.parametrize(
    "program",
    [
        lambda lib: lib.tensor(Labelled(np.array([2, 0, 1]))),
        lambda lib: lib.tensor(LabelledArray(np.array([2.5, 0, 1]))),
        lambda lib: lib.tensor([LabelledArray(np.arange(9))] * 2, dtype=lib.float32),
        lambda lib: lib.arange(5.0)[Labelled(np.array([2, 0, 1]))],
        lambda lib: lib.tensor(collections.deque([[1, 2], [3, 4]])),
        lambda lib: lib.tensor([1.0, 10**20]),
        lambda lib: lib.tensor([2**70], dtype=lib.float64),
        lambda lib: lib.tensor([decimal.Decimal("1.5"), fractions.Fraction(1, 4)], dtype=lib.float32),
        lambda lib: lib.tensor([np.uint32(3)], dtype=lib.int64),
        lambda lib: lib.tensor(np.array([1, 65535], np.uint16), dtype=lib.int64),
        lambda lib: lib.as_tensor(np.array([1, 2**63 + 2**20], np.uint64), dtype=lib.float64),
        lambda lib: [lib.arange(5.0)[np.array([3, 1], kind)] for kind in (np.uint32, np.uint64)],
        lambda lib: [lib.arange(5.0)[empty] for empty in (range(0), ((),), np.array([]))],
        lambda lib: lib.tensor(FRAMES),
        lambda lib: [np.arange(2) / lib.arange(1, 3), lib.ones(2) == np.ones(2, np.uint32)],
        lambda lib: [
            lib.arange(2).type(lib.Tensor),
            lib.arange(2).type("torch.Tensor"),
            lib.ones(1).new(size=(2, 0)),
        ],
        lambda lib: [
            (lib.Size([2, 3]) * np.array([1, 2]) * 2).tolist(),
            repr(lib.Size([2]).__add__((lib.tensor(2),))),
        ],
        lambda lib: [lib.complex128.to_real(), lib.int8.to_real(), lib.float64.to_complex()],
        lambda lib: list(lib.utils.data.default_collate([lib.arange(3).topk(1)] * 2)),
        lambda lib: lib.utils._pytree.tree_map(lib.neg, lib.arange(3).max(0)).values,
        lambda lib: [lib.arange(3) == np.ones(3), np.ones((2, 1)) == lib.arange(3), np.ones(2) / lib.ones(2)],
        lambda lib: lib.asarray(np.array([1, 2], np.uint16), dtype=lib.int32),
        lambda lib: [lib.Tensor(data=[1]), lib.LongTensor(data=[2]), lib.Tensor(size=(2, 0))],
        lambda lib: isinstance(lib.ones(1), lib.cuda.FloatTensor),
        lambda lib: lib.tensor([FRAMES[0], FRAMES[1].tolist(), FRAMES[1][:, ::-1] / 3], dtype=lib.float16),
        lambda lib: lib.tensor([FRAMES[0].tolist(), FRAMES[1] - 0.5, FRAMES[0].tolist()]),
        lambda lib: lib.tensor([FRAMES[0] / 2], dtype=lib.int8),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_as_in_pytorch(program):
    assert_same(program(davy), program(torch), tolerance=0)


@pytest.mark.parametrize(
    ("program", "kind"),
    [
        (lambda: davy.tensor([1, 2**70]), OverflowError),
        (lambda: davy.tensor([FRAMES[1] * 2.0], dtype=davy.int8), RuntimeError),
        (lambda: davy.tensor(np.ones(2, np.uint16)), TypeError),
        (lambda: davy.tensor([np.uint64(2**64 - 1)], dtype=davy.int32), OverflowError),
        (lambda: davy.tensor(Table(np.array([["a", "b"], ["c", "d"]], object))), TypeError),
        (lambda: davy.Tensor([1], requires_grad=True), TypeError),
        (lambda: davy.ones(2) + np.timedelta64(3, "ns"), TypeError),
        (lambda: davy.asarray(np.zeros(9, np.uint8)[1:].view(np.float32), copy=False), ValueError),
    ],
)
def test_refusals(program, kind):
    with pytest.raises(kind):
        program()


def test_an_error_in_the_users_index_is_the_one_raised():
    class Broken:
        def __index__(self):
            raise KeyError("mine")

    for use in (lambda: davy.ones(2)[Broken() :], lambda: davy.Generator().manual_seed(Broken())):
        with pytest.raises(KeyError, match="mine"):
            use()


def test_a_refused_out_draws_nothing():
    state = davy.get_rng_state()
    with pytest.raises(TypeError, match="out must hold tensors"):
        davy.rand(3, out=[1])
    assert davy.equal(state, davy.get_rng_state())


def test_objects_keep_their_identity():
    x = davy.ones(2)
    davy.utils.swap_tensors(x, x)
    assert (
        davy.clamp_(input=x, max=0) is x
        and pickle.loads(pickle.dumps(davy.Tensor.float)) is davy.Tensor.float
    )


@pytest.mark.parametrize("make", [davy.ones, lambda size: davy.nn.Parameter(davy.ones(size))])
def test_a_class_that_is_assigned_overrides_at_once(make):
    x = make(1)

    class Answering(type(x)):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return "overridden"

    x.__class__ = Answering
    assert davy.sin(x) == "overridden"


def test_chains_and_cycles_do_not_overflow_the_stack():
    code = """
        import numpy as np

        link = davy.ones(2)
        for _ in range(100_000):
            outer = davy.ones(2)
            outer.grad, link = link.view(2), outer
        del link, outer

        class Ping(np.float32):
            item = lambda self: Pong(1)

        class Pong(np.float32):
            item = lambda self: Ping(1)

        for number in (Ping(1), 10**5000):
            try:
                davy.ones(1).add(number)
            except (TypeError, OverflowError) as error:
                print(type(error).__name__)
    """
    assert printed(code) == ["TypeError", "OverflowError"]


def test_tables_with_mixed_columns_and_unequal_elements():
    assert davy.tensor(Table(np.array([[1.5, True], [2.5, False]], object))).tolist() == [[1.5, 1], [2.5, 0]]
    assert (davy.arange(3) != np.ones(3)).tolist() == [True, False, True]


def test_a_tensor_that_is_swapped_with_its_view_is_freed():
    watched = weakref.ref(array := np.ones(4))
    x = davy.from_numpy(array)
    davy.utils.swap_tensors(x, x.view(2, 2))
    del array, x
    gc.collect()
    assert watched() is None


def test_the_old_constructors_keep_history_and_memory():
    def program(lib):
        x, array = lib.ones(2, requires_grad=True), np.ones(2, np.float32)
        (lib.FloatTensor(x * 2) + x.new(x)).sum().backward()
        lib.Tensor(array).add_(1), lib.DoubleTensor(array).add_(1)
        with pytest.raises(TypeError):
            lib.LongTensor(x)
        return x.grad, array.tolist()

    assert_same(program(davy), program(torch))


@pytest.mark.parametrize("lib", [davy, torch])
def test_a_converted_module_keeps_its_gradient_objects(lib):
    layer = lib.nn.Linear(1, 1)
    layer.bias.grad = held = lib.ones(1)
    assert layer.double().bias.grad is held and held.dtype is lib.float64

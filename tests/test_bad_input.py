"""One case of each kind of fault that the sweep has found, and numbers and `out=` types that do not suit."""

import contextlib
import functools
import subprocess
import sys

import pytest
import torch
from oracle import assert_same, check, check_meta, values
from samples import T, sample_of

import davy
import davy.nn.functional as F

VAST = 2**62


@pytest.mark.parametrize("shape", [(0, VAST), (VAST, 0), (2**31, 0, 2**31)])
@pytest.mark.parametrize(
    "op",
    [
        davy.tril,
        davy.triu,
        *(functools.partial(op, dim=1) for op in (davy.cumsum, davy.cumprod, davy.logcumsumexp)),
    ],
)
def test_no_kernel_runs_for_an_empty_result(op, shape):
    x = davy.empty(shape, requires_grad=True)
    for run in (op, davy.compile(op)):
        assert davy.autograd.grad(run(x), x, x.detach())[0].shape == shape


def test_differences_on_the_meta_device_take_no_rounds():
    assert davy.empty(2**40, device="meta").diff(2**39 + 1).shape == (2**39 - 1,)
    check_meta(lambda lib, x: (x.diff(3), x.bool().diff(2, 0)), values(3, 5))


def test_an_empty_result_still_has_its_indices_checked():
    with pytest.raises(IndexError, match="out of bounds"):
        davy.empty(3, 0).index_select(0, davy.tensor([3]))


def test_refused_bags_leave_their_weight_alone():
    weight, scales = davy.ones(3, 2), davy.ones(1, 2, dtype=davy.float64)
    with pytest.raises(RuntimeError, match="float64"):
        F.embedding_bag(davy.tensor([[0, 1]]), weight, max_norm=0.5, mode="sum", per_sample_weights=scales)
    assert weight.eq(1).all()


def made_in_inference_mode():
    with davy.inference_mode():
        return davy.zeros(1, dtype=davy.int64)


def shrunk():
    out = davy.zeros(3, dtype=davy.int64)
    out.untyped_storage().resize_(8)
    return out


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (made_in_inference_mode, "inference mode"),
        (lambda: davy.frombuffer(bytes(64), dtype=davy.int64), "read-only"),
        (lambda: davy.frombuffer(bytearray(8), dtype=davy.int64), "cannot grow"),
        (shrunk, "reaches past"),
    ],
)
def test_a_refused_out_changes_none_of_the_tensors(make, message):
    first, second = davy.full((2,), 7.0), make()
    shape = second.shape
    with pytest.raises(RuntimeError, match=message):
        davy.sort(davy.rand(3), out=(first, second))
    assert (first.tolist(), second.shape) == ([7.0, 7.0], shape)


@pytest.mark.parametrize("used_again", [False, True])
@pytest.mark.parametrize(
    "op", [lambda x: x.as_strided((3, 4), (4, 1)), lambda x: x.cumsum(0), lambda x: x.softmax(0)]
)
def test_a_gradient_of_another_shape_than_its_op_made_is_refused(op, used_again):
    def program(lib, x):
        y = op(x.requires_grad_() * 2)
        y.data = x.new_ones(2, 2)
        (y * 2 if used_again else y).backward(x.new_ones(2, 2))

    with pytest.raises(RuntimeError, match=r"shape \[2, 2\] does not fit"):
        program(davy, davy.rand(3, 4))


def test_a_gradient_takes_the_type_that_its_op_made():
    x = davy.rand(3, 4, requires_grad=True)
    y = x.softmax(0)
    expected = davy.autograd.grad((y * y).sum(), x, retain_graph=True)
    y.data = y.data.double()
    assert_same(davy.autograd.grad((y * y).sum(), x), expected)


def test_lists_that_repeat_an_empty_one_are_walked_once():
    data = functools.reduce(lambda inner, _: [inner, inner], range(60), [])
    assert davy.tensor(data).shape == (2,) * 60 + (0,)
    shared = [[], []]
    for uneven in ([shared, shared, [[]]], [shared, shared, [[], [1]]], [shared, shared, [shared, shared]]):
        with pytest.raises((ValueError, TypeError), match="level"):
            davy.tensor(uneven)


UNDER_A_CAP = """
import resource, sys, davy
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
x, w = davy.empty(2**31, 0, requires_grad=True), davy.empty(0, 0)
for call in sys.argv[1:]:
    try:
        eval(call)
    except davy.OutOfMemoryError:
        print(call)
"""


def test_more_pieces_rows_and_lists_than_fit_in_memory_are_refused():
    calls = ["x.split(63)", "x[:0].chunk(2**24)", "x[:2**24].unbind()", "x.tensor_split(2**24)"]
    calls.append("davy.empty([2] * 61 + [0]).tolist()")
    calls.append("davy.autograd.grad(davy.rnn_tanh_cell(x, x, w, w), x, x, create_graph=True)")
    assert (
        subprocess.check_output([sys.executable, "-c", UNDER_A_CAP, *calls], text=True).splitlines() == calls
    )


WITH_A_NUMBER = {
    "add": lambda lib, x, n: x.add(x, alpha=n),
    "sub": lambda lib, x, n: x.sub(x, alpha=n),
    "where": lambda lib, x, n: lib.where(x > 1, x, n),
    "where_method": lambda lib, x, n: x.where(x > 1, n),
    "addcmul": lambda lib, x, n: x.addcmul(x, x, value=n),
    "addr": lambda lib, x, n: x.addr(x[0], x[0], alpha=n),
    "index_add": lambda lib, x, n: x.index_add(0, lib.tensor([1, 0]), x, alpha=n),
    "threshold": lambda lib, x, n: lib.threshold(x, 1, n),
    "copy_": lambda lib, x, n: x.copy_(n),
}
WITH_AN_INTEGER = {"pow": lambda lib, x, n: x.pow(n), "addmm": lambda lib, x, n: x.addmm(x, x, beta=n)}
WITH_A_FLOAT = {
    "addcdiv": lambda lib, x, n: x.addcdiv(x, x, value=n),
    "lerp": lambda lib, x, n: x.lerp(x, n),
    "hardtanh": lambda lib, x, n: lib.nn.functional.hardtanh(x, 0, n),
    "linspace": lambda lib, x, n: lib.linspace(0, n, 3, dtype=x.dtype),
    "bucketize": lambda lib, x, n: lib.bucketize(n, x[0].sort()[0]),
}
INTEGERS = [("int8", 100), ("int8", 200), ("uint8", 300)]
FLOATS = [("float32", 1e30), ("float32", 1e39), ("float16", 1e5)]


@pytest.mark.parametrize(
    ("op", "dtype", "number"),
    [
        pytest.param(op, *case, id=f"{name}-{case}")
        for ops, cases in [
            (WITH_A_NUMBER, INTEGERS + FLOATS),
            (WITH_AN_INTEGER, INTEGERS),
            (WITH_A_FLOAT, FLOATS),
        ]
        for name, op in ops.items()
        for case in cases
    ],
)
def test_a_number_that_the_type_cannot_hold_is_refused_where_pytorch_does(op, dtype, number):
    def is_refused(lib, x):
        try:
            op(lib, x, number)
        except RuntimeError:
            return True
        return False

    check(is_refused, values(2, 2, dtype=dtype, low=1, high=3), order=0)


# In PyTorch, whether these take another type of `out` depends on the types of their inputs.
MORE_LENIENT = {"abs", "absolute"}


def wider_out_is_refused(lib, function, sample):
    """None unless the sample gives float32 results, and `out=` takes those."""

    def call(**out):
        copies = iter([lib.from_numpy(x.numpy()).clone() for x in sample.tensors(3)[1:]])

        def fill(value):
            if isinstance(value, list):
                return [fill(item) for item in value]
            return next(copies) if isinstance(value, T) else value(3) if callable(value) else value

        return function(
            *fill(sample.args), **{key: fill(value) for key, value in sample.kwargs.items()}, **out
        )

    def outs(results, floats):
        if isinstance(results, tuple):
            return tuple(outs(result, floats) for result in results)
        return lib.empty(0, dtype=floats if results.dtype == lib.float32 else results.dtype)

    with contextlib.suppress(RuntimeError, TypeError, AttributeError):
        results = call()
        call(out=outs(results, lib.float32))
        try:
            call(out=outs(results, lib.float64))
        except (RuntimeError, TypeError, ValueError):
            return True
        return False
    return None


@pytest.mark.filterwarnings("ignore")
def test_out_of_a_wider_type_is_refused_where_pytorch_does():
    homes = {"davy._ops": torch, "davy.linalg._ops": torch.linalg, "davy.special._ops": torch.special}
    homes |= {"davy.fft._ops": torch.fft, "davy.nn._ops": torch.nn.functional}
    differing, refusing = set(), 0
    for schema in davy._C._schemas():
        name, place = schema["name"], schema["place"]
        if not (schema["takes_out"] and hasattr(homes.get(place), name)):
            continue
        sample = sample_of(schema)
        theirs = wider_out_is_refused(torch, getattr(homes[place], name), sample)
        refusing += bool(theirs)
        if theirs is not None and wider_out_is_refused(davy, sample.function, sample) != theirs:
            differing.add(name)
    assert refusing > 100
    assert differing == MORE_LENIENT


def test_no_kernel_runs_for_the_gradient_of_an_empty_result():
    query, key = davy.zeros(3, 2**34, 0, 4), davy.ones(3, 2, 3, 4, requires_grad=True)
    F.scaled_dot_product_attention(query, key, key, enable_gqa=True).sum().backward()
    assert key.grad.equal(davy.zeros_like(key))


def test_a_sequence_that_claims_a_vast_length_is_refused():
    x = davy.ones(4, requires_grad=True) * 2
    x.grad_fn.register_prehook(lambda _: range(2**50))
    for call in x.sum().backward, lambda: davy.ones(4).set_(x.untyped_storage(), 0, range(2**50)):
        with pytest.raises(davy.OutOfMemoryError):
            call()


def test_byteswap_takes_only_a_dtype():
    with pytest.raises(TypeError, match="byteswap"):
        davy.ones(2).untyped_storage().byteswap(davy.tensor([True]))


def test_a_refused_argument_is_not_iterated_over():
    class Watched:
        def __iter__(self):
            seen.append(self)
            return iter(())

    seen = []
    with pytest.raises(TypeError, match="not Watched"):
        davy.ones(2).sum(Watched())
    assert not seen


@pytest.mark.parametrize("lib", [davy, torch])
def test_a_storage_is_not_made_from_a_tensor(lib):
    with pytest.raises(RuntimeError):
        lib.UntypedStorage(lib.ones(2, dtype=lib.uint8))


@pytest.mark.parametrize("look_up", [davy.nn.functional.embedding, davy.nn.functional.embedding_bag])
def test_indices_that_autograd_cannot_keep_are_refused_before_max_norm_writes(look_up):
    weight = davy.ones(3, 4, requires_grad=True)
    with davy.inference_mode():
        indices = davy.tensor([[0, 2]])
    with pytest.raises(RuntimeError, match="inference mode"):
        look_up(indices, weight, max_norm=0.5)
    assert weight.eq(1).all()

"""Storages, tensors over memory that is already there, and plain pickling."""

import array
import copy
import multiprocessing
import pickle

import numpy as np
import pytest
import torch
from oracle import assert_same, check, check_raises, values

import davy

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage is deprecated", "ignore:The given buffer")

PROGRAMS = """
[repr(s) for s in (U(3), U(2, device="meta"), torch.FloatStorage(2), torch.TypedStorage(dtype=torch.int8))]
U([1, 2, 300]).tolist(), list(U([1, 2, 3])[1:]), U([1, 2, 3])[-1], U([1, 2])[2:1].nbytes(), len(U())
x.untyped_storage() is x[1:].untyped_storage(), x.storage().tolist(), x.storage().type(), x.storage()[1]
isinstance(x.storage(), torch.DoubleStorage), isinstance(x.storage(), torch.IntStorage), torch.is_storage(x)
x.untyped_storage()[8:16].fill_(0).nbytes(), x
x.storage().__setitem__(slice(1, 3), 7), x.storage().__setitem__(0, 2.5), x, x._version
x.untyped_storage().clone().fill_(1).size(), x.untyped_storage().copy_((x * 2).untyped_storage()).size(), x
torch.IntStorage(12).copy_(x.storage()).tolist(), x.storage().float().tolist(), U([1, 2]).long().tolist()
U([1, 2, 3]).resize_(2).tolist(), U([1, 2]).resize_(9).tolist()[:2]
[s := x.clone().storage(), s.resize_(3)][0].tolist()
torch.IntStorage.from_buffer(b"abcdefgh", "big").tolist(), U.from_buffer(b"abc", dtype=torch.uint8).tolist()
x.new().set_(x.untyped_storage()), x.new().set_(x.storage(), 1, (2, 2), (1, 2)).zero_(), x
x.new().set_(x[1:], 1, (2,), (2,)), x.new().set_(x), x.clone().set_()
torch.empty(0).set_(U(8), 1, (4,)).untyped_storage().nbytes(), torch.empty(0).set_(U(9)).shape
x.is_shared(), x.share_memory_().is_shared(), x[1:].is_shared(), x.clone().is_shared(), x.add_(1)
[p.is_shared() for p in torch.nn.BatchNorm1d(2).share_memory().state_dict().values()]
torch.frombuffer(b := bytearray(b"abcdefg"), dtype=torch.int16, offset=2, count=2).add_(1), bytes(b)
torch.frombuffer(b"abcde", dtype=torch.int16, offset=1), torch.frombuffer(np.arange(3.0), dtype=torch.int64)
torch.asarray(x) is x, torch.asarray(x, copy=True).zero_(), torch.asarray(x, dtype=torch.int8), x
torch.asarray(a := np.ones(2)).add_(1), torch.asarray(a, copy=True).add_(1), a.tolist()
torch.asarray([[1, 2]]), torch.asarray(np.float32(2)), torch.asarray(2.0, requires_grad=True).requires_grad
torch.asarray(b"abcd"), torch.asarray(array.array("d", [1])), torch.asarray(b"abcd", dtype=torch.int16)
torch.asarray(x.float().storage())
torch.asarray(x.untyped_storage()[8:24], dtype=torch.uint8).view(x.dtype).neg_(), x
(y := pickle.loads(pickle.dumps([x, x[1::2]])))[1].zero_().stride(), y[1].storage_offset(), y
(y := copy.deepcopy([x, x.untyped_storage(), x[2:]]))[1].fill_(0).size(), y[0], y[2], x
pickle.loads(pickle.dumps(x.to("meta")[::2])), pickle.loads(pickle.dumps(x.storage())).tolist()
pickle.loads(pickle.dumps(x.requires_grad_() * 2)).is_leaf, pickle.loads(pickle.dumps(x)).requires_grad
"""
REFUSED = """
U(-1)
U([1, 2])[::2]
U([1, 2])[2]
U(2).copy_(U(3))
U([1, 2, 3])[1:].resize_(9)
x.untyped_storage().resize_(99)
torch.empty(0).set_(torch.IntStorage(2))
torch.empty(0).set_(U(8), -1, (1,))
torch.empty(0).set_(U(8), 0, (1, 1), (1,))
torch.empty(0).set_(U(8), 0, (2**62, 4))
torch.empty(0, device="meta").set_(U(8))
torch.frombuffer(b"", dtype=torch.uint8)
torch.frombuffer(b"abc", dtype=torch.int16)
torch.frombuffer(b"abc", dtype=torch.int16, count=2)
torch.frombuffer(b"abc", dtype=torch.int8, offset=-1)
torch.frombuffer(3, dtype=torch.int8)
torch.asarray([1], copy=False)
torch.asarray(x, dtype=torch.int8, copy=False)
torch.asarray(x.storage(), dtype=torch.int8)
"""


def evaluating(line):
    modules = {"np": np, "array": array, "copy": copy, "pickle": pickle}
    return lambda torch, x: eval(line, {"torch": torch, "U": torch.UntypedStorage, "x": x, **modules})


@pytest.mark.parametrize("line", PROGRAMS.strip().splitlines())
def test_as_pytorch(line):
    check(evaluating(line), values(6), order=0)


@pytest.mark.parametrize("line", REFUSED.strip().splitlines())
def test_refused_as_in_pytorch(line):
    check_raises(evaluating(line), values(6))


def test_mapped_files(tmp_path):
    def program(torch):
        path = tmp_path / torch.__name__
        shared = torch.from_file(str(path), True, 4, dtype=torch.int16).add_(3)
        private = torch.from_file(str(path), False, 3, dtype=torch.int16).add_(1)
        again = torch.ShortStorage.from_file(str(path), True, 2).fill_(9)
        return shared, private, path.read_bytes(), again.filename == str(path), shared.is_shared()

    check(program)
    check_raises(lambda torch: torch.from_file(str(tmp_path / "davy"), size=99), match="has only 8")
    check_raises(lambda torch: torch.from_file(str(tmp_path / "absent"), size=1), match="absent")
    assert davy.UntypedStorage.from_file(tmp_path / "davy").nbytes() == 0


def test_a_tensor_past_the_end_of_a_shrunk_storage_raises_until_it_grows_again():
    x = davy.ones(1000)
    x.untyped_storage().resize_(0)
    for use in (x.sum, x.zero_, x.tolist):
        with pytest.raises(RuntimeError, match="storage of 0"):
            use()
    x.untyped_storage().resize_(4000)
    assert x.fill_(2).sum() == 2000
    x.untyped_storage().resize_(8)
    with pytest.raises(RuntimeError, match="storage of 8 bytes"):
        x.numpy()


def test_memory_that_was_handed_out_outlives_its_tensor():
    x = davy.ones(1 << 19)
    seen, part = x.numpy(), x.untyped_storage()[:4]
    x.share_memory_().zero_()
    del x
    davy.full((1 << 19,), 7.0)
    assert seen.sum() == 1 << 19 and part.tolist() == list(np.float32(1).tobytes())

    buffer = bytearray(8)
    over = davy.frombuffer(buffer, dtype=davy.int32)
    with pytest.raises(BufferError):
        buffer.clear()
    del over
    buffer.clear()
    with pytest.raises(RuntimeError, match="read-only"):
        davy.frombuffer(b"abcd", dtype=davy.uint8).zero_()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_another_process_writes_to_shared_memory_only(method, tmp_path):
    tensors = [
        davy.ones(4).share_memory_(),
        davy.from_file(tmp_path / "file", True, 4).fill_(1),
        davy.ones(4),
    ]
    code = {"views": [x[2:] for x in tensors]}
    child = multiprocessing.get_context(method).Process(target=exec, args=("for x in views: x += 1", code))
    child.start()
    child.join()
    assert [x.tolist() for x in tensors] == [[1, 1, 2, 2], [1, 1, 2, 2], [1, 1, 1, 1]]


class Tagged(davy.Tensor):
    pass


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickling_keeps_classes_and_attributes(protocol):
    things = [davy.ones(2), davy.nn.Parameter(davy.ones(2)), Tagged(davy.ones(2))]
    for number, thing in enumerate(things):
        thing.note = number
    twins = pickle.loads(pickle.dumps(things, protocol))
    assert things[0].untyped_storage().resizable()
    assert_same(twins, things)
    for twin, thing in zip(twins, things, strict=True):
        assert (type(twin), vars(twin), twin.requires_grad) == (type(thing), vars(thing), thing.requires_grad)


def test_a_plain_pickle_from_pytorch_loads_under_the_alias():
    x = torch.arange(6.0).view(2, 3).t()
    # Protocol 2 has names as lines, and the storage is a nested file that davy translates itself.
    ours = (
        pickle.dumps(x, 2).replace(b"ctorch._utils", b"cdavy._utils").replace(b"ctorch.stor", b"cdavy.stor")
    )
    assert isinstance(pickle.loads(ours), davy.Tensor)
    assert_same(pickle.loads(ours), x)


def test_a_tensor_with_a_history_cannot_go_to_another_process():
    def send(lib):
        multiprocessing.SimpleQueue().put([lib.ones(2, requires_grad=True) * 2])

    check_raises(send, match="detach")
    check(lambda lib: pickle.loads(pickle.dumps(lib.ones(2, requires_grad=True) * 2)))

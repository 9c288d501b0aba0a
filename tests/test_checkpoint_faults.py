"""Saves that fail, and files that are damaged or ask for too much."""

import gzip
import io
import os
import pickle
import resource
import signal
import stat
import tempfile
import threading
import zipfile

import pytest
import torch
from oracle import assert_same
from test_checkpoints import repacked, saved

import davy

REFUSALS = (RuntimeError, pickle.UnpicklingError)


def test_a_failed_save_keeps_the_old_file_and_leaves_nothing(tmp_path, capfd):
    davy.save(x := davy.ones(3), path := tmp_path / "x.pt")
    with pytest.raises(TypeError, match="lock"):
        davy.save([x, threading.Lock()], path)
    with pytest.raises(RuntimeError, match="one type"):
        davy.save([x, x.view(davy.int32)], path)
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        for target in (path, tmp_path / "new.pt"):
            with pytest.raises(OSError, match="too large"):
                davy.save(davy.ones(100_000), target)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert os.listdir(tmp_path) == ["x.pt"] and davy.load(path).equal(x) and not capfd.readouterr().err


def test_links_permissions_and_special_files(tmp_path):
    link, real, pipe = (tmp_path / name for name in ("link", "real", "pipe"))
    link.symlink_to("real")
    davy.save(1, link)
    (plain := tmp_path / "plain").touch()
    assert real.stat().st_mode == plain.stat().st_mode
    real.chmod(0o640)
    davy.save(2, link)
    assert link.is_symlink() and davy.load(real) == 2 and stat.S_IMODE(real.stat().st_mode) == 0o640

    os.mkfifo(pipe)
    threading.Thread(target=davy.save, args=(3, pipe)).start()
    assert davy.load(pipe) == 3 and pipe.is_fifo()
    with tempfile.NamedTemporaryFile(dir=tmp_path) as held:
        davy.save(4, held.name)
        assert davy.load(held) == 4
    with pytest.raises(IsADirectoryError):
        davy.save(5, tmp_path)
    with pytest.raises(FileNotFoundError):
        davy.load(tmp_path / "absent")
    with pytest.raises(RuntimeError, match="folder"):
        davy.save(6, tmp_path / "absent" / "x.pt")


def test_a_files_own_error_arrives():
    class Full(io.BytesIO):
        def write(self, data):
            raise KeyError("full")

    with pytest.raises(KeyError, match="full"):
        davy.save(davy.ones(100_000), Full())


@pytest.mark.parametrize("is_zip", [True, False])
def test_every_truncation_is_called_one(is_zip):
    data = saved(davy, {"w": davy.arange(4.0)}, _use_new_zipfile_serialization=is_zip).getvalue()
    for end in range(1, len(data)):
        with pytest.raises(REFUSALS, match="truncated"):
            davy.load(io.BytesIO(data[:end]))


@pytest.mark.parametrize("mmap", [False, True])
def test_no_flipped_byte_gives_wrong_weights(mmap, tmp_path):
    state, path = [davy.arange(4.0), davy.ones(4)], tmp_path / "x.pt"
    data = saved(davy, state).getvalue()
    for place in range(0, len(data), 7 if mmap else 1):
        flipped = data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :]
        if mmap:
            path.write_bytes(flipped)
        try:
            found = davy.load(path if mmap else io.BytesIO(flipped), mmap=mmap)
        except REFUSALS as error:
            assert "damaged" in str(error)
        else:
            assert [x.tolist() for x in found] == [x.tolist() for x in state]


def test_a_cut_does_not_uncover_a_checkpoint_inside_a_tensor():
    inner = davy.frombuffer(saved(davy, "inner").getvalue(), dtype=davy.uint8)
    with pytest.raises(RuntimeError, match="truncated"):
        davy.load(io.BytesIO(saved(davy, inner).getvalue()[:-30]))


def test_any_changed_pickle_is_refused_or_loads_without_a_panic():
    file = saved(davy, davy.nn.Linear(2, 2).state_dict(), _use_new_zipfile_serialization=False).getvalue()
    for place in range(len(file)):
        try:
            davy.load(io.BytesIO(file[:place] + bytes([(file[place] + place) % 256]) + file[place + 1 :]))
        except REFUSALS as error:
            assert not isinstance(error.__cause__ or error, davy.InternalError | davy.OutOfMemoryError)


def with_pickle(body):
    file = repacked(saved(davy, davy.ones(2)), {"data.pkl": b"\x80\x02" + body + b"."}.get)
    return io.BytesIO(file)


HUGE = b"\x8a\x06\0\0\0\0\0\x01"  # 2 ** 40
STORAGE = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\n%btQ"
TENSOR = b"ctorch._utils\n_rebuild_tensor_v2\n(" + STORAGE % b"K\2" + b"K\0" + HUGE + b"\x85K%c\x85\x89NtR"
BYTEARRAY = b"cbuiltins\nbytearray\n"
OVERREACHING = {
    "a function": (b"cos\ngetpid\n)R", "names os.getpid"),
    "getattr": (b"c__builtin__\ngetattr\n", "names builtins.getattr"),
    "a function of davy": (b"ctorch\nload\n", "names torch.load"),
    "a dotted name": (b"ctorch\nSize.__new__\n", "names torch.Size"),
    "the command line": (b"cdavy.__main__\nmain\n", "names davy.__main__"),
    "an old opcode": (b"(" + HUGE + b"ibuiltins\nbytearray\n", "builds an object"),
    "a change to a class": (b"ctorch\nTensor\nN}Vx\nK\1s\x86b", "changes a type"),
    "a change to a tensor": (TENSOR % 0 + b"K\0K\1s", "changes a Tensor"),
    "a planted method": (
        b"ccollections\nOrderedDict\n)R}Vkeys\n" + BYTEARRAY + b"sb",
        "replaces the methods",
    ),
    "another codec": (b"c_codecs\nencode\nVa\nVhex\n\x86R", "calls encode"),
    "a large bytearray": (BYTEARRAY + HUGE + b"\x85R", "calls bytearray"),
    "the same, indirectly": (
        b"ctorch._tensor\n_rebuild_from_type_v2\n(" + BYTEARRAY + b"ctorch\nTensor\n" + HUGE + b"\x85}tR",
        "calls bytearray",
    ),
    "a large tensor": (b"ctorch\nFloatTensor\n" + HUGE + b"\x85R", "calls FloatTensor"),
    "a large storage": (b"ctorch.storage\nUntypedStorage\n" + HUGE + b"\x85\x81", "calls UntypedStorage"),
    "a loop over a tensor": (b"cbuiltins\nset\n" + TENSOR % 0 + b"\x85R", "calls set"),
    "many copies": (
        b"cbuiltins\nset\nq\0(" + b"N" * 9999 + b"l\x85q\1" + b"h\0h\1R" * 999,
        "copies far more",
    ),
    "a long literal": (b"\x96" + (2**40).to_bytes(8, "little"), "ends too soon"),
    "a wrong length": (STORAGE % HUGE, "has 8 bytes"),
    "a missing record": (STORAGE.replace(b"V0", b"V1") % b"K\2", "is missing"),
    "a view past the end": (TENSOR % 1, "reaches past"),
    "deep tuples": (b"})" + b"\x85" * 100_000 + b"Ns", "nests tuples"),
    "doubling tuples": (b"})" + b"2\x86" * 99 + b"Ns", "nests tuples"),
}


@pytest.mark.parametrize("case", OVERREACHING)
def test_weights_only_refuses(case):
    body, cause = OVERREACHING[case]
    with pytest.raises(REFUSALS, match=cause):
        davy.load(with_pickle(body))


def test_a_far_memo_and_deep_lists_cost_nothing():
    assert davy.load(with_pickle(b"K\7r\xff\xff\xff\x7f")) == 7
    assert len(davy.load(with_pickle(b"]" * 50_000 + b"a" * 49_999))) == 1


def test_other_files_are_told_apart():
    with zipfile.ZipFile(script := saved(davy, 1), "a") as archive:
        archive.writestr("archive/constants.pkl", pickle.dumps(()))
    with zipfile.ZipFile(other := io.BytesIO(), "w") as archive:
        archive.writestr("notes.txt", "hello")
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data.pkl", pickle.dumps(1))
    causes = {
        script.getvalue(): "TorchScript",
        other.getvalue(): "no checkpoint",
        packed.getvalue(): "compressed",
        b"": "empty",
        b"version https://git-lfs.github.com/spec/v1\n": "Git LFS",
        b"\n<!DOCTYPE html><html>": "web page",
        gzip.compress(saved(davy, 1).getvalue()): "gzip",
        pickle.dumps(list(range(9))): "plain pickle",
        repacked(saved(davy, 1), {"version": b"99\n"}.get): "newer",
        saved(torch, torch.ones(1, dtype=torch.float8_e5m2)).getvalue(): "float8_e5m2",
        saved(torch, torch.ones(1).to_sparse()).getvalue(): "sparse",
    }
    for data, cause in causes.items():
        with pytest.raises(REFUSALS, match=cause):
            davy.load(io.BytesIO(data))
    assert_same(davy.load(io.BytesIO(davy.safetensors.save({"x": davy.ones(2)}))), {"x": torch.ones(2)})


def test_slips_are_not_blamed_on_the_file():
    davy.save(1, buffer := io.BytesIO())
    with pytest.raises(pickle.UnpicklingError, match=r"seek\(0\)"):
        davy.load(buffer)
    with pytest.raises(RuntimeError, match="path is empty"):
        davy.save(1, "")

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

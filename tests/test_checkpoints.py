"""`save` and `load` against PyTorch, in both directions."""

import argparse
import collections
import gc
import io
import os
import pickle
import subprocess
import sys
import threading
import weakref
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from oracle import DTYPES, assert_same, values
from test_layers import CASES, LOSSES, build

import davy

FIXTURES = Path(__file__).parent / "fixtures"
directions = pytest.mark.parametrize(
    ("writer", "reader"), [(davy, torch), (torch, davy), (davy, davy)], ids=lambda side: side.__name__
)


def saved(writer, thing, **options):
    writer.save(thing, out := io.BytesIO(), **options)
    return io.BytesIO(out.getvalue())


def everything(torch):
    base, noted = torch.arange(12.0), torch.nn.Parameter(torch.ones(2), requires_grad=False)
    noted.note, base.note = "on a parameter", "on a tensor"
    return {
        "types": [torch.arange(3).to(getattr(torch, dtype)) for dtype in DTYPES],
        "base": base,
        "views": [base.view(3, 4).t()[1:], base[5], base[:1].expand(2, 3), base[12:], torch.empty(0, 2)],
        "conjugate": torch.tensor([1 + 2j, 3j]).conj()[1:],
        "parameters": [torch.nn.Parameter(torch.ones(2)), noted, torch.ones(1, requires_grad=True)],
        "meta": torch.empty(2, 3, device="meta").t(),
        "values": [base.shape, base.dtype, torch.device("cuda:1"), None, 2.5, 1j, {1}, b"\xff", "cdavy\né\n"],
        "containers": [collections.OrderedDict(a=1), collections.Counter("aab"), bytearray(b"ab")],
    }


def assert_is_everything(found, reader):
    assert_same(found, everything(torch), tolerance=0)
    assert found["views"][0].data_ptr() == found["base"].data_ptr() + 4 and found["views"][0].stride() == (
        1,
        4,
    )
    assert [type(x) for x in found["parameters"]] == [reader.nn.Parameter] * 2 + [reader.Tensor]
    assert [x.requires_grad for x in found["parameters"]] == [True, False, True]
    assert (found["base"].note, found["parameters"][1].note) == ("on a tensor", "on a parameter")
    assert type(found["values"][0]) is reader.Size


@directions
@pytest.mark.parametrize("way", ["path", "mmap", "buffer", "legacy"])
def test_everything_crosses(writer, reader, way, tmp_path):
    path = tmp_path / "modèle 1.pt"
    writer.save(everything(writer), path, _use_new_zipfile_serialization=way != "legacy")
    source = saved(writer, everything(writer)) if way == "buffer" else path
    found = reader.load(source, mmap=way == "mmap", weights_only=way != "legacy" or reader is davy)
    assert_is_everything(found, reader)


@pytest.mark.parametrize("name", ["checkpoint-v3.pt", "checkpoint-legacy.pt"])
def test_stored_files_open(name):
    assert_is_everything(davy.load(FIXTURES / name), davy)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_each_protocol_names_pytorch_alone(protocol):
    file = saved(davy, everything(davy), pickle_protocol=protocol).getvalue()
    assert_is_everything(torch.load(io.BytesIO(file), weights_only=False), torch)
    assert_is_everything(davy.load(io.BytesIO(file)), davy)


def model_of(torch):
    nn = torch.nn
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(), nn.Dropout(), nn.Linear(8, 8))
    model[-1].weight = model[5].weight
    return model.double()


def train(torch, model, optimiser, steps=2):
    torch.manual_seed(1)
    for _ in range(steps):
        optimiser.zero_grad()
        (model(torch.from_numpy(values(5, 1, 4, 4))) - 1).square().sum().backward()
        optimiser.step()
    return model.state_dict()


@directions
def test_training_resumes_from_state_dicts(writer, reader):
    def start(torch):
        model = model_of(torch)
        optimiser = torch.optim.AdamW(model.parameters(), eps=1e-3)
        return model, optimiser, torch.optim.lr_scheduler.StepLR(optimiser, 1)

    old, new = start(writer), start(reader)
    train(writer, *old[:2])
    old[2].step()
    states = reader.load(saved(writer, [part.state_dict() for part in old]))
    for part, state in zip(new, states, strict=True):
        part.load_state_dict(state)
    assert_same(train(reader, *new[:2]), train(writer, *old[:2]), tolerance=1e-7)


@directions
def test_whole_modules_and_optimisers_cross(writer, reader):
    model = model_of(writer)
    optimiser = writer.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    train(writer, model, optimiser)
    twin, its_optimiser = reader.load(saved(writer, (model, optimiser)), weights_only=False)
    assert (
        type(twin[0]) is reader.nn.Conv2d and twin[-1].weight is twin[5].weight and repr(twin) == repr(model)
    )
    assert_same(train(reader, twin, its_optimiser), train(writer, model, optimiser), tolerance=1e-7)


@pytest.mark.parametrize(("writer", "reader"), [(davy, torch), (torch, davy)], ids=lambda side: side.__name__)
@pytest.mark.filterwarnings("ignore")
def test_every_layer_runs_on_the_other_side(writer, reader):
    cases = [*CASES, ("MultiheadAttention(4,2)", [(3, 4)] * 3)]
    cases += [(text, [(3, 4)]) for text in ("LSTM(4,3,2,bidirectional=True)", "GRU(4,3)", "RNNCell(4,3)")]

    def run(torch, layers):
        torch.manual_seed(0)
        calls = zip(layers, cases, strict=True)
        return [(repr(layer), layer(*map(torch.randn, shapes))) for layer, (_, shapes) in calls]

    layers, losses = [build(writer, text) for text, _ in cases], [build(writer, text) for text in LOSSES]
    twins, their_losses = reader.load(saved(writer, (layers, losses)), weights_only=False)
    assert_same(run(reader, twins), run(writer, layers), tolerance=1e-4)

    def settings(loss):
        return dict(sorted(vars(loss).items())) | {"_modules": repr(loss._modules)}

    assert_same(list(map(settings, their_losses)), list(map(settings, losses)))


def note_loading(module, *arguments):
    module.loaded = len(arguments)


@directions
def test_a_load_hook_crosses_with_its_module(writer, reader):
    (layer := writer.nn.Linear(2, 2)).register_load_state_dict_pre_hook(note_loading)
    twin = reader.load(saved(writer, layer), weights_only=False)
    for each in (layer, twin):
        each.load_state_dict(each.state_dict())
    assert twin.loaded == layer.loaded


@directions
def test_functions_and_generators_cross(writer, reader):
    def named(torch):
        functional = torch.nn.functional
        ops = [functional.relu, functional.gelu, torch.tanh, torch.Tensor.add, torch.linalg.vector_norm]
        return [*ops, torch.special.erf, torch.nn.MultiheadAttention, torch.strided, torch.FloatTensor]

    generator = writer.Generator().manual_seed(5)
    found, twin, version = reader.load(
        saved(writer, (named(writer), generator, writer.__version__)), weights_only=False
    )
    assert found == named(reader) and version >= (2, 9)
    assert_same(reader.rand(3, generator=twin), writer.rand(3, generator=generator))


@directions
def test_safe_globals(writer, reader):
    file = saved(writer, [writer.nn.Linear(2, 2), argparse.Namespace(rate=0.5)]).getvalue()
    needed = sorted(reader.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(file)))
    assert needed == ["argparse.Namespace", "torch.nn.modules.linear.Linear"]
    with reader.serialization.safe_globals([reader.nn.Linear, (argparse.Namespace, "argparse.Namespace")]):
        layer, options = reader.load(io.BytesIO(file))
    assert layer(reader.ones(2)).shape == (2,) and options.rate == 0.5
    with pytest.raises(pickle.UnpicklingError, match=r"torch\.nn\.modules\.linear\.Linear"):
        reader.load(io.BytesIO(file))


def test_numpy_values_load_once_allowed():
    state = [np.random.RandomState(0).get_state()[1], np.float64(2.5)]
    needed = [np._core.multiarray._reconstruct, np._core.multiarray.scalar, np.ndarray, np.dtype]
    with davy.serialization.safe_globals([*needed, *(type(value.dtype) for value in state)]):
        np.testing.assert_equal(davy.load(saved(torch, state)), state)


def test_the_environment_can_force_weights_only(monkeypatch):
    def load(**options):
        return davy.load(saved(davy, argparse.Namespace()), **options)

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    with pytest.warns(UserWarning, match="may run any code"):
        assert load() == argparse.Namespace()
    with pytest.raises(pickle.UnpicklingError):
        load(weights_only=True)
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "yes")
    with pytest.raises(RuntimeError, match="both set"):
        load()
    monkeypatch.delenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
    with pytest.raises(pickle.UnpicklingError):
        load(weights_only=False)


def repacked(file, change):
    out = io.BytesIO()
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name.partition("/")[2], old.read(name)))
    return out.getvalue()


def test_map_location():
    x = torch.arange(3.0)
    file = repacked(saved(torch, [x, x[1:]]), lambda _, data: data.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:1"))
    for place in ("cpu", davy.device("cpu"), {"cuda:1": "cpu"}, lambda storage, location: storage):
        assert_same(davy.load(io.BytesIO(file), place), [x, x[1:]])
    assert_same(davy.load(io.BytesIO(file), "meta"), [x.to("meta"), x[1:].to("meta")])
    for place in (None, {"cuda:0": "cpu"}, lambda storage, location: None):
        with pytest.raises(RuntimeError, match=r"cuda:1(.|\n)*map_location"):
            davy.load(io.BytesIO(file), place)


def test_big_endian_unaligned_and_unsummed_files(tmp_path):
    x = torch.tensor([1 + 2j, 3j])
    swapped = {"byteorder": b"big", "data/0": x.numpy().byteswap().tobytes()}
    (path := tmp_path / "x.pt").write_bytes(repacked(saved(torch, x), swapped.get))
    assert_same([davy.load(path), davy.load(path, mmap=True)], [x, x])
    torch.serialization.set_crc32_options(False)
    try:
        assert_same(davy.load(saved(torch, x)), x)
    finally:
        torch.serialization.set_crc32_options(True)


def test_a_mapped_checkpoint_survives_writes_and_saving_over_it(tmp_path):
    davy.save(davy.ones(5000), path := tmp_path / "x.pt")
    mapped = davy.load(path, mmap=True)
    mapped[0] = 2
    assert davy.load(path).sum() == 5000
    davy.save(mapped[:1].clone(), path)
    assert mapped.sum() == 5001 and not mapped.untyped_storage().resizable()
    with pytest.raises(ValueError, match="needs the path"):
        davy.load(saved(davy, 1), mmap=True)


def test_files_of_any_kind():
    class Trickle(io.RawIOBase):
        def write(self, data):
            return out.write(data[:7])

    class Compressing:
        """Answers with the count of the bytes that it passed on."""

        def write(self, data):
            return out.write(data) // 2

        def flush(self):
            pass

    class Silent(io.RawIOBase):
        def write(self, data):
            out.write(data)

    x = davy.arange(300_000.0)
    for wrapper in (Trickle(), Compressing(), Silent()):
        (out := io.BytesIO()).write(b"title")
        davy.save(x[:9].clone(), wrapper)
        out.seek(5)
        assert_same(davy.load(out), x[:9])
    ends = os.pipe()
    os.set_blocking(ends[1], False)
    with open(ends[0], "rb"), open(ends[1], "wb", buffering=0) as pipe, pytest.raises(BlockingIOError):
        davy.save(x, pipe)

    for thing in (x, 2):
        davy.save(thing, out := out if thing is not x else io.BytesIO(), _use_new_zipfile_serialization=False)
    out.seek(0)
    assert_same([davy.load(out), davy.load(out)], [x, 2])

    ends = os.pipe()
    with open(ends[0], "rb") as source, open(ends[1], "wb") as sink:
        threading.Thread(target=lambda: (davy.save(x, sink), sink.close())).start()
        assert_same(davy.load(source), x)


def test_saving_and_loading_hold_on_to_nothing():
    gc.disable()
    try:
        x = davy.ones(3)
        storage, file = weakref.ref(x.untyped_storage()), saved(davy, x)
        assert storage() is None and x.resize_(9).shape == (9,)
        for weights_only in (True, False):
            file.seek(0)
            loaded = weakref.ref(davy.load(file, weights_only=weights_only))
            assert loaded() is None
    finally:
        gc.enable()


def test_loading_never_imports_torch(tmp_path):
    torch.save(torch.nn.Linear(2, 2), path := tmp_path / "x.pt")
    code = "import davy, sys; davy.save(davy.load(sys.argv[1], weights_only=False), sys.argv[1]); "
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules", path], check=True)
    assert type(torch.load(path, weights_only=False)) is torch.nn.Linear


@pytest.mark.skipif(not os.environ.get("DAVY_TEST_LARGE"), reason="writes 4 GiB twice; set DAVY_TEST_LARGE=1")
@pytest.mark.parametrize(("writer", "reader"), [(davy, torch), (torch, davy)])
def test_past_4_gib(writer, reader, tmp_path):
    (blank := tmp_path / "blank").touch()
    os.truncate(blank, size := 2**32 + 100)
    large = writer.from_file(str(blank), False, size, dtype=writer.uint8)
    large[-1] = 7
    writer.save([large, writer.arange(3)], path := tmp_path / "large.pt")
    try:
        for mmap in (True, False):
            large, after = reader.load(path, mmap=mmap)
            assert (len(large), large[-2:].tolist(), after.tolist()) == (size, [0, 7], [0, 1, 2])
    finally:
        path.unlink()

import io
import json
import os
import random
import resource
import signal
import stat
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from program_archive import document_of, parts, split

import davy
from davy import nn
from davy.export import Dim, export, load, save

FIXTURE = Path(__file__).parent / "fixtures/program-v1.davy"


class Fixture(nn.Module):
    """The model in the fixture: state, a written buffer, a constant and a size from data."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)
        self.linear.load_state_dict({"weight": davy.arange(-2.0, 4).view(2, 3), "bias": davy.full((2,), 0.5)})
        self.register_buffer("calls", davy.zeros((), dtype=davy.int64))

    def forward(self, x):
        self.calls += 1
        scores = self.linear(x).relu() * davy.tensor([2.0, 3.0])
        return {"scores": scores, "positive": scores[scores > 0]}


class Varied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 4), nn.Linear(4, 9)
        self.head.weight = self.embed.weight
        self.body = nn.Sequential(
            nn.Conv1d(4, 4, 3, padding=1), nn.BatchNorm1d(4), nn.GELU(), nn.MaxPool1d(2)
        )
        self.norm = nn.LayerNorm(4)
        self.register_buffer("part", davy.arange(12.0).view(3, 4).t()[:, 1])
        self.register_buffer("wide", davy.tensor([1 + 2j], dtype=davy.complex128))
        self.register_buffer("nothing", davy.zeros(0, 2))

    def forward(self, tokens):
        x = self.norm(self.body(self.embed(tokens).transpose(1, 2)).transpose(1, 2)) + self.part
        x = nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        scores = self.head(x).masked_fill(davy.arange(9) == 2, -davy.inf).softmax(-1)
        return davy.cat([scores, scores.cumsum(1)], 1), scores.topk(2).indices, self.wide * 2, x.sum(0)


def dumped(program, **options):
    save(program, file := io.BytesIO(), **options)
    return file.getvalue()


def opened(data):
    return load(io.BytesIO(data))


def joined(header, tensors):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + tensors


def with_document(data, text):
    """The file with another document, under a checksum made as the format's page says."""
    header, tensors = split(data)
    checksum = zlib.crc32(text.encode())
    for (start, end), name in sorted(
        (entry["data_offsets"], name) for name, entry in header.items() if "shape" in entry
    ):
        checksum = zlib.crc32(name.encode() + tensors[start:end], checksum) if end > start else checksum
    header["__metadata__"].update(document=text, checksum=f"{checksum:08x}")
    return joined(header, tensors)


def edited(data, path, value):
    document = place = document_of(data)
    for key in ("program", *path[:-1]):
        place = place[key]
    place[path[-1]] = value(place[path[-1]]) if callable(value) else value
    return with_document(data, json.dumps(document))


@pytest.fixture(scope="module")
def small():
    return export(Fixture(), (davy.ones(4, 3),), dynamic_shapes=({0: Dim("n")},))


@pytest.fixture(scope="module")
def data(small):
    return dumped(small)


def varied():
    davy.manual_seed(0)
    model, shapes = Varied(), ({0: Dim("batch", min=1), 1: Dim("length", min=2, max=64)},)
    return model, export(model, (davy.randint(9, (3, 6)),), dynamic_shapes=shapes)


def test_a_loaded_program_equals_the_model_at_other_sizes(tmp_path):
    model, program = varied()
    save(program, tmp_path / "model.pt2", extra_files={"notes.txt": 'naïve "text"\n'})
    loaded = load(str(tmp_path / "model.pt2"), extra_files=(texts := {"notes.txt": ""}))
    assert texts == {"notes.txt": 'naïve "text"\n'}
    assert str(loaded) == str(program).replace(f"{Path(__file__).parent}/", "") != str(program)
    for shape in [(1, 2), (5, 9)]:
        tokens = davy.randint(9, shape)
        for got, wanted in zip(loaded.module()(tokens), model(tokens), strict=True):
            np.testing.assert_allclose(got.detach().numpy(), wanted.detach().numpy(), atol=1e-5)
    state = loaded.state_dict
    assert state.keys() == model.state_dict().keys() and state["head.weight"] is state["embed.weight"]
    for name, tensor in model.state_dict().items():
        np.testing.assert_allclose(state[name].detach().numpy(), tensor.numpy(), atol=1e-6)


def test_a_file_of_version_1_opens_and_runs():
    program, model = load(FIXTURE), Fixture()
    for rows in (0, 1, 5):
        x = davy.arange(rows * 3.0).view(rows, 3) - 4
        got, wanted = program.module()(x), model(x)
        assert {key: got[key].tolist() for key in got} == {key: wanted[key].tolist() for key in wanted}
    assert program.state_dict["calls"] == 3


def test_the_weights_are_ordinary_safetensors_and_the_bytes_repeat(small, data):
    header, tensors = split(data)
    entry = header["linear.weight"]
    assert (entry["dtype"], entry["shape"]) == ("F32", [2, 3])
    assert np.frombuffer(tensors[slice(*entry["data_offsets"])], "<f4").tolist() == [-2, -1, 0, 1, 2, 3]
    assert dumped(opened(data)) == data


def test_a_save_has_ordinary_permissions_and_follows_links(small, tmp_path):
    (plain := tmp_path / "plain").touch()
    save(small, path := tmp_path / "model")
    assert path.stat().st_mode == plain.stat().st_mode
    path.write_bytes(b"old")
    path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    save(small, link)
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o640 and load(path)


def test_a_failed_save_keeps_the_old_file_and_leaves_nothing(small, tmp_path):
    (path := tmp_path / "model").write_bytes(b"old")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save(small, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert os.listdir(tmp_path) == ["model"] and path.read_bytes() == b"old"


def test_bad_arguments_get_pythons_usual_errors(small, tmp_path):
    for call, kind in [
        (lambda: load(tmp_path / "none"), FileNotFoundError),
        (lambda: save(small, tmp_path / "none" / "model"), FileNotFoundError),
        (lambda: load(tmp_path), IsADirectoryError),
        (lambda: save(small, tmp_path), IsADirectoryError),
        (lambda: save(Fixture(), tmp_path / "model"), TypeError),
        (lambda: save(small, 3), TypeError),
        (lambda: load(io.StringIO("text")), TypeError),
    ]:
        with pytest.raises(kind):
            call()
    assert os.listdir(tmp_path) == []


def test_a_generator_that_would_be_lost_is_refused():
    class Noisy(nn.Module):
        def forward(self, x):
            return x + davy.rand(3, generator=davy.Generator())

    with pytest.raises(NotImplementedError, match="generator"):
        dumped(export(Noisy(), (davy.ones(3),)))


def test_other_files_are_told_apart(data):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as pt2:
        pt2.writestr("model/archive_format", "pt2")
    header, tensors = split(data)
    metadata = header.pop("__metadata__")
    for contents, cause in [
        (b"", "empty"),
        (archive.getvalue(), "zip archive, as PyTorch's .pt2"),
        (joined(header, tensors), "plain safetensors"),
        (
            joined({**header, "__metadata__": metadata | {"version": "2"}}, tensors),
            "version 2, which is newer",
        ),
        (b"version https://git-lfs", 'not a davy program: it starts with "version h'),
        (data + b"\n", "1 stray bytes"),
        ((2**60).to_bytes(8, "little") + b"{}", "the limit is 100000000"),
        (
            joined(
                {
                    "__metadata__": metadata,
                    "w": {"dtype": "U8", "shape": [2**50], "data_offsets": [0, 2**50]},
                },
                b"",
            ),
            "truncated",
        ),
        (with_document(data, "[" * 100_000), "invalid"),
        (edited(data, ["signature"], "[" * 100_000), "signature"),
    ]:
        with pytest.raises(ValueError, match=cause):
            opened(contents)


def test_every_truncation_is_called_one(data):
    for length in range(1, len(data)):
        with pytest.raises(ValueError, match="truncated"):
            opened(data[:length])


def test_every_flipped_byte_is_noticed(data):
    rng = random.Random(0)
    for at in range(len(data)):
        with pytest.raises(ValueError, match="load: "):
            opened(data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :])


def symbol(name):
    return [[1, [{"symbol": name}]]]


def nested(depth):
    return symbol("n") if depth == 0 else [[1, [{"min": [nested(depth - 1), 7]}]]]


WIDE = [[[1, [{"symbol": f"a{dim}"}]], [1, [{"symbol": f"b{dim}"}]]] for dim in range(60)]


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (["value_count"], 2**60, "counts"),
        (["nodes", 1, "outputs", 0, "value"], 0, "made twice"),
        (["nodes", 1, "outputs", 0, "value"], 2**40, "beyond the count"),
        (["nodes"], lambda nodes: nodes[::-1], "not (made|declared) before"),
        (["nodes", 1, "inputs", 1, "placement", "offset"], 1, "reaches byte"),
        (["nodes", 1, "inputs"], [], "do not suit its 0 inputs"),
        (["nodes", 1, "outputs", 0, "dtype"], "float64", "output 0 is float32"),
        (["nodes", 1, "outputs", 0, "placement", "shape", 0], [[2, [{"symbol": "n"}]]], "output 0 is"),
        (["nodes", 1, "outputs", 0, "placement", "strides", 1], 0, "does not fill"),
        (["nodes", 1, "op"], {"system": "ls"}, "unknown variant `system`"),
        (["outputs", 0, "placement", "shape", 0], symbol("m"), "'m' is used, but not declared"),
        (["outputs", 0, "placement", "shape", 0], nested(23), "nests more than 22"),
        (["outputs", 0, "placement"], {"shape": WIDE, "strides": [1] * 60, "offset": 0}, "not declared"),
        (["outputs"], lambda outputs: outputs[:1], "signature"),
        (["sizes", 0, "after"], 99, "not declared|out of order"),
        (["symbols"], [], "not declared"),
        (["held", 0, "last"], 0, "latest version"),
        (["state", 0, "name"], "other", "differ from those in the header"),
    ],
)
def test_an_edited_program_is_refused_despite_its_checksum(data, path, value, cause):
    assert opened(edited(data, path, lambda same: same))
    with pytest.raises(ValueError, match=cause):
        opened(edited(data, path, value))


def test_the_gradient_of_a_pooling_is_refused_for_integers():
    data = dumped(export(davy.nn.AvgPool1d(1), (davy.ones(1, 2, dtype=davy.int64),)))
    with pytest.raises(ValueError, match="do not suit"):
        opened(edited(data, ["nodes", 0, "op", "average_pool", "transposed"], True))


def test_a_long_path_of_state_is_no_nesting_to_load(data):
    name = "a." * 1_000_000 + "b"
    assert (
        name in opened(edited(data, ["state"], lambda state: [*state, state[0] | {"name": name}])).state_dict
    )


def test_the_deepest_size_that_can_be_recorded_can_be_loaded():
    class Deep(nn.Module):
        def __init__(self, depth):
            super().__init__()
            self.depth = depth

        def forward(self, x):
            size = x.size(0)
            for step in range(self.depth):
                size = (size + x.size(1)) % (999 - step)
            return davy.ones(size)

    x, shapes = davy.ones(2, 3), ({0: Dim("n"), 1: Dim("m")},)
    assert opened(dumped(export(Deep(22), (x,), dynamic_shapes=shapes))).module()(x).shape == (68,)
    with pytest.raises(RuntimeError, match="overflow"):
        export(Deep(23), (x,), dynamic_shapes=shapes)


def test_any_edited_number_is_refused_or_runs_without_a_panic():
    data, rng = dumped(varied()[1]), random.Random(0)
    places = [place for place in parts(document_of(data)["program"]) if isinstance(place[1], int)]
    arguments = [place for place in places if "op" in place[0]]
    for path, old in arguments + rng.sample(places, 150):
        new = not old if isinstance(old, bool) else rng.choice([0, -1, old + 1, 70, 2**62])
        try:
            program = opened(edited(data, path, new))
        except ValueError:
            continue
        try:
            program.module()(davy.ones(2, 4, dtype=davy.int64))
        except (RuntimeError, IndexError, ValueError) as error:
            assert not isinstance(error, davy.InternalError), (path, new)


@pytest.mark.parametrize(
    ("layer", "path", "value"),
    [
        (davy.nn.Conv2d(2, 2, 3), ["convolution", "groups"], 2),
        (davy.nn.Conv2d(2, 2, 3), ["convolution", "stride"], [0, 1]),
        (davy.nn.Conv2d(2, 2, 3), ["convolution", "padding"], [0]),
        (davy.nn.Conv2d(2, 2, 3), ["convolution", "padding"], [0, 2**63 - 1]),
        (davy.nn.BatchNorm2d(2).eval().requires_grad_(False), ["batch_norm", "affine", "bias"], False),
        (davy.nn.ReflectionPad2d(1), ["pad", "amounts", 0], [7, -5]),
        (davy.nn.Softmax(1), ["softmax", "dim"], 4),
        (davy.nn.MaxPool2d(2), ["max_pool", "pooling", "axes", 0, "stride"], 0),
        (davy.nn.AvgPool2d(2), ["average_pool", "pooling", "axes"], []),
    ],
)
def test_impossible_arguments_are_refused_on_load(layer, path, value):
    data, path = dumped(export(layer, (davy.ones(1, 2, 6, 6),))), ["nodes", 0, "op", *path]
    assert opened(edited(data, path, lambda same: same))
    with pytest.raises(ValueError):
        opened(edited(data, path, value))

"""`davy.safetensors`, and the `safetensors` package on top of davy."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from oracle import DTYPES, assert_same

import davy


def tensors(torch):
    made = {dtype: torch.arange(3).to(getattr(torch, dtype)) for dtype in DTYPES if dtype != "complex128"}
    return made | {"é/scalar": torch.tensor(2.5), "empty": torch.zeros(0, 2), "long": torch.arange(300_000.0)}


def assert_holds(found, wanted):
    assert_same(dict(sorted(found.items())), dict(sorted(wanted.items())), tolerance=0)


def test_files_cross_in_both_directions(tmp_path):
    ours, theirs, metadata = tmp_path / "ours", tmp_path / "theirs", {"format": "pt", "note": '"é"\n'}
    davy.safetensors.save_file(tensors(davy), ours, metadata)
    safetensors.torch.save_file(tensors(torch), theirs, metadata)
    assert_holds(safetensors.torch.load_file(ours), tensors(torch))
    assert_holds(davy.safetensors.load_file(theirs), tensors(torch))
    assert safetensors.safe_open(ours, "pt").metadata() == davy.safetensors.load_metadata(theirs) == metadata
    assert davy.safetensors.save(tensors(davy), metadata) == ours.read_bytes()


def test_a_stored_file_opens():
    path, wanted = Path(__file__).parent / "fixtures/tensors.safetensors", tensors(torch)
    del wanted["long"]
    assert_holds(davy.safetensors.load_file(path), wanted)
    assert davy.safetensors.load_metadata(path) == {"note": "é"}


def test_views_are_saved_as_their_own_elements():
    x = davy.arange(6.0, requires_grad=True).view(2, 3)
    views = {"whole": x, "turned": x.t(), "row": x[1], "wide": x[0, 0].expand(4)}
    assert_holds(davy.safetensors.load(davy.safetensors.save(views)), views)


def test_a_refused_save_keeps_the_old_file(tmp_path):
    davy.safetensors.save_file(old := {"x": davy.ones(2)}, path := tmp_path / "x")
    refused = [{"x": 1}, {1: davy.ones(1)}, {"__metadata__": davy.ones(1)}, {"x": davy.ones(1).cdouble()}]
    for wrong in [*refused, {"x": davy.ones(1, device="meta")}]:
        with pytest.raises((ValueError, RuntimeError)):
            davy.safetensors.save_file(wrong, path)
    assert_holds(davy.safetensors.load_file(path), old)
    assert os.listdir(tmp_path) == ["x"]


def by_hand(shape, end, dtype="F32", data=b"", padding=0):
    header = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, end]}}).encode()
    header += b" " * (-len(header) % 8 + padding)
    return len(header).to_bytes(8, "little") + header + data


def test_damaged_files_say_so():
    data = davy.safetensors.save({"x": davy.ones(2)})
    causes = {data[:end]: "truncated" for end in range(1, len(data))}
    causes |= {data + b"\0": "stray", by_hand([2**40], 2**42): "truncated", by_hand([2**40], 0): "damaged"}
    causes |= {by_hand([0, 2**63], 0): "damaged", b"PK\3\4" + bytes(9): "zip archive"}
    causes |= {
        by_hand([1] * 65, 4, data=bytes(4)): "at most 64",
        (10**8 + 1).to_bytes(8, "little") + b"{}": "limit",
    }
    for file, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            davy.safetensors.load(file)
    with pytest.raises(NotImplementedError, match="F8_E5M2"):
        davy.safetensors.load(by_hand([1], 1, "F8_E5M2", b"\0"))


UNDER_DAVY = """
import torch
from safetensors import safe_open
from safetensors.torch import load, load_file, load_model, save, save_file, save_model

assert torch.__name__ == "davy"
save_file(load(save(load_file("theirs"))), "ours")
assert safe_open("theirs", "pt").get_slice("long")[5:7].tolist() == [5, 6]
assert load_file("unaligned")["x"].tolist() == [1, 2]

models = [torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)) for _ in range(2)]
for model in models:
    model[1].weight = model[0].weight
save_model(models[0], "tied")
load_model(models[1], "tied")
assert len(load_file("tied")) == 3 and models[1][1].weight.equal(models[0][0].weight)
"""


def test_the_package_runs_on_davy(tmp_path):
    safetensors.torch.save_file(tensors(torch), tmp_path / "theirs")
    floats = torch.tensor([1.0, 2.0]).numpy().tobytes()
    (tmp_path / "unaligned").write_bytes(by_hand([2], 8, data=floats, padding=1))
    (tmp_path / "script.py").write_text(UNDER_DAVY)
    subprocess.run([sys.executable, "-m", "davy", "run", "script.py"], cwd=tmp_path, check=True)
    assert_holds(safetensors.torch.load_file(tmp_path / "ours"), tensors(torch))

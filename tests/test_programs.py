"""Unmodified programs and libraries give PyTorch's numbers under `davy run`."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
DAVY, PYTORCH = [sys.executable, "-m", "davy", "run"], [sys.executable]
# The other pretrained models are gigabytes.
DOWNLOADS = [] if os.environ.get("DAVY_TEST_LARGE") else ["sentence_embeddings", "timm_resnet"]
TOLERANCES = {"bfloat16": 4e-2}


def on_both(folder, ours, theirs=None):
    """What a command prints under davy and under PyTorch. They run side by side, in separate folders."""

    def run(name, command):
        (folder / name).mkdir()
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(command, cwd=folder / name, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with ThreadPoolExecutor() as pool:
        return list(pool.map(run, ["davy", "torch"], [[*DAVY, *ours], [*PYTORCH, *(theirs or ours)]]))


def assert_close(ours, theirs, tolerance):
    if isinstance(theirs, dict):
        assert "failure" not in theirs, theirs["failure"]
        assert "failure" not in ours, ours["failure"]
        assert list(ours) == list(theirs)
        ours, theirs = list(ours.values()), list(theirs.values())
    assert not (isinstance(ours, dict) and "failure" in ours), ours["failure"]
    if isinstance(theirs, float) or (isinstance(theirs, list) and {type(each) for each in theirs} == {float}):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())
    elif isinstance(theirs, list):
        for own, expected in zip(ours, theirs, strict=True):
            assert_close(own, expected, tolerance)
    else:
        assert ours == theirs


@pytest.mark.parametrize("program", ["scripts", "architectures", "vision", "pretrained"])
def test_program(program, tmp_path, subtests):
    cases = DOWNLOADS if program == "pretrained" else []
    ours, theirs = map(json.loads, on_both(tmp_path, [HERE / f"programs/{program}.py", *cases]))
    assert (ours.pop("framework"), theirs.pop("framework")) == ("davy", "torch")
    assert theirs and list(ours) == list(theirs)
    for name in theirs:
        with subtests.test(name):
            assert_close(ours[name], theirs[name], TOLERANCES.get(name, 1e-3))


@pytest.mark.parametrize(("flags", "tolerance"), [([], 1e-4), (["--bfloat16"], 2e-3)])
def test_a_compiled_gpt_trains_as_pytorchs_does(tmp_path, flags, tolerance):
    (text := tmp_path / "text").write_text(" ".join(f"{n} squared is {n * n}." for n in range(300)))
    sizes = "--layers 2 --width 64 --context 32 --batch 16 --steps 12 --report 3 --sample 5 --lr 0.05"
    command = [HERE.parent / "examples/char_gpt.py", text, *sizes.split(), *flags]
    # PyTorch's own compiler needs a C++ compiler and half a minute, and gives eager's numbers.
    printed = on_both(tmp_path, [*command, "--compile"], command)
    ours, theirs = ([float(loss) for loss in re.findall(r"loss (\S+)", each)] for each in printed)
    assert len(theirs) == 5 and theirs[-1] < theirs[0]
    assert_close(ours, theirs, tolerance)

"""`davy run`, `davy info` and `alias_torch`, each in a process of its own, with PyTorch installed."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import davy

TORCH_IS_DAVY = """
import importlib.metadata, importlib.util, sys
assert importlib.util.find_spec("torch") is not None
import torch, torch.nn.functional as F, torch._cli
from torch.optim.lr_scheduler import StepLR
import davy, davy._cli
assert torch is davy and F is davy.nn.functional and StepLR is davy.optim.lr_scheduler.StepLR
assert sys.modules["torch._cli"] is sys.modules["davy._cli"] and davy._cli.__spec__.name == "davy._cli"
assert importlib.metadata.version("torch") == torch.__version__
assert importlib.util.find_spec("torch.nn") and not importlib.util.find_spec("torch.nothing")
print("aliased")
"""
IN_A_CHILD = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {TORCH_IS_DAVY!r}], check=True)"
SURROUNDINGS = """
import sys, __main__
print(sys.argv, sys.path[0], __name__, globals().get("__file__"), vars(__main__) is globals(), input())
raise KeyError("on purpose")
"""


@pytest.fixture
def python(tmp_path):
    def run(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, input="typed", capture_output=True, text=True
        )
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.mark.parametrize("code", [TORCH_IS_DAVY, IN_A_CHILD], ids=["itself", "child"])
def test_torch_means_davy(python, code):
    assert python("-m", "davy", "run", "-c", code) == (0, "aliased\n", "")
    assert python("-c", f"import davy; davy.alias_torch(); davy.alias_torch()\n{code}") == (
        0,
        "aliased\n",
        "",
    )


@pytest.mark.parametrize(
    "program", [["a folder/program.py"], ["-m", "a folder.program"], ["-c", SURROUNDINGS]]
)
def test_a_program_runs_as_under_python(python, tmp_path, program):
    (tmp_path / "a folder").mkdir()
    (tmp_path / "a folder/program.py").write_text(SURROUNDINGS)
    arguments = [*program, "--help", "-m", "--", "two words", "$HOME", ""]
    expected = python(*arguments)
    assert "on purpose" in expected[2] and python("-m", "davy", "run", *arguments) == expected


def test_exit_status_and_signals_pass_through(python):
    assert python("-m", "davy", "run", "-c", "raise SystemExit(7)")[0] == 7
    assert python("-m", "davy", "run", "-c", "import signal; signal.raise_signal(15)")[0] == -signal.SIGTERM
    assert python("-m", "davy", "run", "missing.py") == python("missing.py")


@pytest.mark.parametrize("launcher", ["-O -X utf8 -m davy", "-X utf8 -Om davy", "-Xutf8 -Omdavy"])
def test_interpreter_options_are_kept(python, launcher):
    code = "import sys; print(sys.flags.optimize, sys._xoptions)"
    assert python(*launcher.split(), "run", "-c", code) == python("-O", "-Xutf8", "-c", code)


def test_the_users_python_path_is_kept(python, tmp_path, monkeypatch):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/mine.py").write_text("print('found')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "library"), prepend=os.pathsep)
    assert python("-m", "davy", "run", "-m", "mine") == (0, "found\n", "")


@pytest.mark.parametrize("arguments", [[], ["run"], ["run", "-I", "x.py"], ["walk"], ["info", "extra"]])
def test_a_bad_command_line_gets_the_usage(python, arguments):
    status, _, errors = python("-m", "davy", *arguments)
    assert status == 2 and errors.startswith("usage: davy")


def test_alias_torch_refuses_once_pytorch_is_imported():
    import torch

    with pytest.raises(RuntimeError, match="already imported"):
        davy.alias_torch()
    assert sys.modules["torch"] is torch


def test_info(python):
    status, output, _ = python("-m", "davy", "info")
    assert status == 0 and output.startswith(f"davy {davy._C._version}\n")
    assert f"SIMD level: {davy._C._simd_level()}\n" in output and re.search(r"threads: [1-9]", output)


def test_probes_find_no_accelerator():
    backends = davy.backends
    assert not any(
        each.is_available() for each in (davy.cuda, davy.accelerator, backends.mps, backends.cudnn)
    )
    assert davy.cuda.device_count() == 0 and davy.accelerator.current_accelerator() is None


def test_the_digits_example_learns(python):
    script = Path(__file__).parents[1] / "examples/digits.py"
    status, output, errors = python("-m", "davy", "run", str(script), "--epochs", "3")
    assert status == 0, errors
    assert float(output.splitlines()[-1].removeprefix("test accuracy ")) >= 0.95

"""What the tests of the xla device share."""

import os
import warnings

import pytest
import torch
from oracle import assert_same

import davy
from davy.xla import _runtime

# With this set, XLA optimises as it does for users, and every op is also exported. That takes minutes.
THOROUGH = bool(os.environ.get("DAVY_THOROUGH_XLA"))
QUICK = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


@pytest.fixture(autouse=True)
def fresh_device(monkeypatch):
    """No test sees another's pending ops, its counts, its warning or the user's cache."""
    monkeypatch.setenv("DAVY_XLA_CACHE", "")
    davy.xla.device()
    davy.xla.reset_metrics()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "XLA keeps compiling")
        warnings.filterwarnings("error", ".*XLA refused it")
        yield
        davy.xla.sync()


@pytest.fixture
def quick_compiler(monkeypatch):
    """Most of a small compilation is spent on improving machine code, which says nothing about davy."""
    if not THOROUGH:
        usual = _runtime.settings
        monkeypatch.setattr(_runtime, "settings", lambda: usual() | QUICK)


def check_on_xla(program, tolerance=None):
    """`program(framework, device)` gives on xla what PyTorch gives on the CPU."""
    results = []
    for lib, device in ((davy, "xla"), (torch, "cpu")):
        lib.manual_seed(0)
        results.append(program(lib, device))
    assert_same(*results, tolerance)


def count(name):
    return davy.xla.metrics()[name]

"""What the tests of the xla device share."""

import warnings

import pytest
import torch
from oracle import assert_same

import davy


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


def check_on_xla(program, tolerance=None):
    """`program(framework, device)` gives on xla what PyTorch gives on the CPU."""
    results = []
    for lib, device in ((davy, "xla"), (torch, "cpu")):
        lib.manual_seed(0)
        results.append(program(lib, device))
    assert_same(*results, tolerance)


def count(name):
    return davy.xla.metrics()[name]

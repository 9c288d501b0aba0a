"""A short sweep finds nothing on either build, and the sweep does find each kind of fault."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from builds import given_by_make

import davy

TESTS = Path(__file__).parent
CALLS = {"debug": 15_000, "release": 40_000}


def sweep(*options):
    command = [sys.executable, TESTS / "sweep", *map(str, options)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("installed", [True, False])
def test_a_short_sweep_finds_nothing(installed):
    build = "debug" if davy._C._is_debug_build() == installed else "release"
    extension = [] if installed else ["--extension", given_by_make("DAVY_OTHER_BUILD")]
    done = sweep("--calls", CALLS[build], "--seed", int(installed), *extension)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.match(rf"{CALLS[build]} calls .* on the {build} build", done.stdout)
    # Calls that are all refused would prove nothing about the kernels.
    assert 40 < float(re.search(r"([\d.]+)% succeeded", done.stdout)[1]) < 80


def test_a_call_can_be_replayed():
    first, second = (sweep("--only", "conv2d", "--replay", 5).stdout for _ in range(2))
    assert first == second
    assert re.fullmatch(r".*conv2d.*\(.*\) \[.*\]\n(succeeded|refused)\n", first)


FAULTY = """
import itertools, os, sys, threading
import davy
from samples import ROWS
from sweep import targets, trial, workers

trial.HANG_SECONDS, workers.ASLEEP_SECONDS = 0.3, 0.3

def panic():
    raise davy.InternalError("a panic")

def write_and_refuse(x=ROWS):
    x.detach().fill_(77)
    raise ValueError

def sum_for_years(x=ROWS):
    if isinstance(x, davy.Tensor) and x.numel() > 2**30 and not x.is_meta:
        sum(itertools.repeat(0))

def take_all_memory():
    try:
        bytearray(2 * workers.MEMORY_CAP)
    except MemoryError:
        os.abort()

function, calls = eval(sys.argv[1]), int(sys.argv[2])
print(workers.sweep(targets.Targets([targets.of_defaults("faulty", function)]), 0, calls).text(verbose=True))
assert "torch" not in sys.modules
"""


def swept(function, calls):
    return subprocess.check_output([sys.executable, "-c", FAULTY, function, str(calls)], cwd=TESTS, text=True)


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        ("lambda: os.abort()", "crash"),
        ("lambda: os._exit(0)", "crash"),
        ("take_all_memory", "crash"),
        ("lambda: sum(itertools.repeat(0))", "hang"),
        ("lambda: threading.Event().wait()", "hang"),
        ("panic", "internal error"),
        ("lambda: {}[0]", "exception of an odd class"),
    ],
)
def test_the_sweep_reports_a_fault_and_goes_on(function, fault):
    assert swept(function, 2).startswith(f"{fault}: faulty, 2 times")


def test_the_sweep_reports_a_refused_call_that_wrote():
    assert "refused, but changed an operand: faulty" in swept("write_and_refuse", 20)


def test_work_that_was_asked_for_is_no_hang():
    report = swept("sum_for_years", 600)
    assert "cut short: {'faulty'" in report
    assert report.endswith(" 0 faults\n")

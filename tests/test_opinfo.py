"""PyTorch's database of ops, on other types and layouts, in other forms, and with second derivatives."""

import os
import subprocess
import sys
from pathlib import Path


def test_the_operator_database():
    """A seeded sample of its entries, or all of them with `DAVY_TEST_ALL_OPS=1`."""
    # In a process of its own, since importing the database changes PyTorch's settings.
    command = [sys.executable, Path(__file__).parent / "opinfo/compare.py"]
    command += ["--all"] * (os.environ.get("DAVY_TEST_ALL_OPS") == "1")
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

"""What `make test` builds beside the installed extension."""

import os
from pathlib import Path

import pytest


def given_by_make(variable):
    if variable not in os.environ:
        pytest.skip(f"needs {variable}, which `make test` sets")
    return Path(os.environ[variable]).resolve(strict=True)

"""MPICH removes its files of shared memory only when it is finalised. A job that fails would leave them."""

from __future__ import annotations

import contextlib
import os
import re


def mapped_by(pid: int) -> set[bytes]:
    try:
        with open(f"/proc/{pid}/maps", "rb") as maps:
            return set(re.findall(rb"/dev/shm/mpich_\w+$", maps.read(), re.MULTILINE))
    except OSError:
        return set()


def remove(paths: set[bytes]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(path)

"""What `import torch` finds under `davy run`. It puts davy in its own place."""

from typing import Any

import davy
from davy._alias import install

install()


def __getattr__(name: str) -> Any:
    # A thread that imported torch at the same time, or a lazy loader, holds on to this module.
    return getattr(davy, name)

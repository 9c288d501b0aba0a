"""Undoes a training step that fails half-way."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from davy._C import Tensor
from davy.autograd import no_grad
from davy.optim import Optimizer


@contextlib.contextmanager
def restored_on_failure(tensors: Iterable[Tensor], optimizer: Optimizer) -> Iterator[None]:
    """If the body raises, `tensors` and all that the optimiser keeps go back to what they were."""
    copies: dict[int, tuple[Any, Any]] = {}
    waiting: list[Any] = [*tensors, optimizer.state, optimizer.param_groups]
    while waiting:
        value = waiting.pop()
        if id(value) in copies:
            continue
        if isinstance(value, Tensor):
            copies[id(value)] = value, value.detach().clone()
        elif isinstance(value, dict | list):
            copies[id(value)] = value, value.copy()
            waiting += value.values() if isinstance(value, dict) else value
    try:
        yield
    except BaseException as error:
        for value, copy in copies.values():
            try:
                _restore(value, copy)
            except Exception as later:
                error.add_note(f"undoing the step then failed too: {later!r}")
        raise


def _restore(value: Any, copy: Any) -> None:
    if isinstance(value, Tensor):
        with no_grad():
            value.copy_(copy)
    elif isinstance(value, dict):
        value.clear()
        value.update(copy)
    else:
        value[:] = copy

"""Training on inputs of which some ranks have more than others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from davy.nn.parallel import DistributedDataParallel

__all__ = ["Join"]


class Join:
    """`model.join()`, for a list of one `DistributedDataParallel`."""

    def __init__(
        self,
        joinables: Sequence[Any],
        enable: bool = True,
        throw_on_early_termination: bool = False,
        *,
        divide_by_initial_world_size: bool = True,
    ) -> None:
        if len(joinables) != 1 or not isinstance(joinables[0], DistributedDataParallel):
            kinds = [type(each).__name__ for each in joinables]
            raise NotImplementedError(f"Join: davy joins one DistributedDataParallel, not {kinds}")
        self._block = joinables[0].join(divide_by_initial_world_size, enable, throw_on_early_termination)

    def __enter__(self) -> None:
        self._block.__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._block.__exit__(*exception)

"""What each workload needs at the least: arithmetic in products, and bytes to and from memory."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode
from workloads import WORKLOADS


class Traffic(TorchDispatchMode):
    """Counts each buffer from before the step once, and once more if the step writes it."""

    def __init__(self) -> None:
        super().__init__()
        self.made: set[int] = set()
        self.bytes: dict[tuple[int, bool], int] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op.is_view:
            return result
        # A look-up reads only the rows that it returns.
        operands = args[1:] if op is torch.ops.aten.embedding.default else args
        for index, (address, size) in enumerate(buffers(operands)):
            if address not in self.made:
                self.bytes[address, False] = size
                if index == 0 and op._schema.is_mutable:
                    self.bytes[address, True] = size
        if not op._schema.is_mutable:
            self.made.update(address for address, _ in buffers([result]))
        return result


def buffers(values: Any) -> list[tuple[int, int]]:
    leaves = torch.utils._pytree.tree_leaves(values)
    storages = [leaf.untyped_storage() for leaf in leaves if isinstance(leaf, torch.Tensor)]
    return [(storage.data_ptr(), storage.nbytes()) for storage in storages]


def measure() -> dict[str, dict[str, int]]:
    demands = {}
    # PyTorch's counter sees the products of attention and LSTMs only in their unfused forms.
    with sdpa_kernel(SDPBackend.MATH), torch.backends.mkldnn.flags(enabled=False):
        for name, build in WORKLOADS.items():
            step = build(lambda model: model)
            step()
            with FlopCounterMode(display=False) as counter, Traffic() as traffic:
                result = step()
            moved = sum(traffic.bytes.values()) + result.nbytes
            demands[name] = {"operations": counter.get_total_flops(), "bytes": moved}
    return demands

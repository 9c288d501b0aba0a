"""Collectives that return new tensors, and send gradients back. Every rank must run the backward pass too."""

from __future__ import annotations

from typing import Any

from davy import distributed
from davy._C import Tensor
from davy.autograd import Function
from davy.distributed import ProcessGroup, ReduceOp

__all__ = ["all_gather", "all_reduce", "broadcast"]


class _AllReduce(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, op: ReduceOp, group: Any) -> Tensor:
        ctx.op, ctx.group = op, group
        distributed.all_reduce(result := tensor.clone(), op, group)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if ctx.op not in (ReduceOp.SUM, ReduceOp.AVG):
            raise NotImplementedError(f"all_reduce: only SUM and AVG have a derivative, not {ctx.op.name}")
        return all_reduce(grads[0], ctx.op, ctx.group), None, None


class _Stack(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Any) -> Tensor:
        ctx.group, result = group, tensor.new_empty(distributed.get_world_size(group), *tensor.shape)
        distributed.all_gather_into_tensor(result, tensor, group)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return all_reduce(grads[0], group=ctx.group)[distributed.get_rank(ctx.group)], None


class _Broadcast(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, src: int, group: Any) -> Tensor:
        ctx.src, ctx.group = src, group
        distributed.broadcast(result := tensor.clone(), src, group)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        total = all_reduce(grads[0], group=ctx.group)
        # Masked, and not replaced, so that a second derivative reaches the collective on every rank.
        return total.where(total.new_tensor(distributed.get_rank() == ctx.src).bool(), 0), None, None


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: ProcessGroup | None = None) -> Tensor:
    """The ranks' tensors, combined."""
    return _AllReduce.apply(tensor, op, group)


def all_gather(tensor: Tensor, group: ProcessGroup | None = None) -> tuple[Tensor, ...]:
    """Every rank's tensor."""
    return tuple(part.clone() for part in _Stack.apply(tensor, group).unbind())


def broadcast(tensor: Tensor, src: int, group: ProcessGroup | None = None) -> Tensor:
    """The tensor of rank `src`."""
    return _Broadcast.apply(tensor, src, group)

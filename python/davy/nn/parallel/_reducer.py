"""Averages a model's gradients over the ranks, bucket by bucket, while the backward pass goes on."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import davy
from davy import _C
from davy._C import Tensor
from davy.distributed._groups import ProcessGroup, _resolve
from davy.distributed._host import Host
from davy.distributed._work import Steps, Work


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from _tensors_in([getattr(value, field.name, None) for field in dataclasses.fields(value)])


class _Bucket:
    """Gradients of one dtype, side by side in the host's memory."""

    def __init__(self, members: list[int], parameters: list[Tensor]) -> None:
        self.members, self.parameters = members, parameters
        sizes = [parameter.numel() for parameter in parameters]
        self.flat = davy.zeros(sum(sizes), dtype=parameters[0].dtype, device="cpu")
        # Each has its own count of writes, as separate gradients have.
        parts = zip(self.flat.split(sizes), parameters, strict=True)
        self.views = [part.view(parameter.shape).data for part, parameter in parts]
        self.awaited = len(members)
        self.work: Work | None = None
        # A gradient came again after the bucket had left, as with shared weights in reentrant checkpoints.
        self.is_stale = self.leaves_last = False

    def fill(self) -> None:
        for parameter, view in zip(self.parameters, self.views, strict=True):
            if (grad := parameter.grad) is None:
                view.zero_()
            elif grad is not view:
                view.copy_(grad)


def _share_out(parameters: list[Tensor], limits: Sequence[float]) -> list[_Bucket]:
    """Last parameters first, since their gradients tend to come first. The last limit repeats."""
    full: list[list[int]] = []
    filling: dict[Any, tuple[list[int], int]] = {}
    for index, parameter in reversed(list(enumerate(parameters))):
        members, size = filling.pop(parameter.dtype, ([], 0))
        members.append(index)
        size += parameter.numel() * parameter.dtype.itemsize
        if size >= limits[min(len(full), len(limits) - 1)]:
            full.append(members)
        else:
            filling[parameter.dtype] = members, size
    full += [members for members, _ in filling.values()]
    return [_Bucket(members, [parameters[index] for index in members]) for members in full]


def _identify(parameters: list[Tensor]) -> list[Any]:
    return [(id(parameter), parameter.dtype, parameter.shape) for parameter in parameters]


def _arrive(reducer: weakref.ref[Reducer], index: int, _grad: Tensor) -> None:
    if (alive := reducer()) is not None:
        alive.arrive(index)


def _remove(handles: list[Any]) -> None:
    for handle in handles:
        handle.remove()


_reducers: weakref.WeakSet[Reducer] = weakref.WeakSet()


class Reducer:
    """Every rank sends every bucket, in one order, in each pass that a forward call has armed.

    So a parameter that some rank did not use cannot make another wait. It does delay that rank's buckets. If
    the pass has other collectives, those would then come in another order, so all ranks send at the end.
    """

    def __init__(
        self,
        named: dict[str, Tensor],
        group: ProcessGroup,
        label: str,
        limits: Sequence[float],
        allows_unused: bool,
        lends_views: bool,
    ) -> None:
        self.names, self.parameters = list(named), list(named.values())
        self.group, self.label, self.divisor = group, label, group.size()
        self.allows_unused, self.lends_views = allows_unused, lends_views
        with davy.inference_mode(False):
            self.buckets = _share_out(self.parameters, limits)
        self._identities = _identify(self.parameters)
        self._bucket_of = {index: bucket for bucket in self.buckets for index in bucket.members}
        # Those that got a gradient: since the last reduction, since the forward call, and in this pass.
        self._used: set[int] = set()
        self._reduced: set[int] = set()
        self._arrived: set[int] = set()
        self._is_armed = self._is_in_pass = self._is_outermost = False
        self._sent, self._has_company = 0, False
        _reducers.add(self)
        handles = []
        for index, parameter in enumerate(self.parameters):
            hook = functools.partial(_arrive, weakref.ref(self), index)
            wanted, parameter.requires_grad = parameter.requires_grad, True
            handles.append(parameter._register_accumulated_hook(hook))
            parameter.requires_grad = wanted
        self.release = weakref.finalize(self, _remove, handles)

    def fits(self, parameters: list[Tensor]) -> bool:
        return _identify(parameters) == self._identities

    def _missing(self) -> list[str]:
        pairs = enumerate(zip(self.names, self.parameters, strict=True))
        return [
            name for at, (name, parameter) in pairs if at not in self._reduced and parameter.requires_grad
        ]

    def check_last_step(self) -> None:
        if _C._current_graph_task_id() != -1:
            return  # a checkpoint is running the model again
        if self._is_in_pass:  # it raised, and buckets may still be under way
            works = [bucket.work for bucket in self.buckets]
            self._reset()
            for work in filter(None, works):
                work.wait()
        if not (self._is_armed and self._reduced):
            return
        self._is_armed = False
        if not self.allows_unused and (missing := self._missing()):
            listed = ", ".join(missing[:20]) + (f" and {len(missing) - 20} more" if len(missing) > 20 else "")
            raise RuntimeError(
                f"DistributedDataParallel: on rank {davy.distributed.get_rank()}, the last backward pass "
                f"gave no gradient to {listed}\nhint: find_unused_parameters=True allows that"
            )

    def arm(self, output: Any, has_communicated: bool) -> None:
        self._is_armed = True
        self._has_company |= has_communicated or sum(each.group is self.group for each in _reducers) > 1
        if not self._is_in_pass:
            self._reduced = set()
        # A parameter's hook may run in a checkpoint's nested pass, but an output's runs in the outermost.
        for tensor in _tensors_in(output):
            if tensor.requires_grad and not tensor.is_leaf:
                tensor.register_hook(self._reach_output)

    def _reach_output(self, _grad: Tensor) -> None:
        if self._is_armed:
            self._begin()
            self._is_outermost = True

    def _begin(self) -> None:
        if not self._is_in_pass:
            self._is_in_pass = True
            _C._queue_callback(self._finish)

    def arrive(self, index: int) -> None:
        self._used.add(index)
        if not self._is_armed:
            return
        self._begin()
        bucket = self._bucket_of[index]
        if index in self._arrived:
            bucket.leaves_last, bucket.is_stale = True, bucket.work is not None
            if bucket.is_stale and self.parameters[index].grad is bucket.views[bucket.members.index(index)]:
                raise RuntimeError(
                    f"DistributedDataParallel: {self.names[index]} got a second gradient while its first was "
                    "being reduced in place; use gradient_as_bucket_view=False or use_reentrant=False"
                )
            return
        self._arrived.add(index)
        bucket.awaited -= 1
        while self._sent < len(self.buckets) and not (self.allows_unused and self._has_company):
            if (following := self.buckets[self._sent]).awaited or following.leaves_last:
                break
            self._send(following, "")

    def _sum(self, what: str, flat: Tensor, op: str, divisor: int) -> Work | None:
        group = _resolve("DistributedDataParallel", self.group)
        host, channel = Host("DistributedDataParallel", flat, True), group._channel

        def steps() -> Steps:
            yield from channel.agree(f"backward() of {self.label} ({what}, {host.form})")
            yield from channel.reduce(host.read(), host.dtype, op, None, divisor)

        return group._run(f"backward() of {self.label}", steps(), [host], True)

    def _send(self, bucket: _Bucket, remark: str, is_filled: bool = False) -> None:
        if not is_filled:
            with davy.no_grad():
                bucket.fill()
        self._sent += 1
        what = f"bucket {self.buckets.index(bucket)}{remark}"
        bucket.work = self._sum(what, bucket.flat, "SUM", self.divisor)

    def _complete(self, used: set[int]) -> list[bool]:
        """Waits for the buckets, and returns which parameters have a gradient on some rank."""
        flags = [not self.allows_unused or index in used for index in range(len(self.parameters))]
        works = [bucket.work for bucket in self.buckets]
        if self.allows_unused:
            shared = davy.tensor(flags, device="cpu")
            works.append(self._sum("the parameters in use", shared, "LOR", 1))
        for work in filter(None, works):
            work.wait()
        return shared.tolist() if self.allows_unused else flags

    def _finish(self) -> None:
        try:
            # `autograd.grad`, or a pass through a model that is frozen for the moment.
            if not self._arrived and (_C._is_backward_limited() or not self.allows_unused):
                return
            for bucket in self.buckets[self._sent :]:
                self._send(bucket, "")
            for bucket in self.buckets:
                if bucket.is_stale and bucket.work is not None:
                    bucket.work.wait()
                    self._send(bucket, " again")
            with davy.no_grad():
                self._hand_back(self._complete(self._used))
            self._reduced |= self._arrived
            self._used = set()
            # A further pass may bring the rest. Averaging what is already averaged changes nothing.
            is_whole = len(self._reduced) == len(self.parameters) or not self._missing()
            self._is_armed = not (is_whole or (self.allows_unused and self._is_outermost))
        finally:
            self._reset()

    def _hand_back(self, is_used: list[bool]) -> None:
        for bucket in self.buckets:
            for index, parameter, view in zip(bucket.members, bucket.parameters, bucket.views, strict=True):
                if not (is_used[index] and parameter.requires_grad) or (grad := parameter.grad) is view:
                    continue
                if self.lends_views and parameter.device == view.device:
                    parameter.grad = view
                elif grad is None:
                    parameter.grad = davy.empty_like(parameter).copy_(view)
                else:
                    grad.copy_(view)

    def _reset(self) -> None:
        self._arrived, self._sent, self._is_in_pass, self._is_outermost = set(), 0, False, False
        for bucket in self.buckets:
            bucket.awaited, bucket.work, bucket.is_stale = len(bucket.members), None, False

    def shadow(self) -> None:
        """Takes part in a step with zeros, on a rank that has run out of inputs."""
        try:
            for bucket in self.buckets:
                bucket.flat.zero_()
                self._send(bucket, "", is_filled=True)
            self._complete(set())
        finally:
            self._reset()

"""Data parallelism over processes."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections import UserDict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import davy
from davy._C import Tensor
from davy.distributed import _collectives, _groups, _objects
from davy.distributed._errors import Disagreement, name_ranks
from davy.nn.modules.module import Module
from davy.nn.parallel._reducer import Reducer
from davy.nn.parameter import is_lazy

__all__ = ["DistributedDataParallel"]

_NAME, _MIB = "DistributedDataParallel", 1 << 20
_BROADCAST_BYTES = 64 * _MIB


def _batches(tensors: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    kinds: dict[Any, tuple[list[Tensor], int]] = {}
    for tensor in tensors:
        batch, size = kinds.pop(kind := (tensor.dtype, tensor.device), ([], 0))
        batch.append(tensor)
        if (size := size + tensor.numel() * tensor.dtype.itemsize) >= _BROADCAST_BYTES:
            yield batch
        else:
            kinds[kind] = batch, size
    yield from (batch for batch, _ in kinds.values())


def _moved(value: Any, device: davy.device) -> Any:
    if isinstance(value, Tensor):
        return value.to(device)
    if type(value) in (list, tuple):
        return type(value)(_moved(item, device) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_fields") and hasattr(value, "_make"):
        return value._make(_moved(item, device) for item in value)
    if isinstance(value, dict | UserDict):
        value = copy.copy(value)
        value.update({key: _moved(item, device) for key, item in value.items()})
    return value


class DistributedDataParallel(Module):
    """Holds `module`, starts it from the weights of rank 0, and averages its gradients over the ranks."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        delay_all_reduce_named_params: Any = None,
        param_to_hook_all_reduce: Any = None,
        mixed_precision: Any = None,
        device_mesh: Any = None,
        skip_all_reduce_unused_params: bool = False,
        bucket_cap_mb_list: Sequence[float] | None = None,
        batched_grad_copy: bool = False,
        forward_sync_buffers: bool | None = None,
        lazy_bucket_allocation: bool = False,
    ) -> None:
        super().__init__()
        _groups._refuse(
            _NAME,
            delay_all_reduce_named_params=delay_all_reduce_named_params,
            param_to_hook_all_reduce=param_to_hook_all_reduce,
            mixed_precision=mixed_precision,
            device_mesh=device_mesh,
            skip_all_reduce_unused_params=skip_all_reduce_unused_params or None,
            batched_grad_copy=batched_grad_copy or None,
            lazy_bucket_allocation=lazy_bucket_allocation or None,
        )
        self.module, self.process_group = module, _groups._resolve(_NAME, process_group)
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        parameters = self._shared(module.named_parameters())
        if any(map(is_lazy, parameters.values())):
            raise RuntimeError(f"{_NAME}: the module has lazy parameters; call it once before wrapping it")
        if not any(parameter.requires_grad for parameter in parameters.values()):
            raise RuntimeError(f"{_NAME}: no parameter of the module requires gradients")
        self.device = next(iter(parameters.values())).device
        self.device_type = self.device.type
        if len(device_ids or ()) > (self.device_type != "cpu"):
            allowed = "no device_ids" if self.device_type == "cpu" else "one device at most"
            raise ValueError(f"{_NAME}: a module on {self.device} takes {allowed}, but got {device_ids}")
        self.device_ids, self.output_device, self.dim = device_ids or None, output_device, dim
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.gradient_as_bucket_view = gradient_as_bucket_view
        syncs_buffers = broadcast_buffers is None or broadcast_buffers
        self.broadcast_buffers = syncs_buffers if forward_sync_buffers is None else forward_sync_buffers
        # A small first bucket starts the transfers early.
        caps = bucket_cap_mb_list or ([1, 25] if bucket_cap_mb is None else [bucket_cap_mb])
        self._limits = [cap * _MIB for cap in caps]
        self.bucket_bytes_cap = int(self._limits[-1])
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        self._joining: tuple[bool, bool] | None = None
        self._label = _NAME
        if init_sync:
            self.process_group._models += 1
            self._label += f" {self.process_group._models}" * (self.process_group._models > 1)
            buffers = self._shared(module.named_buffers()) if syncs_buffers else {}
            self._verify(parameters | buffers)
            self._broadcast("weights", (parameters | buffers).values(), 0)
        self._fit_reducer()

    def _shared(self, named: Iterable[tuple[str, Any]]) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in named if name not in self.parameters_to_ignore}

    def _fit_reducer(self) -> None:
        """Parameters may have been thawed, replaced or converted, and would then drift apart in silence."""
        old: Reducer | None = vars(self).get("reducer")
        known, parameters = set(old.names if old else ()), self._shared(self.module.named_parameters())
        trained = {name: each for name, each in parameters.items() if each.requires_grad or name in known}
        if old is not None:
            if old.fits(list(trained.values())):
                return
            old.release()
        allows_unused = self.find_unused_parameters or self.static_graph
        self.reducer = Reducer(
            trained,
            self.process_group,
            self._label,
            self._limits,
            allows_unused,
            self.gradient_as_bucket_view,
        )

    def _verify(self, named: dict[str, Tensor]) -> None:
        """Names the first tensor in which the ranks' models differ."""
        forms = [
            f"{each.dtype} {list(each.shape)}" + " with a gradient" * each.requires_grad
            for each in named.values()
        ]
        group = self.process_group
        group._value_of(_NAME, group._channel.agree(_NAME))
        with contextlib.suppress(Disagreement):
            return group._value_of(_NAME, group._channel.agree(_NAME, details=forms))
        everyone: list[Any] = [None] * group.size()
        _objects.all_gather_object(everyone, list(zip(named, forms, strict=True)), group)
        for row in itertools.zip_longest(*everyone, fillvalue=("nothing", "")):
            if len({form for _, form in row}) > 1:
                holders: dict[str, list[int]] = {}
                for rank, (name, form) in zip(group._channel.ranks, row, strict=True):
                    holders.setdefault(f"{name}, {form}," if form else name, []).append(rank)
                told = "; ".join(f"{what} on {name_ranks(ranks)}" for what, ranks in holders.items())
                raise Disagreement(f"{_NAME}: the ranks' models differ: {told}")
        return None

    def _broadcast(self, what: str, tensors: Iterable[Tensor], root: int) -> None:
        """Through copies, since memory that MPI has seen is never again planned or packed by `compile`."""
        group = _groups._resolve(_NAME, self.process_group)
        for batch in _batches(tensor.data for tensor in tensors) if group.size() > 1 else ():
            flat = davy.cat([tensor.reshape(-1) for tensor in batch])
            _collectives._broadcast(f"{self._label}'s broadcast of its {what}", group, flat, root, False)
            if group.rank() != root:
                for tensor, part in zip(batch, flat.split([tensor.numel() for tensor in batch]), strict=True):
                    tensor.copy_(part.view(tensor.shape))

    def _sync_buffers(self, root: int) -> None:
        if self.broadcast_buffers:
            self._broadcast("buffers", self._shared(self.module.named_buffers()).values(), root)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        reduces = davy.is_grad_enabled() and self.require_backward_grad_sync
        if davy.is_grad_enabled():
            self.reducer.check_last_step()
            self._fit_reducer()
        root = 0
        if self._joining is not None:
            root, _, _ = self._roll_call(True, self.require_forward_param_sync, reduces)
        if self.require_forward_param_sync:
            self._sync_buffers(root)
        if self.device_ids:
            inputs, kwargs = _moved((inputs, kwargs), self.device)
        issued = self.process_group._channel.issued
        output = self.module(*inputs, **kwargs)
        self.require_forward_param_sync = reduces
        if reduces:
            self.reducer.arm(output, has_communicated=self.process_group._channel.issued != issued)
        return output

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Forward calls in this block leave their gradients on this rank, until a later call averages all."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def _roll_call(self, is_active: bool, syncs: bool, reduces: bool) -> tuple[int, bool, bool]:
        """The last rank that still has inputs, or -1, and what the next step will exchange."""
        assert self._joining is not None
        (divides_by_all, throws), group = self._joining, self.process_group
        rows = davy.zeros(group.size(), 3, dtype=davy.bool, device="cpu")
        _collectives.all_gather_into_tensor(
            rows, davy.tensor([is_active, syncs, reduces], device="cpu"), group
        )
        active = rows[:, 0].nonzero().flatten().tolist()
        if throws and 0 < len(active) < group.size():
            done = [rank for at, rank in enumerate(group._channel.ranks) if at not in active]
            raise RuntimeError(f"{_NAME}.join: {name_ranks(done)} ran out of inputs")
        self.reducer.divisor = group.size() if divides_by_all else len(active)
        return max(active, default=-1), bool(rows[:, 1].any()), bool(rows[:, 2].any())

    @contextlib.contextmanager
    def join(
        self,
        divide_by_initial_world_size: bool = True,
        enable: bool = True,
        throw_on_early_termination: bool = False,
    ) -> Iterator[None]:
        """Lets ranks run out of inputs at different steps. At the end all have the last one's weights."""
        self._joining = (divide_by_initial_world_size, throw_on_early_termination) if enable else None
        try:
            yield
            if enable:
                self._shadow_the_others()
        finally:
            self._joining, self.reducer.divisor = None, self.process_group.size()

    def _shadow_the_others(self) -> None:
        is_last = True
        while (step := self._roll_call(False, False, False))[0] >= 0:
            is_last, (root, syncs, reduces) = False, step
            if syncs:
                self._sync_buffers(root)
            if reduces:
                self.reducer.shadow()
        last = davy.tensor(self.process_group.rank() if is_last else -1, device="cpu")
        _collectives.all_reduce(last, davy.distributed.ReduceOp.MAX, self.process_group)
        self._broadcast("weights", self._shared(self.module.named_parameters()).values(), last.item())
        self._sync_buffers(last.item())
        self.require_forward_param_sync = True

    def register_comm_hook(self, state: Any, hook: Any) -> None:
        """Unsupported."""
        raise NotImplementedError(f"{_NAME}: davy has no communication hooks")

    def _set_static_graph(self) -> None:
        self.static_graph = self.reducer.allows_unused = True

    @staticmethod
    def _set_params_and_buffers_to_ignore_for_model(module: Any, params_and_buffers_to_ignore: Any) -> None:
        module._ddp_params_and_buffers_to_ignore = params_and_buffers_to_ignore

    def __getstate__(self) -> dict[str, Any]:
        if self.process_group is not _groups.GroupMember.WORLD and _groups.is_initialized():
            raise RuntimeError(f"{_NAME}: only one on the default group can be copied or pickled")
        left_out = ("process_group", "reducer")
        return {name: value for name, value in super().__getstate__().items() if name not in left_out}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.process_group = _groups._resolve(_NAME)
        self._fit_reducer()

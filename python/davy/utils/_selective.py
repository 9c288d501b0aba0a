"""Checkpoints whose second run skips chosen ops, because their results were kept."""

from __future__ import annotations

import collections
import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import davy
from davy import Tensor, _aten
from davy.autograd import graph
from davy.overrides import TorchFunctionMode
from davy.utils._pytree import tree_leaves, tree_map_only


class CheckpointPolicy(enum.Enum):
    """Whether an op's result is kept or computed again. What is offloaded to the CPU is simply kept."""

    MUST_SAVE = 0
    PREFER_SAVE = 1
    MUST_RECOMPUTE = 2
    PREFER_RECOMPUTE = 3
    MUST_CPU_OFFLOAD = 4
    PREFER_CPU_OFFLOAD = 5


@dataclass(kw_only=True)
class SelectiveCheckpointContext:
    """What a policy is told besides the op and its arguments. It is asked in the first run only."""

    is_recompute: bool
    op_output: Any = None


_RECOMPUTED = (False, CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)
# Gives a tensor that an op saved for its derivative, from the op's operands in the second run.
_Recipe = Callable[[Sequence[Tensor]], Tensor]


def _tensors(nested: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def _recipe(saved: Tensor, operands: Sequence[Tensor], mutable: bool) -> _Recipe:
    """A view of an operand is not kept, since the second run makes that operand again."""
    for index, operand in enumerate(operands):
        if (operand._storage_id(), operand.dtype) == (saved._storage_id(), saved.dtype):
            shape, strides, shift = (
                saved.shape,
                saved.stride(),
                saved.storage_offset() - operand.storage_offset(),
            )
            return _view_of(index, shape, strides, shift)
    return _itself(saved.clone() if mutable else saved)


def _view_of(index: int, shape: Sequence[int], strides: Sequence[int], shift: int) -> _Recipe:
    return lambda new: new[index].detach().as_strided(shape, strides, new[index].storage_offset() + shift)


def _itself(saved: Tensor) -> _Recipe:
    return lambda _: saved


def _layouts(operands: Sequence[Tensor]) -> list[Any]:
    return [(operand.dtype, operand.shape, operand.stride()) for operand in operands]


class _KeptCall:
    """All that the rest of a second run would have had from one call."""

    def __init__(
        self, result: Any, operands: list[Tensor], saved: list[Tensor], mutable: bool, rng_state: Tensor
    ) -> None:
        def keep(tensor: Tensor) -> Tensor:
            return (tensor.detach().clone() if mutable else tensor.detach()).requires_grad_(
                tensor.requires_grad
            )

        self.result, self.mutable = tree_map_only(Tensor, keep, result), mutable
        self.versions = [tensor._version for tensor in _tensors(self.result)]
        self.layouts = _layouts(operands)
        self.recipes = [_recipe(tensor, operands, mutable) for tensor in saved]
        self.rng_states = rng_state, davy.get_rng_state()

    def replay(self, operator: _aten.Operator, operands: list[Tensor]) -> Any:
        if self.versions != [tensor._version for tensor in _tensors(self.result)]:
            raise RuntimeError(
                f"checkpoint: the kept result of {operator} has been mutated\n"
                "hint: pass allow_cache_entry_mutation=True, which keeps a copy"
            )
        for recipe in self.recipes:
            graph._hooks.installed[-1].pack_hook(recipe(operands))
        # Later ops draw on from where this one left off, if the run repeats the first one's numbers.
        if davy.get_rng_state().equal(self.rng_states[0]):
            davy.set_rng_state(self.rng_states[1])
        return tree_map_only(Tensor, Tensor.clone, self.result) if self.mutable else self.result


class _Run(TorchFunctionMode):
    """Tells the calls of a run apart by their function's name, and by how often that was called before."""

    def __init__(self, kept: dict[tuple[str, int], _KeptCall]) -> None:
        super().__init__()
        self.kept = kept

    def __enter__(self) -> Self:
        self.counts: collections.Counter[str] = collections.Counter()
        return super().__enter__()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", "__get__"), kwargs or {}
        # Without hooks no checkpoint is being recorded.
        if name == "__get__" or not graph._hooks.installed:
            return func(*args, **kwargs)
        self.counts[name] += 1
        return self.call((name, self.counts[name]), func, args, kwargs)

    def call(self, key: tuple[str, int], func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        operands = _tensors((args, kwargs))
        if key not in self.kept or self.kept[key].layouts != _layouts(operands):
            return func(*args, **kwargs)
        return self.kept[key].replay(_aten.operator_of(key[0], operands), operands)


class _FirstRun(_Run):
    def __init__(self, policy: Callable[..., Any], mutable: bool) -> None:
        super().__init__({})
        self.policy, self.mutable = policy, mutable

    def call(self, key: tuple[str, int], func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        outer, operands = graph._hooks.installed[-1], _tensors((args, kwargs))
        saved: list[Tensor] = []
        rng_state = davy.get_rng_state()

        def pack(tensor: Tensor) -> Any:
            saved.append(tensor)
            return outer.pack_hook(tensor)

        with graph.saved_tensors_hooks(pack, outer.unpack_hook):
            result = func(*args, **kwargs)
        taken = {operand._storage_id() for operand in operands}
        made = _tensors(result)
        # Views cost nothing, and writes to an operand must be repeated.
        if made and not any(tensor._storage_id() in taken for tensor in made):
            context = SelectiveCheckpointContext(is_recompute=False, op_output=result)
            if self.policy(context, _aten.operator_of(key[0], operands), *args, **kwargs) not in _RECOMPUTED:
                self.kept[key] = _KeptCall(result, operands, saved, self.mutable, rng_state)
        # The op's node may hold on to `pack`.
        saved.clear()
        return result


def create_selective_checkpoint_contexts(
    policy_fn_or_list: Callable[..., Any] | list[Any], allow_cache_entry_mutation: bool = False
) -> tuple[TorchFunctionMode, TorchFunctionMode]:
    """What `checkpoint`'s `context_fn` must give for the results of some ops to be kept.

    They are those in a list, such as `[ops.aten.mm.default]`, or those for which a function of
    `(context, op, *args, **kwargs)` gives a `CheckpointPolicy` that saves.
    """
    policy = policy_fn_or_list
    if isinstance(listed := policy_fn_or_list, list):
        if others := [op for op in listed if not callable(op) or not hasattr(op, "default")]:
            raise ValueError(f"checkpoint: the list must hold operators of `ops`, not {others}")

        def policy(context: object, op: object, /, *args: Any, **kwargs: Any) -> bool:
            return op in listed

    if not callable(policy):
        raise TypeError(f"checkpoint: the policy must be a function or a list, not {type(policy).__name__}")
    first = _FirstRun(policy, allow_cache_entry_mutation)
    return first, _Run(first.kept)

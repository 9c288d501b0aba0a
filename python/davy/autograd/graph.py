"""Access to the recorded graph: its edges, the tensors that it saves, and hooks over several gradients."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from davy import _C
from davy._C import Node, Tensor

__all__ = [
    "GradientEdge",
    "Node",
    "allow_mutation_on_saved_tensors",
    "disable_saved_tensors_hooks",
    "get_gradient_edge",
    "increment_version",
    "queue_callback",
    "register_multi_grad_hook",
    "save_on_cpu",
    "saved_tensors_hooks",
]


class GradientEdge(NamedTuple):
    """One output of a node. `backward` and `grad` take it in place of the tensor."""

    node: Node
    output_nr: int
    ownership_token: object = None


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    """Where the gradient of `tensor` goes."""
    edge = _C._gradient_edge(tensor)
    if edge is None:
        raise RuntimeError("get_gradient_edge: the tensor does not require gradients")
    return GradientEdge(*edge)


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tells autograd of a write that it could not see, such as one through NumPy."""
    for one in [tensor] if isinstance(tensor, Tensor) else tensor:
        _C._count_write(one)


def queue_callback(callback: Callable[[], None]) -> None:
    """From within a backward pass, has `callback()` called when that pass ends."""
    _C._queue_callback(callback)


class _Hooks(threading.local):
    installed: tuple[saved_tensors_hooks, ...] = ()
    refusal: str | None = None


_hooks = _Hooks()


class saved_tensors_hooks:
    """In this block ops save `pack_hook(tensor)`, and the backward pass reads `unpack_hook` of that."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        if _hooks.refusal is not None:
            raise RuntimeError(_hooks.refusal)
        _C._push_saved_tensors_hooks(self.pack_hook, self.unpack_hook)
        _hooks.installed += (self,)

    def __exit__(self, *exception: object) -> None:
        _hooks.installed = _hooks.installed[:-1]
        _C._pop_saved_tensors_hooks()


class save_on_cpu(saved_tensors_hooks):
    """In this block ops save their tensors on the CPU. On the xla device each of those is a read."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        def pack(tensor: Tensor) -> tuple[Tensor, _C.device]:
            return tensor if tensor.is_meta else tensor.to("cpu", copy=pin_memory), tensor.device

        super().__init__(pack, lambda packed: packed[0].to(packed[1]))


def allow_mutation_on_saved_tensors() -> saved_tensors_hooks:
    """In this block ops save copies, so their arguments and results may be changed in place afterwards."""
    return saved_tensors_hooks(Tensor.clone, lambda tensor: tensor)


@contextlib.contextmanager
def disable_saved_tensors_hooks(error_message: str) -> Iterator[None]:
    """In this block, `saved_tensors_hooks` raise `error_message`."""
    if _hooks.installed:
        raise RuntimeError(error_message)
    before, _hooks.refusal = _hooks.refusal, error_message
    try:
        yield
    finally:
        _hooks.refusal = before


class _Handles:
    def __init__(self, handles: Iterable[_C.HookHandle]) -> None:
        self.handles = list(handles)

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _is_reached(tensor: Tensor) -> Callable[[], bool]:
    """Asks whether the running pass reaches `tensor`. It holds no node, so a hook with it makes no cycle."""
    node = get_gradient_edge(tensor).node
    if not tensor.is_leaf:
        return functools.partial(_C._backward_reaches, node._sequence_nr())
    reference = weakref.ref(tensor)

    def ask() -> bool:
        edge = None if (leaf := reference()) is None else _C._gradient_edge(leaf)
        return edge is not None and _C._backward_reaches(edge[0]._sequence_nr())

    return ask


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], None], *, mode: str = "all"
) -> _Handles:
    """Calls `fn` once in each backward pass: with all the tensors' gradients, or with the first (`"any"`).

    A tensor that the pass does not reach has None in the list.
    """
    if mode not in ("all", "any"):
        raise ValueError(f"register_multi_grad_hook: mode must be 'all' or 'any', not {mode!r}")
    if mode == "any":
        tensors = [tensor for tensor in tensors if tensor.requires_grad]
    count = len(tensors)
    questions = [_is_reached(tensor) for tensor in tensors]
    arrivals: dict[int, dict[int, Tensor]] = {}

    def arrive(index: int, grad: Tensor) -> None:
        task = _C._current_graph_task_id()
        is_first = task not in arrivals
        arrived = arrivals.setdefault(task, {})
        if is_first:
            queue_callback(functools.partial(finish, task))
        if mode == "any":
            return fn(grad) if is_first else None
        arrived[index] = grad
        if len(arrived) == sum(is_reached() for is_reached in questions):
            finish(task)
        return None

    # At the end of the pass too, since a derivative may have given None for a tensor that was expected.
    def finish(task: int) -> None:
        if arrived := arrivals.pop(task, None):
            fn([arrived.get(index) for index in range(count)])

    return _Handles(tensor.register_hook(functools.partial(arrive, at)) for at, tensor in enumerate(tensors))

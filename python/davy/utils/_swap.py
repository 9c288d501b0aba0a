"""Exchanges what two tensor objects stand for."""

import copyreg
import weakref

from davy._C import Tensor


def swap_tensors(t1: Tensor, t2: Tensor) -> None:
    """Exchanges the elements, histories, gradients, classes and attributes of two tensor objects."""
    for name, tensor in {"t1": t1, "t2": t2}.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"swap_tensors: {name} must be a tensor, not {type(tensor).__name__}")
        if weakref.getweakrefcount(tensor):
            raise RuntimeError(f"swap_tensors: {name} has a weak reference, which would then name the other")
    first, second = (copyreg._slotnames(type(tensor)) for tensor in (t1, t2))  # type: ignore[attr-defined]
    if first or second:
        raise RuntimeError(
            f"swap_tensors: classes with slots are unsupported, but these have {first + second}"
        )
    t1.__class__, t2.__class__ = t2.__class__, t1.__class__
    t1.__dict__, t2.__dict__ = t2.__dict__, t1.__dict__
    t1._swap_with(t2)

"""Pruning: a parameter becomes `name_orig` times the buffer `name_mask`, recomputed before each call.

An `amount` is a number of units or, as a float, a share of those that are not yet pruned.
"""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import davy
from davy import Tensor
from davy.nn.modules.module import Module
from davy.nn.utils._norms import find_hook

__all__ = [
    "BasePruningMethod",
    "CustomFromMask",
    "Identity",
    "L1Unstructured",
    "LnStructured",
    "PruningContainer",
    "RandomStructured",
    "RandomUnstructured",
    "custom_from_mask",
    "global_unstructured",
    "identity",
    "is_pruned",
    "l1_unstructured",
    "ln_structured",
    "random_structured",
    "random_unstructured",
    "remove",
]

_M = TypeVar("_M", bound=Module)


def _checked(amount: Any) -> Any:
    if not isinstance(amount, numbers.Real):
        raise TypeError(f"the amount to prune must be an int or a float, not {amount!r}")
    if not (int(amount) >= 0 if isinstance(amount, numbers.Integral) else 0 <= float(amount) <= 1):
        raise ValueError(f"the amount to prune must be a count, or a share from 0 to 1, not {amount}")
    return amount


def _count(amount: Any, units: int) -> int:
    count = int(amount) if isinstance(amount, numbers.Integral) else round(amount * units)
    if count > units:
        raise ValueError(f"{count} units cannot be pruned from {units}")
    return count


def _key(module: Module, name: str) -> int | None:
    return find_hook(
        module._forward_pre_hooks,
        lambda hook: isinstance(hook, BasePruningMethod) and hook._tensor_name == name,
    )


def _scores(tensor: Tensor, given: Tensor | None) -> Tensor:
    if given is not None and given.shape != tensor.shape:
        raise AssertionError(
            f"importance_scores must have the shape {list(tensor.shape)}, not {list(given.shape)}"
        )
    return tensor if given is None else given


class BasePruningMethod(ABC):
    """The hook that applies a mask. Subclasses set `PRUNING_TYPE` and define `compute_mask`."""

    # What `compute_mask` is shown in a later round: the "unstructured" elements or "structured" slices
    # that are left, or for "global" the whole tensor.
    PRUNING_TYPE: str
    _tensor_name: str

    @abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask` with more zeros, chosen by the scores `t`."""

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> "BasePruningMethod":
        """Prunes a parameter further by a method of this class, and returns the hook."""
        method, key, current = cls(*args, **kwargs), _key(module, name), getattr(module, name)
        method._tensor_name = name
        if key is None:
            module.get_parameter(name)
            mask = davy.ones_like(current)
        else:
            earlier: Any = module._forward_pre_hooks[key]
            method = PruningContainer(
                *(earlier if isinstance(earlier, PruningContainer) else [earlier]), method
            )
            mask = getattr(module, f"{name}_mask").clone()
        mask = method.compute_mask(_scores(current, importance_scores), mask)
        if key is None:
            module.register_parameter(f"{name}_orig", module._parameters.pop(name))
        else:
            del module._forward_pre_hooks[key]
        module.register_buffer(f"{name}_mask", mask)
        method(module, ())
        module.register_forward_pre_hook(method)
        return method

    def apply_mask(self, module: Module) -> Tensor:
        """The pruned parameter as it is now."""
        original, mask = (getattr(module, f"{self._tensor_name}_{part}") for part in ("orig", "mask"))
        return original * mask.to(original.dtype)

    def prune(
        self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None
    ) -> Tensor:
        """A pruned copy of any tensor."""
        mask = davy.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(_scores(t, importance_scores), mask)

    def remove(self, module: Module) -> None:
        """Writes the zeros into the parameter, and gives it its name back."""
        name, pruned = self._tensor_name, self.apply_mask(module)
        original: Any = module._parameters.pop(f"{name}_orig")
        original.data = pruned.detach()
        delattr(module, f"{name}_mask")
        setattr(module, name, original)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, in order. The last one chooses among what is left."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        """Appends a method for the same tensor."""
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"a pruning method must be a BasePruningMethod, not {type(method).__name__}")
        if vars(self).setdefault("_tensor_name", method._tensor_name) != method._tensor_name:
            raise ValueError(f"this container prunes {self._tensor_name!r}, not {method._tensor_name!r}")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return _prune_further(self[-1], t, default_mask)


def _prune_further(method: Any, scores: Tensor, mask: Tensor) -> Tensor:
    mask = mask.to(scores.dtype, copy=True)
    left: Any
    match method.PRUNING_TYPE:
        case "global":
            left = ...
        case "unstructured":
            left = mask == 1
        case "structured":
            left = (*[slice(None)] * (method.dim % mask.dim()), _slices(mask, method.dim).any(1))
        case other:
            raise ValueError(f"PRUNING_TYPE must be 'unstructured', 'structured' or 'global', not {other!r}")
    mask[left] = method.compute_mask(scores[left], mask[left]).to(mask.dtype)
    return mask


def _slices(tensor: Tensor, dim: int) -> Tensor:
    """A row for each slice along `dim`."""
    if tensor.dim() < 2:
        raise ValueError(f"structured pruning needs 2 or more dimensions, not the shape {list(tensor.shape)}")
    return tensor.detach().movedim(dim, 0).flatten(1)


class _ByAmount(BasePruningMethod):
    """Prunes the units with the lowest `_worth`."""

    def __init__(self, amount: float) -> None:
        self.amount = _checked(amount)

    @abstractmethod
    def _worth(self, t: Tensor) -> Tensor: ...


class _Unstructured(_ByAmount):
    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        mask = default_mask.flatten().clone()
        if count := _count(self.amount, t.numel()):
            mask[self._worth(t).flatten().topk(count, largest=False).indices] = 0
        return mask.view(t.shape)


class _Structured(_ByAmount):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        slices = _slices(t, self.dim)
        if not (count := _count(self.amount, len(slices))):
            return default_mask
        return default_mask.index_fill(self.dim, self._worth(slices).topk(count, largest=False).indices, 0)


class RandomUnstructured(_Unstructured):
    """Prunes elements at random."""

    def _worth(self, t: Tensor) -> Tensor:
        return -davy.rand_like(t)


class L1Unstructured(_Unstructured):
    """Prunes the elements nearest to zero."""

    def _worth(self, t: Tensor) -> Tensor:
        return t.detach().abs()


class RandomStructured(_Structured):
    """Prunes slices along `dim` at random."""

    def _worth(self, t: Tensor) -> Tensor:
        return davy.rand(len(t), device=t.device)


class LnStructured(_Structured):
    """Prunes the slices along `dim` with the least `n`-norm."""

    def __init__(self, amount: float, n: float | str, dim: int = -1) -> None:
        super().__init__(amount, dim)
        self.n = n

    def _worth(self, t: Tensor) -> Tensor:
        return t.norm(2.0 if self.n == "fro" else float(self.n), 1)


class Identity(BasePruningMethod):
    """Prunes nothing."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class CustomFromMask(BasePruningMethod):
    """Prunes where `mask` is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != default_mask.shape:
            raise AssertionError(
                f"the mask must have the shape {list(default_mask.shape)}, not {list(self.mask.shape)}"
            )
        return default_mask * self.mask.to(default_mask.dtype)


def identity(module: _M, name: str) -> _M:
    """Gives a parameter a mask of ones."""
    Identity.apply(module, name)
    return module


def random_unstructured(module: _M, name: str, amount: float) -> _M:
    """Prunes elements of a parameter at random."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(module: _M, name: str, amount: float, importance_scores: Tensor | None = None) -> _M:
    """Prunes the elements of a parameter that are, or whose scores are, nearest to zero."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: _M, name: str, amount: float, dim: int) -> _M:
    """Prunes slices of a parameter along `dim` at random."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: _M, name: str, amount: float, n: float | str, dim: int, importance_scores: Tensor | None = None
) -> _M:
    """Prunes the slices of a parameter along `dim` that have, or whose scores have, the least `n`-norm."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def custom_from_mask(module: _M, name: str, mask: Tensor) -> _M:
    """Prunes a parameter where `mask` is zero."""
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: dict[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prunes several parameters as one vector, by the unstructured `pruning_method(**kwargs)`."""
    places, given, method = list(parameters), importance_scores or {}, pruning_method(**kwargs)
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured needs an unstructured method, not {pruning_method.__name__}")
    scores = [_scores(getattr(module, name), given.get((module, name))) for module, name in places]
    masks = [
        getattr(module, f"{name}_mask", davy.ones_like(getattr(module, name))) for module, name in places
    ]
    mask = _prune_further(method, *(davy.cat([x.flatten() for x in tensors]) for tensors in (scores, masks)))
    for (module, name), old, new in zip(
        places, masks, mask.split([old.numel() for old in masks]), strict=True
    ):
        custom_from_mask(module, name, new.view(old.shape))


def remove(module: _M, name: str) -> _M:
    """Makes the pruning of a parameter final: the zeros stay, and the mask and hook go."""
    if (key := _key(module, name)) is None:
        raise ValueError(f"prune.remove: {type(module).__name__}.{name} is not pruned")
    method: Any = module._forward_pre_hooks.pop(key)
    method.remove(module)
    return module


def is_pruned(module: Module) -> bool:
    """Whether any parameter in or below `module` has a mask."""
    hooks = (hook for layer in module.modules() for hook in layer._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)

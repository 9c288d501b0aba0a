"""The older form of spectral norm, in which a hook recomputes the weight before each call."""

from typing import Any, TypeVar

from davy import Tensor
from davy.nn.modules.module import Module
from davy.nn.parameter import Parameter
from davy.nn.utils import _norms

__all__ = [
    "SpectralNorm",
    "SpectralNormLoadStateDictPreHook",
    "SpectralNormStateDictHook",
    "remove_spectral_norm",
    "spectral_norm",
]

_M = TypeVar("_M", bound=Module)


class SpectralNorm:
    """The hook that sets `name` to `name_orig` over its largest singular value."""

    def __init__(
        self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        self.name, self.n_power_iterations, self.dim, self.eps = name, n_power_iterations, dim, eps

    @staticmethod
    def apply(module: Module, name: str, n_power_iterations: int, dim: int, eps: float) -> "SpectralNorm":
        """Renames the parameter, adds the vectors of the power method, and installs a new hook."""
        if _key(module, name) is not None:
            raise RuntimeError(f"spectral_norm: {name!r} already has one")
        hook, weight = (
            SpectralNorm(name, n_power_iterations, dim, eps),
            _norms.weight_of("spectral_norm", module, name),
        )
        vectors = _norms.starting_vectors(_norms.as_matrix(weight, dim), n_power_iterations, eps)
        module.register_parameter(f"{name}_orig", module._parameters.pop(name))
        setattr(module, name, weight.detach())
        for part, vector in zip("uv", vectors, strict=True):
            module.register_buffer(f"{name}_{part}", vector)
        module.register_forward_pre_hook(hook)
        module._register_state_dict_hook(SpectralNormStateDictHook(hook))
        return hook

    def compute_weight(self, module: Module, do_power_iteration: bool) -> Tensor:
        """The weight as it is now, after improving the estimate if asked."""
        weight, left, right = (getattr(module, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        matrix = _norms.as_matrix(weight, self.dim)
        if do_power_iteration:
            _norms.iterate(matrix.mH, right, left, self.n_power_iterations, self.eps)
        return weight / _norms.largest_singular_value(matrix, left, right)

    def remove(self, module: Module) -> None:
        """Makes the weight a parameter again."""
        setattr(module, self.name, Parameter(self.compute_weight(module, do_power_iteration=False)))
        for part in ("orig", "u", "v"):
            delattr(module, f"{self.name}_{part}")

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))


class SpectralNormStateDictHook:
    """Marks a state dict as holding both vectors, which PyTorch looks for when it loads one."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, module: Module, state_dict: Any, prefix: str, local_metadata: dict[str, Any]) -> None:
        local_metadata.setdefault("spectral_norm", {})[f"{self.fn.name}.version"] = 1


class SpectralNormLoadStateDictPreHook:
    """Named by PyTorch's pickles. Checkpoints without `name_v`, which it upgrades there, are refused."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, *args: Any) -> None:
        return None


def _key(module: Module, name: str) -> int | None:
    return _norms.find_hook(
        module._forward_pre_hooks, lambda hook: isinstance(hook, SpectralNorm) and hook.name == name
    )


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _M:
    """Divides the weight, whose rows lie along `dim`, by an estimate of its largest singular value."""
    SpectralNorm.apply(module, name, n_power_iterations, _norms.output_dim(module, dim), eps)
    return module


def remove_spectral_norm(module: _M, name: str = "weight") -> _M:
    """Undoes `spectral_norm`, and keeps the weight's value."""
    if (key := _key(module, name)) is None:
        raise ValueError(f"remove_spectral_norm: {type(module).__name__}.{name} has none")
    norm: Any = module._forward_pre_hooks.pop(key)
    norm.remove(module)
    for table in (module._state_dict_hooks, module._load_state_dict_pre_hooks):
        if (
            key := _norms.find_hook(
                table, lambda hook: getattr(getattr(hook, "hook", hook), "fn", None) is norm
            )
        ) is not None:
            del table[key]
    return module
